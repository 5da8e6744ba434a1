"""Running `embed` onto a store that exists."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import embedstore
from embedstore import IncompleteFeatureError, InputError, embed
from tests import fakes

TABLE = fakes.table(48)
pytestmark = pytest.mark.usefixtures("small_blocks")


def draw(folder, table):
    """A photo of one colour for each name. Returns each row's colour."""
    folder.mkdir()
    colours = {name: (int(name[0]), int(name[2:-4]), 7) for name in table.image}
    for name, colour in colours.items():
        Image.new("RGB", (9, 5), colour).save(folder / name)
    return np.array([colours[name] for name in table.image], np.float32)


def test_only_what_is_new_is_encoded(path, encoded):
    embed(TABLE[:20], path, "fake")
    assert encoded() == TABLE.caption[:20].nunique()
    reader = embedstore.open(path)
    embed(TABLE, path, "fake")
    assert encoded() == len(set(TABLE.caption) - set(TABLE.caption[:20]))
    store = embed(TABLE[10:], path, ["fake", "fake-mean"])
    assert encoded() == TABLE.caption.nunique()
    pd.testing.assert_frame_equal(store.rows, TABLE)
    for name in ("fake", "fake-mean"):
        np.testing.assert_array_equal(store[name], fakes.expected(TABLE.caption, name))
    np.testing.assert_array_equal(reader["fake"], fakes.expected(TABLE.caption[:20]))
    pd.testing.assert_frame_equal(reader.rows, TABLE[:20])


def test_the_same_input_again_writes_nothing(path, encoded):
    table = pd.concat([TABLE, TABLE[:3]])
    assert len(embed(table, path, "fake")) == 51

    def times():
        return {f: f.stat().st_mtime_ns for f in path.parent.rglob("*") if f.is_file() and f.name != "lock"}

    before, _ = times(), encoded()
    embed(table.sample(frac=1, random_state=0), path, "fake")
    assert (times(), encoded()) == (before, 0)


def test_columns_are_corrected_without_encoding(path, encoded):
    embed(TABLE.assign(fold=range(48)), path, "fake")
    corrected = TABLE.assign(label=TABLE.label[::-1].to_numpy(), source="renamed", note="n")
    encoded()
    embed(corrected[::-1], path, "fake", overwrite=True)
    corrected.loc[7, "note"] = "only this row"
    rows = embed(corrected[7:8], path, "fake", overwrite=True).rows
    assert encoded() == 0
    pd.testing.assert_frame_equal(rows, corrected.assign(fold=range(48)), check_like=True)


def test_the_same_caption_from_another_source_is_a_new_row(path, encoded):
    embed(TABLE, path, "fake")
    encoded()
    again = TABLE[:2].assign(source="other", label="machine")
    pd.testing.assert_frame_equal(embed(again, path, "fake").rows, pd.concat([TABLE, again], ignore_index=True))
    assert encoded() == 0


def test_a_label_is_not_overwritten_when_it_may_be_another_row(path):
    table = TABLE.drop(columns="source")
    embed(table, path, "fake")
    with pytest.raises(InputError, match="another 'label'"):
        embed(table[:1].assign(label="machine"), path, "fake")


def test_what_was_not_extended_says_so(path, capsys):
    embed(TABLE[:30], path, ["fake", "fake-mean"])
    embedstore.reduce(path, "fake", [2])
    store = embed(TABLE, path, "fake")
    assert "not extended to the new rows: fake-mean, fake@2" in capsys.readouterr().err
    with pytest.raises(IncompleteFeatureError, match="'fake-mean' does not cover rows 30-47"):
        store["fake-mean"][:]
    with pytest.raises(IncompleteFeatureError, match="stale"):
        store["fake@2"]
    embedstore.reduce(path, "fake", [2])
    assert embedstore.open(path)["fake@2"][:].shape == (48, 2)


def test_new_rows_use_the_stored_token_projection(path):
    first = embed(TABLE[:30], path, "fake@tokens3")["fake@tokens3"][:]
    store = embed(TABLE, path, "fake@tokens3")
    mean, components = map(store.reader("fake@tokens3").array, ("mean", "components"))
    full = fakes.expected(TABLE.caption)
    np.testing.assert_array_equal(store["fake@tokens3"][:30], first)
    np.testing.assert_allclose(store["fake@tokens3"], (full - mean) @ components.T * full.any(-1)[..., None], atol=5e-3)
    embedstore.reduce(path, "fake", [2], token_dims=3)
    assert embedstore.open(path).features == ["fake@tokens3", "fake@2"]


def test_a_changed_option_is_named_with_a_way_to_store_both(path):
    table = TABLE.assign(caption=TABLE.caption.str.upper() + ".")
    embed(table, path, "fake")
    with pytest.raises(InputError, match=r"different normalisation .*, not none.*`features='fake:name=NEW'`"):
        embed(table, path, "fake", normalise=False)
    store = embed(table, path, "fake:name=raw", normalise=False)
    np.testing.assert_array_equal(store["fake"], fakes.expected(TABLE.caption))
    np.testing.assert_array_equal(store["raw"], fakes.expected(table.caption))
    assert store.rows.caption.tolist() == table.caption.tolist()


def test_photos_grow_without_the_old_files_and_a_changed_one_is_noticed(path, tmp_path, encoded):
    later = fakes.table(8, seed=1)
    colours = np.vstack([draw(tmp_path / "a", TABLE), draw(tmp_path / "b", later)])
    embed(TABLE, path, "fake-photo", images=tmp_path / "a")
    store = embed(later, path, "fake-photo", images=tmp_path / "b")
    assert encoded() == 14
    np.testing.assert_array_equal(store["fake-photo"], colours)
    Image.new("RGB", (9, 5), "red").save(tmp_path / "a" / "0-3.png")
    with pytest.raises(InputError, match=r"row 12: the image .*0-3.png has changed.*To store both"):
        embed(TABLE, path, "fake-photo", images=tmp_path / "a")


@pytest.mark.parametrize("broken", [[41], [41, 43], [48, 49]])
def test_broken_photos_stop_the_job_and_can_be_replaced(path, tmp_path, encoded, broken):
    """Files that were cut short early are all alike, and so were planned as one."""
    table = fakes.table(200)
    colours = draw(tmp_path / "a", table)
    good = {file: file.read_bytes() for file in (tmp_path / "a" / f"0-{number}.png" for number in broken)}
    for file in good:
        file.write_bytes(good[file][:20])
    with pytest.raises(InputError, match=rf"Cannot decode .*0-{broken[0]}.png"):
        embed(table, path, "fake-photo", images=tmp_path / "a")
    for file, data in good.items():
        file.write_bytes(data)
    encoded()
    np.testing.assert_array_equal(embed(table, path, "fake-photo", images=tmp_path / "a")["fake-photo"], colours)
    assert encoded() == 50 - broken[0] // 24 * 24  # the batch that held it starts again
    assert embedstore.verify(path).ok


def rows_of(*lines):
    return pd.DataFrame([line.split("/") for line in lines[1:]], columns=lines[0].split("/"))


@pytest.mark.parametrize(
    ("stored", "added"),
    [
        (("id/caption/source", "1/a dog/blip", "2/a cat/blip"), ("id/caption/source", "3/a dog/blip", "4/a cow/blip")),
        (
            ("image/caption/label", "1/a dog/human", "2/a cat/human"),
            ("image/caption/label/source", "1/a dog/machine/x"),
        ),
        (("image/caption/source", "1/a dog/greedy"), ("image/caption/source", "1/a dog/beam", "2/a cat/beam")),
    ],
)
def test_a_repeated_caption_does_not_take_over_a_stored_row(tmp_path, stored, added):
    embed(rows_of(*stored), tmp_path / "s.zarr", "fake")
    for _ in range(2):
        rows = embed(rows_of(*added), tmp_path / "s.zarr", "fake").rows
        assert rows.to_dict("list") == pd.concat([rows_of(*stored), rows_of(*added)]).fillna("").to_dict("list")


def test_a_column_that_a_file_lacks_is_left_alone(tmp_path):
    path, files = tmp_path / "s.zarr", [TABLE[:2].assign(split="x", id=[2**60 + 1, 2**60 + 2]), TABLE[2:4]]
    embed(files, path, "fake")
    embedstore.open(path, "r+").set_column("split", list("abcd"))
    rows = embed(
        [files[0].drop(columns="split"), files[1].drop(columns="label"), TABLE[4:5].assign(split="e")], path, "fake"
    ).rows
    assert (rows.split.tolist(), rows.label.tolist()) == (list("abcde"), TABLE.label[:5].tolist())
    assert rows.id.dropna().tolist() == [2**60 + 1, 2**60 + 2]
