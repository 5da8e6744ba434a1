"""Logistic and Ridge against scikit-learn, in memory, streamed, and on moments that splits share."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

import embedstore
from embedstore import InputError
from embedstore._arrays.lazy import as_lazy
from judges import Logistic, Ridge
from judges.classifiers import _second_moments
from judges.classifiers._lbfgs import Slope, minimise
from judges.classifiers._linear import _deal_folds
from judges.classifiers._second_moments import second_moments, sharing_moments
from tests.benchmarks.judges_samples import made_up
from tests.judges.classifiers.samples import TEST, TRAIN, standardised
from tests.judges.samples import make_values


def scaled(X):
    return StandardScaler().fit_transform(X.astype(float)) / np.sqrt(X.shape[1])


def reference(X, y, C, class_weight="balanced"):
    return linear_model.LogisticRegression(C=C, class_weight=class_weight, tol=1e-8, max_iter=5000).fit(X, y)


@pytest.mark.parametrize("memory", ["1GB", "1MB"])
@pytest.mark.parametrize("target", ["label", "source"])
def test_logistic_matches_scikit_learn(store, target, memory):
    y, X = store.rows[target], store["wide+narrow"]
    dense = np.hstack([standardised(store["wide"]) / 1.3**0.5, standardised(store["narrow"]) * (0.3 / 1.3) ** 0.5])
    expected = reference(dense[TRAIN], y[TRAIN], 5)
    judge = Logistic(C=5, memory=memory).fit(X.take(TRAIN), y[TRAIN])
    np.testing.assert_allclose(judge.predict_proba(X.take(TEST)), expected.predict_proba(dense[TEST]), atol=3e-3)


@pytest.mark.parametrize("memory", ["1GB", "1MB"])
@pytest.mark.parametrize("n_classes", [2, 7])
@pytest.mark.parametrize(
    "stored",
    [lambda X: X, lambda X: X.astype(np.float16), lambda X: X + np.float64(1e9), lambda X: (X * 1000).astype(np.int16)],
    ids=["float32", "float16", "far", "integers"],
)
def test_many_rows_reach_the_optimum_in_few_iterations(stored, n_classes, memory):
    X, y = made_up(9000, 32, n_classes, gap=1.5)
    X = stored(X)
    judge = Logistic(C=100, memory=memory).fit(X, y)
    np.testing.assert_allclose(judge.predict_proba(X), reference(scaled(X), y, 100).predict_proba(scaled(X)), atol=3e-3)
    assert judge.n_iter_ < 20


def test_logistic_penalises_noise_more_than_signal(store):
    rows = store.rows
    noise, signal = (Logistic().fit(make_values(rows, (40,), gap), rows["label"], rows["image"]) for gap in (0, 8))
    assert noise.C_ < 10 < signal.C_


@pytest.mark.parametrize("data", range(3))
def test_the_choice_of_c_is_steady_for_a_rare_class(data):
    X, y = made_up(1700, 96, 2, seed=data)
    rows = np.append(np.flatnonzero(y)[:19], np.flatnonzero(y == 0)[:801])
    chosen = [Logistic(random_state=seed).fit(X[rows], y[rows]).C_ for seed in range(6)]
    assert max(chosen) < 4 * min(chosen)


def test_a_streamed_fit_chooses_c_on_a_sample_that_keeps_the_rare_class():
    X, y = made_up(20_000, 16, 2)
    rows = np.append(np.flatnonzero(y)[:25], np.flatnonzero(y == 0)).repeat(2)
    whole, streamed = (Logistic(memory=memory).fit(X[rows], y[rows], rows) for memory in ("1GB", "1MB"))
    assert 1 / 4 < streamed.C_ / whole.C_ < 4


@pytest.mark.parametrize("y", [[0, 1], [0, 0, 0, 1], [0, 0, 1, 1, 2], [0, 1, 0, 1]])
@pytest.mark.parametrize("one_group", [False, True])
def test_classes_too_small_to_hold_out_are_still_learned(y, one_group):
    X = np.eye(3)[y] + np.random.default_rng(0).normal(0, 0.01, (len(y), 3)) * np.eye(3)[y]
    assert Logistic().fit(X, y, np.zeros(len(y)) if one_group else None).predict(X).tolist() == y


def test_folds_keep_groups_whole_and_spread_a_rare_class():
    groups = np.arange(300) // 3
    y = np.select([groups < 5, groups == 5], [1, 2], 0)
    folds = _deal_folds(y[None], groups, 5, np.random.default_rng(0))
    assert (np.ptp(folds.reshape(-1, 3), axis=1) == 0).all()
    assert set(folds[y == 1]) == set(range(5)) and set(folds[y == 2]) == {-1}


def test_held_out_scores_are_those_of_fits_without_each_fold():
    X, y = made_up(400, 12, 3, gap=1)
    groups, judge = np.arange(400) // 2, Logistic(C=3, class_weight=None)
    scores = judge.fit_copy(as_lazy(X), y, groups, None, to_calibrate=True).held_out_scores_
    folds = _deal_folds(y[None], groups, 5, judge._generator())
    for held_out in (folds == fold for fold in range(5)):
        expected = reference(scaled(X)[~held_out], y[~held_out], 3, None).decision_function(scaled(X)[held_out])
        np.testing.assert_allclose(scores[held_out], expected, atol=5e-3)


@pytest.mark.parametrize("class_weight", ["balanced", None])
@pytest.mark.parametrize("n_labels", [1, 2, 4])
def test_each_of_several_labels_gets_its_own_regression(n_labels, class_weight):
    X = made_up(600, 10, 2)[0]
    y = scaled(X)[:, :n_labels] + np.random.default_rng(0).normal(0, 0.2, (600, n_labels)) > 0.2
    judge = Logistic(C=7, class_weight=class_weight).fit(X, y)
    expected = [reference(scaled(X), label, 7, class_weight).predict_proba(scaled(X))[:, 1] for label in y.T]
    np.testing.assert_allclose(judge.predict_proba(X), np.transpose(expected), atol=2e-3)
    np.testing.assert_array_equal(judge.predict(X), judge.decision_function(X) > 0)
    assert judge.predict(X).shape == y.shape


def test_a_label_that_never_or_always_occurs_disturbs_no_other():
    X, label = made_up(300, 8, 2)
    y = np.column_stack([label, np.zeros(300), np.ones(300)])
    chances = Logistic().fit(X, y).predict_proba(X)
    assert roc_auc_score(label, chances[:, 0]) > 0.8 and chances[:, 1].max() < 0.01 and chances[:, 2].min() > 0.99
    with pytest.raises(InputError, match="only 0 and 1"):
        Logistic().fit(X, 2 * y)


def test_the_cap_on_iterations_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert Logistic(C=100, max_iter=2).fit(*made_up(300, 8, 2)).n_iter_ == 2


def test_problems_minimised_together_end_where_scipy_does():
    rng = np.random.default_rng(0)
    matrices, offsets = rng.normal(size=(3, 30, 5)) * [[[1]], [[30]], [[0.1]]], rng.normal(size=(3, 30))

    def measure(point):
        outputs = np.einsum("pij,pj->pi", matrices, point) + offsets
        gradient = np.einsum("pij,pi->pj", matrices, np.tanh(outputs))
        return Slope(np.logaddexp(outputs, -outputs).sum(axis=1), gradient, np.ones((3, 1)))

    found = minimise(measure, np.divide, np.ones((3, 5)), 1e-10, 200)
    expected = minimize(lambda flat: measure(flat.reshape(3, 5)).loss.sum(), np.zeros(15), tol=1e-9)
    assert found.converged and measure(found.point).loss.sum() == pytest.approx(expected.fun, rel=1e-7)


@pytest.fixture
def shared(tmp_path, monkeypatch):
    """A function that stores rows, and gives them with moments shared by three splits; and those splits."""
    monkeypatch.setattr(_second_moments, "_COSTLY", 0)
    monkeypatch.setenv("EMBEDSTORE_CACHE", str(tmp_path / "cache"))
    store = embedstore.create(tmp_path / "s.zarr", pd.DataFrame({"id": range(900)}))
    splits = [np.flatnonzero(np.arange(900) % 3 != fold) for fold in range(3)]

    def share(name, X):
        store.add(name, X)
        return sharing_moments(store[name], splits)

    return share, splits


def test_splits_and_targets_share_one_reading_of_the_moments(shared, monkeypatch):
    (share, splits), (X, y), read = shared, made_up(900, 10, 2), []
    original = _second_moments._read
    monkeypatch.setattr(_second_moments, "_read", lambda X, *rest: read.append(len(X)) or original(X, *rest))
    feature = share("x", X)
    for rows in [np.arange(900), *splits]:
        own = feature.take(rows)
        np.testing.assert_allclose(second_moments(own)[0].matrix, np.cov(X[rows].T) * (len(rows) - 1), atol=1e-4)
        for target in (y[rows] + 50, X[rows, 0] ** 2):
            expected = linear_model.Ridge().fit(X[rows].astype(float), target).predict(X)
            np.testing.assert_allclose(Ridge().fit(own, target).predict(X), expected, atol=1e-4)
        expected = reference(scaled(X[rows]), y[rows], 2).predict_proba(scaled(X[rows]))
        np.testing.assert_allclose(Logistic(2).fit(own, y[rows]).predict_proba(own), expected, atol=1e-3)
    assert read == [300] * 3


@pytest.mark.parametrize("judge", [Logistic(), Ridge()], ids=str)
def test_shared_moments_hold_nothing_of_the_test_rows(shared, judge):
    (share, splits), (X, y) = shared, made_up(900, 10, 2)
    spoiled = np.where(np.arange(900)[:, None] % 3, X, 1e6 * X)
    fitted = []
    for feature in (share("x", X), share("spoiled", spoiled)):
        second_moments(feature)  # as the other splits do
        fitted.append(judge.fit(feature.take(splits[0]), y[splits[0]]).state())
    np.testing.assert_equal(*fitted)
