"""The photos that a captioner is asked to describe, as vectors.

A trained captioner.

Generated captions as files: COCO results, or our own table.
"""

import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from tqdm import tqdm

from .._arrays.lazy import LazyFeature, as_lazy
from ..encoders.models.device import choose_device
from ..errors import InputError
from ..job.arguments import Folders
from ..recipe import Recipe
from ..store.locations import PathLike
from ..store.store import Store, as_store
from ..table.image_names import image_id, keys_by_name
from ..table.reading import load_table
from ..table.sources import Source
from ..table.table import Table, as_text
from ..table.writing import whole_file, write_csv
from ._data import Vocabulary, image_vectors, rows_with_images
from ._decoding import beam_search, sample
from ._files import Record, Tensors, read_model
from ._network import Network
from .settings import Decoding

Photos: TypeAlias = Store | Source
_ENCODED_AT_ONCE, _READ_AT_ONCE = 128, 8192


class PhotoVectors:
    """``rows`` has one line for each distinct image, and ``chunks`` yields their vectors.

    ``n_seen`` counts the photos that are among ``seen``, under any of their names. ``unseen`` leaves those out.
    """

    def __init__(self, photos: Photos, seen: Sequence[str], unseen: bool) -> None:
        store = as_store(photos)
        self._source = _table(photos) if store is None else store
        rows = rows_with_images(self._source) if isinstance(self._source, Store) else self._source.rows
        rows = rows.drop_duplicates("image")
        keys, _ = keys_by_name([rows, pd.DataFrame({"image": seen})])
        known = rows["image"].map(keys).isin({keys[name] for name in seen})
        self.rows, self.n_seen = rows[~known] if unseen else rows, int(known.sum())
        if self.rows.empty:
            raise InputError(
                "The captioner was trained or validated on all these photos. Give others, or drop --unseen; "
                "`captioner train --test-share` sets some aside."
            )

    def chunks(self, recipe: Recipe, images: Folders, device: str) -> Iterator[np.ndarray]:
        if isinstance(self._source, Store):
            for start in range(0, len(self.rows), _READ_AT_ONCE):
                yield image_vectors(recipe, self._source, self.rows.iloc[start : start + _READ_AT_ONCE])
            return
        encode, numbers = recipe.encoder(device), np.arange(len(self._source.rows))
        for start in range(0, len(self.rows), _ENCODED_AT_ONCE):
            chunk = self._source.keeping(np.isin(numbers, self.rows.index[start : start + _ENCODED_AT_ONCE]))
            yield np.asarray(encode(chunk, images), np.float32)


def _table(photos: Any) -> Table:
    table = load_table(photos, check_labels=False)
    if "image" not in table.rows:
        raise InputError(f"{table.origins[0]} has no 'image' column. Give a store, a folder, a photo, or such a table.")
    table.rows["image"] = as_text(table.rows["image"])
    return table


def as_results(rows: pd.DataFrame, captions: list[str], source: str) -> pd.DataFrame:
    """In the layout that ``embed`` reads."""
    results = rows.reset_index(drop=True).assign(caption=captions, label="machine", source=source)
    return results.filter(["image", "caption", "label", "source", "image_id", "split"])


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


def check_results_suffix(path: Path) -> None:
    if path.suffix.lower() not in (".json", ".csv"):
        raise InputError(f"{path}: give -o a name that ends in .json, for COCO results, or in .csv.")


def write_results(results: pd.DataFrame, path: Path) -> None:
    if path.suffix.lower() == ".csv":
        return write_csv(results, path)
    records = [{"image_id": i, "caption": text} for i, text in zip(_ids(results), results["caption"], strict=True)]
    with whole_file(path) as draft:
        draft.write_text(json.dumps(records, indent=1) + "\n", "utf-8")


def _ids(results: pd.DataFrame) -> list[int | None] | list[str]:
    """COCO's tools want integers. Names stay as they are unless each has a number of its own."""
    declared = as_text(results.get("image_id", results["image"]))
    numbers = [image_id(name) for name in declared.where(declared != "", results["image"])]
    return numbers if None not in numbers and len(set(numbers)) == len(numbers) else results["image"].tolist()
