"""Planning a job: every block is laid out before any model runs. Nothing is written here.

A ``Plan`` has a ``Target`` for each feature, which is how it will be stored, and a ``Work`` for each encoder, which is
what is left to encode. A ``Work`` can be cut up and sent to workers.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from ..encoders.interface import Encoder, Feature, Items
from ..encoders.registry import Request, build_features
from ..errors import InputError
from ..names import split_reduction
from ..store.format import BLOCK_BYTES, FORMAT_VERSION, FeatureRecord, Layout
from ..store.reader import BlockReader
from ..store.store import Store, catalogue_of
from ..table.captions import normalise as normalise_caption
from ..table.merging import Merged
from ..table.photos import Photo
from ..table.table import Table, as_text
from ._photos import key_array, row_photos


@dataclass(frozen=True)
class Output:
    """Where a feature wants each item: an offset into its values, or -1 for nowhere."""

    name: str
    feature: Feature
    capacity: int
    offsets: np.ndarray


@dataclass(frozen=True)
class Work:
    """One encoder's items, in the order in which they run. ``rows`` has the first row of each."""

    encoder: Encoder
    items: Items
    rows: np.ndarray
    outputs: list[Output]

    @property
    def noun(self) -> str:
        return "captions" if not self.items.photos else "pairs" if self.items.counts.any() else "photos"

    @property
    def title(self) -> str:
        return ", ".join(output.name for output in self.outputs)

    def wanted(self) -> Self:
        """The same work without the items that no output wants, or the outputs that want no item."""
        outputs = [output for output in self.outputs if (output.offsets >= 0).any()]
        chosen = np.flatnonzero(np.any([output.offsets >= 0 for output in self.outputs], axis=0))
        return replace(self, outputs=outputs).take(chosen)

    def take(self, chosen: np.ndarray) -> Self:
        outputs = [replace(output, offsets=output.offsets[chosen]) for output in self.outputs]
        return replace(self, items=self.items.take(chosen), rows=self.rows[chosen], outputs=outputs)


def entry_counts(feature: Feature, items: Items) -> np.ndarray:
    """How many entries of a feature's values each item takes."""
    is_sequence = feature.layout.positions is not None
    return feature.encoder.lengths(items) if is_sequence else np.ones(len(items), np.int64)


# A block is also the most work that an interruption loses.
VECTORS_PER_BLOCK = 512
TOKENS_PER_BLOCK = 1 << 15


@dataclass
class Target:
    """A feature as it will be published: the blocks to fill are None, and ``arrays`` are yet to be written."""

    record: FeatureRecord
    arrays: dict[str, np.ndarray]
    # The feature as it is stored now, if it is.
    reader: BlockReader | None = None
    n_damaged: int = 0
    # The distinct items to encode, and the rows that wait for them.
    n_items: int = 0
    n_rows: int = 0
    # Blocks that were planned only for photos that have since been replaced.
    unused: list[int] = field(default_factory=list)

    @property
    def nbytes(self) -> int:
        blocks = self.record.blocks.count(None) * self.record.block(0).nbytes
        return blocks + sum(array.nbytes for array in self.arrays.values())


@dataclass
class Plan:
    """The rows, each feature's target by name, each encoder's work, and notes for the user."""

    merged: Merged
    targets: dict[str, Target] = field(default_factory=dict)
    works: list[Work] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def nbytes(self) -> int:
        return sum(target.nbytes for target in self.targets.values())

    @property
    def n_rows_to_do(self) -> int:
        return max(target.n_rows for target in self.targets.values())


def make_plan(
    merged: Merged, wanted: Sequence[Request], folders: Sequence[Path], normalise: bool, store: Store | None
) -> Plan:
    """Plan the ``wanted`` features for the merged rows. What ``store`` has committed is not encoded again."""
    table, plan = merged.table, Plan(merged)
    for request in wanted:
        for column in request.columns:
            table.require(column, request.name)
    stored = {r.name: _stored(store, r.name) for r in wanted if store and r.name in store.features}
    photos: list[Photo] = []
    if readers := [request.name for request in wanted if "image" in request.columns]:
        needed = np.any([_rows_to_do(stored.get(n), len(table.rows)) for n in readers], 0)
        photos = row_photos(table, folders or table.folders, store, needed, merged.in_input)

    features = build_features(wanted, normalise, {name: target.record.identity for name, target in stored.items()})
    for request in wanted:
        if store and request.name in stored:
            features[request.name] = _as_stored(store, request, features[request.name])
    columns = {features[request.name].encoder: request.columns for request in wanted}
    for encoder, reads in columns.items():
        work, row_items = _distinct(encoder, table, "caption" in reads, photos if "image" in reads else [], plan)
        for name, feature in features.items():
            if feature.encoder == encoder:
                version = catalogue_of(store).manifest.version if store else FORMAT_VERSION
                capacity = _capacity(feature.layout)
                new = FeatureRecord(name, feature.layout, capacity, identity=feature.identity, version=version)
                target = plan.targets[name] = stored.get(name) or Target(new, {})
                index = np.full((len(row_items), 2), -1, np.int64)
                if reader := target.reader:
                    index[: len(reader.index)] = reader.index
                if "image" in reads:
                    _note_photos(target, key_array(photos), index)
                work.outputs.append(_lay_out(target, feature, work, row_items, index))
        if (work := work.wanted()).outputs:
            plan.works.append(work)
    return plan


def _stored(store: Store, name: str) -> Target:
    """A stored feature, with its damaged blocks marked to be done again."""
    reader = catalogue_of(store).reader(name)
    if not reader.record.identity:
        raise InputError(
            f"{store.path} has a '{name}' that was not made by `embed`. Remove it, or to store both, "
            "give this one another name with the option name=NEW."
        )
    damaged = {number for number, fault in reader.faults() if fault}
    return Target(reader.record.without_blocks(damaged), {}, reader, len(damaged))


def _rows_to_do(target: Target | None, n_rows: int) -> np.ndarray:
    to_do = np.ones(n_rows, bool)
    if target and target.reader:
        to_do[: target.record.n_rows] = False
        offsets, lengths = target.reader.index.T
        to_do[np.flatnonzero(~target.record.holds(offsets) & (lengths > 0))] = True
    return to_do


def _as_stored(store: Store, request: Request, feature: Feature) -> Feature:
    """Refuse to mix values of two kinds under one name, and go on with the stored projection if any."""
    reader = catalogue_of(store).reader(request.name)
    old, new = reader.record.identity, feature.identity
    if changes := [f"{key} {old.get(key)} (now {new.get(key)})" for key in old | new if old.get(key) != new.get(key)]:
        pinned = {"revision": old["revision"]} if old.get("model", "local") != "local" else {}
        same = request.spelled(**pinned, name=split_reduction(request.name)[0])
        both = request.spelled(name="NEW")
        raise InputError(
            f"{store.path} holds '{request.name}' made with a different {'; '.join(changes)}. To go on with it, use "
            f"the stored settings under its name: `features={same!r}`. To store both: `features={both!r}`."
        )
    if request.token_dims is None:
        return feature
    return replace(feature, projection=(reader.array("mean"), reader.array("components")))


def _distinct(
    encoder: Encoder, table: Table, reads_captions: bool, photos: Sequence[Photo], plan: Plan
) -> tuple[Work, np.ndarray]:
    """The encoder's distinct items in running order, with no outputs yet, and each row's item.

    Adding rows never changes the order of the earlier items, so a resumed job fills one block at a time.
    """
    caption_codes = photo_codes = np.zeros(len(table.rows), np.int64)
    captions = Items.of([[]])
    if reads_captions:
        caption_codes, texts = pd.factorize(as_text(table.rows["caption"]).to_numpy(object))
        if encoder.normalise:
            merged, texts = pd.factorize(np.array([normalise_caption(text) for text in texts], object))
            caption_codes = merged[caption_codes]
        captions, cut = encoder.tokenise(texts.tolist())
        blank = np.array([not text.strip() for text in texts])
        for flags, what in ((blank, "have no words"), (cut, "are too long, and only their start is encoded")):
            if len(rows := np.flatnonzero(flags[caption_codes])):
                note = f"{len(rows):,} of the captions {what} (the first: {table.where(rows[0])})."
                if note not in plan.notes:
                    plan.notes.append(note)
    if photos:
        photo_codes = pd.factorize(np.array([photo.key for photo in photos], object))[0]
    _, first, row_items = np.unique(photo_codes * len(captions) + caption_codes, True, True)
    order = np.lexsort((first, photo_codes[first] if photos else -captions.counts[caption_codes[first]]))
    rows = first[order]
    items = replace(captions.take(caption_codes[rows]), photos=[photos[row] for row in rows.tolist()] if photos else ())
    return Work(encoder, items, rows, []), np.argsort(order)[row_items]


def _capacity(layout: Layout) -> int:
    most = VECTORS_PER_BLOCK if layout.positions is None else TOKENS_PER_BLOCK
    return max(layout.positions or 1, min(most, BLOCK_BYTES // layout.entry_bytes))


def _note_photos(target: Target, keys: np.ndarray, index: np.ndarray) -> None:
    """Record each row's photo, and take its place from a row whose photo was replaced before its turn."""
    if target.reader:
        planned = target.reader.array("image_keys")
        index[np.flatnonzero((planned != keys[: len(planned)]).any(axis=1))] = -1
    if (index < 0).any():
        target.arrays["image_keys"] = keys


def _lay_out(target: Target, feature: Feature, work: Work, row_items: np.ndarray, index: np.ndarray) -> Output:
    """Give a place to each row whose ``index`` is -1, in new blocks if its item is new, and update ``target``."""
    record, counts, placed = target.record, entry_counts(feature, work.items), index[:, 0] >= 0
    offsets, new = np.zeros(len(counts), np.int64), counts > 0
    offsets[row_items[placed]], new[row_items[placed]] = index[placed, 0], False
    record, offsets[new] = record.place(counts[new])
    grown = np.stack([offsets, counts], axis=1)[row_items]
    if not np.array_equal(grown[placed], index[placed]):
        raise InputError(
            f"The stored rows of '{record.name}' were tokenised differently than they are here. Use the library "
            "versions that `embedstore info --json` lists, or remove the feature and embed it again."
        )
    if not record.blocks:
        raise InputError(f"Every caption is blank, so '{record.name}' has nothing to encode. Check the column.")
    if not placed.all():
        target.arrays["index"] = grown
    target.record = record.with_arrays(target.arrays)
    wanted = ~record.holds(offsets) & (counts > 0)
    target.n_items, target.n_rows = int(wanted.sum()), int(wanted[row_items].sum())
    target.unused = np.setdiff1d(target.record.pending, offsets[wanted] // record.capacity).tolist()
    return Output(record.name, feature, record.capacity, np.where(wanted, offsets, -1))
