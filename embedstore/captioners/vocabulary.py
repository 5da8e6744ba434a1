"""Words as numbers."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self

from ..errors import InputError

START, END, UNKNOWN = range(3)
_MARKS = ("<start>", "<end>", "<unknown>")


class Vocabulary:
    """``words`` are numbered after the three marks. Captions come and go normalised."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)
        self._spellings = [*_MARKS, *words]
        self._ids = {word: number for number, word in enumerate(words, len(_MARKS))}

    @classmethod
    def of(cls, captions: Iterable[str], min_count: int) -> Self:
        counts = Counter(word for caption in captions for word in caption.split())
        words = sorted((word for word in counts if counts[word] >= min_count), key=lambda word: (-counts[word], word))
        if not words:
            raise InputError(
                f"No word occurs {min_count} times in the training captions. Lower --min-count, or add captions."
            )
        return cls(words)

    def __len__(self) -> int:
        return len(self._spellings)

    def encode(self, caption: str) -> list[int]:
        return [self._ids.get(word, UNKNOWN) for word in caption.split()]

    def decode(self, ids: Sequence[int]) -> str:
        """The words before the first end mark."""
        return " ".join(self._spellings[number] for number in ids[: [*ids, END].index(END)])
