"""Photos on disk: finding them, knowing them by their content, and decoding them."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash
from PIL import Image, ImageOps

from ..errors import InputError

_USUAL_STARTS = (b"\xff\xd8\xff", b"\x89PNG")


class Photo(NamedTuple):
    file: str
    key: bytes


def find_photo(name: str, folders: Sequence[Path]) -> Photo | None:
    files = [file for folder in folders if name and (file := folder / name.replace("\\", "/")).is_file()]
    photos = {}
    for file in files:
        data = _read(file)
        # A failed download is often a web page or empty. Better to learn that now than in mid-job.
        if not data.startswith(_USUAL_STARTS):
            with _decoding(file):
                Image.open(io.BytesIO(data))
        photos[xxhash.xxh3_128_digest(data)] = str(file.absolute())
    if len(photos) > 1:
        raise InputError(
            f"'{name}' could be {' or '.join(photos.values())}, which differ. Put the folder into the image column."
        )
    return next((Photo(file, key) for key, file in photos.items()), None)


@dataclass(frozen=True)
class Framing:
    """A model's square input: the photo's short side scaled to ``scale`` and cropped, or all of it squashed."""

    size: int
    scale: int
    squash: bool
    interpolation: str

    def __call__(self, photo: Photo) -> np.ndarray:
        """``(size, size, 3)`` uint8."""
        image = _decode(photo)
        short = min(image.size)
        width, height = (self.scale if self.squash else int(self.scale * side / short) for side in image.size)
        left, top = round((width - self.size) / 2), round((height - self.size) / 2)
        method = Image.Resampling[self.interpolation.upper()]
        if width * height <= 16 * self.scale**2:
            return np.asarray(image.resize((width, height), method))[top : top + self.size, left : left + self.size]
        # A thin strip could take gigabytes at that scale, so only the part that is kept is resized.
        kept = np.array([[left, top], [left + self.size, top + self.size]]) / (width, height) * image.size
        return np.asarray(image.resize((self.size, self.size), method, tuple(kept.ravel())))


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the image {file}: {error.strerror}.") from None


@contextmanager
def _decoding(file: Path | str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = "it is not an image" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InputError(
            f"Cannot decode {file}: {cause}. Replace the file and run the same command again; what was done is kept."
        ) from None


def _decode(photo: Photo) -> Image.Image:
    """Upright RGB, as a viewer shows it."""
    data = _read(Path(photo.file))
    if xxhash.xxh3_128_digest(data) != photo.key:
        raise InputError(f"The image {photo.file} changed while the job ran. Run the same command again.")
    with _decoding(photo.file):
        image: Image.Image = Image.open(io.BytesIO(data))
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit grey to white.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
