"""One optimiser step: the method's gradients, clipping, AdamW and the schedule."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from trainers.encoding import Encoder
from trainers.errors import Diverged, TrainingError
from trainers.examples import Example, derive_seed, split_off
from trainers.lora import adapter_norms
from trainers.methods.base import Method, Numbers
from trainers.methods.context import DropoutReplay, StepContext
from trainers.optimiser import OptimiserView, build_optimiser
from trainers.settings import TrainingSettings
from trainers.stages import epoch_batches
from trainers.tasks.base import Encoded, Task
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

    @property
    def at_end_of_epoch(self) -> bool:
        return self.steps_done % self._steps_per_epoch == 0

    def epochs_left(self) -> range:
        return range(self.steps_done // self._steps_per_epoch + 1, self.settings.epochs + 1)

    def epoch(self, number: int) -> Iterator[list[Encoded]]:
        """Start an epoch and give its batches. Order, dropout and noise follow from the seed."""
        self.context.epoch = number
        self.context.generator.manual_seed(derive_seed(self.seed, number, "method"))
        if not self._random_state:
            torch.manual_seed(derive_seed(self.seed, number, "before") + self._team.rank)
            self.method.before_epoch(self.context)
        torch.manual_seed(derive_seed(self.seed, number, "dropout") + self._team.rank)
        done = 0
        if restored := self._random_state:
            done, self._random_state = self.steps_done % self._steps_per_epoch, None
            if restored["device"] == self.task.device.type:  # a GPU has other generators
                self.context.generator.set_state(restored["method"])
                DropoutReplay(self.task.device, restored["dropout"]).rewind()
        batches = epoch_batches(self.rows, self.settings, derive_seed(self.seed, number, "order"))
        return (batches[number] for number in range(done, len(batches)))

    def end_epoch(self) -> dict[str, float]:
        with self._unshared():
            numbers = self.method.after_epoch(self.context)
        return self._team.gather({name: float(value) for name, value in numbers.items()})[0]

    def compute_gradients(self, rows: Sequence[Encoded]) -> dict[str, float]:
        self.optimiser.zero_grad()
        self.context.begin_step(len(rows))
        method = self.method.model_copy(update=self._automatic) if self._automatic else self.method
        if len(rows) < self._team.size:  # an epoch's last batch
            with self._unshared():
                own = method.step(self.context.own_batches(rows), self.context) or {}
            numbers: Numbers = self._team.gather({n: float(v) for n, v in own.items()})[0]
            loss = self.context.backpropagated
            self._team.follow_leader([loss, *self._gradients()])
        else:
            numbers = method.step(self.context.own_batches(rows), self.context)
            loss = self.context.backpropagated
            self._add_up_gradients(loss)
        logged = {"loss": loss, **(numbers or {})}
        return {name: torch.as_tensor(value).item() for name, value in logged.items()}

    def step(self, rows: Sequence[Encoded]) -> dict[str, float]:
        numbers = self.compute_gradients(rows)
        gradients = self._gradients()
        if not gradients:
            raise TrainingError(
                f"The step of {self.method.name} left no gradients: call context.backward in it."
            )
        norm = torch.nn.utils.get_total_norm(gradients)
        numbers["gradient_norm"] = norm.item()
        numbers["learning_rate"] = self.context.optimiser.learning_rate
        for name in ("loss", "gradient_norm"):
            if not math.isfinite(numbers[name]):
                raise Diverged(
                    f"Training diverged: the {name.replace('_', ' ')} is {numbers[name]} at step "
                    f"{self.steps_done + 1} of {self.total_steps}. Lower training.learning_rate "
                    "or the method's strength."
                )
        limit = self.settings.max_grad_norm
        if limit is not None and numbers["gradient_norm"] > limit:
            torch.nn.utils.clip_grads_with_norm_(self.parameters, limit, norm)
        self.optimiser.step()
        self.schedule.step()
        if self.context.adapters:
            with torch.no_grad():
                numbers["lora_product"] = torch.dot(*adapter_norms(self.context.adapters)).item()
        self.steps_done += 1
        self.context.progress = self.steps_done / self.total_steps
        numbers |= self._automatic
        self._automatic = self.method.automatic_settings(self.context, numbers)
        return numbers

    def state(self) -> dict[str, Any]:
        """All that `restore` needs, between two steps."""
        random = {
            "device": self.task.device.type,
            "method": self.context.generator.get_state(),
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
