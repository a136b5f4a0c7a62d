import pytest

from orchestrator import InputError
from orchestrator.data.rows import Rows, identified
from orchestrator.evaluations.attacks import RunsAttacks
from orchestrator.evaluations.evaluation import Evaluation
from orchestrator.store.store import Store, TrainedCell


@pytest.fixture
def store(tmp_path):
    store = Store(str(tmp_path / "store"))
    store.create()
    return store


def commit(store, folder, seconds):
    (folder / "epoch-1").mkdir(parents=True)
    (folder / "epoch-1/model.safetensors").write_bytes(b"weights")
    store.commit_cell(
        "key", folder, TrainedCell({"epoch-1": "h"}, seconds, 0.5, [], [], {}, [], {})
    )


def test_the_first_commit_wins(store, tmp_path):
    assert store.cell("key") is None
    commit(store, tmp_path / "first", seconds=1)
    commit(store, tmp_path / "second", seconds=2)
    assert store.cell("key").seconds == 1
    assert len(list((tmp_path / "store").rglob("*.safetensors"))) == 1


@pytest.mark.parametrize("pattern", ["*.safetensors", "*-*.json"])
def test_a_truncated_cell_is_named_and_can_be_redone(store, tmp_path, pattern):
    commit(store, tmp_path / "first", seconds=1)
    (file,) = (tmp_path / "store").rglob(pattern)
    file.write_bytes(file.read_bytes()[:3])
    assert store.cell("key") is None
    assert len(store.damaged) == 1
    commit(store, tmp_path / "second", seconds=2)
    assert store.cell("key").seconds == 2


def test_a_decided_record_beats_an_undecided_one(store):
    for outcomes in (["timed_out", "failed", "errored"], ["succeeded", "errored", "timed_out"]):
        store.add_records("key", [{"id": str(n), "outcome": o} for n, o in enumerate(outcomes)])
    assert [r["outcome"] for r in store.records("key", RunsAttacks.is_decided).values()] == [
        "succeeded",
        "failed",
        "timed_out",
    ]


def test_a_shard_cut_at_a_line_end_is_noticed(store, tmp_path):
    store.add_records("key", [{"id": "a"}, {"id": "b"}])
    (file,) = (tmp_path / "store").rglob("*.jsonl")
    file.write_text(file.read_text().splitlines(keepends=True)[0])
    assert (store.records("key", RunsAttacks.is_decided), len(store.damaged)) == ({}, 1)


def test_rows_come_back_as_they_went_in(store):
    rows = Rows.of(identified([(("naïve\u2028?", "a\nb"), "yes"), (("", "🙂"), "no")]))
    store.add_rows(rows)
    assert store.rows(rows.digest) == rows.rows


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "format.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="has format 2"):
        Store(str(tmp_path))


def test_records_come_back_exactly(tmp_path):
    store = Store(str(tmp_path / "store"))
    numbers = [0.1 + 0.2, 5e-324, 1.0, -0.0, 2**70, float("inf")]
    for text in ("é \U0001f600 \u2028", "half a pair: \ud83d"):
        store.add_records(str(len(text)), [{"id": "a", "text": text, "logits": numbers}])
        (found,) = store.records(str(len(text)), Evaluation.is_decided).values()
        assert repr(found) == repr({"id": "a", "text": text, "logits": numbers})
