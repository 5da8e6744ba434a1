"""A pretrained model's files, in a local folder or on the Hugging Face hub. Cached ones need no network.

The hub's client is imported on use, because an exported judge runs without it.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

from .._errors import EmbedstoreError, InputError

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_MODEL_SUFFIXES = (".json", ".txt", ".model", ".safetensors", ".bin", ".pth")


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

    def settings(self, name: str = "config.json") -> Any:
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

    def loading(self) -> AbstractContextManager[None]:
        """A context that explains the errors of a damaged or unsuitable model."""
        cure = "Check that it is complete and of the kind that this feature needs. A model's own code is never run."
        return library_errors(f"Cannot load the model {self.name}", cure)


@contextmanager
def library_errors(failure: str, cure: str) -> Iterator[None]:
    """Turn a library's errors, which share no narrower class, into an InputError that quotes their first sentence."""
    try:
        yield
    except (EmbedstoreError, ImportError):
        raise
    except Exception as error:
        reason = (str(error).strip() or type(error).__name__).splitlines()[0].split(". ")[0].rstrip(".")
        raise InputError(f"{failure}: {reason}. {cure}") from error


@contextmanager
def _downloading(name: str) -> Iterator[None]:
    """Turn the hub's errors into an InputError."""
    from huggingface_hub import errors

    cure = "For a machine with no network, run `embedstore fetch` elsewhere and copy the cache, or give model=FOLDER."
    with library_errors(f"Cannot download the model {name}", cure):
        try:
            yield
        except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError):
            raise InputError(
                f"'{name}' is neither a folder nor a model (at that revision) that the hub offers you. Check the name. "
                "If it is gated or private, ask for access on its page, then run `hf auth login` or set HF_TOKEN."
            ) from None


def digest_of(files: list[Path]) -> str:
    """One digest of the files' contents."""
    digest = xxhash.xxh3_128()
    for path in files:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()
