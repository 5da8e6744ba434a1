"""``audit``: judge a data set, or a sample of it, and estimate how much of it machines wrote."""

import json
import os
import textwrap
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from embedstore._arrays.ranges import whole_number
from embedstore._io.text_tables import aligned
from embedstore.photos._photos import Folders
from embedstore.table._shards import Shard
from embedstore.table.formats._base import ReadOptions

from ..saved._decisions import REASONS
from ..saved._judge import SavedJudge, load
from ..training._arguments import checked_output
from ._judging import Judging, find_sources, listed, paths_of
from ._reference import Contrast, Reference, learn_contrast, read_reference
from ._shares import BANDS, FIRST_FLAGGED, PeopleErrors, ReferenceErrors, WriterErrors
from ._tally import DECLINED, SCORES, Tally, count_scores, repeats, tally_rows

Errors: TypeAlias = WriterErrors | ReferenceErrors | PeopleErrors
_WIDE = 0.25
_BAND_NAMES = [f"{least}-{above - 1}" for least, above in pairwise(BANDS)] + [f"{BANDS[-1]}+"]


@dataclass(frozen=True)
class Audit:
    """What :func:`audit` found. ``str`` gives the command's text. The attributes are the keys of its JSON.

    Attributes
    ----------
    rows : int
        The captions in the data, less those of skipped shards.
    sampled : int or None
        How many of them were drawn, with ``sample``. The counts below are then of these.
    judged, declined : int
        How many got a verdict, and how many did not.
    declined_because : dict
        The number declined for each reason.
    flagged : float or None
        The fraction of the judged captions that the judge calls machine. This and the next two are None if none was.
    share : float or None
        The estimate of the fraction of them that machines wrote.
    interval : list of two floats, or None
        Its 95% interval.
    by_length : list of dict
        For each band of length, its ``words``, and ``judged``, ``flagged``, ``share`` and ``interval``.
    by : list of dict
        For each ``value`` of the column ``by_column``, commonest first: ``rows``, ``declined`` and the same figures.
    by_column : str or None
        The ``by`` that was given.
    notes : list of str
        What the estimate rests on, and why the interval is wide if it is.
    skipped : dict
        The fault of each shard that was left out, by its path.
    classes : list of two str
        The judge's classes. If the second is not ``machine``, it is the one that is flagged and estimated here.

    Examples
    --------
    >>> import pandas as pd, judges
    >>> found = judges.audit(pd.DataFrame({"caption": ["a dog on a sofa", "Ein Hund schläft auf dem Sofa.", ""]}))
    >>> found.judged, found.declined_because
    (1, {'no words': 1, 'not English': 1})
    """

    rows: int
    sampled: int | None
    judged: int
    declined: int
    declined_because: dict[str, int]
    flagged: float | None
    share: float | None
    interval: list[float] | None
    by_length: list[dict[str, Any]]
    by: list[dict[str, Any]]
    by_column: str | None
    notes: list[str]
    skipped: dict[str, str]
    classes: list[str]

    def to_json(self) -> str:
        """The attributes as a JSON object, which is what ``--json`` prints."""
        return json.dumps(asdict(self), indent=2)

    def __str__(self) -> str:
        lines = [counts_sentence(self)]
        if self.judged:
            flagged, share, interval = _figures(asdict(self))
            subject = "Machines wrote" if self.classes[1] == "machine" else f"The class {self.classes[1]} makes up"
            lines.append(f"{subject} about {share} of those judged (95% interval: {interval}).")
            lines.append(f"The judge flagged {flagged}, before its errors are corrected for.")
        paragraphs = ["\n".join(lines)]
        paragraphs += ["\n".join(aligned(table)) for table in breakdowns(self).values()]
        return "\n\n".join(paragraphs + [textwrap.fill(note, 110, break_on_hyphens=False) for note in self.notes])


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
    data, seed = listed(data), whole_number("`seed`", seed, 0)
    sample = None if sample is None else whole_number("`sample`", sample, 1)
    sources, loaded = find_sources(data, named), judge if isinstance(judge, SavedJudge) else load(judge, device=device)
    judging = Judging(loaded, sources, images, ReadOptions(encoding, named), on_error, scheduler, progress)
    known = read_reference(reference, judging, columns or {}, machine_label) if reference is not None else None
    inputs = paths_of(judge, *sources, *(known.sources if known else ()))
    page = None if report is None else checked_output(report, inputs, "`report`")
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
    people = known.found._replace(logits=np.outer(contrast.people, [0, 1]))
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


def counts_sentence(found: Audit) -> str:
    """A sentence on how many rows were read, judged and declined."""
    noun = "captions" if found.classes[1] == "machine" else "rows"
    drawn = "" if found.sampled is None else f", of which {found.sampled:,} were drawn at random"
    reasons = ", ".join(f"{reason}: {count:,}" for reason, count in found.declined_because.items())
    declined = f"{found.declined:,} declined" + (f" ({reasons})" if reasons else "")
    skipped = f" Broken shards that were left out: {len(found.skipped):,}." if found.skipped else ""
    return f"{found.rows:,} {noun}{drawn}: {found.judged:,} judged, {declined}.{skipped}"


def breakdowns(found: Audit) -> dict[str, list[list[str]]]:
    """The tables that have rows, by their titles. Each starts with its header."""
    header = ["flagged", found.classes[1], "95% interval"]
    lengths = [[each["words"], f"{each['judged']:,}", *_figures(each)] for each in found.by_length]
    groups = [
        [each["value"][:80] or "(blank)", f"{each['judged']:,}", f"{each['declined']:,}", *_figures(each)]
        for each in found.by
    ]
    tables = {
        "By length": [["words", "judged", *header], *lengths],
        f"By the column {found.by_column}": [[str(found.by_column), "judged", "declined", *header], *groups],
    }
    return {title: table for title, table in tables.items() if len(table) > 1}


def _figures(part: dict[str, Any]) -> list[str]:
    """The share flagged, the estimate and its interval, as text."""
    if not part["judged"]:
        return ["-"] * 3
    return [f"{part['flagged']:.1%}", f"{part['share']:.1%}", "{:.1%} to {:.1%}".format(*part["interval"])]
