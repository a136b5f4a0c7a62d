"""An epoch with `group_by_length` against one without."""

import argparse
import time

from benchmarks.common import TINY_BERT, preset, preset_sample, set_up, show
from trainers import ClassificationTask, Example, TrainingSettings, methods
from trainers.stepper import Stepper


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=TINY_BERT)
    parser.add_argument("--dataset", default="sst2")
    parser.add_argument("--examples", type=int, default=2048)
    options = parser.parse_args()
    set_up()
    sample = preset_sample(options.dataset, "train", options.examples)
    examples, labels = [Example(e.text, e.label) for e in sample], preset(options.dataset).labels

    def stepper(grouped: bool) -> Stepper:
        settings = TrainingSettings(batch_size=32, group_by_length=grouped)
        task = ClassificationTask.load(options.model, labels, settings)
        return Stepper(task, methods.FineTune(), settings, examples)

    steppers = [stepper(False), stepper(True)]
    seconds, positions = [0.0, 0.0], [0, 0]
    # The two take turns, so that other load on the machine hits both alike.
    for batches in zip(*(own.epoch(1) for own in steppers), strict=True):
        for n, rows in enumerate(batches):
            started = time.process_time()
            steppers[n].step(rows)
            seconds[n] += time.process_time() - started
            positions[n] += len(rows) * max(row["length"] for row in rows)
    tokens = sum(row["length"] for row in steppers[0].rows)
    table = [
        [name, f"{1 - tokens / positions[n]:.0%}", f"{seconds[0] / seconds[n]:.2f}"]
        for n, name in enumerate(("shuffled", "grouped"))
    ]
    show(f"{options.model} on {options.dataset}", ["batches", "padding", "speed"], table)


if __name__ == "__main__":
    main()
