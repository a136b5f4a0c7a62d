"""Our scores beside those that other projects have published, as listed in docs/evidence.md.

Their texts are not ours to ship, so each part reads them from a path. Exits with 1 on a mismatch.
"""

import argparse
import ast
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean
from textwrap import shorten
from typing import Any, NamedTuple

import orchestrator
from benchmarks.common import set_up, show
from evaluators import Attacker, Example, Record
from evaluators.attacks import DeepWordBug
from evaluators.metrics import bertscore
from evaluators.metrics.attack import attack_metrics
from evaluators.metrics.summarisation import rouge
from evaluators.models.shared_model import Search, interleave
from evaluators.models.victim import Victim
from trainers import Classifier, Decoding, Summariser

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TEXTATTACK_SEED = 765


class Comparison(NamedTuple):
    what: str
    theirs: float | str
    ours: float | str
    tolerance: float = 1e-5

    @property
    def agrees(self) -> bool:
        if isinstance(self.theirs, str) or isinstance(self.ours, str):
            return self.theirs == self.ours
        return abs(self.theirs - self.ours) <= self.tolerance


def model_card(dev_set: Path) -> Iterator[Comparison]:
    """DistilBERT's verified scores, through a whole study. Give GLUE's SST-2/dev.tsv."""
    dataset = {"name": "dev", "path": str(dev_set.resolve()), "text": "sentence", "test_share": 1}
    model = {"path": DISTILBERT, "labels": ["0", "1"]}
    grid = {"name": "card", "models": [model], "datasets": [dataset], "methods": ["none"]}
    with tempfile.TemporaryDirectory() as out:
        table = orchestrator.run(grid, out=out, ray=False).to_pandas()
    ours = table[table.evaluation == "clean"].set_index("metric").value
    yield Comparison("accuracy", 0.9105504587155964, ours["accuracy"])
    # The card's precision of 413/460 and recall of 413/444 leave 381 of 428 negatives right.
    negative_f1 = 2 * 381 / (428 + 872 - 460)
    yield Comparison("macro F1", fmean([0.9137168141592922, negative_f1]), ours["macro_f1"])


def bert_score(test_file: Path) -> Iterator[Comparison]:
    """F1 with roberta-large. Give bert-score's tests/test_scorer.py."""
    from huggingface_hub import snapshot_download

    published = {
        "": [0.9833561182022095, 0.9782299995422363, 0.916214644908905],
        ", rescaled": [0.901383399963379, 0.871010780334473, 0.503565192222595],
    }
    texts = constants(ast.parse(test_file.read_bytes()), "refs", "cands")
    model = bertscore.BERTSCORE_MODEL
    folder = snapshot_download(model, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    layer = bertscore.TUNED_LAYERS[bertscore.library_name(model)]
    for kind, values in published.items():
        score = bertscore.BertScore(folder, layer, bertscore.baseline_file(model) if kind else None)
        for number, (value, *pair) in enumerate(zip(values, *texts, strict=True), 1):
            yield Comparison(f"pair {number}{kind}", value, score(*pair))


def rouge_155(test_data: Path) -> Iterator[Comparison]:
    """ROUGE-L against the original Perl script. Give rouge-score's testdata folder."""
    files = (test_data / name for name in ("target.txt", "prediction.txt"))
    texts = (file.read_text(encoding="utf-8").splitlines() for file in files)
    for number, (value, *pair) in enumerate(zip([0.51163, 0.5], *texts, strict=True), 1):
        yield Comparison(f"pair {number}", value, rouge(*pair)["rouge_l"])


def bart(test_file: Path) -> Iterator[Comparison]:
    """Beam search with bart-large-cnn. Give transformers' test_modeling_bart.py."""
    (test,) = (
        node
        for node in ast.walk(ast.parse(test_file.read_bytes()))
        if getattr(node, "name", None) == "test_cnn_summarization_same_as_fairseq"
    )
    names = "FRANCE_ARTICLE", "SHORTER_ARTICLE", "IRAN_ARTICLE", "ARTICLE_SUBWAY"
    *articles, expected = constants(test, *names, "EXPECTED")
    # The checkpoint's lengths, 56 and 142, count the decoder's first token.
    decoding = Decoding(
        beams=2,
        min_new_tokens=55,
        max_new_tokens=141,
        no_repeat_ngram=3,
        length_penalty=2,
        early_stopping=True,
    )
    summariser = Summariser.load("facebook/bart-large-cnn", max_length=1024, decoding=decoding)
    yield from map(Comparison, names, expected, summariser.summarise(articles))


def textattack(log_file: Path) -> Iterator[Comparison]:
    """DeepWordBug on DistilBERT. Give TextAttack's run_attack_transformers_datasets.txt."""
    log = log_file.read_text(encoding="utf-8")
    victim = Victim.of(Classifier.load(DISTILBERT))
    results = re.findall(r"Result \d+ -+\n(.*)\n\n(.*)\n\n(.*)", re.sub(r"\[\[|\]\]", "", log))
    examples = [
        Example(str(number), text, int(head.startswith("Positive")))
        for number, (head, text, _) in enumerate(results, 1)
    ]
    records = attack_in_turn(victim, examples)
    for (head, text, edited), record in zip(results, records, strict=True):
        ours = record["perturbed_text"] if record["outcome"] == "succeeded" else ""
        yield Comparison(f"text {record['id']}", edited or "failed", ours or "failed")
        scores = victim.logits([text, ours] if ours else [text]).softmax(1).amax(1).tolist()
        logged = " → ".join(re.findall(r"\d+%", head))
        yield Comparison("its confidence", logged, " → ".join(f"{s:.0%}" for s in scores))

    metrics = attack_metrics(records)
    changed = (r["words_changed"] / r["words"] for r in records if r["outcome"] == "succeeded")
    totals = {
        "Accuracy under attack": 100 * metrics["accuracy"],
        "Attack success rate": 100 * metrics["success_rate"],
        "Average perturbed word %": 100 * fmean(changed),
        "Avg num queries": metrics["queries"],
    }
    logged_totals = dict(re.findall(r"\| (.+): +\| ([\d.]+)", log))
    for name, value in totals.items():
        yield Comparison(name, float(logged_totals[name]), value, tolerance=0.005)


def attack_in_turn(victim: Victim, examples: list[Example]) -> list[Record]:
    """With one stream of random numbers, as TextAttack has. A study seeds each example apart."""
    from evaluators.attacks.parts.example_attack import ExampleAttack

    attack, toolkit = DeepWordBug(), Attacker().toolkit

    def run() -> list[Record]:
        return [ExampleAttack(attack, toolkit, victim, example).run() for example in examples]

    (search,) = interleave([Search(run, TEXTATTACK_SEED, attack.timeout)], width=1)
    if search.error:
        raise search.error
    return search.result


def constants(code: ast.AST, *names: str) -> list[Any]:
    """The literals that are assigned to these names. The code is not run."""
    assignments = (node for node in ast.walk(code) if isinstance(node, ast.Assign))
    values = {ast.unparse(node.targets[0]): node.value for node in assignments}
    return [ast.literal_eval(values[name]) for name in names]


def brief(value: float | str) -> str:
    return shorten(value, 36, placeholder=" …") if isinstance(value, str) else f"{value:.7g}"


PARTS: dict[str, Callable[[Path], Iterator[Comparison]]] = {
    part.__name__.replace("_", "-"): part
    for part in (model_card, bert_score, rouge_155, bart, textattack)
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, part in PARTS.items():
        parser.add_argument(f"--{name}", dest=name, type=Path, metavar="PATH", help=part.__doc__)
    paths = {name: path for name, path in vars(parser.parse_args()).items() if path}
    if not paths:
        parser.error("give the path for at least one part")
    for name, path in paths.items():
        if not path.exists():
            parser.error(f"--{name}: {path} does not exist")
    set_up()

    agrees = True
    for name, path in paths.items():
        rows = []
        for row in PARTS[name](path):
            rows.append([row.what, brief(row.theirs), brief(row.ours), str(row.agrees).lower()])
            if not row.agrees:
                print(f"{row.what} differs\n  theirs: {row.theirs}\n  ours:   {row.ours}")
                agrees = False
        show(name, ["", "theirs", "ours", "agree"], rows)
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
