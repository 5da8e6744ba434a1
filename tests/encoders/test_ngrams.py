"""`ngrams` against scikit-learn's `HashingVectorizer`, which made the values of every earlier store."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import HashingVectorizer

from embedstore.encoders._ngrams import hashed_ngrams
from embedstore.encoders._registry import requests

TEXTS = st.text("ab  \t\n\x00\x1c\xa0\u00e9\u4e2d\U0001f436^$") | st.text(st.characters(codec="utf-8"))


def with_scikit_learn(captions, width):
    marked = [f"^ {caption} $" for caption in captions]
    words = HashingVectorizer(n_features=width, lowercase=False, ngram_range=(1, 3), token_pattern=r"\S+")
    letters = HashingVectorizer(n_features=width, lowercase=False, ngram_range=(2, 5), analyzer="char")
    return (words.transform(marked) + letters.transform(marked)).astype(np.float32).toarray().astype(np.float16)


@pytest.mark.parametrize("width", [16, 1000, 8192])
@given(captions=st.lists(TEXTS, min_size=1, max_size=6))
@example(captions=[""])
@example(captions=["\u4e2d" * 200 + " and a word", "a dog"])  # a word too long to hash with the others
@example(captions=["a" * 40_000, "a dog"])  # counts too large for 16 bits
def test_the_values_are_the_same_to_the_bit(captions, width):
    assert hashed_ngrams(captions, width).tobytes() == with_scikit_learn(captions, width).tobytes()


def test_a_lone_surrogate_counts_as_the_replacement_character():
    encoder = requests(["ngrams:width=64"])[0].build(False).encoder
    found = encoder.values(encoder.tokenise(["a \ud83d dog"])[0], [])
    np.testing.assert_array_equal(found, with_scikit_learn(["a \ufffd dog"], 64))
