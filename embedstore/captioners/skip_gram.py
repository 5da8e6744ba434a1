"""First word embeddings from skip-gram with negative sampling."""

from collections.abc import Sequence

import numpy as np

from .vocabulary import END, START

WINDOW, NEGATIVES, PASSES = 5, 5, 10


def skip_gram(captions: Sequence[list[int]], first: np.ndarray, seed: int) -> np.ndarray:
    """``first``, ``(n_words, width)``, with the vectors of the words in ``captions`` replaced."""
    from gensim.models import Word2Vec

    sentences = [[str(number) for number in (START, *ids, END)] for ids in captions]
    # A second worker would make the result depend on timing.
    model = Word2Vec(
        sentences,
        vector_size=first.shape[1],
        sg=1,
        window=WINDOW,
        negative=NEGATIVES,
        epochs=PASSES,
        min_count=1,
        seed=seed % 2**32,
        workers=1,
    )
    # All of them lean one way. Without that, and at unit length, they are on the scale of a random start.
    vectors = model.wv.vectors - model.wv.vectors.mean(axis=0)
    embeddings = first.copy()
    embeddings[list(map(int, model.wv.index_to_key))] = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return embeddings
