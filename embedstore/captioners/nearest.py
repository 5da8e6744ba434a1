"""The baseline that writes nothing: it copies a caption of the most similar known photo."""

import numpy as np
from sklearn.neighbors import NearestNeighbors

from .corpus import Corpus


def nearest_captions(corpus: Corpus, vectors: np.ndarray) -> list[str]:
    """The first caption, normalised, of the training or validation photo with the highest cosine."""
    known = corpus.seen.drop_duplicates("vector")
    index = NearestNeighbors(n_neighbors=1, metric="cosine").fit(corpus.vectors[known["vector"]])
    return known["words"].iloc[index.kneighbors(vectors, return_distance=False)[:, 0]].tolist()
