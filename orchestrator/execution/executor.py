"""What the driver needs of the place where units run."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from orchestrator.common.machine import free_memory
from orchestrator.evaluations.computation import Computation
from orchestrator.execution.actor import Evaluator
from orchestrator.execution.capacity import Capacity, ResourceRequest
from orchestrator.execution.devices import Devices
from orchestrator.execution.scheduler import EvaluationScheduler
from orchestrator.execution.trial import OnStep
from orchestrator.grid.schema import ResourceSettings
from orchestrator.models.units import ModelRef, Training
from orchestrator.planning.study import Study
from orchestrator.store.store import Failure, Store


class TrainingJob(NamedTuple):
    unit: Training
    request: ResourceRequest
    """For each of its workers."""
    silence_seconds: float
    clean: tuple[ModelRef, Computation] | None
    """A quick evaluation for the training worker to run, since actors may get no room for days."""

    def evaluate_clean(self, store: Store, on_step: OnStep) -> None:
        free_memory()
        if self.clean and (trained := store.cell(self.unit.key)) and trained.has_weights:
            untrained, evaluation = self.clean
            evaluator = Evaluator(store, self.request, lambda _: on_step(0, 0))
            for target in untrained.at_checkpoints(trained):
                evaluator.run_whole_split(target, evaluation)
            del evaluator
            free_memory()


class TrainingListener(Protocol):
    def sized(self, job: TrainingJob) -> TrainingJob:
        """Just before it starts: with the share of a GPU that its kind is now known to need."""

    def training_measured(self, key: str, peak: int) -> None: ...

    def training_started(self, key: str) -> None: ...

    def training_advanced(self, key: str, done: int, total: int) -> None: ...

    def training_ended(self, key: str, failure: Failure | None, was_lost: bool = False) -> None: ...

    def tick(self) -> None: ...


class EvaluationPool(Protocol):
    @property
    def has_work(self) -> bool: ...

    def pump(self, room: Capacity, keep_idle: bool, wait: float = 0) -> None:
        """Move the scheduler's shards on, using at most `room`. With no `wait`, never block."""

    def close(self) -> None: ...


class Executor(Protocol):
    def auto_precision(self, resources: ResourceSettings) -> str: ...

    def start(self, study: Study) -> None:
        """Called only when there is work, so that a finished study starts nothing."""

    def devices(self) -> list[Devices]:
        """Of each node that is counted as having GPUs."""

    def capacity(self) -> Capacity: ...

    def check(self, resources: ResourceSettings, trains: bool) -> None:
        """Raise `InputError` for a request that can never be met."""

    def share_inputs(self, study: Study) -> None:
        """Make the study's local files available wherever units run."""

    def train(
        self, jobs: Sequence[TrainingJob], store: Store, scratch: str, listener: TrainingListener
    ) -> None:
        """Start the jobs in the order given, and return when all have ended."""

    def pool(self, store: Store, scratch: str, scheduler: EvaluationScheduler) -> EvaluationPool:
        """Until it is closed, it keeps its actors and their models from round to round."""

    def finish(self) -> None:
        """Free what the report does not need."""
