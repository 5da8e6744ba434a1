import pickle
import shutil
import tracemalloc
from functools import partial

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import balanced_accuracy_score
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from embedstore import InputError
from embedstore._arrays.lazy import ArrayFeature, Block
from embedstore.pca.gram import gram_matrix
from judges import DNN, DecisionTree, LinearSVM, NaiveBayes, PolySVM
from judges.classifiers._approximation import Chunks
from judges.classifiers.registry import JUDGES, make_judge
from judges.classifiers.rows import HeldRows, WithGram, held
from judges.splitting import hold_out
from tests.judges.samples import make_rows, make_store, make_values

FEW_TREES = {"forest": {"n_estimators": 5}, "boosting": {"n_estimators": 6, "learning_rate": 0.5}}
# The judges with tests of their own for all of this are left to those.
NAMES = ["linear-svm", "poly-svm", "naive-bayes", "dnn", "tree", "forest", "boosting"]
ALL = [pytest.param(partial(JUDGES[name], **FEW_TREES.get(name, {})), id=name) for name in NAMES]
TRAIN, TEST = slice(0, 220), slice(220, None)


def flat(X):
    return np.asarray(X, np.float64).reshape(len(X), -1)


def scaled(X):
    dense = flat(X)
    dense = dense - dense[TRAIN].mean(axis=0)
    return dense / np.sqrt((dense[TRAIN] ** 2).sum(axis=1).mean())


@pytest.fixture(params=["narrow", "wide", "padded"])
def sample(request, store, padded):
    """A lazy feature, and its table."""
    if request.param == "padded":
        return padded
    return store[request.param], store.rows


@pytest.mark.parametrize("judge", ALL)
def test_estimator_checks(judge):
    results = check_estimator(judge(), on_fail=None, on_skip=None)
    assert len(results) > 40
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}


@pytest.mark.parametrize("target", ["label", "source"])
@pytest.mark.parametrize(
    ("ours", "options"),
    [
        (LinearSVM(), {"kernel": "linear", "class_weight": "balanced"}),
        (LinearSVM(C=30, class_weight=None), {"kernel": "linear", "C": 30}),
        (PolySVM(), {"kernel": "poly", "gamma": "scale", "coef0": 1, "class_weight": "balanced"}),
        (
            PolySVM(3, degree=2, gamma=2, coef0=0, class_weight=None),
            {"kernel": "poly", "C": 3, "degree": 2, "gamma": 2},
        ),
    ],
)
def test_svms_match_svc(sample, target, ours, options):
    X, rows = sample
    y, dense = rows[target].to_numpy(), scaled(X)
    theirs = SVC(**options, tol=1e-6, break_ties=True).fit(dense[TRAIN], y[TRAIN])
    ours.fit(X.take(TRAIN), y[TRAIN])
    assert not ours.approximate_
    close = np.isclose(ours.decision_function(X.take(TEST)), theirs.decision_function(dense[TEST]), atol=1e-2)
    assert close.mean() >= (1 if target == "label" else 0.98)  # a vote flips where a margin is about zero
    assert (ours.predict(X.take(TEST)) == theirs.predict(dense[TEST])).mean() >= 0.98


@pytest.mark.parametrize("C", [1e-4, 1, 100])
@pytest.mark.parametrize("gap", [0, 2, 20])
def test_the_interior_point_solver_is_no_worse_than_libsvm(C, gap):
    rows = make_rows()
    X = make_values(rows, (5,), gap)
    X = np.column_stack([X, X[:, 0], np.ones(len(X))])  # a repeated and a constant column
    signs, dense = np.where(rows["label"] == "machine", 1, -1)[TRAIN], scaled(X)[TRAIN]

    def objective(scores):
        w = np.linalg.lstsq(dense, scores - scores.mean(), rcond=1e-9)[0]
        return w @ w / 2 + C * np.maximum(0, 1 - signs * scores).sum()

    ours = LinearSVM(C, class_weight=None).fit(X[TRAIN], signs).decision_function(X[TRAIN])
    theirs = SVC(kernel="linear", C=C).fit(dense, signs).decision_function(dense)
    assert objective(ours) <= objective(theirs) * (1 + 1e-5)


@pytest.mark.parametrize("target", ["label", "source"])
@pytest.mark.parametrize("balanced", [True, False])
def test_naive_bayes_matches_gaussian_nb(sample, target, balanced):
    X, rows = sample
    y, k = rows[target].to_numpy(), rows[target].nunique()
    theirs = GaussianNB(priors=np.full(k, 1 / k) if balanced else None).fit(flat(X)[TRAIN], y[TRAIN])
    ours = NaiveBayes(class_weight="balanced" if balanced else None).fit(X.take(TRAIN), y[TRAIN])
    np.testing.assert_allclose(ours.predict_proba(X.take(TEST)), theirs.predict_proba(flat(X)[TEST]), atol=1e-4)


@pytest.mark.parametrize("judge", ALL)
def test_lazy_dense_and_shared_gram_agree(padded, judge):
    X, rows = padded
    y = rows["label"].to_numpy()
    forms = [X, WithGram(X, gram_matrix(X, 10**8), np.arange(len(X)))]
    expected = judge().fit(X[TRAIN], y[TRAIN]).decision_function(X[TEST])
    for form in forms:
        scores = judge().fit(form.take(TRAIN), y[TRAIN]).decision_function(form.take(TEST))
        np.testing.assert_allclose(scores, expected, rtol=1e-2, atol=1e-2)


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


def test_validation_rows_are_held_out_by_group_and_leave_every_class_to_train_on():
    groups = np.arange(200) // 4
    codes = np.where(groups == 7, 2, np.arange(200) % 2)
    for seed in range(30):
        train, validation = hold_out(codes, groups, 0.3, np.random.default_rng(seed))
        assert not set(groups[train]) & set(groups[validation])
        assert len(train) + len(validation) == 200 and len(validation) in (56, 60)
        assert set(codes[train]) == {0, 1, 2}


def test_the_dnn_stops_early_only_if_it_is_told_which_rows_repeat():
    rng = np.random.default_rng(0)
    groups = np.arange(600) // 6
    X, y = rng.standard_normal((100, 150))[groups], rng.integers(2, size=100)[groups]
    assert DNN().fit(X, y, groups).n_iter_ < 9 < DNN().fit(X, y).n_iter_


@pytest.mark.parametrize("judge", ALL)
@pytest.mark.parametrize("shape", [(12,), (30, 70)])
def test_a_fitted_judge_outlives_its_store(tmp_path, judge, shape):
    rows = make_rows(20)
    values = make_values(rows, shape)
    X = make_store(tmp_path / "gone.zarr", rows, x=values)["x"]
    fitted = judge().fit(X, rows["label"])
    expected = fitted.decision_function(X)
    shutil.rmtree(tmp_path / "gone.zarr")
    np.testing.assert_allclose(pickle.loads(pickle.dumps(fitted)).decision_function(values), expected, atol=1e-8)


@pytest.mark.parametrize("judge", ALL)
def test_padding_is_never_made_dense(judge):
    rng = np.random.default_rng(0)
    n, width = 1500, 50_000  # 300 MB in float32
    y = np.arange(n) % 2
    values = (rng.standard_normal((n, 40)) + y[:, None]).astype(np.float16)
    X = HeldRows([Block(np.arange(n), slice(0, 40), values)], np.arange(n), width, values.dtype)
    tracemalloc.start()
    try:
        accuracy = judge(**{"hidden": 16} if judge.func is DNN else {}).fit(X, y).score(X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert accuracy > (0.75 if judge.func is DecisionTree else 0.95) and peak < 100e6


@pytest.mark.parametrize("judge", [LinearSVM, PolySVM, DNN])
@pytest.mark.parametrize(("width", "target"), [(300, "label"), (300, "source"), (2100, "label")])
def test_in_little_memory_judges_are_approximate_and_nearly_as_good(judge, width, target):
    rows = make_rows(400).sort_values(target)  # the order that is worst for minibatches
    X, y = make_values(rows, (width,), gap=4), rows[target].to_numpy()
    train, test = np.arange(len(X)) % 2 == 0, np.arange(len(X)) % 2 == 1
    little = "3MB" if width == 300 else "8MB"
    exact, rough = (judge(memory=memory).fit(X[train], y[train]) for memory in ("1GB", little))
    assert rough.approximate_ and not exact.approximate_
    scores = [balanced_accuracy_score(y[test], fitted.predict(X[test])) for fitted in (exact, rough)]
    assert scores[0] > 0.9 and scores[1] > scores[0] - 0.025


def test_chunks_give_every_row_once_and_mix_a_sorted_table():
    X = ArrayFeature(np.arange(5000.0)[:, None])
    chunks = list(Chunks(X, np.arange(0, 5000, 2), np.asarray, 1000, np.random.default_rng(0)))
    assert sorted(np.concatenate([rows for rows, _ in chunks])) == list(range(0, 5000, 2))
    for rows, values in chunks:
        assert (values[:, 0] == rows).all() and len(rows) <= 1000 and 0.3 < (rows < 2500).mean() < 0.7


def test_held_rows_are_the_same_rows(padded):
    rows = [5, 3, 3, 200, 0]
    np.testing.assert_array_equal(held(padded[0]).take(rows), flat(padded[0].take(rows)))


@pytest.mark.parametrize("judge", [LinearSVM, PolySVM, DNN])
def test_the_cap_on_iterations_warns(store, judge):
    with pytest.warns(ConvergenceWarning) as caught:
        fitted = judge(max_iter=2).fit(store["narrow"], store.rows["label"])
    assert "Raise max_iter" in str(caught[-1].message) and fitted.n_iter_ == 2


@pytest.mark.parametrize("judge", ALL)
@pytest.mark.parametrize("width", [3, 2100])
def test_constant_rows_give_finite_scores(judge, width):
    X = np.full((40, width), 0.1)
    assert np.isfinite(judge().fit(X, np.arange(40) % 2).decision_function(X + 1)).all()


@pytest.mark.parametrize("judge", ALL)
def test_lazy_input_is_checked_too(store, judge):
    y = store.rows["label"]
    fitted = judge().fit(store["narrow"], y)
    with pytest.raises(ValueError, match=r"2100 features.*expecting 12"):
        fitted.predict(store["wide"])
    with pytest.raises(ValueError, match="NaN"):
        fitted.predict(ArrayFeature(np.full((2, 12), np.nan)))
    with pytest.raises(ValueError, match="inconsistent"):
        judge().fit(store["narrow"], y[:10])


def test_options_by_name():
    judge = make_judge("poly-svm:C=0.5,degree=2,max-iter=1e4,class_weight=none")
    assert judge.get_params() == PolySVM(0.5, degree=2, max_iter=10_000, class_weight=None).get_params()
    assert make_judge("dnn", weighted=False).class_weight is None
    assert make_judge("dnn:class_weight=balanced", weighted=False).class_weight == "balanced"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("svm", "no judge 'svm'.*linear-svm"),
        ("linear-svm:c=1", "no option 'c'.*C, "),
        ("linear-svm:C=-1", "C must be a number above 0"),
        ("linear-svm:C=nan", "C must be"),
        ("linear-svm:C=big", "C must be"),
        ("poly-svm:degree=2.5", "whole number"),
        ("poly-svm:gamma=1e200", "overflow"),
        ("dnn:dropout=1", "below 1"),
        ("naive-bayes:class_weight=even", "balanced"),
    ],
)
def test_bad_options(text, message):
    with pytest.raises(InputError, match=message):
        make_judge(text)


@pytest.mark.parametrize("width", [12, 2100])
@pytest.mark.parametrize("judge", [LinearSVM, PolySVM, NaiveBayes])
def test_a_column_far_from_zero_changes_nothing(judge, width):
    rows = make_rows(20)
    X = make_values(rows, (width,)).astype(np.float64)
    moved = X + 1.7e9 * (np.arange(width) == 2)
    near, far = (judge().fit(A[:70], rows["label"][:70]).decision_function(A[70:]) for A in (X, moved))
    np.testing.assert_allclose(far, near, atol=0.01)


def test_scoring_many_classes_never_holds_every_margin():
    rng = np.random.default_rng(0)
    judge, X = LinearSVM().fit(rng.normal(size=(90, 2)), np.arange(90) % 30), rng.normal(size=(30_000, 2))
    tracemalloc.start()
    scores = judge.decision_function(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(X) * 435 // 2
    np.testing.assert_allclose(scores[-5:], judge.decision_function(X[-5:]))


def test_groups_may_have_missing_values():
    """The rows without a group make one more, which sorts last."""
    rows = make_rows(20)
    X, missing = make_values(rows, (5,)), rows["image"].mask(rows.index < 3)
    choices = (missing, missing.fillna("last"), None)
    blank, named, ungrouped = (DNN(4).fit(X, rows["label"], groups).decision_function(X) for groups in choices)
    np.testing.assert_array_equal(blank, named)
    assert not np.allclose(blank, ungrouped)
