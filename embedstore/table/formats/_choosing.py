"""The file formats that tables are read from, and the choice of a reader or a rewriter for a file.

A reader yields `Piece`s under the file's own column names. To add a binary format, write a module with a function
``read(path, binary, options)``, and add its line to ``_BINARY_FORMATS``. Any file that no line matches is read as text.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import product
from pathlib import Path

import pyarrow as pa

from ..._errors import InputError
from ..._io.urls import Location
from ...photos._names import PHOTO_SUFFIX, is_photo
from .._columns import OWN_COLUMNS, role_of
from .._files import compression_of, format_suffix, is_decompressed, open_input, temporary_copy
from .._shards import Shard, data_files
from .._table import Piece, column_argument
from . import _excel as excel
from . import _parquet as parquet
from . import _tar as tar
from ._base import ReadOptions, TextFile, no_header_error
from ._copying import RecordVerdicts
from ._delimited import SEPARATORS, Header, delimited_header, read_delimited, split_line
from ._folders import metadata_files, one_photo, read_folder, subfolder_columns
from ._json import read_json
from ._lines import CERTAIN_ID, NAME_FIRST, PHOTO, PLAIN, find_line_format, fits, has_no_header, read_lines

# A caption may start with a bracket too, as ["Untitled"] by a student does.
_JSON_START = re.compile(r'\s*(\{\s*"|\[(?!\[?"?[^"\n]*"?\]+ +\w)\s*[\[{"])')
_PHOTO_START = re.compile(rf"\s*\S+{PHOTO_SUFFIX}\b")
# A file with one of these suffixes is never plain captions, so a header that is not understood is reported.
_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".psv", ".xls", ".xlsx", ".html", ".htm", ".xml")
# A cell that is no tag and no phrase: a number, an id, a photo or a label.
_TABLE_CELL = re.compile(rf"\s*(?:[-+.\d]+|{PHOTO}|{CERTAIN_ID}|(?i:human|machine))\s*")
# A pattern for a file's first bytes, and the reader of such files.
_BINARY_FORMATS = {rb"PK\x03\x04|\xd0\xcf\x11\xe0": excel.read, rb"PAR1": parquet.read, tar.SIGNATURE: tar.read}
# A file that is named so is never text, so that a failed download is reported as one.
_BINARY_SUFFIXES = {".parquet": parquet.read, ".tar": tar.read}
_SIGNATURE_BYTES = 512
_UNREADABLE = {
    b"\xfd7zXZ": "is compressed with xz. Unpack it, or compress it with gzip or zstd",
    b"BZh91AY": "is compressed with bzip2. Unpack it, or compress it with gzip or zstd",
    b"version https://git-lfs": "is only Git's pointer to a large file. Get the file with `git lfs pull`",
    b"ARROW1": "is in Arrow's own format. Save it as Parquet",
    b"\xff\xff\xff\xff": "is in Arrow's own format, or damaged. Save it as Parquet",
    b"```": "starts with ```, as a block of Markdown does. Delete its first and last lines",
    b"%PDF-": "is a PDF. Save the table as CSV",
}


def read_path(path: Location, options: ReadOptions) -> Iterator[Piece]:
    """Yield the rows of a file, of a folder's metadata files, or of a folder of photos."""
    if not path.is_dir():
        yield from _read_file(path, options)
    elif files := metadata_files(path, names := data_files(path)):
        for file in files:
            for piece in _read_file(path / file, options):
                subfolder = file.rpartition("/")[0]
                yield piece._replace(subfolder=subfolder, archive="").with_columns(subfolder_columns(subfolder))
    else:
        yield from read_folder(path, names, options)


def copy_shard(shard: Shard, draft: Path, verdicts: RecordVerdicts) -> None:
    """Write a shard's kept records to ``draft``, in its own format and compression."""
    with pa.output_stream(draft, compression_of(shard.path), 1 << 20) as sink:
        if verdicts.origin.form == parquet.FORM if verdicts.origin else format_suffix(shard.name) == ".parquet":
            # The copy's own name keeps the split, and the partitions below the folder that the user named.
            lost = {
                key: value for key, value in shard.columns.items() if key != "split" and f"{key}=" not in shard.name
            }
            parquet.rewrite(shard.path, sink, verdicts, lost)
        else:
            sink.writelines(_rewritten(shard.path, verdicts))


def _rewritten(path: Location, verdicts: RecordVerdicts) -> Iterator[bytes]:
    with open_input(path) as binary:
        if not verdicts.origin:
            yield binary.read()
        elif verdicts.origin.rewrite:
            yield from verdicts.origin.rewrite(binary, verdicts)
        else:
            raise verdicts.refusal()


def _read_file(path: Location, options: ReadOptions) -> Iterator[Piece]:
    with open_input(path) as binary:
        start = binary.read(_SIGNATURE_BYTES)
        binary.seek(0)
        if fault := next((fault for signature, fault in _UNREADABLE.items() if start.startswith(signature)), None):
            raise InputError(f"{path} {fault}.")
        readers = (read for pattern, read in _BINARY_FORMATS.items() if re.match(pattern, start, re.DOTALL))
        if is_photo(path.name):
            yield one_photo(path)
        elif read := next(readers, _BINARY_SUFFIXES.get(format_suffix(path.name))):
            # Only a tar can be read from front to back.
            with temporary_copy(binary) if read is not tar.read and is_decompressed(binary) else binary as file:
                yield from read(path, file, options)
        else:
            with closing(TextFile(path, binary, options.encoding)) as text:
                yield from _read_text(text, options)


def _read_text(file: TextFile, options: ReadOptions) -> Iterator[Piece]:
    """Read text as the first that fits of JSON, a known format of lines, a delimited table and plain captions."""
    if file.suffix in (".json", ".jsonl", ".ndjson") or _JSON_START.match(file.read(1000)):
        return read_json(file, options)
    head = file.head()
    if options.key is not None:
        return read_delimited(file, header, options) if (header := delimited_header(head, options)) else iter([])
    filled = [line for line in head if line.strip()]
    line_format = find_line_format(head)
    if line_format and has_no_header(head, line_format, options.columns):
        return read_lines(file, line_format, options)
    header = _implied_header(filled, options.columns) or delimited_header(head, options)
    has_tabs = all("\t" in line.strip() for line in filled)
    may_be_plain = file.suffix not in _TABLE_SUFFIXES and not line_format and not has_tabs
    if header and (not may_be_plain or _heads_a_table(header, head, file, options)):
        return read_delimited(file, header, options)
    if not options.columns and fits(NAME_FIRST, filled) and " " in filled[0].partition("\t")[2].strip():
        return read_lines(file, NAME_FIRST, options)
    if may_be_plain and not all(_PHOTO_START.match(line) for line in filled):
        return read_lines(file, PLAIN, options)
    raise no_header_error(file.path, filled[0] if filled else None)


def _implied_header(lines: Sequence[str], named: Mapping[str, str]) -> Header | None:
    """Return a header for lines that have none, if each holds a photo or an id, and its caption."""
    for separator, names in product(SEPARATORS, (["image", "caption"], ["caption", "image"])):
        rows, at = [split_line(line, separator) for line in lines], names.index("image")
        # After a caption, a number may be a score. Before the name of a column, it is part of a header.
        may_be_id = not at and rows and not any(role_of(cell, named) for cell in rows[0])
        pattern = f"{PHOTO}|{CERTAIN_ID}" if may_be_id else PHOTO
        if rows and len(rows[0]) == 2 and all(len(cells) > 1 and re.fullmatch(pattern, cells[at]) for cells in rows):
            return Header(0, 0, names, list(names), separator)
    return None


def _heads_a_table(header: Header, head: Sequence[str], file: TextFile, options: ReadOptions) -> bool:
    """Return whether a line of a file such as a .txt is a header, and no list of tags such as "caption, meme, joke".

    Its words cannot tell, so the lines under it must: some column holds only numbers, photos or labels.
    """
    if not header.line or set(header.roles) & set(options.columns):
        return True
    rows = [cells for line in head[header.last :] if header.is_data(cells := split_line(line, header.separator))]
    whole = [cells for cells in rows if len(cells) == len(header.names)]
    is_grid, is_first = 2 * len(whole) > len(rows), not "".join(head[: header.line - 1]).strip()
    has_values = any(all(map(_TABLE_CELL.fullmatch, column)) for column in zip(*whole, strict=True))
    # Only a header at the top has no lines above it to lose, so one row under it is not enough for any other.
    if is_grid and has_values and (is_first or len(whole) > 1 or set(header.names) <= set(OWN_COLUMNS)):
        return True
    if not is_first or f"{header.separator} " in head[header.line - 1]:
        return False
    if set(header.names) <= set(OWN_COLUMNS) and ("caption" in header.names or is_grid):
        return True
    if is_grid and len(header.names) > 1:
        raise InputError(
            f"{file.path}, line {header.line}: {head[header.line - 1].strip()[:80]!r} may be a header or a caption. "
            f"If it is a header, name the captions' column with {column_argument('caption')}. If not, put a space "
            f"after each {header.separator!r} in it."
        )
    return False
