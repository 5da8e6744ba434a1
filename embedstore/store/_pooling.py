"""Pooled views: one vector for each row of a sequence, or of a span of it, computed as the sequence is read."""

import math
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from .._arrays.floats import as_float32, zero_rows
from .._arrays.lazy import BLOCK_BYTES, Block, LazyFeature, gathered
from .._errors import UnknownFeatureError
from .._names import Pooling
from ._reader import StoredFeature

# A row of combined-vit is the class token, the patches, a separator, this many text positions and a last separator.
TEXT_POSITIONS = 200


class Pooled(LazyFeature):
    """The first, last, mean or greatest of each row's tokens, or of a span of them.

    A token is the last axis, and an all-zero token is padding. A row with no token in the span is all zeros.
    """

    def __init__(self, sequence: LazyFeature, pooling: Pooling) -> None:
        self._sequence, self.pooling = sequence, pooling
        if sequence.ndim < 3 or sequence.dtype.kind == "c":
            raise UnknownFeatureError(
                f"'{pooling.source}' has rows of shape {sequence.shape[1:]} and type {sequence.dtype}, so it has no "
                "tokens to pool. Choose a sequence of real vectors, such as bert."
            )
        self._span = _span(sequence, pooling)
        self.shape, self.dtype = (len(sequence), sequence.shape[-1]), np.result_type(sequence.dtype, np.float32)

    def blocks(self) -> Iterator[Block]:
        # A block of tokens pools to only a few vectors, so many are gathered into one block.
        height = max(1, BLOCK_BYTES // (self.n_columns * self.dtype.itemsize))
        pooled = ((rows, self._pool(tokens)) for rows, tokens in _whole_rows(self._sequence))
        for rows, vectors in gathered(pooled, height):
            yield Block(rows, slice(0, self.n_columns), vectors)

    def _pool(self, tokens: np.ndarray) -> np.ndarray:
        """Pool ``(n, positions, width)`` tokens to ``(n, width)``."""
        chosen, method = _in_span(tokens, self._span), self.pooling.method
        used, counts = np.flatnonzero(chosen.any(axis=0)), chosen.sum(axis=1, keepdims=True)
        if not len(used):
            return np.zeros((len(tokens), self.n_columns), self.dtype)
        tokens, chosen = tokens[:, used[0] : used[-1] + 1], chosen[:, used[0] : used[-1] + 1]
        if method in ("first", "last"):
            places = chosen.argmax(axis=1) if method == "first" else -1 - chosen[:, ::-1].argmax(axis=1)
            vectors = tokens[np.arange(len(tokens)), places]
        else:
            tokens = as_float32(tokens) if self.dtype == np.float32 else tokens.astype(self.dtype, copy=False)
            if method == "max":
                vectors = tokens.max(axis=1, where=chosen[..., None], initial=-np.inf)
            else:
                vectors = ((chosen / counts.clip(1)).astype(self.dtype)[:, None] @ tokens)[:, 0]
        return np.where(counts > 0, vectors.astype(self.dtype, copy=False), 0)

    def factors(self) -> list[LazyFeature]:
        return [self._sequence]

    def _take(self, rows: np.ndarray) -> LazyFeature:
        return Pooled(self._sequence.take(rows), self.pooling)

    def distinct(self) -> tuple[LazyFeature, np.ndarray]:
        unique, inverse = self._sequence.distinct()
        return Pooled(unique, self.pooling), inverse

    def fingerprint(self) -> str | None:
        digest = self._sequence.fingerprint()
        return digest and f"{self.pooling.method}{self._span}{digest}"


def _span(sequence: LazyFeature, pooling: Pooling) -> slice:
    """The tokens to pool, as a slice of those of a row that are not padding."""
    positions = math.prod(sequence.shape[1:-1])
    if pooling.is_named_span:
        # Only combined-vit has a token after its padding. Its layout says so under any name, and after `reduce`.
        if isinstance(sequence, StoredFeature) and not sequence.reader.record.layout.trailing:
            raise pooling.lacks_span()
        text_start = positions - TEXT_POSITIONS - 1
        return slice(text_start, -1) if pooling.span == "text" else slice(1, text_start - 1)
    span = slice(*(int(bound) if bound else None for bound in (pooling.span or "..").split("..")))
    # A span from a negative bound to a positive one holds tokens only in short rows, so every length is tried.
    if not any(range(length)[span] for length in range(positions, 0, -1)):
        raise UnknownFeatureError(
            f"The span {pooling.span} holds none of the {positions:,} positions of '{pooling.source}'. "
            "Write START..STOP, counting from 0, where STOP is the first token to leave out."
        )
    return span


def _in_span(tokens: np.ndarray, span: slice) -> np.ndarray:
    """Which of ``(n, positions, width)`` tokens lie in the span, as an ``(n, positions)`` mask."""
    real = np.ones(tokens.shape[:2], bool)
    real.flat[zero_rows(tokens.reshape(-1, tokens.shape[-1]))] = False
    places, lengths = real.cumsum(axis=1) - 1, real.sum(axis=1, keepdims=True)
    if span.start is not None:
        real &= places >= (span.start + lengths if span.start < 0 else span.start)
    if span.stop is not None:
        real &= places < (span.stop + lengths if span.stop < 0 else span.stop)
    return real


def _whole_rows(sequence: LazyFeature) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield row numbers, and their tokens as ``(n, positions, width)``. Padding that is not stored is left out."""
    # The tokens that follow a row's padding come in a block of their own, right after the row's others.
    for _, group in groupby(sequence.blocks(), lambda block: block.rows[0]):
        blocks = list(group)
        rows, values = blocks[0].rows, np.hstack([b.values for b in blocks]) if blocks[1:] else blocks[0].values
        yield rows, values.reshape(len(rows), -1, sequence.shape[-1])
