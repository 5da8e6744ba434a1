"""A model's folder: ``captioner.json`` and ``weights.safetensors``, or a checkpoint while it trains."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import xxhash
from torch import Tensor

from .._errors import InputError
from .._io.atomic import whole_file
from .._recipe import Recipe
from ._settings import Settings

FORMAT, VERSION = "embedstore-captioner", 1
DESCRIPTION, WEIGHTS, CHECKPOINT = "captioner.json", "weights.safetensors", "checkpoint.safetensors"
Tensors = dict[str, Tensor]


@dataclass
class Record:
    """All that a model or a checkpoint holds beside its tensors."""

    settings: Settings
    recipe: Recipe
    data_digest: str
    words: list[str]
    seen_images: list[str]
    perplexities: list[float] = field(default_factory=list)
    seconds: float = 0.0


def write_model(folder: Path, record: Record, weights: Tensors) -> None:
    """Write a finished model. The description goes last, because it is the sign that the model is whole."""
    weights = _cpu_copies(weights)
    _write(folder / WEIGHTS, safetensors.torch.save(weights))
    _write(folder / DESCRIPTION, _to_json(record, weights).encode())


def read_model(folder: Path) -> tuple[Record, Tensors]:
    if not (folder / DESCRIPTION).is_file():
        if (folder / CHECKPOINT).is_file():
            raise InputError(f"{folder} is still in training. Train it again in the same way to finish it.")
        raise InputError(f"There is no captioner at {folder}. Name the folder that it was trained into.")
    with _reading(folder, "Copy the whole folder again, or train again into a new one."):
        document = _parse_description((folder / DESCRIPTION).read_bytes(), folder)
        return _verified(document, safetensors.torch.load((folder / WEIGHTS).read_bytes()))


def write_checkpoint(folder: Path, record: Record, tensors: Tensors) -> None:
    """Write a checkpoint as one file, so that a kill leaves either the old one or the new."""
    tensors = _cpu_copies(tensors)
    text = torch.frombuffer(bytearray(_to_json(record, tensors).encode()), dtype=torch.uint8)
    _write(folder / CHECKPOINT, safetensors.torch.save({**tensors, DESCRIPTION: text}))


def read_checkpoint(folder: Path) -> tuple[Record, Tensors]:
    with _reading(folder / CHECKPOINT, "Delete it to train from the start."):
        tensors = safetensors.torch.load((folder / CHECKPOINT).read_bytes())
        return _verified(_parse_description(tensors.pop(DESCRIPTION).numpy().tobytes(), folder), tensors)


def _cpu_copies(tensors: Tensors) -> Tensors:
    """Copy each tensor. cuDNN keeps a recurrent layer's weights in one buffer, which safetensors refuses."""
    return {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}


def _write(path: Path, data: bytes) -> None:
    with whole_file(path) as draft:
        draft.write_bytes(data)


def _to_json(record: Record, tensors: Tensors) -> str:
    fields = asdict(record) | {"recipe": record.recipe.to_json()}
    return json.dumps({"format": FORMAT, "version": VERSION, "checksum": _checksum(fields, tensors), **fields})


def _parse_description(text: bytes, folder: Path) -> dict[str, Any]:
    document = json.loads(text)
    if document["format"] != FORMAT:
        raise ValueError(f"its format is {document['format']!r}")
    if document["version"] > VERSION:
        raise InputError(
            f"{folder} is a captioner of format {document['version']}, and this embedstore reads format {VERSION}. "
            "Upgrade embedstore."
        )
    return document


def _verified(document: dict[str, Any], tensors: Tensors) -> tuple[Record, Tensors]:
    """Return a description's Record and the tensors, after checking both against its checksum."""
    fields = {name: value for name, value in document.items() if name not in ("format", "version", "checksum")}
    if document["checksum"] != _checksum(fields, tensors):
        raise ValueError("its weights or description are not those that were saved")
    fields |= {"settings": Settings(**fields["settings"]), "recipe": Recipe.from_json(fields["recipe"])}
    return Record(**fields), tensors


def _checksum(fields: dict[str, Any], tensors: Tensors) -> str:
    digest = xxhash.xxh3_64(json.dumps(fields, sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].numpy().tobytes())
    return digest.hexdigest()


@contextmanager
def _reading(path: Path, advice: str) -> Iterator[None]:
    """Turn the errors of a damaged file into an InputError that ends with ``advice``."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, FileNotFoundError, safetensors.SafetensorError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is damaged, or not a captioner: {problem}. {advice}") from None
