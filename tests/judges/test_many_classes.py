"""With many classes, a judge's confidence is its accuracy, and calibrating it costs none."""

import numpy as np
import pandas as pd
import pytest

import judges
from judges.classifiers._registry import make_judge
from tests.judges.samples import make_store


def clusters(sizes, noise, width=32):
    """Training rows and labels with so many rows of each class, and 2,000 new ones with as many of each."""
    rng = np.random.default_rng(0)
    centres, names = rng.normal(size=(len(sizes), width)), np.array([f"c{n:03}" for n in range(len(sizes))])
    for codes in (np.repeat(np.arange(len(sizes)), sizes), np.arange(2000) % len(sizes)):
        yield (centres[codes] + noise * rng.normal(size=(len(codes), width))).astype(np.float32)
        yield names[codes]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "sizes", "noise"),
    [
        ("kernel-svm", [20] * 100, 0.8),
        ("naive-bayes", [4] * 500, 0.65),
        ("logistic", [4] * 40, 1),
        ("forest:n_estimators=30", [16] * 25, 1.2),
        ("linear-svm", [30] * 12, 1.2),
    ],
)
def test_a_saved_judge_is_as_accurate_as_the_bare_one_and_as_sure_as_it_is_right(tmp_path, name, sizes, noise):
    X, y, new, truth = clusters(sizes, noise)
    store = make_store(tmp_path / "s.zarr", pd.DataFrame({"kind": y}), x=X)
    judges.train(store, "x", name, target="kind").save(tmp_path / "j")
    saved = judges.load(tmp_path / "j")
    accuracy = (saved.predict(new) == truth).mean()
    assert accuracy >= make_judge(name).fit(X, y).score(new, truth) > 0.7
    assert saved.predict_proba(new).max(axis=1).mean() == pytest.approx(accuracy, abs=0.05)


@pytest.mark.slow
def test_classes_that_are_split_by_source_are_calibrated_too():
    X, y, new, truth = clusters([50] * 20, 1.5)
    judge = judges.KernelSVM(C=1).fit(X, y, sources=np.arange(len(y)) % 2)
    assert judge.predict_proba(new).max(axis=1).mean() == pytest.approx(judge.score(new, truth), abs=0.05)


def test_small_classes_are_not_lost_among_large_ones():
    X, y, new, truth = clusters(np.geomspace(4, 120, 20).astype(int), 1.2)
    rare = truth < "c005"
    assert judges.KernelSVM(C=1).fit(X, y).score(new[rare], truth[rare]) > 0.7


@pytest.mark.slow
def test_evaluate_calibrates_every_judge_of_many_classes(tmp_path):
    X, y, _, _ = clusters([20] * 40, 0.8)
    store = make_store(tmp_path / "s.zarr", pd.DataFrame({"kind": y}), x=X)
    names = ["kernel-svm", "forest:n_estimators=20"]
    own, calibrated = (judges.evaluate(store, "x", names, target="kind", trials=1, calibrate=on) for on in (0, 1))
    assert [cell["calibration_error"] < 0.05 for cell in own.results] == [True, False]
    assert all(cell["calibration_error"] < 0.07 for cell in calibrated.results)
    assert own.predictions.equals(calibrated.predictions)
