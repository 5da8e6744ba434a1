"""What ``info`` shows. It reads the records and looks for each block, but reads no values."""

from typing import Any

from .._arrays.ranges import format_size
from ..errors import DamagedStoreError
from .hdf5_packed import Hdf5Packed
from .manifest import FORMAT_VERSION
from .parquet import REASON
from .store import Store
from .views import stored_parts


def summarise(store: Store) -> dict[str, Any]:
    rows, records = store.rows, store._manifest.features
    packed = isinstance(store._backend, Hdf5Packed)
    return {
        "path": str(store.path),
        "format_version": FORMAT_VERSION,
        "back_end": "zarr" if store.path.suffix == ".zarr" else "hdf5-packed" if packed else "hdf5",
        "rows": len(store),
        "columns": list(rows.columns),
        "labels": {k: int(n) for k, n in rows["label"].astype(str).value_counts().items()} if "label" in rows else {},
        "skipped": _skipped(store),
        "bytes": len(store._table()) + sum(record.nbytes for record in records.values()),
        "features": {
            name: {
                "shape": [len(store), *record.layout.row_shape],
                "dtype": record.layout.dtype,
                "bytes": record.nbytes,
                "state": _state(store, name),
                "rows_covered": record.n_rows,
                "blocks": len(record.blocks),
                "blocks_committed": len(record.blocks) - record.blocks.count(None),
                "identity": record.identity,
                "provenance": record.provenance,
                "details": record.details,
            }
            for name, record in records.items()
        },
        "views": {
            name: {"shape": list(store[name].shape), "parts": stored_parts(name, records)} for name in store._views()
        },
    }


def _skipped(store: Store) -> list[dict[str, Any]]:
    """For each photo that could not be used: why, and how many rows it has."""
    if (rows := store.skipped).empty:
        return []
    counts = rows.groupby(["image", REASON], sort=False).size()
    return [{"image": image, "reason": reason, "rows": int(count)} for (image, reason), count in counts.items()]


def _state(store: Store, name: str) -> str:
    reader = store._reader(name)
    try:
        reader.require(reader.record.committed)
        reader.entries(reader.rows_in([0]))
    except DamagedStoreError:
        return "damaged"
    if not reader.record.finished:
        return "unfinished"
    return (
        "stale" if store._manifest.is_stale(name) else "complete" if reader.record.n_rows == len(store) else "partial"
    )


def summary_text(summary: dict[str, Any]) -> str:
    labels = ", ".join(f"{count:,} {label}" for label, count in list(summary["labels"].items())[:6])
    size = format_size(summary["bytes"])
    lines = [
        f"{summary['path']}: {summary['back_end']}, format {summary['format_version']}, {size}",
        f"{summary['rows']:,} rows{f' ({labels})' * bool(labels)}; columns: {', '.join(summary['columns'])}",
    ]
    table = []
    for name, feature in summary["features"].items():
        state = {
            "complete": "complete",
            "damaged": "damaged or half copied: run `embedstore verify`",
            "unfinished": f"unfinished: {feature['blocks_committed']:,} of {feature['blocks']:,} blocks",
            "stale": "stale: run `embedstore reduce` again",
            "partial": f"covers only the first {feature['rows_covered']:,} rows",
        }[feature["state"]]
        table.append([name, str(tuple(feature["shape"])), feature["dtype"], format_size(feature["bytes"]), state])
    for name, view in summary["views"].items():
        table.append([name, str(tuple(view["shape"])), "float32", "", f"view of {' and '.join(view['parts'])}"])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines += ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    return "\n".join(lines + _skipped_lines(summary["skipped"]))


def _skipped_lines(photos: list[dict[str, Any]], most: int = 10) -> list[str]:
    if not photos:
        return []
    lines = [f"Skipped, and in no feature: {sum(photo['rows'] for photo in photos):,} rows"]
    lines += [f"  {photo['image'] or '(blank)'}: {photo['reason']}" for photo in photos[:most]]
    return lines + [f"  and {len(photos) - most:,} more photos: see `embedstore info --json`"] * (len(photos) > most)
