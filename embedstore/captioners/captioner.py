"""A trained captioner."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from tqdm import tqdm

from .._arrays.lazy import LazyFeature, as_lazy
from ..encoders.models.device import choose_device
from ..errors import InputError
from ..job.arguments import Folders
from ..store.locations import PathLike
from .decoding import beam_search, sample
from .folder import Record, Tensors, read_model
from .network import Network
from .photos import Photos, PhotoVectors, as_results
from .settings import Decoding
from .vocabulary import Vocabulary

# The word scores of one decoding step: few enough for a CPU's cache, and enough to fill a GPU.
_SCORES_AT_ONCE = {"cpu": 1 << 19, "cuda": 1 << 26, "mps": 1 << 24}


class Captioner:
    """Get one from :func:`train` or :func:`load`.

    Attributes
    ----------
    settings, feature : what it was trained with.
    perplexities : the validation perplexity after each epoch. The weights are those of the lowest.
    n_parameters : the count of its weights.
    """

    def __init__(self, name: str, record: Record, weights: Tensors, device: torch.device) -> None:
        self._name, self._record, self._device = name, record, device
        self._vocabulary = Vocabulary(record.words)
        with torch.random.fork_rng([]):
            self._network = Network(record.settings, len(self._vocabulary), record.recipe.n_columns)
        self._network.load_state_dict(weights)
        self._network.to(device).eval()
        self.settings, self.feature, self.perplexities = record.settings, record.recipe.feature, record.perplexities
        self.n_parameters = sum(weight.numel() for weight in self._network.parameters())

    def generate(
        self,
        photos: Photos,
        decoding: Decoding | None = None,
        *,
        images: Folders = None,
        unseen: bool = False,
        source: str | None = None,
        progress: bool = False,
    ) -> pd.DataFrame:
        """``image``, ``caption``, ``label`` and ``source`` for each distinct image, as ``embed`` reads them.

        ``photos`` is a store that holds the feature; or a folder, a photo, or a table whose photos are under
        ``images``, which are then encoded. ``unseen`` leaves out the names that were trained or validated on.

        >>> load("models/merge").generate("photos/", Decoding(beam=5))
        """
        decoding, captions = decoding or Decoding(), []
        chosen = PhotoVectors(photos, self._record.seen_images, unseen)
        random = np.random.default_rng(decoding.seed)
        with tqdm(total=len(chosen.rows), unit=" photos", leave=False, disable=None if progress else True) as bar:
            for vectors in chosen.chunks(self._record.recipe, images, str(self._device)):
                captions += self._decode(vectors, decoding, random)
                bar.update(len(vectors))
        if progress and unseen:
            print(f"Left out as seen in training, by name: {chosen.n_seen:,}.", file=sys.stderr)
        elif progress and chosen.n_seen:
            note = f"Seen in training, by name: {chosen.n_seen:,} of {len(captions):,}. --unseen leaves them out."
            print(note, file=sys.stderr)
        return as_results(chosen.rows, captions, source or self._name)

    def describe(self, vectors: ArrayLike | LazyFeature, decoding: Decoding | None = None) -> list[str]:
        """A caption for each row of ``(n, width)`` values of the feature."""
        given, width, decoding = vectors, self._record.recipe.n_columns, decoding or Decoding()
        vectors = np.array(given, np.float32)
        if vectors.ndim != 2 or vectors.shape[1] != width:
            raise InputError(f"This captioner takes '{self.feature}', of shape (n, {width}), not {vectors.shape}.")
        self._record.recipe.check(as_lazy(given))
        if not np.isfinite(vectors).all():
            raise InputError("The vectors hold NaN or infinity. Leave those rows out.")
        return self._decode(vectors, decoding, np.random.default_rng(decoding.seed))

    def __repr__(self) -> str:
        return f"<captioner {self._name}: {self.settings.architecture} {self.settings.cell} on {self.feature}>"

    @torch.inference_mode()
    def _decode(self, vectors: np.ndarray, how: Decoding, random: np.random.Generator) -> list[str]:
        captions: list[str] = []
        step = max(1, _SCORES_AT_ONCE[self._device.type] // (how.beam * len(self._vocabulary)))
        for start in range(0, len(vectors), step):
            batch = torch.from_numpy(vectors[start : start + step]).to(self._device)
            if how.temperature is None:
                ids = beam_search(self._network, batch, how.beam, how.max_words, how.length_penalty)
            else:
                draws = torch.from_numpy(random.random((len(batch), how.max_words + 1), np.float32))
                ids = sample(self._network, batch, how.temperature, draws.to(self._device))
            captions += map(self._vocabulary.decode, ids.tolist())
        return captions


def load(path: PathLike, *, device: str = "auto") -> Captioner:
    """The captioner in a folder that :func:`train` made. Loading runs no code from it."""
    folder, chosen = Path(path).expanduser(), choose_device(device)
    return Captioner(folder.resolve().name, *read_model(folder), chosen)
