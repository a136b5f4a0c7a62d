"""The same rows, saved in every way that people save them."""

import csv
import datetime
import io
import json

import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

from orchestrator import InputError
from tests.helpers import read_dataset

ROWS = [
    (f'{word}, "film" n°{n}', ["bad", "good"][n % 2]) for word in ("None", "café") for n in range(8)
]
FRAME = pandas.DataFrame(ROWS, columns=["text", "label"])


def everything(path, **entry):
    dataset = read_dataset(path=str(path), **entry)
    return sorted((row.text, row.label) for rows in dataset.splits.values() for row in rows.rows)


def workbook(path, **sheets):
    book = Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


texts = st.text(st.sampled_from("ab ,;|\t\"'\n\\=#é€“"), max_size=12).map(
    lambda text: f"t{text}".strip()
) | st.sampled_from(["N/A", "null", "007", "1e5", '"', '"quoted"', "#1", "TRUE"])


@settings(max_examples=300)
@given(
    st.lists(texts, min_size=12, max_size=16, unique=True),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"]),
    st.sampled_from(["header", "title", "blank rows", "none", "index"]),
)
def test_a_separated_file_gives_its_rows_or_a_setting_that_does(
    tmp_path_factory, texts, separator, quoting, line_end, encoding, layout
):
    rows = [(text, str(n % 2)) for n, text in enumerate(texts)]
    above = {"none": [], "title": [["Export of Monday"], [], ["TEXT", " Label"]]}
    lines = [*above.get(layout, [["text", "label"]]), *rows]
    if layout == "blank rows":
        lines = [line for own in lines for line in (own, ["", ""])]
    if layout == "index":
        lines = [[n or "", *line] for n, line in enumerate(lines)]
    written = io.StringIO()
    csv.writer(written, delimiter=separator, quoting=quoting, lineterminator="\n").writerows(lines)
    path = tmp_path_factory.getbasetemp() / "saved.csv"
    path.write_bytes(written.getvalue().replace("\n", line_end).encode(encoding))

    entry = {"text": 0, "label": 1} if layout == "none" else {}
    named, found = {"quotes": True, "encoding": encoding}, None
    while found is None:
        try:
            found = everything(path, **entry)
        except InputError as error:
            asked = {k: v for k, v in named.items() if f"`{k}`" in str(error) and k not in entry}
            if not asked:
                raise
            entry |= asked
    assert found == sorted(rows)


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
def test_unbalanced_quotes_without_a_header(tmp_path, separator):
    rows = [(['"opens', 'a 5" disk', "plain"][n % 3] + f" {n}", str(n % 2)) for n in range(20)]
    (tmp_path / "d.txt").write_text("".join(f"{text}  {separator}{y}\n" for text, y in rows))
    assert everything(tmp_path / "d.txt") == sorted(rows)


def test_columns_by_position_joined_with_codes_from_one(tmp_path):
    lines = [f'"{1 + n % 2}","Title {n}","body, {n}"\n' for n in range(12)]
    (tmp_path / "d.csv").write_text("".join(lines))
    expected = sorted((f"Title {n} body, {n}", "xy"[n % 2]) for n in range(12))
    assert everything(tmp_path / "d.csv", text=[1, 2], label=0, labels=["x", "y"]) == expected
    with pytest.raises(InputError, match=r"unclear which column.*a list joins several"):
        everything(tmp_path / "d.csv")
    (tmp_path / "d.csv").write_text("".join(["kind,head,rest\n", *lines]))
    with pytest.raises(InputError, match="may be a header"):
        everything(tmp_path / "d.csv", text=[1, 2], label=0)
    assert (
        everything(tmp_path / "d.csv", text=[1, 2], label=0, labels=["x", "y"], header=True)
        == expected
    )


def test_a_class_named_like_a_column_does_not_make_its_row_a_header(tmp_path):
    rows = [(f"some words {n}", ["review", "comment"][n % 2]) for n in range(12)]
    (tmp_path / "d.csv").write_text("".join(f"{text},{label}\n" for text, label in rows))
    assert everything(tmp_path / "d.csv") == sorted(rows)


def test_obvious_pairs_and_unlabelled_files(tmp_path):
    frame = pandas.DataFrame({"index": range(12), "Question": "why?", "sentence": FRAME.text[:12]})
    frame.to_csv(tmp_path / "d.tsv", sep="\t", index=False)
    with pytest.raises(InputError, match="is unlabelled"):
        everything(tmp_path / "d.tsv")
    frame.assign(label=FRAME.label).to_csv(tmp_path / "d.tsv", sep="\t", index=False)
    assert everything(tmp_path / "d.tsv") == sorted((("why?", t), y) for t, y in ROWS[:12])


@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table", "values"])
def test_every_json_of_pandas(tmp_path, orient):
    FRAME.to_json(tmp_path / "d.json", orient=orient, indent=1)
    assert everything(tmp_path / "d.json") == sorted(ROWS)


def test_json_of_columns_or_under_a_key(tmp_path):
    for content in (FRAME.to_dict("list"), {"version": 1, "data": FRAME.to_dict("records")}):
        (tmp_path / "d.json").write_text(json.dumps(content))
        assert everything(tmp_path / "d.json") == sorted(ROWS)


def test_the_datasets_librarys_folders_and_parquet_keep_the_class_names(tmp_path):
    import datasets

    data = datasets.Dataset.from_pandas(FRAME).class_encode_column("label")
    data.save_to_disk(tmp_path / "one")
    data.train_test_split(4, seed=0, stratify_by_column="label").save_to_disk(tmp_path / "two")
    data.to_parquet(tmp_path / "d.parquet")
    for name in ("one", "two", "d.parquet"):
        assert everything(tmp_path / name) == sorted(ROWS)
    assert len(read_dataset(path=str(tmp_path / "two")).splits["test"]) == 4


def test_workbooks(tmp_path):
    header = ("Text", "Label")
    path = workbook(tmp_path / "d.xlsx", data=[["Export"], [], header, *ROWS[:5], [], *ROWS[5:]])
    assert everything(path) == sorted(ROWS)
    assert everything(workbook(path, data=ROWS), text=0, label=1) == sorted(ROWS)
    assert everything(
        workbook(path, Train=[header, *ROWS[:12]], Test=[header, *ROWS[12:]])
    ) == sorted(ROWS)
    workbook(path, notes=[["a", "b"]], data=[header, *ROWS])
    with pytest.raises(InputError, match=r"sheets notes, data. Choose one with `sheet`"):
        everything(path)
    assert everything(path, sheet="data") == sorted(ROWS)


def test_what_a_spreadsheet_has_retyped_is_reported(tmp_path):
    rows = [
        ("text", "label"),
        (7, 1.0),
        (datetime.date(2024, 3, 1), 0),
        *((t, n % 2) for n, (t, _) in enumerate(ROWS)),
    ]
    path = workbook(tmp_path / "d.xlsx", data=rows)
    assert everything(path)[:2] == [("2024-03-01", "0"), ("7", "1")]
    assert "a number or a date" in read_dataset(path=str(path)).notes[0]
    for odd in ("=great film", "#NAME?"):
        with pytest.raises(InputError, match=r"d.xlsx:20: .*took it for a formula"):
            everything(workbook(path, data=[*rows, (odd, 1)]))


def test_a_small_class_is_warned_of(tmp_path):
    pandas.DataFrame(
        [*ROWS, *((f"odd {n}", "rare") for n in range(3))], columns=FRAME.columns
    ).to_csv(tmp_path / "d.csv")
    assert "fewer than 5 train rows" in read_dataset(path=str(tmp_path / "d.csv")).notes[-1]
