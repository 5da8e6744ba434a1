"""Jobs of many waves. They must end as a job of one wave does."""

import re
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import embedstore
from embedstore import IncompleteFeatureError, InputError, embed
from embedstore.job._waves import Commits, Places
from embedstore.store._writer import Writer
from tests import fakes
from tests.conftest import ROOT
from tests.job.test_faults import committed, until
from tests.job.test_growth import draw

# The last rows repeat captions from all of the earlier waves.
TABLE = pd.concat([fakes.table(100), fakes.table(100)[::5].assign(source="again")], ignore_index=True)
NAMES = ["fake", "fake-mean"]
pytestmark = pytest.mark.usefixtures("small_blocks", "small_waves")


def check(store, names=NAMES):
    for name in names:
        np.testing.assert_array_equal(store[name], fakes.expected(store.rows.caption, name))
    assert embedstore.verify(store.path).ok


def test_each_caption_is_encoded_once(path, encoded):
    store = embed(TABLE, path, [*NAMES, "surface"])
    check(store)
    assert encoded() == TABLE.caption.nunique()
    np.testing.assert_array_equal(store["surface"][:][:, 1], TABLE.caption.str.len())
    # No wave leaves a gap behind it.
    assert len(store.records["fake-mean"].blocks) == -(-TABLE.caption.nunique() // 8)


def test_a_block_is_committed_before_the_last_captions_are_tokenised(tmp_path, monkeypatch):
    path, tokenise, calls = tmp_path / "s.zarr", fakes.FakeEncoder.tokenise, []

    def patient(encoder, captions):
        if len(calls) == 3:
            until(lambda: committed(path))
        calls.append(len(captions))
        return tokenise(encoder, captions)

    monkeypatch.setattr(fakes.FakeEncoder, "tokenise", patient)
    check(embed(TABLE, path, NAMES))
    assert len(calls) == 8 and max(calls) <= 16


def test_features_that_cover_different_rows_grow_together(tmp_path, encoded):
    embed(TABLE[:50], path := tmp_path / "s.zarr", "fake")
    embed(TABLE[:70], path, "surface")
    check(embed(TABLE, path, NAMES))
    assert encoded() == TABLE.caption[:50].nunique() + TABLE.caption.nunique()


def test_a_job_that_stops_between_waves_is_unfinished_and_goes_on(path, monkeypatch, encoded):
    publish, calls = Writer.publish, []
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Writer, "publish", lambda *given: publish(*given) if calls.append(1) or len(calls) < 4 else 1 / 0)
        embed(TABLE, path, NAMES)
    store, verdict = embedstore.open(path), embedstore.verify(path)
    assert not verdict.damage and verdict.unfinished
    np.testing.assert_array_equal(store["fake"][:48], fakes.expected(TABLE.caption[:48]))
    with pytest.raises(IncompleteFeatureError, match="unfinished, and lacks rows 48-119"):
        store["fake"][:]
    encoded()
    check(embed(TABLE, path, NAMES))
    assert encoded() == len(set(TABLE.caption) - set(TABLE.caption[:48]))


def test_blocks_may_arrive_in_any_order(tmp_path, monkeypatch):
    """As they do from a cluster. Here the first block comes after all others."""
    add_block, held, run = Commits.add_block, [], embedstore.job._engines.LocalEngine.run

    def run_then_commit(*arguments):
        run(*arguments)
        for block in reversed(held):
            add_block(*block)

    monkeypatch.setattr(Commits, "add_block", lambda *block: held.append(block))
    monkeypatch.setattr(embedstore.job._engines.LocalEngine, "run", run_then_commit)
    check(embed(TABLE, tmp_path / "s.zarr", NAMES))


def test_a_dry_run_counts_every_wave_and_a_job_says_that_it_estimates(tmp_path, capsys):
    table = TABLE.assign(caption=TABLE.caption.mask(TABLE.index.isin([90, 110]), " ".join("abcdefghijklmn")))
    note = "2 of the captions are too long, and only their start is encoded (the first: the table, row 90)."
    embed(table, path := tmp_path / "s.zarr", "fake", dry_run=True)
    exact = capsys.readouterr().out
    record = embed(table, path, "fake").records["fake"]
    said = capsys.readouterr().err
    assert f"{table.caption.nunique()} distinct captions to encode, {record.nbytes / 1000:.1f} KB" in exact
    assert float(re.search(r"It will write up to about ([\d.]+) KB", said)[1]) >= record.nbytes / 1000
    assert (exact.count(note), said.count(note)) == (1, 1)


def test_a_tight_disk_is_judged_by_the_exact_size(tmp_path, monkeypatch):
    repeats = pd.concat([TABLE[:8]] * 20)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=200_000))
    with pytest.raises(InputError, match=r"needs .* more"):
        embed(TABLE, tmp_path / "s.zarr", "fake-mean:width=1024")
    assert not list(tmp_path.iterdir())
    assert len(embed(repeats, tmp_path / "s.zarr", "fake-mean:width=1024")) == 160


def test_a_first_wave_without_a_word_is_no_fault(tmp_path):
    table = TABLE.assign(caption=TABLE.caption.mask(TABLE.index < 40, "?"))
    np.testing.assert_array_equal(
        embed(table, tmp_path / "s.zarr", "words")["words"], embedstore.encode(table, "words")["words"]
    )
    with pytest.raises(InputError, match="Every caption is blank"):
        embed(table[:40], tmp_path / "blank.zarr", "words")


def test_a_projection_is_fitted_on_all_waves(tmp_path):
    store = embed(TABLE, tmp_path / "s.zarr", "fake@tokens3")
    np.testing.assert_array_equal(store["fake@tokens3"], embedstore.encode(TABLE, "fake@tokens3")["fake@tokens3"])


def test_a_photo_that_stops_a_later_wave_can_be_replaced(tmp_path):
    colours, file = draw(tmp_path / "a", TABLE), tmp_path / "a/0-17.png"
    good = file.read_bytes()
    file.write_bytes(good[:20])
    with pytest.raises(InputError, match=r"0-17.png"):
        embed(TABLE, tmp_path / "s.zarr", "fake-photo", images=tmp_path / "a")
    # Another name, in a wave still to come, now has the bytes that were planned for and never encoded.
    (tmp_path / "a/0-24.png").write_bytes(good[:20])
    file.write_bytes(good)
    with pytest.raises(InputError, match=r"0-24.png"):
        embed(TABLE, tmp_path / "s.zarr", "fake-photo", images=tmp_path / "a")
    store = embed(TABLE, tmp_path / "s.zarr", "fake-photo", images=tmp_path / "a", on_error="skip")
    np.testing.assert_array_equal(store["fake-photo"], colours[TABLE.image != "0-24.png"])


@pytest.mark.parametrize("upgraded", [False, True])
def test_a_store_without_keys_grows_and_encodes_nothing_twice(tmp_path, encoded, upgraded):
    path = shutil.copytree(ROOT / "tests/fixtures/format-1/store.zarr", tmp_path / "old.zarr")
    if upgraded:
        embedstore.copy(path, path := tmp_path / "new.zarr")
    old = embedstore.open(path).rows
    added = pd.concat([TABLE, old.assign(source="repeats")])
    store = embed(added, path, "fake")
    check(store, ["fake"])
    assert encoded() == len(set(TABLE.caption) - set(old.caption))
    record = store.records["fake"]
    assert (record.version, "item_keys" in record.arrays) == (2, True)


@given(st.lists(st.lists(st.integers(0, 300), max_size=30), max_size=12))
def test_places_are_found_as_in_a_dictionary(batches):
    def keys(numbers):  # mostly zero bytes, which NumPy's strings drop from their end
        return np.array([list(n.to_bytes(16, "little" if n % 2 else "big")) for n in numbers], np.uint8).reshape(-1, 16)

    places, known = Places(), {}
    for batch in batches:
        new = {number: (len(known) + order, number) for order, number in enumerate(set(batch) - set(known))}
        places.add(keys(new), np.array(list(new.values()), np.int64).reshape(-1, 2))
        known |= new
    assert places.find(keys(range(301))).tolist() == [list(known.get(n, (-1, -1))) for n in range(301)]
