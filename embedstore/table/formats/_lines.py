"""Text with one caption to a line and no quoting: Flickr's files, Conceptual Captions, ids and plain lines."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from ..._errors import InputError
from ...photos._names import PHOTO_SUFFIX
from .._columns import role_of
from .._table import Piece
from ._base import ReadOptions, TextFile, numbered_batches
from ._copying import RecordVerdicts

PHOTO = rf"(?i:https?://\S+|[^\t]*[^\t ]{PHOTO_SUFFIX})"
# A word with a digit in it. Before a tab, that is an id.
_ID = r'(?=[^\s,;]*\d)[^\s,;"]+'
# Before a space it takes more, because captions start with "2", "1950s", "4x4", "10000" and "1920x1080".
CERTAIN_ID = (
    rf"(?:[^\s,;]+{PHOTO_SUFFIX}|(?=[\w/-]*(?:\d{{3}}|_\d))[\w/-]{{0,99}}(?:_|(?<=[a-z])/)[\w-]*"
    r"|0\d{3,}|\d{5,}(?<!000)|[A-Za-z]{2,}-?\d{5,}|(?=[a-f-]*\d)(?=[\d-]*[a-f])[\da-f-]{10,})"
)
_KAGGLE_HEADER = re.compile(r"image_name\| ?comment_number\| ?comment\s*", re.IGNORECASE)
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')


class LineFormat(NamedTuple):
    """A layout of lines. The pattern's groups are the columns, and the example is for error messages."""

    name: str
    pattern: re.Pattern[str]
    example: str


# The published Flickr files have spaces for some of their tabs, and one line that lacks its second bar.
_TOKENS = LineFormat(
    "Flickr tokens",
    re.compile(rf" *(?P<image>[^\s#]+\.\w+|{CERTAIN_ID})(?:#[a-z]+)?#\d+(?:\s+|$)(?P<caption>.*?)\t*"),
    "NAME.jpg#0 CAPTION",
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
    "images and captions", re.compile(rf"(?P<image>{PHOTO}|{_ID}) *\t(?P<caption>[^\t]*)\t*"), "IMAGE, a tab, CAPTION"
)
_ID_FIRST = LineFormat(
    "ids and captions",
    re.compile(rf"(?P<image>{CERTAIN_ID}|{_ID})(?:\s+|$)(?P<caption>[^\t]*)"),
    "ID, a space, CAPTION",
)
# Any two cells, of which the first is one word. It is tried only where there is no header.
NAME_FIRST = LineFormat(
    "ids and captions", re.compile(r'(?P<image>[^\s"]+) *\t(?P<caption>[^\t]*)\t*'), "ID, a tab, CAPTION"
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
    has_ids = 2 * sum(bool(re.match(rf"{CERTAIN_ID}[ \xa0]", line)) for line in lines) > len(lines)
    return _ID_FIRST if has_ids and fits(_ID_FIRST, lines) else None


def fits(line_format: LineFormat, lines: Sequence[str]) -> bool:
    """Return whether there are lines, and all of them have a format."""
    return bool(lines) and all(line_format.pattern.fullmatch(line.rstrip("\r\n")) for line in lines)


def has_no_header(head: Sequence[str], line_format: LineFormat, named: Mapping[str, str]) -> bool:
    """Return whether the format holds from the first line on."""
    first = next(line.rstrip("\r\n") for line in head if line.strip())
    match = line_format.pattern.fullmatch(first)
    # A column's name may have a digit too, as in flickr30k_id.
    return line_format is _KAGGLE or (match is not None and role_of(match["caption"], named) != "caption")


def read_lines(file: TextFile, line_format: LineFormat, options: ReadOptions) -> Iterator[Piece]:
    for lines, batch in numbered_batches(_records(file, line_format), options.chunk_size):
        rows = pd.DataFrame(batch, dtype=str)
        names = sorted(rows, key=lambda name: (name != "image", name))
        yield Piece(rows[names], lines, file.origin(line_format.name, rewrite=rewrite_lines))


def rewrite_lines(file: TextFile, verdicts: RecordVerdicts) -> Iterator[str]:
    """Yield all lines but those of the records that are left out."""
    if not verdicts.is_filtered:
        raise verdicts.refusal("has no place for a verdict. Pass `keep` to filter it, or")
    return (line for line, _ in verdicts._replace(keeps_unlisted=True).select(enumerate(file.lines(), 1)))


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
