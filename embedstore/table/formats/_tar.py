"""WebDataset tars, in which a sample is the members that share a name, such as 007.jpg, 007.txt and 007.json.

Only the headers and the members that hold text are read. The headers are parsed here, because `tarfile` takes many
times as long over them, and a shard has tens of thousands.
"""

import json
import posixpath
import re
import tarfile
import zlib
from collections.abc import Collection, Iterator
from functools import partial
from itertools import compress
from typing import BinaryIO, NamedTuple

from ..._errors import InputError, more, warn
from ..._io.urls import Location
from ...photos._names import PHOTO_SUFFIXES, member_name
from .._table import Origin, Piece, column_argument
from ._base import LINE_CHARACTERS, ReadOptions, RecordVerdicts, numbered_batches
from ._folders import CAPTION_EXTENSIONS, samples_piece, text_extensions

# The mark in a first header, or the zeros of a tar without members.
SIGNATURE = rb"(?s).{257}ustar(\0|  \0)|\0{512}"
_BLOCK, _COPY_BYTES = 512, 1 << 20
_MOST_LINKS, _FEW_SAMPLES = 8, 100
_ADLER_MODULUS = 65521
_ZEROS = bytes(_BLOCK)
_FILE_TYPES, _LINK_TYPES = b"0\x007", b"12"
_PAX_HEADER, _SYMBOLIC_LINK = b"x2"
# GNU tar's headers for a long name, by the key under which an extended header would state it.
_LONG_NAMES = {ord("L"): b"path", ord("K"): b"linkpath"}
_PAX_RECORD = re.compile(rb"^\d+ (path|linkpath|size)=(.*)$", re.MULTILINE)
_PHOTO_EXTENSIONS = tuple(suffix[1:] for suffix in PHOTO_SUFFIXES)
# Hidden files, such as macOS adds, a NAS's thumbnails, and notes on the data set.
_NO_SAMPLE = re.compile(r"(?:^|/)(?:\.[^/]*|@eaDir/.*|(?:README|LICENSE)(?:\.(?:txt|md|rst))?)$")
# The member that `predict` adds to each sample.
_OUR_EXTENSION = "verdict.json"


class Member(NamedTuple):
    """A file in a tar. Its headers begin at ``start``, and its ``size`` bytes at ``offset``.

    A link has the offset and the size of the file that it leads to.
    """

    name: str
    start: int
    offset: int
    size: int
    # The bytes, if they were asked for.
    content: bytes | None
    # The name as the tar spells it, such as ./007.jpg.
    spelling: str
    # Where the next member's headers begin.
    end: int
    # For a hard or symbolic link, the name that it leads to.
    link: str

    def read(self, binary: BinaryIO) -> bytes:
        binary.seek(self.offset)
        return binary.read(self.size)


def read(path: Location, binary: BinaryIO, options: ReadOptions) -> Iterator[Piece]:
    """Yield a row for each sample."""
    extensions = text_extensions(options)
    # The JSON members are passed over if the caption is all that is needed, and every sample has it in a text member.
    text_only = options.only is not None and set(options.only) <= {"image", "caption"} and not options.columns
    found = _samples(path, binary, extensions if text_only else [*extensions, "json"])
    if text_only and any("json" in sample and sample.keys().isdisjoint(CAPTION_EXTENSIONS) for sample in found):
        found = _samples(path, binary, [*extensions, "json"])
    photos = [_photo_extension(sample, options.columns.get("image", "").lower()) for sample in found]
    kinds = set[str]().union(*found)
    # The captions have a usual extension, or else the only one such as caption.txt.
    longer = [kind for kind in kinds if kind.endswith(".txt")]
    captions = next((kind for kind in CAPTION_EXTENSIONS if kind in kinds), longer[0] if len(longer) == 1 else None)
    has_photos = any(photos)
    if found and not has_photos and not any(m.content is not None for sample in found for m in sample.values()):
        raise InputError(f"{path} is no WebDataset tar: it holds no photo, .txt or .json. Unpack it, and name a table.")
    if captions and has_photos and not any(captions in sample for sample in compress(found, photos)):
        raise InputError(
            f"{path} is no WebDataset tar: none of its .{captions} members has a photo of the same name. Unpack it, or "
            "give its captions as a table and the tar as `images`."
        )
    used = {*extensions, captions, "tags", "cls", "json", _OUR_EXTENSION}
    # A user who has chosen among the photos knows of the others.
    used |= {kind for kind in kinds if "image" in options.columns and f".{kind}".endswith(PHOTO_SUFFIXES)}
    _warn_of_unused(path, found, photos, used)
    origin = Origin(str(path), "WebDataset tar", "sample", partial(_rewrite, found) if options.for_copying else None)
    for lines, batch in numbered_batches(enumerate(zip(found, photos, strict=True), 1), options.chunk_size):
        images = [sample[photo].name if photo else "" for sample, photo in batch] if has_photos else None
        files = [{kind: (m.name, m.content) for kind, m in each.items() if m.content is not None} for each, _ in batch]
        piece = samples_piece(images, files, captions, lines, origin, options)
        yield piece._replace(archive=path.name if has_photos else "")


def _rewrite(found: list[dict[str, Member]], binary: BinaryIO, verdicts: RecordVerdicts) -> Iterator[bytes]:
    """Yield the tar without the members of dropped samples. Nothing is unpacked, so a member's name is only a name."""
    kept = list(verdicts.select(enumerate(found, 1)))
    staying = {member.start for sample, _ in kept for member in sample.values()}
    dropped = [member for sample in found for member in sample.values() if member.start not in staying]
    # Each edit replaces a range of the tar's bytes: by other bytes, or by the file that a link leads to.
    edits: list[tuple[int, int, bytes | Member]] = [(member.start, member.end, b"") for member in dropped]
    lost = {member.offset for member in dropped}
    for sample, cells in kept:
        edits += [(each.start, each.end, each) for each in sample.values() if each.link and each.offset in lost]
        if cells and not verdicts.is_filtered:
            extension, last = max(sample.items(), key=lambda item: item[1].start)
            header = tarfile.TarInfo(f"{last.spelling[: -len(extension) or None].removesuffix('.')}.{_OUR_EXTENSION}")
            start, end = (old.start, old.end) if (old := sample.get(_OUR_EXTENSION)) else (last.end, last.end)
            edits.append((start, end, _file(header, json.dumps(cells).encode())))
    position = 0
    for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
        if start > position:
            binary.seek(position)
            yield from (binary.read(min(_COPY_BYTES, start - at)) for at in range(position, start, _COPY_BYTES))
        if isinstance(new, Member):
            binary.seek(new.end - _BLOCK)
            header = tarfile.TarInfo.frombuf(binary.read(_BLOCK), "utf-8", "surrogateescape")
            new = _file(header.replace(name=new.spelling, linkname=""), new.read(binary))
        yield new
        position = end
    binary.seek(position)
    yield from iter(partial(binary.read, _COPY_BYTES), b"")


def _file(header: tarfile.TarInfo, content: bytes) -> bytes:
    header.type, header.size = tarfile.REGTYPE, len(content)
    return header.tobuf() + content + bytes(-len(content) % _BLOCK)


def _photo_extension(sample: dict[str, Member], named: str) -> str:
    """Return the extension of a sample's photo: the ``named`` one, a plain one, or the first by the alphabet, or ""."""
    if named.endswith(PHOTO_SUFFIXES) or named in _PHOTO_EXTENSIONS:
        return named if named in sample else ""
    for extension in _PHOTO_EXTENSIONS:
        if extension in sample:
            return extension
    return min((extension for extension in sample if extension.endswith(PHOTO_SUFFIXES)), default="")


def _warn_of_unused(
    path: Location, found: list[dict[str, Member]], photos: list[str], used: Collection[object]
) -> None:
    """Warn of members that are neither their sample's photo nor of a kind that is ``used``."""
    pairs = zip(found, photos, strict=True)
    if unused := [(kind, m) for each, photo in pairs for kind, m in each.items() if kind != photo and kind not in used]:
        what = f"{path}: {unused[0][1].name!r}{more(len(unused), 'like it')}"
        # Where this is a large data set's layout, all shards give the same words, so they are shown once.
        if len(unused) >= len(found) > _FEW_SAMPLES:
            what = f"{path.parent}: each sample's .{unused[0][0]}"
        warn(
            f"{what} is not used as a photo or a caption. To choose such members, give their extension with "
            f"{column_argument('image')} or {column_argument('caption')}."
        )


def _samples(path: Location, binary: BinaryIO, extensions: Collection[str]) -> list[dict[str, Member]]:
    """Return each sample's members by their extension, with the content of those that have one of ``extensions``.

    The samples are in the order of their first members. A sample's members need not be neighbours.
    """
    found = [member for member in members(path, binary, extensions) if not _NO_SAMPLE.search(member.name)]
    stems = [each.name.rpartition(".")[0] if "." in each.name.rpartition("/")[2] else each.name for each in found]
    keys, grouped = _sample_keys(found, stems), dict[str, dict[str, Member]]()
    for member, stem in zip(found, stems, strict=True):
        key = keys.get(stem, stem)
        if grouped.setdefault(key, {}).setdefault(member.name[len(key) + 1 :].lower(), member) is not member:
            raise InputError(f"{path} has two members named {member.name!r}. Give each sample a name of its own.")
    return list(grouped.values())


def _sample_keys(found: list[Member], stems: list[str]) -> dict[str, str]:
    """Map each stem with a dot, such as 007.depth, to the key of the sample that it is part of, such as 007."""
    if not (dotted := {stem for stem in stems if "." in stem and "." in stem.rpartition("/")[2]}):
        return {}
    photos, others = set[str](), set[str]()
    for member, stem in zip(found, stems, strict=True):
        (photos if member.name.lower().endswith(PHOTO_SUFFIXES) else others).add(stem)
    # A photo with a text of its own, as harbour.v2.jpg has harbour.v2.txt, is a sample whatever else there is.
    whole = photos & others
    keys = whole | (photos | others) - dotted
    # In 007.image.jpg and 007.caption.txt, only the pair shows where the key ends.
    keys |= {_prefixes(stem)[-1] for stem in photos - whole} & {_prefixes(stem)[-1] for stem in others - whole}
    return {stem: next((key for key in _prefixes(stem) if key in keys), stem) for stem in dotted}


def _prefixes(stem: str) -> list[str]:
    """Return a stem, and each part of it that ends before a dot in its last name, the longest first."""
    return [stem, *(stem[:at] for at in range(len(stem) - 1, stem.rfind("/"), -1) if stem[at] == ".")]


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
                if b"path=" in (records := _content(binary, size)) or b" size=" in records:
                    stated.update(_PAX_RECORD.findall(records))
            elif kind in _LONG_NAMES:
                stated[_LONG_NAMES[kind]] = _content(binary, size).rstrip(b"\0")
            else:
                if b"size" in stated:
                    size = abs(int(stated[b"size"]))
                end = position + size + -size % _BLOCK
                if kind in _FILE_TYPES or kind in _LINK_TYPES:
                    name = member_name(spelling := (stated.get(b"path") or _name(header)).decode(errors="replace"))
                    content = _content(binary, size) if name.lower().endswith(suffixes) else None
                    link = ""
                    if kind in _LINK_TYPES:
                        link = (stated.get(b"linkpath") or header[157:257].partition(b"\0")[0]).decode(errors="replace")
                        folder = posixpath.dirname(name) if kind == _SYMBOLIC_LINK else ""
                        link = member_name(posixpath.normpath(posixpath.join(folder, link)))
                    found.append(Member(name, start, position, size, content, spelling, end, link))
                stated, start = {}, end
            position += size + -size % _BLOCK
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"{path} is not a readable tar: at byte {position - _BLOCK:,}, {error}. Get it again."
        ) from None
    if not has_ended:
        raise InputError(f"{path} is cut short, after {len(found):,} members. Get or write it again.")
    return list(_with_links_followed(path, binary, found)) if any(member.link for member in found) else found


def _with_links_followed(path: Location, binary: BinaryIO, found: list[Member]) -> Iterator[Member]:
    """Yield the members, each link with the bytes of its file."""
    by_name = {member.name: member for member in found}
    for member in found:
        file = member
        for _ in range(_MOST_LINKS):
            file = by_name.get(file.link, file)
        if file.link:
            warn(f"{path}: {member.name!r} is left out, as it links to no file in the tar.")
        else:
            content = None if member.content is None else file.content or file.read(binary)
            yield member._replace(offset=file.offset, size=file.size, content=content)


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
