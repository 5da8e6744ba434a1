"""A pretrained model's files, and all that can be read from them without torch.

The files are in a local folder or on the Hugging Face hub, and cached ones need no network. The hub's client and
transformers are imported on use, because the plain install has neither.
"""

import json
import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import xxhash
from PIL import Image

from ...errors import EmbedstoreError, InputError
from ...table.photos import Framing
from ..interface import Encoder, Model

_MODEL_SUFFIXES = (".json", ".txt", ".model", ".safetensors", ".bin", ".pth")
_VOCABULARIES = ["tokenizer.json", "vocab.txt", "vocab.json", "spiece.model", "sentencepiece.bpe.model"]
_TOKENIZER_SETTINGS = ["tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt"]


@dataclass(frozen=True)
class ModelFiles:
    """One revision of a model's files. ``revision`` is the hub's commit, or a digest of the local files."""

    name: str
    revision: str
    local: bool

    @classmethod
    def find(cls, name: str, revision: str, marker: str = "config.json") -> "ModelFiles":
        """Pin a model to one revision, downloading no more than its ``marker`` file."""
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        path = Path(name).expanduser()
        if path.exists():
            files = [f for f in sorted(path.iterdir()) if f.suffix in _MODEL_SUFFIXES] if path.is_dir() else [path]
            return cls(str(path.absolute()), _digest([f for f in files if not f.name.startswith(".")]), True)
        if path.is_absolute() or name.startswith("."):
            raise InputError(f"There is no model folder {name}. Check the path, or name a model on the hub.")
        with _downloading(name):
            cached = try_to_load_from_cache(name, marker, revision=revision)
            file = cached if isinstance(cached, str) else hf_hub_download(name, marker, revision=revision)
        return cls(name, Path(file).parent.name, False)

    @property
    def identity(self) -> dict[str, str]:
        # A folder is known by its content, so it may move.
        return {"model": "local" if self.local else self.name, "revision": self.revision}

    def file(self, choices: Sequence[str], companions: Sequence[str] = ()) -> Path:
        """The first of ``choices`` that the model has, with any ``companions`` (patterns) beside it."""
        from huggingface_hub import try_to_load_from_cache

        if self.local:
            path = Path(self.name)
            found = [path / name for name in choices] if path.is_dir() else [path]
        else:
            cached = (try_to_load_from_cache(self.name, name, revision=self.revision) for name in choices)
            found = [Path(file) for file in cached if isinstance(file, str)] or self._download(choices, companions)
        if file := next((file for file in found if file.is_file()), None):
            return file
        raise InputError(f"The model {self.name} has no {' or '.join(choices)}. Name a complete model of this kind.")

    def config(self) -> dict[str, Any]:
        """The contents of ``config.json``, as they are written."""
        with self.loading():
            return json.loads(self.file(["config.json"]).read_bytes())

    def weights(self) -> Path:
        """The file of weights, or the index of its shards, downloaded if need be."""
        names = ["model.safetensors", "model.safetensors.index.json", "pytorch_model.bin"]
        return self.file(names, ["model-*.safetensors"])

    def _download(self, choices: Sequence[str], companions: Sequence[str]) -> list[Path]:
        from huggingface_hub import errors, hf_hub_download, snapshot_download

        with _downloading(self.name):
            # Companions come first, so that a cached choice proves that they are there too.
            if companions:
                snapshot_download(self.name, revision=self.revision, allow_patterns=list(companions))
            for name in choices:
                try:
                    return [Path(hf_hub_download(self.name, name, revision=self.revision))]
                except errors.RemoteEntryNotFoundError:
                    continue
        return []

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Turn each library's own errors for a damaged or unsuitable model into an InputError."""
        try:
            yield
        except (EmbedstoreError, ImportError):
            raise
        except Exception as error:
            raise InputError(
                f"Cannot load the model {self.name}: {_first_line(error)} "
                "Check that it is complete, and of the kind that this feature needs."
            ) from error


@dataclass(frozen=True)
class TorchEncoder(Encoder):
    """An encoder whose model runs on torch. A subclass names that model's class in ``model_class``."""

    files: ModelFiles
    model_class: ClassVar[str]

    def check_device(self, device: str) -> None:
        from_models("device:choose_device", self.files)(device)

    def fetch(self) -> None:
        tokenizer_folder(self.files)
        self.files.weights()

    def load(self, device: str, precision: str) -> Model:
        return from_models(self.model_class, self.files)(self, device, precision)


def from_models(name: str, files: ModelFiles) -> Any:
    """The class or function ``"module:name"`` of the ``models`` package. This is a spec's only way to torch."""
    module, attribute = name.split(":")
    with libraries_for(files.name):
        return getattr(import_module(f"..models.{module}", __package__), attribute)


@contextmanager
def libraries_for(name: str) -> Iterator[None]:
    """Turn an ImportError into advice on what to install for the feature or model ``name``."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"'{name}' needs {error.name or error}, which is not installed. Embedding needs torch and "
            'the model libraries: run pip install ".[embed]" in the embedstore folder.'
        ) from None


@contextmanager
def quiet_transformers() -> Iterator[Any]:
    """The transformers module, without its loading bars and advice. The caller's settings are restored after."""
    logging.getLogger("transformers").addFilter(_is_not_about_torch)
    import transformers

    log = transformers.logging
    level, bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield transformers
    finally:
        log.set_verbosity(level)
        if bars:
            log.enable_progress_bar()


def _is_not_about_torch(record: logging.LogRecord) -> bool:
    # transformers says this when it is imported. Our own error follows, if torch is then needed.
    return not record.getMessage().startswith("PyTorch was not found")


def read_config(files: ModelFiles) -> Any:
    """The configuration of a transformers model, with the library's defaults filled in."""
    with files.loading(), quiet_transformers() as transformers:
        return transformers.AutoConfig.from_pretrained(files.file(["config.json"]).parent)


def tokenizer_folder(files: ModelFiles, *needed: str) -> Path:
    """The folder of the tokenizer's files and of any others ``needed``, downloaded if need be."""
    folder = files.file(_VOCABULARIES, _TOKENIZER_SETTINGS).parent
    for name in needed:
        files.file([name])
    return folder


@lru_cache(maxsize=8)  # `predict` plans chunk after chunk, and loading one takes longer than using it
def load_tokenizer(files: ModelFiles, *needed: str) -> Any:
    with files.loading(), quiet_transformers() as transformers:
        return transformers.AutoTokenizer.from_pretrained(tokenizer_folder(files, *needed))


def token_ids(files: ModelFiles, captions: list[str], most: int, special: bool) -> tuple[list[list[int]], np.ndarray]:
    """At most ``most`` ids for each caption, and which were cut short. ``special`` adds tokens such as [CLS]."""
    with files.loading():
        backend = load_tokenizer(files).backend_tokenizer
    backend.no_padding()
    backend.enable_truncation(most)
    tokens, cut = [], []
    for start in range(0, len(captions), 20_000):
        for encoding in backend.encode_batch_fast(captions[start : start + 20_000], add_special_tokens=special):
            tokens.append(encoding.ids)
            cut.append(len(tokens[-1]) == most and bool(encoding.overflowing))
    return tokens, np.array(cut)


def preprocessing(files: ModelFiles) -> tuple[Framing, tuple[float, ...], tuple[float, ...]]:
    """A transformers image model's resize and crop, and the mean and deviation by which it scales pixels."""
    with files.loading(), quiet_transformers() as transformers:
        settings = transformers.AutoImageProcessor.from_pretrained(files.file(["preprocessor_config.json"]).parent)
        sizes, crop = dict(settings.size), getattr(settings, "crop_size", None)
        scale = size = sizes.get("shortest_edge") or sizes["height"]
        squash = not sizes.get("shortest_edge")
        if crop and getattr(settings, "do_center_crop", False):
            size = dict(crop)["height"]
        elif share := getattr(settings, "crop_pct", None):  # ConvNeXt's rule, which ResNet's processor follows
            scale, squash = (size, True) if size >= 384 else (math.floor(size / share), False)
        framing = Framing(size, scale, squash, Image.Resampling(settings.resample).name.lower())
        if not settings.do_normalize:
            return framing, (0.0,) * 3, (1.0,) * 3
        return framing, tuple(settings.image_mean), tuple(settings.image_std)


@contextmanager
def _downloading(name: str) -> Iterator[None]:
    """Turn the hub's errors into an InputError."""
    from huggingface_hub import errors

    try:
        yield
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError):
        raise InputError(
            f"'{name}' is neither a folder nor a model (at that revision) that the hub offers you. Check the name."
        ) from None
    except Exception as error:
        raise InputError(
            f"Cannot download the model {name}: {_first_line(error)} Check the name and the network. For a machine "
            "without one, run `embedstore fetch` elsewhere and copy the cache, or name a folder with model=PATH."
        ) from error


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0].split(". ")[0].rstrip(".") + "."


def _digest(files: list[Path]) -> str:
    digest = xxhash.xxh3_128()
    for path in files:
        with path.open("rb") as file:
            while data := file.read(1 << 20):
                digest.update(data)
    return digest.hexdigest()
