"""The word list by which the shipped judges tell English from other languages.

A word's evidence is the logarithm of how much more common it is in English than in a hundred languages together.
English frequencies come from the training captions and from the order of RoBERTa's vocabulary, and the others from
XLM-RoBERTa's vocabulary. Both vocabularies are under the MIT licence.
"""

import json
import math
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from embedstore.text._words import split_words

_ENGLISH = "FacebookAI/roberta-base", "e2da8e2f811d1448a5b465c236feacd80ffbac7b"
_MULTILINGUAL = "FacebookAI/xlm-roberta-base", "e73636d4f797dec63c3081bb6ed5c7b0bb3f2089"
_RAREST = 1e-7  # the frequency of a word that a vocabulary lacks
_LEAST, _MOST = -4.0, 3.0


def english_state(captions: Iterable[str]) -> dict[str, Any]:
    """The entries of a judge's state that ``EnglishScreen`` reads."""
    english: Counter[int] = Counter()
    ids, counts = np.unique(split_words(list(captions)).ids, return_counts=True)
    english.update({word: 0.5 * count / counts.sum() for word, count in zip(ids.tolist(), counts, strict=True)})
    # The vocabulary is in order of frequency, which by Zipf's law falls as one over the rank.
    ranks = _vocabulary(*_ENGLISH)
    english.update(_by_id({token[1:]: 0.04 / rank for token, rank in ranks.items() if token[0] == "\u0120"}))
    scores = _vocabulary(*_MULTILINGUAL)
    # A capitalised token says little about a language, since most are names.
    anywhere = _by_id(
        {token[1:]: math.exp(score) for token, score in scores if token[0] == "\u2581" and token.islower()}
    )

    # The commonest words come last, so that they win a shared slot of the screen's table.
    listed = sorted(english.keys() | anywhere.keys(), key=lambda word: (english[word] + anywhere[word], word))
    ratios = [(english[word] + _RAREST / 10) / (anywhere[word] + _RAREST) for word in listed]
    evidence = np.clip(np.log(ratios), _LEAST, _MOST)
    return {"english/ids": np.array(listed, np.int32), "english/evidence": np.round(10 * evidence).astype(np.int8)}


def _vocabulary(model: str, revision: str) -> Any:
    from huggingface_hub import hf_hub_download

    return json.loads(Path(hf_hub_download(model, "tokenizer.json", revision=revision)).read_bytes())["model"]["vocab"]


def _by_id(frequencies: dict[str, float]) -> Counter[int]:
    """The frequencies of the tokens that are one word of ASCII letters, by its id, whatever its case."""
    tokens = [token for token in frequencies if token.isascii() and token.isalpha()]
    totals: Counter[int] = Counter()
    for word, token in zip(split_words(tokens).ids.tolist(), tokens, strict=True):
        totals.update({word: frequencies[token]})
    return totals
