"""Files as people have them: read rightly, or refused with the cause and the cure."""

import bz2
import gzip
import json
import lzma
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from evaluators.attacks import ResourceError
from evaluators.attacks.resources import read_synonyms
from orchestrator import InputError
from orchestrator.common.text_files import read_text
from orchestrator.grid.document import Document
from orchestrator.grid.expansion import Grid
from tests.helpers import read_dataset, write_jsonl

ROWS = sorted(
    (f"café number {n}, {'so ' * (n % 3)}to speak", ("neg", "pos")[n % 2]) for n in range(40)
)
RECORDS = [{"text": text, "label": label} for text, label in ROWS]
JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS).encode()
SAVED = [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n\r\n"), ("cp1252", "\r")]


def rows_of(dataset):
    return sorted((row.text, row.label) for split in dataset.splits.values() for row in split.rows)


def read(path, content=None, **entry):
    if content is not None:
        path.write_bytes(content)
    return read_dataset(path=str(path), **entry)


def with_labels(folder, values, **entry):
    rows = ({"text": f"text {n}", "label": values[n % len(values)]} for n in range(6 * len(values)))
    return read(write_jsonl(folder / "data.jsonl", rows), **entry)


@pytest.mark.parametrize(
    ("values", "entry", "cause"),
    [
        (["entailment", "neutral", "-"], {}, r"data.jsonl:3: .*unlabelled.*drop_labels: \['-'\]"),
        ([0, 1, 2, -1], {}, "unlabelled.*drop_labels"),
        ([0, 1, -1], {"labels": ["no", "yes"]}, "unlabelled.*drop_labels"),
        (["pos", "neg", "N/A"], {}, "unlabelled"),
        (["pos", "neg", None], {}, "empty.*drop_labels"),
        ([n / 5 for n in range(26)], {}, "Regression is not supported"),
        ([f"{n},5" for n in range(9)], {}, "Regression is not supported"),
        (["anger", "fear", "anger,fear"], {}, "several labels"),
        (["none", "toxic", "toxic,insult"], {}, "several labels"),
        (["joy", "anger; fear", "fear; anger"], {}, "several labels"),
        (["['a']", "['b']", "['a', 'b']"], {}, "several labels"),
        ([["a"], ["a", "b"]], {}, "Multi-label"),
    ],
)
def test_what_is_no_class_is_refused(tmp_path, values, entry, cause):
    with pytest.raises(InputError, match=cause):
        with_labels(tmp_path, values, **entry)


@pytest.mark.parametrize(
    "values",
    [
        *([-1, 1], [-1, 0, 1], [-2, -1, 0, 1, 2], ["+", "-"], ["none", "racism"], [0, 0.5, 1]),
        *(["Arts, Culture", "Arts", "Sci/Tech"], ["negative", "very negative"], list(range(77))),
    ],
)
def test_real_classes_are_kept(tmp_path, values):
    assert sorted(with_labels(tmp_path, values).labels) == sorted(map(str, values))


def test_the_keys_that_settle_it(tmp_path):
    dataset = with_labels(tmp_path, [0, 1, 2, -1, "-", None], drop_labels=["-", -1, ""])
    assert (dataset.labels, len(rows_of(dataset))) == (("0", "1", "2"), 18)
    assert any("left out 18 row(s)" in note for note in dataset.notes)
    assert any("no row has" in note for note in with_labels(tmp_path, [0, 1], drop_labels=7).notes)
    assert with_labels(tmp_path, ["a", "b", "-"], labels=["a", "b", "-"]).labels == ("a", "b", "-")
    halves = [n / 2 for n in range(8)]
    named = with_labels(tmp_path, halves, labels=[str(half) for half in halves])
    assert all(label == str(halves[int(text[5:]) % 8]) for text, label in rows_of(named))


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("BZ2", bz2), ("xz", lzma)])
def test_compressed_files(tmp_path, suffix, module):
    path = tmp_path / f"data.jsonl.{suffix}"
    assert rows_of(read(path, module.compress(JSON_LINES))) == ROWS
    with pytest.raises(InputError, match="Cannot read"):
        read(path, module.compress(JSON_LINES)[:-20])


def test_a_folder_uses_a_compressed_split_and_names_what_it_did_not_read(tmp_path):
    write_jsonl(tmp_path / "train.jsonl", RECORDS)
    for name in ("test.jsonl.gz", "train.jsonl.gz"):
        (tmp_path / name).write_bytes(gzip.compress(b'{"text": "new", "label": "pos"}'))
    (tmp_path / "dev.xls").touch()
    dataset = read(tmp_path)
    assert [row.text for row in dataset.splits["test"].rows] == ["new"]
    assert any("did not read dev.xls, train.jsonl.gz;" in note for note in dataset.notes)


@pytest.mark.parametrize(("encoding", "end"), SAVED)
@pytest.mark.parametrize("prefix", ["__label__", "__LABEL__", ""])
def test_a_label_and_a_text_on_each_line(tmp_path, encoding, end, prefix):
    content = "".join(
        f"{prefix}{label} {text}{', yes' * (text < 'café number 2')}{end}" for text, label in ROWS
    )
    dataset = read(tmp_path / "data.txt", content.encode(encoding))
    assert [(text.removesuffix(", yes"), label) for text, label in rows_of(dataset)] == ROWS


def test_lines_that_are_not_so_labelled(tmp_path):
    with pytest.raises(InputError, match=r"data.txt:2: it has several labels"):
        read(tmp_path / "data.txt", b"__label__a one\n__label__a __label__b two")
    with pytest.raises(InputError):
        read(tmp_path / "data.txt", "".join(f"word{n} and more\n" for n in range(40)).encode())
    tabs = "".join(f"{'ab'[n // 20]} {text}\t{label}\n" for n, (text, label) in enumerate(ROWS))
    assert read(tmp_path / "data.txt", tabs.encode()).labels == ("neg", "pos")


@pytest.mark.parametrize(("encoding", "end"), SAVED)
@pytest.mark.parametrize("splits", [[""], ["Train", "test"]])
def test_a_folder_for_each_class(tmp_path, encoding, end, splits):
    for n, (text, label) in enumerate(ROWS):
        (folder := tmp_path / splits[-1 if n < 8 else 0] / label).mkdir(parents=True, exist_ok=True)
        (folder / f"{n}.TXT").write_bytes((text + end).encode(encoding))
    (folder / "cover.png").touch()
    dataset = read(tmp_path)
    assert (rows_of(dataset), len(dataset.splits["test"])) == (ROWS, 8 if splits[0] else 4)
    assert any("cover.png" in note for note in dataset.notes)


def test_lists_of_sentences_and_of_references(tmp_path):
    rows = ({"text": [f"One {n}.", "Two."], "summary": ["A b.", "C d."]} for n in range(20))
    path = write_jsonl(tmp_path / "data.jsonl", rows)
    first = read(path)
    assert rows_of(first)[0] == ("One 0. Two.", "A b.")
    assert any("target_lists: join" in note for note in first.notes)
    assert rows_of(read(path, target_lists="join"))[0] == ("One 0. Two.", "A b. C d.")


@pytest.mark.parametrize(("encoding", "end"), SAVED)
def test_texts_that_spill_into_unnamed_columns(tmp_path, encoding, end):
    def lines(template):
        for n, (text, label) in enumerate(ROWS):
            yield template.format(label, text.replace(", ", ",") if n == 5 else f'"{text}"')

    content = end.join(["v1,v2,,,", *lines("{},{},,")]).encode(encoding)
    dataset = read(tmp_path / "data.csv", content, text="V2", label="v1")
    assert sorted((t.replace(",", ", ").replace("  ", " "), y) for t, y in rows_of(dataset)) == ROWS
    with pytest.raises(InputError, match="name the columns with `text` and `label`"):
        read(tmp_path / "data.csv", content)
    with pytest.raises(InputError, match="its label may have moved"):
        read(tmp_path / "data.csv", end.join(["text,label,,", *lines("{1},{0},")]).encode(encoding))


def test_json_with_a_list_for_each_task_or_split(tmp_path):
    tasks = json.dumps({"sst2": RECORDS, "other": RECORDS[:9]}).encode()
    path = tmp_path / "dev.json"
    assert rows_of(read(path, tasks, config="sst2")) == ROWS
    with pytest.raises(InputError, match=r"sst2, other. Choose one with `config`"):
        read(path)
    with pytest.raises(InputError, match="Did you mean 'sst2'"):
        read(path, config="sst")
    splits = read(path, json.dumps({"train": RECORDS[7:], "test": RECORDS[:7]}).encode()).splits
    assert len(splits["test"]) == 7


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\r\ufeff")))
def test_valid_utf_8_is_always_read_as_such(tmp_path_factory, text):
    (path := tmp_path_factory.getbasetemp() / "any.txt").write_bytes(f"cafÃ© {text}".encode())
    assert read_text(path) == f"cafÃ© {text}"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(
    "text", ["café au lait", "Ön är så här", "¿Qué pasó?\n20 € – “gut”, à côté"]
)
def test_a_note_shows_how_another_encoding_was_read(tmp_path, text, encoding):
    (path := tmp_path / "short.txt").write_bytes(text.encode(encoding))
    notes = []
    assert read_text(path, note=notes.append) == text
    assert f"read as {encoding}, as in {text.split()[0]!r}" in notes[0]


def test_small_files_that_stand_for_vast_ones_are_refused(tmp_path):
    with pytest.raises(InputError, match="expands to over"):
        read(tmp_path / "data.csv.gz", gzip.compress(b"a" * (2**25 + 1)))
    with zipfile.ZipFile(tmp_path / "data.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", b" " * 2**26)
    with pytest.raises(InputError, match="expands to 64 MB"):
        read(tmp_path / "data.xlsx")
    with pytest.raises(InputError, match="3,000 columns or keys"):
        read(write_jsonl(tmp_path / "data.jsonl", ({f"key{n}": 1} for n in range(3000))))
    (tmp_path / "synonyms.json").write_text("[" * 100_000)
    with pytest.raises(ResourceError, match="Cannot read the synonyms"):
        read_synonyms(tmp_path / "synonyms.json")


def test_a_workbook_with_cells_in_its_last_column(tmp_path):
    def saved(far_rows):
        (sheet := (book := Workbook()).active).append(["text", "label"])
        for row in ROWS:
            sheet.append(row)
        for row in range(2, 2 + far_rows):
            sheet.cell(row, 16384).number_format = "0.0"
        book.save(tmp_path / "data.xlsx")
        return tmp_path / "data.xlsx"

    assert rows_of(read(saved(40))) == ROWS
    with pytest.raises(InputError, match="16,384 columns"):
        read(saved(2000))


def test_a_grid_is_counted_before_it_is_expanded(tmp_path):
    merges = "".join(f"x{n + 1}: &a{n + 1} {{{f'<<: *a{n}, ' * 10}}}\n" for n in range(9))
    (tmp_path / "grid.yaml").write_text(f"x0: &a0 {{k: 1}}\n{merges}")
    with pytest.raises(InputError, match="aliases expand"):
        Document(tmp_path / "grid.yaml")
    swept = {"name": "freelb", "steps": list(range(1, 301)), "step_size": list(range(1, 301))}
    with pytest.raises(InputError, match=r"methods\[1\].*more than 100,000"):
        Grid(Document({"models": "m", "datasets": "sst2", "methods": [swept] * 100}))


PIECES = st.sampled_from([*'",;\t\n {}[]:-1a', "label", "text", "__label__", "\ufeff", "null", "é"])


@given(st.lists(PIECES, max_size=60), st.sampled_from(["csv", "txt", "json", "jsonl", "yaml"]))
def test_any_file_is_read_or_refused_with_a_message(tmp_path_factory, pieces, suffix):
    (path := tmp_path_factory.getbasetemp() / f"any.{suffix}").write_text("".join(pieces))
    with suppress(InputError):
        assert Grid(Document(path)).cells if suffix == "yaml" else rows_of(read(path))
