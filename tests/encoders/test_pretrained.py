"""A model's files: pinned, damaged and fetched."""

import json
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file

import embedstore
from embedstore import EmbedstoreError, InputError
from embedstore.encoders._registry import requests, stored_request
from embedstore.job._commands import fetch
from tests import fakes, models

pytestmark = pytest.mark.slow


@pytest.fixture
def own_bert(tmp_path, small_bert):
    return shutil.copytree(small_bert, tmp_path / "bert")


def change_weights(folder, change):
    weights = {name: values.clone() for name, values in load_file(folder / "model.safetensors").items()}
    change(weights)
    save_file(weights, folder / "model.safetensors")


def test_a_folder_is_known_by_its_content(tmp_path, own_bert, capsys):
    table, path = fakes.table(8), tmp_path / "s.zarr"
    embedstore.embed(table, path, f"bert-mean:model={own_bert},name=mine")
    moved = own_bert.rename(tmp_path / "moved")
    embedstore.embed(table, path, f"bert-mean:model={moved},name=mine")
    assert "Nothing needed encoding" in capsys.readouterr().err
    change_weights(moved, lambda weights: weights["embeddings.LayerNorm.bias"].add_(1))
    with pytest.raises(InputError, match=r"revision \w+\W+no[tw] \w+.*name=NEW"):
        embedstore.embed(table, path, f"bert-mean:model={moved},name=mine")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda f: change_weights(f, lambda w: w.pop("encoder.layer.1.output.dense.weight")),
            "no weights for",
        ),
        (lambda f: (f / "model.safetensors").write_bytes(b"cut"), "Cannot load the model"),
        (lambda f: (f / "model.safetensors").unlink(), "has no model.safetensors"),
        (lambda f: (f / "tokenizer.json").unlink(), "has no tokenizer.json"),
        (shutil.rmtree, "no model folder"),
    ],
)
def test_an_incomplete_model_is_refused_before_any_write(tmp_path, own_bert, spoil, message):
    spoil(own_bert)
    with pytest.raises(InputError, match=message):
        embedstore.embed(fakes.table(8), tmp_path / "new" / "s.zarr", f"bert:model={own_bert}")
    assert not (tmp_path / "new").exists()


def test_float16_overflow_is_never_stored(tmp_path, own_bert):
    change_weights(own_bert, lambda weights: weights["encoder.layer.1.output.LayerNorm.bias"].add_(1e5))
    name = f"bert:model={own_bert}"
    with pytest.raises(EmbedstoreError, match=r"row \d+: .* too large for float16"):
        embedstore.embed(fakes.table(8), tmp_path / "s.zarr", name, precision="float32")
    with pytest.raises(embedstore.IncompleteFeatureError):
        embedstore.open(tmp_path / "s.zarr")[name][0]


def test_fetched_models_need_no_network_and_others_say_so(tmp_path, cli):
    fakes.table(8).to_csv(tmp_path / "t.csv", index=False)
    embed = ("embed", tmp_path / "t.csv", "-o", tmp_path / "s.zarr", "-f", "sentencepiece")
    cache = {"HF_HUB_CACHE": str(tmp_path / "cache")}
    assert "Cannot download the model" in cli(*embed, status=1, HF_HUB_OFFLINE="1", **cache).stderr
    assert not (tmp_path / "s.zarr").exists()
    assert "No files matched" not in cli("fetch", "-f", "sentencepiece", **cache).stderr
    cli(*embed, HF_HUB_OFFLINE="1", **cache)


def test_a_cached_model_is_loaded_without_a_connection(pairs, monkeypatch):
    fetch(["resnet18", "bert"])
    monkeypatch.setattr(socket.socket, "send", lambda *_: pytest.fail("used the network"))
    monkeypatch.setattr("ssl.SSLSocket.send", lambda *_: pytest.fail("used the network"))
    assert embedstore.encode(pairs[:1], "bert-mean+resnet18")["bert-mean+resnet18"].shape == (1, 1280)


def test_a_fetched_sentence_model_needs_no_connection_for_the_files_that_it_lacks(monkeypatch):
    fetch(["sentence"])
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: pytest.fail("asked the hub"))
    assert embedstore.encode(fakes.table(1), "sentence")["sentence"].shape == (1, 384)


def test_sharded_bin_weights_give_the_same_values(own_bert):
    table, name = fakes.table(4), f"bert-mean:model={own_bert}"
    expected, weights = embedstore.encode(table, name)[name], load_file(own_bert / "model.safetensors")
    shards = {key: f"pytorch_model-0000{1 + number % 2}-of-00002.bin" for number, key in enumerate(weights)}
    for shard in set(shards.values()):
        torch.save({key: values for key, values in weights.items() if shards[key] == shard}, own_bert / shard)
    (own_bert / "pytorch_model.bin.index.json").write_text(json.dumps({"metadata": {}, "weight_map": shards}))
    (own_bert / "model.safetensors").unlink()
    np.testing.assert_allclose(embedstore.encode(table, name)[name], expected, atol=1e-6)
    (own_bert / shard).unlink()
    with pytest.raises(InputError, match=f"has no {shard}"):
        embedstore.encode(table, name)


@pytest.mark.parametrize("kind", ["bert-mean", "sentence", "gpt2", "vit"])
def test_custom_code_is_neither_offered_nor_run(own_bert, monkeypatch, kind):
    custom = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config", "AutoModel": "mine.Model"}}
    (own_bert / "config.json").write_text(json.dumps(custom))
    (own_bert / "mine.py").write_text("raise SystemExit('it ran')")
    monkeypatch.setattr("builtins.input", lambda *_: pytest.fail("asked on standard input"))
    with pytest.raises(InputError, match="custom code"):
        requests([f"{kind}:model={own_bert}"])[0].build(True)


def test_a_gated_model_says_how_to_log_in(tmp_path, cli):
    class GatedHub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(401)
            self.send_header("X-Error-Code", "GatedRepo")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), GatedHub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path)}
        try:
            done = cli("fetch", "-f", "bert:model=some/model", status=1, NO_PROXY="127.0.0.1", **variables)
        finally:
            hub.shutdown()
    assert "is gated" in done.stderr and "hf auth login" in done.stderr


def test_roberta_has_two_positions_fewer_than_its_configuration_says(tmp_path):
    name = f"roberta:model={models.random_roberta(tmp_path)}"
    with pytest.raises(InputError, match="from 3 to 512, not '514'"):
        embedstore.encode(pd.DataFrame({"caption": ["a dog"]}), f"{name},length=514")
    # The first release stored such features, of captions that were short enough.
    identity = requests([name])[0].build(True).identity | {"length": 514}
    feature = stored_request(f"{name},length=514", identity).build(True)
    items, cut = feature.encoder.tokenise(["dog " * 600])
    assert (feature.identity, items.counts.tolist(), cut.tolist()) == (identity, [512], [True])
    assert feature.encoder.load("cpu", "float32").run(items, [], [feature])()[0].shape == (1, 24)
