"""A row's weight counts as that many copies of it."""

import numpy as np
import pytest
from sklearn.base import clone

from embedstore import InputError
from judges import (
    DNN,
    DecisionTree,
    GradientBoosting,
    KernelSVM,
    LinearSVM,
    Logistic,
    NaiveBayes,
    PolySVM,
    RandomForest,
    Ridge,
)
from tests.benchmarks.judges_samples import made_up

COUNTS = np.random.default_rng(0).integers(4, size=240)
OTHERS = [KernelSVM(), KernelSVM(memory="1MB"), DNN(16), DecisionTree(), RandomForest(20), GradientBoosting(30)]


def scores(judge, X):
    return judge.predict(X) if isinstance(judge, Ridge) else judge.decision_function(X)


@pytest.mark.parametrize("width", [6, 300])
@pytest.mark.parametrize(
    "judge",
    [Logistic(5), Logistic(5, class_weight={0: 3}), LinearSVM(), PolySVM(), NaiveBayes(), Ridge(), Ridge(memory="1MB")],
    ids=str,
)
def test_weights_equal_repeated_rows(judge, width):
    X, y = made_up(300, width, 2)
    weighted = clone(judge).fit(X[:240], y[:240], sample_weight=COUNTS)
    repeated = clone(judge).fit(X[:240].repeat(COUNTS, axis=0), y[:240].repeat(COUNTS))
    np.testing.assert_allclose(scores(weighted, X), scores(repeated, X), atol=5e-3)


@pytest.mark.parametrize("judge", OTHERS, ids=str)
def test_light_rows_hardly_count_and_weightless_ones_not_at_all(judge):
    X, truth = made_up(900, 4, 2, gap=4)
    wrong = np.arange(900) % 3 > 0
    y = np.where(wrong, 1 - truth, truth)
    without = clone(judge).fit(X[~wrong], y[~wrong]).decision_function(X)
    np.testing.assert_allclose(clone(judge).fit(X, y, sample_weight=~wrong).decision_function(X), without, atol=1e-6)
    light = clone(judge).fit(X, y, sample_weight=np.where(wrong, 0.01, 1))
    assert light.score(X, truth) > 0.85 > 0.5 > clone(judge).fit(X, y).score(X, truth)


@pytest.mark.parametrize("weight", [1e-4, 1e6])
@pytest.mark.parametrize("judge", [KernelSVM(), Logistic()], ids=str)
def test_the_choice_of_c_undoes_the_scale_of_the_weights(judge, weight):
    X, y = made_up(200, 100, 2)
    weighted = clone(judge).fit(X, y, sample_weight=np.full(200, weight))
    np.testing.assert_allclose(weighted.predict_proba(X), clone(judge).fit(X, y).predict_proba(X), atol=0.02)


@pytest.mark.parametrize("weights", [[1, 1], [1, 1, -1, 1], [1, 1, np.nan, 1], [0, 0, 0, 0], [[1, 1, 1, 1]]])
def test_bad_weights(weights):
    with pytest.raises(InputError, match="sample_weight"):
        Logistic().fit(np.eye(4), [0, 1, 0, 1], sample_weight=weights)
