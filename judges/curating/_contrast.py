"""Learning which captions machines wrote from how a data set differs from a reference that is all by people.

A first n-gram model tells the data from the reference. The data's rows that it ranks above nearly all of the reference
are taken for machines', and a second model learns those against all other rows. Its score is added to the judge's.
Both are fitted once for each fold, without that fold's captions. A caption's words decide its fold, so no caption is
ever scored by a model that saw it.

People differ too, from one crawl to the next. Machines only add captions, so the data's other rows should be just like
the reference's, and the added ones should look like machines' to the judge. If either fails, the difference is drift,
and the judge alone picks the rows to learn from.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from embedstore.table._table import as_text
from embedstore.text._words import Words, split_words, sums_by_caption

from ..classifiers._fast import NgramCounts
from ..classifiers._ngrams import NgramWeights
from ..saved._decisions import Assessment
from ._judging import Judging
from ._reference import MOST_ROWS, Reference, distinct_rows, ranks_among
from ._sampling import judged_sample
from ._workers import Workers

_FOLDS, _LEAST_ROWS, _CAPTIONS_AT_ONCE = 4, 100, 1 << 13
# Rows that score below this share of the reference are nearly all people's.
PLAIN = 0.75
# The AUROC among those rows beyond which the reference is from elsewhere.
_FOREIGN = 0.68
FOREIGN = "The `reference` is unlike nearly all of the data's captions"
DRIFTED = "The data differs from the `reference` in ways that machines do not explain"


class Contrast:
    """What `learn_contrast` found, from its ``state``.

    ``people`` assesses the reference. The machines' share may be ``doubt`` less than it seems, of which the judge bears
    out only the part ``confirmed``, and it may be up to ``excess`` more.
    """

    def __init__(self, state: Mapping[str, Any]) -> None:
        self._models = [NgramWeights.restored(state, f"{fold}/") for fold in range(_FOLDS)]
        self._line, self._sample = state["line"], state["sample"]
        self.people = Assessment.of(_logits(state["people"]), state["words"])
        self.doubt, self.confirmed, self.excess = state["drift"].tolist()
        self.has_drifted, self.is_foreign = state["verdict"].tolist()

    def assess(self, captions: Sequence[str], found: Assessment) -> Assessment:
        """The judge's assessment of some captions, with what was learned added to it."""
        pieces = (captions[start : start + _CAPTIONS_AT_ONCE] for start in range(0, len(captions), _CAPTIONS_AT_ONCE))
        own = np.concatenate([_scores(self._models, split_words(piece)) for piece in pieces])
        return found._replace(logits=_logits(self._line[0] * own + self._line[1] * found.log_odds + self._line[2]))

    def caught(self, cut: float) -> float | None:
        """The share of the machines' captions whose log-odds are above ``cut``, or None if they are too few to tell."""
        share = _added_share(self.people.log_odds, self._sample) + self.excess
        beyond = np.mean(self._sample > cut) - (1 - share) * np.mean(self.people.log_odds > cut)
        return float(np.clip(beyond / share, 0, 1)) if share > 0.04 else None


def learn_contrast(reference: Reference, judging: Judging, workers: Workers, size: int = MOST_ROWS) -> dict[str, Any]:
    """Learn from a sample of the workers' sources. Returns a `Contrast`'s state, or none if the rows are too few."""
    table, found = judged_sample(judging, replace(workers, on_error="skip"), min(size, MOST_ROWS), 0)
    if (used := distinct_rows(table.rows, found, ["caption"])).sum() < _LEAST_ROWS:
        return {}
    words = split_words([*as_text(reference.rows["caption"]), *as_text(table.rows["caption"][used])])
    judged = np.append(reference.found.log_odds, found.log_odds[used])
    is_data = np.arange(len(judged)) >= len(reference.rows)
    others = [_folds(words) != fold for fold in range(_FOLDS)]
    ngrams = [NgramCounts([_of_rows(words, rows)], 1 << 28) for rows in others]

    def fitted(fold: int, targets: np.ndarray, C: float) -> NgramWeights:
        weights = 0.5 / np.where(targets, targets.mean(), 1 - targets.mean())
        return ngrams[fold].weights([ngrams[fold].fit(targets, weights, C, 100)[0]])

    def standard(scores: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return (scores - scores[~is_data[rows]].mean()) / (scores[~is_data[rows]].std() + 1e-9)

    first = [fitted(fold, is_data[rows], 0.03) for fold, rows in enumerate(others)]
    difference = _scores(first, words)
    doubt, confirmed, has_drifted, is_foreign = _drift(difference, judged, is_data)
    second, judge_weight = [], 1.0 if has_drifted else 0.4
    for fold, rows in enumerate(others):
        # Only this fold's own model may choose its rows: another's has seen the captions that this one will score.
        scores = judge_weight * standard(judged[rows], rows)
        scores += 0 if has_drifted else standard(first[fold].scores(*_of_rows(words, rows))[:, 0], rows)
        cut = np.quantile(scores[~is_data[rows]], 0.97 if has_drifted else 0.99)
        second.append(fitted(fold, is_data[rows] & (scores >= min(cut, np.quantile(scores[is_data[rows]], 0.98))), 0.1))

    own = _scores(second, words)
    slopes = np.array([1, judge_weight]) / (np.std([own[~is_data], judged[~is_data]], axis=1) + 1e-9)
    scores = slopes @ [own, judged]
    # The log-odds are those of two normal heaps, the second of which lies as far out as the added rows do.
    people = scores[~is_data]
    share = _added_share(people, scores[is_data])
    distance = np.clip(standard(scores)[is_data].mean() / max(share, 0.05), 2, 4)
    line = np.append(slopes, -people.mean()) * distance / people.std() - [0, 0, distance**2 / 2]
    log_odds = line[0] * own + line[1] * judged + line[2]
    excess = max(0, _added_share(difference[~is_data], difference[is_data], 0.3) - share) if has_drifted else 0
    return {f"{fold}/{name}": array for fold, model in enumerate(second) for name, array in model.state().items()} | {
        "line": line,
        "people": log_odds[~is_data],
        "words": reference.found.words,
        "sample": log_odds[is_data],
        "drift": np.array([doubt, confirmed, excess]),
        "verdict": np.array([has_drifted, is_foreign]),
    }


def _drift(difference: np.ndarray, judged: np.ndarray, is_data: np.ndarray) -> tuple[float, float, bool, bool]:
    """A `Contrast`'s ``doubt``, ``confirmed``, ``has_drifted`` and ``is_foreign``, from the first model's scores."""
    ranks = ranks_among(difference, difference[~is_data])
    plain, added = is_data & (ranks < PLAIN), is_data & (ranks > 0.98)
    if plain.sum() < max(20, 0.04 * is_data.sum()):
        return 1, 0, True, True
    # Without drift, the data's plain rows are spread evenly among the reference's, and their AUROC is a half.
    auroc, error = ranks[plain].mean() / PLAIN, np.sqrt((1 / plain.sum() + 1 / (PLAIN * np.sum(~is_data))) / 12)
    doubt = 4 * (auroc - 0.5) if auroc - 0.5 > 3 * error else 0
    confirmed, are_people = 1.0, False
    if added.sum() > 0.045 * is_data.sum():
        confirmed, are_people = np.mean(judged[added] > 0), ranks_among(judged[added], judged[~is_data]).mean() < 0.55
    return doubt, confirmed, doubt > 0 or are_people, doubt > 0 and auroc > _FOREIGN


def _added_share(people: np.ndarray, data: np.ndarray, plain: float = PLAIN) -> float:
    """The share of the data that cannot be people's, as the data has too few rows that score as low as they do."""
    return float(1 - np.mean(data <= np.quantile(people, plain)) / plain)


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


def _logits(log_odds: np.ndarray) -> np.ndarray:
    return np.column_stack([0 * log_odds, log_odds])
