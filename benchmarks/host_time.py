"""The host's time for a step, on a twelve-layer BERT that is too narrow to have any arithmetic.

A GPU does not shorten this time. With `--against FOLDER`, the same runs in another checkout too.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STEPS, WARM_UP, ROUNDS = 30, 3, 2


def measure() -> dict[str, float]:
    import torch
    import transformers

    from trainers import ClassificationTask, Example, TrainingSettings, methods
    from trainers.stepper import Stepper
    from trainers.testing.toys import FILLERS, LABELS, toy_model

    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tokenizer, draw = (
        transformers.AutoTokenizer.from_pretrained(toy_model("bert")),
        random.Random(0),
    )
    sizes = {"hidden_size": 8, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.BertConfig(vocab_size=len(tokenizer), **sizes)
    texts = (" ".join(draw.choices(FILLERS, k=draw.randint(2, 6))) for _ in range(8 * STEPS))
    examples = [Example(text, len(text) % 3) for text in texts]
    settings, found = TrainingSettings(batch_size=8, packing=True, precision="fp32"), {}
    with tempfile.TemporaryDirectory() as folder:
        for part in (transformers.BertModel(config), tokenizer):
            part.save_pretrained(folder)
        for method in (
            methods.FineTune(),
            methods.FreeLB(step_size=0.03),
            methods.DSRM(epsilon=10),
        ):
            task = ClassificationTask.load(folder, LABELS, settings)
            stepper, seconds = Stepper(task, method, settings, examples), []
            for rows in stepper.epoch(1):
                started = time.process_time()
                stepper.step(rows)
                seconds.append(time.process_time() - started)
            found[method.name] = 1000 * sorted(seconds[WARM_UP:])[STEPS // 2]
    return found


def measured_in(folder: Path) -> dict[str, float]:
    code = f"import json, runpy; print(json.dumps(runpy.run_path({__file__!r})['measure']()))"
    return json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path)
    folders = [Path(__file__).parent.parent, *filter(None, [parser.parse_args().against])]
    rounds = [[measured_in(folder) for folder in folders] for _ in range(ROUNDS)]
    for name in rounds[0][0]:
        own, *other = (min(run[name] for run in runs) for runs in zip(*rounds, strict=True))
        print(f"{name}: {own:.1f} ms", *(f"against {ms:.1f}, or {own / ms:.2f}" for ms in other))


if __name__ == "__main__":
    main()
