import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn import metrics
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import embedstore
from embedstore import InputError
from judges import evaluate, train
from judges.classifiers._base import Estimator
from tests.judges.samples import make_rows, make_store, make_values

QUICK = {"features": "narrow", "judges": "naive-bayes"}
FOUR = ["linear-svm", "poly-svm", "naive-bayes", "dnn"]


def held_out(result, trial=0):
    return result.predictions.query("trial == @trial")["row"].unique()


def assert_never_split(result, keys):
    keys = np.asarray(keys)
    for trial in result.predictions["trial"].unique():
        test = held_out(result, trial)
        assert not set(keys[test]) & set(np.delete(keys, test))


@pytest.mark.slow
def test_every_cell_is_scored_on_the_same_splits(store):
    result = evaluate(store.path, ["narrow", "wide"], FOUR, pca=[None, 5], trials=2)
    cells = json.loads(result.to_json())["results"]
    assert [(cell["feature"], cell["pca"], cell["judge"]) for cell in cells] == [
        (feature, pca, judge) for feature in ("narrow", "wide") for pca in (None, 5) for judge in FOUR
    ]
    for cell in cells:
        assert len(cell["trials"]) == 2 and not cell["approximate"]
        assert cell["auroc"] > 0.75 or (cell["feature"], cell["pca"], cell["judge"]) == (
            "wide",
            None,
            "naive-bayes",
        )
    rows = result.predictions.groupby(["trial", "feature", "pca", "judge"], dropna=False)["row"].agg(tuple)
    assert rows.nunique() == 2 and set(map(len, rows)) == {75}
    assert result.baseline["always"] == "machine" and result.baseline["accuracy"] == pytest.approx(0.6)
    assert 'always "machine"' in str(result) and f"{cells[0]['auroc']:.3f} ±" in str(result)


def test_two_class_metrics_match_scikit_learn(store):
    result = evaluate(store, "narrow", "linear-svm", trials=3)
    (cell,) = result.results
    for trial, rows in result.predictions.groupby("trial"):
        truth, called = rows["label"], rows["prediction"]
        expected = {
            "accuracy": metrics.accuracy_score(truth, called),
            "balanced_accuracy": metrics.balanced_accuracy_score(truth, called),
            "false_positive_rate": (called[truth == "human"] == "machine").mean(),
            "false_negative_rate": (called[truth == "machine"] == "human").mean(),
            "auroc": metrics.roc_auc_score(truth == "machine", rows["score"]),
            "average_precision": metrics.average_precision_score(truth == "machine", rows["score"]),
        }
        assert {name: cell["trials"][trial][name] for name in expected} == pytest.approx(expected)
    areas = [trial["auroc"] for trial in cell["trials"]]
    assert (cell["auroc"], cell["std"]["auroc"]) == pytest.approx((np.mean(areas), np.std(areas, ddof=1)))


def test_many_class_metrics_match_scikit_learn(store):
    result = evaluate(store, "narrow", "linear-svm", trials=1, target="source")
    (cell,), rows = json.loads(result.to_json())["results"], result.predictions
    truth, called = rows["source"], rows["prediction"]
    areas = [metrics.roc_auc_score(truth == name, rows[f"score_{name}"]) for name in truth.unique()]
    assert cell["macro_f1"] == pytest.approx(metrics.f1_score(truth, called, average="macro"))
    assert cell["auroc"] == pytest.approx(np.mean(areas))
    assert cell["confusion"] == metrics.confusion_matrix(truth, called).tolist()
    assert cell["false_positive_rate"] is None and cell["std"]["accuracy"] is None
    assert "macro-F1" in str(result) and "true \\ called" in str(result)


@pytest.mark.slow
@pytest.mark.parametrize("feature", ["narrow", "wide"])
@pytest.mark.parametrize("thesis", [False, True])
def test_a_cell_equals_scikit_learn_fitted_on_the_training_rows(store, feature, thesis):
    result = evaluate(store, feature, ["linear-svm", "naive-bayes"], pca=4, trials=1, thesis=thesis)
    X, y = np.asarray(store[feature], float).reshape(len(store), -1), store.rows["label"].to_numpy()
    test = held_out(result)
    train = np.delete(np.arange(len(X)), test)
    Z = make_pipeline(StandardScaler(with_std=thesis), PCA(4, svd_solver="full")).fit(X[train]).transform(X)
    Z /= np.sqrt((Z[train] ** 2).sum(axis=1).mean())
    svc = SVC(kernel="linear", class_weight=None if thesis else "balanced", tol=1e-6).fit(Z[train], y[train])
    bayes = GaussianNB(priors=None if thesis else [0.5, 0.5]).fit(Z[train], y[train])
    expected = [svc.decision_function(Z[test]), np.diff(bayes.predict_log_proba(Z[test]))[:, 0]]
    np.testing.assert_allclose(result.predictions["score"], np.concatenate(expected), atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "options"),
    [((12,), {}), ((2100,), {}), ((2100,), {"thesis": True}), ((300,), {"memory": "1MB"})],
)
def test_nothing_is_learned_from_test_rows(tmp_path, shape, options):
    rows = make_rows()
    values = make_values(rows, shape)
    options = {"judges": [*FOUR, "logistic", "kernel-svm"], "pca": [None, 3], "trials": 1, **options}
    before = evaluate(make_store(tmp_path / "a.zarr", rows, x=values), **options)
    changed = held_out(before)[::2]
    values[changed] = values[changed] * 30 + 100
    rows.loc[changed, "label"] = np.where(rows["label"][changed] == "human", "machine", "human")
    after = evaluate(make_store(tmp_path / "b.zarr", rows, x=values), **options)
    same = ~before.predictions["row"].isin(changed)
    scores = before.predictions["score"], after.predictions["score"]
    np.testing.assert_allclose(scores[1][same], scores[0][same], rtol=1e-4, atol=1e-4)
    assert not np.allclose(scores[1][~same], scores[0][~same], atol=0.1)


def test_images_stay_on_one_side_and_four_trials_test_every_row(store):
    result = evaluate(store, **QUICK, trials=4)
    assert_never_split(result, store.rows["image"])
    assert sorted(result.predictions["row"]) == list(range(len(store)))


@pytest.mark.parametrize("images", ["absent", "blank"])
def test_without_images_a_caption_stays_on_one_side_however_it_is_spelled(tmp_path, images):
    rows = make_rows().assign(image="")
    rows["caption"] = [f"A  Dog {row // 2}." if row % 2 else f"a dog {row // 2}" for row in range(len(rows))]
    rows = rows.drop(columns="image") if images == "absent" else rows
    result = evaluate(make_store(tmp_path / "s.zarr", rows, narrow=make_values(rows, (5,))), **QUICK)
    assert_never_split(result, np.arange(len(rows)) // 2)
    assert json.loads(result.to_json())["n_groups"] == 150


@pytest.mark.slow
@pytest.mark.parametrize("read", [120, 100], ids=["all photos read", "later rows added without photos"])
def test_one_photo_under_two_names_stays_on_one_side(tmp_path, read):
    for number in range(24):
        Image.new("RGB", (8, 8), (number % 12, 0, 0)).save(tmp_path / f"{number}.png")
    rows = make_rows(24).assign(image=lambda rows: rows["image"].str.replace("jpg", "png"))
    embedstore.embed(rows[:read], tmp_path / "s.zarr", ["fake-mean", "fake-photo"], images=[tmp_path])
    embedstore.embed(rows, tmp_path / "s.zarr", "fake-mean")
    photo = np.arange(120) // 5
    known = np.where(np.arange(120) < read, photo % 12, photo)
    assert_never_split(evaluate(tmp_path / "s.zarr", "fake-mean", "naive-bayes"), known)


def test_columns_of_the_users_own(tmp_path):
    rows = make_rows()
    own = pd.DataFrame({"fake": rows["label"] == "machine", "batch": np.arange(len(rows)) // 20, "score": 1.5})
    store = make_store(tmp_path / "s.zarr", own, narrow=make_values(rows, (5,)))
    result = evaluate(store, **QUICK, target="fake", group="batch", where={"batch": range(2, 14)})
    assert_never_split(result, own["batch"])
    assert set(result.predictions["row"]) == set(range(40, 280))
    assert (result.predictions["input_score"] == 1.5).all() and result.results[0]["auroc"] > 0.9


def test_machine_is_the_positive_class_whatever_the_other_is_called(tmp_path):
    rows = make_rows().replace({"label": {"human": "person"}})
    result = evaluate(make_store(tmp_path / "s.zarr", rows, narrow=make_values(rows, (5,))), **QUICK)
    assert ((result.predictions["score"] > 0) == (result.predictions["prediction"] == "machine")).all()
    assert result.baseline["false_positive_rate"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "where",
    [
        "source=human,git",
        ["source=human, git,blip", "source=git,human"],
        "label=human,machine,source=git,human",
        "source!=blip",
        make_rows()["source"] != "blip",
    ],
)
def test_where(store, where):
    result = evaluate(store, **QUICK, where=where)
    assert set(result.predictions["row"]) == set(np.flatnonzero(store.rows["source"] != "blip"))


@pytest.mark.slow
def test_a_rare_class_is_on_both_sides_of_every_split(tmp_path):
    rows = make_rows()
    rows.loc[[0, 100], "source"] = "rare"
    store = make_store(tmp_path / "s.zarr", rows, narrow=make_values(rows, (5,)))
    result = evaluate(store, "narrow", FOUR, target="source", trials=3)
    assert result.predictions.query("source == 'rare'").groupby(["trial", "judge"]).size().tolist() == [1] * 12


@pytest.mark.slow
def test_results_follow_the_seed_and_not_the_jobs(store, monkeypatch):
    monkeypatch.setenv("EMBEDSTORE_CACHE_SIZE", "1")
    options = {"features": "wide", "judges": [*FOUR, "logistic"], "pca": "none,3", "trials": 2}
    one, many, other = (evaluate(store, **options, jobs=jobs, seed=seed) for jobs, seed in [(1, 0), (4, 0), (4, 1)])
    pd.testing.assert_frame_equal(one.predictions, many.predictions, check_exact=True)
    assert set(held_out(one)) != set(held_out(other))


@pytest.mark.slow
def test_shuffled_labels_give_chance(store):
    result = evaluate(store, "narrow", FOUR, trials=12, shuffle_labels=True)
    assert [cell["balanced_accuracy"] for cell in result.results] == pytest.approx([0.5] * 4, abs=0.05)
    assert "shuffled" in str(result)


def test_approximate_and_unconverged_cells_are_marked(tmp_path):
    rows = make_rows(100)
    store = make_store(tmp_path / "s.zarr", rows, x=make_values(rows, (8,)))
    with pytest.warns(ConvergenceWarning, match="dnn:max_iter=1 on x") as caught:
        result = evaluate(store, judges=["poly-svm", "dnn:max_iter=1"], memory="1MB", trials=2)
    assert [(cell["approximate"], cell["converged"]) for cell in result.results] == [
        (True, True),
        (False, False),
    ]
    assert "poly-svm ~" in str(result) and "dnn:max_iter=1 !" in str(result) and len(caught) == 1


def test_the_default_judges_follow_the_feature(tmp_path):
    rows = make_rows(120)
    store = make_store(tmp_path / "s.zarr", rows, **dict.fromkeys(["x", "combined-vit"], make_values(rows, (3,))))

    def names(feature, **options):
        return evaluate(store, feature, trials=1, **options).table["judge"].tolist()

    assert names("x") == ["logistic", "kernel-svm"] and names("x", memory="1MB") == ["logistic"]
    assert names("combined-vit") == names("x", thesis=True) == FOUR
    assert "kernel-svm on x" in str(train(store, "x")) and "logistic on x" in str(train(store, "x", memory="1MB"))


def test_word_ids_get_the_fast_judge_under_any_name(tmp_path):
    store = embedstore.embed(make_rows(8), tmp_path / "s.zarr", "words:name=w", progress=False)
    for options in ({}, {"features": "words:name=w"}, {"judges": "fast"}):
        assert evaluate(store, trials=1, **options).best["judge"] == "fast"
    assert "fast on w" in str(train(store))


def test_cells_that_cannot_run_are_left_out_with_a_note(store):
    listed = {"fast": "fast", "ridge": "ridge", "counts": MultinomialNB(), "bayes": "naive-bayes"}
    result = evaluate(store, "narrow", listed, pca=[2, 13], trials=1, compare=[("2 bayes", "2 fast")])
    assert [(cell["pca"], cell["judge"]) for cell in result.results] == [(2, "bayes")] and len(result.notes) == 7
    for note in ("pca 2, counts: MultinomialNB cannot be fitted", "pca 13, bayes: `pca=13` is too many", "pca 2, fast"):
        assert f"Left out narrow, {note}" in str(result)
    with pytest.raises(InputError, match="words"):
        evaluate(store, "narrow", "fast")


def test_a_classifier_that_objects_only_when_it_predicts_is_left_out_too(store):
    result = evaluate(store, "narrow", {"near": KNeighborsClassifier(1000), "bayes": "naive-bayes"}, trials=1)
    assert result.table["judge"].tolist() == ["bayes"] and "n_neighbors" in result.notes[0]


def test_an_own_array_named_style_is_not_the_recommended_join(tmp_path):
    rows = make_rows()
    store = make_store(tmp_path / "s.zarr", rows, style=make_values(rows, (5,)), other=make_values(rows, (3,)))
    cells = {(cell["feature"], cell["judge"]) for cell in evaluate(store, trials=1).results}
    assert cells == {(f, j) for f in ("style", "other") for j in ("logistic", "kernel-svm")}


@pytest.mark.slow
def test_default_features_and_the_disclosure_of_a_stored_reduction(tmp_path):
    rows = make_rows()
    make_store(tmp_path / "s.zarr", rows, x=make_values(rows, (8,)))
    embedstore.reduce(tmp_path / "s.zarr", "x", dims=[3])
    store = embedstore.open(tmp_path / "s.zarr", "r+")
    plain, reduced = evaluate(store, judges="naive-bayes"), evaluate(store, "x@3", "naive-bayes")
    assert [cell["feature"] for cell in plain.results] == ["x"] and not plain.notes
    assert "saw all rows" in str(reduced) and "saw all rows" in reduced.to_json()
    store.add("bert-mean", make_values(rows, (8,)))
    assert [cell["feature"] for cell in evaluate(store, judges="naive-bayes").results] == ["bert-mean"]


def test_the_store_is_not_written_to(store):
    def state():
        return {path: path.stat().st_mtime_ns for path in [store.path, *store.path.rglob("*")]}

    before = state()
    evaluate(store.path, "wide", "linear-svm", pca="none,2", trials=1)
    assert state() == before


def test_predictions_cannot_run_as_formulas(tmp_path):
    rows = make_rows().assign(caption="=1+1")
    store = make_store(tmp_path / "s.zarr", rows, narrow=make_values(rows, (5,)))
    result = evaluate(store, **QUICK, trials=1, predictions=tmp_path / "p.csv")
    written = pd.read_csv(tmp_path / "p.csv")
    assert set(written["caption"]) == {"'=1+1"}
    np.testing.assert_allclose(written["score"], result.predictions["score"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": ["narrow", "nope"]}, "no feature 'nope'"),
        ({"judges": ["dnn", "oracle"]}, "no judge 'oracle'"),
        ({"judges": [SVC]}, "is not a judge"),
        ({"features": 3}, "by its name"),
        ({"features": [3]}, "by its name"),
        ({"target": "nope"}, "no column 'nope'.*`target` one of: image"),
        ({"group": "nope"}, "no column 'nope'.*`group`"),
        ({"where": "nope=1"}, "no column 'nope'.*`where`"),
        ({"where": "source"}, "has no '='"),
        ({"where": "source=human,gti"}, "No row has source='gti'.*blip, git, human"),
        ({"where": "source=git,label=human"}, "No row meets"),
        ({"where": "source=git,blip"}, "only one class, 'machine'"),
        ({"where": "image=0.jpg,1.jpg"}, "only 2 group"),
        ({"target": "image"}, "is in only 1 of the 60 groups"),
        ({"features": "narrow", "pca": 13}, "'narrow'.*at most 12"),
        ({"features": "wide", "pca": 226}, "at most 225"),
        ({"pca": "10,many"}, "not 'many'"),
        ({"pca": 0}, "not '0'"),
        ({"trials": 0}, "`trials`"),
        ({"seed": -1}, "`seed`"),
        ({"jobs": 0}, "`jobs`"),
        ({"memory": "2"}, "with a unit"),
        ({"predictions": "no/such/folder/p.csv"}, "cannot be written"),
        ({"predictions": "."}, "not a plain file"),
        ({"report": "no/such/folder/r.html"}, "cannot be written.*`report`"),
        ({"report": "out", "predictions": "./out"}, "would write over"),
        ({"report": "r.html", "images": "no/such/folder"}, "no image folder"),
        ({"save": "out", "predictions": "./out"}, "would write over"),
        ({"save": "no/such/folder/j"}, "cannot be written"),
        ({"save": "j", "thesis": True}, "would not be that of `thesis`"),
        ({"save": "j", "judges": SVC()}, "SVC cannot be saved"),
        ({"positive": "robot"}, "no class of 'label'.*human, machine"),
        ({"images": "."}, "Add `report`"),
        ({"split": "nope"}, "no column 'nope'.*`split`"),
        ({"split": "source"}, "Row 0 has the split 'human'"),
        ({"split": "source", "test": "other.zarr"}, "Give one of them"),
        ({"leave_one_out": True, "target": "source"}, "needs the two classes"),
        ({"leave_one_out": True, "where": "source=human,git"}, "without 'git'"),
        ({"compare": [("narrow", "wide dnn")]}, "names 2 of the cells.*'narrow none logistic'"),
        ({"compare": [("narrow dnn", "nope")]}, "names none of the cells"),
        ({"compare": ("narrow dnn", "wide dnn")}, "list of pairs"),
    ],
)
def test_bad_input_is_refused_before_any_work(store, cache, monkeypatch, options, message):
    monkeypatch.delattr(Estimator, "fit")
    with pytest.raises(InputError, match=message):
        evaluate(store, **options)
    assert not cache.exists()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The number of unique classes")
@pytest.mark.parametrize(("groups_per_class", "rows_per_group"), [(8, 1), (2, 1), (3, 2)])
def test_many_small_classes_are_all_on_both_sides(tmp_path, groups_per_class, rows_per_group):
    number = np.arange(100 * groups_per_class)
    rows = pd.DataFrame({"kind": number % 100, "image": (number // rows_per_group).astype(str)})
    store = make_store(tmp_path / "s.zarr", rows, narrow=np.eye(100)[rows["kind"]])
    result = evaluate(store, **QUICK, target="kind", trials=4)
    tested = result.predictions.groupby(["trial", "kind"]).size()
    assert len(tested) == 400
    assert tested.max() < groups_per_class
    assert result.predictions["row"].nunique() == len(rows)
    assert result.results[0]["accuracy"] == 1
    assert_never_split(result, number // rows_per_group)


@pytest.mark.slow
def test_a_wide_feature_far_from_zero_scores_the_same(tmp_path):
    rows = make_rows(30)
    near = make_values(rows, (2100,)).astype(np.float64)
    store = make_store(tmp_path / "s.zarr", rows, near=near, far=near + 1.7e9 * (np.arange(2100) == 2))
    scores = evaluate(store, ["near", "far"], "linear-svm", pca=[None, 3], trials=1).predictions["score"]
    np.testing.assert_allclose(*np.split(scores.to_numpy(), 2), atol=0.01)
