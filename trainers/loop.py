"""The one training loop. Methods differ only in the step that it calls."""

import math
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from safetensors.torch import save_file

from trainers.curves import StepCurves, measure, rank
from trainers.encoding import Encoder, column
from trainers.errors import TrainingError
from trainers.examples import Example, derive_seed, selected, split_off
from trainers.lora import norm_statistics
from trainers.methods.base import Method, Setup, reason_against
from trainers.segments import with_model_cuts
from trainers.settings import TrainingSettings
from trainers.stages import Stage, plan_stages
from trainers.stepper import Stepper
from trainers.tasks.base import Encoded, Task
from trainers.team import ALONE, Team

LOOP_VERSION = 1
"""Raise it when the same settings start to give other weights."""
TRAIN_LOSS_SAMPLE = LENGTH_SAMPLE = 1000
INITIAL_FILE = "initial.safetensors"
SNAPSHOT_FILE = "snapshot.pt"
EPOCH_SHARE = 1 / 60
"""An epoch's end gets a snapshot unless less than this share of the interval has passed."""


@dataclass(frozen=True)
class TrainingResult:
    """What `train` returns: where the weights are, and what was measured on the way."""

    checkpoints: list[Path]
    """The kept epochs' folders, best first."""
    seconds: float
    """Time in the method and the optimiser, without loading, validation and saving."""
    loss: float
    """Cross-entropy on clean training examples, without dropout, averaged over the kept epochs."""
    epochs: list[dict[str, float]]
    """What was measured after each epoch, and as `step_NAME` the means that its steps logged."""
    steps: list[dict[str, float]]
    step_means: dict[str, float]
    warnings: list[str]
    metrics: dict[str, float]
    """The adapters' norms over the kept epochs, the task's counts of unusual examples, and
    `passes`: how often the training set's tokens went through the model, forward or backward."""


@dataclass
class History:
    """What a run has done so far, over all its stages."""

    steps: int = 0
    seconds: float = 0.0
    token_passes: int = 0
    epochs: list[dict[str, float]] = field(default_factory=list)
    kept: list[dict[str, float]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def train(
    task: Task,
    method: Method,
    settings: TrainingSettings,
    examples: Sequence[Example],
    validation: Sequence[Example],
    folder: str | Path,
    *,
    seed: int = 0,
    on_step: Callable[[int, int], None] = lambda done, total: None,
    on_snapshot: Callable[[], None] = lambda: None,
    team: Team = ALONE,
    tools: Mapping[str, Any] | None = None,
    token_cache: Path | None = None,
) -> TrainingResult:
    """Train, leaving the best epochs in `folder`/epoch-N and `initial.safetensors` beside them.

    Whenever `on_snapshot` is called, the folder holds all that is needed to go on: the same call
    with a freshly loaded task resumes from it. `on_step` is also called during validation. Of a
    team, only the leader writes, but each worker reads the snapshot in its own `folder`.
    `tools` has what `method.tools()` asks for, loaded. Examples that are `Lazy` are
    tokenised to a file, which is kept in `token_cache` for runs that tokenise alike.

    Examples:
        >>> from tempfile import TemporaryDirectory
        >>> from trainers import METHODS, ClassificationTask
        >>> rows = [Example("a dull film", 0), Example("a fine film", 1)]
        >>> settings, model = TrainingSettings(epochs=2), "google/bert_uncased_L-2_H-128_A-2"
        >>> task = ClassificationTask.load(model, ["negative", "positive"], settings)
        >>> with TemporaryDirectory() as folder:
        ...     result = train(task, METHODS["finetune"](), settings, rows, rows, folder)
        >>> len(result.epochs), len(result.checkpoints)
        (2, 1)
    """
    settings = settings.for_task(task.name)
    stages = plan_stages(examples, settings)
    for stage in stages:
        setup = Setup(stage.settings, task.model.config.to_dict(), len(stage.indices), task.name)
        if reason := reason_against(method, setup, team.size):
            raise TrainingError(f"{method.name} cannot run here: {reason}")
    task.fit_lengths(examples[:: len(examples) // LENGTH_SAMPLE + 1], settings)
    run = _Run(task, method, stages, examples, validation, Path(folder), team, on_step, on_snapshot)
    return run.train(seed, tools, token_cache)


class _Run:
    def __init__(
        self,
        task: Task,
        method: Method,
        stages: list[Stage],
        examples: Sequence[Example],
        validation: Sequence[Example],
        folder: Path,
        team: Team,
        on_step: Callable[[int, int], None],
        on_snapshot: Callable[[], None],
    ) -> None:
        self.task, self.method, self.stages, self.team = task, method, stages, team
        self.examples, self.validation = examples, validation
        self.folder, self.on_step = folder, on_step
        self.history = History()
        self.curves = StepCurves(sum(map(self._steps_of, stages)))
        interval = stages[0].settings.checkpoint_seconds
        self.snapshots = Snapshots(folder, interval, team, on_snapshot)

    def train(
        self, seed: int, tools: Mapping[str, Any] | None, cache: Path | None
    ) -> TrainingResult:
        self.folder.mkdir(parents=True, exist_ok=True)
        if saved := self.snapshots.read():
            self.history = History(**saved["history"])
            self.curves.restore(saved["curves"])
        elif self.team.leads:
            save_file(self.task.initial_values, self.folder / INITIAL_FILE)

        encoder, counts = Encoder(self.task, self._report, cache), Counter[str]()
        validation, tokens = encoder(self.validation), 0.0
        for number, stage in enumerate(self.stages):
            own_seed = derive_seed(seed, "stage", number) if number else seed
            stepper = Stepper(
                self.task,
                self.method,
                stage.settings,
                self._examples_of(stage),
                own_seed,
                self.team,
                tools,
                encoder,
            )
            said, stepper.context.warnings = stepper.context.warnings, self.history.warnings
            for warning in said:
                stepper.context.warn(warning)
            counts.update(self.task.counts(stepper.rows))
            tokens += sum(column(stepper.rows, "length")) * len(stage.indices) / len(stepper.rows)
            if saved and saved["stage"] == number:
                stepper.restore(saved.pop("stepper"))
            if not saved or saved["stage"] <= number:
                self._train_stage(number, stepper, validation)
        self.snapshots.remove()

        kept = self.history.kept
        norms = {name: fmean(r[name] for r in kept) for name in kept[0] if name.startswith("lora_")}
        return TrainingResult(
            checkpoints=[self._checkpoint(record) for record in kept],
            seconds=self.history.seconds,
            loss=fmean(record["train_loss"] for record in kept),
            epochs=self.history.epochs,
            steps=self.curves.points,
            step_means=self.curves.means(),
            warnings=self.history.warnings,
            metrics=dict(counts) | norms | {"passes": self.history.token_passes / tokens},
        )

    def _train_stage(self, number: int, stepper: Stepper, validation: Sequence[Encoded]) -> None:
        history, stage = self.history, self.stages[number]
        sample_size = min(len(self.validation), TRAIN_LOSS_SAMPLE)
        train_sample = self.task.encode(split_off(stepper.examples, sample_size, "train loss")[0])

        def snapshot() -> None:
            progress = {"history": vars(history), "curves": self.curves.state()}
            self.snapshots.write(progress | {"stage": number, "stepper": stepper.state()})

        stepper.context.heartbeat = self._report
        for epoch in stepper.epochs_left():
            with self._charged(stepper):
                batches = stepper.epoch(epoch)
            while not self._train_until_read(stepper, batches):
                if self.snapshots.is_due():
                    snapshot()

            with self._charged(stepper):
                record = stepper.end_epoch()
            record |= self._step_means()
            record |= measure(stepper.context, train_sample, "train", self._report)
            record |= measure(stepper.context, validation, "validation", self._report)
            record |= norm_statistics(stepper.context.adapters)
            record["epoch"] = len(history.epochs) + 1
            history.epochs.append(record)

            ends_prior = stage.is_prior and epoch == stage.settings.epochs
            if ends_prior and self.team.leads:
                prior = {name: p.detach().cpu() for name, p in self.task.trainable().items()}
                save_file(prior, self.folder / INITIAL_FILE)
            if not stage.is_prior or (ends_prior and len(self.stages) == 1):
                self._keep_if_among_best(record, stage.settings)
            if history.steps < self.curves.total_steps and self.snapshots.is_due(after_epoch=True):
                snapshot()

    def _train_until_read(self, stepper: Stepper, batches: Iterator[list[Encoded]]) -> bool:
        """Whether that has ended the epoch."""
        with self._charged(stepper):
            for rows in batches:
                stepper.advance(rows)
                if stepper.is_read_due:
                    break
                self._report()
            steps = stepper.read()
        for numbers in steps:
            self.history.steps += 1
            self.curves.add(self.history.steps, numbers)
        self._report()
        return stepper.at_end_of_epoch

    @contextmanager
    def _charged(self, stepper: Stepper) -> Iterator[None]:
        """The block counts towards the method's cost, as validation and saving do not."""
        started, self.task.token_passes, stepper.token_passes = time.perf_counter(), 0, 0
        yield
        own = stepper.token_passes + int(self.task.token_passes)
        self.history.token_passes += sum(self.team.gather(own))
        self.history.seconds += time.perf_counter() - started

    def _report(self) -> None:
        self.on_step(self.history.steps, self.curves.total_steps)

    def _step_means(self) -> dict[str, float]:
        means = self.curves.end_epoch()
        record = {f"step_{name}": mean for name, mean in means.items()}
        if (activity := self.method.activity) and activity in means:
            record["active"] = means[activity]
        return record

    def _keep_if_among_best(self, record: dict[str, float], settings: TrainingSettings) -> None:
        kept = self.history.kept = sorted(
            [*self.history.kept, record], key=lambda r: rank(r, settings.select)
        )
        dropped = kept.pop() if len(kept) > settings.keep_best else None
        if dropped is not record and self.team.leads:
            self.task.save(self._checkpoint(record))
            if dropped:
                shutil.rmtree(self._checkpoint(dropped), ignore_errors=True)

    def _checkpoint(self, record: dict[str, float]) -> Path:
        return self.folder / f"epoch-{record['epoch']}"

    def _steps_of(self, stage: Stage) -> int:
        count = len(stage.indices) - self.method.held_out_count(len(stage.indices))
        return stage.settings.epochs * math.ceil(count / stage.settings.batch_size)

    def _examples_of(self, stage: Stage) -> Sequence[Example]:
        examples = selected(self.examples, stage.indices)
        return with_model_cuts(examples, self.method.segmenting_model(), str(self.task.device))


class Snapshots:
    def __init__(
        self, folder: Path, interval: float, team: Team, on_written: Callable[[], None]
    ) -> None:
        self._path, self._interval = folder / SNAPSHOT_FILE, interval
        self._team, self._on_written = team, on_written
        self._last = time.monotonic()

    def is_due(self, after_epoch: bool = False) -> bool:
        wait = self._interval * (EPOCH_SHARE if after_epoch else 1)
        return self._team.gather(time.monotonic() - self._last >= wait)[0]

    def read(self) -> dict[str, Any] | None:
        if not self._path.exists():
            return None
        return torch.load(self._path, map_location="cpu", weights_only=True)

    def write(self, state: dict[str, Any]) -> None:
        if self._team.leads:
            partial = self._path.with_suffix(".partial")
            with partial.open("wb") as file:  # given a path, torch hides the cause of a failure
                torch.save(state, file)
            partial.replace(self._path)
            self._on_written()
        self._last = time.monotonic()

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)
