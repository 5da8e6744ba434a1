"""`Logistic` beside scikit-learn, which gets its rows ready scaled: one fit, and the choice of C.

python -m tests.benchmarks.judges_linear [fit] [choose] [STORE.zarr]

A store, if given, has the feature `sentence` and the columns `label` and `source`, and replaces the made-up rows.
"""

import sys
import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight
from threadpoolctl import threadpool_limits

from judges import Logistic

from .judges_samples import made_up, real
from .timing import report, seconds

C = 10
SHAPES = [(150_000, 768, 2), (30_000, 384, 20), (20_000, 384, 300)]


def objective(probabilities, slopes, y):
    weights = compute_sample_weight("balanced", y)
    return log_loss(y, probabilities, sample_weight=weights) + np.square(slopes).sum() / (2 * C * len(y))


def quickest(peer, X, y):
    """On few cores, scikit-learn's two kinds of thread get in each other's way. So it also runs without OpenMP's."""
    with threadpool_limits(1, "openmp"):
        alone = seconds(lambda: peer.fit(X, y))
    return min(alone, seconds(lambda: peer.fit(X, y))) if alone < 5 else alone


def one_fit(X, scaled, y, name):
    """scikit-learn's tolerance is lowered from its default until its loss is within a thousandth of ours."""
    judge = Logistic(C)
    ours = seconds(lambda: judge.fit(X, y), 3)
    loss = objective(judge.predict_proba(X), judge.state()["axes"] * X.std(0, float) * X.shape[1] ** 0.5, y)
    for tolerance in (1e-4, 3e-5, 1e-5, 1e-6):
        peer = LogisticRegression(C=C, class_weight="balanced", tol=tolerance, max_iter=5000)
        theirs = quickest(peer, scaled, y)
        if (reached := objective(peer.predict_proba(scaled), peer.coef_, y)) < loss * 1.001:
            break
    against = f"scikit-learn (tol {tolerance:g}, loss {reached:.5f})"
    report(f"one fit, {name} (loss {loss:.5f})", ours, against, theirs, 4 if y.max() == 1 else 2.5)


def choice(X, scaled, y, name):
    peer = LogisticRegressionCV(cv=5, class_weight="balanced", scoring="neg_log_loss", max_iter=5000)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        theirs = quickest(peer, scaled, y)
    report(f"choosing C, {name}", seconds(lambda: Logistic().fit(X, y)), "LogisticRegressionCV", theirs, 12)


def main(*words):
    files = [word for word in words if word.endswith(".zarr")]
    chosen = [work for word, work in (("fit", one_fit), ("choose", choice)) if word in words] or [one_fit, choice]
    for X, y in real(files[0]) if files else (made_up(*shape) for shape in SHAPES):
        scaled = (StandardScaler().fit_transform(X.astype(float)) / X.shape[1] ** 0.5).astype(np.float32)
        for work in chosen:
            work(X, scaled, y, f"{len(X):,} x {X.shape[1]} in {y.max() + 1} classes")


if __name__ == "__main__":
    main(*sys.argv[1:])
