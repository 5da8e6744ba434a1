"""Training captioners on the same photos, and scoring them and a baseline on the same test photos."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from sklearn.neighbors import NearestNeighbors

from .._errors import InputError
from ..scoring._metrics import caption_scores
from ._captioner import as_results, write_results
from ._data import TEST, Corpus
from ._settings import Decoding, Settings
from ._training import check_folder, new_record, train_on

# A model's captions of the test photos, and its figures by name.
Scored = tuple[pd.DataFrame, dict[str, float]]


class Comparison:
    """One split of a store, on which models are trained and scored. ``folder`` keeps them and their captions."""

    def __init__(self, corpus: Corpus, folder: Path, device: str) -> None:
        self._corpus, self._folder, self._device = corpus, folder, device
        test = self._corpus.side(TEST)
        self._photos = test.drop_duplicates("image")
        if len(self._photos) < 2:
            raise InputError("A comparison needs at least two test photos. Raise `test_share`, or add photos.")
        self._vectors = self._corpus.vectors[self._photos["vector"]]
        self._references = test.groupby("image", sort=False)["caption"].agg(list).tolist()
        self.description = {"feature": self._corpus.recipe.feature, "photos": self._corpus.photo_counts}

    def check(self, runs: Mapping[str, Settings]) -> None:
        """Refuse, before any training, a folder that holds other runs under these names."""
        if self._folder.is_file():
            raise InputError(f"{self._folder} is a file. Give `output` a folder.")
        for name, settings in runs.items():
            if (self._folder / name).exists():
                check_folder(self._folder / name, new_record(self._corpus, settings))

    def nearest_image(self) -> Scored:
        """Score the baseline that copies the first caption of the training or validation photo with the top cosine."""
        known = self._corpus.seen.drop_duplicates("vector")
        index = NearestNeighbors(n_neighbors=1, metric="cosine").fit(self._corpus.vectors[known["vector"]])
        nearest = index.kneighbors(self._vectors, return_distance=False)[:, 0]
        return self._score("nearest-image", known["words"].iloc[nearest].tolist(), {})

    def run(self, name: str, settings: Settings, decoding: Decoding) -> Scored:
        """Train a captioner, unless the folder has it already, and score it."""
        captioner = train_on(self._corpus, self._folder / name, settings, self._device, progress=True)
        figures = {
            "perplexity": min(captioner.perplexities),
            "parameters": captioner.n_parameters,
            "epochs": len(captioner.perplexities),
            "training_seconds": captioner.training_seconds,
        }
        return self._score(name, captioner.describe(self._vectors, decoding), figures)

    def _score(self, name: str, captions: list[str], figures: dict[str, float]) -> Scored:
        results, known = as_results(self._photos, captions, name), set(self._corpus.seen["words"])
        self._folder.mkdir(parents=True, exist_ok=True)
        write_results(results, self._folder / f"{name}.csv")
        variety = {
            "words_used": len({word for caption in captions for word in caption.split()}),
            "novel_share": sum(caption not in known for caption in captions) / len(captions),
        }
        return results, caption_scores(captions, self._references) | figures | variety
