"""Training, saving and loading."""

import io
import json
import pickle
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

import embedstore
import judges
from embedstore import InputError
from embedstore._arrays.lazy import ArrayFeature
from judges.classifiers._registry import JUDGES, make_judge
from judges.saved._archive import read_archive, write_archive
from judges.training._splitting import group_folds
from tests import fakes
from tests.conftest import ROOT
from tests.judges.samples import make_rows, make_store, make_values

QUICK = {"forest": "forest:n_estimators=4", "boosting": "boosting:n_estimators=4", "dnn": "dnn:hidden=4,patience=1"}
OF_NUMBERS = [name for name in JUDGES if name != "fast"]  # which reads word ids: see test_fast.py
FIXTURES = ROOT / "tests/fixtures/judges-1"
# Each file's feature, judge and other arguments.
FIXED = {name: ("fake-mean:width=3", QUICK.get(name, name), {}) for name in OF_NUMBERS} | {
    "padded": ("fake:width=2+fake-mean:width=3", "poly-svm", {}),
    "joined": ("fake:width=2+fake-mean:width=3", "kernel-svm", {"where": "source=s0,s1"}),
    "pca-sources": ("fake:width=2", "linear-svm", {"pca": 3, "target": "source"}),
}
CAPTIONS = list(fakes.table(6, seed=1)["caption"])


def write_fixtures(scratch):
    """How the folder of fixtures was made. Files that are there stay as they are."""
    rows = fakes.table(84)
    rows["caption"] = rows["caption"].mask(rows["label"] == "human", rows["caption"].str.split().str[0] + " w1")
    store = embedstore.embed(rows, scratch / "store.zarr", ["fake:width=2", "fake-mean:width=3"])
    FIXTURES.mkdir(exist_ok=True)
    for name, (feature, judge, options) in FIXED.items():
        if not (path := FIXTURES / f"{name}.judge").exists():
            (trained := judges.train(store, feature, judge, **options)).save(path)
            path.with_suffix(".json").write_text(json.dumps(trained.predict_proba(CAPTIONS).tolist()))


@pytest.mark.parametrize("name", FIXED)
def test_files_of_format_1_still_give_their_probabilities(name):
    expected = json.loads((FIXTURES / f"{name}.json").read_text())
    assert np.ptp(expected, axis=0).max() > 0.01
    np.testing.assert_allclose(judges.load(FIXTURES / f"{name}.judge").predict_proba(CAPTIONS), expected, atol=1e-5)


@pytest.mark.parametrize("name", FIXED)
def test_threads_that_share_a_new_judge_get_their_own_rows_probabilities(name, monkeypatch):
    expected = np.array(json.loads((FIXTURES / f"{name}.json").read_text()))
    judge, orders = judges.load(FIXTURES / f"{name}.judge"), [np.roll(np.arange(6), n)[:4] for n in range(6)]
    monkeypatch.setenv("FAKE_SECONDS", "0.002")
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda rows: judge.predict_proba([CAPTIONS[row] for row in rows]), orders))
    np.testing.assert_allclose(found, expected[orders], atol=1e-5)


def through_a_file(fitted, path):
    write_archive(path, fitted.state())
    copy = type(fitted)(**fitted.get_params())
    copy.classes_, copy.n_features_in_ = fitted.classes_, fitted.n_features_in_
    copy.restore(read_archive(path))
    return copy


@pytest.mark.slow
@pytest.mark.parametrize("name", OF_NUMBERS)
@pytest.mark.parametrize(("feature", "target"), [("narrow", "label"), ("narrow", "source"), ("padded", "label")])
def test_every_judge_scores_the_same_from_its_state(store, padded, tmp_path, name, feature, target):
    X = padded[0] if feature == "padded" else store[feature]
    fitted = make_judge(QUICK.get(name, name)).fit(X.take(slice(90)), store.rows[target][:90])
    restored, new = through_a_file(fitted, tmp_path / "state"), X[270:]
    np.testing.assert_allclose(restored.decision_function(new), fitted.decision_function(new), rtol=0, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["linear-svm", "poly-svm", "dnn", "kernel-svm"])
@pytest.mark.parametrize("width", [300, 2100])
def test_approximate_fits_score_the_same_from_their_state(tmp_path, name, width):
    rows = make_rows(64)
    X = make_values(rows, (width,))
    fitted = make_judge(QUICK.get(name, name)).set_params(memory="1MB").fit(X, rows["label"])
    assert fitted.approximate_
    restored = through_a_file(fitted, tmp_path / "state")
    np.testing.assert_allclose(restored.decision_function(X[:9]), fitted.decision_function(X[:9]), atol=1e-5)


@pytest.mark.parametrize("judge", [judges.PolySVM(), judges.DNN(64, patience=1), judges.NaiveBayes()])
def test_wide_rows_far_from_zero_score_the_same_from_their_state(tmp_path, judge):
    rows = make_rows(12)
    X = make_values(rows, (2100,)) + 1.7e9 * (np.arange(2100) == 2)
    restored = through_a_file(judge.fit(X, rows["source"]), tmp_path / "state")
    assert judge.state()["shift"].any()
    np.testing.assert_allclose(restored.decision_function(X), judge.decision_function(X), atol=1e-9)


def test_support_vectors_are_saved_without_their_padding(padded):
    X, rows = padded
    state = judges.PolySVM().fit(X, rows["label"]).state()
    values, lengths = state["basis/0/values"], state["basis/0/lengths"]
    assert values.dtype == np.float16 and len(values) == lengths.sum() < 0.7 * len(lengths) * 12 * 180
    assert np.count_nonzero(values) > 0.99 * len(values)


@pytest.fixture(scope="module")
def file(store, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "any.name"
    judges.train(store, "narrow", "linear-svm", pca=4).save(path)
    return path


@pytest.mark.slow
def test_a_file_is_arrays_and_json_without_captions_and_is_reproducible(store, file, tmp_path):
    assert [path.name for path in file.parent.iterdir()] == ["any.name"]
    with np.load(file, allow_pickle=False) as archive:
        header = json.loads(archive["judge.json"])
        assert all(archive[name].dtype.kind in "if" for name in header["arrays"])
    assert header["version"] == 3 and "caption 1" not in json.dumps(header) and ".jpg" not in json.dumps(header)
    assert header["values"]["training"]["sources"] == {"blip": 120, "git": 60, "human": 120}
    again = judges.train(store, "narrow", "linear-svm", pca=4)
    again.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == file.read_bytes()
    loaded = judges.load(file)
    for X in (store, store["narrow"], store["narrow"][:], store["narrow"][:].tolist()):
        np.testing.assert_allclose(loaded.predict_proba(X), again.predict_proba(store), atol=1e-12)
    assert str(loaded) == str(again)


def test_plain_numpy_reads_a_file_as_the_docs_describe_it(store, file):
    with np.load(file) as archive:
        saved = dict(archive) | json.loads(archive["judge.json"])["values"]
    X = store["narrow"][:]
    for stage in ("pca", "judge"):
        X = (X - saved[f"{stage}/mean"]) @ saved[f"{stage}/axes"].T
    z = (X[:, 0] + saved["judge/intercepts"] - saved["calibration/centre"]) / saved["calibration/scale"]
    odds = saved["calibration/slopes"] @ [z, np.arcsinh(z)] + np.diff(saved["calibration/offsets"])
    np.testing.assert_allclose(judges.load(file).predict_proba(store)[:, 1], 1 / (1 + np.exp(-odds)), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("feature", ["narrow", "wide"])
def test_train_is_the_scikit_learn_pipeline_with_a_pca_for_each_fold(store, feature):
    X, y = np.asarray(store[feature], float).reshape(300, -1), (store.rows["label"] == "machine").to_numpy() * 1
    pipeline = make_pipeline(PCA(3, svd_solver="arpack"), GaussianNB(priors=[0.5, 0.5]))
    folds = group_folds(y, np.arange(300) // 5, 4)
    held_out = cross_val_predict(pipeline, X, y, cv=folds, method="predict_proba")[:, 1]
    ours = judges.train(store, feature, "naive-bayes", pca=3, seed=4)
    assert ours.training["held_out"]["auroc"] == pytest.approx(roc_auc_score(y, held_out), abs=1e-4)
    theirs = pipeline.fit(X, y).predict_proba(X)[:, 1]
    assert (np.diff(theirs[np.argsort(ours.predict_proba(X)[:, 1])]) > -1e-5).all()


@pytest.mark.slow
def test_a_judge_that_can_only_remember_images_is_not_confident(tmp_path):
    rng, rows = np.random.default_rng(0), make_rows()
    rows["label"] = np.repeat(rng.choice(["human", "machine"], 60), 5)
    store = make_store(tmp_path / "s.zarr", rows, x=np.repeat(rng.normal(size=(60, 100)), 5, axis=0))
    by_image, by_row = (judges.train(store, "x", "linear-svm:C=100", group=group) for group in ("image", "caption"))
    assert by_image.training["held_out"]["auroc"] < 0.7 < 0.99 < by_row.training["held_out"]["auroc"]
    assert np.abs(by_image.predict_proba(rng.normal(size=(50, 100))) - 0.5).mean() < 0.15


@pytest.mark.slow
@pytest.mark.parametrize("name", ["linear-svm", "naive-bayes"])
def test_probabilities_and_the_limit_on_false_positives_hold_on_new_rows(tmp_path, name):
    rows, new = make_rows(400), make_rows(3000)
    # Repeated columns make naive Bayes far too sure of itself.
    X, fresh = (np.tile(make_values(table, (3,), 1.5, seed), 4) for seed, table in enumerate([rows, new]))
    judge = judges.train(make_store(tmp_path / "s.zarr", rows, x=X), "x", name)
    p, machine = judge.predict_proba(fresh)[:, 1], (new["label"] == "machine").to_numpy()
    weights = np.where(machine, 0.5 / machine.sum(), 0.5 / (~machine).sum())
    assert sum(abs(weights[b] @ (p - machine)[b]) for b in np.array_split(np.argsort(p), 10)) < 0.03
    assert 0.02 < (judge.predict(fresh[~machine], max_fpr=0.05) == "machine").mean() < 0.05
    accuracy = balanced_accuracy_score(new["label"], judge.predict(fresh))
    assert accuracy == pytest.approx(judge.training["held_out"]["balanced_accuracy"], abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("levels", [1, 2])
def test_rows_left_out_do_not_give_their_labels_away(tmp_path, levels):
    rows = make_rows().drop(columns="image")
    noise = np.random.default_rng(0).integers(levels, size=(len(rows), 1)).astype(np.float32)
    judge = judges.train(make_store(tmp_path / "s.zarr", rows, noise=noise), "noise", "kernel-svm")
    assert 0.4 < judge.training["held_out"]["auroc"] < 0.6
    np.testing.assert_allclose(judge.predict_proba(noise), 0.5, atol=0.1)


def test_a_stored_projection_is_disclosed(tmp_path):
    rows = make_rows(10)
    make_store(tmp_path / "s.zarr", rows, x=make_values(rows, (6,)))
    embedstore.reduce(tmp_path / "s.zarr", "x", [2], progress=False)
    judge = judges.train(tmp_path / "s.zarr", "x@2", "naive-bayes")
    assert "'x@2' is a stored projection" in str(judge)
    with pytest.raises(InputError, match="Give a store"):
        judge.predict_proba(["a dog"])
    with pytest.raises(InputError, match="encodes each caption again"):
        judge.explain("a dog")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pca": 13}, "too many"),
        ({"pca": "2,3"}, "one number"),
        ({"seed": -1}, "`seed`"),
        ({"judge": ["dnn", "tree"]}, "is not a judge"),
        ({"feature": ["narrow"]}, "by its name"),
        ({"feature": "wide", "judge": GaussianNB(), "memory": "1MB"}, "one dense array"),
        ({"group": "source"}, "All rows of 'human' share one source"),
        ({"feature": None}, "Name one with `feature`"),
    ],
)
def test_bad_requests(store, options, message):
    with pytest.raises(InputError, match=message):
        judges.train(store, **{"feature": "narrow", "judge": "naive-bayes"} | options)


@pytest.mark.slow
def test_no_changed_or_missing_byte_changes_a_probability(store, file, tmp_path):
    whole, X, path = file.read_bytes(), ArrayFeature(store["narrow"][:5]), tmp_path / "hurt"
    expected, refused = judges.load(file).predict_proba(X), 0
    for place in range(0, len(whole), 23):
        path.write_bytes(whole[:place])
        with pytest.raises(InputError, match="cut short" if place > 40 else "hurt is"):
            judges.load(path)
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :])
        try:
            np.testing.assert_array_equal(judges.load(path).predict_proba(X), expected)
        except InputError:
            refused += 1
    assert refused > len(whole) / 23 / 2


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("member", "change", "message"),
    [
        ("judge.json", lambda old: old.replace(b'"version": 3', b'"version": 4'), "format 4.*Upgrade"),
        ("judge.json", lambda old: old.replace(b"linear-svm", b"oracle"), "'oracle'.*Upgrade"),
        ("judge.json", lambda old: old.replace(b'"C"', b'"D"'), "no option 'D'.*Upgrade"),
        ("judge.json", lambda old: old.replace(b'"threshold"', b'"x"'), "damaged"),
        ("judge.json", lambda old: old.replace(b"embedstore-judge", b"other"), "not a judge file"),
        ("judge/axes.npy", lambda old: npy(np.zeros((1, 3))), "damaged"),
        ("judge/axes.npy", lambda old: npy(np.array([print], object)), "damaged.*allow_pickle"),
    ],
)
def test_later_and_inconsistent_files_are_refused(file, tmp_path, member, change, message):
    with zipfile.ZipFile(file) as source, zipfile.ZipFile(tmp_path / "new", "w") as target:
        for name in source.namelist():
            target.writestr(name, change(source.read(name)) if name == member else source.read(name))
    with pytest.raises(InputError, match=message):
        judges.load(tmp_path / "new")


def test_other_kinds_of_files_are_refused(store, tmp_path):
    (tmp_path / "pickled").write_bytes(pickle.dumps(GaussianNB()))
    np.savez(tmp_path / "arrays.npz", x=np.ones(3))
    for path in (tmp_path / "pickled", tmp_path / "arrays.npz", store.path):
        with pytest.raises(InputError, match="not a judge file"):
            judges.load(path)
    with pytest.raises(InputError, match="does not exist"):
        judges.load(tmp_path / "absent")


def test_an_interrupted_save_leaves_the_old_file(file, tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    (tmp_path / "old").write_bytes(b"old")
    monkeypatch.setattr(np, "save", interrupt)
    with pytest.raises(KeyboardInterrupt):
        judges.load(file).save(tmp_path / "old")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
