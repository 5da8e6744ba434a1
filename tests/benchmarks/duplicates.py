"""`duplicates` on planted pairs, and on altered copies of real photos.

python -m tests.benchmarks.duplicates [--rows N ...] [--topics N] [--threshold T] [--photos N]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.metrics.pairwise import cosine_similarity

import embedstore

from .timing import DATA, run_measured

# The share of each side that a copy keeps, and its JPEG quality.
COPIES = {
    "quality 75": (1, 75),
    "quality 30": (1, 30),
    "double": (2, 75),
    "three quarters": (0.75, 85),
    "half": (0.5, 75),
}


def planted(n_rows, width, threshold, topics):
    """Random rows, and the pairs among them: a tenth of the rows, at cosines just above the threshold.

    With topics, a row is a direction that all share, plus its topic's, plus its own. With none the rows have no
    structure, which is the hardest case for an index.
    """
    random = np.random.default_rng(0)
    values = random.standard_normal((n_rows, width), np.float32)
    if topics:
        centres = random.standard_normal((topics, width), np.float32) + random.standard_normal(width, np.float32)
        for part in np.array_split(values, 100):
            part += centres[random.integers(topics, size=len(part))]
    pairs = random.permutation(n_rows)[: n_rows // 20 * 2].reshape(-1, 2)
    first, step = values[pairs[:, 0]], random.standard_normal((len(pairs), width), np.float32)
    first /= np.linalg.norm(first, axis=1, keepdims=True)
    step -= first * np.vecdot(first, step)[:, None]
    step /= np.linalg.norm(step, axis=1, keepdims=True)
    cosine = threshold + 0.001
    values[pairs[:, 1]] = cosine * first + (1 - cosine**2) ** 0.5 * step
    return values, pairs


def recall(found, pairs):
    clusters = found.set_index("row")["cluster"]
    return np.mean(clusters.reindex(pairs[:, 0]).to_numpy() == clusters.reindex(pairs[:, 1]).to_numpy())


def at_scale(folder, n_rows, threshold, topics):
    path, result = folder / f"{n_rows}.zarr", folder / "found.parquet"
    values, pairs = planted(n_rows, 768, threshold, topics)
    embedstore.create(path, pd.DataFrame({"id": range(n_rows)})).add("v", values)
    del values
    code = f"import embedstore; embedstore.duplicates({str(path)!r}, 'v', {threshold}).to_parquet({str(result)!r})"
    seconds, peak = run_measured([sys.executable, "-c", code])
    found = pd.read_parquet(result)
    print(
        f"{n_rows:,} rows: {seconds:.0f} s; peak {peak / 1e9:.2f} GB; recall {recall(found, pairs):.3f}; "
        f"{(~found['row'].isin(pairs.ravel())).sum()} other rows",
        flush=True,
    )


def on_photos(folder, n_photos):
    """Each copy is compared with its original alone. In a cluster, the other copies would link the two."""
    originals, copies = sorted((DATA / "coco" / "images").resolve().iterdir()), []
    for kind, (scale, quality) in COPIES.items():
        for original in originals[:n_photos]:
            copies.append(folder / f"{kind} {original.name}")
            with Image.open(original) as photo:
                photo.resize([round(side * scale) for side in photo.size]).save(copies[-1], quality=quality)
    table = pd.DataFrame({"image": map(str, originals + copies)})
    vectors = embedstore.embed(table, folder / "photos.zarr", "resnet18", progress=False)["resnet18"][:]
    among, with_copies = np.split(cosine_similarity(vectors, vectors[: len(originals)]), [len(originals)])
    own = with_copies.reshape(len(COPIES), n_photos, -1).diagonal(axis1=1, axis2=2)
    for threshold in (0.98, 0.95, 0.92, 0.9, 0.85):
        shares = [f"{kind} {share:.3f}" for kind, share in zip(COPIES, (own >= threshold).mean(axis=1), strict=True)]
        n_false = (np.triu(among, 1) >= threshold).sum()
        print(f"threshold {threshold}: {'; '.join(shares)}; {n_false} false pairs among {len(originals):,} photos")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[100_000, 1_000_000])
    parser.add_argument("--topics", type=int, default=0)
    parser.add_argument("--threshold", type=float, default=0.98)
    parser.add_argument("--photos", type=int, default=150)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for n_rows in arguments.rows:
            at_scale(Path(folder), n_rows, arguments.threshold, arguments.topics)
        if arguments.photos:
            on_photos(Path(folder), arguments.photos)


if __name__ == "__main__":
    main()
