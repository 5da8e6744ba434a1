"""A pretrained model's files, and all that can be read from them without torch.

The files are in a local folder or on the Hugging Face hub, and cached ones need no network. The hub's client and
transformers are imported on use, because the plain install has neither.
"""

import hashlib
import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from ..._errors import EmbedstoreError, InputError
from ..._io.extras import needing
from .._interface import Encoder, Items, Model
from ._tokens import CaptionTokenizer, truncating

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_MODEL_SUFFIXES = (".json", ".txt", ".model", ".safetensors", ".bin", ".pth")
_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"
_VOCABULARIES = ["tokenizer.json", "vocab.txt", "vocab.json", "spiece.model", "sentencepiece.bpe.model"]
TOKENIZER_SETTINGS = ["tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt"]
# These architectures number their positions from just after the padding token's id, so the first few are unused.
_POSITIONS_AFTER_PADDING = {
    *("roberta", "roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl", "camembert", "data2vec-text"),
    *("ibert", "longformer", "luke", "mpnet", "xmod"),
}
_DTYPE_KEYS = ("dtype", "torch_dtype")
# These families overflow in float16 even from a checkpoint that was saved as float32.
_TRAINED_IN_BFLOAT16 = ("gemma", "qwen", "t5", "mt5", "umt5")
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
            raise InputError(
                f"Cannot load the model {self.name}: {_first_line(error)} Check that it is complete and of the kind "
                "that this feature needs. A model's own code is never run."
            ) from error


@dataclass(frozen=True)
class TorchEncoder(Encoder):
    """An encoder whose model runs on torch. ``model_class`` names that model's class, as ``from_models`` takes it."""

    files: ModelFiles
    model_class: str

    @property
    def fits_float16(self) -> bool:
        """Whether the model's states are taken to stay within float16's range, which training in bfloat16 ignores."""
        config = self.files.config()
        saved_as = {part.get(key) for part in (config, config.get("text_config") or {}) for key in _DTYPE_KEYS}
        return "bfloat16" not in saved_as and not config.get("model_type", "").startswith(_TRAINED_IN_BFLOAT16)

    def check_device(self, device: str) -> None:
        from_models("device:choose_device")(device)

    def fetch(self) -> None:
        self.files.weights()

    def load(self, device: str, precision: str) -> Model:
        with from_models("device:room_to_load")(self.files.name):
            return from_models(self.model_class)(self, device, precision)


@dataclass(frozen=True)
class CaptionEncoder(TorchEncoder):
    """An encoder that gives its model at most ``length`` tokens of a caption."""

    length: int
    normalise: bool = field()  # which takes away the default of `Encoder`

    @property
    def pads(self) -> bool:
        return True

    def new_tokenizer(self, source: Any) -> CaptionTokenizer:
        """The encoder's tokenizer, made from the model's own."""
        backend = truncating(source, self.length)
        # GPT-2's tokenizer adds no special tokens, and a blank caption must still have a token.
        return CaptionTokenizer(backend, backend.encode("").ids or [source.eos_token_id or 0])

    @lru_cache(maxsize=16)  # noqa: B019 (equal encoders share one)
    def tokenizer(self) -> CaptionTokenizer:
        with self.files.loading():
            return self.new_tokenizer(load_tokenizer(self.files))

    def tokenise(self, captions: list[str]) -> tuple[Items, np.ndarray]:
        return self.tokenizer()(captions)

    def fetch(self) -> None:
        self.tokenise([])
        super().fetch()


def from_models(name: str) -> Any:
    """The class or function ``"module:name"`` of the ``models`` package. This is a spec's only way to torch."""
    module, attribute = name.split(":")
    with needing("embed", "Running a model"):
        return getattr(import_module(f"..models._{module}", __package__), attribute)


@contextmanager
def quiet_transformers() -> Iterator[Any]:
    """The transformers module, without its loading bars and advice. The caller's settings are restored after."""
    with _TRANSFORMERS_LOCK:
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


def read_config(files: ModelFiles) -> Any:
    """The configuration of a transformers model, with the library's defaults filled in."""
    with files.loading(), quiet_transformers() as transformers:
        return transformers.AutoConfig.from_pretrained(files.file(["config.json"]).parent, trust_remote_code=False)


def text_config(files: ModelFiles) -> Any:
    """The configuration of a text model. Raises InputError for a model of another kind."""
    config = read_config(files)
    with files.loading():
        _ = config.num_hidden_layers, config.hidden_size, config.vocab_size  # only a text model has all three
    return config


def most_tokens(config: Any) -> int:
    """The longest sequence that a text model has positions for."""
    most = getattr(config, "max_position_embeddings", 512)
    return most - config.pad_token_id - 1 if config.model_type in _POSITIONS_AFTER_PADDING else most


@lru_cache(maxsize=8)  # loading a tokenizer takes longer than using it
def load_tokenizer(files: ModelFiles) -> Any:
    """The model's tokenizer. Threads share it, so it must not be changed, as calling it with ``truncation`` would."""
    with files.loading(), quiet_transformers() as transformers:
        folder = files.file(_VOCABULARIES, TOKENIZER_SETTINGS).parent
        return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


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
    """The first sentence of a library's error."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].split(". ")[0].rstrip(".") + "."


def digest_of(files: list[Path]) -> str:
    """One digest of the files' contents."""
    digest = xxhash.xxh3_128()
    for path in files:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()
