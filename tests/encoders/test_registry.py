"""From a name to a feature."""

import pytest

import embedstore
from embedstore import InputError
from embedstore.encoders import _registry as registry
from tests import models


def test_a_named_join_passes_on_normalise():
    names = [request.spelled() for request in registry.requests(["style-and-fit:normalise=false"])]
    assert [name for name in names if "normalise=false" not in name] == ["siglip-image"]
    with pytest.raises(InputError, match="no option 'layer'"):
        registry.requests(["style:layer=3"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("feature", "message"),
    [
        ("bret", "no feature 'bret' to embed. Choose from: sentencepiece, bert,"),
        ("bert:layer=13", "layer is a whole number from -13 to 12"),
        ("bert:lyer=3", "no option 'lyer'. It has: layer,"),
        ("bert:layer", "write options as"),
        ("bert@10", "is a reduction"),
        ("bert-mean@tokens20", "no token vectors"),
        ("combined-vit:size=100", "multiple of"),
        (f"combined-vit:model={models.BERT}", "not a transformers ViT"),
        (f"resnet18:model={models.BERT}", "Cannot load the model"),
    ],
)
def test_bad_features(pairs, feature, message):
    with pytest.raises(InputError, match=message):
        embedstore.encode(pairs, feature)


@pytest.mark.slow
def test_every_encoder_reads_a_lone_surrogate_as_the_replacement_character():
    names = ["bert", "roberta", "sentence", "gpt2", "smolvlm-text", "siglip-text", "sentencepiece", "surface"]
    for request in registry.requests(names):
        encoder = request.build(True).encoder
        broken, mended = (encoder.tokenise([f"a {half} dog"])[0].ids.tolist() for half in ("\ud83d", "\ufffd"))
        assert broken == mended, request.name
        assert len(encoder.tokenise([])[0]) == 0
