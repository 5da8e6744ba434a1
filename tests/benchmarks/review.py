"""`review` on real captions and photos: `python -m tests.benchmarks.review [labels] [wrong] [million]`.

The captions' classes are the sets of data/wild, and a photo's is the first of some words that its captions use.
Every classifier that is scored, and cleanlab's, is scikit-learn's.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.metrics import recall_score
from sklearn.model_selection import cross_val_predict

import embedstore
import judges

DATA = Path(os.environ.get("EMBEDSTORE_DATA", "../shared/data"))
STORES = Path(os.environ.get("EMBEDSTORE_STORES", "stores"))
SUBJECTS = ["tennis", "train", "toilet", "pizza", "cat", "bus", "dog", "kitchen", "plane", "bed"]
SEEDS, BATCH, ROUNDS = range(5), 25, 12


def tasks():
    """Yield the name, the vectors and the classes of each task. Each has one large class and several rare ones."""
    if not (path := STORES / "review-captions.zarr").exists():
        rows = pd.read_parquet(DATA / "wild/captions.parquet")
        rows = rows[rows["caption"].str.split().str.len().between(4, 25)]
        rows = rows[rows.groupby("set")["set"].transform("size") >= 1500].groupby("set").sample(200, random_state=0)
        embedstore.embed(rows[["caption", "set"]], path, "sentence")
    store = embedstore.open(path)
    sets = store.rows["set"].to_numpy(str)
    for start in (0, 1):
        yield (
            f"captions {start + 1}",
            store["sentence"][:],
            np.where(np.isin(sets, np.unique(sets)[start::4]), sets, "other"),
        )
    if not (path := STORES / "review-photos.zarr").exists():
        rows = pd.read_csv(DATA / "coco/captions.csv").query("label == 'human'").groupby("image")["caption"]
        embedstore.embed(rows.agg(" ".join).reset_index(), path, "resnet18", images=DATA / "coco/images")
    store = embedstore.open(path)
    uses = [store.rows["caption"].str.lower().str.count(rf"{word}e?s?\b") >= 2 for word in SUBJECTS]
    yield "photos", store["resnet18"][:], np.select(uses, SUBJECTS, "other")


def scaled(X):
    X = X - X.mean(axis=0)
    return X / np.linalg.norm(X, axis=1).mean()


def store_of(folder, X, y):
    store = embedstore.create(Path(tempfile.mkdtemp(dir=folder), "x.zarr"), pd.DataFrame({"y": y}))
    store.add("x", X)
    return store


def learning_curve(X, y, seed, folder, by_review):
    """The balanced accuracy on a third of the rows, after each batch of labels from the others."""
    test, pool = np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) // 3])
    store, known, curve = store_of(folder, X[pool], [""] * len(pool)), np.zeros(len(pool), bool), []
    for number in range(1, 1 + ROUNDS * (1 if by_review else 3)):
        if by_review:
            known[judges.review(store, "x", target="y", next=BATCH, seed=seed)["row"]] = True
            store.set_column("y", np.where(known, y[pool], ""))
        else:
            known[: number * BATCH] = True
        model = LogisticRegression(C=10, class_weight="balanced").fit(scaled(X)[pool[known]], y[pool[known]])
        curve.append(recall_score(y[test], model.predict(scaled(X)[test]), average="macro", zero_division=0))
    return curve


def labels(folder):
    for name, X, y in tasks():
        ours, random = (np.mean([learning_curve(X, y, s, folder, by) for s in SEEDS], axis=0) for by in (True, False))
        for n in (100, 200, 400):
            goal = random[n // BATCH - 1]
            reached = np.flatnonzero(ours >= goal)
            needed = f"{(reached[0] + 1) * BATCH}" if len(reached) else f"over {ROUNDS * BATCH}"
            print(f"{name}: balanced accuracy {goal:.3f} takes {n} random labels, and {needed} by review")


def wrong(folder):
    from cleanlab.rank import get_label_quality_scores

    for name, X, y in tasks():
        found, codes = [], pd.factorize(y)[0]
        for seed in SEEDS:
            rng = np.random.default_rng(seed)
            planted, noisy = rng.choice(len(y), len(y) // 20, replace=False), codes.copy()
            noisy[planted] = (codes[planted] + rng.integers(1, codes.max() + 1, len(planted))) % (codes.max() + 1)
            ours = judges.review(store_of(folder, X, noisy), "x", target="y", wrong=len(planted), seed=seed)["row"]
            C = LogisticRegressionCV(Cs=[1, 3, 10, 30], cv=3, scoring="neg_log_loss").fit(scaled(X), noisy).C_
            probabilities = cross_val_predict(
                LogisticRegression(C=np.ravel(C)[0]), scaled(X), noisy, method="predict_proba"
            )
            theirs = [
                np.argsort(get_label_quality_scores(noisy, probabilities, method=method))[: len(planted)]
                for method in ("self_confidence", "normalized_margin")
            ]
            found.append([np.isin(rows, planted).mean() for rows in (ours, *theirs)])
        print(name, "planted labels found: review {:.3f}, cleanlab {:.3f} or {:.3f}".format(*np.mean(found, axis=0)))


def million(folder):
    if not (path := STORES / "review-million.zarr").exists():
        rng = np.random.default_rng(0)
        y, X = rng.integers(10, size=1_000_000), rng.standard_normal((1_000_000, 768), np.float32)
        X[np.arange(len(y)), y] += 3
        rows = pd.DataFrame({"all": y.astype(str), "some": np.where(np.arange(len(y)) < 500, y.astype(str), "")})
        embedstore.create(path, rows).add("x", X)
    for options in [{"target": "some", "next": 50}] * 2 + [
        {"target": "all", "wrong": 50},
        {"target": "new", "next": 50},
    ]:
        start = time.perf_counter()
        judges.review(path, "x", **options)
        print(options, f"{time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for part in (labels, wrong, million):
            if part.__name__ in (sys.argv[1:] or part.__name__.split()):
                part(scratch)
