"""The n-grams that a ``fast`` judge weighs, and its table of weights. Scoring needs nothing but NumPy.

Five n-grams end at each word: the word, the pair of words, and the shapes of the last one, two and three words.
A function word's shape is itself and another's is its ending, so shapes tell of style and not of the subject.
An n-gram counts once in a caption, however often it occurs.
"""

from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from embedstore import InputError
from embedstore._arrays.lazy import LazyFeature, row_chunks
from embedstore.text._words import LENGTH_BITS, SHAPE_BITS, sums_by_caption

# Each kind of n-gram has its own part of the table, of so many bits.
_BITS = (18, 20, SHAPE_BITS + LENGTH_BITS, 2 * SHAPE_BITS, 18)
PART_STARTS = np.cumsum([0, *(1 << bits for bits in _BITS)])
# The table ends with a slot for the repeats of an n-gram, whose weight is always 0.
REPEAT = int(PART_STARTS[-1])
N_KINDS, N_SLOTS = len(_BITS), REPEAT + 1
_SLOT_BITS = REPEAT.bit_length()
_MIXERS = np.array([0x9E3779B1, 0x85EBCA6B], np.uint32)
_ROWS_AT_ONCE = 1 << 14


def ngram_slots(ids: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The table's slots ``(N_KINDS, n_words)`` for the n-grams that end at each word."""
    ids, firsts = ids.view(np.uint32), (counts.cumsum() - counts)[counts > 0]
    slots = np.empty((N_KINDS, len(ids)), np.uint32)
    word, pair, shape, two_shapes, three_shapes = slots

    def before(values: np.ndarray) -> np.ndarray:
        shifted = np.empty_like(values)
        shifted[1:] = values[:-1]
        shifted[firsts] = 0
        return shifted

    mixed, shapes = ids * _MIXERS[0], ids & ((1 << SHAPE_BITS) - 1)
    np.right_shift(mixed, 32 - _BITS[0], out=word)
    np.right_shift((before(mixed) + ids) * _MIXERS[1], 32 - _BITS[1], out=pair)
    np.bitwise_and(ids, (1 << _BITS[2]) - 1, out=shape)
    np.bitwise_or(before(shapes) << SHAPE_BITS, shapes, out=two_shapes)
    np.right_shift((before(two_shapes) << SHAPE_BITS | shapes) * _MIXERS[0], 32 - _BITS[4], out=three_shapes)
    slots += PART_STARTS[:-1, None].astype(np.uint32)
    return slots.view(np.int32)


def distinct_slots(ids: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """``ngram_slots``, but sorted within each caption, and with ``REPEAT`` in place of any that it already has."""
    slots, step = ngram_slots(ids, counts).view(np.uint32), 1 << (32 - _SLOT_BITS)
    start = 0
    # With its caption's number in the spare bits, one sort of 32-bit numbers serves a few thousand captions.
    for lengths in (counts[first : first + step] for first in range(0, len(counts), step)):
        keys = slots[:, start : start + lengths.sum()]
        start += keys.shape[1]
        keys |= np.repeat(np.arange(len(lengths), dtype=np.uint32) << _SLOT_BITS, lengths)
        keys.sort(axis=1)
        repeated = keys[:, 1:] == keys[:, :-1]
        keys &= (1 << _SLOT_BITS) - 1
        np.maximum(keys[:, 1:], repeated * np.uint32(REPEAT), out=keys[:, 1:])
    return slots.view(np.int32)


def stored_words(X: LazyFeature) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the ids and counts of consecutive rows of word ids, without their padding of zeros."""
    if X.dtype.kind not in "iu":
        raise InputError(
            f"The judge 'fast' reads the ids of words, and these values are {X.dtype}. "
            "Use the feature 'words' by itself, and no `pca`."
        )
    for _, chunk in row_chunks(X, _ROWS_AT_ONCE):
        rows, ids = [np.empty(0, np.intp)], [np.empty(0, np.int32)]
        for block in chunk.blocks():
            real = block.values != 0
            rows.append(np.repeat(block.rows, real.sum(axis=1)))
            ids.append(block.values[real].astype(np.int32))
        owners = np.concatenate(rows)
        yield np.concatenate(ids)[np.argsort(owners, kind="stable")], np.bincount(owners, minlength=len(chunk))


class NgramWeights:
    """One or more linear scores: each is its intercept, plus a caption's weights over the root of its length.

    ``weights`` is ``(len(slots), n_scores)``. Any other slot has the weights ``unlisted`` of its kind of n-gram, or 0.
    """

    def __init__(
        self, slots: np.ndarray, weights: np.ndarray, intercepts: np.ndarray, unlisted: np.ndarray | None = None
    ) -> None:
        self.slots, self.weights, self.intercepts = slots.astype(np.int32), weights.astype(np.float32), intercepts
        self.unlisted = np.zeros((N_KINDS, len(intercepts))) if unlisted is None else unlisted
        self._table: np.ndarray = np.zeros((N_SLOTS, len(intercepts)), np.float32)
        for kind in np.flatnonzero(self.unlisted.any(axis=1)):
            self._table[PART_STARTS[kind] : PART_STARTS[kind + 1]] = self.unlisted[kind]
        self._table[self.slots] = self.weights

    def scores(self, ids: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The scores ``(n, n_scores)`` of captions that have ``counts`` of the ``ids``."""
        first, *others = distinct_slots(ids, counts)
        weights = self._table.take(first, axis=0)
        for slots in others:
            weights += self._table.take(slots, axis=0)
        sums = np.column_stack([sums_by_caption(column, counts) for column in weights.T])
        return sums / np.sqrt(np.maximum(counts, 1))[:, None] + self.intercepts

    def shares(self, ids: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """What each word adds to its caption's scores, ``(n_words, n_scores)``.

        An n-gram's weight is shared equally among its occurrences in the caption, and among the words of each.
        """
        slots, owners = ngram_slots(ids, counts), np.repeat(np.arange(len(counts)), counts)
        _, which, occurrences = np.unique(owners * N_SLOTS + slots, return_inverse=True, return_counts=True)
        weights = self._table[slots] / occurrences[which].reshape(*slots.shape, 1)
        places = np.arange(len(ids)) - np.repeat(counts.cumsum() - counts, counts)
        shares = np.zeros(weights.shape[1:])
        for own, size in zip(weights, (1, 2, 1, 2, 3), strict=True):
            share = own / np.minimum(places + 1, size)[:, None]
            for back in range(size):
                inside = np.flatnonzero(places >= back)
                shares[inside - back] += share[inside]
        return shares / np.sqrt(np.repeat(counts, counts))[:, None]

    def state(self) -> dict[str, Any]:
        return {"slots": self.slots, "weights": self.weights, "intercepts": self.intercepts, "unlisted": self.unlisted}

    @classmethod
    def restored(cls, state: Mapping[str, Any], prefix: str = "") -> Self:
        slots, weights, intercepts = (state[prefix + name] for name in ("slots", "weights", "intercepts"))
        return cls(slots, weights, intercepts, state.get(prefix + "unlisted"))

    def __reduce__(self) -> tuple[type, tuple[np.ndarray, ...]]:
        return NgramWeights, (self.slots, self.weights, self.intercepts, self.unlisted)
