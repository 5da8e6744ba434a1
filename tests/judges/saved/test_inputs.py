"""What callers hold: other libraries' columns, photos in memory, typed classes and scikit-learn's scorers."""

import io
from collections import deque

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image
from sklearn.metrics import get_scorer, log_loss, roc_auc_score

import embedstore
import judges
from embedstore import InputError
from judges.saved._archive import read_archive
from tests import fakes
from tests.conftest import ROOT

KINDS = ROOT / "tests/fixtures/judges-2/kinds"
CAPTIONS = ["A serene lake nestled among vibrant trees.", "my dog asleep on the stairs", "a man riding a wave"]
VALUES = np.random.default_rng(0).normal(size=(200, 5))
SECOND = VALUES[:, 0] + VALUES[:, 4] > 0


def relabelled(classes, name="logistic", **entries):
    return judges.SavedJudge(read_archive(KINDS / f"{name}.judge") | {"classes": classes, **entries})


@pytest.mark.parametrize("hold", [tuple, deque, iter, np.array, pd.Index, pd.Categorical, pa.array, dict.fromkeys])
def test_any_sequence_of_texts(hold):
    judge, held = judges.load(), hold(CAPTIONS)
    if isinstance(held, dict):
        with pytest.raises(InputError, match="not dict"):
            judge.predict(held)
    else:
        np.testing.assert_array_equal(judge.predict_proba(held), judge.predict_proba(CAPTIONS))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:1 caption has no words")
def test_columns_of_polars_and_hugging_face():
    import datasets
    import polars

    judge, columns = judges.load(), {"caption": [*CAPTIONS, None]}
    frame = polars.DataFrame(columns)
    for held in (frame, frame["caption"], datasets.Dataset.from_dict(columns)["caption"]):
        pd.testing.assert_frame_equal(judge.verdicts(held), judge.verdicts([*CAPTIONS, ""]))


@pytest.mark.slow
def test_photos_in_memory_are_judged_as_their_files_are(tmp_path):
    rows = fakes.table(24).assign(image=[f"{row}.png" for row in range(24)])
    for row in rows.itertuples():
        Image.new("RGB", (4, 4), (200 * (row.label == "human"), row.Index, 0)).save(tmp_path / row.image)
    store = embedstore.embed(rows, tmp_path / "s.zarr", ["fake-mean", "fake-photo"], images=tmp_path)
    files = [tmp_path / name for name in rows["image"]]
    contents = [file.read_bytes() for file in files]
    opened = [Image.open(io.BytesIO(content)) for content in contents]

    alone, paired = (judges.train(store, name, "logistic") for name in ("fake-photo", "fake-mean+fake-photo"))
    for photos in (files, contents, tuple(opened)):
        np.testing.assert_allclose(alone.predict_proba(photos), alone.predict_proba(store), atol=1e-6)
    np.testing.assert_allclose(
        paired.predict_proba(rows.assign(image=contents)), paired.predict_proba(store), atol=1e-6
    )


@pytest.mark.parametrize("classes", [["ai", "machine"], ["real", "machine"], ["other", "food"], [False, True], [7, 3]])
def test_classes_keep_their_type_and_scorers_read_them_in_the_right_order(classes):
    judge, truth = relabelled(classes, positive=classes[1]), np.array(classes)[SECOND * 1]
    verdicts = judge.verdicts(VALUES)
    second = verdicts[f"p_{classes[1]}"]
    assert judge.classes_.tolist() == sorted(classes) and judge.predict(VALUES).dtype == truth.dtype
    assert verdicts["prediction"].tolist() == np.array(classes)[(second > 0.5) * 1].tolist()
    assert get_scorer("roc_auc")(judge, VALUES, truth) == pytest.approx(roc_auc_score(SECOND, second))
    assert get_scorer("neg_log_loss")(judge, VALUES, truth) == pytest.approx(-log_loss(SECOND, second))
    assert get_scorer("accuracy")(judge, VALUES, truth) == np.mean((second > 0.5) == SECOND) > 0.6
    assert (judge.predict(VALUES, prior=0.01) == classes[1]).sum() < (judge.predict(VALUES) == classes[1]).sum()


def test_a_released_judge_keeps_machine_second_and_scorers_cannot_misread_it():
    judge = relabelled(["real", "machine"])
    assert judge.classes_.tolist() == ["real", "machine"]
    np.testing.assert_array_equal(judge.predict_proba(VALUES)[:, 1], judge.verdicts(VALUES)["p_machine"])
    with pytest.raises(InputError, match="Train it again"):
        get_scorer("roc_auc")(judge, VALUES, judge.classes_[SECOND * 1])


def test_a_declined_row_of_typed_classes_is_missing():
    judge = judges.SavedJudge(read_archive(KINDS.parent / "fast.judge") | {"classes": [False, True]})
    with pytest.warns(UserWarning, match="no words"):
        labels, verdicts = judge.predict(["hund", ""]), judge.verdicts(["hund", ""])
    assert labels[1] is None and pa.array(verdicts["prediction"]).equals(pa.array([labels[0], None], pa.bool_()))


def test_a_prior_needs_a_class_to_be_about():
    with pytest.raises(InputError, match=r"`positive`.*food, other"):
        relabelled(["food", "other"], positive=None).predict(VALUES, prior=0.03)


def test_the_catch_that_a_trained_judge_expects_is_the_true_one(tmp_path):
    """The classes are unit normals two apart, so a cut at ``c`` catches the share of one that lies above it."""
    rng, machine = np.random.default_rng(0), np.arange(4000) % 2
    store = embedstore.create(tmp_path / "s.zarr", pd.DataFrame({"label": np.array(["human", "machine"])[machine]}))
    store.add("x", rng.normal(2 * machine)[:, None])
    judge, new = judges.train(store, "x", "naive-bayes"), rng.normal(2, size=(5000, 1))
    for limit in (None, 0.01, 0.3):
        [expected] = judge.expected_catch(judge.rule(max_fpr=limit), np.array([10]))
        assert expected == pytest.approx(np.mean(judge.predict(new, max_fpr=limit) == "machine"), abs=0.06)
