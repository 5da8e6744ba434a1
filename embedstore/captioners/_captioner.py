"""A trained captioner: loading it, captioning photos with it, and writing the captions to a file."""

import json
import sys
from collections.abc import Iterator
from typing import TypeAlias, cast

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from tqdm import tqdm

from .._arrays.lazy import LazyFeature, as_lazy
from .._errors import InputError
from .._io.atomic import whole_file
from .._io.urls import Location, local_path
from ..encoders.models._device import choose_device
from ..photos._names import image_id, keys_by_name
from ..photos._photos import Folders
from ..store._locations import PathLike
from ..store._store import Store, as_store
from ..table._inputs import Inputs
from ..table._reading import Source
from ..table._table import Table, as_text
from ..table._writing import write_csv
from ._data import Vocabulary, image_vectors, rows_with_images
from ._decoding import beam_search, sample
from ._files import Record, Tensors, read_model
from ._network import WordModel
from ._settings import Decoding

Photos: TypeAlias = Store | Source
_ENCODED_AT_ONCE, _READ_AT_ONCE = 128, 8192
# The word scores of one decoding step: few enough for a CPU's cache, and enough to fill a GPU.
_SCORES_AT_ONCE = {"cpu": 1 << 19, "cuda": 1 << 26, "mps": 1 << 24}


class Captioner:
    """A trained caption generator. Get one from :func:`train` or :func:`load`.

    Attributes
    ----------
    settings : Settings
        What it was trained with.
    feature : str
        The name of the image feature that it reads.
    perplexities : list of float
        The validation perplexity after each epoch. The weights are those of the lowest.
    n_parameters : int
        The number of its weights.
    training_seconds : float
        How long its epochs took.

    Examples
    --------
    >>> import numpy as np, pandas as pd, embedstore
    >>> from embedstore import captioners
    >>> rows = pd.DataFrame({"image": range(40), "caption": ["A cat sleeps.", "A dog runs."] * 20})
    >>> store = embedstore.create("pets.zarr", rows)
    >>> _ = store.add("mine", np.eye(2)[[0, 1] * 20])
    >>> settings = captioners.Settings(state_size=16, batch_size=4, epochs=5)
    >>> _ = captioners.train(store, "pets", settings, feature="mine", test_share=0.05)
    >>> captioners.load("pets").generate(store, captioners.Decoding(beam=5), unseen=True)
      image       caption    label source
    0     8  a cat sleeps  machine   pets
    1     9    a dog runs  machine   pets
    """

    def __init__(self, name: str, record: Record, weights: Tensors, device: torch.device) -> None:
        self._name, self._record, self._device = name, record, device
        self._vocabulary = Vocabulary(record.words)
        with torch.random.fork_rng([]):
            self._network = WordModel(record.settings, len(self._vocabulary), record.recipe.n_columns)
        self._network.load_state_dict(weights)
        self._network.to(device).eval()
        self.settings, self.feature, self.perplexities = record.settings, record.recipe.feature, record.perplexities
        self.n_parameters = sum(weight.numel() for weight in self._network.parameters())
        self.training_seconds = record.seconds

    def generate(
        self,
        photos: Photos,
        decoding: Decoding | None = None,
        *,
        images: Folders = None,
        unseen: bool = False,
        source: str | None = None,
        encoding: str | None = None,
        progress: bool = False,
    ) -> pd.DataFrame:
        """Write a caption for each distinct image.

        Parameters
        ----------
        photos : Store, path or DataFrame
            A store that holds the feature; or a folder, a photo or a table, whose photos are then encoded.
        decoding : Decoding, optional
            How words are chosen. The default is a beam search.
        images : path or list of paths, optional
            The folders that hold a table's photos.
        unseen : bool, default False
            Leave out the images, by name or id, that were trained or validated on.
        source : str, optional
            The value for the ``source`` column. The default is the name of the model's folder.
        encoding : str, optional
            The encoding of a table's file, if it is not UTF-8.
        progress : bool, default False
            Show progress on standard error.

        Returns
        -------
        DataFrame
            The columns ``image``, ``caption``, ``label`` and ``source``, as ``embed`` reads them, and the input's
            ``image_id`` and ``split`` if it has them.
        """
        decoding, captions = decoding or Decoding(), []
        store = as_store(photos)
        origin = Inputs(cast(Source, photos), check_labels=False, encoding=encoding).table() if store is None else store
        if isinstance(origin, Table):
            origin.require("image", self.feature)
        rows = (rows_with_images(origin) if isinstance(origin, Store) else origin.rows).drop_duplicates("image")
        # A photo may have been seen under another of its names.
        keys, _ = keys_by_name([rows, pd.DataFrame({"image": self._record.seen_images})])
        seen = rows["image"].map(keys).isin({keys[name] for name in self._record.seen_images})
        if unseen:
            rows = rows[~seen]
        if rows.empty:
            raise InputError("The model was trained or validated on all these photos. Give others, or drop `unseen`.")
        random = np.random.default_rng(decoding.seed)
        with tqdm(total=len(rows), unit=" photos", leave=False, disable=None if progress else True) as bar:
            for vectors in self._vectors(origin, rows, images):
                captions += self._decode(vectors, decoding, random)
                bar.update(len(vectors))
        if progress and (unseen or seen.any()):
            note = f"Seen in training, by name: {seen.sum():,} of {len(seen):,}. `unseen` leaves them out."
            print(f"Left out as seen in training, by name: {seen.sum():,}." if unseen else note, file=sys.stderr)
        return as_results(rows, captions, source or self._name)

    def describe(self, vectors: ArrayLike | LazyFeature, decoding: Decoding | None = None) -> list[str]:
        """Write a caption for each image vector.

        Parameters
        ----------
        vectors : array or LazyFeature of shape (n, width)
            Values of the feature that the captioner was trained on.
        decoding : Decoding, optional
            How words are chosen. The default is a beam search.

        Returns
        -------
        list of str
            The ``n`` captions, in lower case and without punctuation.
        """
        values, width, decoding = np.array(vectors, np.float32), self._record.recipe.n_columns, decoding or Decoding()
        if values.ndim != 2 or values.shape[1] != width:
            raise InputError(f"This captioner takes '{self.feature}', of shape (n, {width}), not {values.shape}.")
        self._record.recipe.check(as_lazy(vectors))
        if not np.isfinite(values).all():
            raise InputError("The vectors hold NaN or infinity. Leave those rows out.")
        return self._decode(values, decoding, np.random.default_rng(decoding.seed))

    def __repr__(self) -> str:
        return f"<captioner {self._name}: {self.settings.architecture} {self.settings.cell} on {self.feature}>"

    def _vectors(self, origin: Store | Table, rows: pd.DataFrame, images: Folders) -> Iterator[np.ndarray]:
        """Yield the vectors of some of the origin's rows in chunks: read from a store, or encoded from photos."""
        recipe = self._record.recipe
        if isinstance(origin, Store):
            for start in range(0, len(rows), _READ_AT_ONCE):
                yield image_vectors(recipe, origin, rows.iloc[start : start + _READ_AT_ONCE])
        else:
            encode = recipe.encoder(str(self._device))
            for start in range(0, len(rows), _ENCODED_AT_ONCE):
                chunk = origin.keeping(origin.rows.index.isin(rows.index[start : start + _ENCODED_AT_ONCE]))
                yield np.asarray(encode(chunk, images), np.float32)

    @torch.inference_mode()
    def _decode(self, vectors: np.ndarray, decoding: Decoding, random: np.random.Generator) -> list[str]:
        captions: list[str] = []
        step = max(1, _SCORES_AT_ONCE[self._device.type] // (decoding.beam * len(self._vocabulary)))
        for start in range(0, len(vectors), step):
            batch = torch.from_numpy(vectors[start : start + step]).to(self._device)
            if decoding.temperature is None:
                ids = beam_search(self._network, batch, decoding.beam, decoding.max_words, decoding.length_penalty)
            else:
                draws = torch.from_numpy(random.random((len(batch), decoding.max_words + 1), np.float32))
                ids = sample(self._network, batch, decoding.temperature, draws.to(self._device))
            captions += map(self._vocabulary.decode, ids.tolist())
        return captions


def load(path: PathLike, *, device: str = "auto") -> Captioner:
    """Load a captioner that :func:`train` saved. Loading runs no code from its files.

    Parameters
    ----------
    path : path
        The model's folder.
    device : str, default "auto"
        Where it runs, such as "cpu" or "cuda:0".

    Returns
    -------
    Captioner
        See that class for an example.
    """
    folder, torch_device = local_path(path, "A captioner"), choose_device(device)
    return Captioner(folder.resolve().name, *read_model(folder), torch_device)


def as_results(rows: pd.DataFrame, captions: list[str], source: str) -> pd.DataFrame:
    """Return the captions of these rows' images, in the layout that ``embed`` reads."""
    results = rows.reset_index(drop=True).assign(caption=captions, label="machine", source=source)
    return results.filter(["image", "caption", "label", "source", "image_id", "split"])


def check_results_suffix(path: Location) -> None:
    if path.suffix.lower() not in (".json", ".csv"):
        raise InputError(f"{path}: give `output` a name that ends in .json, for COCO results, or in .csv.")


def write_results(results: pd.DataFrame, path: Location) -> None:
    """Write generated captions as our own table if ``path`` ends in .csv, and else as COCO results."""
    if path.suffix.lower() == ".csv":
        return write_csv(results, path)
    # COCO's tools want an integer for each image. Unless each has one of its own, they get the names.
    declared = as_text(results.get("image_id", results["image"]))
    numbers = [image_id(name) for name in declared.where(declared != "", results["image"])]
    ids = numbers if None not in numbers and len(set(numbers)) == len(numbers) else results["image"]
    records = [{"image_id": each, "caption": text} for each, text in zip(ids, results["caption"], strict=True)]
    with whole_file(path) as draft:
        draft.write_text(json.dumps(records, indent=1) + "\n", "utf-8")
