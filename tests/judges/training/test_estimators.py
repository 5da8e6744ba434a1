"""scikit-learn's classifiers as judges."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, GroupKFold
from sklearn.multiclass import OutputCodeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from embedstore import InputError
from judges import DNN, NaiveBayes, evaluate
from tests.judges.samples import make_rows, make_store, make_values

ESTIMATORS = {
    "pipeline": make_pipeline(StandardScaler(), LogisticRegression()),
    "no probabilities": SVC(decision_function_shape="ovo"),
    "no decision function": KNeighborsClassifier(),
    "neither": OutputCodeClassifier(RidgeClassifier(), code_size=4, random_state=1),
}


@pytest.mark.slow
@pytest.mark.parametrize(("target", "human"), [("label", "human"), ("label", "person"), ("source", "human")])
def test_each_kind_predicts_as_it_would_alone_and_is_not_touched(tmp_path, target, human):
    rows = make_rows().replace("human", human)
    X, y = make_values(rows, (2, 3)), rows[target].to_numpy()
    estimators = ESTIMATORS | {"ours": NaiveBayes(class_weight={human: 9}), "named": "naive-bayes"}
    if target == "label":
        estimators["own threshold"] = FixedThresholdClassifier(LogisticRegression(), threshold=0.9)
    before = pickle.dumps(estimators)
    result = evaluate(make_store(tmp_path / "s.zarr", rows, x=X), "x", estimators, target=target, trials=1)
    assert pickle.dumps(estimators) == before
    X, cells = X.reshape(len(X), -1), {cell["judge"]: cell for cell in result.results}
    assert list(cells) == list(estimators)
    for name, called in result.predictions.query("judge != 'named'").groupby("judge"):
        train = ~rows.index.isin(called["row"])
        alone = clone(estimators[name]).fit(X[train], y[train])
        assert called["prediction"].tolist() == alone.predict(X[~train]).tolist()
        assert cells[name]["auroc"] > 0.7
        assert (cells[name]["calibration_error"] is not None) == hasattr(alone, "predict_proba")
    assert cells["pipeline"]["calibration_error"] < 0.15


def test_a_list_gets_readable_distinct_names_and_repeatable_results(store):
    forest = RandomForestClassifier(3)
    listed = ["naive-bayes", SVC(), SVC(), SVC(C=2), ESTIMATORS["pipeline"], forest]
    result = evaluate(store, "narrow", listed, trials=1, pca=3, calibrate=True)
    names = ["naive-bayes", "SVC", "SVC#3", "SVC(C=2)", "StandardScaler>LogisticRegression"]
    assert [cell["judge"] for cell in result.results[:5]] == names
    assert result.results[1]["calibration_error"] < 0.15
    assert evaluate(store, "narrow", forest, trials=1, pca=3).results[0]["trials"] == result.results[5]["trials"]


def test_our_own_judge_as_an_object_equals_its_name_unless_it_has_a_seed(store):
    listed = ["dnn:hidden=4", DNN(hidden=4), DNN(hidden=4, random_state=5)]
    named, same, seeded = np.split(evaluate(store, "narrow", listed, trials=1).predictions["score"].to_numpy(), 3)
    assert (named == same).all() and (named != seeded).all()


def test_a_search_gets_the_training_rows_images(store):
    seen = []

    class Recording(GroupKFold):
        def split(self, X, y=None, groups=None):
            seen.append(groups)
            return super().split(X, y, groups)

    search = GridSearchCV(RidgeClassifier(), {"alpha": [1]}, cv=Recording(2))
    evaluate(store, "narrow", make_pipeline(StandardScaler(), search), trials=1)
    assert pd.Series(seen[0]).value_counts().tolist() == [5] * 45


def test_one_that_stops_early_is_marked(store):
    with pytest.warns(ConvergenceWarning, match="hasty on narrow") as caught:
        result = evaluate(store, "narrow", {"hasty": SVC(max_iter=1), "calm": SVC()}, trials=2, jobs=1)
    assert [cell["converged"] for cell in result.results] == [False, True] and len(caught) == 1


@pytest.mark.parametrize(
    ("judge", "message"),
    [
        (LinearRegression(), "is not a judge"),
        (SVC(), "one dense array of 3 MB"),
        (DNN(hidden=0), "hidden must be"),
        (NaiveBayes(class_weight={1: 2}), "no class here"),
    ],
)
def test_refusals(store, judge, message):
    with pytest.raises(InputError, match=message):
        evaluate(store, "wide", judge, memory="1MB")
