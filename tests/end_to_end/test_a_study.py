"""Whole studies through the Python API, in this process."""

import json
import shutil
from functools import partial

import pandas
import pytest

import orchestrator
from evaluators import Attacker, Example
from evaluators.attacks import DeepWordBug
from orchestrator.execution.in_process import InProcessPool
from orchestrator.execution.shards import ShardQueue
from tests.end_to_end.processes import PLUGINS, mlflow_runs
from tests.helpers import (
    ROOT,
    TINY_BERT,
    generated,
    movie_reviews,
    read_jsonl,
    toy_grid,
    toy_summaries_grid,
    write_jsonl,
)
from trainers import Classifier, Decoding, Summariser
from trainers.testing import toy_model

pytestmark = pytest.mark.usefixtures("blank_figures")
run = partial(orchestrator.run, ray=False)
COLUMNS = (
    "dataset,model,method,settings,seed,cell,"
    "eval_dataset,split,evaluation,evaluation_settings,metric,value"
)


def grid_of(folder, **changes):
    base = {
        "methods": ["finetune", {"name": "freelb", "steps": 2}],
        "seeds": [0, 1],
        "evaluation": {"examples": 6, "attacks": ["deepwordbug"], "audit_queries": 50},
    }
    return toy_grid(folder, **base | changes)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return run(grid_of(folder), folder / "out")


@pytest.fixture
def out(first, tmp_path):
    """A copy of the finished study's folder."""
    return shutil.copytree(first.out, tmp_path / "out")


def stored(out):
    return {path: path.stat().st_mtime_ns for path in (out / "store").rglob("*") if path.is_file()}


def attacked_in(path):
    return [record for record in read_jsonl(path) if record["evaluation"] != "audited"]


def counts(results):
    return [results.summary[name] for name in ("trained", "reused", "failed")]


def test_the_files(first):
    assert (first.out / "results.csv").read_text().splitlines()[0] == COLUMNS
    frame = pandas.read_csv(first.out / "results.csv", dtype={"cell": str})
    pandas.testing.assert_frame_equal(frame, first.to_pandas())
    assert not frame.drop(columns="value").duplicated().any()
    assert frame.groupby("evaluation").metric.agg(set).to_dict() == {
        "training": {
            *("seconds", "seconds_per_epoch", "loss", "plain_loss", "kept_epoch"),
            *("examples", "passes", "truncated_documents"),
        },
        "clean": {"accuracy", "macro_f1", "calibration_error", "saturated"},
        "deepwordbug": {
            "accuracy",
            "success_rate",
            "queries",
            "examples",
            "out_of_budget",
            "undecided",
            "words_changed",
        },
        "all_attacks": {"accuracy", "examples", "undecided"},
        "audited": {
            *("accuracy", "examples", "undecided", "proven", "unprovable", "temperature"),
            "guarantee",
            *(f"lost_to_{way}" for way in ("worst_case", "temperature", "labels_only", "replay")),
        },
    }
    assert json.loads((first.out / "summary.json").read_text()) == first.summary
    assert counts(first) == [4, 0, 0]
    suffixes = {path.suffix for path in stored(first.out) if path.parent.name != "identities"}
    assert suffixes <= {".json", ".jsonl", ".safetensors", ".log"}


def test_the_numbers_are_those_of_the_saved_model(first):
    scores = first.cells[0]
    (folder,) = (first.out / "store" / scores.trained.folder).glob("epoch-*")
    classifier, rows = Classifier.load(folder), scores.planned.dataset.splits["test"].rows
    outputs = classifier.model.config.label2id
    right = [classifier.logits([row.text]).argmax() == outputs[row.label] for row in rows]
    values = first.to_pandas().query("method == 'finetune' and seed == 0 and metric == 'accuracy'")
    clean, attacked, _, audited = values.value
    assert clean == pytest.approx(sum(right) / len(right))
    assert clean > 2 / 3 > attacked >= audited

    (path,) = (first.out / "examples").glob("finetune-seed-0-*.jsonl")
    records = attacked_in(path)
    assert sorted(r["label"] for r in records) == ["blue", "blue", "green", "green", "red", "red"]
    examples = [Example(r["id"], r["text"], outputs[r["label"]]) for r in records]
    alone = Attacker().attack(classifier, DeepWordBug(), examples)
    for field in ("outcome", "perturbed_text", "queries"):
        assert [r[field] for r in records] == [r[field] for r in alone]


def test_mlflow_has_a_parent_with_tables_and_a_child_per_cell(first):
    client, runs = mlflow_runs(first.out)
    parent, child = runs.pop("toy"), runs["freelb, seed 1"]
    assert [run.data.tags["mlflow.parentRunId"] for run in runs.values()] == [
        parent.info.run_id
    ] * 4
    assert "tables.md" in [artifact.path for artifact in client.list_artifacts(parent.info.run_id)]
    assert (
        child.data.params.items() >= {"method": "freelb", "method.steps": "2", "seed": "1"}.items()
    )
    for row in first.to_pandas().query("method == 'freelb' and seed == 1").itertuples():
        assert child.data.metrics[f"{row.evaluation}/{row.metric}"] == row.value
    assert len(client.get_metric_history(child.info.run_id, "per_epoch/validation_loss_std")) == 6
    assert len(client.get_metric_history(child.info.run_id, "per_step/loss")) == 54


def test_a_second_run_computes_nothing(first, out, tmp_path):
    before = stored(out)
    again = run(grid_of(tmp_path), out)
    assert (stored(out), again.rows, counts(again)) == (before, first.rows, [0, 4, 0])
    assert {cell["status"] for cell in orchestrator.plan(grid_of(tmp_path), out)["cells"]} == {
        "done"
    }


def test_mlflows_view_hides_cells_that_have_left_the_grid(out, tmp_path):
    def shown(**changes):
        run(grid_of(tmp_path, **changes), out)
        client, runs = mlflow_runs(out)
        experiment = client.get_experiment_by_name("toy")
        (view,) = (json.loads(v) for name, v in experiment.tags.items() if "ViewState" in name)
        assert "metrics.`deepwordbug/accuracy`" in view["selectedColumns"]
        return len(client.search_runs([experiment.experiment_id], view["searchFilter"])), len(runs)

    assert shown(methods=["finetune"]) == (3, 5)
    assert shown() == (5, 5)


def test_another_study_on_the_same_store_computes_nothing(first, tmp_path):
    grid = grid_of(tmp_path, name="other", methods=[{"name": "finetune", "as": "baseline"}])
    assert counts(run(grid, tmp_path / "other", store=first.out / "store")) == [
        0,
        2,
        0,
    ]


def test_a_larger_grid_computes_only_what_is_new(first, out, tmp_path, capfd):
    plugins = [
        shutil.copy(ROOT / "examples" / name, tmp_path)
        for name in ("embedding_noise.py", "look_alikes.py")
    ]
    grid = grid_of(
        tmp_path,
        plugins=plugins,
        methods=["finetune", {"name": "freelb", "steps": 2}, "embedding_noise"],
        seeds=[0, 1, 2],
        evaluation={"examples": 9, "attacks": ["deepwordbug", "look_alikes"], "audit_queries": 50},
    )
    statuses = [cell["status"] for cell in orchestrator.plan(grid, out)["cells"]]
    assert statuses == ["trained", "trained", "missing"] * 2 + ["missing"] * 3

    before = stored(out)
    larger = run(grid, out)
    assert counts(larger) == [5, 4, 0]
    assert stored(out).items() >= before.items()
    for folder in (out / "store/evaluations").iterdir():
        ids = [record["id"] for shard in folder.iterdir() for record in read_jsonl(shard)]
        assert len(ids) == len(set(ids))
    assert "Scored again" not in capfd.readouterr().err

    _, runs = mlflow_runs(out)
    assert len(runs) == 1 + 9
    assert runs["finetune, seed 0"].data.metrics["deepwordbug/examples"] == 9
    assert "mean_of_steps/accuracy_under_noise" in runs["embedding_noise, seed 2"].data.metrics


def test_failures_cost_only_what_depends_on_them(first, tmp_path):
    methods = ["faulty", "finetune", "label_smoothing"]
    grid = grid_of(tmp_path, plugins=[PLUGINS], methods=methods, seeds=[0])
    attacks = {"attacks": ["unbuildable", "deepwordbug"]}
    grid["overrides"] = [{"where": {"method": "label_smoothing"}, "evaluation": attacks}]
    results = run(grid, tmp_path / "out")

    assert (results.ok, counts(results)) == (False, [1, 0, 2])
    training, attack = results.summary["failures"]
    assert (training["cause"], attack["cause"]) == (
        "ValueError: no good",
        "KeyError: 'no such part'",
    )
    log = (tmp_path / training["log"]).read_text()
    assert log.count('raise ValueError("no good")') == 1
    assert results.to_pandas().groupby("method").evaluation.agg(set).to_dict() == {
        "finetune": {"training", "clean", "deepwordbug", "all_attacks", "audited"},
        "label_smoothing": {"training", "clean", "deepwordbug"},
    }
    assert results.cells[1].trained.checkpoints == first.cells[0].trained.checkpoints
    assert mlflow_runs(tmp_path / "out")[1]["faulty, seed 0"].info.status == "FAILED"


def test_an_example_that_kills_its_actor_is_undecided_until_the_next_run(
    out, tmp_path, monkeypatch
):
    def pump(pool, *_, run_one=InProcessPool.pump, **options):
        """As on Ray, where test_on_ray.py kills real actors, a crash loses the shard."""
        queue, taken = pool._scheduler.queue, []
        queue.take = lambda *args: taken.append(ShardQueue.take(queue, *args)) or taken[0]
        try:
            run_one(pool, None, **options)
        except KeyboardInterrupt:
            pool._scheduler.shard_lost(taken[0], RuntimeError("killed"))

    monkeypatch.setattr(InProcessPool, "pump", pump)
    records = attacked_in(next((out / "examples").glob("finetune-seed-0-*")))
    text = next(record["text"] for record in records if record["outcome"] != "skipped")
    marker = tmp_path / "marker"
    marker.touch()
    fragile = {"name": "fragile", "text": text, "marker": str(marker)}
    grid = grid_of(tmp_path, plugins=[PLUGINS], methods=["finetune"], seeds=[0])
    grid["evaluation"] |= {"attacks": [fragile], "audit": False}

    def outcomes():
        results = run(grid, out)
        (path,) = (out / "examples").iterdir()
        flags = [f["flag"] for f in results.summary["flags"] if f["flag"] == "undecided"]
        return [r["outcome"] for r in read_jsonl(path)], flags

    broken = ["errored" if record["text"] == text else record["outcome"] for record in records]
    assert outcomes() == (broken, ["undecided"])
    marker.unlink()
    assert outcomes() == ([record["outcome"] for record in records], [])


def test_hub_models_lora_pairs_and_a_checkpoint_as_it_is(sentiment_model, tmp_path):
    rows = movie_reviews("test", 200)
    single = write_jsonl(
        tmp_path / "single.jsonl", ({"text": r.text, "label": r.label} for r in rows)
    )
    pairs = ({"text": "is it good?", "text_pair": r.text, "label": r.label} for r in rows)
    reversed_head = {
        "path": str(sentiment_model),
        "as": "reversed",
        "labels": ["positive", "negative"],
    }
    grid = {
        "models": [{"path": str(sentiment_model), "as": "tuned"}, reversed_head, TINY_BERT],
        "datasets": [str(single), str(write_jsonl(tmp_path / "pairs.jsonl", pairs))],
        "methods": ["none", "dsrm"],
        "exclude": [
            {"method": "none", "model": TINY_BERT},
            {"method": "none", "dataset": "pairs"},
            {"method": "dsrm", "model": ["tuned", "reversed"]},
            {"method": "dsrm", "dataset": "single"},
        ],
        "training": {"epochs": 3, "keep_best": 2, "lora": {"rank": 2}, "max_length": 48},
        "evaluation": {
            "examples": 4,
            "masked_lm": TINY_BERT,
            "attacks": [{"name": "bert_attack", "candidates": 8}],
        },
    }
    results = run(grid, tmp_path / "out")
    assert counts(results) == [1, 2, 0]
    frame = results.to_pandas()
    clean = frame.query("evaluation == 'clean' and metric == 'accuracy'").set_index("model").value
    assert clean["tuned"] == pytest.approx(1 - clean["reversed"])
    assert clean["tuned"] > 0.5
    records = read_jsonl(next((tmp_path / "out/examples").glob("dsrm-*")))
    assert (len(records), len({record["checkpoint"] for record in records})) == (8, 2)
    assert f"masked_lm={TINY_BERT}" in " ".join(results.sections[0].notes)


def test_summarisation(tmp_path):
    segmenter = str(toy_model("t5", "summarisation"))
    s2r2 = {"name": "s2r2", "lambda": [0, 1000], "segmenter": segmenter}
    causal = {"path": str(toy_model("gpt2", "summarisation")), "as": "gpt2"}
    grid = toy_summaries_grid(tmp_path, methods=["none", "finetune", s2r2])
    grid["models"].append(causal)
    results = run(grid, tmp_path / "out")
    assert counts(results) == [6, 2, 0]

    frame = results.to_pandas()
    for model in ("t5", "gpt2"):
        free, penalised = (
            frame[(frame.model == model) & (frame.method == "s2r2")]
            .query("metric == 'lora_product'")
            .value
        )
        assert penalised < free / 2
    assert set(frame.query("evaluation == 'clean'").metric) >= {
        "rouge_l",
        "rouge_lsum",
        "distinct",
        "lead_3",
    }
    assert not list((tmp_path / "out/store").rglob("model.safetensors"))

    scores = results.cells[1]
    summariser = Summariser.load(
        next((tmp_path / "out/store" / scores.trained.folder).glob("epoch-*")),
        decoding=Decoding(max_new_tokens=12),
    )
    texts = {row.id: row.text for row in scores.planned.dataset.splits["test"].rows}
    records = read_jsonl(next((tmp_path / "out/examples").glob("finetune-t5-*")))
    assert [r["summary"] for r in records] == summariser.summarise(
        [texts[r["id"]] for r in records]
    )

    shards = [read_jsonl(path) for path in (tmp_path / "out/store/evaluations").rglob("*.jsonl")]
    cut = [record["id"] for shard in shards for record in shard if "cuts" in record]
    assert sorted(cut) == [row.id for row in scores.planned.dataset.splits["train"].rows]
    metrics = mlflow_runs(tmp_path / "out")[1]["s2r2 lambda=0.0, t5, seed 0"].data.metrics
    assert {"per_step/lora_product", "per_step/segment_loss", "clean/rouge_l"} <= metrics.keys()

    prompts = {"t5": "summarize: {text}", "gpt2": "Summarise this text.\n\n{text}\n\nSummary:"}
    for model, prompt in prompts.items():
        folder = orchestrator.export(results.out, model=model, method="finetune")
        for record in read_jsonl(next((results.out / "examples").glob(f"finetune-{model}-*"))):
            assert generated(folder, prompt.format(text=texts[record["id"]])) == record["summary"]
