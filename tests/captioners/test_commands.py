import io
import json
import shutil
import statistics

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import embedstore
import judges
from embedstore import InputError, captioners
from embedstore.captioners._captioner import write_results
from embedstore.captioners._training import Learner
from embedstore_cli.main import commands
from tests.captioners.samples import N_PHOTOS, RIGHT, array_store
from tests.test_docs import run_examples

pytestmark = pytest.mark.slow

SMALL = ["--state-size", 16, "--embedding-size", 16, "--batch-size", 12, "--learning-rate", 0.05, "--epochs", 3]


def run(*arguments):
    done = CliRunner().invoke(commands, ["captioner", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done


def test_train_passes_on_its_flags_and_shows_progress(store, tmp_path):
    done = run("train", store.path, "-o", tmp_path / "m", "--architecture", "merge", "--cell", "rnn", *SMALL)
    assert "epoch 3: validation perplexity" in done.stderr and "21 train, 3 validate, 0 test" in done.stderr
    captioner = captioners.load(tmp_path / "m")
    assert (captioner.settings.architecture, captioner.settings.cell, captioner.feature) == (
        "merge",
        "rnn",
        "fake-photo",
    )
    assert f"{captioner.n_parameters:,} parameters" in done.stdout


def test_a_store_a_folder_and_one_photo_get_the_same_captions(store, model, tmp_path):
    photos = store.path.parent / "photos"
    assert "by name: 18 of 24" in run("generate", model, store.path, "-o", tmp_path / "a.csv").stderr
    run("generate", model, photos, "-o", tmp_path / "b.csv")
    table = pd.read_csv(tmp_path / "a.csv")
    assert table.equals(pd.read_csv(tmp_path / "b.csv")) and table.caption.tolist() == RIGHT
    assert set(table.label) == {"machine"} and set(table.source) == {"colours"}
    one = pd.read_csv(io.StringIO(run("generate", model, photos / table.image[4], "--source", "mine").stdout))
    assert one[["caption", "source"]].to_numpy().tolist() == [[RIGHT[4], "mine"]]

    embedstore.copy(store.path, tmp_path / "grown.zarr")
    grown = embedstore.embed(tmp_path / "a.csv", tmp_path / "grown.zarr", store.features, images=photos, progress=False)
    assert grown.rows.caption[len(store) :].tolist() == RIGHT


def test_coco_results_are_scored_against_the_table(store, model, tmp_path):
    run("generate", model, store.path, "--unseen", "-o", results := tmp_path / "r.json")
    assert json.loads(results.read_text()) == [{"image_id": n, "caption": RIGHT[n]} for n in range(18, N_PHOTOS)]
    assert embedstore.score(results, store.path)["rouge_l"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("columns", "ids"),
    [
        ({"image": ["a/1.jpg", "b/1.jpg"]}, ["a/1.jpg", "b/1.jpg"]),
        ({"image": ["1.jpg", "dog.jpg"]}, ["1.jpg", "dog.jpg"]),
        ({"image": ["5.jpg", "dog.jpg"], "image_id": [None, 7]}, [5, 7]),
    ],
)
def test_ids_are_numbers_only_where_that_loses_nothing(tmp_path, columns, ids):
    write_results(pd.DataFrame(columns).assign(caption="a"), tmp_path / "r.json")
    assert [record["image_id"] for record in json.loads((tmp_path / "r.json").read_text())] == ids


def test_unseen_knows_a_photo_by_its_id(store, model):
    ids = pd.DataFrame({"image": ["1", "20"]})
    assert captioners.load(model).generate(ids, images=store.path.parent / "photos", unseen=True).image.tolist() == [
        "20"
    ]


def test_unseen_says_how_many_it_left_out(store, model):
    assert "Left out as seen in training, by name: 18." in run("generate", model, store.path, "--unseen").stderr
    # From here the names start with photos/, so none is known.
    assert "by name: 0." in run("generate", model, store.path.parent, "--unseen").stderr


def test_generate_does_not_write_over_its_table_or_model(store, model, tmp_path):
    store.rows.to_csv(table := tmp_path / "captions.csv", index=False)
    copy = shutil.copytree(model, tmp_path / "m")
    for file in (table, copy / "captioner.json"):
        before = file.read_bytes()
        with pytest.raises(InputError, match="would write over"):
            run("generate", copy, table, "--images", store.path.parent / "photos", "-o", file)
        assert file.read_bytes() == before


def test_extreme_temperatures_are_greedy_or_uniform(store, model):
    coldest = run("generate", model, store.path, "--temperature", 1e-60).stdout
    assert coldest == run("generate", model, store.path, "--beam", 1).stdout
    hot, hottest = (run("generate", model, store.path, "--temperature", each).stdout for each in (1e20, 1e60))
    assert coldest != hot == hottest


def test_sampling_follows_its_seed(store, model):
    texts = [run("generate", model, store.path, "--temperature", 2, "--seed", seed).stdout for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]


def test_the_wrong_input_is_refused(store, model, tmp_path):
    other = array_store(tmp_path / "s.zarr", {"image": [*"ab"]})
    other.add("fake-photo", np.ones((2, 5)))
    with pytest.raises(InputError, match=r"another identity: shape \(5,\), not \(3,\)"):
        run("generate", model, other.path)
    with pytest.raises(InputError, match=r"shape \(n, 3\), not \(2, 5\)"):
        captioners.load(model).describe(other["fake-photo"])
    text = embedstore.embed(store.rows[:2], tmp_path / "text.zarr", "fake-mean:width=3", progress=False)
    with pytest.raises(InputError, match="identity"):
        captioners.load(model).describe(text["fake-mean:width=3"])
    with pytest.raises(InputError, match=r"ends in \.json"):
        run("generate", model, store.path, "-o", tmp_path / "r.txt")
    with pytest.raises(InputError, match="no captioner at"):
        run("generate", tmp_path, store.path)
    with pytest.raises(InputError, match="trained or validated on all"):
        run("generate", model, store.path.parent / "photos" / f"{0:012}.png", "--unseen")


def test_compare_reports_what_its_captions_score_and_reuses_its_runs(store, tmp_path, monkeypatch):
    arguments = ["compare", store.path, "-o", tmp_path / "runs", "--seeds", 2, *SMALL, "--judge"]
    assert "passes" not in run(*arguments, "none").stdout

    monkeypatch.delattr(Learner, "run_epoch")
    (judge := judges.train(store, "fake-mean", "naive-bayes")).save(tmp_path / "j.judge")
    rows = {row["model"]: row for row in json.loads(run(*arguments, tmp_path / "j.judge", "--json").stdout)["results"]}
    assert list(rows) == ["init-inject", "pre-inject", "par-inject", "merge", "blind", "nearest-image"]
    known = {*RIGHT, *(f"{RIGHT[number]} named n{number}" for number in range(19))}
    for name in list(rows)[:-1]:
        tables = [pd.read_csv(tmp_path / "runs" / f"{name}-seed{seed}.csv") for seed in (0, 1)]
        ciders = [embedstore.score(table, store.rows)["cider"] for table in tables]
        assert (rows[name]["cider"], rows[name]["std"]["cider"]) == (statistics.fmean(ciders), statistics.stdev(ciders))
        for table, figures in zip(tables, rows[name]["runs"], strict=True):
            assert table.image.tolist() == [f"{number:012}.png" for number in range(19, N_PHOTOS)]
            assert figures["passes_as_human"] == (judge.predict(table.caption.tolist()) == "human").mean()
            assert figures["novel_share"] == (~table.caption.isin(known)).mean()
            assert figures["words_used"] == table.caption.str.split().explode().nunique()
    assert pd.read_csv(tmp_path / "runs" / "nearest-image.csv").caption.tolist() == RIGHT[19:]
    assert captioners.load(tmp_path / "runs" / "blind-seed1").settings.blind
    with pytest.raises(InputError, match="another run, with cell"):
        run(*arguments, "none", "--cell", "rnn")


def test_the_manual_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples("captioners.md")
    assert embedstore.score(names["results"], names["store"])["rouge_l"] == pytest.approx(1)
    assert names["captioner"].describe([[0, 1]]) == ["a dog sleeps"]
