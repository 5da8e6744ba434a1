"""``train``: epochs until the validation perplexity stops falling, with a checkpoint after each."""

import math
import sys
import time
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from ..encoders.models.device import choose_device
from ..errors import InputError
from ..store.locations import PathLike, claimed
from ..store.store import Store
from ..store.store import open as open_store
from . import folder as saved
from .batches import Examples
from .captioner import Captioner, load
from .corpus import Corpus, read_corpus
from .learner import Learner
from .network import Network
from .requirements import require
from .settings import Settings
from .skip_gram import skip_gram
from .splits import PHOTO_COUNTS, TRAIN, VALIDATION
from .vocabulary import Vocabulary


def train(
    store: Store | PathLike,
    path: PathLike,
    settings: Settings | None = None,
    *,
    feature: str | None = None,
    test_share: float = 0,
    device: str = "auto",
    progress: bool = False,
) -> Captioner:
    """Train on a store's human captions and image vectors, into the folder ``path``.

    The same call resumes an interrupted run, or returns a finished one. ``test_share`` sets aside the last photos
    by name, unless a ``split`` column names test photos. Memory holds one float32 vector for each photo.

    >>> train("stores/coco.zarr", "models/merge", Settings(architecture="merge"), feature="resnet18")
    """
    corpus = read_corpus(store if isinstance(store, Store) else open_store(store), feature, test_share)
    return train_on(corpus, Path(path).expanduser(), settings or Settings(), device, progress)


def train_on(corpus: Corpus, folder: Path, settings: Settings, device: str, progress: bool) -> Captioner:
    chosen, record = choose_device(device), new_record(corpus, settings)
    with claimed(folder.resolve()):
        if check_folder(folder, record):
            _say(progress, f"{folder} is trained already.")
        else:
            _say(
                progress,
                f"{folder}: {settings.architecture} on {corpus.recipe.feature}, {len(record.words):,} words, {chosen}. "
                + PHOTO_COUNTS.format(**corpus.photo_counts),
            )
            with torch.random.fork_rng([chosen] if chosen.type == "cuda" else []):
                _fit(corpus, folder, record, chosen, progress)
        (folder / saved.CHECKPOINT).unlink(missing_ok=True)
    return load(folder, device=device)


def new_record(corpus: Corpus, settings: Settings) -> saved.Record:
    if settings.embeddings == "skip-gram":
        require("Skip-gram embeddings", "skip-gram", "gensim")
    words = Vocabulary.of(corpus.side(TRAIN)["words"], settings.min_count).words
    return saved.Record(settings, corpus.recipe, corpus.digest, words, sorted(set(corpus.seen["image"])))


def check_folder(folder: Path, wanted: saved.Record) -> bool:
    """Whether this very run is finished there. Anything but this run is refused, and never overwritten."""
    finished = (folder / saved.DESCRIPTION).is_file()
    if not finished and not (folder / saved.CHECKPOINT).is_file():
        if folder.is_file() or any(not file.name.startswith(saved.CHECKPOINT) for file in folder.glob("*")):
            raise InputError(f"{folder} exists, and holds no captioner. Name a new or empty folder.")
        return False
    found, _ = saved.read_model(folder) if finished else saved.read_checkpoint(folder)
    old, new = ({**asdict(record.settings), "feature": record.recipe.feature} for record in (found, wanted))
    differences = [f"{name.replace('_', ' ')} {old[name]}, not {new[name]}" for name in old if old[name] != new[name]]
    if differences or found.data_digest != wanted.data_digest:
        raise InputError(
            f"{folder} holds another run, with {'; '.join(differences) or 'other captions, vectors or splits'}. "
            "Choose another folder, or delete this one."
        )
    return finished


def prepare(corpus: Corpus, record: saved.Record, device: torch.device) -> tuple[Learner, Examples, Examples]:
    """A new network, with the training and validation examples. All that it starts from is of the training rows."""
    settings, vocabulary, vectors = record.settings, Vocabulary(record.words), torch.from_numpy(corpus.vectors)
    sides, on_device = [corpus.side(TRAIN), corpus.side(VALIDATION)], vectors.to(device)
    ids = [[vocabulary.encode(caption) for caption in rows["words"]] for rows in sides]
    training, validation = (Examples(ids[n], rows["vector"].to_numpy(), on_device) for n, rows in enumerate(sides))

    torch.manual_seed(settings.seed % 2**64)
    network = Network(settings, len(vocabulary), vectors.shape[1])
    network.standardise_like(vectors[sides[0]["vector"].unique()])
    counts = training.word_counts(len(vocabulary)) + 1
    network.word_bias.data.copy_(torch.from_numpy(np.log(counts / counts.sum())))
    if settings.embeddings == "skip-gram":
        embeddings = network.embedding.weight.data
        embeddings.copy_(torch.from_numpy(skip_gram(ids[0], embeddings.numpy(), settings.seed)))
    return Learner(network.to(device)), training, validation


def _fit(corpus: Corpus, folder: Path, record: saved.Record, device: torch.device, progress: bool) -> None:
    learner, training, validation = prepare(corpus, record, device)
    if (folder / saved.CHECKPOINT).is_file():
        record, tensors = saved.read_checkpoint(folder)
        learner.restore(tensors)
        _say(progress, f"Resuming after epoch {len(record.perplexities)}.")
    history, settings = record.perplexities, record.settings
    with tqdm(total=len(training), unit=" captions", leave=False, disable=None if progress else True) as bar:
        while not history or (len(history) < settings.epochs and _since_best(history) < settings.patience):
            start = time.perf_counter()
            bar.reset()
            learner.run_epoch(training, len(history), bar.update)
            if not math.isfinite(perplexity := learner.perplexity(validation)):
                raise InputError(f"Training diverged in epoch {len(history) + 1}. Lower --learning-rate.")
            history.append(perplexity)
            if not _since_best(history):
                learner.keep_average()
            record.seconds += time.perf_counter() - start
            folder.mkdir(parents=True, exist_ok=True)
            saved.write_checkpoint(folder, record, learner.tensors())
            _say(progress, f"epoch {len(history)}: validation perplexity {perplexity:.2f}")
    if not _since_best(history):
        _say(progress, f"Stopped by --epochs {settings.epochs}, while the perplexity was still falling.")
    saved.write_model(folder, record, learner.best.state_dict())


def _since_best(perplexities: list[float]) -> int:
    return len(perplexities) - 1 - int(np.argmin(perplexities))


def _say(progress: bool, line: str) -> None:
    if progress:
        tqdm.write(line, file=sys.stderr)
