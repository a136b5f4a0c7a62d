"""Finding and checking the word lists and models that evaluations lean on."""

from collections.abc import Iterable

from huggingface_hub.constants import HF_HUB_CACHE

from evaluators import Resources
from evaluators.attacks import ResourceError
from evaluators.attacks.downloads import downloads_for
from evaluators.attacks.resources import COUNTER_FITTED, WORDNET
from evaluators.metrics.bertscore import was_misread
from evaluators.models.masked_lm import WORD_PIECE_STYLES
from evaluators.models.sentence_encoder import USE
from orchestrator.common.errors import InputError
from orchestrator.common.keys import key_of
from orchestrator.evaluations.computation import Computation
from orchestrator.grid.schema import ModelEntry
from orchestrator.models.pretrained import Pretrained
from orchestrator.models.units import ComponentRef, Resource
from orchestrator.planning.inputs import Inputs

MODELS = ("encoder", "masked_lm", "paraphraser", "bertscore_model", "segmenter", "judge")
MAY_BE_PICKLED = ("paraphraser", "bertscore_model", "judge")
T5_FAMILY = ("t5", "mt5", "umt5")


def find_resource(kind: str, name: str, inputs: Inputs, allow_pickle: bool = False) -> Resource:
    if kind == "synonyms" and name not in (COUNTER_FITTED, WORDNET):
        file = inputs.synonyms(name)
        return Resource(name, file.identity, file)
    if kind not in MODELS or (kind, name) == ("encoder", USE):
        return inputs.download(kind, name)
    model = inputs.model(
        ModelEntry(path=name, allow_pickle=allow_pickle and kind in MAY_BE_PICKLED)
    )
    _check_model(kind, name, model)
    if kind == "bertscore_model" and _was_misread(model):
        return Resource(name, key_of(model=model.identity, reading=2), model)
    return Resource(name, model.identity, model)


def _was_misread(model: Pretrained) -> bool:
    """Whether release 0.1 stored wrong BERTScores for it, which must not be found again."""
    folder = f"{HF_HUB_CACHE}/{model.source}" if model.revision else model.source
    return was_misread(folder, model.config.get("model_type", ""))


def _check_model(kind: str, name: str, model: Pretrained) -> None:
    family = model.config.get("model_type")
    heads = model.config.get("architectures") or ["ForMaskedLM"]
    fills_masks = any(head.endswith(("ForMaskedLM", "ForPreTraining")) for head in heads)
    if kind == "masked_lm" and (family not in WORD_PIECE_STYLES or not fills_masks):
        raise InputError(
            f"{name} is no masked language model of the types {', '.join(WORD_PIECE_STYLES)}. "
            f"Leave `masked_lm` out to get {Resources.masked_lm}."
        )
    if kind == "paraphraser" and not model.config.get("is_encoder_decoder"):
        raise InputError(f"{name} is no encoder-decoder. Try google/flan-t5-base.")
    if kind == "segmenter" and family not in T5_FAMILY:
        raise InputError(f"the segmenter {name} is no T5 model. Try google/flan-t5-base.")
    if model.base:
        raise InputError(f"{name} is an adapter. Merge it into its model first.")


def check_downloads(users: Iterable[Computation | ComponentRef], fetch: bool) -> list[str]:
    """The word lists and taggers that this machine lacks. `fetch` gets them and the models."""
    missing: dict[str, None] = {}
    for user in users:
        try:
            for download in downloads_for({kind: r.name for kind, r in user.resources}):
                if fetch:
                    download.ensure()
                elif not download.check():
                    missing[download.description] = None
        except ResourceError as error:
            raise InputError(f"{user.name} cannot run. {error}") from None
        for _, resource in user.resources if fetch else ():
            if isinstance(resource.source, Pretrained):
                resource.source.folder()
    return list(missing)
