"""Blank, typed and rare targets, and those of several labels, through ``evaluate`` and ``train``."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import judges
from embedstore import InputError
from tests.judges.samples import make_store

X = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32)
RARE, TAGS = X[:, 0] + X[:, 3] / 2 > 1.4, X[:, :3] + X[:, 3:] / 4 > 0.5
NAMES = np.array(["cat", "dog", "eel"])


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """A store with no caption and no image."""
    some = np.arange(300) % 3 > 0
    rows = pd.DataFrame(
        {
            "topic": np.where(RARE, "food", "other"),
            "flag": RARE,
            "size": np.array([2, 10, 33])[X[:, :3].argmax(axis=1)],
            "tags": [NAMES[row].tolist() for row in TAGS],
            "two_tags": [np.flatnonzero(row[:2]).tolist() for row in TAGS],
            "vector": list(X),
            "some_topics": np.where(
                some, np.where(RARE, "food", "other"), np.resize(np.array(["", None, " ", ""]), 300)
            ),
            "some_flags": pd.Series(RARE, dtype="boolean").where(some),
            "some_prices": np.where(some, X[:, 0], np.nan),
            "some_tags": [NAMES[row].tolist() if known else None for row, known in zip(TAGS, some, strict=True)],
            "nothing": "",
        }
    )
    return make_store(tmp_path_factory.mktemp("targets") / "s.zarr", rows, x=X[:, :3])


@pytest.mark.parametrize(
    ("target", "judge"),
    [("some_topics", "naive-bayes"), ("some_flags", "naive-bayes"), ("some_prices", None), ("some_tags", None)],
)
def test_blank_targets_are_left_out_and_counted(bare, target, judge):
    result, trained = (
        judges.evaluate(bare, "x", judge, target=target, trials=4),
        judges.train(bare, "x", judge, target=target),
    )
    assert sorted(result.predictions["row"]) == [row for row in range(300) if row % 3]
    assert json.loads(result.to_json())["n_blank"] == trained.training["n_blank"] == 100
    assert all("100 of the 300 rows were left out" in str(each) for each in (result, trained))


@pytest.mark.parametrize(
    ("target", "classes"), [("flag", [False, True]), ("some_flags", [False, True]), ("size", [2, 10, 33])]
)
def test_classes_come_back_in_their_own_type(bare, tmp_path, target, classes):
    result = judges.evaluate(bare, "x", "naive-bayes", target=target, trials=1, save=tmp_path / "j")
    rows, predicted = result.predictions, judges.load(tmp_path / "j").predict(X[:, :3])
    assert json.loads(result.to_json())["classes"] == classes
    assert rows["truth"].dtype == rows["prediction"].dtype == predicted.dtype == np.array(classes).dtype
    assert (rows["truth"] == rows[target]).all() and (predicted == bare.rows[target]).mean() > 0.8


@pytest.mark.parametrize(
    ("target", "positive", "meant"), [("topic", "food", "food"), ("flag", "false", False), ("size", "10", 10)]
)
def test_figures_for_each_class_and_for_the_positive_one(bare, target, positive, meant):
    result = judges.evaluate(bare, "x", "naive-bayes", target=target, positive=positive, trials=1)
    (cell,), rows = result.results, result.predictions
    report = metrics.classification_report(rows["truth"], rows["prediction"], output_dict=True)
    for name, own in cell["per_class"].items():
        assert list(own.values()) == pytest.approx([report[name][key] for key in ("precision", "recall", "f1-score")])
    scores = rows.get("score", rows.get(f"score_{meant}"))
    assert cell["average_precision"] == pytest.approx(metrics.average_precision_score(rows["truth"] == meant, scores))
    assert json.loads(result.to_json())["positive_class"] == meant and f"{own['precision']:.3f}" in str(result)


def test_a_prior_is_the_share_of_the_positive_class(bare):
    judge = judges.train(bare, "x", "naive-bayes", target="topic", positive="food")
    assert 0 < (judge.predict(X[:, :3], prior=0.1) == "food").mean() < 0.15
    with pytest.raises(InputError, match="positive"):
        judges.train(bare, "x", "naive-bayes", target="topic").predict(X[:, :3], prior=0.03)


@pytest.mark.parametrize(("target", "labels"), [("tags", NAMES.tolist()), ("two_tags", [0, 1])])
def test_several_labels(bare, tmp_path, target, labels):
    result = judges.evaluate(bare, "x", target=target, trials=1, save=tmp_path / "j")
    (cell,), rows = json.loads(result.to_json())["results"], result.predictions

    def matrix(lists):
        return np.array([[label in each for label in labels] for each in lists])

    truth, called, scores = matrix(rows[target]), matrix(rows["prediction"]), rows.filter(like="score_")
    expected = {
        "accuracy": metrics.accuracy_score(truth, called),
        "balanced_accuracy": np.mean([*map(metrics.balanced_accuracy_score, truth.T, called.T)]),
        "macro_f1": metrics.f1_score(truth, called, average="macro"),
        "auroc": metrics.roc_auc_score(truth, scores),
        "average_precision": metrics.average_precision_score(truth, scores),
    }
    assert {name: cell[name] for name in expected} == pytest.approx(expected) and cell["macro_f1"] > 0.8
    assert result.best["balanced_accuracy"] == pytest.approx(cell["balanced_accuracy"]) and "no label" in str(result)
    assert (matrix(judges.load(tmp_path / "j").predict(X[:, :3])) == TAGS[:, : len(labels)]).mean() > 0.9


@pytest.mark.slow
def test_the_files_of_several_labels(bare, tmp_path):
    files = {"report": tmp_path / "r.html", "predictions": tmp_path / "p.csv"}
    result = judges.evaluate(bare, "x", ["logistic", "tree"], target="tags", pca=[None, 1], trials=2, **files)
    assert "Left out x, pca none, tree" in files["report"].read_text() and result.best["pca"] is None
    assert [*map(json.loads, pd.read_csv(files["predictions"])["prediction"])] == result.predictions[
        "prediction"
    ].tolist()


@pytest.mark.parametrize("run", [judges.evaluate, judges.train])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "nothing"}, "blank in all 300 rows"),
        ({"target": "vector"}, "lists of fractions"),
        ({"target": "tags", "judge": "tree"}, "only the judge 'logistic'"),
        ({"target": "some_prices", "positive": 1}, "predicted as a number"),
    ],
)
def test_mistakes_are_named(bare, run, options, message):
    with pytest.raises(InputError, match=message):
        run(bare, "x", options.get("judge"), target=options["target"], positive=options.get("positive"))
