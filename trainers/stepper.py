"""One optimiser step: the method's gradients, clipping, AdamW and the schedule."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from evaluators.models.hardware import may_hold
from trainers.capture import CapturedSteps, Logged, obstacle_to_capture
from trainers.dropout import DropoutReplay
from trainers.encoding import Encoder
from trainers.errors import Diverged, TrainingError
from trainers.examples import Example, derive_seed, split_off
from trainers.lora import adapter_norms
from trainers.methods.base import Method, Numbers
from trainers.methods.context import StepContext
from trainers.optimiser import OptimiserView, build_optimiser
from trainers.settings import TrainingSettings
from trainers.stages import epoch_batches
from trainers.tasks.base import Batch, Encoded, Task
from trainers.team import ALONE, Team


class Stepper:
    """Everything that changes while one model is trained."""

    def __init__(
        self,
        task: Task,
        method: Method,
        settings: TrainingSettings,
        examples: Sequence[Example],
        seed: int = 0,
        team: Team = ALONE,
        tools: Mapping[str, Any] | None = None,
        encoder: Encoder | None = None,
    ) -> None:
        from transformers import get_linear_schedule_with_warmup

        if missing := {n: t for n, t in method.tools().items() if n not in (tools or {})}:
            wanted = ", ".join(f"{name!r} ({tool.kind})" for name, tool in missing.items())
            raise TrainingError(
                f"{method.name} needs tools that it was not given: {wanted}. Pass them to `train` "
                "as `tools`; trainers.tools describes each kind."
            )

        if settings.max_length is None:  # a method may read it
            settings = settings.model_copy(update={"max_length": task.max_length})
        self.task, self.method, self.settings, self.seed = task, method, settings, seed
        held_out, self.examples = split_off(
            examples, method.held_out_count(len(examples)), "held out"
        )
        encode = encoder or Encoder(task)
        self.rows = encode(self.examples)
        self.steps_done = 0
        self.token_passes = 0
        """Of this worker, in the steps that have been read."""
        self._steps_per_epoch = math.ceil(len(self.rows) / settings.batch_size)
        self.total_steps = settings.epochs * self._steps_per_epoch
        self._team = team
        self._random_state: dict[str, Any] | None = None

        torch.manual_seed(derive_seed(seed, "state"))
        state = method.create_state(task).to(task.device, task.dtype)
        self.parameters = [*task.trainable().values(), *state.parameters()]
        self.optimiser = build_optimiser(self.parameters, settings)
        self.schedule = get_linear_schedule_with_warmup(
            self.optimiser, math.ceil(settings.warmup * self.total_steps), self.total_steps
        )
        view = OptimiserView(self.optimiser)
        self.context = StepContext(
            task,
            state,
            view,
            settings,
            self.rows,
            encode(held_out),
            team,
            seed=seed,
            tools=tools,
        )
        self._automatic = method.automatic_settings(self.context, {})
        self._unread: list[tuple[Logged, dict[str, float]]] = []
        self._is_repeatable = task.device.type == "cuda"
        self.captured: CapturedSteps | None = None
        if settings.capture and task.device.type == "cuda":
            if reason := obstacle_to_capture(method, self.context):
                self.context.warn(f"training.capture has no effect: {reason}.")
            else:
                self.captured = CapturedSteps(self._update, self.optimiser, self.context)

    @property
    def at_end_of_epoch(self) -> bool:
        return self.steps_done % self._steps_per_epoch == 0

    def epochs_left(self) -> range:
        return range(self.steps_done // self._steps_per_epoch + 1, self.settings.epochs + 1)

    def epoch(self, number: int) -> Iterator[list[Encoded]]:
        """Start an epoch and give its batches. Order, dropout and noise follow from the seed."""
        self.context.epoch = number
        for generator in (self.context.generator, self.context.host_generator):
            generator.manual_seed(derive_seed(self.seed, number, "method"))
        if not self._random_state:
            torch.manual_seed(derive_seed(self.seed, number, "before") + self._team.rank)
            self.method.before_epoch(self.context)
        torch.manual_seed(derive_seed(self.seed, number, "dropout") + self._team.rank)
        done = 0
        if restored := self._random_state:
            done, self._random_state = self.steps_done % self._steps_per_epoch, None
            if restored["device"] == self.task.device.type:  # a GPU has other generators
                self.context.generator.set_state(restored["method"])
                if "host" in restored:
                    self.context.host_generator.set_state(restored["host"])
                DropoutReplay(self.task.device, restored["dropout"]).rewind()
        batches = epoch_batches(self.rows, self.settings, derive_seed(self.seed, number, "order"))
        return (batches[number] for number in range(done, len(batches)))

    def end_epoch(self) -> dict[str, float]:
        with self._unshared():
            numbers = self.method.after_epoch(self.context)
        return self._team.gather({name: float(value) for name, value in numbers.items()})[0]

    def compute_gradients(self, rows: Sequence[Encoded]) -> dict[str, float]:
        with self._batches_of(rows) as batches:
            return _floats([self._logged(self._differentiate(self._settled, batches))])[0]

    def step(self, rows: Sequence[Encoded]) -> dict[str, float]:
        """One step, and its numbers."""
        self.advance(rows)
        return self.read()[-1]

    def advance(self, rows: Sequence[Encoded]) -> None:
        """One step, which does not wait for a GPU. Its numbers come with the next `read`."""
        try:
            with self._batches_of(rows) as batches, _deterministic(self._is_repeatable):
                if self.captured:
                    logged = self.captured(self.method, self._automatic, batches)
                else:
                    logged = self._update(self._settled, batches)
        except RuntimeError as error:
            if not (self._is_repeatable and "deterministic" in str(error).lower()):
                raise
            self._is_repeatable = False
            cause = str(error).partition(", but")[0]
            self.context.warn(f"The same seed may give other weights on this GPU: {cause}.")
            self.advance(rows)
            return
        known = {"learning_rate": self.context.optimiser.learning_rate} | self._automatic
        self._unread.append((logged, known))
        self.schedule.step()
        self.steps_done += 1
        self.context.progress = self.steps_done / self.total_steps

    @property
    def is_read_due(self) -> bool:
        """Fixed by the count of steps, so that a resumed run has the same automatic settings."""
        done, every = self.steps_done, self.context.steps_per_read
        return done % every == 0 or done.bit_count() == 1 or self.at_end_of_epoch

    def read(self) -> list[dict[str, float]]:
        """The numbers of each step since the last read. Raises `Diverged`."""
        unread, self._unread = self._unread, []
        steps = _floats([logged for logged, _ in unread])
        first = self.steps_done - len(steps) + 1
        for done, (numbers, (_, known)) in enumerate(zip(steps, unread, strict=True), first):
            for name in ("loss", "gradient_norm"):
                if not math.isfinite(value := numbers.get(name, math.nan)):
                    raise Diverged(
                        f"Training diverged: the {name.replace('_', ' ')} is {value} at step "
                        f"{done} of {self.total_steps}. Lower training.learning_rate or the "
                        "method's strength."
                    )
            self.token_passes += int(numbers.pop("token_passes"))
            numbers |= known
            self.context.progress = done / self.total_steps
            self._automatic = self.method.automatic_settings(self.context, numbers)
        return steps

    @property
    def _settled(self) -> Method:
        return self.method.model_copy(update=self._automatic) if self._automatic else self.method

    @contextmanager
    def _batches_of(self, rows: Sequence[Encoded]) -> Iterator[list[Batch]]:
        self.context.batch_size = len(rows)
        # An epoch's last batch may have fewer rows than there are workers.
        with self._unshared() if len(rows) < self._team.size else nullcontext():
            yield self.context.own_batches(rows)

    def _differentiate(self, method: Method, batches: Sequence[Batch]) -> Numbers:
        for parameter in self.parameters:
            parameter.grad = None
        self.context.begin_step(self.context.batch_size)
        numbers = method.step(batches, self.context) or {}
        loss = self.context.backpropagated
        if self.context.team is self._team:
            self._add_up_gradients(loss)
        else:
            numbers = self._team.gather({name: float(v) for name, v in numbers.items()})[0]
            self._team.follow_leader([loss, *self._gradients()])
        return {"loss": loss, **numbers}

    def _update(self, method: Method, batches: Sequence[Batch]) -> Logged:
        """All that a step does on the device."""
        self.task.token_passes = 0
        numbers = dict(self._differentiate(method, batches))
        if not (gradients := self._gradients()):
            raise TrainingError(
                f"The step of {self.method.name} left no gradients: call context.backward in it."
            )
        norm = numbers["gradient_norm"] = torch.nn.utils.get_total_norm(gradients, foreach=True)
        if (limit := self.settings.max_grad_norm) is not None and may_hold(norm > limit):
            torch.nn.utils.clip_grads_with_norm_(self.parameters, limit, norm, foreach=True)
        self.optimiser.step()
        if self.context.adapters:
            with torch.no_grad():
                numbers["lora_product"] = torch.dot(*adapter_norms(self.context.adapters))
        numbers["token_passes"], self.task.token_passes = self.task.token_passes, 0
        return self._logged(numbers)

    def _logged(self, numbers: Numbers) -> Logged:
        def as_tensor(value: Any) -> torch.Tensor:
            if torch.is_tensor(value) and value.device == self.task.device:
                return value.detach().double().reshape(())
            return torch.full((), float(value), dtype=torch.float64, device=self.task.device)

        return Logged(tuple(numbers), torch.stack([*map(as_tensor, numbers.values())]))

    def state(self) -> dict[str, Any]:
        """All that `restore` needs, after a `read`."""
        random = {
            "device": self.task.device.type,
            "method": self.context.generator.get_state(),
            "host": self.context.host_generator.get_state(),
            "dropout": DropoutReplay(self.task.device).state,
        }
        return {
            "steps_done": self.steps_done,
            "model": {name: p.detach() for name, p in self.task.trainable().items()},
            "method": self.context.state.state_dict(),
            "automatic": (self._automatic, self.context.running),
            "optimiser": self.optimiser.state_dict(),
            "schedule": self.schedule.state_dict(),
            "random": self._team.gather(random),
        }

    @torch.no_grad()
    def restore(self, state: Mapping[str, Any]) -> None:
        self.steps_done = state["steps_done"]
        for name, parameter in self.task.trainable().items():
            parameter.copy_(state["model"][name])
        self.context.state.load_state_dict(state["method"])
        self._automatic, self.context.running = state.get("automatic", ({}, {}))
        self.context.progress = self.steps_done / self.total_steps
        self.optimiser.load_state_dict(state["optimiser"])
        self.schedule.load_state_dict(state["schedule"])
        resumes_in_epoch = not self.at_end_of_epoch
        self._random_state = state["random"][self._team.rank] if resumes_in_epoch else None

    def _gradients(self) -> list[torch.Tensor]:
        return [p.grad for p in self.parameters if p.grad is not None]

    def _add_up_gradients(self, loss: torch.Tensor) -> None:
        if self._team.size == 1:
            return
        reached = torch.tensor([p.grad is not None for p in self.parameters], device=loss.device)
        for parameter, count in zip(self.parameters, self._team.total(reached.int()), strict=True):
            if parameter.grad is None and count:  # only another worker's examples used it
                parameter.grad = torch.zeros_like(parameter)
        self._team.add_up([loss, *self._gradients()])

    @contextmanager
    def _unshared(self) -> Iterator[None]:
        """Every worker does the whole work, and then takes the leader's state."""
        self.context.team = ALONE
        try:
            yield
        finally:
            self.context.team = self._team
        self._team.follow_leader(self.context.state.buffers())


def _floats(steps: Sequence[Logged]) -> list[dict[str, float]]:
    values = iter(torch.cat([step.values for step in steps]).tolist())
    named = (zip(step.names, values, strict=False) for step in steps)
    return [{name: value for name, value in own if not math.isnan(value)} for own in named]


@contextmanager
def _deterministic(enabled: bool) -> Iterator[None]:
    """Some of a GPU's kernels otherwise add in an order that changes from run to run."""
    options: Any = torch.utils.deterministic
    before = torch.get_deterministic_debug_mode(), options.fill_uninitialized_memory
    if enabled:
        torch.set_deterministic_debug_mode("error")
        options.fill_uninitialized_memory = False
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(before[0])
        options.fill_uninitialized_memory = before[1]
