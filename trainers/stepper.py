"""One optimiser step: the method's gradients, clipping, AdamW and the schedule."""

import math
from collections.abc import Iterator, Sequence

import torch

from trainers.errors import TrainingError
from trainers.examples import Example, derive_seed, split_off
from trainers.lora import adapter_norms
from trainers.methods.base import Method
from trainers.methods.context import StepContext
from trainers.optimiser import OptimiserView, build_optimiser
from trainers.settings import TrainingSettings
from trainers.tasks.base import Encoded, Task


class Stepper:
    """Everything that changes while one model is trained."""

    def __init__(
        self,
        task: Task,
        method: Method,
        settings: TrainingSettings,
        examples: Sequence[Example],
        seed: int = 0,
    ) -> None:
        from transformers import get_linear_schedule_with_warmup

        self.task, self.method, self.settings, self.seed = task, method, settings, seed
        held_out, self.examples = split_off(
            examples, method.held_out_count(len(examples)), "held out"
        )
        self.rows = task.encode(self.examples)
        self.steps_done = 0
        self.total_steps = settings.epochs * math.ceil(len(self.rows) / settings.batch_size)

        torch.manual_seed(derive_seed(seed, "state"))
        state = method.create_state(task).to(task.device, task.dtype)
        self.parameters = [*task.trainable().values(), *state.parameters()]
        self.optimiser = build_optimiser(self.parameters, settings)
        self.schedule = get_linear_schedule_with_warmup(
            self.optimiser, math.ceil(settings.warmup * self.total_steps), self.total_steps
        )
        self.context = StepContext(
            task, state, OptimiserView(self.optimiser), settings, self.rows, task.encode(held_out)
        )

    def epoch(self, number: int) -> Iterator[list[Encoded]]:
        """Start an epoch and give its batches. Order, dropout and noise follow from the seed."""
        self.context.epoch = number
        self.context.generator.manual_seed(derive_seed(self.seed, number, "method"))
        torch.manual_seed(derive_seed(self.seed, number, "dropout"))
        shuffler = torch.Generator().manual_seed(derive_seed(self.seed, number, "order"))
        order = torch.randperm(len(self.rows), generator=shuffler)
        return ([self.rows[i] for i in b.tolist()] for b in order.split(self.settings.batch_size))

    def compute_gradients(self, rows: Sequence[Encoded]) -> dict[str, float]:
        self.optimiser.zero_grad()
        self.context.begin_step(len(rows))
        numbers = self.method.step(self.context.micro_batches(rows), self.context)
        logged = {"loss": self.context.backpropagated, **(numbers or {})}
        return {name: torch.as_tensor(value).item() for name, value in logged.items()}

    def step(self, rows: Sequence[Encoded]) -> dict[str, float]:
        numbers = self.compute_gradients(rows)
        gradients = [p.grad for p in self.parameters if p.grad is not None]
        if not gradients:
            raise TrainingError(
                f"The step of {self.method.name} left no gradients: call context.backward in it."
            )
        norm = torch.nn.utils.get_total_norm(gradients)
        numbers["gradient_norm"] = norm.item()
        numbers["learning_rate"] = self.context.optimiser.learning_rate
        for name in ("loss", "gradient_norm"):
            if not math.isfinite(numbers[name]):
                raise TrainingError(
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
        return numbers
