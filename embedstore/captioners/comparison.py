"""Captioners and baselines that learn from the same photos, and are scored on the same others.

The baseline that writes nothing: it copies a caption of the most similar known photo.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors

from ..errors import InputError
from ..scoring.metrics import caption_scores
from ..store.store import Store
from ._data import TEST, Corpus, read_corpus
from .captioner import as_results, write_results
from .settings import Decoding, Settings

Entry = tuple[pd.DataFrame, dict[str, float]]


class Contest:
    """Each entry is its captions of the test photos, and its figures. ``folder`` keeps models and captions."""

    def __init__(self, store: Store, feature: str | None, test_share: float, folder: Path, device: str) -> None:
        self._corpus, self._folder, self._device = read_corpus(store, feature, test_share), folder, device
        test = self._corpus.side(TEST)
        self._photos = test.drop_duplicates("image")
        if len(self._photos) < 2:
            raise InputError("A comparison needs at least two test photos. Raise --test-share, or add photos.")
        self._vectors = self._corpus.vectors[self._photos["vector"]]
        self._references = test.groupby("image", sort=False)["caption"].agg(list).tolist()
        self.outline = {"feature": self._corpus.recipe.feature, "photos": self._corpus.photo_counts}

    def check(self, runs: Mapping[str, Settings]) -> None:
        """Refuse now a folder that holds other runs under these names."""
        from ._training import check_folder, new_record

        if self._folder.is_file():
            raise InputError(f"{self._folder} is a file. Give -o a folder.")
        for name, settings in runs.items():
            if (self._folder / name).exists():
                check_folder(self._folder / name, new_record(self._corpus, settings))

    def nearest(self) -> Entry:
        return self._entry("nearest-image", nearest_captions(self._corpus, self._vectors), {})

    def run(self, name: str, settings: Settings, decoding: Decoding) -> Entry:
        from ._training import train_on

        captioner = train_on(self._corpus, self._folder / name, settings, self._device, progress=True)
        figures = {
            "perplexity": min(captioner.perplexities),
            "parameters": captioner.n_parameters,
            "epochs": len(captioner.perplexities),
            "training_seconds": captioner._record.seconds,
        }
        return self._entry(name, captioner.describe(self._vectors, decoding), figures)

    def _entry(self, name: str, captions: list[str], figures: dict[str, float]) -> Entry:
        results, known = as_results(self._photos, captions, name), set(self._corpus.seen["words"])
        self._folder.mkdir(parents=True, exist_ok=True)
        write_results(results, self._folder / f"{name}.csv")
        variety = {
            "words_used": len({word for caption in captions for word in caption.split()}),
            "novel_share": sum(caption not in known for caption in captions) / len(captions),
        }
        return results, caption_scores(captions, self._references) | figures | variety


def nearest_captions(corpus: Corpus, vectors: np.ndarray) -> list[str]:
    """The first caption, normalised, of the training or validation photo with the highest cosine."""
    known = corpus.seen.drop_duplicates("vector")
    index = NearestNeighbors(n_neighbors=1, metric="cosine").fit(corpus.vectors[known["vector"]])
    return known["words"].iloc[index.kneighbors(vectors, return_distance=False)[:, 0]].tolist()
