"""`on_error="skip"`. Each photo has a colour of its own, so a row on another's features would show."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import embedstore
from embedstore import InputError
from embedstore.store._inspection import summarise, summary_text
from embedstore.store._writer import Writer
from tests import fakes
from tests.conftest import ROOT

TABLE = fakes.table(120).assign(number=range(120))
pytestmark = pytest.mark.usefixtures("small_blocks")


def draw(folder, *numbers):
    for number in numbers:
        Image.new("RGB", (9, 5), (number, 0, 7)).save(folder / f"0-{number}.png")


def cut(folder, number):
    file = folder / f"0-{number}.png"
    file.write_bytes(file.read_bytes()[:45])


@pytest.fixture
def embed(tmp_path):
    draw(tmp_path, *range(30))

    def run(path, table=TABLE, features=("fake", "fake-photo"), **options):
        return embedstore.embed(table, path, features, images=tmp_path, **options)

    return run


def check(store, *skipped):
    rows, out = store.rows, TABLE.image.isin([f"0-{number}.png" for number in skipped])
    pd.testing.assert_frame_equal(rows.sort_values("number", ignore_index=True), TABLE[~out].reset_index(drop=True))
    pd.testing.assert_frame_equal(store.skipped.drop(columns="skip_reason"), TABLE[out].reset_index(drop=True))
    np.testing.assert_array_equal(store["fake"], fakes.expected(rows.caption))
    assert store["fake-photo"][:][:, 0].tolist() == (rows.number // 4).tolist()
    assert embedstore.verify(store.path).ok


def test_bad_photos_are_listed_and_come_back_when_repaired(embed, path, tmp_path, encoded):
    (tmp_path / "0-0.png").unlink()
    (tmp_path / "0-7.png").write_text("<html>")
    cut(tmp_path, 27)
    check(store := embed(path, on_error="skip"), 0, 7, 27)
    assert "12 rows\n  0-0.png: it was not found\n  0-7.png: it is not an image" in summary_text(summarise(store))
    generation, _ = store.manifest.generation, encoded()
    assert (embed(path, on_error="skip").manifest.generation, encoded()) == (generation, 0)
    draw(tmp_path, 0, 7)
    with pytest.raises(InputError, match=r'0-27.png.*`on_error="skip"`'):
        embed(path)
    check(embed(path, features="fake-mean"), 0, 7, 27)
    check(embed(path, on_error="skip"), 27)
    embedstore.copy(path, tmp_path / "copy.h5", ["fake", "fake-photo"])
    check(embedstore.open(tmp_path / "copy.h5"), 27)
    draw(tmp_path, 27)
    check(embed(path))


def test_a_job_that_stopped_goes_on_without_the_photo(embed, path, tmp_path, encoded, capsys):
    cut(tmp_path, 27)
    with pytest.raises(InputError, match=r"0-27.png"):
        embed(path)
    embed(path, on_error="skip", dry_run=True)
    assert "4 rows are skipped" in capsys.readouterr().out and len(embedstore.open(path)) == 120
    encoded()
    check(embed(path, on_error="skip"), 27)
    assert encoded() == 5  # the 24 photos before the failed batch are kept
    draw(tmp_path, 27)
    check(embed(path, on_error="skip"))


@pytest.mark.parametrize("step", ["_write_manifest", "_tidy"])
def test_a_crash_while_rows_leave_keeps_the_store_aligned(embed, tmp_path, monkeypatch, step):
    embed(path := tmp_path / "s.zarr", features="fake")
    cut(tmp_path, 3)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Writer, step, lambda *_: 1 / 0)
        embed(path, on_error="skip")
    store = embedstore.open(path)
    assert len(store) == (120 if step == "_write_manifest" else 116)
    np.testing.assert_array_equal(store["fake"], fakes.expected(store.rows.caption))
    check(embed(path, on_error="skip"), 3)


def test_every_stored_row_may_leave_while_others_come(embed, tmp_path):
    embed(path := tmp_path / "s.zarr", TABLE[:4], "fake")
    cut(tmp_path, 0)
    check(embed(path, on_error="skip"), 0)


def test_a_reduction_that_saw_a_skipped_row_is_stale(embed, tmp_path):
    embed(path := tmp_path / "s.zarr", features="fake")
    embedstore.reduce(path, "fake", [2])
    cut(tmp_path, 3)
    with pytest.raises(embedstore.IncompleteFeatureError, match="stale"):
        embed(path, on_error="skip")["fake@2"]
    embedstore.reduce(path, "fake", [2], token_dims=3)
    assert embedstore.open(path)["fake@tokens3"][:].shape == (116, 12, 3)


def test_nothing_that_cannot_be_made_again_is_dropped(embed, tmp_path):
    embed(path := tmp_path / "s.zarr", features="fake")
    (store := embedstore.open(path, "r+")).add("mine", np.arange(120))
    (tmp_path / "0-3.png").unlink()
    with pytest.raises(InputError, match="would lose its values of your own feature 'mine'"):
        embed(path, on_error="skip")
    store.remove("mine")
    with pytest.raises(InputError, match="Every row would be skipped"):
        embedstore.embed(TABLE, path, "fake-photo", images=path, on_error="skip")
    embed(path, on_error="skip")
    (tmp_path / "0-4.png").unlink()
    check(embed(path, on_error="skip"), 3)


def test_the_list_outlasts_corrections_and_takes_new_captions_of_its_photos(embed, tmp_path):
    cut(tmp_path, 1)
    embed(path := tmp_path / "s.zarr", TABLE[:12], on_error="skip")
    embedstore.open(path, "r+").set_column("fold", range(8))
    assert set(embed(path, TABLE[:12].assign(source="renamed"), "fake", overwrite=True).rows.source) == {"renamed"}
    store = embed(path, TABLE[3:5].assign(caption="new"), "fake")
    assert (store.rows.number.tolist(), store.skipped.number.tolist()) == (
        [0, 1, 2, 3, 8, 9, 10, 11, 3],
        [4, 5, 6, 7, 4],
    )


def test_the_saved_list_of_format_1_opens():
    store = embedstore.open(ROOT / "tests/fixtures/skipped-1.h5")
    assert store.skipped.to_numpy().tolist() == [["gone.png", "a cat", "it was not found"]]
    assert store["fake-photo"][:].tolist() == [[1, 2, 3]]
