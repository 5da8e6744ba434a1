"""`sentence` against sentence-transformers itself."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer

import embedstore
import judges
from embedstore import InputError
from tests import fakes, models

pytestmark = pytest.mark.slow

E5 = "intfloat/e5-small-v2"
CAPTIONS = ["A Dog, running!", "a dog running", "", "  Zwei M\u00e4nner \U0001f436 ", "Two people walk. " * 150]
TABLE = pd.DataFrame({"caption": CAPTIONS})
PROMPTS = {"query": "Given a photo, find: ", "document": "Passage: "}


def check(folder, options="", **arguments):
    name = f"sentence:model={folder}{options}"
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*too long")
        found = embedstore.encode(TABLE, name, device="cpu")[name]
    expected = SentenceTransformer(str(folder), device="cpu").encode(CAPTIONS, **arguments)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.fixture
def model(tmp_path, small_bert):
    return models.sentence_model(tmp_path / "model", small_bert, prompts=PROMPTS, default_prompt_name="document")


def test_real_models():
    check("sentence-transformers/all-MiniLM-L6-v2")
    check(E5, ",prompt=query: ", prompt="query: ")


def test_every_pooling_layer_and_way_to_choose_a_prompt(model):
    check(model)
    check(model, ",prompt-name=query", prompt_name="query")
    check(model, ",prompt=", prompt="")
    with pytest.raises(InputError, match=r"no prompt named 'q'\. It has: "):
        embedstore.encode(TABLE, f"sentence:model={model},prompt-name=q")


def test_a_prompt_that_is_not_pooled_and_a_shortened_vector(tmp_path, small_bert):
    folder = models.sentence_model(tmp_path, small_bert, include_prompt=False, truncate_dim=8)
    check(folder, ",prompt=Find the photo: ", prompt="Find the photo: ")


def test_the_settings_of_older_models(tmp_path):
    folder = models.sentence_model(tmp_path / "model", models.random_roberta(tmp_path), ("cls", "mean"))
    flags = {"word_embedding_dimension": 24, "pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}
    (folder / "1_Pooling/config.json").write_text(json.dumps(flags))
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 9, "do_lower_case": True}))
    check(folder)


def test_a_t5_encoder_and_a_model_without_settings(tmp_path, small_bert):
    torch.manual_seed(0)
    config = transformers.T5Config(d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    transformers.T5EncoderModel(config).save_pretrained(tmp_path)
    models.with_files(tmp_path, "google-t5/t5-small", ["tokenizer.json", "tokenizer_config.json"])
    check(models.sentence_model(tmp_path / "model", tmp_path))
    check(small_bert)


def test_a_saved_judge_remembers_the_prompt(tmp_path, model):
    table, name = fakes.table(60), f"sentence:model={model},prompt=C++, or not: +surface"
    store = embedstore.embed(table, tmp_path / "s.zarr", name, device="cpu", progress=False)
    judges.train(store.path, feature=name, judge="logistic").save(tmp_path / "j.judge")
    judge = judges.load(tmp_path / "j.judge")
    with pytest.warns(UserWarning, match="too long"):  # the prompt takes most of this small model's length
        np.testing.assert_allclose(judge.predict_proba(list(table.caption)), judge.predict_proba(store), atol=1e-4)


def test_a_folders_layers_are_part_of_its_identity(tmp_path, model):
    embedstore.embed(TABLE, tmp_path / "s.zarr", f"sentence:model={model}", progress=False)
    edit(model / "2_Dense/config.json", activation_function="torch.nn.modules.activation.ReLU")
    with pytest.raises(InputError, match="modules"):
        embedstore.embed(TABLE, tmp_path / "s.zarr", f"sentence:model={model}")


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("2_Dense/config.json", {"activation_function": "mine.Swish"}, "the custom code mine.Swish"),
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "median"),
        ("sentence_bert_config.json", {"processing_kwargs": {"text": {"max_length": 5}}}, "processing_kwargs"),
    ],
)
def test_what_cannot_be_followed_is_refused(model, file, changes, message):
    edit(model / file, **changes)
    with pytest.raises(InputError, match=message):
        embedstore.encode(TABLE[:1], f"sentence:model={model}")


def test_bert_mean_keeps_its_values_and_says_what_the_model_asks_for(tmp_path, small_bert):
    folder = models.sentence_model(tmp_path / "model", small_bert, "cls")
    with pytest.warns(UserWarning, match=r"asks for cls pooling, a Dense layer.*Normalize.*'sentence:model="):
        [found] = embedstore.encode(TABLE[:2], f"bert-mean:model={folder}").values()
    [plain] = embedstore.encode(TABLE[:2], f"bert-mean:model={small_bert}").values()
    np.testing.assert_array_equal(found, plain)
