"""``audit``: judge a data set, or a sample of it, and estimate how much of it machines wrote."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from embedstore import InputError, Store
from embedstore._arrays.ranges import whole_number
from embedstore._errors import MissingColumnError
from embedstore._io.urls import locate
from embedstore.photos._photos import Folders
from embedstore.table._columns import read_labels
from embedstore.table._files import is_pipe
from embedstore.table._inputs import Inputs
from embedstore.table._reading import count_rows
from embedstore.table._shards import Shard
from embedstore.table._table import Table
from embedstore.table.formats._base import ReadOptions

from ..saved._decisions import REASONS
from ..saved._judge import SavedJudge, load
from ..training._arguments import checked_output
from ._judging import Judging, Source, absolute_folders, find_sources
from ._result import Audit
from ._shares import LEAST_REFERENCE_ROWS, ReferenceErrors, WriterErrors
from ._tally import BANDS, FIRST_FLAGGED, MOST_GROUPS, Tally, scores_and_reasons, tally_rows, tally_source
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
    sample = None if sample is None else whole_number("`sample`", sample, 1)
    references = [] if reference is None else find_sources(reference, {})
    files = [each.path for each in (*sources, *references) if not isinstance(each, pd.DataFrame)]
    judge_file = None if isinstance(judge, SavedJudge) else judge
    page = None if report is None else checked_output(report, [*files, judge_file], "`report`")
    saved = judge if isinstance(judge, SavedJudge) else load(judge, device=device)
    if saved.classes_.tolist() != _LABELS:
        predicted = ", ".join(saved.classes_) or "a number"
        raise InputError(f"An audit needs a `judge` of human and machine, and this one predicts {predicted}.")
    judging = Judging(saved, absolute_folders(images), ReadOptions(encoding, named))
    workers = Workers(sources, scheduler, on_error, not saved.runs_models, progress)

    errors: WriterErrors | ReferenceErrors = WriterErrors(saved.training)
    if reference is not None:
        table = _read_reference(reference, references[0], judging, columns or {}, machine_label)
        errors = ReferenceErrors(_reference_counts(table, references[0], judging), WriterErrors(saved.training))

    sizes = _sizes(sources, judging, workers) if sample else []
    drawn = _drawn(sizes, sample, seed) if sample else [(each, None) for each in sources]
    tally = _tally(drawn, judging, by, workers)
    if not tally.groups:
        raise InputError("`data` has no rows. Check the path.")
    if workers.skipped:
        warnings.warn(skipped_note(workers.skipped), stacklevel=2)

    n_rows = sum(size for each, size in sizes if not isinstance(each, Shard) or str(each.path) not in workers.skipped)
    found = _result(tally, errors, n_rows, by, saved, workers.skipped)
    if page:
        from ..report._audit import write_audit_report

        write_audit_report(found, scores_and_reasons(tally.total)[0].sum(axis=0), tally.examples, _title(data), page)
    return found


def _tally(drawn: Sequence[tuple[Source, Any]], judging: Judging, by: str | None, workers: Workers) -> Tally:
    """Judge the drawn rows of each source, and stop at a column ``by`` that is absent or has too many values."""
    tally, with_rows = Tally(), []
    sources, rows = [source for source, _ in drawn], [chosen for _, chosen in drawn]
    for source, part in workers.each_source(partial(tally_source, judging, by), sources, rows):
        tally.add(part)
        if len(tally.groups) > MOST_GROUPS:
            raise InputError(f"The column '{by}' has over {MOST_GROUPS:,} values. Give `by` one with fewer.")
        if by and part.groups and not tally.has_column:
            with_rows.append(source)
            if len(with_rows) == _SHARDS_TO_FIND_COLUMN:
                break
    if with_rows and not tally.has_column:
        first = next(judging.tables(with_rows[0], None))
        raise InputError(f"{first.origins[0]} has no column '{by}' for `by`. It has: {', '.join(first.rows)}.")
    return tally


def _sizes(sources: Sequence[Source], judging: Judging, workers: Workers) -> list[tuple[Source, int]]:
    """Each source that can be read, with its number of rows."""
    if pipe := next((each for each in sources if isinstance(each, Shard) and is_pipe(each.path)), None):
        raise InputError(f"`sample` reads the data twice, and {pipe.path} is a pipe. Save it as a file.")
    return list(workers.each_source(partial(_count_rows, judging), sources))


def _drawn(counted: list[tuple[Source, int]], sample: int, seed: int) -> list[tuple[Source, Any]]:
    """Each source that the sample draws from, with the numbers of its drawn rows."""
    starts = np.cumsum([0, *(size for _, size in counted)])
    rows = np.sort(np.random.default_rng(seed).choice(starts[-1], min(sample, starts[-1]), replace=False))
    parts = zip(counted, starts, np.split(rows, np.searchsorted(rows, starts[1:])), strict=False)
    return [(source, own - start) for (source, _), start, own in parts if len(own)]


def _count_rows(judging: Judging, source: Source) -> int:
    if isinstance(source, Shard):
        return count_rows(source, judging.reading)
    return sum(len(table.rows) for table in judging.tables(source))


def _read_reference(
    reference: Any, first: Source, judging: Judging, columns: Mapping[str, str], machine_label: str | int | None
) -> Table:
    """The reference's rows. Its caption is under the name that was given for the data's, or else a usual one."""
    if isinstance(first, Store):
        return Table(first.rows, np.full(len(first.rows), str(first.path)), np.arange(len(first.rows)), ())
    read = partial(Inputs, reference, encoding=judging.reading.encoding, machine_label=machine_label)
    try:
        return read(columns=columns).table()
    except MissingColumnError:
        return read(columns={role: name for role, name in columns.items() if role == "label"}).table()


def _reference_counts(table: Table, first: Source, judging: Judging) -> np.ndarray:
    """The counts ``(2, bands, bins)`` of the scores of the reference's people and machines."""
    if "label" not in table.rows:
        raise InputError(
            f"`reference` has no column 'label'. It has: {', '.join(table.rows)}. Add one that says human or machine, "
            'or name it with `columns={"label": ...}`.'
        )
    labels = read_labels(table.rows["label"], None, table.where)
    groups = tally_rows(table, judging.assess(table, first), labels).groups
    counts = [scores_and_reasons(groups.get(label, Tally().total))[0] for label in _LABELS]
    human, machine = (each.sum() for each in counts)
    if min(human, machine) < LEAST_REFERENCE_ROWS:
        raise InputError(
            f"`reference` has {human:,} human and {machine:,} machine captions that the judge can read. It needs "
            f"{LEAST_REFERENCE_ROWS} of each at least. Label about 500 of each."
        )
    return np.array(counts)


def _result(
    tally: Tally,
    errors: WriterErrors | ReferenceErrors,
    n_rows: int,
    by: str | None,
    judge: SavedJudge,
    skipped: dict[str, str],
) -> Audit:
    """The audit's figures. ``n_rows`` is the number of rows that a sample was drawn from, or else 0."""
    (counts, reasons), n_read = scores_and_reasons(tally.total), int(tally.total.sum())
    fraction = n_read / (n_rows or n_read)

    def figures(own: np.ndarray) -> dict[str, Any]:
        if not (judged := int(own.sum())):
            return {"judged": 0, "flagged": None, "share": None, "interval": None}
        share, *interval = (round(each, 6) for each in errors.estimate(own).widened_for_sample(judged, fraction))
        flagged = int(own[:, FIRST_FLAGGED:].sum()) / judged
        return {"judged": judged, "flagged": flagged, "share": share, "interval": interval}

    by_length = [
        {"words": _BAND_NAMES[band], **figures(counts * (np.arange(len(BANDS)) == band)[:, None])}
        for band in np.flatnonzero(counts.any(axis=1) & bool(tally.examples))  # without captions, no lengths
    ]
    groups = []
    for value, vector in sorted(tally.groups.items(), key=lambda group: (-group[1].sum(), group[0])) if by else ():
        own, declined = scores_and_reasons(vector)
        groups.append({"value": value, "rows": int(vector.sum()), "declined": int(declined.sum()), **figures(own)})
    overall = figures(counts)
    notes = _notes(counts, overall["interval"], errors, judge, by) if counts.any() else []
    if reasons.any():
        notes.append("Declined captions are in none of the shares: nothing is known of who wrote them.")
    if skipped:
        notes.append(f"Broken shards that were left out, and whose rows are not counted: {len(skipped):,}.")
    return Audit(
        rows=n_rows or n_read,
        sampled=n_read if n_rows else None,
        declined=int(reasons.sum()),
        declined_because={reason: int(count) for reason, count in zip(REASONS, reasons, strict=True) if count},
        **overall,
        by_length=by_length,
        by=groups,
        by_column=by,
        notes=notes,
        skipped=skipped,
    )


def _notes(
    counts: np.ndarray, interval: list[float], errors: WriterErrors | ReferenceErrors, judge: SavedJudge, by: str | None
) -> list[str]:
    """What the correction rests on, and what makes the interval wide."""
    n, is_wide = counts.sum(), interval[1] - interval[0] > _WIDE
    few = [f"Only {n:,} captions were judged, which widens the interval."] if is_wide and n < 500 else []
    if isinstance(errors, ReferenceErrors):
        notes = [
            "The correction uses the reference, where the judge flags {:.0%} of people's captions and {:.0%} of "
            "machines'. It holds if the data's writers are like those".format(*errors.flag_rates())
            + (f", under each value of '{by}' too." if by else ".")
        ]
        if (lacking := 1 - errors.covered(counts).sum() / n) > 0.02:
            notes.append(
                f"{lacking:.0%} of the captions have lengths that the reference lacks, and are corrected without it. "
                "Add captions of those lengths to it."
            )
        if not errors.fits(counts):
            notes.append(
                "No mixture of the reference's people and machines has scores like the data's, so the interval is "
                "widened. Draw the reference from the data itself."
            )
        elif is_wide and not few:
            notes.append("The interval is wide because the reference is small, for a judge with those rates.")
        return notes + few

    known = "writers that it never saw" if "left_out" in judge.training else "the rows that `train` held out"
    notes = [
        f"The correction uses the judge's errors on {known}. At these lengths it may flag "
        "{:.0%} to {:.0%} of a new person's captions, and {:.0%} to {:.0%} of a new machine's.".format(
            *errors.flag_rates(counts).ravel()
        )
    ]
    short = counts[:_SHORT_BANDS].sum() / n if "caption" in judge.columns else 0
    if is_wide and (short > 0.2 or not few):
        weak = f"{short:.0%} of the captions are short, under 25 words, where the judge is weak"
        notes.append(f"The interval is wide because {weak if short > 0.2 else 'the errors differ so between writers'}.")
    if is_wide or short > 0.2:
        notes.append(
            "For web text and short captions, label about 1,000 captions from this domain, half by people and half "
            "by machines, and pass them as `reference`. The errors are then measured there."
        )
    return notes + few


def _title(data: Any) -> str:
    """A name for the data, without the folders above it."""
    first, *others = data if isinstance(data, list | tuple) else [data]
    if isinstance(first, pd.DataFrame):
        return "a DataFrame"
    name = locate(first.path if isinstance(first, Store) else first).absolute().name
    return f"{name} and {len(others):,} more" if others else name
