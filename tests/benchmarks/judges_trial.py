"""One trial of 16 cells against scikit-learn on the dense array, and a second SVM setting against a first."""

import os
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import balanced_accuracy_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC
from sklearn.utils.class_weight import compute_sample_weight

import embedstore
import judges

from .timing import report, run_measured, seconds

STORE = Path(__file__).parents[2] / "stores" / "coco.zarr"
FEATURE = "contextual-disjoint"
SIZES = (None, 10, 50, 100)
N_ROWS = 1400


def with_scikit_learn(train, test, labels, truth):
    """Each cell's balanced accuracy. One PCA serves all three sizes, and each SVM predicts only once."""
    pca = PCA(max(SIZES[1:]), random_state=0)
    reduced = pca.fit_transform(train), pca.transform(test)
    weights, scores = compute_sample_weight("balanced", labels), {}
    for size in SIZES:
        A, B = (train, test) if size is None else (part[:, :size] for part in reduced)
        scores[size, "naive-bayes"] = GaussianNB(priors=[0.5, 0.5]).fit(A, labels).predict(B)
        mean = A.mean(axis=0)
        A, B = A - mean, B - mean
        scale = np.sqrt(np.einsum("ij,ij->i", A, A).mean())
        A /= scale
        B /= scale
        models = {
            "linear-svm": SVC(kernel="linear"),
            "poly-svm": SVC(kernel="poly", gamma=1, coef0=1),
            "dnn": MLPClassifier((128,), early_stopping=True, n_iter_no_change=5, random_state=0),
        }
        for name, model in models.items():
            scores[size, name] = model.fit(A, labels, sample_weight=weights).predict(B)
    return {cell: balanced_accuracy_score(truth, predicted) for cell, predicted in scores.items()}


def one_trial():
    store = embedstore.open(STORE)
    rows = store.rows
    images = rows["image"].unique()[: N_ROWS // 7]
    runs = []
    with tempfile.TemporaryDirectory() as cache:
        os.environ["EMBEDSTORE_CACHE"] = cache
        ours = seconds(
            lambda: runs.append(judges.evaluate(store, FEATURE, pca=SIZES, trials=1, where={"image": images}))
        )

    test = runs[0].predictions["row"].unique()
    train = np.setdiff1d(np.flatnonzero(rows["image"].isin(images)), test)
    labels = (rows["label"] == "machine").to_numpy()
    dense = store[FEATURE][train], store[FEATURE][test]  # read before the clock starts
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        theirs = seconds(lambda: runs.append(with_scikit_learn(*dense, labels[train], labels[test])))

    work = f"one trial of {FEATURE}'s 16 cells, {len(train) + len(test):,} rows"
    report(work, ours, "scikit-learn on the dense array", theirs, 20)
    for cell in runs[0].results:
        print(
            f"  pca {cell['pca']}, {cell['judge']}: balanced accuracy {cell['balanced_accuracy']:.3f}; "
            f"scikit-learn {runs[1][cell['pca'], cell['judge']]:.3f}"
        )


def second_setting():
    """Whole commands, start-up included: the same one with an empty cache, and after another setting."""

    def run(judge, pca, cache):
        program = Path(sys.executable).with_name("embedstore")
        command = [program, "evaluate", STORE, "-f", FEATURE, "-j", judge, "--pca", pca]
        return run_measured(command, {**os.environ, "EMBEDSTORE_CACHE": cache})[0]

    with tempfile.TemporaryDirectory() as warm:
        run("linear-svm", "none,10,50,100", warm)
        for judge in ("linear-svm:C=10", "poly-svm:C=10"):
            for pca in ("100", "none,10,50,100", "none"):
                with tempfile.TemporaryDirectory() as cold:
                    first = run(judge, pca, cold)
                report(f"-j {judge} --pca {pca}, afterwards", run(judge, pca, warm), "as a first run", first, 5)


def main():
    if not STORE.exists():
        print(f"judges: skipped, since there is no {STORE}")
        return
    one_trial()
    second_setting()


if __name__ == "__main__":
    main()
