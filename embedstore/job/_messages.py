"""What a job says before it starts, and when it ends."""

from pathlib import Path

from tqdm import tqdm

from .._arrays.ranges import format_size
from ..store._store import Store
from ..table._diagnostics import coverage_lines, table_warnings
from ._batches import Stopwatch
from ._plan import Plan, Size, Task


def announcement(plan: Plan, path: Path, store: Store | None, free: int) -> str:
    rows, merged = plan.rows, plan.rows.merged
    # Of an append to a large store, only the input is described.
    table = merged.table if rows.is_whole else merged.table.keeping(merged.in_input)
    lines = [*table.notes, *coverage_lines(table.rows)]
    lines += [f"{path}: {rows.n_rows:,} rows" + (f", {merged.n_new:,} of them new" if store else " in a new store")]
    lines += [f"  column '{name}': set in {count:,} stored rows" for name, count in merged.corrections.items()]
    if absent := rows.n_rows - int(merged.in_input.sum()):
        lines.append(f"  {absent:,} stored rows are not in this input, and stay")
    for task in plan.tasks:
        for name, target in task.stream.targets.items():
            layout, damaged = target.record.layout, f" ({target.n_damaged:,} damaged)" if target.n_damaged else ""
            to_do = _to_do(plan.sizes[name], task.noun)
            lines.append(f"  {name} {(rows.n_rows, *layout.row_shape)} {layout.dtype}: {to_do}{damaged}")
    if store and merged.n_new and (others := [name for name in store.features if name not in plan.sizes]):
        lines.append(f"  not extended to the new rows: {', '.join(others)}")
    about = "up to about " if plan.is_estimate else ""
    lines.append(f"It will write {about}{format_size(plan.nbytes)}; the disk has {format_size(free)} free.")
    # While waves are still to be planned, the captions' counts wait for the closing summary.
    notes = [] if plan.is_estimate else plan.notes.lines()
    return "\n".join([*lines, *notes, *rows.notes, *table_warnings(table)])


def _to_do(size: Size, noun: str) -> str:
    if not size.n_items:
        return "nothing to encode"
    if size.is_estimate:
        return f"up to {size.n_items:,} distinct {noun} to encode, about {format_size(size.nbytes)}"
    blocks = f"{size.n_pending:,} of {size.n_blocks:,} blocks"
    return f"{size.n_items:,} distinct {noun} to encode, {format_size(size.nbytes)} in {blocks}"


def closing_summary(plan: Plan, watch: Stopwatch, provenance: list[dict[str, object]]) -> str:
    if not any(task.needs_model for task in plan.tasks):
        return "Nothing needed encoding."
    total, n_rows = sum(watch.seconds.values()), max(size.n_rows for size in plan.sizes.values())
    stages = dict.fromkeys(("planning", "loading", "decoding", "model", "writing"), 0.0) | watch.seconds
    places = dict.fromkeys(f"{entry['device']} in {entry['precision']}" for entry in provenance if "precision" in entry)
    lines = [
        f"Embedded {n_rows:,} rows in {total:.1f} s ({n_rows / total:,.1f} rows/s)"
        f"{' on ' if places else ''}{', '.join(places)}.",
        f"Time spent on or waiting for: {', '.join(f'{name} {seconds:.1f} s' for name, seconds in stages.items())}.",
    ]
    return "\n".join([*(plan.notes.lines() if plan.is_estimate else []), *lines])


def progress_bar(task: Task, shown: bool) -> tqdm:
    total, title = len(task.first.work.items) + task.first.n_later_rows, ", ".join(task.stream.targets)
    return tqdm(total=total, desc=title, unit=f" {task.noun}", disable=not shown, mininterval=0.5)
