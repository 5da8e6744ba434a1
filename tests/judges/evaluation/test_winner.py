import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score

import judges
from tests.judges.samples import make_rows, make_store, make_values


@pytest.mark.slow
def test_on_noise_the_corrected_score_is_at_chance(tmp_path):
    rng, rows = np.random.default_rng(0), pd.DataFrame({"label": ["a", "b"] * 60})
    store = make_store(tmp_path / "s.zarr", rows, **{f"x{n}": rng.normal(size=(120, 2)) for n in range(12)})
    plain, corrected, covered = [], [], []
    for _ in range(12):
        store.set_column("label", rng.permutation(rows["label"]))
        result = judges.evaluate(store, judges="naive-bayes", trials=2)
        plain.append(result.table["balanced_accuracy"].max())
        corrected.append(result.best["balanced_accuracy"])
        covered.append(result.best["interval"][0] < 0.5 < result.best["interval"][1])
    assert np.mean(plain) > 0.57 and np.mean(corrected) == pytest.approx(0.5, abs=0.03) and np.mean(covered) > 0.9


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    rows = make_rows(90).assign(side=np.repeat(["train", "val", "test"], 150))
    strong, lucky = make_values(rows, (3,), gap=2), make_values(rows, (3,), gap=4, seed=1)
    lucky[150:300] = make_values(rows, (3,), gap=0)[150:300]  # the best on the test rows, and no good on val
    features = {"noise": make_values(rows, (3,), gap=0), "lucky": lucky, "strong": strong}
    return make_store(tmp_path_factory.mktemp("winner") / "s.zarr", rows, **features)


def test_a_clear_winner_keeps_its_score_and_is_marked(three):
    result = judges.evaluate(three, ["noise", "strong"], {"<b>": "naive-bayes"}, target="source", trials=4)
    best, text, page = json.loads(result.to_json())["best"], str(result), result._repr_html_()
    assert (best["feature"], best["pca"], best["judge"]) == ("strong", None, "<b>")
    assert best["balanced_accuracy"] == pytest.approx(result.results[1]["balanced_accuracy"], abs=0.005)
    assert result.table["best"].tolist() == [False, True]
    assert result.table["auroc"].tolist() == [cell["auroc"] for cell in result.results]
    assert {line.split()[0] for line in text.splitlines() if "<b> *" in line} == {"strong"}
    assert text.count("true \\ called") == 1 and f"is {best['balanced_accuracy']:.3f} [" in text
    assert "<table" in page and "&lt;b&gt; *" in page and "<b>" not in page


def test_val_rows_pick_and_only_the_winner_is_tested(three, tmp_path):
    result = judges.evaluate(three, ["lucky", "strong"], "naive-bayes", split="side", save=tmp_path / "j")
    tested = result.predictions.query("side == 'test'")
    assert set(tested["feature"]) == {result.best["feature"]} == {"strong"} and result.best["picked_on"] == "val"
    assert result.best["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(tested.truth, tested.prediction))
    for cell, (_, rows) in zip(
        result.results, result.predictions.query("side == 'val'").groupby("feature"), strict=True
    ):
        assert cell["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(rows.truth, rows.prediction))
    judges.train(three, "strong", "naive-bayes", split="side").save(tmp_path / "trained")
    assert (tmp_path / "j").read_bytes() == (tmp_path / "trained").read_bytes()
    assert "150 val rows for this table" in str(result)


def test_too_few_groups_give_no_corrected_score(three):
    result = judges.evaluate(three, ["noise", "strong"], "naive-bayes", where=np.arange(450) < 40, trials=4)
    assert result.best["balanced_accuracy"] is None and "too few groups" in str(result)
