"""The JSON layouts of published data sets: COCO's annotations, Karpathy's splits and the Turing study's."""

from typing import Any

import numpy as np
import pandas as pd

from ...errors import InputError
from ..cells import as_text
from ..image_ids import stem
from .pieces import Origin, Piece
from .records import column, records_piece


def coco_annotations(document: dict[str, Any], origin: Origin) -> Piece:
    annotations = document["annotations"]
    piece = records_piece(annotations, np.arange(1, len(annotations) + 1), origin, without=["id"])
    if "image_id" not in piece.rows or "image" in piece.rows:
        return piece
    if "bbox" in piece.rows and "caption" not in piece.rows:
        raise InputError(f"{origin} holds COCO's objects, and no captions. Give the file named captions_*.json.")
    files = _files_by_id(document.get("images") or [], origin)
    codes, distinct = pd.factorize(piece.rows["image_id"], use_na_sentinel=False)
    ids = [_id(number) for number in as_text(pd.Series(distinct)).tolist()]
    images = _images([files.get(number) or number for number in ids], ids).iloc[codes].reset_index(drop=True)
    return piece._replace(rows=_beside(images, piece.rows.drop(columns="image_id")))


def karpathy(document: dict[str, Any], origin: Origin) -> Piece:
    images = document["images"]
    codes = np.repeat(np.arange(len(images)), [len(image["sentences"]) for image in images])
    names = ["/".join(filter(None, [image.get("filepath"), image["filename"]])) for image in images]
    ids = [_id(image.get("cocoid", image.get("imgid", name))) for image, name in zip(images, names, strict=True)]
    about = _images(names, ids).assign(split=column([image.get("split") for image in images]))
    captions = [s["raw"] if "raw" in s else " ".join(s["tokens"]) for image in images for s in image["sentences"]]
    rows = _beside(about.iloc[codes].reset_index(drop=True), pd.DataFrame({"caption": column(captions)}))
    return Piece(rows, codes + 1, origin)


def turing(piece: Piece) -> Piece:
    """The study's records, in which a person's source is ``human``."""
    rows = piece.rows
    system = as_text(rows["machine_groundtruth"])
    columns = {
        "image": rows["imageID"],
        "caption": rows["response"],
        "label": rows["groundtruth"],
        "source": system.where(system != "", "human"),
        "participant": rows["human_groundtruth"],
    }
    return piece._replace(rows=pd.DataFrame(columns))


def _files_by_id(images: list[dict[str, Any]], origin: Origin) -> dict[str, str | None]:
    files: dict[str, str | None] = {}
    for image in images:
        number, name = _id(image["id"]), image.get("file_name")
        if files.setdefault(number, name) != name:
            raise InputError(
                f"{origin} gives the id {number} to both '{files[number]}' and '{name}', so its captions could "
                "belong to either. Give each image an id of its own."
            )
    return files


def _id(value: object) -> str:
    return str(value).removesuffix(".0")


def _images(names: list[str], ids: list[str]) -> pd.DataFrame:
    """Results files name images by id, so ids are kept unless the names hold them."""
    images = pd.DataFrame({"image": column(names)})
    pairs = zip(names, ids, strict=True)
    # COCO's own spelling is tried first, which is several times quicker.
    if any(stem(name) != number for name, number in pairs if name not in (number, f"{number:0>12}.jpg")):
        images["image_id"] = column(ids)
    return images


def _beside(images: pd.DataFrame, rest: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([images[["image"]], rest, images.drop(columns="image")], axis=1)
