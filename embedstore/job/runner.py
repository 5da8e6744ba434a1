"""The pipeline from items to whole blocks. Decoding, the model and writing overlap."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from .._arrays.floats import first_not_finite
from .._arrays.threads import map_ahead
from ..encoders.interface import Model
from ..errors import EmbedstoreError
from ..store.records import fill_value
from ..store.writer import WRITE_THREADS
from ..table.photos import quiet_decoding
from .batches import encoded_batches
from .stopwatch import Stopwatch
from .work import Output, Work, entry_counts

T = TypeVar("T")


class _Pieces(NamedTuple):
    """A block's values as views of the batches that hold them, each with its offset in the block."""

    output: Output
    number: int
    pieces: list[tuple[int, np.ndarray]]


def run_work(
    work: Work,
    model: Model,
    sink: Callable[[str, int, np.ndarray], T],
    watch: Stopwatch,
    advance: Callable[[int], object] = lambda count: None,
) -> list[T]:
    """Call ``sink(feature name, block number, values)`` on a writing thread as each block fills."""

    def write(block: _Pieces) -> T:
        output, layout = block.output, block.output.feature.layout
        values = np.zeros((output.capacity, *layout.entry_shape), layout.dtype)
        for offset, piece in block.pieces:
            values[offset : offset + len(piece)] = piece
        used = max(offset + len(piece) for offset, piece in block.pieces)
        if (entry := first_not_finite(values[:used])) is not None:
            item = np.where(output.offsets <= block.number * output.capacity + entry, output.offsets, -1).argmax()
            raise EmbedstoreError(
                f"'{output.name}', row {work.rows[item]}: the model gave NaN or infinity, or a value too large "
                f"for {layout.dtype}, and its block was not stored. If it ran in half precision, run again with "
                "--precision float32; otherwise check the model's weights."
            )
        values[used:] = fill_value(layout.dtype)
        return sink(output.name, block.number, values)

    with watch.stage("writing"), quiet_decoding():
        return list(map_ahead(write, _full_blocks(work, model, watch, advance), WRITE_THREADS))


def _full_blocks(work: Work, model: Model, watch: Stopwatch, advance: Callable[[int], object]) -> Iterator[_Pieces]:
    counts = [entry_counts(output.feature, work.items) for output in work.outputs]
    lacking = [
        np.bincount(output.offsets[output.offsets >= 0] // output.capacity, count[output.offsets >= 0])
        for output, count in zip(work.outputs, counts, strict=True)
    ]
    pieces: dict[tuple[str, int], list[tuple[int, np.ndarray]]] = defaultdict(list)
    for batch, results in encoded_batches(work, model, watch):
        for output, count, lacks, values in zip(work.outputs, counts, lacking, results, strict=True):
            for offset, piece in _runs(output.offsets[batch], count[batch], output.capacity, values):
                number, within = divmod(offset, output.capacity)
                pieces[output.name, number].append((within, piece))
                lacks[number] -= len(piece)
                if not lacks[number]:
                    yield _Pieces(output, number, pieces.pop((output.name, number)))
        advance(batch.stop - batch.start)


def _runs(
    offsets: np.ndarray, counts: np.ndarray, capacity: int, values: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Cut a batch's values where the next item is unwanted, or does not lie behind it in the same block."""
    ends = np.cumsum(counts)
    if len(values) != ends[-1]:
        raise RuntimeError(f"The model gave {len(values)} entries where {ends[-1]} were planned.")
    breaks = (offsets[1:] != offsets[:-1] + counts[:-1]) | (np.diff(offsets // capacity) != 0)
    firsts = [0, *(np.flatnonzero(breaks) + 1).tolist()]
    for first, stop in zip(firsts, [*firsts[1:], len(offsets)], strict=True):
        if offsets[first] >= 0:
            yield int(offsets[first]), values[ends[first] - counts[first] : ends[stop - 1]]
