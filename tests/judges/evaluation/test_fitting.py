import threading

import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from judges import NaiveBayes, evaluate
from judges.classifiers._base import Estimator
from tests.judges.samples import make_rows, make_store, make_values


def test_fits_run_together_only_as_far_as_memory_allows(store):
    running, seen = [], []
    pair = threading.Barrier(2, timeout=20)

    class Needing(NaiveBayes):
        need = 4

        def bytes_needed(self, *shape):
            return self.need * 10**9

        def fit(self, *arguments):
            running.append(self.need)
            if self.need == 4:
                pair.wait()  # fails unless two run at once
            super().fit(*arguments)
            seen.append(list(running))
            running.remove(self.need)
            return self

    class Greedy(Needing):
        need = 50

    evaluate(store, "narrow", [Needing(), Greedy()], trials=6, memory="10GB", jobs=6)
    assert len(seen) == 12 and all(sum(together) <= 10 or together == [50] for together in seen)


@pytest.fixture
def fitted(monkeypatch):
    """The classifiers that have been fitted, by the names of their classes."""
    names, fit = [], Estimator.fit
    monkeypatch.setattr(Estimator, "fit", lambda judge, *rest: names.append(type(judge).__name__) or fit(judge, *rest))
    return names


def test_only_new_cells_and_trials_are_fitted(store, fitted):
    listed = ["naive-bayes", LogisticRegression()]
    first = evaluate(store, "narrow", listed, pca=[None, 2], trials=2)
    fitted.clear()
    again = evaluate(store, "narrow", listed, pca=[None, 2], trials=2)
    assert not fitted and again.to_json() == first.to_json() and again.predictions.equals(first.predictions)
    evaluate(store, "narrow", ["tree", *listed], trials=2)
    evaluate(store, "narrow", "naive-bayes", pca=[2, 5], trials=3)
    assert fitted == ["DecisionTree"] * 2 + ["NaiveBayes"] * 4


@pytest.mark.parametrize("column", ["label", "source", "image"])
def test_a_corrected_column_is_fitted_again(tmp_path, fitted, column):
    rows = make_rows(12)
    store = make_store(tmp_path / "s.zarr", rows, x=make_values(rows, (3,)))
    evaluate(store, "x", "naive-bayes", trials=1)
    store.set_column(column, rows[column].mask(rows.index == 0, rows[column][9]))
    evaluate(store, "x", "naive-bayes", trials=1)
    assert len(fitted) == 2


def test_other_options_and_a_users_own_code_are_fitted_again(store, fitted):
    own = make_pipeline(FunctionTransformer(lambda X: X), GaussianNB())
    for judge in (own, own, GaussianNB(), GaussianNB(var_smoothing=1), "tree", "tree:max_leaf_nodes=2"):
        evaluate(store, "narrow", {"one name": judge}, trials=1)
    assert len(fitted) == 6
