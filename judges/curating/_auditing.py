"""``audit``: judge a data set, or a sample of it, and estimate how much of it machines wrote."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from embedstore import InputError
from embedstore._arrays.ranges import whole_number
from embedstore._errors import DataWarning
from embedstore.photos._photos import Folders
from embedstore.table._shards import Shard
from embedstore.table.formats._base import ReadOptions

from ..saved._decisions import REASONS
from ..saved._judge import SavedJudge, load
from ..training._arguments import checked_output
from ._contrast import FOREIGN, Contrast, learn_contrast
from ._judging import Judging, absolute_folders, find_sources, listed
from ._reference import MOST_ROWS, read_reference
from ._result import Audit
from ._sampling import draw
from ._shares import PeopleErrors, ReferenceErrors, WriterErrors
from ._tally import BANDS, FIRST_FLAGGED, MOST_GROUPS, Counts, Tally, count_scores, tally_source
from ._workers import Workers

Errors: TypeAlias = WriterErrors | ReferenceErrors | PeopleErrors
_SHARDS_TO_FIND_COLUMN = 20  # a column that so many lack is taken for a typing error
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
        A judge of two classes, or what :func:`load` takes. The share is that of the second, such as ``machine``.
    sample : int, optional
        Judge only this many rows, drawn evenly from all.
    reference : path, DataFrame or Store, optional
        Captions from the data's own domain that the judge was not trained on. Without labels they are all by people,
        and the judge learns how the data differs from them: give about 2,000 from the same crawl. With the labels
        ``human`` and ``machine``, about 500 of each, the judge's errors are measured on them.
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
    named = {role: name for role, name in (columns or {}).items() if role != "label"}
    data, reference, seed = listed(data), listed(reference), whole_number("`seed`", seed, 0)
    sample = None if sample is None else whole_number("`sample`", sample, 1)
    sources, references = find_sources(data, named), find_sources(reference, {}) if reference else []
    inputs: list[Any] = [each.path for each in (*sources, *references) if not isinstance(each, pd.DataFrame)]
    if not isinstance(judge, SavedJudge):
        inputs, judge = [*inputs, judge], load(judge, device=device)
    page = None if report is None else checked_output(report, inputs, "`report`")
    judging = Judging(judge, absolute_folders(images), ReadOptions(encoding, named))
    workers = Workers(sources, scheduler, on_error, not judge.runs_models, progress)

    unaided = WriterErrors(judge.training, judging.two_classes("An audit"))
    errors: Errors = unaided
    notes = []
    if reference:
        known = read_reference(reference, judging, columns or {}, machine_label)
        if known.is_positive.any():
            counts = count_scores(known.rows, known.found, pd.Series(known.is_positive.astype(int)))
            errors = ReferenceErrors(np.array([Counts.of(counts[label]).scores for label in "01"]), unaided)
        elif not (state := learn_contrast(known, judging, workers, sample or MOST_ROWS)):
            notes.append("The data has too few distinct captions to compare with the `reference`, which is not used.")
        elif (contrast := Contrast(state)).is_foreign:
            notes.append(f"{FOREIGN}, and is not used. It is from elsewhere, or machines wrote nearly all of them.")
        else:
            judging = replace(judging, contrast=contrast)
            errors = PeopleErrors(Counts.of(count_scores(known.rows, contrast.people, None)[""]).scores, contrast)

    drawn = draw(judging, workers, sample, seed) if sample else []
    chosen = [(each.source, each.rows) for each in drawn if len(each.rows)]
    tally = _tally(chosen or [(each, None) for each in sources], judging, by, bool(page), workers)
    if workers.skipped:
        warnings.warn(workers.skipped_note(), DataWarning, stacklevel=2)
    n_rows = sum(size for source, size, _ in drawn if not workers.has_skipped(source))
    found = _result(tally, errors, n_rows, by, judging, notes, workers.skipped)
    if page:
        from ..report._audit import write_audit_report

        name = data[0] if isinstance(sources[0], Shard) else "a table"
        write_audit_report(found, Counts.of(tally.total).scores.sum(axis=0), tally.examples, Path(name).name, page)
    return found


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


def _result(
    tally: Tally,
    errors: Errors,
    n_rows: int,
    by: str | None,
    judging: Judging,
    notes: list[str],
    skipped: dict[str, str],
) -> Audit:
    """The audit's figures. ``n_rows`` is the number of rows that a sample was drawn from, or else 0."""
    total = Counts.of(tally.total)
    n_judged, n_declined = int(total.scores.sum()), int(total.reasons.sum())

    def figures(own: Counts) -> dict[str, Any]:
        if not (judged := int(own.scores.sum())):
            return {"judged": 0, "flagged": None, "share": None, "interval": None}
        # One verdict decides all the repeats of a caption, and it may be wrong.
        estimate = errors.estimate(own.scores).widened(own.repeats / judged)
        estimate = estimate.widened_for_sample(judged, (n_judged + n_declined) / n_rows if n_rows else 1)
        share, *interval = (round(float(each), 6) for each in estimate)
        flagged = int(own.scores[:, FIRST_FLAGGED:].sum()) / judged
        return {"judged": judged, "flagged": flagged, "share": share, "interval": interval}

    has_lengths, overall = "caption" in judging.judge.columns, figures(total)
    by_length = [
        {"words": _BAND_NAMES[band], **figures(Counts.of(tally.total * (np.arange(len(BANDS) + 1) == band)[:, None]))}
        for band in np.flatnonzero(total.scores.any(axis=1) & has_lengths)
    ]
    groups = []
    for value, own in zip(tally.groups, map(Counts.of, tally.groups.values()), strict=True) if by else ():
        declined = int(own.reasons.sum())
        groups.append({"value": value, "rows": int(own.scores.sum()) + declined, "declined": declined, **figures(own)})
    notes += errors.notes(total.scores) if n_judged else []
    if total.repeats > 0.02 * n_judged:
        notes.append("Some rows are repeated many times. Each is one piece of evidence, so the interval is widened.")
    if n_judged and np.ptp(overall["interval"]) > _WIDE:
        if n_judged < 500:
            notes.append(f"Only {n_judged:,} rows were judged, which widens the interval.")
        if has_lengths and not judging.contrast and (short := total.scores[:_SHORT_BANDS].sum() / n_judged) > 0.2:
            notes.append(f"The interval is wide because {short:.0%} of the captions are short, where judges are weak.")
    if n_declined:
        notes.append("Declined rows are in none of the shares: nothing is known of them.")
    return Audit(
        rows=n_rows or n_judged + n_declined,
        sampled=n_judged + n_declined if n_rows else None,
        declined=n_declined,
        declined_because={reason: int(count) for reason, count in zip(REASONS, total.reasons, strict=True) if count},
        **overall,
        by_length=by_length,
        by=sorted(groups, key=lambda group: (-group["rows"], group["value"])),
        by_column=by,
        notes=notes,
        skipped=skipped,
        classes=judging.two_classes("An audit"),
    )
