"""`encode`, on what callers hold in memory."""

import io
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image

from embedstore import InputError, encode, register_encoder
from tests import fakes

TEXTS = fakes.table(30).caption.tolist()
COLOURS = [[number % 5, 2, 3] for number in range(9)]
PHOTOS = [Image.new("RGB", (5, 7), tuple(colour)) for colour in COLOURS]


def as_png(image, **options):
    image.save(file := io.BytesIO(), "png", **options)
    return file.getvalue()


def polars_column(cells):
    return pytest.importorskip("polars").Series(cells)


def shifted_series(cells):
    return pd.Series(cells, index=range(5, 5 + len(cells)))


@pytest.mark.parametrize("kind", [list, tuple, iter, np.array, shifted_series, pa.array, polars_column])
def test_any_sequence_of_texts(kind):
    np.testing.assert_array_equal(encode(kind(TEXTS), "fake")["fake"], fakes.expected(TEXTS))


def test_every_text_keeps_its_row():
    words = encode(["", None, "caption", "a \ud83d", np.nan, "a,b\nc"], "surface")["surface"][:, 0]
    assert words.tolist() == [0, 0, 1, 2, 0, 3]
    assert not encode(["?", ""], "words")["words"].any()
    assert encode([], "fake")["fake"].shape == (0, 12, 8)
    assert encode([], "fake-photo")["fake-photo"].shape == (0, 3)


def test_files_are_not_taken_for_texts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"caption": TEXTS}).to_csv(file := tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match=r"t.csv' is a file. Give files as `Path`"):
        encode([str(file)], "fake")
    assert [len(encode(data, "fake")["fake"]) for data in (str(file), [file], ["t.csv", "a dog"])] == [30, 30, 2]


@pytest.mark.parametrize("kind", [list, shifted_series, lambda cells: shifted_series(cells).to_frame("image")])
@pytest.mark.parametrize("form", [lambda image: image, as_png, lambda image: Image.open(io.BytesIO(as_png(image)))])
def test_photos_in_memory(kind, form):
    assert encode(kind(list(map(form, PHOTOS))), "fake-photo")["fake-photo"].tolist() == COLOURS


def test_pairs_in_memory():
    arrays = encode(pd.DataFrame({"TEXT": TEXTS[:9], "image": PHOTOS}), ["fake", "fake-photo"])
    assert arrays["fake-photo"].tolist() == COLOURS
    np.testing.assert_array_equal(arrays["fake"], fakes.expected(TEXTS[:9]))


def test_an_image_is_read_as_its_file_is_and_left_as_it_was(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    pixels = np.random.default_rng(0).integers(0, 255, (6, 9, 4), np.uint8)
    (tmp_path / "a.png").write_bytes(as_png(Image.fromarray(pixels), exif=exif))
    register_encoder("pixels", np.array, captions=False, image_size=4)
    with Image.open(tmp_path / "a.png") as image:
        np.testing.assert_array_equal(*(encode([each], "pixels")["pixels"] for each in (image, str(image.filename))))
        np.testing.assert_array_equal(image, pixels)


@pytest.mark.parametrize(
    ("data", "feature", "options", "message"),
    [
        (["a dog", 7], "fake", {}, "Text 1 is int"),
        ([PHOTOS[0], None], "fake-photo", {}, "row 1: NoneType is no Pillow image"),
        ([b"<html>"], "fake-photo", {}, "the photo in the table, row 0: it is not an image"),
        (PHOTOS, "fake", {}, "no 'caption' column"),
        (TEXTS[:9], "fake+fake-photo", {"images": PHOTOS}, "a DataFrame's column 'image'"),
        (TEXTS, [], {}, "names no feature"),
    ],
)
def test_bad_input_is_named(data, feature, options, message):
    with pytest.raises(InputError, match=message):
        encode(data, feature, **options)


def test_the_result_is_held_only_once():
    texts = [f"caption {number % 3000}" for number in range(4000)]
    encode(texts[:2], "ngrams")
    tracemalloc.start()
    values = encode(texts, "ngrams")["ngrams"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.9 * values.nbytes
    np.testing.assert_array_equal(values[3000:], values[:1000])
