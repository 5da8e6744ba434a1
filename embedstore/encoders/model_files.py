"""A model's files, in a local folder or from the Hugging Face hub. Cached ones need no network."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import xxhash
from huggingface_hub import errors, hf_hub_download, snapshot_download, try_to_load_from_cache

from ..errors import EmbedstoreError, InputError

_MODEL_SUFFIXES = (".json", ".txt", ".model", ".safetensors", ".bin", ".pth")


@dataclass(frozen=True)
class ModelFiles:
    """``revision`` is the hub's commit, or a digest of the local files."""

    name: str
    revision: str
    local: bool

    @classmethod
    def find(cls, name: str, revision: str, marker: str = "config.json") -> "ModelFiles":
        """Pin a model to one revision, downloading no more than its ``marker`` file."""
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
        if self.local:
            path = Path(self.name)
            found = [path / name for name in choices] if path.is_dir() else [path]
        else:
            cached = (try_to_load_from_cache(self.name, name, revision=self.revision) for name in choices)
            found = [Path(file) for file in cached if isinstance(file, str)] or self._download(choices, companions)
        if file := next((file for file in found if file.is_file()), None):
            return file
        raise InputError(f"The model {self.name} has no {' or '.join(choices)}. Name a complete model of this kind.")

    def weights(self) -> Path:
        names = ["model.safetensors", "model.safetensors.index.json", "pytorch_model.bin"]
        return self.file(names, ["model-*.safetensors"])

    def _download(self, choices: Sequence[str], companions: Sequence[str]) -> list[Path]:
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
        """Each library has its own errors for a damaged or unsuitable model."""
        try:
            yield
        except (EmbedstoreError, ImportError):
            raise
        except Exception as error:
            raise InputError(
                f"Cannot load the model {self.name}: {_first_line(error)} "
                "Check that it is complete, and of the kind that this feature needs."
            ) from error


@contextmanager
def _downloading(name: str) -> Iterator[None]:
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
