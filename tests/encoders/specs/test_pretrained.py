"""A model's files: pinned, damaged and fetched."""

import shutil
import socket

import pytest
from safetensors.torch import load_file, save_file

import embedstore
from embedstore import EmbedstoreError, InputError
from embedstore.job.commands import fetch
from tests import fakes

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
    with pytest.raises(InputError, match=r"different revision \w+ \(now \w+\).*name=NEW"):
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
    cli("fetch", "-f", "sentencepiece", **cache)
    cli(*embed, HF_HUB_OFFLINE="1", **cache)


def test_a_cached_model_is_loaded_without_a_connection(pairs, monkeypatch):
    fetch(["resnet18", "bert"])
    monkeypatch.setattr(socket.socket, "send", lambda *_: pytest.fail("used the network"))
    monkeypatch.setattr("ssl.SSLSocket.send", lambda *_: pytest.fail("used the network"))
    assert embedstore.encode(pairs[:1], "bert-mean+resnet18")["bert-mean+resnet18"].shape == (1, 1280)
