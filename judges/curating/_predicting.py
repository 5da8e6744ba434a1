"""``predict``: each source's rows are judged, and go with their verdicts to one file, a folder or a DataFrame."""

import os
import sys
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from embedstore import InputError
from embedstore._errors import DataWarning
from embedstore._io.urls import locate
from embedstore.photos._photos import Folders
from embedstore.table._shards import Shard
from embedstore.table.formats._base import ReadOptions
from embedstore.text._surrogates import without_surrogates

from ..saved._decisions import REASONS, declined_note
from ..saved._judge import SavedJudge, load
from ..training._arguments import checked_output
from ._contrast import DRIFTED, FOREIGN, Contrast, learn_contrast
from ._deciding import Deciding
from ._folder import OutputFolder, output_folder, shards_outside
from ._judging import Judging, absolute_folders, find_sources, listed
from ._one_file import OutputFile
from ._reference import read_reference
from ._workers import Workers

_CAVEAT = "Using a shipped judge: it is for English captions, and its verdict is no evidence against a person."


def predict(
    data: Any = (),
    *,
    texts: Sequence[str] = (),
    image: str | None = None,
    judge: SavedJudge | str | os.PathLike[str] = "fast",
    output: str | os.PathLike[str] | None = None,
    keep: str | int | None = None,
    declined: str | None = None,
    reference: Any = None,
    overwrite: bool = False,
    prior: float | None = None,
    max_fpr: float | None = None,
    explain: bool = False,
    images: Folders = None,
    columns: Mapping[str, str] | None = None,
    machine_label: str | int | None = None,
    encoding: str | None = None,
    on_error: str = "stop",
    scheduler: str | None = None,
    device: str = "auto",
    progress: bool = True,
) -> pd.DataFrame | None:
    """Add a judge's verdicts to the rows of a data set, and keep all of them or those of one class.

    Parameters
    ----------
    data : path, list of paths, DataFrame or Store
        Files, folders of shards or globs, in any format that :func:`embedstore.read_table` reads; or one store.
    texts, image : list of str, and path
        Captions in place of ``data``, and their photo if the judge looks at one.
    output : path, optional
        A CSV or Parquet file, ``"-"`` for standard output, or a folder such as ``"clean/"``. A folder gets each shard
        in its own format, and the same call resumes it.
    keep : str, optional
        Keep only the rows with this prediction.
    declined : {"keep", "drop"}, optional
        What becomes of rows without a verdict. By default they stay, unless ``keep`` is a class other than human.
    reference : path, DataFrame or Store, optional
        As in :func:`audit`. It sets the threshold, and from one without labels the judge learns the data's machines.
    overwrite : bool, default False
        Replace filtered output that was made from another input, judge or options.
    prior, max_fpr : float, optional
        As in :meth:`SavedJudge.predict`. ``max_fpr`` is 0.01 with a reference, or if a shipped judge keeps ``human``.
    explain : bool, default False
        Add the words that moved each verdict most.
    judge, images, columns, machine_label, encoding, on_error, scheduler, device
        As in :func:`audit`, but any judge will do.
    progress : bool, default True
        Show a bar on a terminal, and end by saying what was written, kept and probably caught.

    Returns
    -------
    DataFrame or None
        The rows with their verdicts, if there is no ``output``.

    Examples
    --------
    >>> import pandas as pd, judges
    >>> pd.DataFrame({"caption": ["Grandma guards the last slice of pie."]}).to_parquet("part-0.parquet")
    >>> judges.predict("part-*.parquet", output="clean/", keep="human", progress=False)
    >>> pd.read_parquet("clean")["prediction"].tolist()
    ['human']
    """
    data, named = listed(data), {role: name for role, name in (columns or {}).items() if role != "label"}
    if bool(data) == bool((texts := listed(texts)) or image is not None):
        raise InputError("Give either a table or a store, or `texts` (with `image` if the judge needs it).")
    if named and not data:
        raise InputError(f'`columns={{"{min(named)}": ...}}` names a column of a table, not of `texts`. Drop it.')
    sources = find_sources(data or _as_rows(texts, image), named)
    shards = [source for source in sources if isinstance(source, Shard)]
    paths = [each for each in (*data, *listed(reference), judge, image) if isinstance(each, str | os.PathLike)]
    judge = judge if isinstance(judge, SavedJudge) else load(judge, device=device)
    if not data and image is None and "image" in judge.columns:
        raise InputError(f"This judge looks at the photo too ({judge.feature}). Give it with `image`.")
    judging = Judging(judge, absolute_folders(images), ReadOptions(encoding, named))

    known = None if reference is None else read_reference(reference, judging, columns or {}, machine_label)
    deciding = Deciding(judging, known, None if keep is None else str(keep), declined, prior, max_fpr, explain)
    if judge.declines and progress:
        print(_CAVEAT, file=sys.stderr)

    is_path = isinstance(output, os.PathLike)  # which cannot end in a slash
    opened: AbstractContextManager[OutputFolder | OutputFile]
    if to_folder := output is not None and _is_folder(os.fspath(output), expands=len(shards) > len(data) or is_path):
        sources = shards = shards_outside(locate(output or ""), shards, data)
        opened = output_folder(locate(output or "").absolute(), deciding.digest, shards, data, overwrite)
    else:
        path = checked_output(output, [*paths, *(each.path for each in shards)]) if output and output != "-" else None
        opened = nullcontext(OutputFile(path, sources, output is None, overwrite or not deciding.is_filter))
    workers, counts = Workers(sources, scheduler, on_error, not judge.runs_models, progress), Counter[str]()
    with opened as sink:
        if known and not known.is_positive.any():
            deciding = _with_contrast(deciding, sink.remembered(partial(learn_contrast, known, judging, workers)))
        # One file is written by this process alone, and the rows would only have to be sent back to it.
        workers.processes &= to_folder
        for _, (own, written) in workers.each_source(partial(sink.write, deciding), sources, writes=True):
            counts.update(own)
            sink.add(written)
        rows = sink.finish(deciding.schema.names)

    for note in filter(None, [declined_note(np.array([counts[reason] for reason in REASONS])), workers.skipped_note()]):
        warnings.warn(note, DataWarning, stacklevel=2)
    for line in filter(None, [sink.summary(), deciding.is_filter and deciding.summary(counts)] if progress else []):
        print(line, file=sys.stderr)
    return rows


def _with_contrast(deciding: Deciding, state: Mapping[str, Any]) -> Deciding:
    """Add what was learned from a reference of people alone. With too few rows, that sets the threshold and no more."""
    if not state:
        return deciding
    contrast = Contrast(state)
    if contrast.is_foreign:
        raise InputError(f"{FOREIGN}, so it cannot say which to drop. Give one from the same source, or drop it.")
    if contrast.has_drifted:
        warnings.warn(f"{DRIFTED}. One from the same crawl would catch more.", DataWarning, stacklevel=3)
    return replace(deciding, judging=replace(deciding.judging, contrast=contrast))


def _as_rows(texts: Sequence[str], image: str | None) -> pd.DataFrame:
    photo = {} if image is None else {"image": os.path.expanduser(image)}
    return pd.DataFrame({**photo, "caption": [without_surrogates(text) for text in texts or [""]]})


def _is_folder(output: str, expands: bool) -> bool:
    """Whether ``output`` names a folder. A new name without a suffix does if an input ``expands`` to several shards."""
    path = locate(output)
    is_new_name = output != "-" and not path.suffix and not path.is_file()
    return output.endswith(("/", os.sep)) or path.is_dir() or (expands and is_new_name)
