"""Splitting captions into word ids, against a regular expression."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import embedstore
from embedstore.text._captions import normalise
from embedstore.text._words import split_words, with_punctuation


def ids(caption):
    return split_words([caption]).ids.tolist()


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.text("abAB01 .-\n\0*", max_size=30), max_size=6))
def test_words_are_runs_of_letters_and_digits_and_equal_words_have_equal_ids(captions):
    expected = [re.findall("[a-z0-9]+", caption.lower()) for caption in captions]
    words, flat = split_words(captions), [word for own in expected for word in own]
    assert words.counts.tolist() == list(map(len, expected)) and (words.ids > 0).all()
    assert words.ids.tolist() == [ids(word)[0] for word in flat]


def test_different_words_seldom_share_an_id():
    rng = np.random.default_rng(0)
    letters = rng.integers(ord("a"), ord("z") + 1, (20_000, 16), np.uint8)
    words = {row[:length].tobytes().decode() for row, length in zip(letters, rng.integers(1, 17, 20_000), strict=True)}
    assert len(set(split_words(list(words)).ids)) > 0.995 * len(words)


@pytest.mark.parametrize(
    "spelling",
    [
        "**THE dog's** café -- isn't\n\n# open!",
        "the dog 's cafe\u0301 is n't open .",
        "The dog\u2019s CAFÉ isn\u2019t o\u200bpen 🐶\ufe0f \ud83d",
        "\uff54\uff48\uff45 dog's\u00a0café\u2014isn't open",
    ],
)
def test_formatting_changes_no_id(spelling):
    assert ids(spelling) == ids(normalise(spelling)) == ids("the dog's café isn't open")


def test_each_chinese_character_is_a_word():
    assert ids("雪地上的狗。") == ids("雪 地 上 的 狗") and len(set(ids("雪地上的狗"))) == 5


def test_the_stored_feature_is_the_ids_padded_with_zeros(tmp_path):
    captions = ["a dog on a sofa", "", "one two three four five six seven", "A dog on a sofa."]
    store = embedstore.embed(pd.DataFrame({"caption": captions}), tmp_path / "s.zarr", "words:length=6")
    assert store["words:length=6"][:].tolist() == [(ids(caption) + [0] * 6)[:6] for caption in captions]


def test_punctuation_is_the_mark_that_follows_a_word_but_for_the_last():
    rng, marks = np.random.default_rng(0), ["", "", ",", " ,", ".", ";", "?", " (", "-", " -", "*", "\u201d", '"']
    pairs = [[("dog", rng.choice(marks)) for _ in range(rng.integers(6))] for _ in range(200)]
    ids, counts, sizes = with_punctuation(split_words([" ".join(word + mark for word, mark in own) for own in pairs]))
    same = {" ,": ",", "\u201d": '"', "*": ""}
    seen = [[same.get(mark, mark) for _, mark in own[:-1]] + [""] * bool(own) for own in pairs]
    tokens = [token for own in seen for mark in own for token in ("dog", mark) if token]
    assert counts.tolist() == [len(own) + sum(map(bool, own)) for own in seen]
    assert sizes.tolist() == [1 + bool(mark) for own in seen for mark in own]
    assert len(set(zip(tokens, ids.tolist(), strict=True))) == len(set(tokens)) == len(set(ids.tolist()))
