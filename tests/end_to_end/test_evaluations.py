"""Perturbations, transfer, bounds, the audit, a search, smoke and export, in this process."""

import json
import math
import shutil
from functools import partial

import pandas
import pytest
import torch
from safetensors.torch import load_file, save_file

import orchestrator
from evaluators import Perturber
from evaluators.bounds import Certificate
from evaluators.perturbations import Typo
from tests.end_to_end.processes import finished_files, mlflow_runs
from tests.helpers import (
    TINY_BERT,
    generated,
    movie_reviews,
    read_jsonl,
    toy_grid,
    toy_summaries_grid,
    write_jsonl,
    write_toy_data,
)
from tests.orchestrator.filling import flags_of, printed
from trainers import Classifier
from trainers.testing import toy_documents

run = partial(orchestrator.run, ray=False)


def metrics_of(results, **where):
    frame = results.to_pandas()
    for column, value in where.items():
        frame = frame[frame[column] == value]
    assert frame.metric.is_unique
    return dict(zip(frame.metric, frame.value, strict=True))


def test_the_s2r2_papers_tables_with_transfer(tmp_path):
    others = ({"text": e.text, "summary": e.label} for e in toy_documents(60, seed=1))
    evaluation = {
        "decoding": {"max_new_tokens": 12},
        "perturbations": [{"name": "typo", "swap": 0.5}, {"name": "paraphrase", "beams": 2}],
        "paraphraser": "google/flan-t5-small",
        "bertscore_model": TINY_BERT,
        "attention_shift": True,
        "bounds": ["s2r2", {"name": "certificate", "draws": 10, "deviations": 2}],
        "transfer_to": [str(write_jsonl(tmp_path / "other.jsonl", others))],
    }
    grid = toy_summaries_grid(
        tmp_path, methods=["finetune", {"name": "s2r2", "lambda": [1, 10]}], evaluation=evaluation
    )
    grid["training"] |= {"epochs": 20, "lora": {"rank": 8, "modules": ["q", "v", "wi", "wo"]}}
    results = run(grid, tmp_path / "out")
    assert results.ok, results.summary["failures"]
    assert not results.to_pandas().drop(columns="value").duplicated().any()

    logged = mlflow_runs(results.out)[1]["finetune, seed 0"].data.metrics
    norms = metrics_of(results, method="finetune", evaluation="training")
    for number, dataset in enumerate(("documents", "other")):
        own = {
            name: metrics_of(results, method="finetune", eval_dataset=dataset, evaluation=name)
            for name in ("clean", "typo", "paraphrase", "s2r2")
        }
        perturbed = [own["typo"], own["paraphrase"]]
        assert own["typo"]["pdr"] == pytest.approx(
            1 - own["typo"]["rouge_l"] / own["clean"]["rouge_l"]
        )
        assert min(own["typo"]["attention_shift"], own["typo"]["input_changed"]) > 0
        risk = (
            sum(
                0.8 * (1 - m["self_bertscore"]) + 0.1 * abs(m["pdr"]) + 0.1 * m["edit_rate"]
                for m in perturbed
            )
            / 2
        )
        kl = (norms["lora_a_norm"] ** 2 + norms["lora_b_norm"] ** 2) / 2
        bound = risk + math.sqrt((kl + math.log(2 * math.sqrt(48) / 0.05)) / 95)
        assert own["s2r2"] == pytest.approx(
            {"kl": kl, "empirical_risk": risk, "bound": bound, "n": 48}
        )
        assert logged[f"{'other/' * number}s2r2/bound"] == own["s2r2"]["bound"]
        (table,) = (
            t for t in results.sections[number].tables if f"Table {number + 1}" in t.caption
        )
        assert table.rows[0][-1] == f"{bound:.4f}"
        rows = pandas.read_csv(results.out / "statistics.csv")
        title = results.sections[number].title
        compared = rows[(rows.section == title) & (rows.evaluation == "s2r2")]
        means = compared.pivot(index="method", columns="metric", values="mean")
        assert dict(means.loc["finetune"]) == pytest.approx(
            {"kl": kl, "empirical_risk": risk, "bound": bound}
        )
        gains = compared.pivot(index="method", columns="metric", values="difference").dropna()
        assert list(gains.bound) == pytest.approx(list(means.bound[gains.index] - bound))
        assert len(gains) == 2
        assert (compared.high > compared["mean"]).all()  # these are no rates, to be cut off at 1
        assert table.flat_header[1:6] == [
            "clean ROUGE-L",
            "clean distinct",
            "|PDR| typo",
            "|PDR| paraphrase",
            "|PDR| avg",
        ]

    said = printed(results)
    assert ("certifies nothing" in said, "not rescaled" in said, "(vacuous)" in said) == (True,) * 3
    assert (results.out / "figures/documents-t5-sweep-s2r2-lambda.pdf").exists()
    shards = [read_jsonl(path) for path in (results.out / "store/evaluations").rglob("*.jsonl")]
    made = [record for shard in shards for record in shard if record.keys() == {"id", "text"}]
    assert len(made) == 2 * 2 * 6  # datasets, perturbations and examples, but not cells

    exported = orchestrator.export(results.out, method="finetune")
    record = read_jsonl(next((results.out / "examples").glob("finetune-*")))[0]
    text = next(
        r.text
        for r in results.study.datasets["documents"].splits["test"].rows
        if r.id == record["id"]
    )
    assert generated(exported, f"summarize: {text}") == record["summary"]


@pytest.fixture(scope="module")
def certified(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certified")
    rows = [{"text": row.text, "label": row.label} for row in movie_reviews("train", 2500)]
    shouted = [row | {"label": row["label"].upper()} for row in rows[:1500]]
    bounds = [
        {"name": "certificate", "draws": 400, "deviations": 4, "perturbation": [None, "typo"]}
    ]
    grid = {
        "name": "toy",
        "models": [{"path": TINY_BERT, "as": "tiny"}],
        "datasets": [str(write_jsonl(folder / "reviews.jsonl", rows))],
        "methods": ["finetune", {"name": "finetune", "as": "full"}],
        "training": {
            "epochs": 3,
            "learning_rate": 5e-3,
            "max_length": 32,
            "lora": {"rank": 2},
            "prior_fraction": 0.6,
        },
        "overrides": [
            {
                "where": {"method": "full"},
                "training": {
                    "lora": None,
                    "prior_fraction": None,
                    "epochs": 1,
                    "learning_rate": 5e-4,
                },
                "evaluation": {"bounds": [{"name": "certificate", "draws": 5, "deviations": 1}]},
            }
        ],
        "evaluation": {
            "examples": 50,
            "perturbations": [{"name": "typo", "swap": [0, 0.5], "delete": 0, "as": "swaps"}],
            "bounds": bounds,
            "transfer_to": [str(write_jsonl(folder / "shouted.jsonl", shouted))],
        },
    }
    results = run(grid, folder / "out")
    assert results.ok, results.summary["failures"]
    return results


def test_a_certificate_with_a_trained_prior(certified):
    scores = certified.cells[0]
    clean, noisy = (m for e, m in scores.metrics.items() if e.name == "certificate")
    assert (clean["n"], clean["draws"], clean["prior_fraction"]) == (800, 400, 0.6)
    certificate = Certificate(deviations=4)
    risk = certificate.monte_carlo(clean["empirical_risk"], 400)
    assert clean["bound"] == certificate.pac_bayes(risk, clean["kl"], 800)
    accuracy = metrics_of(certified, method="finetune", eval_dataset="reviews", evaluation="clean")[
        "accuracy"
    ]
    assert clean["test_risk"] == pytest.approx(1 - accuracy)
    assert clean["test_risk"] < clean["test_bound"] < clean["bound"] < 0.6
    assert noisy["test_risk"] != clean["test_risk"]
    assert "the prior is trained on another 60% of the rows" in printed(certified)


def test_without_lora_the_distance_is_from_the_pretrained_weights(certified):
    scores = certified.cells[1]
    folder = certified.out / "store" / scores.trained.folder
    start = load_file(scores.planned.untrained.model.folder() / "model.safetensors")
    start |= load_file(folder / "initial.safetensors")
    trained = load_file(folder / "epoch-1/model.safetensors")
    distance = sum((value - start[name]).double().square().sum() for name, value in trained.items())
    found = metrics_of(certified, method="full", evaluation="certificate")
    assert found["kl"] == pytest.approx(distance.item() / (2 * found["tau"] ** 2), rel=1e-4)
    assert ("full", "vacuous") in flags_of(certified)


def test_perturbed_classes_and_an_exported_model(certified):
    from transformers import pipeline

    records = read_jsonl(next((certified.out / "examples").glob("finetune-*")))
    swapped = [
        r
        for r in records
        if r["eval_dataset"] == "reviews" and '"swap": 0.5' in r["evaluation_settings"]
    ]
    typo = Typo(swap=0.5, delete=0)
    assert all(
        r["perturbed_text"] == Perturber().perturb(typo, r["text"], r["id"]) for r in swapped
    )
    found = metrics_of(
        certified,
        method="finetune",
        eval_dataset="reviews",
        evaluation_settings=swapped[0]["evaluation_settings"],
    )
    assert (
        found["flip_rate"]
        == sum(r["prediction"] != r["perturbed_prediction"] for r in swapped) / 50
        > 0
    )
    missed = [
        f["message"] for f in certified.summary["flags"] if f["flag"] == "perturbation_missed"
    ]
    assert (len(missed), "100% of the inputs" in missed[0]) == (4, True)
    assert (
        metrics_of(certified, method="full", eval_dataset="shouted", evaluation="clean")["accuracy"]
        > 0.5
    )

    folder = orchestrator.export(certified.out, method="finetune")
    answers = pipeline("text-classification", str(folder))(
        [r["perturbed_text"] for r in swapped], truncation=True
    )
    assert [answer["label"] for answer in answers] == [r["perturbed_prediction"] for r in swapped]
    assert f"| flip_rate | {found['flip_rate']:.4g} |" in (folder / "README.md").read_text()
    with pytest.raises(orchestrator.InputError, match="is not empty"):
        orchestrator.export(certified.out, method="finetune")
    with pytest.raises(orchestrator.InputError, match="Did you mean 'full'"):
        orchestrator.export(certified.out, method="ful")
    assert (
        "a little optimistic"
        in (orchestrator.export(certified.out, certified.out / "best") / "README.md").read_text()
    )


def test_the_audit_unmasks_scaled_logits_and_spares_the_same_model_unscaled(
    sentiment_model, tmp_path
):
    def copy(name, scale):
        folder = shutil.copytree(sentiment_model, tmp_path / name)
        weights = load_file(folder / "model.safetensors")
        weights |= {n: scale * value for n, value in weights.items() if n.startswith("classifier")}
        save_file(weights, folder / "model.safetensors", {"format": "pt"})
        return {"path": str(folder), "as": name}

    grid = {
        "models": [copy("scaled", 100), copy("plain", 1), copy("softer", 0.8)],
        "datasets": ["movie_reviews"],
        "methods": ["none"],
        "training": {"max_length": 48},
        "evaluation": {"examples": 60, "attacks": ["deepwordbug"], "audit_queries": 50},
    }
    texts = ["a fine film", "a dull film"]
    logits = [Classifier.load(model["path"]).logits(texts) for model in grid["models"]]
    torch.testing.assert_close(logits[0], 100 * logits[1])

    results = run(grid, tmp_path / "out")
    assert results.ok, results.summary["failures"]
    flagged = {(f["model"], f["flag"]) for f in results.summary["flags"]}
    flagged -= {(model["as"], "truncated") for model in grid["models"]}
    flagged.discard(("softer", "identical"))  # the attack may well take the same path through both
    assert flagged == {("scaled", "masked"), ("scaled", "miscalibrated")}
    attacked, audited = (
        {n: metrics_of(results, model=n, evaluation=evaluation) for n in ("scaled", "plain")}
        for evaluation in ("deepwordbug", "audited")
    )
    assert attacked["scaled"]["accuracy"] > attacked["plain"]["accuracy"] + 0.15
    assert audited["scaled"]["accuracy"] <= attacked["plain"]["accuracy"]
    assert audited["scaled"]["temperature"] == pytest.approx(
        100 * audited["plain"]["temperature"], rel=0.01
    )
    assert audited["scaled"]["accuracy"] == audited["plain"]["accuracy"]
    (section,) = results.sections
    assert not any(row == 0 for table in section.tables for row, _ in table.bold)
    assert section.verdict.startswith(("No single winner: plain", "No single winner: softer"))
    assert "scaled" not in orchestrator.export(results.out).name

    before = finished_files(results.out / "store")
    assert run(grid, tmp_path / "out").rows == results.rows
    assert finished_files(results.out / "store") == before


def test_a_search_with_a_diverging_trial(tmp_path):
    rates = {
        "where": {"method": "finetune"},
        "training": {"learning_rate": {"choices": [0.01, 1e20]}},
    }
    grid = toy_grid(
        tmp_path,
        datasets=[str(write_toy_data(tmp_path / "many.jsonl", 200))],
        methods=["finetune", "label_smoothing"],
        overrides=[rates],
        seeds=[0, 1],
        evaluation={"examples": 6, "attacks": ["deepwordbug"], "audit_queries": 20},
        search={"trials": 5, "objective": "deepwordbug/accuracy", "min_clean": 0.5},
    )
    results = run(grid, tmp_path / "out")
    assert (results.ok, results.summary["failures"]) == (True, [])
    finetune, smoothing = results.summary["searches"]
    assert (finetune["trials"], smoothing["trials"]) == (5, 5)
    assert finetune["winner"] == {"training.learning_rate": 0.01}
    assert "diverged" in finetune["failed"][0]["cause"]
    frame, trials = results.to_pandas(), pandas.read_csv(results.out / "trials.csv")
    assert list(trials) == list(frame)
    assert {
        json.loads(text)["smoothing"] for text in frame.query("method != 'finetune'").settings
    } == {smoothing["winner"]["smoothing"]}
    assert (set(trials.seed), set(frame.query("evaluation == 'clean'").split)) == (
        {999983},
        {"test"},
    )

    _, runs = mlflow_runs(results.out)
    under = runs["label_smoothing, search"].info.run_id
    assert sum(run.data.tags.get("mlflow.parentRunId") == under for run in runs.values()) == 5
    assert (results.out / "figures/many-toy-search.png").exists()
    assert orchestrator.rebuild(results.out).trial_rows == results.trial_rows


def test_smoke_stays_apart_and_gives_plan_an_estimate(tmp_path):
    grid = toy_grid(
        tmp_path,
        datasets=[str(write_toy_data(tmp_path / "many.jsonl", 3000))],
        methods=["finetune", {"name": "freelb", "steps": [1, 2, 3]}],
        seeds=[0, 1, 2],
        training={"epochs": 500, "keep_best": 3, "batch_size": 8},
        evaluation={
            "attacks": ["deepwordbug"],
            "perturbations": ["typo"],
            "bounds": ["certificate"],
            "audit": True,
        },
    )
    out = tmp_path / "out"
    assert orchestrator.plan(grid, out)["estimate"]["untimed_cells"] == 12
    results = run(grid, out, smoke=True)
    assert (results.ok, len(results.cells), len(results.cells[0].trained.steps)) == (True, 3, 10)
    assert set(results.to_pandas().evaluation) >= {"deepwordbug", "typo", "certificate", "audited"}
    assert [path.name for path in out.iterdir()] == ["smoke"]
    assert orchestrator.status(out / "smoke")["state"] == "finished"

    plan = orchestrator.plan(grid, out)
    assert {cell["status"] for cell in plan["cells"]} == {"missing"}
    smoke = sum(scores.trained.seconds for scores in results.cells)
    ratio = plan["estimate"]["training_seconds"] / (smoke * 3 * (500 * 2400) / (2 * 40))
    assert (1 < ratio < 2, plan["estimate"]["untimed_cells"]) == (True, 0)
    assert plan["estimate"]["bytes"] == pytest.approx(
        36 * sum(results.cells[0].trained.files.values()), rel=0.01
    )
