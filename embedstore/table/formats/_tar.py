"""WebDataset tars, in which a sample is the members that share a name, such as 007.jpg, 007.txt and 007.json.

Only the headers and the members that hold text are read. The headers are parsed here, because `tarfile` takes many
times as long over them, and a shard has tens of thousands.
"""

import re
import zlib
from collections.abc import Collection, Iterator
from typing import BinaryIO, NamedTuple

from ..._errors import InputError
from ..._io.urls import Location
from ...photos._names import PHOTO_SUFFIXES, member_name
from .._table import Origin, Piece
from ._base import LINE_CHARACTERS, ReadOptions, numbered_batches
from ._samples import CAPTION_EXTENSIONS, file_content, samples_piece, text_extensions

FORM = "WebDataset tar"
# The mark in a first header, or the zeros of a tar without members.
SIGNATURE = rb".{257}ustar(\0|  \0)|\0{512}"
_BLOCK = 512
_ADLER_MODULUS = 65521
_ZEROS = bytes(_BLOCK)
_FILE_TYPES = b"0\x007"
_PAX_HEADER, _LONG_NAME = b"xL"
_PAX_RECORD = re.compile(rb"^\d+ (path|size)=(.*)$", re.MULTILINE)
_PHOTO_EXTENSIONS = tuple(suffix[1:] for suffix in PHOTO_SUFFIXES)


class Member(NamedTuple):
    """A file in a tar. Its headers begin at ``start``, and its ``size`` bytes at ``offset``."""

    name: str
    start: int
    offset: int
    size: int
    # The bytes, if they were asked for.
    content: bytes | None
    # The name as the tar spells it, such as ./007.jpg.
    spelling: str

    @property
    def end(self) -> int:
        """Where the next member's headers begin."""
        return self.offset + self.size + -self.size % _BLOCK

    def read(self, binary: BinaryIO) -> bytes:
        binary.seek(self.offset)
        return binary.read(self.size)


def read(path: Location, binary: BinaryIO, options: ReadOptions) -> Iterator[Piece]:
    """Yield a row for each sample."""
    extensions = text_extensions(options)
    # The JSON members are passed over if the caption is all that is needed, and every sample has it in a text member.
    text_only = options.only is not None and set(options.only) <= {"image", "caption"} and not options.columns
    found = samples(path, binary, extensions if text_only else [*extensions, "json"])
    if text_only and any("json" in sample and sample.keys().isdisjoint(CAPTION_EXTENSIONS) for sample in found):
        found = samples(path, binary, [*extensions, "json"])
    if found and not any(_photo(sample) or any(m.content is not None for m in sample.values()) for sample in found):
        raise InputError(
            f"{path} is no WebDataset tar: it holds {next(iter(found[0].values())).name!r}, but no photo, .txt or "
            ".json. Unpack it, and name the table in it."
        )
    captions, has_photos = _caption_extension(found), any(map(_photo, found))
    if captions and has_photos and not any(captions in sample and _photo(sample) for sample in found):
        raise InputError(
            f"{path} is no WebDataset tar: none of its .{captions} members has a photo of the same name. Unpack it, or "
            "give its captions as a table and the tar as `images`."
        )
    origin = Origin(str(path), FORM, "sample", samples=found if options.for_copying else ())
    for lines, batch in numbered_batches(enumerate(found, 1), options.chunk_size):
        images = [_photo(sample) for sample in batch] if has_photos else None
        contents = [
            {
                name: file_content(path, member.name, member.content, options)
                for name, member in sample.items()
                if member.content is not None
            }
            for sample in batch
        ]
        piece = samples_piece(images, contents, captions, lines, origin, options)
        yield piece._replace(archive=path.name if has_photos else "")


def _caption_extension(found: list[dict[str, Member]]) -> str | None:
    """Return the extension of the members with the captions: a usual one, or else the only one such as caption.txt."""
    extensions = set[str]().union(*found)
    usual = [name for name in CAPTION_EXTENSIONS if name in extensions]
    longer = [name for name in extensions if name.endswith(".txt")]
    return usual[0] if usual else longer[0] if len(longer) == 1 else None


def is_tar(binary: BinaryIO) -> bool:
    binary.seek(0)
    return bool(re.match(SIGNATURE, binary.read(_BLOCK), re.DOTALL))


def samples(path: Location, binary: BinaryIO, extensions: Collection[str] = ()) -> list[dict[str, Member]]:
    """Return each sample's members by their extension, with the content of those that have one of ``extensions``.

    The samples are in the order of their first members. A sample's members need not be neighbours.
    """
    found = members(path, binary, extensions)
    names = [member.name.rpartition(".") for member in found]
    keys = {stem for stem, _, _ in names} | _keys_before_dots(found)
    grouped: dict[str, dict[str, Member]] = {}
    for member, (key, _, extension) in zip(found, names, strict=True):
        base = key[key.rfind("/") + 1 :]
        if not base or base[0] == "." or "/" in extension or base in ("README", "LICENSE"):
            continue
        # 007.depth.png belongs to 007.jpg. Without such a member, a dot is part of the name, as in photo.1.jpg.
        if "." in base and (short := _before_first_dot(key)) in keys:
            key, extension = short, member.name[len(short) + 1 :]
        if grouped.setdefault(key, {}).setdefault(extension.lower(), member) is not member:
            raise InputError(f"{path} has two members named {member.name!r}. Give each sample a name of its own.")
    return list(grouped.values())


def _keys_before_dots(found: list[Member]) -> set[str]:
    """Return the keys of samples whose members all have two suffixes, as 007.image.jpg and 007.caption.txt do."""
    dotted = [member.name for member in found if member.name.count(".") > 1]
    photos, others = set[str](), set[str]()
    for name in dotted:
        (photos if name.lower().endswith(PHOTO_SUFFIXES) else others).add(name.rpartition(".")[0])
    # Where photo.1.jpg has its photo.1.txt, the number is part of the key.
    return set() if photos & others else set(map(_before_first_dot, photos)) & set(map(_before_first_dot, others))


def _before_first_dot(path: str) -> str:
    folder, slash, name = path.rpartition("/")
    return folder + slash + name.partition(".")[0]


def members(path: Location, binary: BinaryIO, extensions: Collection[str] = ()) -> list[Member]:
    """Return a tar's files in order, with the content of those that have one of ``extensions``."""
    found, suffixes = [], tuple(f".{extension}" for extension in extensions)
    start = position = 0
    # What an extended header has said of the member that follows it.
    stated: dict[bytes, bytes] = {}
    has_ended, pax_header, pax_size = False, b"", 0
    try:
        while binary.seek(position) == position and len(header := binary.read(_BLOCK)) == _BLOCK:
            position += _BLOCK
            # Zeros end a tar, but another may have been joined on.
            if has_ended := header == _ZEROS:
                start = position
                continue
            # img2dataset puts an extended header, nearly always the same one, before every member.
            size, kind = pax_size if header == pax_header else _checked_size(header), header[156]
            if kind == _PAX_HEADER:
                pax_header, pax_size = header, size
                if b" path=" in (records := _content(binary, size)) or b" size=" in records:
                    stated.update(_PAX_RECORD.findall(records))
            elif kind == _LONG_NAME:
                stated[b"path"] = _content(binary, size).rstrip(b"\0")
            else:
                if b"size" in stated:
                    size = abs(int(stated[b"size"]))
                if kind in _FILE_TYPES:
                    name = member_name(spelling := (stated.get(b"path") or _name(header)).decode(errors="replace"))
                    content = _content(binary, size) if name.lower().endswith(suffixes) else None
                    found.append(Member(name, start, position, size, content, spelling))
                stated, start = {}, position + size + -size % _BLOCK
            position += size + -size % _BLOCK
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"{path} is not a readable tar: at byte {position - _BLOCK:,}, {error}. Get or write it again."
        ) from None
    if not has_ended:
        raise InputError(f"{path} is cut short, after {len(found):,} members. Get or write it again.")
    return found


def _checked_size(header: bytes) -> int:
    """Return the size of what follows a header, or raise a ValueError if the header's checksum is wrong."""
    # Adler-32's low half is 1 plus the sum of the bytes. The checksum's own field counts as eight spaces.
    field = header[148:156]
    total = (zlib.adler32(header) & 0xFFFF) - (zlib.adler32(field) & 0xFFFF) + 256
    try:
        if (total - int(field.rstrip(b"\0 "), 8)) % _ADLER_MODULUS == 0:
            # A size that is too large for octal digits is in binary.
            is_binary = header[124] == 0x80
            return int.from_bytes(header[125:136]) if is_binary else abs(int(header[124:136].rstrip(b"\0 ") or b"0", 8))
    except ValueError:
        pass
    raise ValueError("a member's header is damaged")


def _name(header: bytes) -> bytes:
    name = header[:100].partition(b"\0")[0]
    if header[345] and header[257:263] == b"ustar\0":
        return header[345:500].partition(b"\0")[0] + b"/" + name
    return name


def _content(binary: BinaryIO, size: int) -> bytes:
    if size > LINE_CHARACTERS:
        raise ValueError(f"a member of text is over the limit of {LINE_CHARACTERS:,} bytes")
    return binary.read(size)


def _photo(sample: dict[str, Member]) -> str:
    """Return the name of a sample's photo, or "" if it has none."""
    for extension in _PHOTO_EXTENSIONS:
        if extension in sample:
            return sample[extension].name
    return next((member.name for extension, member in sample.items() if extension.endswith(PHOTO_SUFFIXES)), "")
