"""Text with one caption to a line and no quoting: Flickr's files, Conceptual Captions, and plain lines."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from ...errors import InputError
from ..image_names import PHOTO_SUFFIX
from ..table import Piece
from .base import ReadOptions, TextFile, numbered_batches

PHOTO = rf"(?i:https?://\S+|[^\t]*[^\t ]{PHOTO_SUFFIX})"
_KAGGLE_HEADER = re.compile(r"image_name\| ?comment_number\| ?comment\s*", re.IGNORECASE)
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')


class LineFormat(NamedTuple):
    """A layout of lines. The pattern's groups are the columns, and the example is for error messages."""

    name: str
    pattern: re.Pattern[str]
    example: str


# The published Flickr files have spaces for some of their tabs, and one line that lacks its second bar.
_TOKENS = LineFormat(
    "Flickr tokens", re.compile(r" *(?P<image>[^\s#]+\.\w+)#\d+(?:[ \t]+|$)(?P<caption>.*)"), "NAME.jpg#0 CAPTION"
)
_KAGGLE = LineFormat(
    "Kaggle's Flickr30k",
    re.compile(r"(?P<image>[^|]+\.\w+) *\| *(?P<comment_number>[^| ]*)(?: *\| ?| +)(?P<caption>.*)"),
    "NAME.jpg|0|CAPTION",
)
_CAPTION_FIRST = LineFormat(
    "captions and images", re.compile(rf"(?P<caption>[^\t]*)\t *+(?P<image>{PHOTO})\s*"), "CAPTION, a tab, IMAGE"
)
_IMAGE_FIRST = LineFormat(
    "images and captions", re.compile(rf"(?P<image>{PHOTO}|\d+) *\t(?P<caption>[^\t]*)\t*"), "IMAGE, a tab, CAPTION"
)
PLAIN = LineFormat("one caption to a line", re.compile(r"(?P<caption>.*)"), "CAPTION")


def find_line_format(head: Sequence[str]) -> LineFormat | None:
    """Return the format that most of a file's first lines have, or None. A line that breaks it is refused later."""
    lines = [line.rstrip("\r\n") for line in head if line.strip()]
    if lines and _KAGGLE_HEADER.fullmatch(lines[0]):
        return _KAGGLE
    for line_format in (_TOKENS, _CAPTION_FIRST, _IMAGE_FIRST):
        if 2 * sum(bool(line_format.pattern.fullmatch(line)) for line in lines) > len(lines):
            return line_format
    return None


def has_no_header(head: Sequence[str], line_format: LineFormat) -> bool:
    """Return whether the format holds from the first line on."""
    first = next(line.rstrip("\r\n") for line in head if line.strip())
    return line_format is _KAGGLE or bool(line_format.pattern.fullmatch(first))


def read_lines(file: TextFile, line_format: LineFormat, options: ReadOptions) -> Iterator[Piece]:
    for lines, records in numbered_batches(_records(file, line_format), options.chunk_size):
        rows = pd.DataFrame(records, dtype=str)
        yield Piece(rows[sorted(rows, key=lambda name: (name != "image", name))], lines, file.origin(line_format.name))


def _records(file: TextFile, line_format: LineFormat) -> Iterator[tuple[int, dict[str, str]]]:
    for number, line in file.filled_lines():
        if match := line_format.pattern.fullmatch(line):
            record = match.groupdict()
            yield number, record if line_format is PLAIN else record | {"caption": _unquoted(record["caption"])}
        elif line.strip("| ") and not _KAGGLE_HEADER.fullmatch(line):
            raise InputError(
                f"{file.path}, line {number}: {line[:80]!r} is not like the other lines ({line_format.example}). "
                "Correct or delete it."
            )


def _unquoted(caption: str) -> str:
    """Remove the quotes that a spreadsheet puts around a cell with a separator or a quote. Keep any others."""
    quoted = _QUOTED.fullmatch(caption)
    return quoted[1].replace('""', '"') if quoted and re.search(r'["|,]', quoted[1]) else caption
