"""One reader for each family of formats. ``choosing`` picks among them.

Which reader a file gets: by its suffix, and then by its content.
"""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import product
from pathlib import Path
from typing import BinaryIO

from ...errors import InputError
from ..image_names import PHOTO_SUFFIX, is_photo
from ..table import Piece
from ._delimited import SEPARATORS, Header, delimited_header, no_header, read_delimited, split_line
from ._folders import one_photo
from ._json import read_json
from ._lines import PHOTO, PLAIN, has_no_header, line_form, read_lines
from ._parquet import read_parquet
from .base import TextFile, Wanted

_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*[\[{"])')
_PHOTO_START = re.compile(rf"\s*\S+{PHOTO_SUFFIX}\b")
_UNREADABLE = {
    b"\x1f\x8b": "is compressed. Unpack it first",
    b"\xd0\xcf\x11\xe0": "is an old or password-protected Office file. Save it as .xlsx or as CSV",
    b"%PDF-": "is a PDF. Save the table as CSV",
}


def read_file(path: Path, wanted: Wanted) -> Iterator[Piece]:
    try:
        with path.open("rb") as file:
            # A pipe can be read only once.
            yield from _read(path, file if file.seekable() else io.BytesIO(file.read()), wanted)
    except OSError as error:
        cure = "URLs are never fetched: download it first" if re.match(r"https?:", str(path)) else "Check the path"
        raise InputError(f"Cannot read {path}: {error.strerror}. {cure}.") from None


def _read(path: Path, binary: BinaryIO, wanted: Wanted) -> Iterator[Piece]:
    start = binary.read(8)
    binary.seek(0)
    for signature, fault in _UNREADABLE.items():
        if start.startswith(signature):
            raise InputError(f"{path} {fault}.")
    if is_photo(path.name):
        yield one_photo(path)
    elif start.startswith(b"PK\x03\x04"):
        from ._excel import read_excel

        yield from read_excel(path, binary, wanted)
    elif start.startswith(b"PAR1"):
        yield from read_parquet(path, binary, wanted)
    else:
        with closing(TextFile(path, binary, wanted.encoding)) as file:
            yield from _read_text(file, wanted)


def _read_text(file: TextFile, wanted: Wanted) -> Iterator[Piece]:
    suffix = file.path.suffix.lower()
    if suffix in (".json", ".jsonl", ".ndjson") or _JSON_START.match(file.read(1000)):
        return read_json(file, wanted)
    head = file.head()
    filled = [line for line in head if line.strip()]
    form = line_form(head)
    if form and has_no_header(head, form):
        return read_lines(file, form, wanted)
    header = _implied_header(filled) or delimited_header(head, wanted)
    may_be_plain = suffix in (".txt", "") and not form and not all("\t" in line.strip() for line in filled)
    if header and (not may_be_plain or _beyond_doubt(header, head, wanted)):
        return read_delimited(file, header, wanted)
    if may_be_plain and not all(_PHOTO_START.match(line) for line in filled):
        return read_lines(file, PLAIN, wanted)
    raise no_header(file.path, filled[0] if filled else None)


def _implied_header(lines: Sequence[str]) -> Header | None:
    """For rows of a photo and its caption that have none."""
    for separator, names in product(SEPARATORS, (["image", "caption"], ["caption", "image"])):
        rows, at = [split_line(line, separator) for line in lines], names.index("image")
        if rows and len(rows[0]) == 2 and all(len(cells) > 1 and re.fullmatch(PHOTO, cells[at]) for cells in rows):
            return Header(0, names, list(names), separator)
    return None


def _beyond_doubt(header: Header, head: Sequence[str], wanted: Wanted) -> bool:
    """A plain caption such as "a dog, photo, outdoors" must not pass for a header."""
    roles = set(header.roles) - {None}
    if "caption" in header.names or len(roles) > 1 or roles & set(wanted.columns):
        return True
    if "image" in header.names and any(re.search(PHOTO, line[:1000]) for line in head[header.line :]):
        return True
    return not "".join(head[: header.line - 1]).strip() and (len(header.names) == 1 or "image" in header.names)
