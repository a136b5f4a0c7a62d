"""What must hold for any evaluation."""

from evaluators.evaluation import Evaluation, Metric, measured
from evaluators.models.draws import seeded
from evaluators.models.victim import Victim
from evaluators.protocols import ACCESS, Example, Record
from evaluators.settings import NamedSettings
from evaluators.testing.contracts import SettingsContract
from evaluators.testing.toys import ODD_TEXTS, ToyClassifier, toy_examples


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
