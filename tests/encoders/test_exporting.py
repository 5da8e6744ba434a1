"""Exported judges, against the same judges on torch."""

import json
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import embedstore
import judges
from embedstore import EmbedstoreError, InputError
from embedstore._exporting import with_graphs
from embedstore._recipe import Recipe
from embedstore.encoders._framing import QuickFraming
from embedstore.encoders._registry import requests
from embedstore.encoders.models import _export, _image
from embedstore_cli.main import commands
from judges.saved._archive import read_archive, write_archive
from tests import fakes, models
from tests.test_docs import run_examples

pytestmark = pytest.mark.slow

TABLE = fakes.table(80)
CAPTIONS = ["Two men, walking!", "w1 w2 w3", "\u72d7 caf\u00e9 \U0001f436", "a"]
WITHOUT_TORCH = """
import json, socket, sys
class Absent:
    def find_spec(name, *_):
        if name in ("torch", "transformers", "huggingface_hub", "sentence_transformers", "onnx"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent)
socket.socket.connect = None
import judges
judge, captions = judges.load(sys.argv[1]), sys.argv[2:]
print(json.dumps([judge.predict_proba(captions).tolist(), judge.explain(captions[0]).effect.tolist()]))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory, small_bert):
    """A judge of a sentence model joined with `surface`, as `mine.judge` and exported as `portable.judge`."""
    folder = tmp_path_factory.mktemp("exported")
    model = models.sentence_model(folder / "model", small_bert, ("mean", "lasttoken", "max"), include_prompt=False)
    name = f"sentence:model={model},prompt=a: +surface"
    store = embedstore.embed(TABLE.assign(caption=TABLE.caption.str[:20]), folder / "s.zarr", name, progress=False)
    judge = judges.train(store, name, "logistic", pca=20)
    judge.save(folder / "mine.judge")
    judge.export(folder / "portable.judge")
    return folder


def test_it_gives_the_same_verdicts_without_torch_its_model_or_a_network(folder):
    judge = judges.load(folder / "mine.judge")
    expected = [judge.predict_proba(CAPTIONS), judge.explain(CAPTIONS[0]).effect]
    hidden = (folder / "model").rename(folder / "hidden")
    try:
        command = [sys.executable, "-c", WITHOUT_TORCH, folder / "portable.judge", *CAPTIONS]
        done = subprocess.run(command, capture_output=True, text=True)
    finally:
        hidden.rename(folder / "model")
    assert (done.returncode, done.stderr) == (0, "")
    for found, wanted in zip(json.loads(done.stdout), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_it_still_reads_stores_warns_of_long_captions_and_is_saved_and_pickled(folder, tmp_path):
    judge, portable = (judges.load(folder / f"{name}.judge") for name in ("mine", "portable"))
    store = embedstore.open(folder / "s.zarr")
    np.testing.assert_array_equal(portable.predict_proba(store), judge.predict_proba(store))
    with pytest.warns(UserWarning, match="1 of 1 captions are too long"):
        portable.predict(["word " * 50])
    portable.save(tmp_path / "again.judge")
    assert (tmp_path / "again.judge").read_bytes() == (folder / "portable.judge").read_bytes()
    assert b"site-packages" not in (folder / "portable.judge").read_bytes()
    copy = pickle.loads(pickle.dumps(portable))
    np.testing.assert_array_equal(copy.predict_proba(CAPTIONS), portable.predict_proba(CAPTIONS))


def test_threads_are_inside_the_model_at_once(folder, monkeypatch):
    judge, run, meeting = judges.load(folder / "portable.judge"), onnxruntime.InferenceSession.run, threading.Barrier(4)
    expected = [judge.predict_proba(caption) for caption in CAPTIONS]
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *given: [meeting.wait(60), run(*given)][1])
    with ThreadPoolExecutor(4) as threads:
        np.testing.assert_array_equal(list(threads.map(judge.predict_proba, CAPTIONS)), expected)


def test_predict_and_audit_take_it_over_shards_and_on_dask(folder, tmp_path):
    from distributed import LocalCluster

    rows, judge = TABLE[["caption"]].map(lambda text: text[:20]), folder / "portable.judge"
    for number in range(2):
        rows[40 * number : 40 * (number + 1)].to_parquet(tmp_path / f"{number}.parquet", index=False)
    shards, expected = str(tmp_path / "*.parquet"), judges.load(folder / "mine.judge").predict_proba(rows)[:, 1]
    with LocalCluster(1, 1, processes=False, protocol="tcp://", host="127.0.0.1", dashboard_address=None) as cluster:
        arguments = ["predict", shards, "--judge", str(judge), "-o", f"{tmp_path}/out/"]
        done = CliRunner().invoke(commands, [*arguments, "--scheduler", cluster.scheduler_address])
    assert done.exit_code == 0, done.exception
    found = pd.concat(map(pd.read_parquet, sorted((tmp_path / "out").glob("*.parquet"))))
    np.testing.assert_allclose(found.p_machine, expected, atol=1e-3)
    audits = [
        CliRunner().invoke(commands, ["audit", shards, "--judge", str(j)]) for j in (judge, folder / "mine.judge")
    ]
    assert audits[0].exit_code == audits[1].exit_code
    assert audits[0].stdout.replace("portable", "mine") == audits[1].stdout


def test_int8_counts_the_verdicts_that_it_changed_and_no_row_depends_on_another(folder, tmp_path):
    rows, small = TABLE[["caption"]].map(lambda text: text[:20]), tmp_path / "small.judge"
    rows.to_csv(tmp_path / "rows.csv", index=False)
    command = ["export", str(folder / "mine.judge"), "--int8", "-o", str(small)]
    assert "give a table of your rows" in CliRunner().invoke(commands, command).output
    done = CliRunner().invoke(commands, [*command, str(tmp_path / "rows.csv")], catch_exceptions=False)
    judge, exact = judges.load(small), judges.load(folder / "portable.judge")
    assert f"changed {(judge.predict(rows) != exact.predict(rows)).sum()} of 80 verdicts" in done.output
    assert small.stat().st_size < (folder / "portable.judge").stat().st_size / 2
    np.testing.assert_allclose(judge.predict_proba(rows)[:1], judge.predict_proba(rows[:1]), atol=1e-6)


def test_a_graph_cannot_read_a_file(folder, tmp_path, monkeypatch):
    state = read_archive(folder / "portable.judge")
    graph = onnx.load_from_string(state["exported/0/graph"].tobytes())
    (tmp_path / "weights").write_bytes(state.pop("exported/0/weights/0").tobytes())
    tensor = next(tensor for tensor in graph.graph.initializer if tensor.external_data)
    monkeypatch.chdir(tmp_path)
    for location in ("weights", str(tmp_path / "weights"), f"../..{tmp_path}/weights"):
        tensor.external_data[0].value = location
        state["exported/0/graph"] = np.frombuffer(graph.SerializeToString(), np.uint8)
        write_archive(tmp_path / "changed.judge", state)
        with pytest.raises(InputError, match="encoder cannot be loaded"):
            judges.load(tmp_path / "changed.judge").predict(CAPTIONS)


def test_a_graph_that_is_wrong_on_the_longest_caption_alone_is_not_written(folder, tmp_path, monkeypatch):
    forward = _export._Outputs.forward
    monkeypatch.setattr(
        _export._Outputs,
        "forward",
        lambda s, ids, real: [v + 0.002 * (real.sum(1, True) == 24) for v in forward(s, ids, real)],
    )
    monkeypatch.setattr(_export, "_CAPTIONS", ["a dog", "a red bus"])
    with pytest.raises(EmbedstoreError, match=r"differs from torch by 0\.002"):
        judges.load(folder / "mine.judge").export(tmp_path / "wrong.judge")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("family", ["bert", "gpt2", "smolvlm", "siglip", "resnet", "vit"])
def test_each_family_gives_torchs_values(tmp_path, pairs, small_bert, family):
    makers = {"bert": lambda _: small_bert, "vit": lambda folder: models.with_files(*tiny_vit(folder))}
    model = makers.get(family, getattr(models, f"random_{family}"))(tmp_path)
    names = {
        "bert": "bert-mean:model={0}+bert:layer=1,pooling=last,model={0}",
        "smolvlm": "smolvlm-text:model={0}",
        "resnet": "resnet18:model={0}",
    }
    recipe = Recipe.named(names.get(family, family + ":model={0}").format(model), True)
    Image.open(pairs.image[0]).resize((701, 467)).save(tmp_path / "large.jpg")
    table = pairs.assign(image=[str(tmp_path / "large.jpg"), *pairs.image[1:]])
    found = recipe.encoder(state=with_graphs({}, recipe, False))(table)[:]
    np.testing.assert_allclose(found, recipe.encoder("cpu", "float32")(table)[:], atol=1e-3)


def tiny_vit(folder):
    settings = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    return models.random_vit(folder, **settings), models.VIT, ["preprocessor_config.json"]


@pytest.mark.parametrize("name", ["bert", "gpt2-logprob", "smolvlm", "sentencepiece", "combined-vit"])
def test_other_features_are_refused_by_name_before_any_model_is_looked_for(name):
    shape = [200, 768] if name == "bert" else [18]
    parts = [
        {"name": kind, "shape": shape if kind == name else [8], "identity": {"feature": kind}} for kind in ("vit", name)
    ]
    with pytest.raises(InputError, match=f"'{name}' cannot be exported"):
        with_graphs({}, Recipe.from_json({"feature": "", "sides": [], "parts": parts}), False)


def test_a_judge_without_models_is_exported_as_it_is(tmp_path):
    judges.load("fast").export(tmp_path / "fast.judge")
    found, expected = (
        judges.load(name).predict_proba(["a dog on a beach"]) for name in (tmp_path / "fast.judge", "fast")
    )
    np.testing.assert_array_equal(found, expected)


@settings(max_examples=40)
@given(st.lists(st.integers(1, 300), min_size=4, max_size=4), st.sampled_from(["bilinear", "bicubic"]))
def test_photos_are_resized_to_torchs_very_pixels(sides, interpolation):
    photo = Image.fromarray(np.random.default_rng(0).integers(256, size=(*sides[:2], 3), dtype=np.uint8))
    framing = QuickFraming(1, 1, True, interpolation, crop="round", resizing="torch")
    expected = _image.torch_resized(photo, *sides[2:], interpolation)
    np.testing.assert_array_equal(framing.resized_as_torch(photo, *sides[2:]), expected)


@given(st.lists(st.text("aAb \t.,-\x1c\u03a3\u00e9\u00df\u72d7\U0001f436\uff21", max_size=80), max_size=4))
def test_siglips_tokenizer_gives_the_same_tokens_in_rust(captions):
    encoder = requests(["siglip-text"])[0].build(True).encoder
    (found, found_cut), (expected, cut) = encoder.tokenizer()(captions), encoder.tokenise(captions)
    assert (found.ids.tolist(), found_cut.tolist()) == (expected.ids.tolist(), cut.tolist())


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples("serving.md")["judge"].feature == "sentence"
