import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

from judges import DNN
from tests.benchmarks.judges_samples import made_up
from tests.judges.classifiers.samples import TEST, TRAIN, flat


def test_the_dnn_on_inner_products_is_the_dnn_on_columns(store):
    X, y = flat(store["narrow"]), store.rows["label"].to_numpy()
    widened = np.pad(X, [(0, 0), (0, 2100)])
    primal, dual = (DNN().fit(A[TRAIN], y[TRAIN]).decision_function(A[TEST]) for A in (X, widened))
    np.testing.assert_allclose(dual, primal, atol=0.02)
    assert balanced_accuracy_score(y[TEST] == "machine", dual > 0) > 0.8


def test_the_dnn_learns_what_no_line_separates():
    X = np.random.default_rng(0).standard_normal((1200, 2))
    y = X[:, 0] * X[:, 1] > 0
    assert DNN().fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.93


def test_the_dnn_stops_early_only_if_it_is_told_which_rows_repeat():
    rng = np.random.default_rng(0)
    groups = np.arange(600) // 6
    X, y = rng.standard_normal((100, 150))[groups], rng.integers(2, size=100)[groups]
    assert DNN().fit(X, y, groups).n_iter_ < 9 < DNN().fit(X, y).n_iter_


@pytest.mark.slow
def test_the_dnn_learns_many_classes_of_a_few_rows():
    X, y = made_up(2000, 128, 300)
    assert DNN().fit(X[:1500], y[:1500]).score(X[1500:], y[1500:]) > 15 / 300
