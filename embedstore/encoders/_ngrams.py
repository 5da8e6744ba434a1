"""The values of ``ngrams``: exactly those of scikit-learn's ``HashingVectorizer``, computed in NumPy.

An n-gram is a span of its caption's UTF-8 bytes. All of a batch's spans are hashed together, so no string is made
for any of them, and the GIL is free for most of the time.
"""

import re
from typing import NamedTuple

import numpy as np

_RUN_OF_SPACES = re.compile(r"\s\s+")
# Each four bytes of the longest span cost a step for the whole batch, so spans over this are hashed one by one.
_LONG_SPAN = 256


def hashed_ngrams(captions: list[str], width: int) -> np.ndarray:
    """Float16 ``(n, width)``: each caption's counts of 1 to 3 words plus those of 2 to 5 characters.

    Both are scaled to unit length before they are added. A caption's edges are marked by ``^`` and ``$``.
    """
    marked = [f"^ {caption} $" for caption in captions]
    # Printable text has no white space but the plain space, so that normalised captions need no more work.
    tidy = [text.isprintable() and "  " not in text for text in marked]
    words = [text if ok else " ".join(text.split()) for text, ok in zip(marked, tidy, strict=True)]
    letters = [text if ok else _RUN_OF_SPACES.sub(" ", text) for text, ok in zip(marked, tidy, strict=True)]
    by_word, by_letter = _word_ngrams(words, width), _character_ngrams(letters, width)

    # Only the cells that an n-gram falls in are touched. The result holds their counts first, if 16 bits are enough.
    result = np.zeros(len(captions) * width, np.float16)
    counts = result.view(np.int16) if 4 * max(map(len, marked)) < 1 << 15 else np.zeros(len(result), np.int32)
    word_values, _ = _count(by_word, counts)
    counts[by_word.cells] = 0
    letter_values, letter_norms = _count(by_letter, counts)
    word_values += counts.take(by_word.cells) / letter_norms.repeat(by_word.units)
    result[by_letter.cells] = letter_values.astype(np.float32).astype(np.float16)
    result[by_word.cells] = word_values.astype(np.float32).astype(np.float16)
    return result.reshape(len(captions), width)


class _Ngrams(NamedTuple):
    """A batch's n-grams of words or of characters. Row ``r`` has ``units[r]`` of those.

    ``cells`` and ``signs`` have the shape ``(sizes, units in all)``: the n-gram of each size that starts at each unit.
    Its cell is ``row * width + bin``. Its sign is that of its hash, or 0 if it runs past the end of its row.
    """

    cells: np.ndarray
    signs: np.ndarray
    units: np.ndarray


def _word_ngrams(texts: list[str], width: int) -> _Ngrams:
    """The runs of 1 to 3 words, in texts whose words are a single space apart."""
    data = " ".join(texts).encode()
    spaces = np.flatnonzero(np.frombuffer(data, np.uint8) == ord(" "))
    starts, ends = np.append(0, spaces + 1), np.append(spaces, len(data))
    return _ngrams(data, starts, ends, np.array([text.count(" ") + 1 for text in texts]), range(1, 4), width)


def _character_ngrams(texts: list[str], width: int) -> _Ngrams:
    """The runs of 2 to 5 characters."""
    data = "".join(texts).encode()
    starts = np.flatnonzero(np.frombuffer(data, np.uint8) & 0xC0 != 0x80)  # 10xxxxxx continues a character
    ends = np.append(starts[1:], len(data))
    return _ngrams(data, starts, ends, np.array([len(text) for text in texts]), range(2, 6), width)


def _ngrams(data: bytes, starts: np.ndarray, ends: np.ndarray, units: np.ndarray, sizes: range, width: int) -> _Ngrams:
    """The runs of units that have one of ``sizes``, where unit ``i`` is ``data[starts[i]:ends[i]]``."""
    blocks = np.ndarray(len(data) + 1, "<u4", data + bytes(4), strides=(1,)).copy()  # the four bytes at each position
    rows = np.arange(len(units)).repeat(units)
    cells, signs = np.tile(rows * width, (len(sizes), 1)), np.zeros((len(sizes), len(rows)), np.int16)
    for which, size in enumerate(sizes):
        if (n := len(rows) - size + 1) > 0:
            hashes = _murmur3(data, blocks, starts[:n], (ends[size - 1 :] - starts[:n]).astype(np.uint32))
            signs[which, :n] = (hashes >> 31 | 1) * (rows[:n] == rows[size - 1 :])
            magnitudes = np.abs(hashes).view(np.uint32)
            cells[which, :n] += magnitudes - magnitudes // width * width  # NumPy's % is far slower
    return _Ngrams(cells, signs, units)


def _count(ngrams: _Ngrams, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Add the n-grams to ``counts``. Returns each one's cell's value at unit length, and each row's norm."""
    np.add.at(counts, ngrams.cells.ravel(), ngrams.signs.ravel().astype(counts.dtype, copy=False))
    own = counts.take(ngrams.cells)
    # A cell's signs add up to its count, so the products of signs and counts add up to the squares of the counts.
    squares = np.add.reduceat((own * ngrams.signs).sum(0), ngrams.units.cumsum() - ngrams.units)
    norms = np.sqrt(np.maximum(squares, 1))
    return own / norms.repeat(ngrams.units), norms


def _murmur3(data: bytes, blocks: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The 32-bit MurmurHash3, with seed 0, of each span of ``data``, as int32."""
    hashes, done = np.zeros(len(starts), np.uint32), 0
    if lengths.min() >= 4:  # the first step then needs no selecting
        hashes, done = _mixed(hashes, blocks.take(starts)), 4
    active = np.flatnonzero((lengths >= done + 4) & (lengths <= _LONG_SPAN))
    while len(active):
        hashes[active] = _mixed(hashes.take(active), blocks.take(starts.take(active) + done))
        done += 4
        active = active.compress(lengths.take(active) >= done + 4)
    spare = lengths & 3
    hashes ^= _scrambled(blocks.take(starts + (lengths - spare)) & ((1 << spare * 8) - 1))
    hashes ^= lengths
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        hashes ^= hashes >> shift
        hashes *= factor
    hashes ^= hashes >> 16
    for span in np.flatnonzero(lengths > _LONG_SPAN):
        from sklearn.utils import murmurhash3_32  # slow to import, and seldom needed

        hashes[span] = murmurhash3_32(data[starts[span] : starts[span] + lengths[span]], positive=True)
    return hashes.view(np.int32)


def _mixed(hashes: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    return _rotated(hashes ^ _scrambled(blocks), 13) * 5 + 0xE6546B64


def _scrambled(blocks: np.ndarray) -> np.ndarray:
    return _rotated(blocks * 0xCC9E2D51, 15) * 0x1B873593


def _rotated(values: np.ndarray, bits: int) -> np.ndarray:
    return (values << bits) | (values >> (32 - bits))
