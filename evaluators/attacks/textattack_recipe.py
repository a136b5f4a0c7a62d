from collections.abc import Mapping
from difflib import get_close_matches
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple, Self

from pydantic import Field, StrictBool, StrictInt, field_validator, model_validator

from evaluators.attacks.base import Attack, Recipe
from evaluators.protocols import Gives

if TYPE_CHECKING:
    from evaluators.attacks.parts.toolkit import Toolkit


class Supported(NamedTuple):
    uses: str = ""
    options: Mapping[str, type] = MappingProxyType({})


# Listed here, and not read from TextAttack, whose import would add seconds to planning.
RECIPES = {
    "A2TYoo2021": Supported("synonyms tagger encoder", {"mlm": bool}),
    "BAEGarg2019": Supported("masked_lm tagger encoder"),
    "BERTAttackLi2020": Supported("masked_lm encoder"),
    "CLARE2020": Supported("masked_lm tagger encoder"),
    "DeepWordBugGao2018": Supported(options={"use_all_transformations": bool}),
    "IGAWang2019": Supported("synonyms"),
    "LEAP2023": Supported("wordnet"),
    "Pruthi2019": Supported(options={"max_num_word_swaps": int}),
    "PWWSRen2019": Supported("wordnet"),
    "TextBuggerLi2018": Supported("synonyms encoder"),
    "TextFoolerJin2019": Supported("synonyms tagger encoder"),
}
_NOT_CLASSIFICATION = "attacks models that write text, not classifiers. Use a perturbation."
_OWN_DOWNLOAD = "downloads {} by itself, which a study can neither fetch nor identify. Use {}."
_GENETIC = "IGAWang2019, another genetic search"
_OTHER_LANGUAGE = _OWN_DOWNLOAD.format(
    "word lists and models for its language", "charmer, or textfooler with a file of synonyms"
)
REFUSED = {
    "MorpheusTan2020": _NOT_CLASSIFICATION,
    "Seq2SickCheng2018BlackBox": _NOT_CLASSIFICATION,
    "InputReductionFeng2018": "keeps the label, so it measures no accuracy. Use textfooler.",
    "Kuleshov2017": (
        "stops when the true class falls below a probability of 0.7, although the label may still "
        "be right, so it measures no accuracy. Use textfooler."
    ),
    "BadCharacters2021": (
        "aims at one chosen class, not at any wrong one, so it measures no accuracy. Use charmer "
        "with those characters as its `alphabet`."
    ),
    "HotFlipEbrahimi2017": (
        "needs a model with one embedding per word, not a transformer. Use a2t, or textfooler "
        "with `search: gradient`."
    ),
    "GeneticAlgorithmAlzantot2018": _OWN_DOWNLOAD.format("a TensorFlow language model", _GENETIC),
    "FasterGeneticAlgorithmJia2019": _OWN_DOWNLOAD.format("a language model", _GENETIC),
    "PSOZang2020": _OWN_DOWNLOAD.format(
        "HowNet's synonyms and Flair's tagger", "LEAP2023, another particle swarm"
    ),
    "CheckList2020": _OWN_DOWNLOAD.format("Flair's named-entity tagger", "a perturbation"),
    "ChineseRecipe": _OTHER_LANGUAGE,
    "FrenchRecipe": _OTHER_LANGUAGE,
    "SpanishRecipe": _OTHER_LANGUAGE,
}


class TextAttackRecipe(Attack):
    """One of TextAttack's own recipes, by the name of its class.

    The recipe's own code chooses the edits, the constraints and the search. The study's synonyms,
    tagger, encoder and masked language model take the place of those that it would download, and
    a threshold for the Universal Sentence Encoder is converted as `min_similarity: auto` is. The
    limits of every attack, such as `min_similarity`, apply on top of the recipe's.
    """

    name = "textattack"
    usual_queries = 15
    version = 2

    recipe_name: str = Field(
        alias="recipe",
        description="A class of `textattack.attack_recipes`.",
        json_schema_extra={"enum": [*RECIPES]},
    )
    options: dict[str, StrictBool | StrictInt] = Field(
        default={}, description="Arguments of the recipe's `build`."
    )

    @field_validator("recipe_name")
    @classmethod
    def _check_recipe(cls, name: str) -> str:
        if name in REFUSED:
            raise ValueError(f"{name} {REFUSED[name]}".removesuffix("."))
        if name not in RECIPES:
            by_lower_case = {known.lower(): known for known in (*RECIPES, *REFUSED)}
            close = get_close_matches(name.lower(), by_lower_case, 1)
            guess = f" Did you mean {by_lower_case[close[0]]}?" if close else ""
            raise ValueError(
                f"TextAttack has no recipe {name!r}.{guess} These can run: {', '.join(RECIPES)}"
            )
        return name

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        known = RECIPES[self.recipe_name].options
        for option, value in self.options.items():
            if option not in known:
                raise ValueError(
                    f"{self.recipe_name} has no option {option!r}. It takes "
                    f"{', '.join(known) or 'none'}"
                )
            if type(value) is not known[option] or (known[option] is int and value < 1):
                wanted = "true or false" if known[option] is bool else "a whole number from 1"
                raise ValueError(f"the option {option} should be {wanted}")
        return self

    def recipe(self, toolkit: "Toolkit") -> Recipe:
        from evaluators.attacks.parts.stock_recipes import build

        return build(self.recipe_name, self.options, toolkit)

    @property
    def own_search_needs(self) -> Gives:  # type: ignore[override]
        return "gradients" if self.recipe_name == "A2TYoo2021" else "scores"

    def resources_used(self) -> frozenset[str]:
        used = set(RECIPES[self.recipe_name].uses.split())
        if self.options.get("mlm"):
            used = used - {"synonyms"} | {"masked_lm"}
        return super().resources_used() | used
