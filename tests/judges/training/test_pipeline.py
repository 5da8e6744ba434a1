"""What ``evaluate`` and ``train`` share."""

import pickle

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

import judges
from embedstore import InputError
from embedstore._arrays.lazy import ArrayFeature
from judges.training._pipeline import Pipeline, Supervision
from judges.training._splitting import group_folds


class OwnBayes(judges.NaiveBayes):
    pass


def test_held_out_scores_are_those_of_cross_validation():
    rng = np.random.default_rng(0)
    targets = Supervision(rng.integers(2, size=200), np.arange(200) // 4, None)
    X, folds = rng.normal(size=(200, 3)) + targets.y[:, None], group_folds(targets.y, targets.groups, 7)
    logs = cross_val_predict(GaussianNB(priors=[0.5, 0.5]), X, targets.y, cv=folds, method="predict_log_proba")
    fitted = Pipeline(None, judges.NaiveBayes().fit(X, targets.y))
    _, ours = fitted.held_out_scores(lambda _: ArrayFeature(X), targets, folds, 10**8)
    np.testing.assert_allclose(ours, logs[:, 1] - logs[:, 0], atol=1e-6)


def test_many_classes_are_held_out_in_a_sample_of_one_fold(monkeypatch):
    monkeypatch.setattr("judges.training._pipeline._MOST_SCORES", 800)
    y, given = np.arange(400) % 20, []
    X = ArrayFeature(np.eye(20)[y] + np.random.default_rng(0).normal(size=(400, 20)) / 10)
    supervision, folds = Supervision(y, np.arange(400), None), group_folds(y, np.arange(400), 0)
    fitted = Pipeline(None, judges.NaiveBayes().fit(X, y))
    rows, scores = fitted.held_out_scores(lambda train: given.append(train) or X, supervision, folds, 10**8)
    assert len(given) == 1 and not np.isin(rows, given[0]).any()
    assert np.bincount(y[rows]).tolist() == [2] * 20 and (scores.argmax(axis=1) == y[rows]).all()


def test_calibrating_changes_no_verdict_of_evaluate(store):
    plain, calibrated = (judges.evaluate(store, "narrow", "linear-svm", trials=1, calibrate=on) for on in (False, True))
    assert plain.predictions.equals(calibrated.predictions)
    assert plain.results[0]["calibration_error"] is None and calibrated.results[0]["calibration_error"] < 0.2


def test_our_own_estimator_is_saved_as_its_name_would_be(store, tmp_path):
    estimator = judges.LinearSVM(C=10)
    for name, judge in [("object", estimator), ("name", "linear-svm:C=10")]:
        judges.train(store, "narrow", judge, seed=3).save(tmp_path / name)
    assert (tmp_path / "object").read_bytes() == (tmp_path / "name").read_bytes()
    assert not hasattr(estimator, "classes_")


def test_options_that_only_python_can_give_are_saved(store, tmp_path):
    options = {"parts": np.array([5, 7]), "class_weight": {"human": 3}, "random_state": np.random.RandomState(1)}
    trained = judges.train(store, "narrow", judges.Logistic(C=1, **options))
    trained.save(tmp_path / "j")
    np.testing.assert_array_equal(judges.load(tmp_path / "j").predict_proba(store), trained.predict_proba(store))


@pytest.mark.parametrize("estimator", [GaussianNB(priors=[0.5, 0.5]), OwnBayes()])
def test_any_classifier_is_trained_and_used_but_never_saved(store, tmp_path, estimator):
    X, y = store["narrow"][:].astype(float), (store.rows["label"] == "machine").to_numpy().astype(int)
    reference = make_pipeline(PCA(3), GaussianNB(priors=[0.5, 0.5]))
    held_out = cross_val_predict(reference, X, y, cv=group_folds(y, np.arange(300) // 5, 0), method="predict_proba")
    judge = judges.train(store, "narrow", estimator, pca=3)
    assert judge.training["held_out"]["auroc"] == pytest.approx(roc_auc_score(y, held_out[:, 1]), abs=1e-4)
    assert (judge.predict(X) == store.rows["label"]).mean() > 0.8 and type(estimator).__name__ in str(judge)
    with pytest.raises(InputError, match=f"{type(estimator).__name__}.* cannot be saved"):
        judge.save(tmp_path / "j")
    assert not (tmp_path / "j").exists()


def test_a_judge_that_cannot_be_saved_can_be_pickled(store):
    judge = judges.train(store, "narrow", GaussianNB(), target="source")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(judge)).predict_proba(store), judge.predict_proba(store))


@pytest.mark.parametrize("judge", [LogisticRegression(max_iter=1), "linear-svm:max_iter=1"])
def test_train_says_once_that_a_fit_stopped_early(store, judge):
    with pytest.warns(ConvergenceWarning, match="limit of iterations") as caught:
        assert not judges.train(store, "narrow", judge).training["converged"]
    assert len(caught) == 1
