"""What a job says before it starts, and when it ends."""

from pathlib import Path

from tqdm import tqdm

from .._arrays.ranges import format_size
from ..store.store import Store
from ..table.diagnostics import coverage_lines, table_warnings
from .plan import Plan, Work
from .run import Stopwatch


def announcement(plan: Plan, path: Path, store: Store | None, free: int) -> str:
    merged, n_rows = plan.merged, len(plan.merged.table.rows)
    lines = [*merged.table.notes, *coverage_lines(merged.table.rows)]
    lines += [f"{path}: {n_rows:,} rows" + (f", {merged.n_new:,} of them new" if store else " in a new store")]
    lines += [f"  column '{name}': set in {count:,} stored rows" for name, count in merged.corrections.items()]
    if absent := int((~merged.in_input).sum()):
        lines.append(f"  {absent:,} stored rows are not in this input, and stay")
    nouns = {output.name: work.noun for work in plan.works for output in work.outputs}
    for name, target in plan.targets.items():
        layout, blocks = target.record.layout, target.record.blocks
        line = f"  {name} {(n_rows, *layout.row_shape)} {layout.dtype}: "
        if name in nouns:
            line += f"{target.n_items:,} distinct {nouns[name]} to encode, {format_size(target.nbytes)}"
            line += f" in {blocks.count(None):,} of {len(blocks):,} blocks"
        else:
            line += "nothing to encode"
        lines.append(line + (f" ({target.n_damaged:,} damaged)" if target.n_damaged else ""))
    if store and merged.n_new and (others := [name for name in store.features if name not in plan.targets]):
        lines.append(f"  not extended to the new rows: {', '.join(others)}")
    lines.append(f"It will write {format_size(plan.nbytes)}; the disk has {format_size(free)} free.")
    return "\n".join(lines + plan.notes + list(table_warnings(merged.table)))


def closing_summary(plan: Plan, watch: Stopwatch, provenance: list[dict[str, object]]) -> str:
    if not plan.works:
        return "Nothing needed encoding."
    total = sum(watch.seconds.values())
    stages = dict.fromkeys(("planning", "loading", "decoding", "model", "writing"), 0.0) | watch.seconds
    places = dict.fromkeys(f"{entry['device']} in {entry['precision']}" for entry in provenance if "precision" in entry)
    return (
        f"Embedded {plan.n_rows_to_do:,} rows in {total:.1f} s ({plan.n_rows_to_do / total:,.1f} rows/s)"
        f"{' on ' if places else ''}{', '.join(places)}.\n"
        f"Time spent on or waiting for: {', '.join(f'{name} {seconds:.1f} s' for name, seconds in stages.items())}."
    )


def progress_bar(work: Work, shown: bool) -> tqdm:
    unit = f" {work.noun}"
    return tqdm(total=len(work.items), desc=work.title, unit=unit, disable=not shown, mininterval=0.5)
