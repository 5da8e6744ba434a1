"""Ranking rows for a person's attention. ``codes`` has each row's class as a number from 0, or -1 for none."""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from embedstore import LazyFeature
from embedstore._arrays.lazy import ArrayFeature, Join
from embedstore.similarity._vectors import read_units

from ..classifiers._linear import Logistic
from ..training._splitting import group_folds, groups_per_class

# More labelled rows than these, or than 100 a class, hardly change a probe's ranking.
_TRAINING_ROWS = 20_000
_CLUSTERED_ROWS, _CLUSTERED_VALUES, _KNOWN_ROWS = 2000, 50_000_000, 100
_CANDIDATES_A_PICK = 3
_MOST_EXPLORING, _EXPLORING_LABELS = 0.6, 50
# A few labels cannot choose a penalty.
_C = 10.0
_DOUBTED_SHARE = 0.05
_VALUES_IN_MEMORY = 100_000_000


def most_instructive(
    X: LazyFeature, codes: np.ndarray, candidates: np.ndarray, n: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the ``n`` candidates whose labels would teach most, and their likeliest classes if two are known.

    Some rows explore: all the candidates are clustered, and each of the largest clusters without a label gives one.
    That finds classes that nobody has seen yet, so its share falls as labels come in. For the others, only those
    candidates are clustered that a probe is unsure of and leans to give a rare class.
    """
    labelled, uncertain = _sample(codes, np.flatnonzero(codes >= 0), rng), candidates[:0]
    likeliest = None
    if len(np.unique(codes[labelled])) > 1:
        probe = Logistic(C=_C).fit(X.take(labelled), codes[labelled])
        probabilities = probe.predict_proba(X.take(candidates))
        second, first = np.partition(probabilities, -2)[:, -2:].T
        worth = (1 - first + second) * (probabilities @ (1 / np.bincount(codes[codes >= 0])[probe.classes_]))
        n_uncertain = n - int(n * min(_MOST_EXPLORING, _EXPLORING_LABELS / len(labelled)))
        pool = candidates[np.argsort(-worth, kind="stable")[: _CANDIDATES_A_PICK * n_uncertain]]
        uncertain = _representatives(X, pool, labelled[:0], n_uncertain, rng)
        likeliest = probe.classes_[probabilities.argmax(axis=1)]
    most = max(n, min(_CLUSTERED_ROWS, _CLUSTERED_VALUES // X.n_columns))
    pool = rng.permutation(candidates[~np.isin(candidates, uncertain)])[:most]
    known = np.concatenate([rng.permutation(labelled), uncertain])[-_KNOWN_ROWS:]
    rows = np.concatenate([uncertain, _representatives(X, pool, known, n - len(uncertain), rng)])
    return rows, None if likeliest is None else likeliest[np.searchsorted(candidates, rows)]


def _representatives(
    X: LazyFeature, pool: np.ndarray, labelled: np.ndarray, n: int, rng: np.random.Generator
) -> np.ndarray:
    """Return ``n`` rows of the pool, each at the middle of a cluster. Clusters with a ``labelled`` row come last."""
    if not (n and len(pool)):
        return pool[:0]
    rows = np.concatenate([pool, labelled])
    vectors = read_units(X.take(rows))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # repeated rows leave some clusters empty
        means = KMeans(min(n + len(labelled), len(rows)), max_iter=10, random_state=rng.integers(2**31)).fit(vectors)
    clusters = means.labels_[: len(pool)]
    distances = np.linalg.norm(vectors[: len(pool)] - means.cluster_centers_[clusters], axis=1)
    nearest_first, is_middle = np.argsort(distances, kind="stable"), np.zeros(len(pool), bool)
    is_middle[nearest_first[np.unique(clusters[nearest_first], return_index=True)[1]]] = True
    known = np.isin(clusters, means.labels_[len(pool) :])
    return pool[np.lexsort((-np.bincount(clusters)[clusters], known, ~is_middle))[:n]]


def held_out_probabilities(
    X: LazyFeature, codes: np.ndarray, groups: np.ndarray, may_train: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return each row's probability of each class, from a probe that saw no row of its group.

    Wrong labels mislead the probes too, so they are fitted again without the least likely ones. A class that is in one
    group only cannot be both learned and held out, and has the probability 0.
    """
    probabilities = np.zeros((len(X), codes.max() + 1), np.float32)
    sample = _sample(codes, np.flatnonzero(may_train), rng)
    is_seen = np.isin(groups, groups[sample])
    seen, unseen = np.flatnonzero(is_seen), np.flatnonzero(~is_seen)
    values, trains = X.take(seen), np.isin(seen, sample)
    # The sample lies in every block of a large store, so each fit would read all of that.
    if len(unseen) and len(seen) * X.n_columns <= _VALUES_IN_MEMORY:
        values = Join([ArrayFeature(np.asarray(part)) for part in values.parts()])
    first, probe = _cross_validated(values, codes[seen], groups[seen], trains, rng)
    if probe is None:
        return probabilities
    own = first[np.arange(len(seen)), codes[seen]]
    trusted = trains & (own >= np.quantile(own, _DOUBTED_SHARE))
    second, refitted = _cross_validated(values, codes[seen], groups[seen], trusted, rng)
    probabilities[seen, : first.shape[1]] = first if refitted is None else np.sqrt(first * second)
    if len(unseen):
        probe = probe if refitted is None else refitted
        probabilities[np.ix_(unseen, probe.classes_)] = probe.predict_proba(X.take(unseen))
    return probabilities


def _cross_validated(
    X: LazyFeature, codes: np.ndarray, groups: np.ndarray, trains: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, Logistic | None]:
    """Return all rows' probabilities from folds of the rows that train, and a probe fitted on those, if one can be."""
    probabilities, rows = np.zeros((len(X), codes.max(initial=0) + 1), np.float32), np.flatnonzero(trains)
    rows = rows[groups_per_class(codes[rows], groups[rows])[codes[rows]] > 1] if len(rows) else rows
    classes, learned = np.unique(codes[rows], return_inverse=True)
    if len(classes) < 2:
        return probabilities, None
    probe = Logistic(class_weight=None).fit(X.take(rows), codes[rows], groups[rows])
    if len(others := np.flatnonzero(~np.isin(groups, groups[rows]))):
        probabilities[np.ix_(others, classes)] = probe.predict_proba(X.take(others))
    for train, test in group_folds(learned, groups[rows], int(rng.integers(2**31))):
        held_out = np.flatnonzero(np.isin(groups, groups[rows[test]]))
        fold = Logistic(C=probe.C_, class_weight=None).fit(X.take(rows[train]), learned[train])
        probabilities[np.ix_(held_out, classes)] = fold.predict_proba(X.take(held_out))
    return probabilities, probe


def _sample(codes: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return enough of these rows to train on: the same share of each class, but about 100 rows of it at least."""
    shares = np.maximum(_TRAINING_ROWS / max(1, len(rows)), 100 / np.bincount(codes[rows]).clip(1))
    return rows[rng.random(len(rows)) < shares[codes[rows]]]
