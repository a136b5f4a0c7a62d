"""The figures in docs/evidence.md are those of the studies whose outputs are in docs/studies."""

import csv
import json
import re
from collections import defaultdict
from statistics import fmean

import pytest
from ruamel.yaml import YAML

from tests.helpers import ROOT
from trainers import METHODS

STUDIES = ROOT / "docs" / "studies"
PAGE = (ROOT / "docs" / "evidence.md").read_text()
INTERVAL = r"[+−]\d+\.\d+ \[[+−]\d+\.\d+, [+−]\d+\.\d+\]"
P_VALUE = r"\bp [=<] \d\.\d+"
# A column's heading: its evaluation, its metric, and the factor that it is shown with.
COLUMNS = {
    "Clean": ("clean", "accuracy", 100),
    "TextFooler": ("textfooler", "accuracy", 100),
    "Typo": ("any_typo", "accuracy", 100),
    "Synonyms": ("any_synonym", "accuracy", 100),
    "Unicode": ("any_unicode", "accuracy", 100),
    "Certified": ("certified", "accuracy_at_1", 100),
    "Passes": ("training", "passes", 1),
    "Audited": ("audited", "accuracy", 100),
    "ROUGE-L": ("clean", "rouge_l", 100),
    "Searched": ("any_typo", "rouge_l", 100),
    "Control": ("any_typo", "control", 100),
    "Worst": ("audited", "rouge_l", 100),
    "Σ‖A‖‖B‖": ("training", "lora_product", 1),
}


def rows_of(studies, file):
    return [
        row
        for study in studies
        for row in csv.DictReader((STUDIES / study / file).read_text().splitlines())
    ]


def statistics(studies):
    rows = rows_of(studies, "statistics.csv")
    return {(row["method"], row["evaluation"], row["metric"]): row for row in rows}


def means(studies):
    by_seed = defaultdict(dict)
    for row in rows_of(studies, "results.csv"):
        weight = json.loads(row["settings"]).get("lambda", 1.0)
        name = f"s2r2 lambda={weight}" if row["method"] == "s2r2" else row["method"]
        by_seed[name, row["evaluation"], row["metric"]].setdefault(row["seed"], float(row["value"]))
    return {key: fmean(values.values()) for key, values in by_seed.items()}


def gains(studies):
    def written(row):
        ends = (100 * float(row["difference" + end]) for end in ("", "_low", "_high"))
        return "{:+.1f} [{:+.1f}, {:+.1f}]".format(*ends).replace("-", "−")

    rows = statistics(studies).items()
    return {key: written(row) for key, row in rows if row["difference"]}


def p_values(studies):
    found = (float(row["p_holm"]) for row in rows_of(studies, "statistics.csv") if row["p_holm"])
    return {"p < 0.001" if p < 0.001 else f"p = {p:.3f}" for p in found}


def studies_in(text):
    return sorted(set(re.findall(r"studies/(\w+)/", text)))


def cells_of(table):
    header, _, *rows = ([c.strip() for c in r.split("|")[1:-1]] for r in table.splitlines())
    return header, rows


def wrong_figures(section):
    """Pairs of what is printed and what should be. `Gain` and `Change` belong to the column
    before them."""
    studies, wrong = studies_in(section), []
    for table in re.findall(r"^\| Method\b.*\n(?:\|.*\n)+", section, re.M):
        header, rows = cells_of(table)
        mean, gain = means(studies), gains(studies)
        for name, *cells in rows:
            method = re.match(r"`(.+)`", name)[1]
            for before, heading, cell in zip(header[:-1], header[1:], cells, strict=True):
                is_difference = heading in ("Gain", "Change")
                *column, factor = COLUMNS[before if is_difference else heading]
                key, expected = (method, *column), ""
                if is_difference:
                    expected = gain.get(key, "")
                elif key in mean:
                    expected = f"{factor * mean[key]:.{len(cell.partition('.')[2])}f}"
                if cell != expected:
                    wrong.append((cell, expected))
    known = set(gains(studies).values())
    stray = set(re.findall(f"{INTERVAL}|{P_VALUE}", section)) - known - p_values(studies)
    return wrong + [(figure, None) for figure in sorted(stray)]


SECTIONS = {
    s.partition("\n")[0]: s for s in re.split(r"^## ", PAGE, flags=re.M)[1:] if studies_in(s)
}


@pytest.mark.parametrize("title", SECTIONS)
def test_a_section_has_the_figures_of_its_studies(title):
    assert "| Method |" in SECTIONS[title]
    assert wrong_figures(SECTIONS[title]) == []


def test_a_changed_mean_interval_or_p_value_is_noticed():
    section = next(iter(SECTIONS.values()))
    assert (
        len(wrong_figures(re.sub(r"(`finetune` \| )[\d.]+", r"\g<1>12.3", section, count=1))) == 1
    )
    for invented in ("+1.0 [+0.9, +1.1]", "p = 1.234"):
        assert wrong_figures(f"{section} {invented}") == [(invented, None)]


def test_the_readme_repeats_only_intervals_of_the_page():
    prose = re.sub(r"```.*?```", "", (ROOT / "README.md").read_text(), flags=re.S)
    assert [interval for interval in re.findall(INTERVAL, prose) if interval not in PAGE] == []


@pytest.mark.parametrize("study", sorted(path.name for path in STUDIES.iterdir()))
def test_a_stored_study_is_whole_and_on_the_page(study):
    summary = json.loads((STUDIES / study / "summary.json").read_text())
    assert (summary["failed"], summary["unfinished"]) == (0, 0)
    assert study in studies_in(PAGE)
    assert (STUDIES / study / "grid.yaml").is_file()


def test_the_leaderboard_has_every_method_at_its_default_as_the_example_does():
    grids = ROOT / "examples/leaderboard.yaml", STUDIES / "leaderboard/grid.yaml"
    example, run = (YAML(typ="safe").load(path) for path in grids)
    for_classes = {name for name, cls in METHODS.items() if "classification" in cls.tasks}
    assert set(run["methods"]) == for_classes - {"none"}
    del run["overrides"], run["evaluation"]["synonyms"]
    assert run == example
