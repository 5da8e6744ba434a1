"""Five trials of the default judge on 7,000 stored rows, against the same pipeline in plain scikit-learn."""

import os
import tempfile

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, log_loss
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

import embedstore
import judges
from embedstore._names import joined
from tests.benchmarks.timing import report, seconds


def plain_trial(parts, rows, train, test):
    """scikit-learn has no closed form for groups left out, so it gets five folds, and the three likeliest C."""
    shares = np.array([0.3 if part.shape[1] <= 32 else 1 for part in parts])
    fitted, tested = np.float32(1), np.float32(1)
    for part, share in zip(parts, (shares / shares.sum()).tolist(), strict=True):
        scaled = StandardScaler().fit(part[train]).transform(part)
        training, gamma = scaled[train], 0.5 / part.shape[1]
        fitted = fitted + share * rbf_kernel(training, gamma=gamma)
        tested = tested + share * rbf_kernel(scaled[test], training, gamma=gamma)
    machine, (names, kinds) = rows["label"].to_numpy() == "machine", np.unique(rows["source"], return_inverse=True)
    of_machines = np.isin(names, rows["source"][machine])
    targets, weights = (
        np.eye(len(names), dtype=np.float32)[kinds[train]],
        compute_sample_weight("balanced", machine[train]),
    )
    tried = []
    for C in (1, 3, 9):
        ridge = KernelRidge(alpha=1 / C, kernel="precomputed")
        scores = cross_val_predict(ridge, fitted, targets, groups=rows["image"].iloc[train], cv=GroupKFold(5))
        stack = LogisticRegression(C=10, max_iter=1000).fit(scores, kinds[train], weights)
        chances = (stack.predict_proba(scores) @ of_machines).clip(0, 1)
        tried.append((log_loss(machine[train], chances, sample_weight=weights), C, ridge, stack))
    *_, ridge, stack = min(tried)
    chances = stack.predict_proba(ridge.fit(fitted, targets).predict(tested)) @ of_machines
    return balanced_accuracy_score(machine[test], chances > 0.5)


def main():
    store, found = embedstore.open("stores/coco.zarr"), {}
    with tempfile.TemporaryDirectory() as cache:  # an earlier evaluation's results must not be reused
        os.environ["EMBEDSTORE_CACHE"] = cache
        ours = seconds(lambda: found.update(ours=judges.evaluate(store, "style")))
    tests = [lines["row"].to_numpy() for _, lines in found["ours"].predictions.groupby("trial")]

    def plain():
        parts, rows = [np.asarray(store[name], np.float32) for name in joined("style")], store.rows
        found["plain"] = np.mean([plain_trial(parts, rows, np.setdiff1d(rows.index, test), test) for test in tests])

    report("5 trials of kernel-svm on style", ours, "scikit-learn", seconds(plain), 3)
    print(f"Balanced accuracy: {found['ours'].results[0]['balanced_accuracy']:.3f}; scikit-learn: {found['plain']:.3f}")


if __name__ == "__main__":
    main()
