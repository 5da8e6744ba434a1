"""Every encoder's CUDA code, without a card: see `fake_cuda`."""

import json
import subprocess
import sys

import pytest

from embedstore.encoders import _registry as registry
from tests import models
from tests.conftest import ROOT

pytestmark = pytest.mark.slow

WITHOUT_TORCH = {"sentencepiece", "ngrams", "surface", "words"}
BUILT_IN = [name for name in registry.FEATURES if name not in WITHOUT_TORCH and not name.startswith("fake")]
VARIANTS = ["bert:padding=model", "bert:layer=1,pooling=max", "bert@tokens20", "gpt2:pooling=last"]
VARIANTS += ["combined-vit:patches=pretrained", "combined-vit@tokens20"]
PLANTED, STOCK = ["plant bert-mean", "plant resnet18"], ["stock bert-mean", "stock gpt2", "stock smolvlm-text"]


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory, small_bert, small_vit):
    """Each name's outcome, with small models of the real architectures."""
    new = tmp_path_factory.mktemp
    models.with_files(small_vit, models.VIT, ["preprocessor_config.json"])
    resnet = models.random_resnet(new("resnet"))
    folders = {
        "bert": small_bert,
        "roberta": models.random_roberta(new("roberta")),
        "sentence": models.sentence_model(new("sentence"), small_bert),
        "gpt2": models.random_gpt2(new("gpt2")),
        "smolvlm": models.random_smolvlm(new("smolvlm")),
        "siglip": models.random_siglip(new("siglip")),
        "resnet18": resnet,
        "vgg": resnet,  # the same code as for ResNet, and VGG's weights take half a gigabyte
        "vit": small_vit,
        "combined": small_vit,
    }

    def with_model(name):
        base, at, suffix = name.partition("@")
        family = base.split(" ")[-1].partition(":")[0].partition("-")[0]
        return f"{base}{',' if ':' in base else ':'}model={folders[family]}{at}{suffix}"

    names = BUILT_IN + VARIANTS + PLANTED + STOCK
    command = [sys.executable, "-m", "tests.encoders.models.fake_cuda", *map(with_model, names)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return dict(zip(names, json.loads(done.stdout).values(), strict=True))


def test_every_encoder_keeps_its_tensors_on_the_card(outcomes):
    failed = [f"{name}: {outcomes[name]['error']}" for name in BUILT_IN + VARIANTS if "error" in outcomes[name]]
    assert not failed, "\n".join(failed)
    assert {(outcomes[name]["device"], outcomes[name]["precision"]) for name in BUILT_IN} == {("fake", "float16")}


def test_the_host_never_waits_for_the_card_within_a_batch(outcomes):
    assert {name: outcomes[name]["waits"] for name in BUILT_IN + VARIANTS if outcomes[name]["waits"]} == {}
    assert outcomes["stock bert-mean"]["waits"] and outcomes["stock gpt2"]["waits"]


def test_only_padded_batches_of_bidirectional_models_rule_out_flash_attention(outcomes):
    assert {name for name in BUILT_IN if outcomes[name]["masks"]} == {"bert", "bert-mean", "roberta", "sentence"}
    assert outcomes["stock smolvlm-text"]["masks"]


def test_a_tensor_that_is_planted_on_the_cpu_is_caught(outcomes):
    for name in PLANTED:
        error = outcomes[name]["error"].splitlines()[-1]
        assert "cpu" in error and "cuda:0" in error, outcomes[name]
