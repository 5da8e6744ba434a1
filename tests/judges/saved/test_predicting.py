"""Using a saved judge, from Python and from the command line."""

import io
import pickle
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image
from scipy.special import logit

import embedstore
import judges
from embedstore import InputError
from embedstore_cli.main import commands
from judges.curating import _judging
from judges.saved import _inputs, _scoring
from tests import fakes
from tests.test_docs import run_examples

TABLE = fakes.table(160)
TABLE["caption"] = TABLE["caption"].mask(TABLE["label"] == "human", TABLE["caption"].str[:7].str.strip())
NEW = fakes.table(23, seed=1)


def run(*words):
    return CliRunner().invoke(commands, [str(word) for word in words], catch_exceptions=False)


def parsed(text):
    return pd.read_csv(io.StringIO(text), keep_default_na=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("predict")
    embedstore.embed(TABLE, folder / "train.zarr", ["fake-mean", "fake"])
    embedstore.embed(NEW, folder / "new.zarr", ["fake-mean:name=renamed"])
    judges.train(folder / "train.zarr", "fake-mean", "linear-svm").save(folder / "mine.judge")
    h5py.File(folder / "new.h5", "w").close()
    NEW.to_csv(folder / "new.csv", index=False)
    return folder


@pytest.fixture
def judge(folder, monkeypatch):
    monkeypatch.chdir(folder)
    return judges.load("mine.judge")


def test_every_form_of_input_gives_the_same_probabilities(judge):
    values = fakes.expected(NEW["caption"], "fake-mean")
    expected, store = judge.predict_proba(values), embedstore.open("new.zarr")
    assert expected.shape == (23, 2) and np.ptp(expected[:, 1]) > 0.1 and list(judge.classes_) == ["human", "machine"]
    shouted = [f" {caption.upper()}! " for caption in NEW["caption"]]
    for X in (NEW.assign(label=7), NEW["caption"], shouted, store, store["renamed"], pd.DataFrame(values)):
        np.testing.assert_allclose(judge.predict_proba(X), expected, atol=1e-6)
    np.testing.assert_allclose(judge.predict_proba(shouted[0]), expected[:1], atol=1e-6)
    assert list(judge.predict(NEW)) == list(judge.classes_[expected.argmax(axis=1)])
    np.testing.assert_allclose(pickle.loads(pickle.dumps(judge)).predict_proba(NEW), expected, atol=1e-6)
    assert judge.predict_proba([]).shape == (0, 2)
    pd.testing.assert_frame_equal(judge.verdicts(NEW[::-2]), judge.verdicts(NEW)[::-2], atol=1e-6)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.zeros((2, 7)), "each 8 numbers"),
        (np.zeros(8), "each 8 numbers"),
        (np.full((1, 8), np.nan), "NaN"),
        (["a dog", 7], "Text 1 is int"),
        (pd.DataFrame({"colour": ["red"], "size": ["big"]}), "caption"),
        (None, "not NoneType"),
    ],
)
def test_what_cannot_be_judged_is_refused(judge, X, message):
    with pytest.raises(InputError, match=message):
        judge.predict_proba(X)


def test_slips_are_not_taken_silently(judge):
    for path in ("new.csv", "new.zarr", Path("new.zarr")):
        with pytest.raises(InputError, match="is a path"):
            judge.predict_proba(path)
    assert judge.predict_proba(".." * 200 + " a dog").shape == judge.predict_proba(["new.csv"]).shape == (1, 2)
    with pytest.raises(InputError, match=r"prior=0\.02"):
        judge.predict_proba(embedstore.open("new.zarr"), 0.02)
    with pytest.raises(InputError, match="HDF5"):
        judge.save("new.h5")
    with pytest.raises(InputError, match="--caption-column names a column of a table"):
        run("predict", "new.zarr", "--judge", "mine.judge", "--caption-column", "source")


def test_features_of_another_identity_are_refused(judge, tmp_path):
    store = embedstore.embed(NEW, tmp_path / "raw.zarr", "fake-mean", normalise=False)
    for X in (store, store["fake-mean"]):
        with pytest.raises(InputError, match="another identity"):
            judge.predict_proba(X)
    with pytest.raises(InputError, match="another identity"):
        run("predict", store.path, "--judge", "mine.judge")


def test_blank_captions_get_no_verdict(judge, tmp_path):
    captions = ["w1 w2", "", " ... ", None]
    with pytest.warns(UserWarning, match="3 captions have no words"):
        verdicts = judge.verdicts(captions, prior=0.9)
    assert verdicts["p_machine"][1:].tolist() == pytest.approx([0.9] * 3)
    assert (verdicts["prediction"] == "").tolist() == [False, True, True, True]
    store = embedstore.embed(pd.DataFrame({"caption": captions}), tmp_path / "blank.zarr", "fake-mean")
    with pytest.warns(UserWarning, match="3 captions have no words"):
        done = run("predict", store.path, "--judge", "mine.judge")
    assert parsed(done.stdout)["p_machine"][1:].tolist() == [0.5] * 3


@pytest.mark.slow
def test_a_table_and_a_store_are_judged_in_chunks_with_one_load_of_the_model(judge, tmp_path, monkeypatch):
    expected = pd.concat([NEW, judge.verdicts(NEW, prior=0.2, max_fpr=0.2)], axis=1)
    monkeypatch.setattr(_inputs, "_MOST_ROWS_AT_ONCE", 5)
    monkeypatch.setattr(_judging, "_STORED_ROWS_AT_ONCE", 5)
    monkeypatch.setenv("FAKE_LOG", str(tmp_path / "log"))
    options = ["--judge", "mine.judge", "--prior", 0.2, "--max-fpr", 0.2]
    assert not run("predict", "new.csv", *options, "-o", tmp_path / "out.csv").output
    for text in ((tmp_path / "out.csv").read_text(), run("predict", "new.zarr", *options).stdout):
        pd.testing.assert_frame_equal(parsed(text), expected, atol=1e-6, check_dtype=False)
    log = (tmp_path / "log").read_text()
    assert log.count("load") == 1 and log.count("batch") >= 5


def test_text_stays_text_and_earlier_verdicts_are_kept(judge, tmp_path):
    (tmp_path / "in.csv").write_text("caption,prediction,label\n=w1+w2,old,0\nNone,older,\n")
    output = parsed(run("predict", tmp_path / "in.csv", "--judge", "mine.judge", "--explain").stdout)
    assert list(output) == [
        "caption",
        "input_prediction",
        "label",
        "p_machine",
        "prediction",
        "declined_because",
        "explanation",
    ]
    assert output["caption"].tolist() == ["'=w1+w2", "None"] and output["explanation"][0].startswith("'=")
    assert output["label"].tolist() == ["0", ""]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["predict"], "either a table"),
        (["predict", "new.csv", "--text", "w1"], "either a table"),
        (["predict", "new.csv", "-o", "./new.csv"], "write over new.csv"),
        (["predict", "new.csv", "-o", "mine.judge"], "write over mine.judge"),
        (["predict", "new.zarr", "-o", "new.zarr/zarr.json"], "write into new.zarr"),
        (["predict", ".", "-o", "metadata.csv"], "write into"),
        (["predict", "new.csv", "-o", "out.xlsx"], "writes CSV"),
        (["train", "train.zarr", "-o", "new.h5"], "may be a store"),
        (["predict", "new.csv", "-o", "absent/out.csv"], "cannot be written"),
        (["predict", "new.csv", "--max-fpr", "0.01"], "takes 299 held-out human rows.*has 40"),
    ],
)
def test_mistakes_are_refused_before_any_encoding(judge, encoded, words, message):
    with pytest.raises(InputError, match=message):
        run(*words, "--judge", "mine.judge")
    assert not encoded()


def test_without_a_judge_the_shipped_one_is_used_with_a_caveat(judge):
    shipped, fast, own = (
        run("predict", "--text", "a dog", *words) for words in ([], ["--judge", "fast"], ["--judge", "mine.judge"])
    )
    assert shipped.stdout == fast.stdout != own.stdout and not own.stderr
    assert shipped.stderr.count("\n") == 1 and "no evidence against a person" in shipped.stderr


def test_a_dash_is_standard_output(judge):
    plain, dashed = (run("predict", "new.csv", "--judge", "mine.judge", *words) for words in ([], ["-o", "-"]))
    assert len(parsed(dashed.stdout)) == len(NEW) and dashed.stdout == plain.stdout and not Path("-").exists()


def test_other_targets_get_a_column_for_each_class(judge, tmp_path):
    file = tmp_path / "sources.judge"
    done = run("train", "train.zarr", "-o", file, "-f", "fake", "-j", "naive-bayes", "--pca", 3, "--target", "source")
    assert "reduced to 3 components" in done.stdout and "40 s0, 40 s1" in done.stdout
    output = parsed(run("predict", "--text", "w1 w2", "--text", "w3", "--judge", file, "--explain").stdout)
    assert list(output) == ["caption", "p_s0", "p_s1", "p_s2", "p_s3", "prediction", "declined_because", "explanation"]
    np.testing.assert_allclose(output.filter(like="p_s").sum(axis=1), 1)
    with pytest.raises(InputError, match="two classes"):
        judges.load(file).predict(["w1"], prior=0.1)


@pytest.mark.slow
def test_a_word_s_effect_is_the_change_in_log_odds_without_it(judge, monkeypatch):
    def odds(caption):
        return logit(judge.predict_proba(fakes.expected([caption], "fake-mean"))[0, 1])

    effects = judge.explain("W1 w2,  w3")
    assert effects["word"].tolist() == ["W1", "w2,", "w3"]
    expected = [odds("w1 w2 w3") - odds(rest) for rest in ("w2 w3", "w1 w3", "w1 w2")]
    np.testing.assert_allclose(effects["effect"], expected, atol=1e-5)
    assert judge.explain("w4")["effect"].tolist() == pytest.approx([odds("w4")], abs=1e-5)
    assert judge.explain("").empty

    monkeypatch.setattr(_scoring, "_CHARACTERS_AT_ONCE", 500)
    cells = parsed(run("predict", "new.csv", "--judge", "mine.judge", "--explain").stdout)["explanation"]
    for row in (0, 11, 22):
        own = judge.explain(NEW["caption"][row]).sort_values("effect", key=abs, kind="stable").iloc[-1]
        assert cells[row].startswith(f"{own['word']} {own['effect']:+.2f}")


def test_train_prints_a_tree_s_rules_over_named_columns(judge, tmp_path):
    store = embedstore.embed(TABLE, tmp_path / "s.zarr", "surface")
    printed = run("train", store.path, "-o", tmp_path / "tree", "-f", "surface", "-j", "tree").stdout
    tree = judges.load(tmp_path / "tree")
    with pytest.raises(InputError, match="too few distinct scores"):
        tree.predict(["a dog"], max_fpr=0.2)
    rules = tree.rules()
    assert rules in printed and "Held out" in printed and ": human (" in rules and ": machine (" in rules
    assert rules.removeprefix("if ").partition(" <= ")[0] in tree.recipe.column_names and "[" not in rules
    with pytest.raises(InputError, match="Only a tree"):
        judge.rules()


@pytest.mark.slow
def test_photos_reach_the_judge_and_a_missing_one_leaves_no_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_inputs, "_MOST_ROWS_AT_ONCE", 8)
    (tmp_path / "photos").mkdir()
    rows = TABLE[:24].assign(image=[f"{row}.png" for row in range(24)])
    for row in rows.itertuples():
        Image.new("RGB", (4, 4), (200 * (row.label == "human"), row.Index, 0)).save(f"photos/{row.image}")
    rows.to_csv("rows.csv", index=False)
    store = embedstore.embed(rows, "s.zarr", ["fake-mean", "fake-photo"], images="photos")
    judges.train(store, "fake-mean+fake-photo", "linear-svm").save("j")

    output = parsed(run("predict", "rows.csv", "--judge", "j", "--images", "photos", "--explain").stdout)
    assert output["prediction"].tolist() == rows["label"].tolist()
    one = parsed(run("predict", "--text", rows["caption"][4], "--image", "photos/4.png", "--judge", "j").stdout)
    assert one["p_machine"][0] == pytest.approx(output["p_machine"][4])
    with pytest.raises(InputError, match="Give it with --image"):
        run("predict", "--text", "w1", "--judge", "j")

    (tmp_path / "photos/20.png").unlink()
    with pytest.raises(InputError, match=r"line 22.*20\.png"):
        run("predict", "rows.csv", "--judge", "j", "--images", "photos", "-o", "out.csv")
    assert not list(tmp_path.glob("*out*"))


@pytest.mark.slow
def test_training_and_judging_a_store_import_no_torch(folder, tmp_path):
    program = """
import sys
from embedstore_cli.main import commands
store, judge = sys.argv[1:]
commands.main(["train", store, "-o", judge, "-f", "fake-mean", "-j", "logistic"], standalone_mode=False)
commands.main(["predict", store, "--judge", judge], standalone_mode=False)
assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", program, folder / "train.zarr", tmp_path / "j"], capture_output=True)
    assert not done.returncode, done.stderr
    assert done.stdout.count(b",machine,\r\n") > 50


@pytest.mark.slow
@pytest.mark.parametrize("page", ["classifiers.md", "predicting.md"])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "stores").mkdir()
    embedstore.embed(TABLE, "stores/mine.zarr", "surface")
    assert run_examples(page)["probabilities"].shape[1] == 2
