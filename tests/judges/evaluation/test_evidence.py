"""Figures and intervals, against plain loops over the predictions and against scikit-learn."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.special import expit, softmax
from sklearn import metrics
from sklearn.naive_bayes import GaussianNB

import judges
from embedstore._names import JOINS
from embedstore_cli.main import commands
from judges import evaluate
from judges.classifiers._registry import JUDGES
from judges.evaluation._bootstrap import resample
from judges.evaluation._metrics import calibration_curve, detection_rate, measure, metric_draws
from judges.training._target import Target, Task
from tests.judges.samples import make_rows, make_store, make_values
from tests.test_docs import run_examples


@pytest.fixture(scope="module")
def repeating(tmp_path_factory):
    """600 images. Errors go together within one, and machines repeat themselves in other spellings."""
    rows, rng = make_rows(600), np.random.default_rng(1)
    stock = (rows["label"] == "machine") & (rng.random(len(rows)) < 0.4)
    rows.loc[stock, "caption"] = [
        rng.choice(["A dog {}.", "a  dog {}"]).format(rng.integers(300)) for _ in range(stock.sum())
    ]
    good = make_values(rows, (4,), gap=2)
    good[:, 0] += np.repeat(rng.standard_normal(600), 5) * np.where(rows["label"] == "machine", 1, -1)
    worse = good + 0.4 * rng.standard_normal(good.shape, np.float32)
    return make_store(tmp_path_factory.mktemp("evidence") / "s.zarr", rows, good=good, worse=worse)


@pytest.fixture(scope="module")
def result(repeating):
    return evaluate(repeating, ["good", "worse"], "naive-bayes", trials=8, leave_one_out=True)


def detection(truth, scores, rate, weights=None):
    false, true, _ = metrics.roc_curve(truth, scores, sample_weight=weights, drop_intermediate=False)
    return true[false <= rate + 1e-12].max()


def calibration_error(truth, probability, came_true):
    rows = pd.DataFrame({"gap": probability - came_true, "weight": 1 / truth.map(truth.value_counts())})
    bins = np.array_split(np.argsort(np.asarray(probability)), 10)
    return sum(abs(rows["gap"].iloc[b] @ rows["weight"].iloc[b]) for b in bins) / rows["weight"].sum()


def test_each_trials_figures(result, repeating):
    texts = repeating.rows["caption"].str.lower().str.replace(".", "").str.replace("  ", " ")
    cell, seen = result.results[0], []
    for trial, rows in result.predictions.query("feature == 'good'").groupby("trial"):
        machine, new = rows["label"] == "machine", ~texts[rows["row"]].isin(texts.drop(rows["row"])).to_numpy()
        expected = {
            "detection_at_1_percent": detection(machine, rows["score"], 0.01),
            "detection_at_5_percent": detection(machine, rows["score"], 0.05),
            "unseen_balanced_accuracy": metrics.balanced_accuracy_score(rows["label"][new], rows["prediction"][new]),
            "calibration_error": calibration_error(rows["label"], expit(rows["score"]), machine),
        }
        assert {name: cell["trials"][trial][name] for name in expected} == pytest.approx(expected)
        seen += [*~new[machine]]
    for name in expected:
        assert cell[name] == pytest.approx(np.mean([trial[name] for trial in cell["trials"]]))
    assert json.loads(result.to_json())["seen_captions"] == pytest.approx({"human": 0, "machine": np.mean(seen)})
    assert np.mean(seen) > 0.2


def test_generators_and_leaving_each_out(result, repeating):
    table, X, cell = repeating.rows, np.asarray(repeating["good"], float), result.results[0]
    assert [generator["source"] for generator in cell["generators"]] == ["blip", "git"]
    for generator in cell["generators"]:
        own, figures = table["source"] == generator["source"], []
        for _, rows in result.predictions.query("feature == 'good'").groupby("trial"):
            held_out = table.index.isin(rows["row"])
            train, test = ~held_out & ~own, held_out & (own | (table["label"] == "human"))
            blind = GaussianNB(priors=[0.5, 0.5]).fit(X[train], table["label"][train]).predict(X[test])
            called = rows.set_index("row")["prediction"]
            balanced = [metrics.balanced_accuracy_score(table["label"][test], c) for c in (called[test], blind)]
            figures.append([(called[own] == "human").mean(), *balanced])
        names = ["passes_as_human", "balanced_accuracy", "left_out_balanced_accuracy"]
        assert [generator[name] for name in names] == pytest.approx(np.mean(figures, axis=0))
    assert cell[names[2]] == pytest.approx(np.mean([generator[names[2]] for generator in cell["generators"]]))
    assert len(result.predictions) == 2 * 2 * len(table)  # the fits without a generator add no lines


def slow_balanced_accuracies(rows):
    """Draw images, and take each one's rows from every trial that tested it."""
    counts = rows.assign(right=rows["label"] == rows["prediction"], all=1).pivot_table(
        ["right", "all"], "image", ["trial", "label"], "sum", fill_value=0
    )
    right, every, rng = counts["right"].to_numpy(), counts["all"].to_numpy(), np.random.default_rng(5)
    draws = (rng.integers(len(counts), size=len(counts)) for _ in range(1000))
    return np.array([(right[drawn].sum(axis=0) / every[drawn].sum(axis=0)).mean() for drawn in draws])


def test_intervals_and_paired_differences_match_a_plain_bootstrap(result):
    good, worse = (slow_balanced_accuracies(rows) for _, rows in result.predictions.groupby("feature"))
    paired = result.compare("good", "worse")
    for figures, draws in [(result.results[0], good), (paired, good - worse)]:
        expected = np.quantile(draws, [0.025, 0.975])
        assert figures["intervals"]["balanced_accuracy"] == pytest.approx(expected, abs=0.06 * np.ptp(expected))
    assert np.std(good - worse) < 0.6 * np.std(good)  # so an unpaired interval would fail above
    assert paired["auroc"] == pytest.approx(result.results[0]["auroc"] - result.results[1]["auroc"])


def test_every_way_to_name_a_cell(result):
    names = [(0, -1), tuple(result.results), (("good", None, "naive-bayes"), "naive-bayes none worse")]
    assert all(result.compare(*pair) == result.compare("good", "worse") for pair in names)


@pytest.mark.parametrize("n_groups", [150, pytest.param(5000, marks=pytest.mark.slow)])
def test_resampled_rank_figures_match_weighted_ones(n_groups):
    rng = np.random.default_rng(2)
    groups, truth = np.repeat(np.arange(n_groups), 4), np.tile([0, 0, 1, 1], n_groups)
    scores = np.round(truth + rng.standard_normal(len(truth)) + rng.standard_normal(n_groups)[groups], 2)
    rows = np.arange(len(truth))
    resamples = resample(groups, rows, 0)
    figures = metric_draws(resamples, truth, (scores > 0) * 1, scores, None)
    weights = resamples.weights[resamples.clusters]
    assert weights[:, 1:].var() == pytest.approx(1, abs=0.05)
    for draw in range(6):
        area = metrics.roc_auc_score(truth, scores, sample_weight=weights[:, draw])
        assert figures["auroc"][draw] == pytest.approx(area, abs=0.004 if draw else 1e-12)
        for percent in (1, 5):
            expected = detection(truth, scores, percent / 100, weights[:, draw])
            rates = detection_rate(resamples, truth, scores, percent)
            assert rates[draw] == pytest.approx(expected, abs=0.004 if draw and n_groups > 150 else 1e-12)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_plain_metrics_are_scikit_learns(n_classes):
    rng = np.random.default_rng(3)
    truth = rng.permutation(np.repeat(np.arange(n_classes), 20 * np.arange(1, n_classes + 1)))
    scores = softmax(np.eye(n_classes)[truth] + rng.standard_normal((len(truth), n_classes)), axis=1)
    predicted, scores = scores.argmax(axis=1), scores[:, 1] if n_classes == 2 else scores
    expected = {
        "accuracy": metrics.accuracy_score(truth, predicted),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, predicted),
        "macro_f1": metrics.f1_score(truth, predicted, average="macro"),
        "auroc": metrics.roc_auc_score(truth, scores, multi_class="ovr"),
    }
    figures = measure(truth, predicted, scores, Target("y", Task.CLASS, truth, list(range(n_classes))))
    assert {name: figures[name] for name in expected} == pytest.approx(expected)


def test_equal_probabilities_share_a_bin_however_the_rows_are_sorted():
    truth = np.repeat([0, 1], [30, 70])
    assert calibration_curve(truth, np.full(100, 0.5), truth).error == pytest.approx(0)
    assert calibration_curve(truth, np.full(100, 0.7), truth).error == pytest.approx(0.2)


def test_an_svm_is_calibrated_only_when_asked_and_keeps_its_scores(repeating):
    plain, asked = (evaluate(repeating, "good", "linear-svm", trials=1, calibrate=flag) for flag in (False, True))
    assert plain.results[0]["calibration_error"] is None and asked.results[0]["calibration_error"] < 0.06
    pd.testing.assert_frame_equal(plain.predictions, asked.predictions)


@pytest.mark.parametrize("name", [name for name, judge in JUDGES.items() if hasattr(judge, "predict_proba")])
def test_a_judges_probabilities_follow_from_its_scores(name):
    """``evaluate`` relies on it, to read the test rows once."""
    rows = make_rows(12)
    judge = JUDGES[name]().fit(X := make_values(rows, (4,)), rows["source"])
    np.testing.assert_allclose(judge.predict_proba(X), softmax(judge.decision_function(X), axis=1), atol=1e-6)


def test_many_classes(repeating):
    result = evaluate(repeating, "good", "naive-bayes", target="source", trials=1)
    (cell,), rows = result.results, result.predictions
    confidence = np.exp(rows.filter(like="score_").max(axis=1))
    expected = calibration_error(rows["source"], confidence, rows["source"] == rows["prediction"])
    low, high = cell["intervals"]["balanced_accuracy"]
    assert cell["calibration_error"] == pytest.approx(expected) and low < cell["balanced_accuracy"] < high
    assert cell["detection_at_5_percent"] is None and not cell["generators"]


def test_what_a_tiny_bare_store_cannot_show_is_null(tmp_path):
    rows = make_rows(2)
    store = make_store(tmp_path / "s.zarr", rows[["label"]], x=make_values(rows, (4,)))
    result = evaluate(store, "x", "naive-bayes", trials=1)
    document = json.loads(result.to_json())
    (cell,) = document["results"]
    assert cell["unseen_balanced_accuracy"] is cell["detection_at_5_percent"] is document["seen_captions"] is None
    assert not any(cell["intervals"].values()) and not document["shortcuts"] and "nan" not in str(result)


def test_missing_captions_and_sources_of_any_type(tmp_path):
    rows = make_rows(12)
    values, sources = make_values(rows, (4,)), [None if name == "git" else [name] for name in rows["source"]]
    store = make_store(tmp_path / "s.zarr", rows.assign(caption=None, source=sources), x=values)
    (cell,) = evaluate(store, "x", "naive-bayes").results
    assert [generator["source"] for generator in cell["generators"]] == ["['blip']"]
    assert cell["unseen_balanced_accuracy"] is None


@pytest.mark.slow
def test_the_command_prints_the_evidence(result, repeating):
    words = "-f good -f worse -j naive-bayes --trials 8 --leave-one-out --compare good worse"
    output = (
        CliRunner().invoke(commands, ["evaluate", str(repeating.path), *words.split()], catch_exceptions=False).stdout
    )
    cell, gap = result.results[0], result.compare(0, 1)
    assert "{:+.3f} [{:+.3f}, {:+.3f}]".format(gap["auroc"], *gap["intervals"]["auroc"]) in output
    for name in ("unseen_balanced_accuracy", "left_out_balanced_accuracy", "detection_at_1_percent"):
        assert f" {cell[name]:.3f} " in output
    assert output.index("\nblip ") < output.index("\ngit ")


@pytest.mark.slow
def test_the_recommended_join_gets_the_kernel_svm_with_its_parts_and_sources(tmp_path, monkeypatch):
    rows, given, fit = make_rows(12), [], JUDGES["kernel-svm"].fit

    def recording(self, X, y, groups=None, sources=None):
        given.append(([part.n_columns for part in X.parts()], sorted(set(sources))))
        return fit(self, X, y, groups, sources)

    monkeypatch.setattr(JUDGES["kernel-svm"], "fit", recording)
    widths = dict(zip([*JOINS["style"], "x"], [9, 8, 7, 6, 5, 2100, 4], strict=True))
    store = make_store(tmp_path / "s.zarr", rows, **{name: make_values(rows, (n,)) for name, n in widths.items()})
    cells = evaluate(store, ["style+x", "x"], trials=1, leave_one_out=True, jobs=1).results
    assert [cell["judge"] for cell in cells] == ["kernel-svm", "logistic", "kernel-svm"]
    assert given[:3] == [([*widths.values()], [*names, "human"]) for names in (["blip", "git"], ["git"], ["blip"])]


@pytest.mark.parametrize("page", ["evaluating.md", "evidence.md"])
@pytest.mark.slow
def test_the_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "stores").mkdir()
    rows = make_rows(32)
    make_store(
        "stores/coco.zarr", rows, **{name: make_values(rows, (100,)) for name in ("bert", "bert-mean", "resnet18")}
    )
    assert isinstance(run_examples(page)["result"], judges.Evaluation)
