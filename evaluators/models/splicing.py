"""The tokens of edited texts, put together from those of their words.

A tokenizer takes longer over a sentence than a small model does. Most treat whatever stands between
two spaces on its own, so each form of a word is tokenised once, and texts are spliced as arrays.
"""

import copy
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from evaluators.models.classifier import Classifier
from evaluators.models.packed import TokenRows, runs_from
from evaluators.protocols import Text, parts_of

CHUNK = re.compile(r"\s*\S+|\s+")
_backends: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


class SplicingDiffers(Exception):
    """The tokenizer does not treat this text's words apart, so whole texts must go to it."""


class Splicer:
    """For one text, and edits of it that are given in reading order as (start, end, text, part)."""

    def __init__(
        self, classifier: Any, text: Text, edits: Sequence[tuple[int, int, str, int]]
    ) -> None:
        is_usual = getattr(type(classifier), "tokenise", None) is Classifier.tokenise
        if not (is_usual and classifier.tokenizer.is_fast):
            raise SplicingDiffers
        self._classifier, parts = classifier, parts_of(text)
        self._backend = _backend_of(classifier.tokenizer)
        chunks = [(part, m) for part, own in enumerate(parts) for m in CHUNK.finditer(own)]
        starts = [(part, match.start()) for part, match in chunks]
        owners = [bisect_right(starts, (part, start)) - 1 for start, _, _, part in edits]
        forms = []
        for (start, end, new, part), owner in zip(edits, owners, strict=True):
            own, match = chunks[owner]
            if own != part or end > match.end():
                raise SplicingDiffers
            forms.append(parts[part][match.start() : start] + new + parts[part][end : match.end()])
        pieces = self._encode([*(match[0] for _, match in chunks), *forms])
        self._plain, self._forms = pieces[: len(chunks)], pieces[len(chunks) :]
        self._check_in_a_row(forms)

        whole = self._backend.encode(*parts)
        places = [place for place, part in enumerate(whole.sequence_ids) if part is not None]
        ids = whole.ids
        if not places or [ids[place] for place in places] != [*chain(*self._plain)]:
            raise SplicingDiffers
        sizes = np.array([*map(len, self._plain)])
        firsts = np.append(places, places[-1] + 1)[sizes.cumsum() - sizes]
        self._chunk = np.array(owners, int)
        self._start, self._end = firsts[self._chunk], (firsts + sizes)[self._chunk]
        self._size = np.array([*map(len, self._forms)], int)
        self._source = len(ids) + self._size.cumsum() - self._size
        self._ids = np.array([*ids, *chain(*self._forms)], np.int32)
        types = np.array(whole.type_ids) * ("token_type_ids" in classifier.tokenise([text])[0])
        self._types = np.append(
            types, np.repeat(types[self._start.clip(max=places[-1])], self._size)
        ).astype(np.int32)
        self._body, self._tail = places[-1] + 1, len(ids) - places[-1] - 1
        self._room, self._is_pair = classifier.max_length - self._tail, len(parts) > 1
        self.length = min(len(ids), classifier.max_length)

    def distinct(self, places: Sequence[int], max_edits: int) -> list[int]:
        """The edits that the model can tell from the original, and from others of their place."""
        savings = np.sort((self._end - self._start - self._size).clip(0))[::-1]
        reach = np.inf if self._is_pair else self._room + savings[: max_edits - 1].sum()
        chunks, kept = self._chunk.tolist(), dict[tuple[int, tuple[int, ...]], int]()
        crowded = Counter(chunk for _, chunk in set(zip(places, chunks, strict=True)))
        for index in np.flatnonzero(self._start < reach).tolist():
            chunk, form = chunks[index], self._forms[index]
            if max_edits > 1 and crowded[chunk] > 1:  # another edit may change what this one does
                kept[index, ()] = index
            elif form != self._plain[chunk]:
                kept.setdefault((-1 - chunk, tuple(form)), index)
        return list(kept.values())

    def spliced(self, combinations: np.ndarray) -> tuple[TokenRows, np.ndarray]:
        """The rows of those combinations that can be spliced, and which those are."""
        can = (np.diff(self._chunk[combinations]) != 0).all(1)
        if self._is_pair:  # which of two texts is cut depends on both
            growth = (self._size - self._end + self._start)[combinations].sum(1)
            can &= self._body + growth <= self._room
        edits = combinations[can]
        starts = np.zeros((len(edits), 2 * edits.shape[1] + 2), int)
        sizes = np.zeros_like(starts)
        starts[:, 1:-1:2], sizes[:, 1:-1:2] = self._source[edits], self._size[edits]
        starts[:, 2::2], starts[:, -1] = self._end[edits], self._body
        sizes[:, :-2:2], sizes[:, -2] = self._start[edits], self._body
        sizes[:, ::2] -= starts[:, ::2]
        sizes = np.diff(sizes.cumsum(1).clip(max=self._room), prepend=0)
        sizes[:, -1] = self._tail
        places = runs_from(starts.ravel(), sizes.ravel())
        return TokenRows(self._ids[places], self._types[places], sizes.sum(1)), can

    def check(self, rows: TokenRows, first: Text) -> None:
        (expected,), length = self._classifier.tokenise([first]), rows.lengths[0]
        types = expected.get("token_type_ids", [0] * length)
        if (rows.ids[:length].tolist(), rows.types[:length].tolist()) != (
            expected["input_ids"],
            types,
        ):
            raise SplicingDiffers

    def _encode(self, texts: list[str]) -> list[list[int]]:
        return [own.ids for own in self._backend.encode_batch_fast(texts, add_special_tokens=False)]

    def _check_in_a_row(self, forms: Sequence[str]) -> None:
        """Each form must give between other words the tokens that it gives alone."""
        inner = [index for index, form in enumerate(forms) if form[:1].isspace()]
        opening, together = self._encode(["a", "".join(["a", *(forms[index] for index in inner)])])
        if together != [*opening, *chain.from_iterable(self._forms[index] for index in inner)]:
            raise SplicingDiffers


def _backend_of(tokenizer: Any) -> Any:
    """A copy, since transformers leaves its last call's truncation set on its own."""
    if tokenizer not in _backends:
        backend = _backends[tokenizer] = copy.deepcopy(tokenizer.backend_tokenizer)
        backend.no_truncation()
        backend.no_padding()
    return _backends[tokenizer]
