"""Estimators that were pickled under release 0.1.0 still load, and give what they gave then.

The `write_` functions made the files, under that release. Each holds an estimator, rows, and their outputs.
"""

import gzip
import importlib
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest

import embedstore
import judges
from tests.judges.samples import make_rows, make_store, make_values

FIXTURES = Path(__file__).parent / "fixtures" / "pickles-1"
ESTIMATORS = sorted({path.name.removesuffix(".pkl.gz") for path in FIXTURES.iterdir()} - {"captioner"})
METHODS = ("decision_function", "predict_proba", "transform")

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def load(name):
    return pickle.loads(gzip.decompress((FIXTURES / f"{name}.pkl.gz").read_bytes()))


def outputs(estimator, X):
    return {method: getattr(estimator, method)(X) for method in METHODS if hasattr(estimator, method)}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_old_pickle_gives_the_same_outputs(name):
    estimator, X, expected = load(name)
    assert expected
    for copy in (estimator, pickle.loads(pickle.dumps(estimator))):
        for method, values in expected.items():
            np.testing.assert_allclose(getattr(copy, method)(X), values, rtol=1e-4, atol=1e-4)


def test_the_fixtures_cover_every_estimator_of_that_release():
    kinds = {type(load(name)[0]) for name in ESTIMATORS}
    names = "DNN DecisionTree GradientBoosting KernelSVM LinearSVM Logistic NaiveBayes PolySVM RandomForest SavedJudge"
    assert kinds == {embedstore.IncrementalPCA, *(getattr(judges, name) for name in names.split())}


def test_a_pca_that_was_pickled_between_batches_takes_more():
    pca = load("pca-partial-covariance")[0]
    X = make_values(make_rows(80), (5,))
    expected = np.linalg.eigvalsh(np.cov(X, rowvar=False))[::-1][:2]
    np.testing.assert_allclose(pca.partial_fit(X[200:]).explained_variance_, expected, rtol=1e-5)


def test_an_old_tree_still_has_its_rules():
    assert load("tree")[0].rules().startswith("if x[0] <= ")


@pytest.mark.slow
def test_an_old_captioner_writes_the_same_captions():
    captioner, vectors, expected = load("captioner")
    assert captioner.describe(vectors) == expected


def test_an_old_module_has_only_the_names_that_moved():
    old = importlib.import_module("judges.classifiers.dnn")
    assert old.DNN is judges.DNN and not hasattr(old, "Network")
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("judges.classifiers.never_there")


def write_captioner_fixture(folder):
    captioner = importlib.import_module("embedstore.captioners").load(FIXTURES.parent / "captioner-1", device="cpu")
    vectors = 3 * np.random.default_rng(0).standard_normal((6, captioner._record.recipe.n_columns))
    data = pickle.dumps((captioner, vectors, captioner.describe(vectors)))
    (folder / "captioner.pkl.gz").write_bytes(gzip.compress(data, mtime=0))


def write_fixtures(folder):
    rows = make_rows(80)
    label, source, image = rows["label"], rows["source"], rows["image"]
    X = make_values(rows, (5,))
    wide = np.pad(X, [(0, 0), (0, 2100)])
    far = wide + 1e9 * (np.arange(wide.shape[1]) == 2)
    few = slice(20)
    with tempfile.TemporaryDirectory() as scratch:
        store = make_store(Path(scratch) / "store.zarr", rows, a=X[:, :2], b=X[:, 2:].astype(np.float16))
        joined = store["a+b"]
        pca = embedstore.IncrementalPCA
        cases = {
            "kernel-svm": (judges.KernelSVM().fit(X[:60], label[:60]), X),
            "kernel-svm-joined": (judges.KernelSVM().fit(joined, label, image, source), X),
            "kernel-svm-approximate": (judges.KernelSVM(memory="1MB").fit(X, label, image, source), X),
            "logistic": (judges.Logistic().fit(joined, source, image), X),
            "logistic-streamed": (judges.Logistic(1, memory="1MB").fit(wide, label), wide),
            "linear-svm": (judges.LinearSVM().fit(X, source), X),
            "linear-svm-wide": (judges.LinearSVM().fit(wide[few], label[few]), wide),
            "linear-svm-approximate": (judges.LinearSVM(memory="1MB").fit(wide, label), wide),
            "poly-svm": (judges.PolySVM().fit(joined.take(few), source[few]), X),
            "poly-svm-far": (judges.PolySVM().fit(far[few], label[few]), far),
            "poly-svm-approximate": (judges.PolySVM(memory="1MB").fit(X, label), X),
            "naive-bayes": (judges.NaiveBayes().fit(X, source), X),
            "dnn": (judges.DNN(8).fit(X, label, image), X),
            "dnn-wide": (judges.DNN(8).fit(wide[few], label[few]), wide),
            "dnn-approximate": (judges.DNN(8, memory="1MB").fit(wide, label), wide),
            "tree": (judges.DecisionTree(6).fit(X, label, image), X),
            "forest": (judges.RandomForest(3, min_samples_leaf=20).fit(X, source), X),
            "boosting": (judges.GradientBoosting(3, max_depth=2).fit(X, source, image), X),
            "saved-judge": (judges.load(FIXTURES.parent / "judges-1" / "kernel-svm.judge"), None),
        }
        for solver in ("covariance", "gram", "randomized"):
            cases[f"pca-{solver}"] = pca(2, solver=solver, standardize=True).fit(joined), X
            cases[f"pca-partial-{solver}"] = pca(2, solver=solver).partial_fit(X[:90]).partial_fit(X[90:200]), X
        for name, (estimator, values) in cases.items():
            assert getattr(estimator, "approximate_", False) == name.endswith("approximate"), name
            if values is None:
                values = make_values(rows, (estimator._recipe.n_columns,))
            # The outputs come from a copy, so that a PCA between batches is pickled before it is solved.
            expected = outputs(pickle.loads(pickle.dumps(estimator)), values[-6:])
            data = pickle.dumps((estimator, values[-6:].copy(), expected))
            (folder / f"{name}.pkl.gz").write_bytes(gzip.compress(data, mtime=0))
