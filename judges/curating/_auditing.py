"""``audit``: judge a data set, or a sample of it, and estimate how much of it machines wrote."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from embedstore import InputError, Store
from embedstore._arrays.ranges import whole_number
from embedstore._errors import MissingColumnError
from embedstore.photos._photos import Folders
from embedstore.table._columns import read_labels
from embedstore.table._files import is_pipe
from embedstore.table._inputs import Inputs
from embedstore.table._reading import as_list
from embedstore.table._shards import Shard
from embedstore.table._table import Table
from embedstore.table.formats._base import ReadOptions

from ..saved._decisions import REASONS
from ..saved._judge import SavedJudge, load
from ..training._arguments import checked_output
from ._judging import Judging, Source, absolute_folders, find_sources
from ._result import Audit
from ._shares import LEAST_REFERENCE_ROWS, ReferenceErrors, WriterErrors
from ._tally import BANDS, FIRST_FLAGGED, MOST_GROUPS, SHAPE, Tally, count_scores, tally_source
from ._workers import Workers, skipped_note

_SHARDS_TO_FIND_COLUMN = 20  # a column that so many lack is taken for a typing error
_LABELS = ["human", "machine"]
_WIDE = 0.25
_SHORT_BANDS = BANDS.index(25)
_BAND_NAMES = [f"{least}-{above - 1}" for least, above in pairwise(BANDS)] + [f"{BANDS[-1]}+"]


def audit(
    data: Any,
    *,
    judge: SavedJudge | str | os.PathLike[str] = "fast",
    sample: int | None = None,
    reference: Any = None,
    by: str | None = None,
    report: str | os.PathLike[str] | None = None,
    seed: int = 0,
    images: Folders = None,
    columns: Mapping[str, str] | None = None,
    machine_label: str | int | None = None,
    encoding: str | None = None,
    on_error: str = "stop",
    scheduler: str | None = None,
    device: str = "auto",
    progress: bool = False,
) -> Audit:
    """Estimate the share of a data set's captions that machines wrote, corrected for the judge's own errors.

    Memory does not grow with the number of shards or rows. Many shards are spread over all cores.

    Parameters
    ----------
    data : path, list of paths, DataFrame or Store
        Files, folders of shards or globs, in any format that :func:`embedstore.read_table` reads; or one store.
    judge : SavedJudge or path, default "fast"
        A judge of ``human`` and ``machine``, or what :func:`load` takes.
    sample : int, optional
        Judge only this many rows, drawn evenly from all.
    reference : path, DataFrame or Store, optional
        Captions from the data's own domain, labelled ``human`` and ``machine``, that the judge was not trained on.
        Its errors are then measured on these. About 500 of each make the interval narrow even on short captions.
    by : str, optional
        Also give the share for each value of this column, which may have up to 1,000.
    report : path, optional
        Write the scores, the shares and examples from both ends to this HTML file.
    seed : int, default 0
        Decides the sample.
    images : path or list of paths, optional
        The folders of the photos, for a judge that looks at them.
    columns : mapping, optional
        Your names for the columns ``caption`` and ``image``, and for the reference's ``label``.
    machine_label : str or int, optional
        The value that means machine, if the reference's labels are such as 0 and 1.
    encoding : str, optional
        The encoding of text files, if it is not UTF-8.
    on_error : {"stop", "skip"}, default "stop"
        Whether a broken shard raises an InputError, or is left out and listed.
    scheduler : str, optional
        The address of a Dask cluster whose workers can read the files.
    device : str, default "auto"
        Where a judge with models encodes, as in :func:`load`.
    progress : bool, default False
        Show a bar on a terminal.

    Returns
    -------
    Audit

    Examples
    --------
    >>> import pandas as pd, judges
    >>> pd.DataFrame({"TEXT": ["my dog asleep on the sofa", "two kids and a kite"]}).to_parquet("part-0.parquet")
    >>> found = judges.audit("part-*.parquet")
    >>> found.rows, found.interval[0] <= found.share <= found.interval[1]
    (2, True)
    """
    data = sorted(data) if isinstance(data, Iterator | set) else data  # such as what `Path.glob` returns
    named = {role: name for role, name in (columns or {}).items() if role != "label"}
    sources, seed = find_sources(data, named), whole_number("`seed`", seed, 0)
    references = [] if reference is None else find_sources(reference, {})
    inputs: list[Any] = [each.path for each in (*sources, *references) if not isinstance(each, pd.DataFrame)]
    if not isinstance(judge, SavedJudge):
        inputs, judge = [*inputs, judge], load(judge, device=device)
    page = None if report is None else checked_output(report, inputs, "`report`")
    if judge.classes_.tolist() != _LABELS:
        predicted = ", ".join(judge.classes_) or "a number"
        raise InputError(f"An audit needs a `judge` of human and machine, and this one predicts {predicted}.")
    judging = Judging(judge, absolute_folders(images), ReadOptions(encoding, named))
    workers = Workers(sources, scheduler, on_error, not judge.runs_models, progress)

    errors: WriterErrors | ReferenceErrors = WriterErrors(judge.training)
    if reference is not None:
        counts = _reference_counts(reference, references[0], judging, columns or {}, machine_label)
        errors = ReferenceErrors(counts, WriterErrors(judge.training))
    drawn, sizes = [(source, None) for source in sources], list[Any]()
    if sample is not None:
        drawn, sizes = _draw(sources, judging, workers, whole_number("`sample`", sample, 1), seed)
    tally = _tally(drawn, judging, by, bool(page), workers)
    if workers.skipped:
        warnings.warn(skipped_note(workers.skipped), stacklevel=2)

    n_rows = sum(size for name, size in sizes if name not in workers.skipped)
    found = _result(tally, errors, n_rows, by, judge, workers.skipped)
    if page:
        from ..report._audit import write_audit_report

        named = as_list(data)[0] if isinstance(sources[0], Shard) else "a table"
        write_audit_report(found, tally.total[:-1].sum(axis=0), tally.examples, Path(named).name, page)
    return found


def _draw(
    sources: Sequence[Source], judging: Judging, workers: Workers, size: int, seed: int
) -> tuple[list[Any], list[Any]]:
    """Each source that a sample draws from, with the numbers of its drawn rows; and each one's path and size."""
    if pipe := next((each for each in sources if isinstance(each, Shard) and is_pipe(each.path)), None):
        raise InputError(f"`sample` reads the data twice, and {pipe.path} is a pipe. Save it as a file.")
    readable, sizes = zip(*workers.each_source(judging.count_rows, sources), strict=True)
    starts = np.cumsum([0, *sizes])
    rows = np.sort(np.random.default_rng(seed).choice(starts[-1], min(size, starts[-1]), replace=False))
    parts = zip(readable, starts, np.split(rows, np.searchsorted(rows, starts[1:])), strict=False)
    names = [str(source.path) if isinstance(source, Shard) else "" for source in readable]
    return [(source, own - start) for source, start, own in parts if len(own)], list(zip(names, sizes, strict=True))


def _tally(drawn: list[Any], judging: Judging, by: str | None, has_examples: bool, workers: Workers) -> Tally:
    """Judge the drawn rows of each source, and stop at a column ``by`` that is absent or has too many values."""
    tally, with_rows = Tally(), []
    sources, rows = [source for source, _ in drawn], [own for _, own in drawn]
    for source, part in workers.each_source(partial(tally_source, judging, by, has_examples), sources, rows):
        tally.add(part)
        with_rows += [source] * bool(part.groups)
        if len(tally.groups) > MOST_GROUPS:
            raise InputError(f"The column '{by}' has over {MOST_GROUPS:,} values. Give `by` one with fewer.")
        if by and list(tally.groups) == [""] and len(with_rows) == _SHARDS_TO_FIND_COLUMN:
            break
    if by and list(tally.groups) == [""]:
        first = next(judging.tables(with_rows[0], None))
        names = ", ".join(first.rows)
        raise InputError(f"{first.origins[0]} has no column '{by}' for `by`, or only blanks. It has: {names}.")
    if not tally.groups:
        raise InputError("`data` has no rows. Check the path.")
    return tally


def _reference_counts(
    reference: Any, first: Source, judging: Judging, columns: Mapping[str, str], machine_label: str | int | None
) -> np.ndarray:
    """The counts ``(2, bands, bins)`` of the scores of the reference's people and machines."""
    if isinstance(first, Store):
        table = Table(first.rows, np.full(len(first.rows), str(first.path)), np.arange(len(first.rows)), ())
    else:
        read = partial(Inputs, reference, encoding=judging.reading.encoding, machine_label=machine_label)
        try:
            table = read(columns=columns).table()
        except MissingColumnError:  # the name that was given for the data's captions need not be the reference's
            table = read(columns={role: name for role, name in columns.items() if role == "label"}).table()
    table.require("label", "reference")
    labels = read_labels(table.rows["label"], None, table.where)
    groups = count_scores(table, judging.assess(table, first), labels)
    counts = np.array([groups[label][:-1] if label in groups else np.zeros(SHAPE, int) for label in _LABELS])
    if min(sizes := counts.sum(axis=(1, 2))) < LEAST_REFERENCE_ROWS:
        raise InputError(
            f"`reference` has {sizes[0]:,} human and {sizes[1]:,} machine captions that the judge can read. It needs "
            f"{LEAST_REFERENCE_ROWS} of each at least. Label about 500 of each."
        )
    return counts


def _result(
    tally: Tally,
    errors: WriterErrors | ReferenceErrors,
    n_rows: int,
    by: str | None,
    judge: SavedJudge,
    skipped: dict[str, str],
) -> Audit:
    """The audit's figures. ``n_rows`` is the number of rows that a sample was drawn from, or else 0."""
    counts, reasons, n_read = tally.total[:-1], tally.total[-1], int(tally.total.sum())

    def figures(own: np.ndarray) -> dict[str, Any]:
        if not (judged := int(own.sum())):
            return {"judged": 0, "flagged": None, "share": None, "interval": None}
        estimate = errors.estimate(own).widened_for_sample(judged, n_read / (n_rows or n_read))
        share, *interval = (round(each, 6) for each in estimate)
        flagged = int(own[:, FIRST_FLAGGED:].sum()) / judged
        return {"judged": judged, "flagged": flagged, "share": share, "interval": interval}

    has_lengths, overall = "caption" in judge.columns, figures(counts)
    by_length = [
        {"words": _BAND_NAMES[band], **figures(counts * (np.arange(len(BANDS)) == band)[:, None])}
        for band in np.flatnonzero(counts.any(axis=1) & has_lengths)
    ]
    groups = [
        {"value": value, "rows": int(own.sum()), "declined": int(own[-1].sum()), **figures(own[:-1])}
        for value, own in sorted(tally.groups.items(), key=lambda group: (-group[1].sum(), group[0]))
        if by
    ]
    notes = errors.notes(counts) if counts.any() else []
    if counts.any() and np.ptp(overall["interval"]) > _WIDE:
        short = counts[:_SHORT_BANDS].sum() / counts.sum() if has_lengths else 0
        if counts.sum() < 500:
            notes.append(f"Only {counts.sum():,} captions were judged, which widens the interval.")
        if short > 0.2:
            notes.append(f"The interval is wide because {short:.0%} of the captions are short, where judges are weak.")
    if reasons.any():
        notes.append("Declined captions are in none of the shares: nothing is known of who wrote them.")
    return Audit(
        rows=n_rows or n_read,
        sampled=n_read if n_rows else None,
        declined=int(reasons.sum()),
        declined_because={reason: int(count) for reason, count in zip(REASONS, reasons, strict=False) if count},
        **overall,
        by_length=by_length,
        by=groups,
        by_column=by,
        notes=notes,
        skipped=skipped,
    )
