"""A pretrained model's files, and all that can be read from them without torch.

The files are in a local folder or on the Hugging Face hub, and cached ones need no network. The hub's client and
transformers are imported on use, because the plain install has neither.
"""

import copy
import json
import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import xxhash

from ..._errors import EmbedstoreError, InputError
from .._interface import Encoder, Model, well_formed

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_MODEL_SUFFIXES = (".json", ".txt", ".model", ".safetensors", ".bin", ".pth")
_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"
_VOCABULARIES = ["tokenizer.json", "vocab.txt", "vocab.json", "spiece.model", "sentencepiece.bpe.model"]
_TOKENIZER_SETTINGS = ["tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt"]
# transformers imports its parts on first use, and changes torch's settings while it loads. Neither is thread-safe.
_TRANSFORMERS_LOCK = threading.RLock()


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
            return cls(str(path.absolute()), digest_of([f for f in files if not f.name.startswith(".")]), True)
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
        """The first of ``choices`` that the model has, with those of ``companions`` that it has beside it."""
        if file := next(filter(None, map(self._present, choices)), None):
            return file
        # Companions come first, so that a cached choice proves that they are there too.
        for name in companions:
            self.optional_file(name)
        if file := next(filter(None, map(self.optional_file, choices)), None):
            return file
        raise InputError(f"The model {self.name} has no {' or '.join(choices)}. Name a complete model of this kind.")

    def optional_file(self, name: str) -> Path | None:
        """The file ``name``, downloaded if need be, or None if the model has none."""
        from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache

        # The cache also remembers which files the hub does not have.
        if self.local or try_to_load_from_cache(self.name, name, revision=self.revision) is not None:
            return self._present(name)
        with _downloading(self.name), suppress(errors.RemoteEntryNotFoundError):
            try:
                return Path(hf_hub_download(self.name, name, revision=self.revision))
            except errors.LocalEntryNotFoundError as error:
                if not isinstance(cause := error.__cause__, errors.HfHubHTTPError) or cause.response.status_code != 404:
                    raise
            # A mirror of the hub may answer with a bare 404, which the client does not note in its cache.
            folder = "--".join(["models", *self.name.split("/")])
            absent = Path(constants.HF_HUB_CACHE, folder, ".no_exist", self.revision, name)
            with suppress(OSError):
                absent.parent.mkdir(parents=True, exist_ok=True)
                absent.touch()
        return None

    def config(self) -> dict[str, Any]:
        """The contents of ``config.json``, as they are written."""
        with self.loading():
            return json.loads(self.file(["config.json"]).read_bytes())

    def optional_json(self, name: str) -> Any:
        """The contents of the JSON file ``name``, or an empty dictionary if the model has none."""
        with self.loading():
            return json.loads(file.read_bytes()) if (file := self.optional_file(name)) else {}

    def weights(self) -> Path:
        """The file of weights, or the index of its shards. It and any shards are downloaded if need be."""
        file = self.file([name + suffix for name in WEIGHT_FILES for suffix in ("", ".index.json")])
        if file.suffix == ".json":
            with self.loading():
                for shard in sorted(set(json.loads(file.read_bytes())["weight_map"].values())):
                    self.file([shard])
        return file

    def _present(self, name: str) -> Path | None:
        """The file ``name``, if it is on this machine."""
        from huggingface_hub import try_to_load_from_cache

        if self.local:
            file = path / name if (path := Path(self.name)).is_dir() else path
            return file if file.is_file() else None
        cached = try_to_load_from_cache(self.name, name, revision=self.revision)
        return Path(cached) if isinstance(cached, str) else None

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Turn each library's own errors for a damaged or unsuitable model into an InputError."""
        try:
            yield
        except (EmbedstoreError, ImportError):
            raise
        except Exception as error:
            if "trust_remote_code" in str(error):
                raise InputError(
                    f"The model {self.name} needs custom code from its own files, which embedstore never runs. Name "
                    "a model that transformers has built in, or load this one yourself in `register_encoder`."
                ) from None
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
        try:
            return from_models(self.model_class, self.files)(self, device, precision)
        except RuntimeError as error:
            if not from_models("device:is_out_of_memory", self.files)(error):
                raise
        raise EmbedstoreError(
            f"The model {self.files.name} ran out of memory as it loaded. Free the device, or pass another `device`."
        )


def from_models(name: str, files: ModelFiles) -> Any:
    """The class or function ``"module:name"`` of the ``models`` package. This is a spec's only way to torch."""
    module, attribute = name.split(":")
    with libraries_for(files.name):
        return getattr(import_module(f"..models._{module}", __package__), attribute)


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
    with _TRANSFORMERS_LOCK:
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
        return transformers.AutoConfig.from_pretrained(files.file(["config.json"]).parent, trust_remote_code=False)


def tokenizer_folder(files: ModelFiles, *needed: str) -> Path:
    """The folder of the tokenizer's files and of any others ``needed``, downloaded if need be."""
    folder = files.file(_VOCABULARIES, _TOKENIZER_SETTINGS).parent
    for name in needed:
        files.file([name])
    return folder


@lru_cache(maxsize=8)  # captions come in pieces, and loading a tokenizer takes longer than using it
def load_tokenizer(files: ModelFiles, *needed: str) -> Any:
    """The model's tokenizer. Threads share it, so it must not be changed, as calling it with ``truncation`` would."""
    with files.loading(), quiet_transformers() as transformers:
        return transformers.AutoTokenizer.from_pretrained(tokenizer_folder(files, *needed), trust_remote_code=False)


@lru_cache(maxsize=16)
def truncating_tokenizer(files: ModelFiles, most: int, side: str, lower: bool) -> Any:
    """A copy of the tokenizer's Rust back end that gives at most ``most`` tokens, and no padding."""
    from tokenizers import normalizers

    with files.loading():
        backend = copy.deepcopy(load_tokenizer(files).backend_tokenizer)
    backend.no_padding()
    backend.enable_truncation(most, direction=side)
    if lower:
        backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *filter(None, [backend.normalizer])])
    return backend


def token_ids(
    files: ModelFiles, captions: list[str], most: int, special: bool, side: str = "right", lower: bool = False
) -> tuple[list[list[int]], np.ndarray]:
    """At most ``most`` ids for each caption, and which were cut short, on that ``side``.

    ``special`` adds tokens such as [CLS], and ``lower`` puts the text in lower case first.
    """
    backend = truncating_tokenizer(files, most, side, lower)
    tokens, cut = [], []
    for start in range(0, len(captions), 20_000):
        batch = well_formed(captions[start : start + 20_000])
        for encoding in backend.encode_batch_fast(batch, add_special_tokens=special):
            tokens.append(encoding.ids)
            cut.append(len(tokens[-1]) == most and bool(encoding.overflowing))
    return tokens, np.array(cut, bool)


@contextmanager
def _downloading(name: str) -> Iterator[None]:
    """Turn the hub's errors into an InputError."""
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError:
        raise InputError(
            f"The model {name} is gated. Ask for access at https://huggingface.co/{name}, then {_LOG_IN}."
        ) from None
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError):
        raise InputError(
            f"'{name}' is neither a folder nor a model (at that revision) that the hub offers you. Check the name. "
            f"If it is private, {_LOG_IN}."
        ) from None
    except Exception as error:
        raise InputError(
            f"Cannot download the model {name}: {_first_line(error)} Check the name and the network. For a machine "
            "without one, run `embedstore fetch` elsewhere and copy the cache, or name a folder with model=PATH."
        ) from error


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0].split(". ")[0].rstrip(".") + "."


def digest_of(files: list[Path]) -> str:
    """One digest of the files' contents."""
    digest = xxhash.xxh3_128()
    for path in files:
        with path.open("rb") as file:
            while data := file.read(1 << 20):
                digest.update(data)
    return digest.hexdigest()
