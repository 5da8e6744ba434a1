"""A reference: rows from the data's own domain whose class is known, and what is learned from one of people alone.

To learn, a first n-gram model tells the data from the reference. The data's rows that it ranks above nearly all of the
reference are taken for machines', and a second model learns those against all other rows. Its score is added to the
judge's. Both are fitted once for each fold, without that fold's captions. A caption's words decide its fold, so no
caption is ever scored by a model that saw it.

People differ too, from one crawl to the next. Machines only add captions, so the data's other rows should be just like
the reference's. If they are not, the data has drifted, and the judge alone picks the rows to learn from. And the added
rows should look like machines' to the judge. If they do not, they are taken for new people's, and nothing is learned.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from embedstore import InputError
from embedstore._errors import MissingColumnError
from embedstore.table._columns import read_labels
from embedstore.table._table import as_text
from embedstore.text._words import Words, split_words, sums_by_caption

from ..classifiers._ngrams import NgramWeights
from ..saved._decisions import JUDGED, Assessment
from ..saved._declining import without_markers
from ._judging import Judging, Source, find_sources, listed

if TYPE_CHECKING:
    from ..classifiers._fast import NgramCounts

# The distinct rows that it takes: of each class in a labelled reference, and on each side to learn their difference.
LEAST_OF_EACH, _LEAST_TO_LEARN = 10, 100
# More rows than these would add little to an estimate or a model, and much to the wait.
_MOST_ROWS = 20_000
_FOLDS = 4
# Rows that score below this share of the reference are plain: nearly all of them are people's.
PLAIN = 0.75
# The mean rank of the data's plain rows among the reference's, beyond which that is from elsewhere.
_FOREIGN_RANK = 0.68
DRIFTED = "The data differs from the `reference` in ways that machines do not explain"


class Reference(NamedTuple):
    """Distinct rows that got a verdict, and whether each is of the judge's second class, such as ``machine``."""

    rows: pd.DataFrame
    found: Assessment
    is_positive: np.ndarray
    is_labelled: bool
    sources: Sequence[Source]


def read_reference(
    reference: Any, judging: Judging, columns: Mapping[str, str], machine_label: str | int | None
) -> Reference:
    """Read and judge a reference, or a sample of a large one. Refuse one that cannot serve."""
    judge, classes = judging.judge, judging.two_classes("`reference`")
    sources = find_sources(listed(reference), {})
    reading = replace(judging.reading, columns=columns, label_column="known" if machine_label is None else "any")
    try:
        table, found = Judging(judge, sources, judging.images, reading).sample(_MOST_ROWS)
    except MissingColumnError:  # the name that was given for the data's captions need not be the reference's
        reading = replace(reading, columns={role: name for role, name in columns.items() if role == "label"})
        table, found = Judging(judge, sources, judging.images, reading).sample(_MOST_ROWS)
    if machine_label is not None:
        table.require("label", "machine_label")
    labels = as_text(table.rows["label"]) if "label" in table.rows else pd.Series(classes[0], table.rows.index)
    if classes == ["human", "machine"]:
        labels = read_labels(labels, machine_label, table.where)
    elif strange := set(labels) - {"", *classes}:
        raise InputError(f"`reference` has the label {min(strange)!r}, and the judge knows {' and '.join(classes)}.")

    used = _distinct(table.rows.filter(judge.columns), found) & (labels != "").to_numpy()
    found, is_positive = Assessment(*(each[used] for each in found)), (labels == classes[1]).to_numpy()[used]
    negatives, positives = found.log_odds[~is_positive], found.log_odds[is_positive]
    can_learn = not len(positives) and len(negatives) >= _LEAST_TO_LEARN and "caption" in judge.columns
    if min(len(negatives), len(positives)) < LEAST_OF_EACH and not can_learn:
        raise InputError(
            f"`reference` has {len(negatives):,} {classes[0]} and {len(positives):,} {classes[1]} rows that are "
            f"distinct and get a verdict. Give about 500 of each. A judge of captions also takes 2,000 {classes[0]} "
            "rows alone."
        )
    if len(positives) and (auroc := _ranks_among(positives, negatives).mean()) < 0.5:
        raise InputError(
            f"The judge does worse than chance on `reference` (AUROC {auroc:.2f}), so its labels may be swapped. "
            "Check them, and `machine_label`. If they are right, this judge is of no use here: train one."
        )
    return Reference(table.rows[used], found, is_positive, not can_learn, sources)


class Contrast:
    """How the data differs from a reference of people alone. ``state`` is what `learn_contrast` returned.

    ``people`` has the reference's log-odds, and the judge flags the share ``confirmed`` of the added rows. If the data
    has drifted, the machines' share may be ``doubt`` less than it seems, or ``excess`` more. Otherwise both are 0.
    """

    def __init__(self, state: Mapping[str, Any]) -> None:
        self._models = [NgramWeights.restored(state, f"{fold}/") for fold in range(_FOLDS)]
        self._line, self._data, self.people = state["line"], state["data"], state["people"]
        self.doubt, self.confirmed, self.excess = state["doubt"], state["confirmed"], state["excess"]

    def rescore(self, words: Words, found: Assessment) -> Assessment:
        """The judge's assessment of some captions, with what was learned added to it."""
        log_odds = self._line[0] * _scores(self._models, words) + self._line[1] * found.log_odds + self._line[2]
        return found._replace(logits=np.column_stack([0 * log_odds, log_odds]))

    def caught(self, cut: float) -> float | None:
        """The share of the machines' captions whose log-odds are above ``cut``, or None if they are too few to tell."""
        share = _added_share(self.people, self._data) + self.excess
        beyond = np.mean(self._data > cut) - (1 - share) * np.mean(self.people > cut)
        return float(np.clip(beyond / share, 0, 1)) if share > 0.04 else None


def learn_contrast(reference: Reference, judging: Judging, size: int | None = None) -> dict[str, Any]:
    """Learn from a sample of the data's rows. Returns a `Contrast`'s state, or the ``fault`` that prevents one."""
    from ..classifiers._fast import NgramCounts  # a run without a reference need not wait for scikit-learn

    table, found = judging.sample(min(size or _MOST_ROWS, _MOST_ROWS))
    if (used := _distinct(table.rows[["caption"]], found)).sum() < _LEAST_TO_LEARN:
        return {"fault": "The data has too few distinct captions to compare with the `reference`"}
    captions = [*as_text(reference.rows["caption"]), *as_text(table.rows["caption"][used])]
    words = split_words(without_markers(captions) if judging.judge.declines else captions)
    judged = np.append(reference.found.log_odds, found.log_odds[used])
    is_data = np.arange(len(judged)) >= len(reference.rows)
    trained_on = [_folds(words) != fold for fold in range(_FOLDS)]
    ngrams = [NgramCounts([_of_rows(words, rows)], 1 << 28) for rows in trained_on]

    first = [_fitted(counts, is_data[rows], 0.03) for counts, rows in zip(ngrams, trained_on, strict=True)]
    difference = _scores(first, words)
    if "fault" in (drift := _drift(difference, judged, is_data)):
        return drift
    first_weight, plain_share = (0, 0.97) if drift["doubt"] else (1, 0.99)
    judge_weight = 1 if drift["doubt"] else _judge_weight(difference, judged, is_data)
    second = []
    for model, counts, rows in zip(first, ngrams, trained_on, strict=True):
        # Only this fold's own model may choose its rows: another's has seen the captions that this one will score.
        scores = first_weight * _standard(model.scores(*_of_rows(words, rows))[:, 0], is_data[rows])
        scores += judge_weight * _standard(judged[rows], is_data[rows])
        cut = min(np.quantile(scores[~is_data[rows]], plain_share), np.quantile(scores[is_data[rows]], 0.98))
        second.append(_fitted(counts, is_data[rows] & (scores >= cut), 0.1))

    both = np.array([_scores(second, words), judged])
    judge_weight = 1 if drift["doubt"] else _judge_weight(both[0], judged, is_data)
    slopes = np.array([1, judge_weight]) / (both[:, ~is_data].std(axis=1) + 1e-9)
    scores = slopes @ both
    people, share = scores[~is_data], _added_share(scores[~is_data], scores[is_data])
    # The log-odds are those of two normal heaps, the second of which lies as far out as the added rows do.
    distance = np.clip(_standard(scores, is_data)[is_data].mean() / max(share, 0.05), 2, 4)
    line = np.append(slopes, -people.mean()) * distance / people.std() - [0, 0, distance**2 / 2]
    log_odds = line[0] * both[0] + line[1] * judged + line[2]
    excess = _added_share(difference[~is_data], difference[is_data], 0.3) - share if drift["doubt"] else 0
    state = {f"{fold}/{name}": array for fold, model in enumerate(second) for name, array in model.state().items()}
    return dict(state, **drift, line=line, people=log_odds[~is_data], data=log_odds[is_data], excess=max(0, excess))


def _drift(difference: np.ndarray, judged: np.ndarray, is_data: np.ndarray) -> dict[str, Any]:
    """A `Contrast`'s ``doubt`` and ``confirmed``, or a ``fault``, from the first model's scores and the judge's."""
    ranks = _ranks_among(difference, difference[~is_data])
    plain, added = ranks[is_data & (ranks < PLAIN)] / PLAIN, judged[is_data & (ranks > 0.98)]
    # Without drift, the data's plain rows are spread evenly among the reference's, and their mean rank is a half.
    error = np.sqrt((1 / max(len(plain), 1) + 1 / (PLAIN * np.sum(~is_data))) / 12)
    if len(plain) < max(20, 0.04 * is_data.sum()) or plain.mean() > max(_FOREIGN_RANK, 0.5 + 3 * error):
        return {"fault": "The `reference` is unlike nearly all of the data's captions", "is_foreign": True}
    confirmed = 1.0
    if len(added) > 0.045 * is_data.sum():  # where chance would give 0.02
        confirmed = np.mean(added > 0)
        # If the judge flags few of them, it must at least rank them well above the reference.
        if _ranks_among(added, judged[~is_data]).mean() < (0.8 if confirmed < 0.1 else 0.55):
            return {"fault": "The data differs from the `reference` by captions that the judge takes for people's"}
    shift = plain.mean() - 0.5
    return {"doubt": 4 * shift if shift > 3 * error else 0, "confirmed": confirmed}


def _judge_weight(learned: np.ndarray, judged: np.ndarray, is_data: np.ndarray) -> float:
    """How much the judge's standard scores count beside the learned ones, by Fisher's discriminant.

    Where machines write much like people, little can be learned from the data, and the judge must lead.
    """
    both = np.array([_standard(learned, is_data), _standard(judged, is_data)])
    # Machines move the data's means in the direction of their own, whatever their share.
    weights = np.linalg.solve(np.cov(both[:, ~is_data]) + 0.01 * np.eye(2), both[:, is_data].mean(axis=1))
    # What chance alone would give must not count in the judge's favour.
    chance = np.sqrt(1 / is_data.sum() + 1 / np.sum(~is_data))
    return float(max(0.4, (weights[1] - chance) / max(weights[0], chance)))


def _distinct(rows: pd.DataFrame, found: Assessment) -> np.ndarray:
    """The mask of the judged rows, less those that repeat another, which are no further evidence."""
    return (found.reasons == JUDGED) & (rows.empty or ~rows.duplicated().to_numpy())


def _ranks_among(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The share of ``others`` that each score exceeds, with ties as halves. Their mean is the AUROC."""
    others = np.sort(others)
    return (np.searchsorted(others, scores, "left") + np.searchsorted(others, scores, "right")) / (2 * len(others))


def _added_share(people: np.ndarray, data: np.ndarray, plain: float = PLAIN) -> float:
    """The share of the data that cannot be people's, as the data has too few rows that score as low as they do."""
    return float(1 - np.mean(data <= np.quantile(people, plain)) / plain)


def _standard(scores: np.ndarray, is_data: np.ndarray) -> np.ndarray:
    """Scores in standard deviations of the reference's, from their mean."""
    return (scores - scores[~is_data].mean()) / (scores[~is_data].std() + 1e-9)


def _fitted(counts: "NgramCounts", targets: np.ndarray, C: float) -> NgramWeights:
    balanced = 0.5 / np.where(targets, targets.mean(), 1 - targets.mean())
    return counts.fit([targets], balanced, C, 100)[0]


def _folds(words: Words) -> np.ndarray:
    return sums_by_caption(words.ids % 65521, words.counts) % _FOLDS


def _of_rows(words: Words, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return words.ids[np.repeat(rows, words.counts)], words.counts[rows]


def _scores(models: Sequence[NgramWeights], words: Words) -> np.ndarray:
    """Each caption's score by the model of its fold."""
    scores, folds = np.zeros(len(words.counts)), _folds(words)
    for fold in np.unique(folds).astype(int):
        scores[folds == fold] = models[fold].scores(*_of_rows(words, folds == fold))[:, 0]
    return scores
