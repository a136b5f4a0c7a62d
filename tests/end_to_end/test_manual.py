"""The tutorial runs as it is written, on a sample of its data."""

import re
import shlex
from contextlib import chdir

import pytest

from tests.end_to_end.processes import command_here
from tests.helpers import ROOT, movie_reviews, write_jsonl

pytestmark = pytest.mark.usefixtures("blank_figures")
SAMPLE = ["--set", "datasets=[{name: movie_reviews, path: sample}]"]
SMALLER = [*SAMPLE, "--set", "evaluation.examples=4", "--set", "evaluation.audit_queries=50"]
RUN = [*SMALLER, "--set", "seeds=[0]", "--no-ray"]
FURTHER = {"attack": SMALLER, "plan": SMALLER, "run": RUN, "export": []}


def follow(section, folder, capsys):
    """Save each block that starts with a file's name, and run the others. Returns what printed."""
    for split, rows in {"train": 1200, "validation": 50, "test": 100}.items():
        sample = [{"text": row.text, "label": row.label} for row in movie_reviews(split, rows)]
        write_jsonl(folder / "sample" / f"{split}.jsonl", sample)
    pages = "\n## ".join(
        (ROOT / "docs" / page).read_text() for page in ("index.md", "extending.md")
    )
    text, names, printed = pages.split(f"\n## {section}\n")[1].split("\n## ")[0], {}, ""
    for language, code in re.findall(r"```(python|yaml|sh)\n(.*?)```", text, re.S):
        if file := re.match(r"# (\w+\.\w+)\n", code):
            (folder / file[1]).write_text(code)
        elif language == "python":
            with chdir(folder):
                exec(code, names)
            printed += capsys.readouterr().out
        else:
            _, *arguments = shlex.split(code)
            ended = command_here(*arguments, *FURTHER[arguments[0]], cwd=folder)
            assert ended.returncode == 0, ended.stderr
            printed += ended.stdout
    return printed


@pytest.mark.parametrize(
    ("section", "words", "files"),
    [
        ("Test a model that you have", ["audited"], ["runs/attack/report.html"]),
        (
            "Compare defences",
            ["flooding_x", "audited"],
            ["runs/typos/references.bib", "runs/typos/statistics.csv", "robust-model/config.json"],
        ),
        ("Write your own defence", ["shortening", "filtered"], ["runs/mine/results.csv"]),
        ("In a notebook", ["1\n", "film"], ["checkpoints/initial.safetensors"]),
    ],
)
def test_a_section(section, words, files, tmp_path, capsys):
    printed = follow(section, tmp_path, capsys)
    assert [word for word in words if word not in printed] == []
    assert [file for file in files if not (tmp_path / file).exists()] == []
