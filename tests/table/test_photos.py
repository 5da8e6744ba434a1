import numpy as np
import pytest
from PIL import Image

from embedstore import InputError
from embedstore.table.photos import Framing, find_photo

FRAME = Framing(8, 8, False, "nearest")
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
