"""``predict``: each source's rows are judged, and go with their verdicts to one file, a folder or a DataFrame."""

import os
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from embedstore import InputError
from embedstore._errors import warn
from embedstore._io.urls import locate
from embedstore.photos._photos import Folders
from embedstore.table._reading import as_list
from embedstore.table._shards import Shard
from embedstore.table.formats._base import ReadOptions
from embedstore.text._surrogates import without_surrogates

from ..saved._decisions import REASONS, declined_note
from ..saved._judge import SavedJudge, load
from ..training._arguments import checked_output
from ._deciding import Deciding
from ._judging import Judging, find_sources, listed, paths_of
from ._outputs import OutputFile, OutputFolder
from ._reference import learn_contrast, read_reference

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
    data, texts = listed(data), as_list(texts)
    named = {role: name for role, name in (columns or {}).items() if role != "label"}
    if bool(data) == bool(texts or image is not None) or (named and not data):
        raise InputError("Give either a table or a store, with any `columns`; or else `texts`, with any `image`.")
    captions = [without_surrogates(text) if isinstance(text, str) else text for text in texts or [""]]
    photo = {} if image is None else {"image": os.path.expanduser(image)}
    sources = find_sources(data or [pd.DataFrame({**photo, "caption": captions})], named)
    loaded = judge if isinstance(judge, SavedJudge) else load(judge, device=device)
    if not data and not photo and "image" in loaded.columns:
        raise InputError(f"This judge looks at the photo too ({loaded.feature}). Give it with `image`.")
    judging = Judging(loaded, sources, images, ReadOptions(encoding, named), on_error, scheduler, progress)
    known = None if reference is None else read_reference(reference, judging, columns or {}, machine_label)
    deciding = Deciding(judging, known, None if keep is None else str(keep), declined, prior, max_fpr, explain)
    inputs = paths_of(judge, image, *data, *sources, *(known.sources if known else ()))
    sink, counts = _output(output, deciding, data, inputs, overwrite), Counter[str]()
    folder = sink if isinstance(sink, OutputFolder) else None
    if loaded.declines and progress:
        print(_CAVEAT, file=sys.stderr)

    with folder.opened(overwrite) if folder else nullcontext():
        if known and not known.is_labelled:
            learn = partial(learn_contrast, known, judging)
            deciding.use_contrast(folder.remembered(learn) if folder else learn())
        # A worker that writes shards waits for the disk a third of the time. One file is written by this process alone.
        for _, (own, written) in judging.each_source(partial(sink.write, deciding), per_core=1.5 if folder else 0):
            counts.update(own)
            sink.add(written)
        rows = sink.finish(deciding.schema.names)

    if note := declined_note(np.array([counts[reason] for reason in REASONS])):
        warn(note)
    judging.warn_of_skipped()
    if progress and folder:
        print(folder.summary(), file=sys.stderr)
    if progress and deciding.is_filter:
        print(deciding.summary(counts), file=sys.stderr)
    return rows


def _output(
    output: str | os.PathLike[str] | None, deciding: Deciding, data: list[Any], inputs: list[Any], overwrite: bool
) -> OutputFolder | OutputFile:
    """What ``output`` names, if writing it would spoil none of the ``inputs``."""
    judging = deciding.judging
    if not output or output == "-":
        return OutputFile(None, judging.sources, bool(output), True)
    path, shards = locate(output), [source for source in judging.sources if isinstance(source, Shard)]
    # A new name without a suffix is a folder's if an input stands for several shards, or if it cannot end in a slash.
    is_new_folder = (len(shards) > len(data) or not isinstance(output, str)) and not path.suffix and not path.is_file()
    if not (os.fspath(output).endswith(("/", os.sep)) or path.is_dir() or is_new_folder):
        return OutputFile(checked_output(output, inputs), judging.sources, False, overwrite or not deciding.is_filter)
    # A glob may find the folder's own shards, which would stop the job from resuming.
    named, folder = set(map(str, data)), path.resolve()
    outside = [each for each in shards if str(each.path) in named or folder not in each.path.resolve().parents]
    judging.sources = shards = outside or shards
    return OutputFolder(path.absolute(), deciding.digest(), shards, data)
