"""The steps of R3F, SMART and S²R² on a summariser with LoRA, against a plain step."""

import argparse
from functools import partial
from statistics import median

from benchmarks.common import preset, set_up, show, timed
from trainers import Example, SummarisationTask, TrainingSettings, methods
from trainers.stepper import Stepper

METHODS = (methods.FineTune(), methods.R3F(), methods.SMART(), methods.S2R2())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="google/flan-t5-small")
    parser.add_argument("--dataset", default="xsum")
    parser.add_argument("--steps", type=int, default=6)
    options = parser.parse_args()
    set_up()

    settings = TrainingSettings.model_validate(
        {"batch_size": 4, "max_length": 256, "precision": "fp32", "lora": {"rank": 16}}
    )
    rows = preset(options.dataset).splits["train"].rows[: 4 * (options.steps + 1)]
    examples = [Example(row.text, row.label) for row in rows]
    steppers = {
        method.name: Stepper(
            SummarisationTask.load(options.model, settings), method, settings, examples
        )
        for method in METHODS
    }
    # The methods take turns on each batch, so that other load on the machine hits all alike.
    _, *turns = (
        {name: timed(partial(stepper.step, batch))[1] for name, stepper in steppers.items()}
        for batch in steppers["finetune"].epoch(1)
    )
    table = [
        [
            name,
            *(
                f"{median(t[name] / t[other] for t in turns):.2f}"
                for other in ("finetune", "smart")
            ),
        ]
        for name in steppers
    ]
    show(f"{options.model}: median step", ["method", "÷ finetune", "÷ smart"], table)


if __name__ == "__main__":
    main()
