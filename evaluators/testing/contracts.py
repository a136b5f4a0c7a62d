"""What every attack, perturbation, defence and evaluation must do, built in or a user's."""

from typing import Any

import pytest
import torch

from evaluators.attacks import Attack, Attacker
from evaluators.defences import Defence
from evaluators.evaluation import Evaluation, Metric, measured
from evaluators.models.draws import seeded
from evaluators.models.victim import Victim
from evaluators.perturbations import Perturbation, Perturber
from evaluators.protocols import ACCESS, Example, Record
from evaluators.settings import NamedSettings
from evaluators.testing.toys import ODD_TEXTS, REVIEWS, ToyClassifier, toy_examples, toy_resources

DECIDED = {"succeeded", "failed", "skipped", "out_of_budget"}


class SettingsContract:
    def component(self) -> NamedSettings:
        raise NotImplementedError

    def test_is_named_and_documented(self) -> None:
        assert vars(type(self.component())).get("name")
        assert type(self.component()).__doc__

    def test_settings_survive_json(self) -> None:
        written = self.component().model_dump_json(by_alias=True)
        assert type(self.component()).model_validate_json(written) == self.component()


class AttackContract(SettingsContract):
    """Subclass it in a pytest file, and set `attack`. Override the fixture `attacker` for other
    resources.

    class TestMine(AttackContract):
        attack = Mine(candidates=4)
    """

    attack: Attack

    def component(self) -> NamedSettings:
        return self.attack

    @pytest.fixture(scope="class")
    def attacker(self) -> Attacker:
        return Attacker(toy_resources())

    def _run(self, attacker: Attacker, examples: list[Example], **changes: Any) -> list[Record]:
        records = attacker.attack(ToyClassifier(), self.attack.model_copy(update=changes), examples)
        assert [r.get("error") for r in records if r["outcome"] not in DECIDED] == []
        return records

    def test_outcomes_are_true_of_the_model(self, attacker: Attacker) -> None:
        records = self._run(attacker, toy_examples())
        assert any(record["outcome"] == "succeeded" for record in records)
        for record in records:
            texts = [record["text"], record["perturbed_text"]]
            before, after = (ToyClassifier().logits(texts).argmax(1) == record["label"]).tolist()
            assert (record["outcome"] == "skipped") == (not before)
            assert (record["outcome"] == "succeeded") == (before and not after)

    def test_a_record_depends_on_its_example_alone(self, attacker: Attacker) -> None:
        """It fails if the attack has a generator of its own, or keeps anything between examples."""
        together = self._run(attacker, toy_examples())
        assert [self._run(attacker, [e])[0] for e in toy_examples()[::-1]] == together[::-1]

    def test_keeps_to_the_query_budget(self, attacker: Attacker) -> None:
        records = self._run(attacker, toy_examples(), query_budget=3)
        assert max(record["queries"] for record in records) <= 3

    def test_leaves_the_other_text_of_a_pair_alone(self, attacker: Attacker) -> None:
        for record in self._run(attacker, toy_examples(pairs=True), field="text"):
            assert record["perturbed_text"][1] == record["text"][1]

    def test_decides_odd_texts(self, attacker: Attacker) -> None:
        examples = [Example(text, text, 0) for text in ODD_TEXTS]
        assert len(self._run(attacker, examples, query_budget=100)) == len(ODD_TEXTS)


class PerturbationContract(SettingsContract):
    """Subclass it in a pytest file, and set `perturbation` to settings that change a paragraph."""

    perturbation: Perturbation
    text = ". ".join(text for text, _ in REVIEWS) + "."

    def component(self) -> NamedSettings:
        return self.perturbation

    @pytest.fixture(scope="class")
    def perturber(self) -> Perturber:
        return Perturber()

    def test_changes_the_text(self, perturber: Perturber) -> None:
        assert any(perturber.perturb(self.perturbation, self.text, s) != self.text for s in "abc")

    def test_the_seed_alone_decides(self, perturber: Perturber) -> None:
        """It fails if the perturbation draws from anything but the generator that it is given."""
        results = []
        for global_seed, seeds in enumerate(("abc", "cba")):
            with seeded(global_seed):
                results.append(
                    {s: perturber.perturb(self.perturbation, self.text, s) for s in seeds}
                )
        assert results[0] == results[1]

    def test_texts_stay_texts_and_pairs_stay_pairs(self, perturber: Perturber) -> None:
        for text in ODD_TEXTS:
            assert isinstance(perturber.perturb(self.perturbation, text, "a"), str)
        pair = perturber.perturb(self.perturbation, ("a good film", ""), "a")
        assert isinstance(pair, tuple)
        assert [type(part) for part in pair] == [str, str]


class DefenceContract(SettingsContract):
    """Subclass it in a pytest file, and set `defence`. If the defence needs a transformers model,
    override the fixture `classifier` to return a `trainers.Classifier`."""

    defence: Defence

    def component(self) -> NamedSettings:
        return self.defence

    @pytest.fixture
    def classifier(self) -> Any:
        return ToyClassifier()

    @pytest.mark.parametrize("pairs", [False, True])
    def test_gives_a_finite_row_for_each_text(self, classifier: Any, pairs: bool) -> None:
        texts = [(text, text) if pairs else text for text in ("a good film", *ODD_TEXTS)]
        logits = Victim.defended(classifier, self.defence).logits(texts)
        assert logits.shape == Victim(classifier).logits(texts).shape

    def test_a_texts_answer_does_not_depend_on_its_batch_or_the_run(self, classifier: Any) -> None:
        """A random defence passes if it draws from the global generators, which are seeded."""
        texts = [example.text for example in toy_examples()]
        with seeded(0):
            together = Victim.defended(classifier, self.defence).logits(texts)
        with seeded(1):
            victim = Victim.defended(classifier, self.defence)
            alone = torch.cat([victim.logits([text]) for text in texts[::-1]]).flip(0)
        torch.testing.assert_close(alone, together, atol=1e-4, rtol=1e-4)

    def test_leaves_the_undefended_model_alone(self, classifier: Any) -> None:
        texts = [*(example.text for example in toy_examples()), "a godo flim"]
        before = Victim(classifier).logits(texts)
        Victim.defended(classifier, self.defence).logits(texts)
        torch.testing.assert_close(Victim(classifier).logits(texts), before)

    def test_is_what_it_declares(self, classifier: Any) -> None:
        victim = Victim.defended(classifier, self.defence)
        assert victim.gives == self.defence.gives
        assert not victim.is_random or self.defence.deterministic is False
        example = toy_examples()[0]
        if victim.gives == "gradients":
            assert len(victim.word_gradients(example.text, ["good", "film"], example.label)) == 2
        if self.defence.certifies:
            assert self.defence.certified_radius(victim, example, 50, 0.05) >= -1


class EvaluationContract(SettingsContract):
    """Subclass it as `TestSomething`, and set `evaluation` to an instance of yours."""

    evaluation: Evaluation

    def component(self) -> NamedSettings:
        return self.evaluation

    def records(self, examples: list[Example]) -> list[Record]:
        victim = Victim(ToyClassifier())
        return [measured(self.evaluation, victim, example) for example in examples]

    def test_it_declares_its_needs_and_metrics(self) -> None:
        evaluation = self.evaluation
        assert evaluation.needs in ACCESS
        assert evaluation.metrics
        assert all(isinstance(metric, Metric) for metric in evaluation.metrics.values())

    def test_it_gives_every_metric_for_texts_pairs_and_odd_texts(self) -> None:
        odd = [Example(f"odd-{n}", text, 0) for n, text in enumerate(ODD_TEXTS)]
        for record in self.records([*toy_examples(), *toy_examples(pairs=True), *odd]):
            assert record["values"].keys() == self.evaluation.metrics.keys()

    def test_an_example_gets_the_same_values_in_any_order_and_random_state(self) -> None:
        """Studies are cut into shards, and resumed."""
        runs = []
        for seed, step in ((1, 1), (2, -1)):
            with seeded(seed):
                runs.append(self.records(toy_examples()[::step])[::step])
        assert runs[0] == runs[1]
