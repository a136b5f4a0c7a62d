"""Rows, tables, flags and verdicts from a store that is filled by hand."""

import csv
import html
import json
import os
import re
import shutil
import socket
import subprocess

import pytest

from orchestrator.report.figures.charts import axis_of, charts_of, method_colours
from orchestrator.report.formats.examples import ADDED, REMOVED, SAME, marked
from orchestrator.report.outputs import write_outputs
from orchestrator.report.scoring import StudyResults
from orchestrator.running import prepare
from orchestrator.tracking.publish import publish
from tests.helpers import toy_grid, write_toy_data
from tests.orchestrator.filling import fill, flags_of, printed, surviving
from trainers.testing import toy_model

ATTACK = {"examples": 4, "attacks": ["deepwordbug"]}
ODD = "=[bold]a|b<i>\x1b[2J $x_1$ & 50% \\input{é} 中"


def study_of(folder, examples=4, **changes):
    data = write_toy_data(folder / "many.jsonl", max(90, 10 * examples))
    grid = toy_grid(folder, datasets=[str(data)], evaluation=ATTACK | {"examples": examples})
    return prepare(grid | changes, folder / "out")


def compared(folder, survivors, seeds=(0, 1, 2), **options):
    """`survivors` of 100 examples by method; each seed has one more."""
    study = study_of(folder, 100, methods=list(survivors), seeds=list(seeds))
    for cell in study.cells:
        method = cell.cell.method.name
        fill(
            study,
            cell,
            surviving(survivors[method] + cell.cell.seed, 100),
            **options.get(method, {}),
        )
    return StudyResults(study)


def bold(table, column):
    return [table.rows[row][0] for row, own in sorted(table.bold) if table.header[own] == column]


def test_checkpoints_are_averaged_and_then_seeds_with_their_sample_deviation(tmp_path):
    study = study_of(tmp_path, seeds=[0, 1, 2])
    fill(study, study.cells[0], "failed failed failed failed", "failed failed succeeded skipped")
    fill(study, study.cells[1], "failed succeeded succeeded skipped")
    results = write_outputs(study)[0]
    frame = results.to_pandas().query("evaluation == 'deepwordbug' and metric == 'accuracy'")
    assert frame.value.tolist() == [0.75, 0.25]
    assert results.sections[0].tables[0].rows == [
        ["finetune", "100.0 ± 0.0 (2/3)", *["50.0 ± 35.4 (2/3)"] * 2, "4.0 (2/3)"]
    ]
    assert (results.ok, results.summary["unfinished"]) == (False, 1)
    assert results.sections[0].verdict.startswith("Some results are missing")


def test_a_study_with_nothing_finished_still_has_every_file(tmp_path):
    results = write_outputs(
        study_of(tmp_path, methods=["finetune", {"name": "dsrm", "epsilon": [1, 2]}])
    )[0]
    assert results.sections[0].tables[0].rows[0] == ["finetune", "–", "–", "–"]
    assert all((results.out / name).exists() for name in ("report.html", "tables.tex"))


def test_bold_beats_the_baseline_and_the_verdict_says_by_how_much(tmp_path):
    results = compared(tmp_path, {"finetune": 20, "pgd": 49, "freelb": 50, "dsrm": 21})
    main = results.sections[0].tables[0]
    assert bold(main, "audited") == ["pgd", "freelb"]
    assert dict(zip(main.header, main.rows[2], strict=True)) == {
        "method": "freelb",
        "audited": "51.0 ± 1.0",
        "gain": "+30.0 [+21.0, +39.0]",
        "p": "<0.001",
        "outcome": "better",
        "clean": "100.0 ± 0.0",
        "clean change": "+0.0",
        "passes": "20.0",
    }
    assert results.sections[0].verdict.startswith(
        "No single winner: freelb has an audited accuracy of 51.0% [41.1, 60.9], and is "
        "not separated from pgd. freelb is better than finetune by +30.0 [+21.0, +39.0] points "
        "(p <0.001), with +0.0 [−3.7, +3.7] points of clean accuracy and 5.0 times the passes in "
        "training. pgd is also better than the baseline. dsrm is undecided against finetune"
    )


ONE_CORE = {"device": "EPYC", "workers": 1, "cpus": 1, "gpus": 0}


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"device": "H100"}, "device: EPYC for finetune, pgd and H100 for freelb"),
        ({"workers": 4}, "workers: 1 for finetune, pgd and 4 for freelb"),
        ({"cpus": 0.66}, "CPUs per worker: 1 for finetune, pgd and 0.66 for freelb"),
        ({"gpus": 0.5}, "GPUs per worker: 0 for finetune, pgd and 0.5 for freelb"),
    ],
)
def test_training_times_on_different_hardware_are_not_compared(tmp_path, change, said):
    on = {
        "finetune": {"on": ONE_CORE},
        "pgd": {"on": ONE_CORE},
        "freelb": {"on": ONE_CORE | change},
    }
    results = compared(tmp_path, {"finetune": 20, "pgd": 21, "freelb": 50}, **on)
    assert "5.0 times the passes in training" in results.sections[0].verdict
    assert f"because the rows had different hardware ({said})." in printed(results, width=300)


@pytest.mark.parametrize("other", [ONE_CORE | {"cpus": 1.0}, {"device": "EPYC"}, {}])
def test_equal_or_unrecorded_hardware_leaves_the_times_compared(tmp_path, other):
    on = {"finetune": {"on": ONE_CORE}, "freelb": {"on": other}}
    results = compared(tmp_path, {"finetune": 20, "freelb": 50}, **on)
    assert "different hardware" not in printed(results, width=300)


def test_one_seed_names_no_winner(tmp_path):
    results = compared(tmp_path, {"finetune": 5, "freelb": 95}, seeds=[0])
    assert not any(table.bold for table in results.sections[0].tables)
    assert results.sections[0].verdict.startswith("With one seed no method can be named")
    assert "freelb" not in results.sections[0].verdict


def test_fixed_checkpoints_compare_on_examples_alone(tmp_path):
    models = []
    for name in ("old", "new"):
        folder = shutil.copytree(toy_model("bert"), tmp_path / name)
        head = {"architectures": ["BertForSequenceClassification"], "name": name}
        config = json.loads((folder / "config.json").read_text()) | head | {"num_labels": 3}
        (folder / "config.json").write_text(json.dumps(config))
        models.append({"path": str(folder), "as": name, "labels": ["red", "green", "blue"]})
    study = study_of(tmp_path, 100, models=models, methods=["none"], seeds=[0, 1])
    for cell, count in zip(study.cells[::2], (20, 40), strict=True):
        fill(study, cell, surviving(count, 100))
    (section,) = StudyResults(study).sections
    assert (section.title, bold(section.tables[0], "audited")) == (
        "many / checkpoints",
        ["new"],
    )
    assert section.verdict.startswith("new is best")


def test_collapsed_and_trivial_models_are_flagged_and_not_ranked(tmp_path):
    poor = {
        "pgd": {"constant": True, "margin": 0},
        "dsrm": {"right": lambda n: n % 8 < 3, "margin": 0.2},
    }
    results = compared(tmp_path, {"finetune": 20, "freelb": 5, "pgd": 60, "dsrm": 50}, **poor)
    assert flags_of(results) == {
        ("pgd", "collapsed"),
        ("pgd", "no_better_than_trivial"),
        ("dsrm", "no_better_than_trivial"),
    }
    assert bold(results.sections[0].tables[0], "audited") == ["finetune"]
    verdict = " ".join(printed(results).split())
    assert "Not ranked: pgd (collapsed) and dsrm (no_better_than_trivial)" in verdict


@pytest.mark.parametrize("margin", [0.3, 500], ids=["flat", "saturated"])
def test_miscalibration_is_flagged(tmp_path, margin):
    results = compared(tmp_path, {"finetune": 20, "dsrm": 60}, dsrm={"margin": margin})
    assert flags_of(results) == {("dsrm", "miscalibrated")}


def test_undecided_examples_and_leakage_are_flagged(tmp_path):
    for split in ("train", "test"):
        write_toy_data(tmp_path / f"data/{split}.jsonl", 30)
    study = study_of(tmp_path, datasets=[{"path": str(tmp_path / "data"), "keep_repeats": True}])
    fill(study, study.cells[0], "failed timed_out skipped skipped")
    results = StudyResults(study)
    assert [flag["flag"] for flag in results.summary["flags"]] == ["leakage", "undecided"]
    assert "finetune !" in printed(results)
    assert "27 of 30 test rows repeat a training text" in printed(results)


def test_an_attack_that_only_errs_gives_no_number(tmp_path):
    study = study_of(tmp_path)
    fill(study, study.cells[0], "errored errored errored skipped")
    results = StudyResults(study)
    assert set(results.to_pandas().evaluation) == {"training", "clean"}
    assert results.summary["failures"][0]["cause"] == "Every example errored: why"


def test_swept_attacks_keep_their_own_columns_at_any_width(tmp_path):
    attacks = [{"name": "deepwordbug", "query_budget": [10, 20, 30, 40]}]
    study = study_of(tmp_path, evaluation=ATTACK | {"attacks": attacks, "audit": False})
    fill(study, study.cells[0], "failed succeeded succeeded skipped")
    results = StudyResults(study)
    frame = results.to_pandas()
    assert not frame.drop(columns="value").duplicated().any()
    swept = frame[frame.evaluation == "deepwordbug"].evaluation_settings.unique()
    assert [json.loads(text) for text in swept] == [{"query_budget": n} for n in (10, 20, 30, 40)]
    narrow = printed(results, width=80, force_terminal=True)
    assert max(map(len, narrow.splitlines())) <= 80
    assert narrow.count("25.0") == printed(results).count("25.0") == 10
    assert results.sections[0].tables[-1].rows[1] == ["20", "100.0", "25.0"]


def test_sweeps_become_lines_with_bands_or_heat_maps(tmp_path):
    methods = ["finetune", {"name": "dsrm", "epsilon": [1, 0.01, 0.1]}]
    methods += [{"name": "freelb", "steps": [1, 2], "epsilon": [None, 0.1, 0.2]}]
    study = study_of(tmp_path, 10, methods=methods, seeds=[0, 1])
    for cell in study.cells[:-2]:
        epsilon = getattr(cell.cell.method.value.instance, "epsilon", None) or 0
        fill(study, cell, surviving(round(5 * epsilon) + 2 * cell.cell.seed, 10))
    (block,) = write_outputs(study)[0].groups
    charts = dict(charts_of(block, method_colours([block])))

    panel = charts["sweep-dsrm-epsilon"].panels[1]
    line, baseline = panel.series
    assert (panel.log_x, line.x, line.y) == (True, [0.01, 0.1, 1], pytest.approx([10, 10, 60]))
    assert (line.y_margin, baseline.y) == (pytest.approx([14.142] * 3, abs=1e-3), [10])
    assert {
        s.colour for c in charts.values() for p in c.panels for s in p.series if "dsrm" in s.label
    } == {line.colour}
    heat = charts["sweep-freelb-steps-epsilon"].panels[1]
    assert (list(heat.y_ticks.values()), heat.heat[1][0]) == (["0.1", "0.2", "null"], 20)
    budget = charts["query-budget"].panels[0].series[0]
    assert (budget.y[0], budget.x[-1], budget.y[-1]) == (100, 7, 10)
    for kind, start in (("png", b"\x89PNG"), ("pdf", b"%PDF")):
        files = list((study.out / "figures").glob(f"*.{kind}"))
        assert [path.read_bytes()[:4] for path in files] == [start] * len(charts)


def test_an_axis_is_logarithmic_where_that_suits():
    assert [axis_of(values)[1] for values in ([1, 2, 3], [1, 10, 100], [0, 1, 100])] == [0, 1, 0]
    assert axis_of([0, 1, 100])[0] == {"0": 0, "1": 1, "100": 2}


def test_changed_words_are_marked():
    assert marked("a fine old film", "a fnie old") == [
        *((SAME, "a"), (REMOVED, "fine"), (ADDED, "fnie"), (SAME, "old"), (REMOVED, "film"))
    ]
    assert len(str(marked("word " * 100_000, "other " * 100_000))) < 2000


@pytest.fixture(scope="module")
def oddly_named(tmp_path_factory):
    evaluation = ATTACK | {"attacks": [{"name": "deepwordbug", "as": "../Aua% #1"}], "audit": False}
    methods = [{"name": "finetune", "as": ODD}, {"name": "pgd", "as": "*_x^", "steps": [1, 2]}]
    folder = tmp_path_factory.mktemp("odd")
    study = study_of(folder, methods=methods, evaluation=evaluation, seeds=[0, 1], name=ODD)
    for cell in study.cells:
        fill(study, cell, "failed succeeded succeeded skipped")
    return write_outputs(study)[0]


def test_users_names_stay_text(oddly_named):
    assert r"=[bold]a|b<i>\x1b[2J" in printed(oddly_named)
    assert r"| =\[bold\]a\|b\<i\>\\x1b\[2J \$x_1\$" in (oddly_named.out / "tables.md").read_text()
    for path in oddly_named.out.rglob("*.csv"):
        with path.open() as file:
            cells = [cell for row in csv.reader(file) for cell in row]
        assert not [cell for cell in cells if re.match(r"[=+@]", cell)]
        assert f"'{ODD}" in cells or "Sweep" in path.name
    assert len(list((oddly_named.out / "examples").iterdir())) == 6


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles_and_keeps_the_names(oddly_named, tmp_path):
    source = oddly_named.out / "tables.tex"
    done = subprocess.run(["pdflatex", "-halt-on-error", source], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout[-1000:]
    assert r"\$x\_1\$ \& 50\% {\textbackslash}input\{\'e\} {[}U+4E2D{]}" in source.read_text()
    assert r"25.0 \ensuremath{\pm} 0.0" in source.read_text()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_works_alone_and_filters_its_examples(oddly_named, tmp_path):
    using = """<script>
      const seen = [], list2 = document.getElementById("list");
      const choose = (name, value) => {
        const select = document.querySelector(`select[name=${name}]`);
        select.value = value;
        select.dispatchEvent(new Event("change"));
        seen.push(list2.children.length);
      };
      seen.push(list2.children.length, list2.querySelector("ins").textContent);
      choose("method", "*_x^ steps=2"); choose("outcome", "failed"); choose("attack", "../Aua% #1");
      addEventListener("load", () => {
        const images = [...document.images].map(image => image.naturalWidth > 0);
        document.body.textContent = JSON.stringify([seen, images, document.title]);
      });
    </script>"""
    page = (oddly_named.out / "report.html").read_text()
    (tmp_path / "alone.html").write_text(page + using)
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
    flags += [
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]
    flags += [
        f"--user-data-dir={tmp_path}/profile",
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
    ]
    command = ["chromium", *flags, "--dump-dom", (tmp_path / "alone.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    seen, images, title = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.S)[1]))
    assert (seen[0], seen[1][:3], seen[2:]) == (12, "<b>", [4, 2, 2])
    assert (images, title) == ([True] * 4, ODD.replace("\x1b", " "))
    assert not re.search(r'(src|href)="http', page)
    assert oddly_named.study.datasets["many"].splits["test"].digest in page


def test_mlflow_takes_any_names(oddly_named):
    assert publish(oddly_named.out, write_outputs(oddly_named.study)[1]) is None


def test_a_server_that_is_down_costs_only_a_warning_without_its_password(oddly_named, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv(
            "MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{unused.getsockname()[1]}"
        )
        warning = publish(oddly_named.out, write_outputs(oddly_named.study)[1])
    assert "was not updated" in warning
    assert "secret" not in warning
