import base64

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from embedstore import InputError, embed, register_encoder
from embedstore.photos._photos import Framing, PhotoFolders, find_photo, quiet_decoding

FRAME = Framing(8, 8, False, "nearest", "full")
GREY = np.arange(64, dtype=np.uint8).reshape(8, 8) * 4


def framed(image, file, **options):
    image.save(file, **options)
    return FRAME(find_photo(file.name, [file.parent]))


@pytest.mark.parametrize(
    ("mode", "kind"), [("L", "png"), ("P", "gif"), ("RGBA", "png"), ("CMYK", "tiff"), ("I;16", "png")]
)
def test_every_mode_gives_the_same_pixels(tmp_path, mode, kind):
    image = Image.fromarray(GREY.astype(np.uint16) * 257) if mode == "I;16" else Image.fromarray(GREY).convert(mode)
    np.testing.assert_array_equal(framed(image, tmp_path / "wrong.jpg", format=kind), np.dstack([GREY] * 3))


@pytest.mark.parametrize("white", [1, 255])
def test_floating_point_grey_gives_the_same_pixels(tmp_path, white):
    image = Image.fromarray(GREY.astype(np.float32) / 255 * white)
    np.testing.assert_allclose(framed(image, tmp_path / "a.tiff"), np.dstack([GREY] * 3), atol=1)


def test_rotation_transparency_and_strips(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    np.testing.assert_array_equal(
        framed(Image.fromarray(GREY), tmp_path / "a.png", exif=exif)[..., 0], np.rot90(GREY, -1)
    )
    assert (framed(Image.new("RGBA", (8, 8)), tmp_path / "b.png") == 255).all()
    strip = np.tile(GREY, (1, 101))
    np.testing.assert_array_equal(framed(Image.fromarray(strip), tmp_path / "c.png")[..., 0], GREY)


def test_a_file_that_changes_after_planning_is_refused(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.png")
    photo = find_photo("a.png", [tmp_path])
    Image.fromarray(GREY.T).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="changed while the job ran"):
        FRAME(photo)


@pytest.mark.parametrize(
    "exif", [b"Exif\0\0junk", b"Exif\0\0II*\0\xff\xff\0\0", b"Exif\0\0II*\0\x08\0\0\0\x05\0\x12\x01"]
)
@pytest.mark.parametrize("kind", ["png", "webp", "jpeg"])
def test_broken_exif_is_ignored(tmp_path, kind, exif):
    image = Image.fromarray(GREY)
    with quiet_decoding():
        np.testing.assert_array_equal(
            framed(image, tmp_path / f"a.{kind}", exif=exif), framed(image, tmp_path / f"b.{kind}")
        )


def test_a_single_pixel_fills_the_frame(tmp_path):
    assert (framed(Image.new("RGB", (1, 1), (1, 2, 3)), tmp_path / "a.webp", lossless=True) == (1, 2, 3)).all()


def test_a_broken_avif_is_a_bad_photo(tmp_path):
    Image.fromarray(GREY).save(file := tmp_path / "a.avif")
    start = file.read_bytes().index(b"mdat") + 4
    file.write_bytes(file.read_bytes()[:start].ljust(file.stat().st_size, b"\0"))
    with pytest.raises(InputError, match=r"Cannot decode .*a.avif"):
        FRAME(find_photo(file.name, [tmp_path]))


def test_where_a_name_leads(tmp_path):
    coco, folder = "val2014/COCO_val2014_000000000042.jpg", tmp_path / "photos"
    for number, name in enumerate([coco, "000000000007.jpg", "cafe\u0301.JPG", "a/1.jpg", "b/1.jpg", "2.jpg"]):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (1, 1), 40 * number).save(folder / name)
    places = PhotoFolders([folder])
    leads = {
        "42": coco,
        "000000000042.jpg": coco,
        "val2014/COCO_val2014_000000000007.jpg": "000000000007.jpg",
        "caf\u00e9.jpg": "cafe\u0301.JPG",
        "C:\\Users\\ann\\a\\1.jpg": "a/1.jpg",
        "data/photos/b/1.jpg": "b/1.jpg",
        "C:\\ann\\2.jpg": "2.jpg",
    }
    assert {name: find_photo(name, places).file for name in leads} == {n: folder / f for n, f in leads.items()}
    assert [find_photo(name, places) for name in ("c/2.jpg", "7.jpg", "x" * 300, "http://example.org/2.jpg")] == [
        None
    ] * 4
    assert find_photo("/home/ann/a/2.jpg", places) is None
    with pytest.raises(InputError, match=r"'1' could be .*a/1.jpg or .*b/1.jpg"):
        find_photo("1", places)
    with pytest.raises(InputError, match=r"'C:/ann/2.jpg' and 'C:/bob/2.jpg' would both be"):
        find_photo("C:\\bob\\2.jpg", places)


class Drafting(Framing):
    def framed(self, image):
        return image.size


@pytest.mark.parametrize("bits", [8, 9, 12, 14, 16])
def test_deep_grey_is_scaled_by_the_bits_that_it_uses(tmp_path, bits):
    deep = GREY.astype(np.uint16) << bits - 8
    np.testing.assert_array_equal(framed(Image.fromarray(deep), tmp_path / "a.png")[..., 0], GREY)
    np.testing.assert_array_equal(Framing(8, 8, False, "nearest")(find_photo("a.png", [tmp_path]))[..., 0], deep >> 8)


def test_a_feature_from_before_deep_grey_was_scaled_grows_as_it_was_made(tmp_path):
    for number in range(2):
        Image.fromarray(np.full((8, 8), 4000 + number, np.uint16)).save(tmp_path / f"{number}.png")
    register_encoder("shade", lambda images: [np.max(image) for image in images], captions=False, image_size=2)
    rows, path = pd.DataFrame({"image": ["0.png", "1.png"]}), tmp_path / "s.zarr"
    store = embed(rows[:1], path, ["shade:name=old,decoding=original", "shade"], images=tmp_path)
    assert store.records["old"].identity == {"feature": "shade", "version": "1", "shape": [1], "image size": 2}
    store = embed(rows, path, ["shade:name=old", "shade"], images=tmp_path)
    assert np.asarray(store["old+shade"]).tolist() == [[4000 >> 8, 4000 >> 4]] * 2


@pytest.mark.parametrize(
    ("size", "decoded"),
    [((400, 240), (50, 30)), ((160, 96), (40, 24)), ((402, 240), (201, 120)), ((401, 240), None), ((400, 40), None)],
)
def test_a_draft_keeps_the_shape_and_three_pixels_for_one(tmp_path, size, decoded):
    Image.new("RGB", size).save(tmp_path / "a.jpg")
    assert Drafting(8, 8, False, "bicubic", "draft")(find_photo("a.jpg", [tmp_path])) == (decoded or size)


@pytest.mark.parametrize("prefix", ["", "data:image/png;base64,"])
def test_a_cell_may_hold_its_photo_in_base64(tmp_path, prefix):
    expected = framed(Image.fromarray(GREY), tmp_path / "a.png")
    cell = prefix + base64.b64encode((tmp_path / "a.png").read_bytes()).decode()
    np.testing.assert_array_equal(FRAME(find_photo(cell, [tmp_path])), expected)
    for length in range(60, 64):
        with pytest.raises(InputError, match="Cannot decode the base64 photo"):
            FRAME(find_photo(cell[:length], [tmp_path]))
