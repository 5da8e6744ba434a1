"""What tools put into captions: marker tokens, which say nothing, and stock phrases, which only a machine writes."""

import re
from collections.abc import Sequence

import numpy as np

from embedstore.text._words import Words, split_words

_MARKER = re.compile(
    r"""  <[|\uff5c][^<>\s]*>  # <|im_end|>
        | </?\w*_\w*>  # <end_of_turn>
        | </?(?:s|pad|unk|[bes]os|start|end|mask|sep|cls|img|image\ ?\d*|video|audio|caption|answer)>
        | \[/?(?:cls|sep|pad|unk|mask|[be]os|inst|img)\]""",
    re.IGNORECASE | re.VERBOSE,
)
_KEY_SHIFT = 15  # leaves the top 16 bits of a word's id
_MIXER = 0x5851F42D4C957F2D


def without_markers(captions: Sequence[str]) -> list[str]:
    """The captions without the special tokens of tokenisers and chat templates.

    >>> without_markers(["<s>a dog<|im_end|>", "a <b>dog</b>"])
    [' a dog ', 'a <b>dog</b>']
    """
    return [_MARKER.sub(" ", caption) if "<" in caption or "[" in caption else caption for caption in captions]


class StockPhrases:
    """Finds phrases by their words' ids, so whatever their case and punctuation."""

    def __init__(self, phrases: Sequence[str]) -> None:
        words = split_words(phrases)
        lasts, self._steps = words.counts.cumsum() - 1, np.arange(words.counts.max())
        self._factors = np.cumprod(np.full(len(self._steps), _MIXER))
        self._hashes = np.sort(self._runs_ending(words, lasts)[np.arange(len(lasts)), words.counts - 1])
        # Only the runs are hashed whose last two words could be a phrase's. Any word may precede a phrase of one.
        self._may_end, self._may_precede, self._alone = np.zeros((3, 1 << 16), bool)
        keys, single = words.ids >> _KEY_SHIFT, words.counts == 1
        self._may_end[keys[lasts]] = self._may_precede[keys[lasts[~single] - 1]] = self._alone[keys[lasts[single]]] = (
            True
        )

    def find(self, words: Words) -> tuple[np.ndarray, np.ndarray]:
        """For each phrase that is found, the number of its caption and the place of its last word among all."""
        keys = words.ids >> _KEY_SHIFT
        lasts = np.flatnonzero(self._may_end.take(keys))
        lasts = lasts[self._may_precede[keys[lasts - 1]] | self._alone[keys[lasts]]]
        if not len(lasts):
            return lasts, lasts
        ends, hashes = words.counts.cumsum(), self._runs_ending(words, lasts)
        captions = ends.searchsorted(lasts, "right")
        listed = self._hashes.take(self._hashes.searchsorted(hashes), mode="clip") == hashes
        inside = lasts[:, None] - self._steps >= (ends - words.counts)[captions, None]
        found = (listed & inside).any(axis=1)
        return captions[found], lasts[found]

    def _runs_ending(self, words: Words, lasts: np.ndarray) -> np.ndarray:
        """The hashes ``(len(lasts), longest phrase)`` of the runs of 1, 2, 3... words that end at these places."""
        return (words.ids.take(lasts[:, None] - self._steps, mode="clip") * self._factors).cumsum(axis=1)
