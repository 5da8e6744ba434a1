"""Small tables and features with a known signal."""

import numpy as np
import pandas as pd

import embedstore


def make_rows(n_images=60):
    """Five rows an image, two of them human."""
    n = 5 * n_images
    source = np.tile(["human", "human", "git", "blip", "blip"], n_images)
    return pd.DataFrame(
        {
            "image": [f"{row // 5}.jpg" for row in range(n)],
            "caption": [f"caption {row}" for row in range(n)],
            "label": np.where(source == "human", "human", "machine"),
            "source": source,
        }
    )


def make_values(rows, shape, gap=2.5, seed=0):
    """Noise around 3, with a few directions in which the sources differ."""
    rng = np.random.default_rng(seed)
    values = 3 + rng.standard_normal((len(rows), int(np.prod(shape))))
    values[:, 4:] *= min(1, 4 / np.sqrt(values.shape[1]))
    values[:, 0] += gap * (rows["label"] == "machine")
    values[:, 1] += gap * (rows["source"] == "git")
    return values.reshape(len(rows), *shape).astype(np.float32)


def make_store(path, rows, **features):
    store = embedstore.create(path, rows)
    for name, values in features.items():
        store.add(name, values)
    return store
