"""Generated captions as files: COCO results, or our own table."""

import json
from pathlib import Path

import pandas as pd

from ..errors import InputError
from ..table.cells import as_text
from ..table.image_ids import image_id
from ..table.writing import whole_file, write_csv


def check_results_suffix(path: Path) -> None:
    if path.suffix.lower() not in (".json", ".csv"):
        raise InputError(f"{path}: give -o a name that ends in .json, for COCO results, or in .csv.")


def write_results(results: pd.DataFrame, path: Path) -> None:
    if path.suffix.lower() == ".csv":
        return write_csv(results, path)
    records = [{"image_id": i, "caption": text} for i, text in zip(_ids(results), results["caption"], strict=True)]
    with whole_file(path) as draft:
        draft.write_text(json.dumps(records, indent=1) + "\n", "utf-8")


def _ids(results: pd.DataFrame) -> list[int | None] | list[str]:
    """COCO's tools want integers. Names stay as they are unless each has a number of its own."""
    declared = as_text(results.get("image_id", results["image"]))
    numbers = [image_id(name) for name in declared.where(declared != "", results["image"])]
    return numbers if None not in numbers and len(set(numbers)) == len(numbers) else results["image"].tolist()
