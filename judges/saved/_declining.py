"""What the shipped judges settle without a score.

They drop marker tokens, and call a caption with a tool's stock phrase a machine's. They decline captions without
words, those not in English, and code or addresses.
"""

import re
from collections.abc import Mapping, Sequence
from string import ascii_letters
from typing import Any

import numpy as np

from embedstore.text._words import NUMBER, SHAPE_BITS, Words, split_words, sums_by_caption

from ._decisions import BOILERPLATE, CODE, JUDGED, NO_WORDS, NOT_ENGLISH

# Evidence is in tenths of a unit of log-odds, for English and against all other languages together.
_UNKNOWN_WORD = -25
_LEAST_EVIDENCE = -15
# How much of its evidence a capitalised word keeps: one that may be a name, and one that is common in another language.
_NAME_SHARE, _OTHER_LANGUAGE_SHARE = 0.25, 0.6
_LONGEST_NUMBER = 8  # a longer word that starts with a digit is likelier a checksum

# How strongly each mark suggests code. The joining ones do so only inside a word: "dog.jpg", "src/main", "print(x)".
_MARKS = {"={}\\": 2, "<>_^@": 1, "[]|;+~": 0.5}
_JOINING_MARKS = {"./": 1, "(": 2}
_WORDS_FOR_A_MARK = 5

_MARKER = re.compile(
    r"""  <[|\uff5c][^<>\s]*>  # <|im_end|>
        | </?\w*_\w*>  # <end_of_turn>
        | </?(?:s|pad|unk|[bes]os|start|end|mask|sep|cls|img|image\ ?\d*|video|audio|caption|answer)>
        | \[/?(?:cls|sep|pad|unk|mask|[be]os|inst|img)\]""",
    re.IGNORECASE | re.VERBOSE,
)
_KEY_SHIFT = 15  # leaves the top 16 bits of a word's id


def without_markers(captions: Sequence[str]) -> list[str]:
    """The captions without the special tokens of tokenisers and chat templates.

    >>> without_markers(["<s>a dog<|im_end|>", "a <b>dog</b>"])
    [' a dog ', 'a <b>dog</b>']
    """
    return [_MARKER.sub(" ", caption) if "<" in caption or "[" in caption else caption for caption in captions]


class EnglishScreen:
    """Adds up each word's evidence that its caption is English.

    A listed word has its own evidence. Any other counts against English, so that no language needs to be known
    to be declined. Names are common in English captions, and so a capitalised word counts less against it.
    A caption with one of a tool's stock phrases, in any case and punctuation, is a machine's whatever else it holds.
    """

    def __init__(self, state: Mapping[str, Any]) -> None:
        self._table = np.full(1 << (31 - SHAPE_BITS), _UNKNOWN_WORD, np.int8)
        # Where two words share a slot, the later one is kept.
        self._table[state["english/ids"] >> SHAPE_BITS] = state["english/evidence"]
        phrases = split_words(state.get("boilerplate", []))
        ends, keys, short = phrases.counts.cumsum(), phrases.ids >> _KEY_SHIFT, phrases.counts < 3
        self._phrases = tuple(ids.tobytes() for ids in np.split(phrases.ids, ends)[:-1])
        # Only the places are tried whose last three words could be a phrase's, or whose last could end a shorter one.
        self._last, self._second_last, self._third_last, self._short = np.zeros((4, 1 << 16), bool)
        self._last[keys[ends - 1]] = self._short[keys[ends[short] - 1]] = True
        self._second_last[keys[ends[~short] - 2]] = self._third_last[keys[ends[~short] - 3]] = True

    def stock_phrases(self, words: Words) -> tuple[np.ndarray, np.ndarray]:
        """For each phrase that is found, the number of its caption and the place of its last word among all."""
        keys, ends = words.ids >> _KEY_SHIFT, words.counts.cumsum()
        lasts = np.flatnonzero(self._last.take(keys))
        preceded = self._second_last[keys[lasts - 1]] & self._third_last[keys.take(lasts - 2, mode="clip")]
        lasts = lasts[preceded | self._short[keys[lasts]]]
        captions = ends.searchsorted(lasts, "right")
        spans = zip((ends - words.counts)[captions].tolist(), lasts.tolist(), strict=True)
        found = [words.ids[first : last + 1].tobytes().endswith(self._phrases) for first, last in spans]
        return captions[found], lasts[found]

    def reasons(self, words: Words) -> np.ndarray:
        """Each caption's reason code, which is ``JUDGED`` if there is nothing against it."""
        # Bytes wrap around, so one comparison tests both ends of a range such as 0 to 9.
        first_bytes = words.text.take(words.starts)
        numbers = (first_bytes - ord("0") < 10) & (words.ends - words.starts <= _LONGEST_NUMBER)
        evidence = self._table.take(words.ids >> SHAPE_BITS).astype(np.float32)
        evidence[numbers] = 0
        capitalised = first_bytes - ord("A") < 26
        # Any sentence starts with a capital, so its first word passes for a name only if the second has one too.
        firsts = (words.counts.cumsum() - words.counts)[words.counts > 1]
        capitalised[firsts] &= capitalised[firsts + 1]
        names = np.flatnonzero((evidence < 0) & capitalised)
        names = names[words.ids[names].astype(np.uint8) != NUMBER]  # "DSC01234" is no name
        evidence[names] *= np.where(evidence[names] < _UNKNOWN_WORD, _OTHER_LANGUAGE_SHARE, _NAME_SHARE)

        reasons = np.full(len(words.counts), JUDGED, np.uint8)
        reasons[sums_by_caption(evidence, words.counts) < _LEAST_EVIDENCE] = NOT_ENGLISH
        reasons[_code_marks(words) > 0.5 + words.counts / _WORDS_FOR_A_MARK] = CODE
        reasons[sums_by_caption(numbers.astype(np.float32), words.counts) == words.counts] = NO_WORDS
        reasons[self.stock_phrases(words)[0]] = BOILERPLATE
        return reasons


def _by_byte(weights: Mapping[str, float]) -> np.ndarray:
    return np.array([sum(weight for marks, weight in weights.items() if chr(byte) in marks) for byte in range(256)])


_MARK_WEIGHTS, _JOINING_WEIGHTS = _by_byte(_MARKS), _by_byte(_JOINING_MARKS)
_IS_LETTER = _by_byte({ascii_letters: 1}).astype(bool)


def _code_marks(words: Words) -> np.ndarray:
    """The total weight of each caption's marks that are more usual in code, paths and addresses than in prose."""
    text, places = words.text, words.marks
    marks = text[places]
    before, after, next_after = (_IS_LETTER[text[places + step]] for step in (-1, 1, 2))
    # Two letters must follow a full stop or a slash, which spares "U.S." and "w/o".
    joins = np.where(marks == ord("("), before, (text[places - 1] > ord(" ")) & after & next_after)
    weights = _MARK_WEIGHTS[marks] + _JOINING_WEIGHTS[marks] * joins
    counted = np.flatnonzero(weights)
    return np.bincount(np.searchsorted(words.caption_ends, places[counted]), weights[counted], len(words.counts))
