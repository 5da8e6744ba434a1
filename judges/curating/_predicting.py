"""The ``predict`` command: each source's rows are judged, and go with their verdicts to one file or to a folder."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import pandas as pd

from embedstore import InputError
from embedstore._io.urls import locate
from embedstore.table._shards import Shard
from embedstore.table.formats._base import ReadOptions
from embedstore.text._surrogates import without_surrogates

from ..saved._decisions import REASONS, declined_note
from ..saved._judge import load
from ..training._arguments import checked_output
from ._folder import OutputFolder, output_folder
from ._judging import KEPT, Judging, absolute_folders, find_sources
from ._one_file import OutputFile
from ._workers import Workers, skipped_note

_CAVEAT = "Using a shipped judge: it is for English captions, and its verdict is no evidence against a person."


def predict(
    data: Sequence[str],
    *,
    texts: Sequence[str],
    image: str | None,
    judge: str | None,
    images: Sequence[str],
    output: str | None,
    device: str,
    scheduler: str | None,
    on_error: str,
    columns: Mapping[str, str],
    encoding: str | None,
    **options: Any,
) -> None:
    """Write the rows of ``data``, or ``texts``, with their verdicts. ``options`` are the other fields of `Judging`."""
    if bool(data) == bool(texts or image is not None):
        raise InputError("Give either a table or a store, or `texts` (with `image` if the judge needs it).")
    if columns and not data:
        raise InputError(f'`columns={{"{min(columns)}": ...}}` names a column of a table, not of `texts`. Drop it.')
    sources = find_sources(data or _as_rows(texts, image), columns)
    shards = [source for source in sources if isinstance(source, Shard)]
    judging = Judging(load(judge, device=device), absolute_folders(images), ReadOptions(encoding, columns), **options)
    if not data and image is None and "image" in judging.judge.columns:
        raise InputError(f"This judge looks at the photo too ({judging.judge.feature}). Give it with `image`.")

    if judge is None or judging.judge.declines:
        print(_CAVEAT, file=sys.stderr)

    to_folder = output is not None and _is_folder(output, expands=len(shards) > len(data))
    workers = Workers(sources, scheduler, on_error, processes=to_folder and not judging.judge.runs_models)
    sink: AbstractContextManager[OutputFolder | OutputFile]
    if output is not None and to_folder:
        sink = output_folder(output, judging, shards, data)
    else:
        inputs = [*data, *(shard.path for shard in shards), judge, image]
        sink = nullcontext(
            OutputFile(None if output in (None, "-") else checked_output(output, inputs), judging, sources)
        )
    with sink as out:
        counts = out.finish(result for _, result in workers.each_source(out.write, sources, writes=True))

    reasons = np.array([counts[reason] for reason in REASONS])
    if judging.keep:
        print(f"Kept {counts[KEPT]:,} of {sum(reasons):,} captions. Declined ones are kept.", file=sys.stderr)
    for note in filter(None, [declined_note(reasons), workers.skipped and skipped_note(workers.skipped)]):
        print(f"Warning: {note}", file=sys.stderr)


def _as_rows(texts: Sequence[str], image: str | None) -> pd.DataFrame:
    photo = {} if image is None else {"image": os.path.expanduser(image)}
    return pd.DataFrame({**photo, "caption": [without_surrogates(text) for text in texts or [""]]})


def _is_folder(output: str, expands: bool) -> bool:
    """Whether ``output`` names a folder. A new name without a suffix does if an input ``expands`` to several shards."""
    path = locate(output)
    is_new_name = output != "-" and not path.suffix and not path.is_file()
    return output.endswith(("/", os.sep)) or path.is_dir() or (expands and is_new_name)
