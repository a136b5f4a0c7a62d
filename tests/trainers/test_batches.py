import torch
from hypothesis import given
from hypothesis import strategies as st

from trainers import TrainingSettings
from trainers.stages import epoch_batches


def batches(lengths, seed=0, **settings):
    rows = [{"id": n, "length": length} for n, length in enumerate(lengths)]
    found = epoch_batches(rows, TrainingSettings(**settings), seed)
    return [[row["id"] for row in batch] for batch in found]


@given(st.lists(st.integers(1, 99), min_size=1, max_size=90), st.integers(1, 5), st.booleans())
def test_every_row_comes_once_and_only_the_last_batch_is_short(lengths, size, grouped):
    found = batches(lengths, batch_size=size, group_by_length=grouped)
    assert sorted(n for batch in found for n in batch) == list(range(len(lengths)))
    assert {len(batch) for batch in found[:-1]} <= {size}


def test_without_grouping_the_order_is_one_permutation():
    order = torch.randperm(10, generator=torch.Generator().manual_seed(7)).tolist()
    assert batches(range(10), 7, batch_size=4) == [order[:4], order[4:8], order[8:]]


def test_grouping_leaves_little_padding_and_no_order_by_length():
    lengths = [n % 50 + 1 for n in range(2000)]

    def widths(seed, grouped):
        found = batches(lengths, seed, batch_size=20, group_by_length=grouped)
        return [max(lengths[n] for n in batch) for batch in found]

    assert 20 * sum(widths(0, False)) > 1.8 * sum(lengths)
    assert 20 * sum(widths(0, True)) < 1.1 * sum(lengths)
    assert sorted(widths(0, True)[:16]) != widths(0, True)[:16] != widths(1, True)[:16]
