"""Numeric targets, against scikit-learn and SciPy."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.stats import spearmanr
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_absolute_error, r2_score
from sklearn.model_selection import cross_val_predict
from sklearn.utils.estimator_checks import check_estimator

import embedstore
import judges
from cli._curating import predict
from embedstore import InputError
from judges.training._splitting import group_folds
from tests.conftest import ROOT
from tests.judges.samples import make_rows, make_store

FIXTURE = ROOT / "tests/fixtures/judges-2/ridge.judge"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    rng = np.random.default_rng(0)
    X = 3 + rng.normal(size=(400, 6)).astype(np.float32)
    price = 1000 + 5 * X[:, 0] + 4 * rng.normal(size=400)
    rows = make_rows(80).assign(price=price, stars=np.arange(400) % 5, typed=[*price[:-1].astype(str), "12,50"])
    rows["side"] = np.where(rows.index < 300, "train", "test")
    return make_store(tmp_path_factory.mktemp("shop") / "s.zarr", rows, x=X, noise=rng.normal(size=(400, 2)))


@pytest.mark.parametrize(("shape", "memory"), [((300, 4, 5), "1GB"), ((40, 2100), "1GB"), ((400, 220), "1MB")])
def test_ridge_equals_scikit_learns(shape, memory):
    rng = np.random.default_rng(0)
    X, y = 1000 + rng.normal(size=shape), 1e6 + rng.normal(size=shape[0])
    ours, flat = judges.Ridge(3, memory=memory).fit(X[10:], y[10:]), X.reshape(len(X), -1)
    assert (ours.n_iter_ > 1) == (memory == "1MB")
    np.testing.assert_allclose(ours.predict(X), Ridge(3).fit(flat[10:], y[10:]).predict(flat), rtol=0, atol=1e-5)


@pytest.mark.slow
def test_estimator_checks():
    check_estimator(judges.Ridge(), on_skip=None)


def test_a_wide_padded_join_is_regressed_as_its_dense_rows_are(padded):
    y = padded[0][:][:, -1].astype(float)
    dense = np.asarray(padded[0], float)
    np.testing.assert_allclose(judges.Ridge().fit(padded[0], y).coef_, Ridge().fit(dense, y).coef_, atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"split": "side"}])
def test_evaluate_equals_scikit_learn_on_the_same_rows(shop, options):
    result = judges.evaluate(shop, ["x", "noise"], target="price", compare=[("x", "noise")], **options)
    X, y, cell = (
        shop["x"][:].astype(float),
        shop.rows["price"].astype(float),
        json.loads(result.to_json())["results"][0],
    )
    for trial, rows in result.predictions.query("feature == 'x'").groupby("trial"):
        train = ~shop.rows["image"].isin(rows["image"])
        expected = Ridge().fit(X[train], y[train]).predict(X[rows["row"]])
        np.testing.assert_allclose(rows["prediction"], expected, rtol=1e-10)
        figures = [f(rows["truth"], expected) for f in (r2_score, mean_absolute_error, lambda *a: spearmanr(*a)[0])]
        assert list(cell["trials"][trial].values()) == pytest.approx(figures)
    assert all(low < cell[name] < high for name, (low, high) in cell["intervals"].items())
    assert result.compare("x", "noise")["intervals"]["r2"][0] > 0 > result.baseline["r2"]
    assert cell["judge"] == "ridge" and "predicted as a number" in str(result) and "R²" in str(result)


def test_intervals_are_those_of_a_plain_bootstrap_of_the_groups(shop):
    result = judges.evaluate(shop, "x", "ridge", target="price", trials=1)
    pairs = result.predictions[["truth", "prediction"]].to_numpy().reshape(-1, 5, 2)
    drawn = [pairs[each].reshape(-1, 2).T for each in np.random.default_rng(0).integers(20, size=(500, 20))]
    for name, figure in {"r2": r2_score, "spearman": lambda *pair: spearmanr(*pair)[0]}.items():
        expected = np.quantile([figure(*each) for each in drawn], [0.025, 0.975])
        assert result.results[0]["intervals"][name] == pytest.approx(expected, abs=0.04)


def test_numbers_that_can_be_classes_stay_classes_unless_ridge_is_named(shop):
    assert judges.train(shop, "x", target="stars").classes_.tolist() == [0, 1, 2, 3, 4]
    assert judges.evaluate(shop, "x", judges.Ridge(), target="stars", pca=2, trials=1).results[0]["r2"] < 0.1
    assert judges.evaluate(shop, "x", target="price", shuffle_labels=True).results[0]["r2"] < 0.1


@pytest.mark.parametrize("run", [judges.evaluate, judges.train])
@pytest.mark.parametrize(
    ("judge", "target", "message"),
    [
        ("logistic", "price", "use the judge 'ridge'"),
        ("ridge", "label", "row 0, which holds 'human'"),
        (None, "typed", "row 399, which holds '12,50'"),
    ],
)
def test_mistakes_are_named(shop, run, judge, target, message):
    with pytest.raises(InputError, match=message):
        run(shop, "x", judge, target=target)


def test_a_regression_is_saved_and_predicts(shop, tmp_path):
    X, y = shop["x"][:].astype(float), shop.rows["price"].astype(float)
    judges.train(shop, "x", target="price").save(tmp_path / "j")
    judge, expected = judges.load(tmp_path / "j"), Ridge().fit(X, y).predict(X)
    held_out = cross_val_predict(Ridge(), X, y, cv=group_folds(np.zeros(400, int), np.arange(400) // 5, 0))
    assert judge.training["held_out"]["r2"] == pytest.approx(r2_score(y, held_out)) and "R²" in str(judge)
    np.testing.assert_allclose(judge.predict(X), expected)
    for name, read in (("out.csv", pd.read_csv), ("out.parquet", pd.read_parquet)):
        words = [shop.path, "--judge", tmp_path / "j", "-o", tmp_path / name]
        CliRunner().invoke(predict, [*map(str, words)], catch_exceptions=False)
        np.testing.assert_allclose(read(tmp_path / name)["prediction"], expected, rtol=1e-5)
    for refused in (lambda: judge.predict_proba(X), lambda: judge.predict(X, max_fpr=0.1)):
        with pytest.raises(InputError, match="predicts 'price' as a number"):
            refused()


def write_fixture(scratch):
    """How the fixture was made: a judge that counts a caption's words."""
    rows = pd.DataFrame({"caption": [" ".join(["a", "dog", "runs"][n % 3 :] + ["far"] * (n // 3)) for n in range(60)]})
    store = embedstore.embed(rows.assign(words=rows["caption"].str.count(" ") + 1), scratch / "s.zarr", ["surface"])
    judges.train(store, "surface", "ridge:alpha=0.01", target="words").save(FIXTURE)


def test_a_file_of_format_2_judges_and_explains_captions():
    judge = judges.load(FIXTURE)
    with pytest.warns(UserWarning, match="no words"):
        counts = judge.predict(["a dog runs far far", ""])
    np.testing.assert_allclose(counts, [5, np.nan], atol=0.05)
    np.testing.assert_allclose(judge.explain("a dog runs far far")["effect"], 1, atol=0.3)


@pytest.mark.slow
def test_the_report_of_a_regression(shop, tmp_path):
    result = judges.evaluate(shop, ["noise", "x"], target="price", report=tmp_path / "r.html")
    page, rows = (tmp_path / "r.html").read_text(), result.predictions.query("feature == 'x'")
    worst = rows.loc[(rows["truth"] - rows["prediction"]).abs().idxmax()]
    assert f"<b>{result.results[1]['r2']:.3f}</b>R²" in page and "Predictions against the truth" in page
    assert re.search(r"<small>row (\d+)", page)[1] == str(worst["row"]) and "Generators" not in page


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(re.search("```python(.*?)```", (ROOT / "docs/regression.md").read_text(), re.S)[1], names := {})
    assert names["cell"]["r2"] > 0.99
