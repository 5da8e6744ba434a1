"""Rows for the benchmarks of the judges: made-up embeddings of any shape, and real ones."""

import numpy as np

import embedstore


def made_up(n_rows, width, n_classes, gap=2.5, seed=0):
    """Float32 rows with a decaying spectrum along random axes, and labels of classes that overlap."""
    rng = np.random.default_rng(seed)
    spread = np.arange(1, width + 1) ** -0.75
    mixing = (spread[:, None] * np.linalg.qr(rng.normal(size=(width, width)))[0]).astype(np.float32)
    centres = (rng.normal(size=(n_classes, width)) * gap * (np.log(n_classes) / width) ** 0.5).astype(np.float32)
    X, y = np.empty((n_rows, width), np.float32), rng.permutation(n_rows) % n_classes
    for rows in np.array_split(np.arange(n_rows), n_rows // 10_000 + 1):
        X[rows] = (rng.standard_normal((len(rows), width), np.float32) + centres[y[rows]]) @ mixing + 0.05
    return X, y


def real(path):
    """A store's `sentence` vectors in a shuffled order, first with whether a machine wrote each, then by source."""
    store = embedstore.open(path)
    rows = store.rows.sample(frac=1, random_state=0)
    X = store["sentence"][rows.index.to_numpy()]
    return [(X, (rows["label"] != "human").to_numpy(int)), (X, rows["source"].factorize(sort=True)[0])]
