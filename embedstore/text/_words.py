"""Captions as numbered words, at millions of words a second.

All the captions of a call are joined into one array of bytes, so that each step is a NumPy operation, which runs
without Python's lock. A word's id is computed from its letters and needs no vocabulary. This module imports
nothing slower than NumPy.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

# Part of the identity of the `words` feature and of every `fast` judge: any change to the ids needs a new name here.
WORD_IDS = "hash-length-shape-1"

# From its lowest bit up, an id holds the word's shape, its class of length and a hash of its letters.
SHAPE_BITS, LENGTH_BITS, _HASH_BITS = 8, 2, 21
# A function word is a shape of its own. The shape of any other word is its ending, which hints at its part of speech.
NUMBER = 2
_OTHER = 1
_ENDINGS = ("y", "s", "ng", "ed", "ly", "on", "us", "ve", "al", "ul", "nt", "ic", "er")
_FUNCTION_WORDS = """
    a an the this that these those some any each every all both other another several many few more most no not nt
    of in on at to for with by from into onto over under above below behind beside between near next through across
    along around against among amidst atop within without towards toward up down out off as and or but while which
    who whose what where when if so than then there here it its they their them he his him she her i you we
    is are was were be been being has have had can could may might will would s also very just
    one two three front top side left right appears seems possibly likely
"""
_FIRST_FUNCTION_WORD = 32
# The kinds of punctuation that `with_punctuation` tells apart. A spaced hyphen is a dash, and has the last id.
_PUNCTUATION = (",", ".", ";", ":", "!", "?", "(", ")", '"', "-", "|/&")
_FIRST_PUNCTUATION = 16

# Both tables are looked up by two bytes at once, so the later byte is the row.
_ENDING_SHAPES = np.full((256, 256), _OTHER, np.uint8)
_ENDING_SHAPES[ord("0") : ord("9") + 1] = NUMBER
for _shape, _ending in enumerate(_ENDINGS, NUMBER + 1):
    _ENDING_SHAPES[tuple(_ending.encode()[::-1])] = _shape
_PUNCTUATION_IDS = np.zeros((256, 256), np.uint8)  # of the mark in the two bytes after a word
for _id, _marks in enumerate(_PUNCTUATION, _FIRST_PUNCTUATION):
    _PUNCTUATION_IDS[:, list(_marks.encode())] = _PUNCTUATION_IDS[list(_marks.encode()), ord(" ")] = _id
_PUNCTUATION_IDS[ord("-"), ord(" ")] = _FIRST_PUNCTUATION + len(_PUNCTUATION)

_PLAIN_MARKS = {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\u2013": "-", "\u2014": " - "}
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F], np.uint64)
_MARGIN = " " * 8  # lets eight bytes be read around any word
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_UNSPACED_SCRIPTS = range(0x2E80, 0xA000)  # Chinese and Japanese, where each character counts as a word


class Words(NamedTuple):
    """The words of some captions, end to end: caption ``i`` has ``counts[i]`` of the ``ids``.

    ``text`` is the captions' UTF-8 bytes. The other arrays are positions in it: where each word starts and ends,
    where each punctuation mark or symbol stands, and where each caption ends.
    """

    ids: np.ndarray
    counts: np.ndarray
    text: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    marks: np.ndarray
    caption_ends: np.ndarray


def split_words(captions: Sequence[str]) -> Words:
    """Split captions into runs of letters and digits, and give each a positive int32 id that ignores case.

    >>> words = split_words(["A dog's bowl.", "", "**DOG** 🐶"])
    >>> words.counts.tolist(), bool(words.ids[1] == words.ids[4])
    ([4, 0, 1], True)
    """
    text = _joined(captions)
    starts, ends, lengths, hashes, last_two, marks = _scan(text)

    endings = _ENDING_SHAPES.take(last_two)
    endings *= (lengths > 4) | (endings == NUMBER)  # "bed" is no participle
    shapes = np.maximum(np.maximum(endings, _OTHER), _function_word_shapes().take(hashes))
    ids = (hashes.astype(np.int32) << LENGTH_BITS | lengths // 3) << SHAPE_BITS | shapes

    caption_ends = np.flatnonzero(text == 0)
    counts = np.searchsorted(starts, caption_ends)
    counts[1:] -= counts[:-1].copy()
    return Words(ids, counts, text, starts, ends, marks, caption_ends)


def with_punctuation(words: Words) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ids with one more for each mark between two words, each caption's number of them, and each word's: 1 or 2.

    How a caption ends, and a space before a comma, tell of its publisher and not of its writer. Neither is seen.

    >>> ids, counts, sizes = with_punctuation(split_words(["A dog, asleep.", "a dog , asleep"]))
    >>> counts.tolist(), sizes.tolist(), bool((ids[:4] == ids[4:]).all())
    ([4, 4], [1, 2, 1, 1, 2, 1], True)
    """
    two_bytes = np.ndarray(len(words.text) - 1, "<u2", words.text, strides=1)
    marks, ends = _PUNCTUATION_IDS.take(two_bytes[words.ends]), words.counts.cumsum()
    marks[ends[words.counts > 0] - 1] = 0
    marked, sizes = np.flatnonzero(marks > 0), (marks > 0).view(np.int8) + 1
    ids = np.repeat(words.ids, sizes)
    ids[marked + np.arange(1, len(marked) + 1)] = marks[marked]
    before = marked.searchsorted(ends)
    counts = words.counts + before
    counts[1:] -= before[:-1]
    return ids, counts, sizes


def sums_by_caption(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The sum of each caption's ``counts[i]`` values, as float64."""
    sums, filled = np.zeros(len(counts)), counts > 0
    sums[filled] = np.add.reduceat(values, (counts.cumsum() - counts)[filled])
    return sums


def _joined(captions: Sequence[str]) -> np.ndarray:
    """The captions' bytes, with a zero after each caption and nowhere else."""
    plain = [caption if caption.isascii() else _plain_letters(caption) for caption in captions] + [_MARGIN]
    plain[0] = _MARGIN + plain[0]
    data = np.frombuffer("\0".join(plain).encode(), np.uint8)
    if len(data) - np.count_nonzero(data) != len(captions):
        return _joined([caption.replace("\0", " ") for caption in captions])
    return data


def _plain_letters(caption: str) -> str:
    """A caption in which all that is not ASCII is a lower-case letter, an accent or a digit."""
    return _NOT_ASCII.sub(lambda run: "".join(map(_plain_letter, run[0])), unicodedata.normalize("NFKC", caption))


@cache
def _plain_letter(character: str) -> str:
    category = unicodedata.category(character)
    if character in _PLAIN_MARKS:
        return _PLAIN_MARKS[character]
    if category == "Cf":
        return ""
    # Emoji are followed by variation selectors and keycaps, which Unicode counts as accents.
    if category[0] not in "LMN" or category == "Me" or "\ufe00" <= character <= "\ufe0f":
        return " "
    return f" {character} " if ord(character) in _UNSPACED_SCRIPTS else character.casefold()


def _scan(text: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each word's start, end, length up to 9, hash and last two bytes, and where the marks are.

    The hash is of the last eight bytes in lower case and, if there are more, of the first eight and the length.
    """
    # Bytes wrap around, so one comparison tests both ends of a range.
    lower = text | (text - ord("A") < 26).view(np.uint8) * np.uint8(ord("a") - ord("A"))
    in_word = (lower - ord("a") < 26) | (text - ord("0") < 10) | (text > 127)
    marks = np.flatnonzero((text > ord(" ")) & ~in_word)

    # "don't" and a tokeniser's "do n't" both become "do nt".
    quotes = marks[text[marks] == ord("'")]
    quotes = quotes[(lower[quotes - 1] == ord("n")) & (lower[quotes + 1] == ord("t"))]
    lower[quotes], in_word[quotes], in_word[quotes - 1] = ord("n"), True, False

    edges = np.flatnonzero(in_word[1:] != in_word[:-1])
    starts, ends = edges[::2] + 1, edges[1::2] + 1
    lengths = np.minimum(ends - starts, 9).astype(np.uint8)
    eight_bytes = np.ndarray(len(lower) - 7, "<u8", lower, strides=1)
    hashes = eight_bytes[ends - 8]
    last_two = (hashes >> 48).view(np.int64)
    hashes >>= (8 - np.minimum(lengths, 8)) * 8
    long = np.flatnonzero(lengths > 8)
    hashes[long] += (eight_bytes[starts[long]] + (ends[long] - starts[long]).view(np.uint64)) * _MIXERS[1]
    hashes *= _MIXERS[0]
    hashes >>= 64 - _HASH_BITS
    return starts, ends, lengths, hashes.view(np.int64), last_two, marks


@cache
def _function_word_shapes() -> np.ndarray:
    """The shape for each hash of a function word, and 0 for any other."""
    *_, hashes, _, _ = _scan(_joined([_FUNCTION_WORDS]))
    shapes = np.zeros(1 << _HASH_BITS, np.uint8)
    shapes[hashes] = _FIRST_FUNCTION_WORD + np.arange(len(hashes))
    return shapes
