"""Each judge beside the fastest library for its method, through its class, `evaluate` or `train`.

python -m tests.benchmarks.judges_peers ROWS CLASSES [class] [evaluate] [train] [JUDGE...] [STORE.zarr]

Through the class, each side fits three quarters of the rows and predicts the rest. `evaluate` stands beside five such
splits on all cores, and `train` beside five folds and a last fit. The libraries get their rows ready scaled, in memory.
"""

import os
import sys
import tempfile
import warnings

import numpy as np
import pandas as pd
from joblib import parallel_config
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegressionCV, RidgeClassifier, SGDClassifier
from sklearn.model_selection import KFold, ShuffleSplit, cross_val_predict, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

import embedstore
import judges
from judges.classifiers._registry import make_judge

from .judges_samples import made_up, real
from .timing import report, seconds

WIDTH = 128
EXACT_ROWS = 12_000  # beyond, our kernel methods are approximate, and so are their peers


def peers(n_rows, n_classes):
    """For each judge, the libraries' estimators of which the quickest counts."""
    exact, drawn = n_rows <= EXACT_ROWS, min(1.0, 20_000 / n_rows)
    polynomial = {"kernel": "poly", "gamma": 1, "coef0": 1, "degree": 3}
    return {
        "logistic": [LogisticRegressionCV(cv=3, scoring="neg_log_loss", max_iter=1000)],
        "kernel-svm": [
            SVC(gamma=0.5) if exact else make_pipeline(Nystroem(gamma=0.5, n_components=4096), RidgeClassifier())
        ],
        "linear-svm": [LinearSVC(loss="hinge"), SVC(kernel="linear") if exact else SGDClassifier(n_jobs=-1)],
        "poly-svm": [
            SVC(**polynomial)
            if exact
            else make_pipeline(Nystroem(**polynomial, n_components=1536), SGDClassifier(n_jobs=-1))
        ],
        "naive-bayes": [GaussianNB()],
        "dnn": [
            MLPClassifier(128, learning_rate_init=0.01, early_stopping=n_rows > 20 * n_classes, n_iter_no_change=5)
        ],
        "tree": [DecisionTreeClassifier(criterion="log_loss", max_leaf_nodes=32, min_samples_leaf=5)],
        "forest": [RandomForestClassifier(200, min_samples_leaf=5, max_samples=drawn, n_jobs=-1)],
        "boosting": [LGBMClassifier(verbose=-1)],
    }


def run_ours(way, name, X, y, store):
    """The balanced accuracy on held-out rows."""
    if way == "evaluate":
        return judges.evaluate(store, "x", name).results[0]["balanced_accuracy"]
    if way == "train":
        return judges.train(store, "x", name).training["held_out"]["balanced_accuracy"]
    return run_peer(way, make_judge(name), X, y)


def run_peer(way, estimator, X, y):
    with parallel_config("threading"):
        if way == "evaluate":
            splits = ShuffleSplit(5, test_size=0.25, random_state=0)
            return cross_val_score(estimator, X, y, cv=splits, scoring="balanced_accuracy", n_jobs=-1).mean()
        if way == "train":
            truth, predicted = y, cross_val_predict(estimator, X, y, cv=KFold(5), n_jobs=-1)
            estimator.fit(X, y)
        else:
            cut = len(X) * 3 // 4
            truth, predicted = y[cut:], estimator.fit(X[:cut], y[:cut]).predict(X[cut:])
    return pd.Series(truth == predicted).groupby(truth).mean().mean()


def timed(run, *arguments):
    scores = []
    return seconds(lambda: scores.append(run(*arguments))), scores[0]


def main(n_rows=5000, n_classes=2, *words):
    n_rows, n_classes, files = int(n_rows), int(n_classes), [word for word in words if word.endswith(".zarr")]
    X, y = (each[:n_rows] for each in real(files[0])[n_classes > 2]) if files else made_up(n_rows, WIDTH, n_classes)
    scaled = (X - X.mean(axis=0)) / np.sqrt(X.var(axis=0).sum())
    others = peers(n_rows, n_classes)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        os.environ["EMBEDSTORE_CACHE"] = folder
        store = embedstore.create(f"{folder}/s.zarr", pd.DataFrame({"label": [f"c{code}" for code in y]}))
        store.add("x", X)
        judges.evaluate(store, "x", "naive-bayes", trials=1)  # so that imports are not timed
        for way in [word for word in words if word in ("class", "evaluate", "train")] or ["class"]:
            for name in [word for word in words if word in others] or others:
                ours, score = timed(run_ours, way, name, X, y, store)
                results = {repr(peer).split("(")[0]: timed(run_peer, way, peer, scaled, y) for peer in others[name]}
                peer = min(results, key=results.get)
                work = f"{name}, {way}, {n_rows:,} x {X.shape[1]} in {y.max() + 1} classes ({score:.3f})"
                report(work, ours, f"{peer} ({results[peer][1]:.3f})", results[peer][0], 0.8)


if __name__ == "__main__":
    main(*sys.argv[1:])
