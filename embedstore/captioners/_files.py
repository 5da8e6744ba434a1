"""A model's folder: ``captioner.json`` and ``weights.safetensors``, or a checkpoint while it trains."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
import xxhash
from safetensors import SafetensorError
from safetensors.torch import load, save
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


def write_model(folder: Path, record: Record, tensors: Tensors, finished: bool) -> None:
    """Write a finished model's weights, or a checkpoint.

    A checkpoint is one file, so that a kill leaves either the old one or the new. A model's description goes last,
    because it is the sign that the model is whole.
    """
    # cuDNN keeps a recurrent layer's weights in one buffer, which safetensors refuses.
    tensors = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    fields = asdict(record) | {"recipe": record.recipe.to_json()}
    text = json.dumps({"format": FORMAT, "version": VERSION, "checksum": _checksum(fields, tensors), **fields}).encode()
    if finished:
        files = {WEIGHTS: save(tensors), DESCRIPTION: text}
    else:
        files = {CHECKPOINT: save(tensors | {DESCRIPTION: torch.frombuffer(bytearray(text), dtype=torch.uint8)})}
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        with whole_file(folder / name) as draft:
            draft.write_bytes(content)


def read_model(folder: Path, finished: bool = True) -> tuple[Record, Tensors]:
    """Read a finished model or a checkpoint, and check it against its checksum."""
    if finished and not (folder / DESCRIPTION).is_file():
        if (folder / CHECKPOINT).is_file():
            raise InputError(f"{folder} is still in training. Train it again in the same way to finish it.")
        raise InputError(f"There is no captioner at {folder}. Name the folder that it was trained into.")
    try:
        tensors = load((folder / (WEIGHTS if finished else CHECKPOINT)).read_bytes())
        text = (folder / DESCRIPTION).read_bytes() if finished else tensors.pop(DESCRIPTION).numpy().tobytes()
        fields = json.loads(text)
        form, version, checksum = (fields.pop(name) for name in ("format", "version", "checksum"))
        if version <= VERSION:
            if form != FORMAT or checksum != _checksum(fields, tensors):
                raise ValueError("its weights or description are not those that were saved")
            fields |= {"settings": Settings(**fields["settings"]), "recipe": Recipe.from_json(fields["recipe"])}
            return Record(**fields), tensors
    except (ValueError, KeyError, TypeError, AttributeError, FileNotFoundError, SafetensorError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else error
        advice = "Copy the whole folder again." if finished else f"Delete its {CHECKPOINT} to train from the start."
        raise InputError(f"{folder} is damaged, or not a captioner: {problem}. {advice}") from None
    raise InputError(f"{folder} is a captioner of format {version}, and this embedstore reads {VERSION}. Upgrade it.")


def _checksum(fields: dict[str, Any], tensors: Tensors) -> str:
    digest = xxhash.xxh3_64(json.dumps(fields, sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].numpy().tobytes())
    return digest.hexdigest()
