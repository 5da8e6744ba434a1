"""The file formats that tables are read from, and the choice of a reader or a rewriter for a file.

A reader yields `Piece`s under the file's own column names. To add a binary format, write a module with a function
``read(path, binary, options)``, and add its line to ``_BINARY_FORMATS``. Any file that no line matches is read as text.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from ..._errors import InputError
from ..._io.urls import Location
from ...photos._names import is_photo
from .._files import compression_of, first_bytes, format_suffix, open_input
from .._shards import Shard
from .._table import Origin, Piece
from . import _parquet as parquet
from . import _tar as tar
from ._base import ReadOptions, RecordVerdicts, TextFile
from ._spreadsheets import read_workbook
from ._text import read_text

# A pattern for a file's first bytes, and the reader of such files.
_BINARY_FORMATS = {rb"PK\x03\x04|\xd0\xcf\x11\xe0": read_workbook, rb"PAR1": parquet.read, tar.SIGNATURE: tar.read}
# A file that is named so is never text, so that a failed download is reported as one.
_BINARY_SUFFIXES = {".parquet": parquet.read, ".tar": tar.read}
_UNREADABLE = {
    rb"\xfd7zXZ|BZh\d1AY": "is compressed with xz or bzip2. Unpack it, or compress it with gzip or zstd",
    rb"version https://git-lfs": "is only Git's pointer to a large file. Get the file with `git lfs pull`",
    rb"ARROW1|\xff{4}": "is in Arrow's own format, or damaged. Save it as Parquet",
    rb"```": "starts with ```, as a block of Markdown does. Delete its first and last lines",
    rb"%PDF-": "is a PDF. Save the table as CSV",
}


def read_file(path: Location, options: ReadOptions) -> Iterator[Piece]:
    with open_input(path) as binary:
        start = first_bytes(binary)
        if fault := next((fault for pattern, fault in _UNREADABLE.items() if re.match(pattern, start)), None):
            raise InputError(f"{path} {fault}.")
        readers = (read for pattern, read in _BINARY_FORMATS.items() if re.match(pattern, start))
        if is_photo(path.name):
            yield Piece(pd.DataFrame({"image": [path.name]}), np.array([1]), Origin(str(path), "a photo", "photo"))
        elif read := next(readers, _BINARY_SUFFIXES.get(format_suffix(path.name))):
            yield from read(path, binary, options)
        else:
            with TextFile(path, binary, options.encoding) as text:
                yield from read_text(text, options)


def copy_shard(shard: Shard, draft: Path, verdicts: RecordVerdicts) -> None:
    """Write a shard's kept records to ``draft``, in its own format and compression."""
    is_parquet = verdicts.origin.form == parquet.FORM if verdicts.origin else format_suffix(shard.name) == ".parquet"
    with shard.path.open("rb") as raw, pa.output_stream(draft, compression_of(raw), 1 << 20) as sink:
        if is_parquet:
            # The copy's own name keeps the split, and the partitions below the folder that the user named.
            lost = {key: cell for key, cell in shard.columns.items() if key != "split" and f"{key}=" not in shard.name}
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
