"""What ``info`` shows of a store. No values are read."""

from collections import Counter
from typing import Any

from .._arrays.ranges import format_size
from .._errors import DamagedStoreError
from .._io.text_tables import aligned
from ._rows import REASON
from ._store import Store

_MOST_LABELS = 6
_MOST_PHOTOS = 10


def summarise(store: Store) -> dict[str, Any]:
    """What ``info --json`` prints. This looks for each block, but reads none."""
    records, columns, skipped = store.records, store.columns(), store.skipped
    photos = {} if skipped.empty else skipped.groupby(["image", REASON], sort=False).size().to_dict()
    labels: Counter[str] = Counter()
    for part in store.row_batches(["label"]) if "label" in columns else ():
        labels.update(part.to_pandas()["label"].astype(str).value_counts().to_dict() if part.num_columns else {})
    table_size = sum(len(store.part_bytes(part)) for part in store.manifest.parts)
    views = {name: {"shape": list(store[name].shape), "parts": store.parts(name)} for name in store.views()}
    return {
        "path": str(store.path),
        "format_version": store.manifest.version,
        "back_end": store.form.label,
        "rows": len(store),
        "columns": columns,
        "labels": dict(labels.most_common()),
        "skipped": [{"image": image, "reason": why, "rows": count} for (image, why), count in photos.items()],
        "bytes": table_size + sum(record.nbytes for record in records.values()),
        "features": {
            name: {
                "shape": [len(store), *record.layout.row_shape],
                "dtype": record.layout.dtype,
                "bytes": record.nbytes,
                "state": _state(store, name),
                "rows_covered": record.n_rows,
                "blocks": len(record.blocks),
                "blocks_committed": len(record.blocks) - len(record.pending),
                "identity": record.identity,
                "provenance": record.provenance,
                "details": record.details,
            }
            for name, record in records.items()
        },
        "views": views,
    }


def _state(store: Store, name: str) -> str:
    reader = store.reader(name)
    try:
        reader.require(reader.record.committed)
        reader.index()
    except DamagedStoreError:
        return "damaged"
    if not reader.record.finished:
        return "unfinished"
    if store.manifest.is_stale(name):
        return "stale"
    return "complete" if reader.record.n_rows == store.manifest.n_rows else "partial"


def summary_text(summary: dict[str, Any]) -> str:
    """A summary as the lines that ``info`` prints."""
    labels = ", ".join(f"{count:,} {label}" for label, count in list(summary["labels"].items())[:_MOST_LABELS])
    size = format_size(summary["bytes"])
    lines = [
        f"{summary['path']}: {summary['back_end']}, format {summary['format_version']}, {size}",
        f"{summary['rows']:,} rows{f' ({labels})' if labels else ''}; columns: {', '.join(summary['columns'])}",
    ]
    table = []
    for name, feature in summary["features"].items():
        so_far = f" for the first {feature['rows_covered']:,} rows" if feature["rows_covered"] < summary["rows"] else ""
        state = {
            "complete": "complete",
            "damaged": "damaged or half copied: run `embedstore verify`",
            "unfinished": f"unfinished: {feature['blocks_committed']:,} of {feature['blocks']:,} blocks{so_far}",
            "stale": "stale: run `embedstore reduce` again",
            "partial": f"covers only the first {feature['rows_covered']:,} rows",
        }[feature["state"]]
        table.append([name, str(tuple(feature["shape"])), feature["dtype"], format_size(feature["bytes"]), state])
    for name, view in summary["views"].items():
        table.append([name, str(tuple(view["shape"])), "float32", "", f"view of {' and '.join(view['parts'])}"])
    lines += [f"  {line}" for line in aligned(table, names=5)] if table else []
    if photos := summary["skipped"]:
        lines.append(f"Skipped, in no feature, and all in `info --json`: {sum(each['rows'] for each in photos):,} rows")
    lines += [f"  {photo['image'] or '(blank)'}: {photo['reason']}" for photo in photos[:_MOST_PHOTOS]]
    return "\n".join(lines)
