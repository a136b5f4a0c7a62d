"""Damaged grids and tables are read or refused with a message, and never crash.

For a longer search: FUZZ_EXAMPLES=20000 pytest tests/orchestrator/test_fuzzing.py
"""

import os
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator import InputError
from orchestrator.grid.document import Document
from orchestrator.grid.expansion import Grid
from tests.helpers import read_dataset

fuzzing = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 60)))
PIECES = [
    *(bytes([byte]) for byte in b"\"',;\t\n\r[]{}:-&*!|>#\\ \0\xff\xe9"),
    *b"null .inf 1e999 -1 0 NaN true <<: *a &a !!set !!binary ? [] {} \\ud800 \xef\xbb\xbf".split(),
    *(b"9" * 5000, b"[" * 3000, b"2024-13-45", b"text", b"label", b"name", b"__label__"),
]
edits = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(PIECES)), min_size=1, max_size=4
)
GRID = b"""name: a
models: [{path: a/b, as: b}]
datasets: [sst2, {path: x.csv, text: [0, 1], drop_labels: [-1]}]
methods:
  - finetune
  - {name: dsrm, epsilon: [0.5, 1]}
  - {name: freelb, steps: {low: 2, high: 4}, defence: cert_ed}
seeds: [0, 1]
search: {trials: 2, objective: clean/accuracy}
training: {epochs: 2, lora: {rank: 2}}
evaluation: {attacks: [{name: textfooler, max_edits: 2}], perturbations: [typo]}
checks: [{metric: clean/accuracy, at_least: 0.3}]
overrides: [{where: {method: dsrm}, training: {epochs: 1}}]
"""
ROWS = [(f"a text {n}", "ab"[n % 2]) for n in range(10)]
OBJECTS = [f'{{"text": "{text}", "label": "{label}"}}' for text, label in ROWS]
TABLES = {
    "csv": "text,label\n" + "\n".join(f'"{text}",{label}' for text, label in ROWS),
    "txt": "\n".join(f"__label__{label} {text}" for text, label in ROWS),
    "jsonl": "\n".join(OBJECTS),
    "json": f'{{"rows": [{", ".join(OBJECTS)}]}}',
}


def damaged(content, changes):
    for place, length, piece in changes:
        start = int(place * len(content))
        content = content[:start] + piece + content[start + length :]
    return content


@fuzzing
@given(changes=edits)
def test_a_grid(tmp_path_factory, changes):
    (path := tmp_path_factory.getbasetemp() / "fuzzed.yaml").write_bytes(GRID)
    assert Document(path).data["name"] == "a"
    path.write_bytes(damaged(GRID, changes))
    with suppress(InputError):
        assert Grid(Document(path)).cells


@pytest.mark.parametrize("suffix", TABLES)
@fuzzing
@given(changes=edits)
def test_a_table(tmp_path_factory, suffix, changes):
    path = tmp_path_factory.getbasetemp() / f"fuzzed.{suffix}"
    path.write_bytes(damaged(TABLES[suffix].encode(), changes))
    with suppress(InputError):
        rows = read_dataset(path=str(path), test_share=1).splits["test"].rows
        assert rows
        assert all(isinstance(row.text, str) and isinstance(row.label, str) for row in rows)


def test_the_undamaged_samples_are_read(tmp_path):
    (tmp_path / "grid.yaml").write_bytes(GRID)
    assert len(Grid(Document(tmp_path / "grid.yaml")).cells) == 16
    for suffix, content in TABLES.items():
        (path := tmp_path / f"data.{suffix}").write_text(content)
        rows = read_dataset(path=str(path), test_share=1).splits["test"].rows
        assert sorted((row.text, row.label) for row in rows) == ROWS
