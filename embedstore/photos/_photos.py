"""Photos: finding the file that a name means, identifying it by its content, and decoding it.

A tar or a Parquet file that holds photos counts as a folder.
"""

import base64
import io
import os
import re
import threading
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import xxhash
from PIL import Image, ImageOps, PngImagePlugin

from .._arrays.ranges import format_size
from .._arrays.threads import SharedSetting, cpu_count, map_ahead
from .._errors import DataWarning, InputError
from .._io.urls import Location, locate
from ..table._files import is_file, matching, stamp
from ..table._shards import ARCHIVE_SUFFIXES
from ._archives import Archive, ArchivedPhoto
from ._names import is_coco, is_id, is_photo, member_name, plain_path, stem

T = TypeVar("T")
R = TypeVar("R")
_ABSOLUTE = re.compile(r"[A-Za-z]:/|/")
PHOTO_BYTES = 10**9  # the largest file that is read
_JPEG_OR_PNG = (b"\xff\xd8\xff", b"\x89PNG")
SKIP_ADVICE = 'When embedding, `on_error="skip"` leaves such rows out.'
Folders = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None  # what users may pass as `images`
# What JPEG, PNG, GIF and WebP files begin with in base64, which some tables hold in place of a name.
_BASE64 = re.compile(r"(?:data:image/[\w.+-]+;base64,)?((?:/9j/|iVBORw0K|R0lGOD|UklGR)[A-Za-z0-9+/\s]{30,})=*\s*")
# A JPEG that is decoded at a smaller size keeps this many pixels for each of the model's, along each side. With fewer,
# the features of a sharp photo fall below a cosine of .999 with those of the whole.
_DRAFT_MARGIN = 2.9


class PhotoInMemory(NamedTuple):
    """A Pillow image or the bytes of a photo's file, and what messages call it."""

    content: Image.Image | bytes
    name: str

    def __str__(self) -> str:
        return self.name


PhotoFile = Location | ArchivedPhoto | PhotoInMemory


def image_folders(images: Folders) -> list[Location]:
    """Return the folders in an ``images`` argument as a list, with ``~`` expanded."""
    if are_photos(images):
        raise InputError("`images` names folders. Put photos that are in memory into a DataFrame's column 'image'.")
    return list(map(locate, [images] if isinstance(images, str | os.PathLike) else images or []))


def are_photos(cells: object) -> bool:
    """Return whether something is a list or a column of Pillow images or of files' bytes, going by its first."""
    return isinstance(cells, Iterable) and isinstance(next(iter(cells), None), bytes | Image.Image)


class Photo(NamedTuple):
    """Where a photo is, and the digest of its bytes."""

    file: PhotoFile
    key: bytes


class BadPhotoError(InputError):
    """A file that cannot be used. ``reason`` does not name its folder, so a store may keep it."""

    def __init__(self, file: PhotoFile | str, reason: str) -> None:
        super().__init__(file, reason)
        self.reason = reason

    def __str__(self) -> str:
        return (
            f"Cannot decode {self.args[0]}: {self.reason}. Replace the file and run the same command again; "
            f"what was done is kept. {SKIP_ADVICE}"
        )


class PhotoFolders:
    """The folders that hold the photos, in which names are looked up. Threads may share one."""

    def __init__(self, folders: Sequence[Location]) -> None:
        self._given, self._lock = folders, threading.Lock()
        self._archive_at, self._listed = cache(Archive.at), cache(self._list)
        self._archives = list(filter(None, map(self._archive_at, folders)))
        self._folders = [folder.absolute() for folder in folders if not self._archive_at(folder)]
        self._claimed: dict[PhotoFile, str] = {}

    def __str__(self) -> str:
        return " or ".join(f"{folder}/" for folder in self._given)

    def files(self, name: str) -> list[PhotoFile]:
        """Return every file that the name may mean, by the strictest rule that finds any."""
        if not name:
            return []
        if encoded := _BASE64.fullmatch(name):
            with _decoding(label := f"the base64 photo ...{name[-20:]}"):
                return [PhotoInMemory(base64.b64decode(f"{encoded[1]}=="), label)]
        path = name.replace("\\", "/")
        if "://" in name and not is_coco(name):
            return self._in_archive(path)
        if files := self._in_archive(path) or self._by_path(path) or self._by_path_end(path):
            return files
        kind = "id" if is_id(path) else "coco" if is_coco(path) else ""
        loose = f"{kind} {stem(path)}" if kind else plain_path(path).casefold()
        with self._lock:
            files = self._listed("*").get(loose) or self._listed("*/*").get(loose) or []
            return files or self._members.get(loose if kind == "id" else member_name(path), [])

    def _in_archive(self, path: str) -> list[PhotoFile]:
        """Find a path that runs through an archive in the folders, or that is in an archive given as a folder."""
        places = [
            (archive, path[slash.end() :])
            for folder in self._folders
            for slash in re.finditer("(?<=[^/])/", path)
            if (archive := self._archive_at(folder / path[: slash.start()]))
        ]
        for archive in self._archives if self._archives and not (places or self._by_path(path)) else ():
            # The path may start with the archive's name, and with the folders above it.
            above, name, member = f"/{path}".rpartition(f"/{archive.path.name}/")
            if str(archive.path).replace("\\", "/").endswith(f"{above}{name}".rstrip("/")):
                places.append((archive, member))
        photos = [ArchivedPhoto(archive, member_name(member)) for archive, member in places]
        return [photo for photo in photos if photo.name in photo.archive.photos]

    def _by_path(self, path: str, folders: Sequence[Location] = ()) -> list[PhotoFile]:
        for spelling in dict.fromkeys([path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)]):
            if files := [file for folder in folders or self._folders if is_file(file := folder / spelling)]:
                return [*files]
        return []

    def _by_path_end(self, path: str) -> list[PhotoFile]:
        """Find a path that runs through the folder's own name, or an absolute one from another machine."""
        parts = path.split("/")
        for start in range(1, len(parts)):
            entered = [folder for folder in self._folders if folder.resolve().name == parts[start - 1]]
            if not entered and not _ABSOLUTE.match(path):
                continue
            if files := self._by_path("/".join(parts[start:]), entered):
                if len(paths := {self._claimed.setdefault(files[0], plain_path(path)), plain_path(path)}) > 1:
                    raise InputError(
                        f"'{min(paths)}' and '{max(paths)}' would both be {files[0]}, and may be different photos. "
                        "Write them as paths under the folder given as `images`."
                    )
                return files
            # Its folder is here, so the photo is missing: 1.jpg must not stand in for train/1.jpg.
            if parts[start:-1] and any((folder / "/".join(parts[start:-1])).is_dir() for folder in self._folders):
                break
        return []

    def _list(self, pattern: str) -> dict[str, list[PhotoFile]]:
        """Return the matching photos by their id, by their path in any letter case, and by COCO's other name."""
        listing: dict[str, list[PhotoFile]] = defaultdict(list)
        for folder in self._folders:
            for name in sorted(matching(folder, pattern)):
                if is_photo((file := folder / name).name):
                    coco = [f"coco {stem(name)}"] if is_coco(file.name) else []
                    for key in (f"id {stem(name)}", plain_path(name).casefold(), *coco):
                        listing[key].append(file)
        return listing

    @cached_property
    def _members(self) -> dict[str, list[PhotoFile]]:
        """The photos in the folders' archives, by their name there and by their id."""
        listing: dict[str, list[PhotoFile]] = defaultdict(list)
        beside = [folder / name for folder in self._folders for name in sorted(matching(folder, "*"))]
        for file in [*self._given, *(file for file in beside if file.suffix in ARCHIVE_SUFFIXES)]:
            try:
                if archive := self._archive_at(file):
                    for name in archive.photos:
                        listing[name].append(photo := ArchivedPhoto(archive, name))
                        listing[f"id {stem(name)}"].append(photo)
            except InputError as error:  # the names that are sought may have nothing to do with this file
                warnings.warn(f"{error} Its photos are passed over.", DataWarning, stacklevel=1)
        return listing


def check_folders(folders: Sequence[Location]) -> PhotoFolders:
    """Return these folders to look names up in. Each local one must be a folder or an archive. A server may not say."""
    for folder in folders:
        if isinstance(folder, Path) and not folder.is_dir() and not getattr(Archive.at(folder), "photos", None):
            raise InputError(f"There is no image folder {folder}. Check the path given as `images`.")
    return PhotoFolders(folders)


def find_photo(name: str, folders: PhotoFolders | Sequence[Location]) -> Photo | None:
    """Return the photo that a name means, or None if there is none. A name of two different photos is refused."""
    files = (folders if isinstance(folders, PhotoFolders) else PhotoFolders(folders)).files(name)
    return identify(name, files) if files else None


def identify(name: str, files: Sequence[PhotoFile]) -> Photo:
    """Read the ``files`` that a name may mean, which must all be one photo."""
    photos = {}
    for file in files:
        if isinstance(data := _read(file), Image.Image):
            return Photo(file, id(data).to_bytes(16))  # hashing its pixels would cost as much as resizing them
        # A failed download is often a web page or empty. Better to learn that before the model gets to it.
        if not data.startswith(_JPEG_OR_PNG):
            with _decoding(file):
                Image.open(io.BytesIO(data))
        photos[key := xxhash.xxh3_128_digest(data)] = file
    if len(photos) > 1:
        raise InputError(
            f"'{name}' could be {' or '.join(map(str, photos.values()))}, which differ. Put the folder and the file's "
            "whole name into the image column, or pass only the right folder as `images`."
        )
    return Photo(photos[key], key)


def each_photo(work: Callable[[T], R], photos: Sequence[T]) -> Iterator[R]:
    """Yield ``work(photo)`` for each, from several threads, because on a network file system each file is a wait."""
    groups = (photos[start : start + 16] for start in range(0, len(photos), 16))
    with quiet_decoding():
        for results in map_ahead(lambda group: list(map(work, group)), groups, min(max(4, cpu_count()), 16)):
            yield from results


@dataclass(frozen=True)
class Framing:
    """A model's square input: the photo's short side scaled to ``scale`` and cropped, or all of it squashed.

    With ``decoding="original"``, 16-bit grey runs up to 65,535, as in the first stores. ``"full"`` scales it by the
    bits that it uses. ``"draft"`` also decodes a large JPEG at a fraction of its size, several times as fast.
    """

    size: int
    scale: int
    squash: bool
    interpolation: str
    decoding: str = "original"

    def __call__(self, photo: Photo) -> np.ndarray:
        """Decode a photo into a uint8 array of shape ``(size, size, 3)``."""
        return self.framed(_decode(photo, self._decoded_size, self.decoding != "original"))

    def framed(self, image: Image.Image) -> np.ndarray:
        """Return the model's input for an upright RGB image."""
        short = min(image.size)
        width, height = (self.scale if self.squash else int(self.scale * side / short) for side in image.size)
        left, top = self.margin(width), self.margin(height)
        if width * height <= 16 * self.scale**2:
            return self.resized(image, width, height)[top : top + self.size, left : left + self.size]
        # A thin strip could take gigabytes at that scale, so only the part that is kept is resized.
        kept = np.array([[left, top], [left + self.size, top + self.size]]) / (width, height) * image.size
        method = Image.Resampling[self.interpolation.upper()]
        return np.asarray(image.resize((self.size, self.size), method, tuple(kept.ravel())))

    def margin(self, side: int) -> int:
        """Return how many pixels the centre crop leaves before it, on a side of this length."""
        return round((side - self.size) / 2)

    def resized(self, image: Image.Image, width: int, height: int) -> np.ndarray:
        """Return an RGB image at another size, as uint8 ``(height, width, 3)``."""
        return np.asarray(image.resize((width, height), Image.Resampling[self.interpolation.upper()]))

    def _decoded_size(self, width: int, height: int) -> tuple[int, int]:
        # A factor that left a remainder would shift the crop.
        factors = [n for n in (2, 4, 8) if width % n == height % n == 0] if self.decoding == "draft" else []
        factor = max((n for n in factors if min(width, height) / n >= _DRAFT_MARGIN * self.scale), default=1)
        return width // factor, height // factor


def thumbnail(photo: Photo, size: int) -> Image.Image:
    """Decode a photo to at most ``size`` pixels a side. It fails where a full decoding would, in less time."""
    image = _decode(photo, lambda *_: (size, size))
    image.thumbnail((size, size))
    return image


@SharedSetting
@contextmanager
def quiet_decoding() -> Iterator[None]:
    """Silence Pillow's warnings of broken EXIF and large photos, which are handled.

    A PNG's colour profile or comment may also take as much room as Pillow gives to all. Editors write such files.
    """
    usual, PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"PIL\.")
            yield
    finally:
        PngImagePlugin.MAX_TEXT_CHUNK = usual


def _decode(photo: Photo, least: Callable[[int, int], tuple[int, int]], stretch: bool = True) -> Image.Image:
    """Return a photo in upright RGB. A JPEG may shrink towards the size ``least(width, height)``, which is quicker."""
    data = _read(photo.file)
    if isinstance(data, bytes) and xxhash.xxh3_128_digest(data) != photo.key:
        raise InputError(f"The image {photo.file} changed while the job ran. Run the same command again.")
    with _decoding(photo.file), quiet_decoding():
        if isinstance(data, bytes):
            image: Image.Image = Image.open(io.BytesIO(data))
            image.draft(None, least(*image.size))
            image.load()
        else:
            image = data.copy()  # the caller's own is left as it is
        # Broken EXIF raises errors of any kind. Viewers then show the photo as it lies.
        with suppress(Exception):
            ImageOps.exif_transpose(image, in_place=True)
        return _as_rgb(image, stretch)


def _as_rgb(image: Image.Image, stretch: bool) -> Image.Image:
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit grey to white. Sensors of 14 bits or fewer use only the bottom of its range.
        grey = np.asarray(image).clip(0, 65535)
        bits = max(8, int(grey.max()).bit_length())
        image = Image.fromarray((grey >> (bits - 8 if stretch and bits <= 14 else 8)).astype(np.uint8))
    elif image.mode == "F" and np.max(np.asarray(image)) < 2:
        # Editors save white as 1, with some overshoot. Pillow takes 255 for white, and would give black.
        image = Image.fromarray((np.asarray(image).clip(0, 1) * 255).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _read(file: PhotoFile) -> bytes | Image.Image:
    """Return the bytes of a photo's file, or of its member of an archive. An image in memory stays as it is."""
    if isinstance(file, PhotoInMemory):
        return file.content
    try:
        size = getattr(file.archive.photos[file.name], "size", 0) if isinstance(file, ArchivedPhoto) else stamp(file)[0]
        if size <= PHOTO_BYTES:
            return file.read_bytes()
    except OSError as error:
        raise BadPhotoError(file, f"it cannot be read ({error.strerror})") from None
    raise BadPhotoError(file, f"the file is over the limit of {format_size(PHOTO_BYTES)}")


@contextmanager
def _decoding(file: PhotoFile | str) -> Iterator[None]:
    """Turn Pillow's errors into a BadPhotoError."""
    try:
        yield
    except Image.DecompressionBombError:
        raise BadPhotoError(file, f"it is over the limit of {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels") from None
    except Image.UnidentifiedImageError:
        heic = str(file).lower().endswith((".heic", ".heif"))
        raise BadPhotoError(file, "HEIC must be converted to JPEG first" if heic else "it is not an image") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise BadPhotoError(file, str(error)) from None
