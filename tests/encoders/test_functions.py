"""The features that are plain functions: `ngrams`, `surface` and users' own."""

import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.utils import murmurhash3_32

import embedstore
from embedstore import InputError
from embedstore.encoders._functions import SURFACE


def captions(*texts):
    return pd.DataFrame({"caption": texts})


def hashed(grams, width):
    row = np.zeros(width)
    for gram, count in Counter(grams).items():
        code = murmurhash3_32(gram)
        row[abs(code) % width] += math.copysign(count, code)
    return row / np.linalg.norm(row)


def test_ngrams():
    found = embedstore.encode(captions("A dog, a d\u00f6g!", "", "a cat"), "ngrams:width=64")["ngrams:width=64"]
    text = "^ a dog a d\u00f6g $"
    words = [" ".join(text.split()[i : i + n]) for n in (1, 2, 3) for i in range(7 - n)]
    letters = [text[i : i + n] for n in range(2, 6) for i in range(len(text) - n + 1)]
    np.testing.assert_allclose(found[0], hashed(words, 64) + hashed(letters, 64), atol=1e-3)


def test_surface():
    found = embedstore.encode(captions("A man's 2 dogs sitting in a car.", ""), "surface")["surface"]
    assert {name: value for name, value in zip(SURFACE, found[0], strict=True) if value} == {
        "words": 8,
        "characters": 31,
        "mean word length": 3,
        "longest word": 7,
        "repeated words": 1,
        "words ending in 'ing'": 1,
        "words with an apostrophe": 1,
        "words with a digit": 1,
        "starts with 'a' or 'an'": 1,
        "count of 'a'": 2,
        "count of 'in'": 1,
    }
    assert not found[1].any()


def test_an_encoder_of_ones_own(tmp_path):
    for name, colour in (("a.png", "red"), ("b.png", "blue")):
        Image.new("RGB", (9, 5), colour).save(tmp_path / name)
    table = pd.DataFrame({"image": ["a.png", "b.png", "a.png"], "caption": ["One \U0001f415", "", "Three  words here"]})
    embedstore.register_encoder("size", lambda texts: [len(text) for text in texts])
    embedstore.register_encoder("red", lambda ims: [im.getpixel((3, 3)) for im in ims], captions=False, image_size=4)
    embedstore.register_encoder(
        "both",
        lambda texts, ims: [[len(t), im.getpixel((0, 0))[2]] for t, im in zip(texts, ims, strict=True)],
        image_size=2,
    )
    store = embedstore.embed(table, tmp_path / "s.zarr", "size+red+both", images=tmp_path, progress=False)
    assert store["size+red+both"][:].tolist() == [[5, 255, 0, 0, 5, 0], [0, 0, 0, 255, 0, 255], [16, 255, 0, 0, 16, 0]]
    embedstore.register_encoder("size", lambda texts: [0 for _ in texts], version="2")
    with pytest.raises(InputError, match=r"version 1\W+no[tw] 2"):
        embedstore.embed(table, tmp_path / "s.zarr", "size")


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [
        ("bert", len, "built-in"),
        ("style", len, "built-in"),
        ("a+b", len, "cannot name"),
        ("mine", "len", "is a function"),
        ("mine", lambda texts: texts, "array of numbers"),
        ("mine", lambda texts: [[1.0]], "for 2 rows"),
        ("mine", lambda texts: np.ones((len(texts), len(texts))), "the same shape"),
        ("mine", lambda texts: np.full(len(texts), np.nan), "NaN"),
    ],
)
def test_bad_encoders(name, function, message):
    with pytest.raises(embedstore.EmbedstoreError, match=message):
        embedstore.register_encoder(name, function)
        embedstore.encode(captions("a", "b"), name)
