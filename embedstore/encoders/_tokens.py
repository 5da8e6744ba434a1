"""From captions to a text model's token ids, with the ``tokenizers`` library alone."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..text._surrogates import without_surrogates
from ._interface import Items

_CAPTIONS_AT_ONCE = 20_000


@dataclass(frozen=True)
class CaptionTokenizer:
    """A truncating ``tokenizers.Tokenizer``, the ``prefix`` that it reads first, and the ids of a ``blank`` caption."""

    backend: Any
    blank: list[int]
    prefix: str = ""

    def __call__(self, captions: list[str]) -> tuple[Items, np.ndarray]:
        """The captions' tokens, and which captions were cut short."""
        texts = [self.prefix + without_surrogates(caption) for caption in captions]
        if texts and self.works_by_word:
            return self._by_word(texts)
        tokens, cut, n_special = [], [], self.backend.num_special_tokens_to_add(False)
        for start in range(0, len(texts), _CAPTIONS_AT_ONCE):
            for row, encoding in enumerate(self.backend.encode_batch_fast(texts[start : start + _CAPTIONS_AT_ONCE])):
                tokens.append(encoding.ids if captions[start + row] and len(encoding) > n_special else self.blank)
                cut.append(bool(encoding.overflowing))
        return Items.of(tokens), np.array(cut, bool)

    @cached_property
    def works_by_word(self) -> bool:
        """Whether the back end is BERT's kind, with one special token at each end of a text."""
        backend = self.backend
        parts = [type(part).__name__ for part in (backend.normalizer, backend.pre_tokenizer, backend.model)]
        return (
            parts == ["BertNormalizer", "BertPreTokenizer", "WordPiece"]
            and backend.truncation["direction"] == "right"
            and all(len(token.content.split()) == 1 for token in backend.get_added_tokens_decoder().values())
            and backend.encode("a").special_tokens_mask == [1, 0, 1]
            and backend.encode(self.prefix).ids == self.blank
        )

    def _by_word(self, texts: list[str]) -> tuple[Items, np.ndarray]:
        """Several times as fast as the back end: WordPiece never looks across a space, and captions repeat words."""
        split = pc.split_pattern(pa.array(texts, pa.large_string()), " ")
        words = split.flatten().dictionary_encode()
        encodings = self.backend.encode_batch_fast(words.dictionary.to_pylist(), add_special_tokens=False)
        tokens = Items.of([encoding.ids for encoding in encodings]).take(words.indices.to_numpy())

        starts = np.concatenate([[0], np.cumsum(tokens.counts)])[split.offsets.to_numpy()]
        whole = np.diff(starts)
        counts = np.minimum(whole + 2, self.backend.truncation["max_length"])
        ends = np.cumsum(counts)
        # Each caption's tokens are taken with one more at each end, which the special tokens then replace.
        ids = np.pad(tokens.ids, 1)[np.repeat(starts[:-1] - (ends - counts), counts) + np.arange(counts.sum())]
        ids[ends - counts], ids[ends - 1] = self.blank[0], self.blank[-1]
        return Items(ids, counts), whole + 2 > counts
