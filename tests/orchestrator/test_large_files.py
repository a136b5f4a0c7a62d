"""The quick ways of reading and cutting many rows, against the plain ones."""

import hashlib
import json
import random
from collections import defaultdict

import pytest

from orchestrator.common import text_files
from orchestrator.common.errors import InputError
from orchestrator.data.dataset import cut
from orchestrator.data.formats import read_table
from orchestrator.data.rows import Rows, identified
from orchestrator.grid.schema import DatasetEntry
from trainers.examples import derive_seed, stratified_order

RECORDS = [{"text": f"café “{n}”", "label": n % 2} for n in range(40)]
LINES = [json.dumps(record, ensure_ascii=False) for record in RECORDS]


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "BLOCK", 120)

    def read(name, content):
        (tmp_path / name).write_bytes(content)
        return read_table(tmp_path / name, DatasetEntry(path=name))

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_blocks_change_no_row_and_no_line(read, encoding):
    table = read("rows.jsonl", "\r\n\r\n".join(LINES).encode(encoding))
    assert table.columns["text"] == [record["text"] for record in RECORDS]
    assert list(table.lines) == list(range(1, 80, 2))
    spread = "\n".join(json.dumps(record, indent=1) for record in RECORDS)
    for name, text in (("rows.json", json.dumps(RECORDS, indent=1)), ("spread.jsonl", spread)):
        assert read(name, text.encode(encoding)).columns == table.columns


@pytest.mark.parametrize(
    ("fault", "cause"), [(b"{,}", "not valid JSON"), (b"\xe9", "not valid utf")]
)
def test_a_fault_in_a_later_block_has_its_line(read, fault, cause):
    lines = [line.encode() for line in LINES]
    with pytest.raises(InputError, match=f":31: .*{cause}"):
        read("rows.jsonl", b"\n".join([*lines[:30], fault, *lines[30:]]))


def plain_order(names, strata, salt):
    members = defaultdict(list)
    for index, name in enumerate(names):
        members[strata[index]].append((derive_seed(salt, name), index))
    places = (
        ((rank + 0.5) / len(own), *drawn)
        for own in members.values()
        for rank, drawn in enumerate(sorted(own))
    )
    return [index for *_, index in sorted(places)]


def plainly_cut(rows, count):
    texts = list(dict.fromkeys(row.text for row in rows))
    labels = [min(row.label for row in rows if row.text == text) for text in texts]
    order = plain_order(texts, labels, "cut test")
    firsts, lasts = ({labels[n]: n for n in own}.values() for own in (order[::-1], order))
    taken = {texts[index] for index in firsts}
    for index in order:
        if sum(row.text in taken for row in rows) < count and index not in lasts:
            taken.add(texts[index])
    return {row for row in rows if row.text in taken}


@pytest.mark.parametrize("seed", range(20))
def test_ids_orders_and_cuts_are_those_of_their_definitions(seed):
    draw = random.Random(seed)
    pairs = [(f'é\n"{draw.randrange(90)}😀', draw.choice("aabc")) for _ in range(120)]
    rows, (texts, labels) = identified(pairs), zip(*pairs, strict=True)
    hashes = [hashlib.sha256(json.dumps(pair).encode()).hexdigest()[:16] for pair in pairs]
    assert [row.id[:16] for row in rows] == hashes
    assert len({row.id for row in rows}) == len(rows)
    assert Rows(rows, True).text_hashes == [derive_seed(text) for text in texts]
    assert stratified_order(texts, labels, "salt") == plain_order(texts, labels, "salt")
    taken, rest = cut(rows, count := draw.randrange(120), "test")
    assert (set(taken), sorted(taken + rest)) == (plainly_cut(rows, count), sorted(rows))
