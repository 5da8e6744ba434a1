"""BERT's tokens for many captions at once, several times as fast as its tokenizer gives them.

WordPiece never looks across a space, and captions repeat their words. So each distinct word is tokenised once, and the
captions' tokens are put together with NumPy.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._interface import Items


def works_by_word(tokenizer: Any) -> bool:
    """Whether a ``tokenizers.Tokenizer`` is BERT's kind, with one special token at each end of a text."""
    parts = [type(part).__name__ for part in (tokenizer.normalizer, tokenizer.pre_tokenizer, tokenizer.model)]
    if parts != ["BertNormalizer", "BertPreTokenizer", "WordPiece"] or tokenizer.truncation["direction"] != "right":
        return False
    if any(len(token.content.split()) != 1 for token in tokenizer.get_added_tokens_decoder().values()):
        return False
    return tokenizer.encode("a").special_tokens_mask == [1, 0, 1]


def tokenise_by_word(tokenizer: Any, captions: list[str]) -> tuple[Items, np.ndarray]:
    """The tokens that a truncating ``tokenizer`` gives the captions, and which captions it cuts short."""
    split = pc.split_pattern(pa.array(captions, pa.large_string()), " ")
    words = split.flatten().dictionary_encode()
    encodings = tokenizer.encode_batch_fast(words.dictionary.to_pylist(), add_special_tokens=False)
    tokens = Items.of([encoding.ids for encoding in encodings]).take(words.indices.to_numpy())

    starts = np.concatenate([[0], np.cumsum(tokens.counts)])[split.offsets.to_numpy()]
    whole = np.diff(starts)
    counts = np.minimum(whole + 2, tokenizer.truncation["max_length"])
    ends = np.cumsum(counts)
    # Each caption's tokens are taken with one more at each end, which the special tokens then replace.
    ids = np.pad(tokens.ids, 1)[np.repeat(starts[:-1] - (ends - counts), counts) + np.arange(counts.sum())]
    ids[ends - counts], ids[ends - 1] = tokenizer.encode("").ids
    return Items(ids, counts), whole + 2 > counts
