"""The result of an audit, and its JSON and text."""

import json
import textwrap
from dataclasses import asdict, dataclass
from typing import Any

from embedstore._io.text_tables import aligned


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
