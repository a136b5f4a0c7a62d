import csv
import io
import random
from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import InputError
from orchestrator.data.dataset import cut
from orchestrator.data.rows import Rows, identified
from tests.helpers import read_dataset, write_jsonl

TEXTS = ["None", "N/A", "null", "007", 'a "quoted", naïve one', "two\nlines", "=1+1", "a;b\tc|d"]
ROWS = [(f"{text} {n}" if n else text, ["no", "yes"][n % 2]) for text in TEXTS for n in range(4)]


def everything(dataset):
    return sorted((row.text, row.label) for rows in dataset.splits.values() for row in rows.rows)


def as_csv(rows=ROWS, header=("text", "label"), **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *rows])
    return text.getvalue()


@pytest.fixture
def read(tmp_path):
    def load(content, name="data.csv", **entry):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_dataset(path=str(tmp_path / name), **entry)

    return load


@pytest.mark.parametrize(
    "content",
    [
        as_csv(),
        as_csv(delimiter=";"),
        as_csv(delimiter="\t"),
        as_csv(lineterminator="\r", quoting=csv.QUOTE_ALL),
        as_csv().encode("utf-8-sig"),
        as_csv().encode("utf-16"),
        as_csv(header=(" Text ", "LABEL")),
        as_csv([(n, *row) for n, row in enumerate(ROWS)], header=("", "review", "label")),
        "Exported on Monday,\n\n" + as_csv() + ",\n\n",
        as_csv([(t, f" {y.upper()} " if n % 5 == 0 else y) for n, (t, y) in enumerate(ROWS)]),
    ],
    ids=range(10),
)
def test_a_csv_reads_the_same_however_it_was_saved(read, content):
    assert everything(read(content)) == sorted(ROWS)


def test_json_lines_and_parquet_give_the_same_splits_as_csv(read, tmp_path):
    import pandas

    frame = pandas.DataFrame(ROWS[::-1], columns=["text", "label"])
    datasets = [
        read(as_csv()),
        read(frame.to_json(orient="records", lines=True), "data.jsonl"),
        read(frame.to_json(orient="records"), "data.json"),
        read(frame.to_parquet(), "data.parquet"),
    ]
    assert len({tuple(rows.digest for rows in d.splits.values()) for d in datasets}) == 1


def test_another_encoding_may_be_named(read):
    assert everything(read(as_csv().encode("mac_roman"), encoding="mac_roman")) == sorted(ROWS)
    western = read(as_csv().encode("cp1252"))
    assert (everything(western), "read as cp1252" in western.notes[0]) == (sorted(ROWS), True)
    with pytest.raises(InputError, match=r"data.csv:18: .*not valid utf-8"):
        read(as_csv().encode("mac_roman"), encoding="utf-8")


def test_stray_quotes_in_a_tab_separated_file_merge_no_rows(read):
    rows = [(f'"opens {n}' if n % 3 else f'said "hi" {n}', str(n % 2)) for n in range(12)]
    content = "text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in rows)
    assert everything(read(content, "data.tsv")) == sorted(rows)

    ambiguous = 'text\tlabel\n"opens\t0\ncloses"\t1\n' + "".join(
        f"t{n}\t{n % 2}\n" for n in range(8)
    )
    with pytest.raises(
        InputError, match=r"data.tsv:2: the file has 10 rows if quotes enclose fields, and 11"
    ):
        read(ambiguous, "data.tsv")
    assert len(everything(read(ambiguous, "data.tsv", quotes=False))) == 10


def test_pairs_and_named_codes(read):
    content = as_csv([(f"q{n}", f"a{n}", f"{n % 2}.0") for n in range(10)], ("q", "a", "y"))
    dataset = read(content, text="q", text_pair="a", label="y", labels=["wrong", "right"])
    assert everything(dataset)[:2] == [(("q0", "a0"), "wrong"), (("q1", "a1"), "right")]
    assert dataset.labels == ("wrong", "right")


def test_a_code_is_one_class_however_it_is_written(read):
    codes = ["0", "1", "1.0", "1,0", "1.000000e+00", "+1", "0.00E+00", "00"]
    assert read(as_csv([(f"t{n}", y) for n, y in enumerate(codes)])).label_counts() == {
        "0": 3,
        "1": 5,
    }


def test_numbered_classes_are_in_numerical_order(read):
    assert read(as_csv([(f"t{n}", 9 + n % 3) for n in range(12)])).labels == ("9", "10", "11")


def test_a_label_is_one_class_however_its_accent_is_stored(read):
    rows = [(f"t{n}", ["caf\u00e9", "tea"][n % 2]) for n in range(12)]
    assert read(as_csv([*rows, ("t", "cafe\u0301")])).label_counts() == {"caf\u00e9": 7, "tea": 6}


def test_empty_texts_are_kept_and_reported(read):
    dataset = read(as_csv([("", "no"), *ROWS]))
    assert ("", "no") in everything(dataset)
    assert "'text' is empty in 1 kept row(s): 2." in dataset.notes[0]


@pytest.mark.parametrize(
    ("content", "entry", "message"),
    [
        ("", {}, "is empty"),
        ("text,label\n", {}, "has no rows"),
        ("good,1\nbad,0\n", {}, "data.csv:1: its first row may be a header.*Set `header`"),
        ("good,1\nbad,0\n", {"text": "body"}, "has no header with a column named 'body'"),
        ("0,1\ngood,1\nbad,0\n", {"text": 0, "label": 1}, "only counts the columns"),
        ("a,1\nb,1\n", {"text": 0, "label": 2}, "no column at position 2"),
        ("text,label\na,1\ntext,label\nb,0\n", {}, "data.csv:3: the header is repeated"),
        ("text,label\na,1\nb,2\n", {"labels": ["x", "y", "z"]}, "start at 0 or at 1"),
        ("text,label\na,1\n" + "b" * 1_000_001 + ",0\n", {}, "csv:3: 'text' has over 1,000,000"),
        (as_csv([(f"t{n}", n) for n in range(1001)]), {}, "over 1,000 classes"),
        ("not a zip", {"name": "d.xlsx"}, "Save it again as xlsx"),
        ('{"x": [{"a": 1}], "y": [{"a": 1}]}', {"name": "d.json"}, "Choose one with `config`"),
        ("text,label\na,b,1\n", {}, r"data.csv:2: 3 field\(s\), but line 1 has 2"),
        ('text,label\n"a, z",1\n"b,0\nc,1\n', {}, "data.csv:3: a double quote is not closed"),
        ("text,label\na,1\nb,\n", {}, "data.csv:3: the label is empty"),
        ("text,label\na,1\nb,NaN\n", {}, "data.csv:3: the label is 'NaN', which usually marks"),
        ("text,label\na,-1\nb,-1\n", {}, "is unlabelled"),
        ("text,note\na,b\n", {}, "is unlabelled"),
        ("text,label,Label\na,1,0\n", {}, "two columns are named"),
        ("text,label\na,1\nb,1\n", {}, "two classes are needed"),
        ("first,second,label\na,b,1\n", {}, "unclear which column"),
        ("body,label\na,1\n", {"text": "bdy"}, "Did you mean 'body'"),
        ("text,label\na,1\n", {"text": "label"}, "different columns"),
        ("text,label\na,0\nb,2\n", {"labels": ["x", "y"]}, "data.csv:3: the label '2'"),
        (as_csv([*ROWS, ("odd", "maybe")]), {}, "the class 'maybe' has too few"),
        ('{"text": "a", "label": 1}\n{"text": "b",\n', {"name": "d.jsonl"}, "d.jsonl:2: not valid"),
        (
            '{"text": "a", "label": 1}\n{"label": 0}',
            {"name": "d.jsonl"},
            "d.jsonl:2: 'text' is missing",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_data_is_refused_with_its_place(read, content, entry, message):
    with pytest.raises(InputError, match=message):
        read(content, **entry)


def sentences(name, count, label=lambda n: n % 2):
    return [{"idx": n, "sentence": f"{name} {n}", "label": label(n)} for n in range(count)]


def sizes(dataset):
    return [len(rows) for rows in dataset.splits.values()]


def test_a_preset_is_read_from_the_data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_DATA_DIR", str(tmp_path))
    with pytest.raises(InputError, match="ORCHESTRATOR_DATA_DIR is set, but"):
        read_dataset(name="sst2")
    for split, count in (("train", 40), ("dev", 6), ("test", 8)):
        write_jsonl(tmp_path / "sst2" / f"{split}.jsonl", sentences(split, count))
    assert sizes(read_dataset(name="sst2")) == [40, 6, 8]
    assert read_dataset(name="sst2").label_counts() == {"negative": 27, "positive": 27}


def test_a_label_that_training_lacks_is_refused(tmp_path):
    write_jsonl(tmp_path / "train.jsonl", sentences("train", 20))
    write_jsonl(tmp_path / "test.jsonl", sentences("test", 6, lambda n: n % 3))
    with pytest.raises(InputError, match=r"test.jsonl:3: the label '2' never occurs in training"):
        read_dataset(path=str(tmp_path))


def test_a_glue_preset_reports_on_the_hubs_validation_split(tmp_path, monkeypatch):
    """The datasets library reads a local copy of the repository's layout, in place of the Hub."""
    import datasets

    splits = {"train": sentences("train", 40), "validation": sentences("dev", 6)}
    splits["test"] = sentences("test", 8, lambda n: -1)
    for split, rows in splits.items():
        table = datasets.Dataset.from_list(rows).cast_column(
            "label", datasets.ClassLabel(names=["negative", "positive"])
        )
        table.to_parquet(tmp_path / "glue" / "sst2" / f"{split}-00000-of-00001.parquet")
    (tmp_path / "glue/README.md").write_text(
        "---\nconfigs:\n- {config_name: sst2, data_dir: sst2}\n---\n"
    )
    load, asked = datasets.load_dataset, []

    def load_local_copy(hub_id, config, revision):
        asked.append((hub_id, config, revision))
        return load(str(tmp_path / "glue"), config, cache_dir=tmp_path / "cache")

    monkeypatch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr(datasets, "load_dataset", load_local_copy)
    monkeypatch.setattr(
        "huggingface_hub.HfApi.dataset_info", lambda *_, **__: SimpleNamespace(sha="abc")
    )
    dataset = read_dataset(name="sst2")
    assert asked == [("nyu-mll/glue", "sst2", "abc")]
    assert sizes(dataset) == [36, 4, 6]
    assert all(row.text.startswith("dev") for row in dataset.splits["test"].rows)

    own = {"path": "nyu-mll/glue", "config": "sst2"}
    with pytest.raises(InputError, match="glue/test is unlabelled"):
        read_dataset(**own)
    assert read_dataset(**own, splits={"train": "train"}).labels == ("negative", "positive")


def test_the_columns_decide_the_task(read):
    rows = [(f"document {n}", f"Summary {n}") for n in range(20)]
    for header in (("text", "summary"), ("article", "Target")):
        dataset = read(as_csv(rows, header))
        assert (dataset.output, sizes(dataset), everything(dataset)) == (
            "target",
            [16, 2, 2],
            sorted(rows),
        )
    assert read(as_csv([(*row, "note") for row in ROWS], ("text", "label", "summary"))).labels
    with pytest.raises(InputError, match="classes or summaries"):
        read(as_csv([(f"text {n}", f"word{n}") for n in range(20)], ("text", "target")))
    assert read(as_csv(header=("text", "target"))).labels == ("no", "yes")


def test_the_demo_data():
    assert sizes(read_dataset(name="aclsum")) == [100, 50, 100]
    dataset = read_dataset(name="movie_reviews")
    assert sizes(dataset) == [6824, 853, 853]
    assert max(len(text) for text, _ in everything(dataset)) < 300  # sentences, not reviews
    assert dataset.label_counts() == {"negative": 4265, "positive": 4265}


@given(st.lists(st.integers(2, 60), min_size=2, max_size=3), st.integers(0, 99))
def test_every_sample_is_stratified_whatever_the_order_of_the_rows(counts, seed):
    rows = identified((f"{y} {n}", str(y)) for y, count in enumerate(counts) for n in range(count))
    order = Rows.of(rows).sampling_order
    assert order == Rows.of(random.Random(seed).sample(rows, len(rows))).sampling_order
    label, seen = {row.id: int(row.label) for row in rows}, Counter()
    for size, example_id in enumerate(order, 1):
        seen[label[example_id]] += 1
        assert all(abs(seen[y] - size * n / len(rows)) <= 1 for y, n in enumerate(counts))


@given(st.lists(st.integers(0, 30), max_size=80), st.integers(1, 20))
def test_a_cut_loses_no_row_and_parts_no_duplicates(numbers, count):
    rows = identified((f"text {n}", str(n % 2)) for n in [0, 1, 2, 3, *numbers])
    taken, rest = cut(rows, count, "test")
    assert sorted(taken + rest) == sorted(rows)
    assert not {row.text for row in taken} & {row.text for row in rest}
    assert {row.label for row in taken} == {row.label for row in rest} == {"0", "1"}
