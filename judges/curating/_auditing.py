"""``audit``: judge a data set, or a sample of it, and estimate how much of it machines wrote."""

import os
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from embedstore._arrays.ranges import whole_number
from embedstore.photos._photos import Folders
from embedstore.table._shards import Shard
from embedstore.table._table import as_text
from embedstore.table.formats._base import ReadOptions

from ..saved._decisions import REASONS
from ..saved._judge import SavedJudge, load
from ..training._arguments import checked_output
from ._judging import Judging, find_sources, listed
from ._reference import Contrast, Reference, learn_contrast, read_reference
from ._result import Audit
from ._shares import BANDS, FIRST_FLAGGED, PeopleErrors, ReferenceErrors, WriterErrors
from ._tally import DECLINED, SCORES, Tally, count_scores, repeats, tally_rows

Errors: TypeAlias = WriterErrors | ReferenceErrors | PeopleErrors
_WIDE = 0.25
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
    judging = Judging(judge, sources, images, ReadOptions(encoding, named), on_error, scheduler, progress)
    known = read_reference(reference, judging, columns or {}, machine_label) if reference else None
    errors, notes = _errors(judging, known, sample)

    tally = tally_rows(judging, sample, seed, by, bool(page))
    found = _result(tally, errors, by, judging, notes)
    if page:
        from ..report._audit import write_audit_report

        name = Path(data[0]).name if isinstance(sources[0], Shard) else "a table"
        write_audit_report(found, tally, name, page)
    return found


def _errors(judging: Judging, known: Reference | None, sample: int | None) -> tuple[Errors, list[str]]:
    """What is known of the judge's errors, with a note if the reference is of no use. It may teach ``judging``."""
    unaided = WriterErrors(judging.judge.training, judging.two_classes("An audit"))
    if not known:
        return unaided, []
    if known.is_labelled:
        counts = count_scores(known.rows, known.found, pd.Series(known.is_positive.astype(int)))
        return ReferenceErrors(np.array([counts[label][:, SCORES] for label in "01"]), unaided), []
    if "fault" in (state := learn_contrast(known, judging, sample)):
        return unaided, [f"{state['fault']}, so the reference is not used."]
    contrast = Contrast(state)
    judging.rescore = contrast.rescore
    people = contrast.rescore(as_text(known.rows["caption"]).tolist(), known.found)
    return PeopleErrors(count_scores(known.rows, people, None)[""][:, SCORES], contrast), []


def _result(tally: Tally, errors: Errors, by: str | None, judging: Judging, notes: list[str]) -> Audit:
    total, has_lengths = np.sum([*tally.groups.values()], axis=0), "caption" in judging.judge.columns
    scores, reasons = total[:, SCORES], total[:, DECLINED].sum(axis=0).tolist()
    n_judged, n_read = int(scores.sum()), int(scores.sum()) + sum(reasons)
    n_rows = tally.drawn_from or n_read

    def figures(counts: np.ndarray) -> dict[str, Any]:
        if not (judged := int(counts[:, SCORES].sum())):
            return {"judged": 0, "flagged": None, "share": None, "interval": None}
        # One verdict decides all the repeats of a caption, and it may be wrong.
        estimate = errors.estimate(counts[:, SCORES]).widened(repeats(counts) / judged, judged, n_read / n_rows)
        share, *interval = (round(float(each), 6) for each in estimate)
        flagged = int(counts[:, SCORES][:, FIRST_FLAGGED:].sum()) / judged
        return {"judged": judged, "flagged": flagged, "share": share, "interval": interval}

    overall, by_length, by_value = figures(total), [], []
    for name, counts, is_band in zip(_BAND_NAMES, scores, np.eye(len(BANDS), dtype=int), strict=True):
        if has_lengths and counts.any():
            by_length.append({"words": name, **figures(total * is_band[:, None])})
    for value, counts in tally.groups.items() if by else ():
        declined, own = int(counts[:, DECLINED].sum()), figures(counts)
        by_value.append({"value": value, "rows": own["judged"] + declined, "declined": declined, **own})
    notes += errors.notes(scores) if n_judged else []
    if repeats(total) > 0.02 * n_judged:
        notes.append("Some rows are repeated many times. Each is one piece of evidence, so the interval is widened.")
    if n_judged and np.ptp(overall["interval"]) > _WIDE:
        if n_judged < 500:
            notes.append(f"Only {n_judged:,} rows were judged, which widens the interval.")
        if has_lengths and not judging.rescore and (short := scores[: BANDS.index(25)].sum() / n_judged) > 0.2:
            notes.append(f"The interval is wide because {short:.0%} of the captions are short, where judges are weak.")
    if n_judged < n_read:
        notes.append("Declined rows are in none of the shares: nothing is known of them.")
    return Audit(
        rows=n_rows,
        sampled=n_read if tally.drawn_from else None,
        declined=n_read - n_judged,
        declined_because={reason: count for reason, count in zip(REASONS, reasons, strict=True) if count},
        **overall,
        by_length=by_length,
        by=sorted(by_value, key=lambda group: (-group["rows"], group["value"])),
        by_column=by,
        notes=notes,
        skipped=judging.skipped,
        classes=judging.two_classes("An audit"),
    )
