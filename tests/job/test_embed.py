import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import embedstore
from embedstore import EmbedstoreError, InputError
from embedstore.job._batches import batch_size
from tests import fakes

TABLE = fakes.table(48)
pytestmark = pytest.mark.usefixtures("small_blocks")


def test_distinct_captions_run_once_longest_first(tmp_path, encoded):
    table = pd.concat([TABLE, TABLE.assign(caption=TABLE.caption.str.title() + " !")])
    store = embedstore.embed(table, tmp_path / "s.zarr", "fake+fake-mean")
    lengths = np.concatenate([batch.counts for batch in fakes.BATCHES]).tolist()
    assert lengths == sorted((len(c.split()) + 1 for c in set(TABLE.caption)), reverse=True)
    np.testing.assert_array_equal(store["fake"][48:], fakes.expected(TABLE.caption))
    np.testing.assert_array_equal(embedstore.encode(table, "fake+fake-mean")["fake+fake-mean"], store["fake+fake-mean"])


def test_copies_of_a_photo_are_encoded_once(tmp_path, encoded):
    Image.new("RGB", (5, 5), (1, 2, 3)).save(tmp_path / "a.png")
    (tmp_path / "sub").mkdir()
    shutil.copy(tmp_path / "a.png", tmp_path / "sub/b.png")
    (tmp_path / "t.csv").write_text("image\na.png\nsub\\b.png\n")
    assert embedstore.encode(tmp_path / "t.csv", "fake-photo")["fake-photo"].tolist() == [[1, 2, 3]] * 2
    assert encoded() == 1


@given(st.lists(st.integers(1, 40), min_size=1, max_size=60), st.integers(1, 400), st.booleans())
def test_a_batch_stays_within_its_tokens(lengths, tokens, pads):
    lengths = np.array(sorted(lengths, reverse=True))
    size = batch_size(lengths, tokens, pads)
    assert 1 <= size <= len(lengths)
    assert size == 1 or (size * lengths[0] if pads else lengths[:size].sum()) <= tokens


@pytest.mark.parametrize("limit", [12, 3])
def test_running_out_of_memory_halves_the_batch(tmp_path, monkeypatch, limit):
    run, refused = fakes.FakeModel.run, []

    def cramped(model, items, *rest):
        if len(items.ids) > limit:
            refused.append(len(items.ids))
            raise MemoryError
        return run(model, items, *rest)

    monkeypatch.setattr(fakes.FakeModel, "run", cramped)
    if limit == 3:
        with pytest.raises(EmbedstoreError, match=r"out of memory on row \d+ alone"):
            embedstore.embed(TABLE, tmp_path / "s.zarr", "fake")
    else:
        store = embedstore.embed(TABLE, tmp_path / "s.zarr", "fake")
        np.testing.assert_array_equal(store["fake"], fakes.expected(TABLE.caption))
        assert len(refused) == 1


@pytest.mark.slow
def test_the_dry_run_says_what_the_job_then_writes(tmp_path, cli):
    TABLE.to_csv(tmp_path / "t.csv", index=False)
    command, log = ("embed", tmp_path / "t.csv", "-o", tmp_path / "s.zarr", "-f", "fake"), tmp_path / "log"
    plan = cli(*command, "--dry-run", FAKE_LOG=str(log)).stdout
    assert [file.name for file in tmp_path.iterdir()] == ["t.csv"]
    done = cli(*command)
    assert all(word in done.stderr for word in ("rows/s", "decoding", "model", "writing"))
    feature = json.loads(cli("info", tmp_path / "s.zarr", "--json").stdout)["features"]["fake"]
    written = sum(file.stat().st_size for file in (tmp_path / "s.zarr").rglob("c.*"))
    assert (feature["shape"], feature["state"], feature["bytes"]) == ([48, 12, 8], "complete", written)
    assert f"{TABLE.caption.nunique()} distinct captions to encode, {written / 1000:.1f} KB" in plan


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TABLE.drop(columns="caption"), {}, "no 'caption' column, which 'fake' needs"),
        (TABLE.assign(label="humna"), {}, "row 0: the label is 'humna'.*47 more"),
        (
            TABLE,
            {"features": "fake-photo"},
            r"row 0: image '0-0.png' is not under ./ \(11 more are missing\)",
        ),
        (TABLE, {"features": "fake-photo", "images": "nowhere"}, "no image folder nowhere"),
        (TABLE.assign(image=b"\x89PNG"), {}, "Save these as files"),
        (TABLE[:0], {}, "has no rows"),
        ("absent.csv", {}, "Cannot read absent.csv"),
        (TABLE, {"precision": "int4"}, "no precision 'int4'"),
        (TABLE, {"features": ["fake:name=x", "fake-mean:name=x"]}, "Two features"),
    ],
)
def test_bad_input_changes_nothing(tmp_path, table, options, message):
    with pytest.raises(InputError, match=message):
        embedstore.embed(table, tmp_path / "new" / "s.zarr", **{"features": "fake", **options})
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_without_torch_the_cure_is_named(tmp_path):
    TABLE.to_csv(tmp_path / "t.csv", index=False)
    code = "import sys; sys.modules['torch'] = None; from embedstore_cli.main import main; main()"
    command = [sys.executable, "-c", code, "embed", "t.csv", "-o", "s.zarr"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert re.search(r"Error: .* needs (torch|transformers)", done.stderr)
    assert ".[embed]" in done.stderr
    assert not (tmp_path / "s.zarr").exists()


def test_photos_that_are_ambiguous_or_no_images_are_named_before_any_write(tmp_path):
    for folder, colour in (("train", "red"), ("val", "blue")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "t.csv").write_text("image\n1.png\n")
        Image.new("RGB", (5, 5), colour).save(tmp_path / folder / "1.png")
    with pytest.raises(InputError, match=r"'1.png' could be .*train/1.png or .*val/1.png"):
        embedstore.embed([tmp_path / "train/t.csv", tmp_path / "val/t.csv"], tmp_path / "s.zarr", "fake-photo")
    (tmp_path / "val/1.png").write_text("<html>404</html>")
    with pytest.raises(InputError, match=r"val/1.png: it is not an image"):
        embedstore.embed(tmp_path / "val/t.csv", tmp_path / "s.zarr", "fake-photo")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["train", "val"]


@pytest.mark.slow
def test_a_second_job_is_refused_while_the_first_still_loads_its_model(tmp_path, monkeypatch, cli):
    TABLE.to_csv(tmp_path / "t.csv", index=False)
    said, command = [], ("embed", tmp_path / "t.csv", "-o", tmp_path / "s.zarr", "-f", "fake")
    monkeypatch.setattr(fakes, "log", lambda line: "load" in line and said.append(cli(*command, status=1).stderr))
    embedstore.embed(TABLE, tmp_path / "s.zarr", "fake")
    assert "another job is writing" in said[0]


def test_a_link_to_an_empty_folder_is_a_place_for_a_store(tmp_path):
    (tmp_path / "scratch").mkdir()
    (tmp_path / "s.zarr").symlink_to(tmp_path / "scratch")
    assert embedstore.verify(embedstore.embed(TABLE, tmp_path / "s.zarr", "fake").path).ok
    assert (tmp_path / "scratch/zarr.json").exists()
