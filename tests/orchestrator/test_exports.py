"""Datasets as the Hub, annotation tools and chat logs leave them."""

import json

import datasets
import pytest

from orchestrator import InputError
from orchestrator.common.text_files import read_text
from orchestrator.running import prepare
from tests.helpers import read_dataset, toy_grid, write_jsonl
from tests.orchestrator.test_data_kinds import ROWS, SAVED, read, rows_of

TEXTS, LABELS = map(list, zip(*ROWS, strict=True))


def save_coded(path, names, rows=ROWS):
    features = datasets.Features(
        text=datasets.Value("string"), label=datasets.ClassLabel(names=names)
    )
    columns = {"text": [text for text, _ in rows], "label": [names.index(y) for _, y in rows]}
    datasets.Dataset.from_dict(columns, features).to_parquet(path)
    return path


@pytest.mark.parametrize("names", [list("12345"), sorted(map(str, range(12)))])
@pytest.mark.parametrize("are_listed", [False, True])
def test_class_names_that_are_digits(tmp_path, names, are_listed):
    rows = sorted((f"text {n}", names[n % len(names)]) for n in range(60))
    path, entry = (
        save_coded(tmp_path / "d.parquet", names, rows),
        {"labels": names} if are_listed else {},
    )
    assert rows_of(read(path, **entry)) == rows
    assert rows_of(read(path, drop_labels=["2"], **entry)) == [row for row in rows if row[1] != "2"]


def test_codes_from_zero_under_listed_digits(tmp_path):
    path = write_jsonl(tmp_path / "d.jsonl", ({"text": f"t{n}", "label": n % 3} for n in range(30)))
    assert rows_of(read(path, labels=["1", "2", "3"])) == sorted(
        (f"t{n}", str(n % 3 + 1)) for n in range(30)
    )


def test_each_file_has_its_own_order_of_classes(tmp_path):
    save_coded(tmp_path / "train.parquet", ["neg", "pos"], ROWS[:30])
    save_coded(tmp_path / "test.parquet", ["pos", "neg"], ROWS[30:])
    assert rows_of(read(tmp_path)) == rows_of(read(tmp_path, labels=["pos", "neg"])) == ROWS
    renamed = [(text, {"neg": "bad", "pos": "good"}[label]) for text, label in ROWS]
    assert rows_of(read(tmp_path, labels=["bad", "good"])) == renamed
    with pytest.raises(InputError, match="same names in any order"):
        read(tmp_path, labels=["pos", "other"])


def test_a_test_set_keeps_its_own_names(tmp_path):
    def study(names, rows):
        own = str(save_coded(tmp_path / "own.parquet", ["neg", "pos"]))
        other = str(save_coded(tmp_path / "other.parquet", names, rows))
        grid = toy_grid(tmp_path, datasets=[own], evaluation={"test_sets": [other]})
        return prepare(grid, tmp_path / "out")

    assert rows_of(study(["pos", "neg"], ROWS).datasets["other, a test set for own"]) == ROWS
    with pytest.raises(InputError, match="Name its codes"):
        study(["good", "bad"], [("a", "good"), ("b", "bad")])


def save_shards(folder, suffix="parquet"):
    folder.mkdir(parents=True)
    parts = {
        "train-00000-of-00002": ROWS[:15],
        "train-00001-of-00002": ROWS[15:30],
        "test-00000-of-00001": ROWS[30:],
    }
    for name, rows in parts.items():
        if suffix == "parquet":
            save_coded(folder / f"{name}.parquet", ["pos", "neg"], rows)
        else:
            write_jsonl(folder / f"{name}.jsonl", ({"text": t, "label": y} for t, y in rows))


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_a_folder_of_shards(tmp_path, suffix):
    save_shards(data := tmp_path / "data", suffix)
    for dataset in (read(tmp_path), read(data)):
        assert (rows_of(dataset), len(dataset.splits["test"])) == (ROWS, 10)
    shard = data / f"train-00001-of-00002.{suffix}"
    assert "one of 2 shards" in read(shard).notes[0]
    shard.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InputError, match="git lfs pull"):
        read(tmp_path)
    shard.unlink()
    with pytest.raises(InputError, match="1 of the 2 shards"):
        read(tmp_path)


def test_a_repository_of_several_datasets(tmp_path):
    for name in ("one", "two"):
        save_shards(tmp_path / name)
    with pytest.raises(InputError, match="holds the datasets one, two"):
        read(tmp_path)
    configs = [{"config_name": name, "data_dir": name} for name in ("one", "two")]
    (tmp_path / "README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n---\n")
    with pytest.raises(InputError, match="Check `config`"):
        read(tmp_path)
    assert rows_of(read(tmp_path, config="two")) == ROWS


@pytest.mark.parametrize(("encoding", "end"), SAVED)
@pytest.mark.parametrize(
    "names", [("{}_text.txt", "{}_labels.txt"), ("{}.txt", "{}.label"), ("X_{}.txt", "y_{}.txt")]
)
def test_labels_in_a_file_of_their_own(tmp_path, encoding, end, names):
    def save(name, lines):
        (tmp_path / name).write_bytes("".join(f"{line}{end}" for line in lines).encode(encoding))

    save("mapping.txt", ["1\tneg", "0\tpos"])
    for split, part in (("train", slice(30)), ("test", slice(30, None))):
        save(names[0].format(split), TEXTS[part])
        save(names[1].format(split), (int(label == "neg") for label in LABELS[part]))
    assert rows_of(read(tmp_path)) == ROWS
    save(names[1].format("test"), [0, 1])
    with pytest.raises(InputError, match="must belong to that line"):
        read(tmp_path)


def chat(text, label):
    parts = [{"type": "text", "text": text}]
    turns = [("system", "Judge."), ("user", parts), ("assistant", label)]
    return {"messages": [{"role": role, "content": content} for role, content in turns]}


def share_gpt(text, label):
    return {"conversations": [{"from": "human", "value": text}, {"from": "gpt", "value": label}]}


def annotation(label, **more):
    return {
        "result": [{"from_name": "mood", "type": "choices", "value": {"choices": [label]}}]
    } | more


def label_studio(text, label):
    given = [annotation("skipped", was_cancelled=True), annotation(label), annotation(label)]
    return {"id": 1, "data": {"text": text}, "annotations": given}


def prodigy_choice(text, label):
    return {"text": text, "accept": [label], "answer": "accept", "_view_id": "choice"}


@pytest.mark.parametrize("layout", [chat, share_gpt, label_studio, prodigy_choice])
@pytest.mark.parametrize("form", ["lines", "list", "within", "pandas"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_nested_rows(tmp_path, layout, form, encoding):
    rows = [layout(*row) for row in ROWS]
    by_column = {name: {n: row[name] for n, row in enumerate(rows)} for name in rows[0]}
    values = {"lines": rows, "list": [rows], "within": [{"a": {"b": rows}}], "pandas": [by_column]}
    content = "\r\n".join(json.dumps(value, ensure_ascii=False) for value in values[form])
    assert rows_of(read(tmp_path / "d.json", content.encode(encoding))) == ROWS


def test_chats_of_other_kinds(tmp_path):
    summaries = [(text, f"all about {text}") for text in TEXTS]
    dataset = read(write_jsonl(tmp_path / "d.jsonl", (chat(*row) for row in summaries)))
    assert (rows_of(dataset), dataset.labels) == (summaries, ())
    longer = (
        {"conversations": share_gpt("hi", "ho")["conversations"] + share_gpt(*row)["conversations"]}
        for row in ROWS
    )
    with pytest.raises(InputError, match=r"d.jsonl:1: .*conversations\.0\.content"):
        read(path := write_jsonl(tmp_path / "d.jsonl", longer))
    assert rows_of(read(path, text="conversations.2.value", label="conversations.3.value")) == ROWS


def test_annotations_that_disagree(tmp_path):
    def dataset(annotations, **entry):
        rows = [
            *(label_studio(*row) for row in ROWS),
            {"data": {"text": "zz"}, "annotations": annotations},
        ]
        return rows_of(read(write_jsonl(tmp_path / "d.jsonl", rows), **entry))

    disputed = [annotation("neg"), annotation("pos")]
    with pytest.raises(InputError, match="ground truth"):
        dataset(disputed)
    assert dataset(disputed, drop_labels=[""]) == dataset([], drop_labels=[""]) == ROWS
    assert dataset([*disputed, annotation("pos", ground_truth=True)]) == [*ROWS, ("zz", "pos")]


def test_prodigys_suggestions_count_only_where_accepted(tmp_path):
    def dataset(rows):
        records = ({"text": text, "label": label, "answer": answer} for text, label, answer in rows)
        return read(write_jsonl(tmp_path / "d.jsonl", records))

    found = dataset(
        [*((*row, "accept") for row in ROWS), ("x", "neg", "reject"), ("y", "pos", "ignore")]
    )
    assert (rows_of(found), "left out 2 row(s)" in found.notes[0]) == (ROWS, True)
    binary = dataset(
        (text, "pos", "accept" if label == "pos" else "reject") for text, label in ROWS
    )
    assert rows_of(binary) == [(text, label.replace("neg", "not pos")) for text, label in ROWS]
    assert rows_of(dataset((*row, "yes") for row in ROWS)) == ROWS


ENGLISH = "the film was rather long, and the plot was thin\n" * 300


@pytest.mark.parametrize("before", ["", ENGLISH])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("To był świetny film. Aktorzy grają źle, a fabuła się ciągnie.", "cp1250"),
        ("To był świetny film. Aktorzy grają źle, a fabuła się ciągnie.", "iso8859-2"),
        ("Çok güzel bir filmdi. Oyuncular kötü, senaryo sıkıcı ve değersiz.", "cp1254"),
        ("Un très beau film, déjà un classique, ça m’ennuie.", "mac_roman"),
        ("Un très beau film, déjà un classique, ça m’ennuie.", "cp1252"),
        ("Отличный фильм, всем советую.", "cp1251"),
        ("とても良い映画でした。", "shift_jis"),
    ],
)
def test_other_encodings(tmp_path, before, text, encoding):
    (path := tmp_path / "d.txt").write_bytes((before + text).encode(encoding))
    assert read_text(path) == before + text
    path.write_bytes(f"{before}{text}\n".encode() + b"caf\xe9")
    with pytest.raises(InputError, match=rf"d.txt:{before.count(chr(10)) + 2}: .*not valid utf-8"):
        read_text(path)


def test_an_encoding_that_stays_ambiguous(tmp_path):
    content = "text,label\nthe war of 1990–95 was long,a\n".encode("mac_roman")
    (path := tmp_path / "d.csv").write_bytes(content)
    with pytest.raises(InputError, match=r"may be cp1252 or mac-roman. Set `encoding`"):
        read_dataset(path=str(path))
