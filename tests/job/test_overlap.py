"""What goes on while a model runs, and what a job says and keeps to."""

import numpy as np
import pandas as pd
import pytest

import embedstore
from embedstore import InputError, embed
from embedstore._errors import DataWarning
from embedstore.encoders import _functions
from embedstore.job import _items, _waves
from tests import fakes
from tests.job.test_faults import committed, until
from tests.job.test_growth import draw

TABLE = fakes.table(120)
pytestmark = pytest.mark.usefixtures("small_blocks")


def test_the_model_starts_before_the_last_photos_are_read(tmp_path, monkeypatch, encoded):
    colours, identify, batches_before = draw(tmp_path / "a", TABLE), _items.identify, []
    monkeypatch.setattr(_waves, "FIRST_WAVE_PHOTOS", 8)
    monkeypatch.setattr(
        _items, "identify", lambda *photo: batches_before.append(len(fakes.BATCHES)) or identify(*photo)
    )
    store = embed(TABLE, tmp_path / "s.zarr", "fake-photo", images=tmp_path / "a")
    np.testing.assert_array_equal(store["fake-photo"], colours)
    assert len(batches_before) == encoded() == 30
    assert batches_before.count(0) <= 6  # those of the first two waves


def test_a_photo_that_is_missing_from_the_last_wave_is_named_before_any_write(tmp_path, small_waves):
    draw(tmp_path / "a", TABLE[:116])
    with pytest.raises(InputError, match=r"row 116: image '0-29.png' is not under"):
        embed(TABLE, tmp_path / "s.zarr", "fake-photo", images=tmp_path / "a")
    assert not (tmp_path / "s.zarr").exists()


@pytest.mark.parametrize("breaks", [False, True])
def test_ngrams_run_while_the_device_is_busy(path, monkeypatch, small_waves, breaks):
    run, names = fakes.FakeModel.run, ["fake", "ngrams:width=16"]

    def patient(*arguments):
        until(lambda: (names[1], 0) in committed(path))
        return 1 / 0 if breaks else run(*arguments)

    monkeypatch.setattr(_functions, "cpu_count", lambda: 2)
    with monkeypatch.context() as patch:
        patch.setattr(fakes.FakeModel, "run", patient)
        if breaks:
            with pytest.raises(ZeroDivisionError):
                embed(TABLE, path, names)
        else:
            embed(TABLE, path, names)
    store = embed(TABLE, path, names)
    for name, values in embedstore.encode(TABLE, names).items():
        np.testing.assert_array_equal(store[name], values)
    assert embedstore.verify(path).ok


def test_without_progress_the_faults_in_the_data_are_warnings(tmp_path, capsys, small_waves):
    table = TABLE.assign(caption=TABLE.caption.mask(TABLE.index == 3, "?").mask(TABLE.index == 99, "a " * 20))
    draw(tmp_path / "a", TABLE[:116])
    with pytest.warns(DataWarning) as caught:
        embed(table, tmp_path / "s.zarr", "fake+fake-photo", images=tmp_path / "a", on_error="skip", progress=False)
    starts = ["1 of the captions have no words", "4 rows are skipped", "1 of the captions are too long"]
    assert all(str(each.message).startswith(start) for each, start in zip(caught, starts, strict=True))
    assert ({each.filename for each in caught}, capsys.readouterr().err) == ({__file__}, "")


def test_an_open_store_may_be_named_but_some_feature_must_be(tmp_path):
    store = embed(TABLE[:8], tmp_path / "s.zarr", "fake")
    with pytest.raises(InputError, match="names no feature"):
        embed(TABLE, store, [])
    pd.testing.assert_frame_equal(embed(TABLE, store, "fake").rows, TABLE)


def test_a_job_goes_on_in_the_stored_precision(tmp_path, monkeypatch, capsys):
    asked, path = [], tmp_path / "s.zarr"

    def load(encoder, device, precision):
        asked.append(precision)
        model = fakes.FakeModel(encoder.width)
        model.provenance = {"device": device, "precision": precision.removeprefix("auto:")}
        return model

    monkeypatch.setattr(fakes.FakeEncoder, "load", load)
    embed(TABLE[:8], path, "fake", precision="bfloat16")
    embed(TABLE[:16], path, "fake")
    assert "goes on in" not in capsys.readouterr().err
    embed(TABLE[:24], path, "fake", precision="float32")
    assert "'fake' has rows in bfloat16, and goes on in float32." in capsys.readouterr().err
    embed(TABLE[:32], path, "fake")
    assert asked == ["bfloat16", "auto:bfloat16", "float32", "auto:float32"]
