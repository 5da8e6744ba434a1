"""KernelSVM against scikit-learn on dense arrays, and what it shares with Logistic."""

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.utils.class_weight import compute_sample_weight

import judges
from embedstore import InputError
from embedstore._arrays.lazy import ArrayFeature, Join, Ones
from judges.classifiers import _kernel_ridge
from judges.classifiers import _scaling as scaling
from judges.classifiers._base import Examples, search_c
from judges.classifiers._kernel import KernelSVM, _split_classes
from judges.classifiers._kernel_ridge import _inverse_root
from judges.classifiers._linear import Logistic
from tests.judges.classifiers.samples import TEST, TRAIN, standardised
from tests.judges.samples import make_rows, make_store, make_values


def test_a_score_depends_on_its_batch_only_by_rounding(store):
    X = store["wide+narrow"]
    judge = KernelSVM().fit(X.take(TRAIN), store.rows["label"][TRAIN])
    alone = [judge.decision_function(row[None])[0] for row in X[TEST][:10]]
    np.testing.assert_allclose(alone, judge.decision_function(X.take(TEST))[:10], atol=1e-3)


def test_kernel_svm_is_kernel_ridge_stacked_on_groups_left_out(store):
    rows, X = store.rows, store["wide+narrow"]
    train = rows[TRAIN]
    kernel = 1 + sum(
        weight / 1.3 * rbf_kernel(standardised(store[name]), gamma=0.5)
        for name, weight in (("wide", 1), ("narrow", 0.3))
    )
    names, subclasses = np.unique(train["source"], return_inverse=True)
    ridge, targets = KernelRidge(alpha=1 / 2, kernel="precomputed"), np.eye(3)[subclasses]
    left_out = cross_val_predict(ridge, kernel[TRAIN, TRAIN], targets, groups=train["image"], cv=LeaveOneGroupOut())
    stack = LogisticRegression(C=10, tol=1e-8).fit(
        left_out, subclasses, compute_sample_weight("balanced", train["label"])
    )
    human = list(names).index("human")
    tested = stack.predict_proba(ridge.fit(kernel[TRAIN, TRAIN], targets).predict(kernel[TEST, TRAIN]))[:, human]

    judge = KernelSVM(C=2).fit(X.take(TRAIN), train["label"], train["image"], train["source"])
    np.testing.assert_allclose(judge.predict_proba(X.take(TEST))[:, 0], tested, atol=2e-3)
    np.testing.assert_allclose(
        1 / (1 + np.exp(judge.held_out_scores_)), stack.predict_proba(left_out)[:, human], atol=2e-3
    )
    np.testing.assert_allclose(judge.predict_proba(X[TEST])[:, 0], tested, atol=2e-3)
    on_array = KernelSVM(C=2, parts="2100/12").fit(X[TRAIN], train["label"], train["image"], train["source"])
    np.testing.assert_allclose(on_array.predict_proba(X.take(TEST))[:, 0], tested, atol=2e-3)


@pytest.mark.parametrize("shift", [0, 1e7])
def test_a_very_wide_part_is_scaled_as_a_whole(padded, monkeypatch, shift):
    monkeypatch.setattr(scaling, "WIDEST_STANDARDISED", 100)
    monkeypatch.setattr(_kernel_ridge, "WIDEST_DENSE", 100)
    X = padded[0].parts()[0]
    dense = np.asarray(X, np.float64).reshape(len(X), -1)
    X = ArrayFeature(dense + shift) if shift else X
    expected = 1 + rbf_kernel(dense, gamma=0.5 / dense[TRAIN].var(axis=0).sum())
    kernel = _kernel_ridge.SumKernel(scaling.Parts.fit(X.take(TRAIN), None, None), 0.5)
    np.testing.assert_allclose(np.tril(kernel(X.take(TRAIN))), np.tril(expected[TRAIN, TRAIN]), atol=1e-4)
    np.testing.assert_allclose(kernel(X.take(TEST), X.take(TRAIN)), expected[TEST, TRAIN], atol=1e-4)


def test_repeated_rows_give_the_kernel_of_the_dense_rows(padded, monkeypatch):
    monkeypatch.setattr(scaling, "TILE", 1)
    X = padded[0].take(np.random.default_rng(0).integers(0, 150, 300))
    kernel = _kernel_ridge.SumKernel(scaling.Parts.fit(X.take(TRAIN), None, None), 0.5)
    dense = ArrayFeature(np.asarray(X))
    np.testing.assert_allclose(np.tril(kernel(X)), np.tril(kernel(dense)), atol=1e-5)
    np.testing.assert_allclose(kernel(X.take(TEST), X), kernel(dense.take(TEST), dense), atol=1e-5)


def test_inverse_root():
    rows = np.random.default_rng(0).standard_normal((9, 4))
    root = _inverse_root(np.tril(rows @ rows.T) + np.triu(np.full((9, 9), 7), 1), 0.5)
    np.testing.assert_allclose(root @ root.T, np.linalg.inv(rows @ rows.T + np.eye(9) / 2), atol=1e-5)
    with pytest.raises(InputError, match="too large"):
        _inverse_root(rows @ rows.T, -0.5)


def test_a_few_strong_columns_do_not_drown(store):
    rows, noise = store.rows, np.random.default_rng(1).standard_normal((300, 3000))
    X = Join([ArrayFeature(noise), Ones(300, 40), ArrayFeature(store["narrow"][:, :1])])
    areas = [
        roc_auc_score(
            rows["label"][TEST], judge.fit(X.take(TRAIN), rows["label"][TRAIN]).decision_function(X.take(TEST))
        )
        for judge in (KernelSVM(), KernelSVM(parts=[3041]))
    ]
    assert areas[0] > 0.9 > 0.8 > areas[1]


def test_beyond_memory_it_is_approximate_and_nearly_as_good():
    rows = make_rows(400)
    X, fitted = make_values(rows, (8,), gap=1.5), rows[:1200]
    exact, approximate = (
        KernelSVM(memory=memory).fit(X[:1200], fitted["label"], fitted["image"], fitted["source"])
        for memory in ("1GB", "4MB")
    )
    assert (exact.approximate_, approximate.approximate_) == (False, True)
    assert not hasattr(approximate, "held_out_scores_")
    assert np.abs(exact.predict_proba(X[1200:]) - approximate.predict_proba(X[1200:])).mean() < 0.06


def test_an_approximate_fit_holds_out_each_group_as_refitting_would(monkeypatch):
    monkeypatch.setattr(_kernel_ridge, "CHUNK", 50)
    monkeypatch.setattr(_kernel_ridge, "FOLDS", 100)
    rng = np.random.default_rng(0)
    X, groups = rng.normal(size=(200, 5)), rng.permutation(np.maximum(np.arange(200) // 3 - 20, 0))
    targets = np.eye(2)[(X[:, 0] > 0) * 1]
    kernel = _kernel_ridge.SumKernel(scaling.Parts.fit(ArrayFeature(X), 5, 1), 0.5)
    examples = Examples(targets.argmax(axis=1), np.ones(200), groups, None, None)
    ridge = _kernel_ridge.NystromRidge(kernel, ArrayFeature(X), examples, 80 * 30**2, rng)
    held_out, fitted = ridge.hold_out_each(2)
    coordinates, reference = kernel(ArrayFeature(X), ridge.basis) @ ridge._whitening, Ridge(1 / 2, fit_intercept=False)
    expected = cross_val_predict(reference, coordinates, targets, groups=groups, cv=LeaveOneGroupOut())
    np.testing.assert_allclose(held_out, expected, atol=1e-3)
    np.testing.assert_allclose(fitted, reference.fit(coordinates, targets).predict(coordinates), atol=1e-3)


def test_train_fits_once_just_past_the_exact_size(tmp_path, monkeypatch):
    rows = make_rows(100)
    store = make_store(tmp_path / "s.zarr", rows, x=make_values(rows, (8,), gap=1.5))
    fits, fit = [], KernelSVM._fit
    monkeypatch.setattr(KernelSVM, "_fit", lambda *arguments: fits.append(fit(*arguments)))
    exact, approximate = (judges.train(store, "x", "kernel-svm", memory=memory).training for memory in ("2.1MB", "2MB"))
    assert (exact["approximate"], approximate["approximate"], len(fits)) == (False, True, 2)
    assert approximate["held_out"]["auroc"] == pytest.approx(exact["held_out"]["auroc"], abs=0.02)


def test_rare_sources_are_merged():
    sources = np.repeat([0, 1, 2, 3, 4, 5], [30, 3, 25, 12, 12, 40])
    codes = (sources > 1).astype(int)
    subclasses = _split_classes(codes, sources, np.arange(len(codes)))
    assert [set(subclasses[sources == source]) for source in range(6)] == [{0}, {0}, {1}, {2}, {2}, {3}]


@pytest.mark.parametrize(("best", "found"), [(0.3, 1 / 3), (3, 3), (25, 27), (1e6, 81)])
def test_tuning_walks_to_the_least_loss(best, found):
    assert search_c(lambda C: (np.log(C / best) ** 2, C), 3, 0.1, 100) == pytest.approx((found, found))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parts": [5, 5]}, "12 columns in all"),
        ({"weights": "1/2"}, "2 numbers, and the feature 1 parts"),
        ({"weights": "heavy"}, "a number for each part"),
        ({"weights": [-1]}, "none negative"),
        ({"C": 0}, "C must be a number above 0"),
    ],
)
@pytest.mark.parametrize("judge", [KernelSVM, Logistic])
def test_bad_options(store, judge, options, message):
    with pytest.raises(InputError, match=message):
        judge(**options).fit(store["narrow"], store.rows["label"])
