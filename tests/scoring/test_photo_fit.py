"""The fit of captions to photos, against transformers' own models and processors."""

import json

import numpy as np
import pytest
from PIL import Image

from embedstore import compare_systems
from embedstore.scoring import _photo_fit as photo_fit
from tests.benchmarks.timing import DATA

pytestmark = pytest.mark.slow
CAPTIONS = ["A red Bus, parked.", "two dogs", "zebra", "a quiet bay", "six of them", "it is dark"]


def random_clip(folder):
    import torch
    import transformers

    letters = [*"abcdefghijklmnopqrstuvwxyz,."]
    tokens = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    folder.mkdir()
    (folder / "vocab.json").write_text(json.dumps({token: number for number, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    transformers.CLIPTokenizer.from_pretrained(folder).save_pretrained(folder)
    transformers.CLIPImageProcessor().save_pretrained(folder)
    torch.manual_seed(0)
    tower = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = tower | {"vocab_size": len(tokens), "bos_token_id": len(tokens) - 2, "eos_token_id": len(tokens) - 1}
    config = transformers.CLIPConfig(text_config=text, vision_config=tower, projection_dim=3)
    transformers.CLIPModel(config).save_pretrained(folder)
    model, processor = (
        transformers.CLIPModel.from_pretrained(folder),
        transformers.CLIPProcessor.from_pretrained(folder),
    )

    def cosines(captions, photos):
        with torch.inference_mode():
            output = model(**processor(text=captions, images=photos, padding=True, return_tensors="pt"))
        return (output.text_embeds * output.image_embeds).sum(1).numpy()

    return cosines


def test_only_the_papers_model_gets_its_formula_and_its_name(tmp_path, monkeypatch):
    cosines, model = random_clip(tmp_path / "clip"), str(tmp_path / "clip")
    photos = [Image.new("RGB", (300, 240), tuple(rgb)) for rgb in np.random.default_rng(0).integers(256, size=(6, 3))]
    for number, photo in enumerate(photos):
        photo.save(tmp_path / f"{number}.png")

    def compare():
        captions = dict(enumerate(CAPTIONS))
        return compare_systems(
            {"a": captions, "b": dict.fromkeys(captions, "")}, captions, images=tmp_path, fit_model=model
        )

    other = compare()
    expected = cosines(["a red bus parked", *CAPTIONS[1:], *[""] * 6], photos * 2)
    np.testing.assert_allclose(other.per_image["photo_fit"], expected, atol=1e-4)
    assert "clipscore" not in other.to_json() and "It is not CLIPScore" in str(other)

    monkeypatch.setattr(photo_fit, "CLIPSCORE_MODEL", model)
    prompted = cosines([f"A photo depicts {caption}" for caption in [*CAPTIONS, *[""] * 6]], photos * 2)
    assert prompted.min() < 0 < prompted.max()
    np.testing.assert_allclose(compare().per_image["clipscore"], 2.5 * np.maximum(prompted, 0), atol=1e-4)


@pytest.mark.skipif(not (DATA / "coco").exists(), reason="the real data is absent: set EMBEDSTORE_DATA")
def test_siglip_prefers_a_photos_own_caption():
    own = {139: "a woman stands in a dining room", 285: "a big brown bear on the grass"}
    systems = {"own": own, "swapped": dict(zip(own, reversed(own.values()), strict=True))}
    fits = compare_systems(systems, own, images=DATA / "coco" / "images").per_image["photo_fit"]
    assert fits[:2].min() > fits[2:].max() + 0.05
