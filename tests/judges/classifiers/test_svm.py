import tracemalloc

import numpy as np
import pytest
from sklearn.svm import SVC

from judges import LinearSVM, PolySVM
from tests.benchmarks.judges_samples import made_up
from tests.judges.classifiers.samples import TEST, TRAIN, scaled
from tests.judges.samples import make_rows, make_values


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


@pytest.mark.slow
def test_scoring_many_classes_never_holds_every_margin():
    rng = np.random.default_rng(0)
    judge, X = LinearSVM().fit(rng.normal(size=(90, 2)), np.arange(90) % 30), rng.normal(size=(30_000, 2))
    tracemalloc.start()
    scores = judge.decision_function(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(X) * 435 // 2
    np.testing.assert_allclose(scores[-5:], judge.decision_function(X[-5:]))


@pytest.mark.slow
@pytest.mark.parametrize("judge", [LinearSVM, PolySVM])
def test_an_approximate_fit_of_many_classes_is_nearly_as_good(judge):
    X, y = made_up(1400, 64, 7)
    exact, rough = (judge(memory=memory).fit(X[:420], y[:420]) for memory in ("1GB", "1.2MB"))
    assert rough.approximate_ and rough.decision_function(X).shape == (1400, 7)
    assert rough.score(X[420:], y[420:]) > exact.score(X[420:], y[420:]) - 0.025 > 0.6
