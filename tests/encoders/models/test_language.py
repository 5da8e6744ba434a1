"""Pooled states and likelihoods, against plain transformers run on one caption at a time."""

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image
from scipy.special import log_softmax
from scipy.stats import entropy

import embedstore
from embedstore import InputError
from embedstore.encoders.models import _device as device
from embedstore.encoders.models import _language as language
from embedstore.encoders.models._language import LIKELIHOOD, REQUEST
from tests import models

pytestmark = pytest.mark.slow

POOLS = {"mean": lambda s: s.mean(0), "max": lambda s: s.max(0), "first": lambda s: s[0], "last": lambda s: s[-1]}


def plain_summaries(logits, ids):
    """`logits[i]` predicts `ids[i]`, and the last id is the full stop."""
    everything = log_softmax(np.asarray(logits, np.float64), axis=1)
    own = everything[np.arange(len(ids)), ids]
    entropies = entropy(np.exp(everything), axis=1)
    variances = (np.exp(everything) * (everything + entropies[:, None]) ** 2).sum(1)[:-1]
    ranks = np.array([list(np.argsort(-row)).index(token) for row, token in zip(everything, ids, strict=True)])[:-1]
    logs, spread = own[:-1], entropies[:-1]
    return [
        *(logs.mean(), logs.std(), logs.min(), logs.max(), logs[0], logs[-1], logs.sum()),
        *(spread.mean(), spread.std(), np.log(ranks + 1).mean()),
        *((ranks == 0).mean(), (ranks < 10).mean(), (ranks >= 100).mean()),
        (logs.sum() + spread.sum()) / np.sqrt(variances.sum()),
        (logs - everything.max(1)[:-1]).mean(),
        *(own[-1], entropies[-1], np.log(len(logs))),
    ]


@pytest.mark.parametrize("layer", [0, 1, 2])
def test_poolings_and_layers(pairs, small_bert, layer):
    names = {pool: f"bert:model={small_bert},layer={layer},pooling={pool}" for pool in POOLS}
    found = embedstore.encode(pairs, names.values(), precision="float32")
    model, tokenizer = (c.from_pretrained(small_bert) for c in (transformers.AutoModel, transformers.AutoTokenizer))
    for row, caption in enumerate(pairs.caption):
        states = model(**tokenizer(caption, return_tensors="pt"), output_hidden_states=True).hidden_states[layer]
        for pool, name in names.items():
            np.testing.assert_allclose(found[name][row], POOLS[pool](states[0].detach().numpy()), atol=1e-5)


def test_a_causal_model(pairs, tmp_path):
    folder = models.random_gpt2(tmp_path)
    names = [f"gpt2:model={folder}", f"gpt2:model={folder},layer=3,pooling=last", f"gpt2-logprob:model={folder}"]
    mean, last, likelihood = embedstore.encode(pairs, names, precision="float32").values()
    model, tokenizer = (
        transformers.GPT2LMHeadModel.from_pretrained(folder),
        transformers.AutoTokenizer.from_pretrained(folder),
    )
    assert likelihood.shape == (6, len(LIKELIHOOD))
    for row, caption in enumerate(pairs.caption):
        ids = tokenizer.encode(caption or ".") + tokenizer.encode(".")
        with torch.inference_mode():
            result = model(torch.tensor([[tokenizer.bos_token_id, *ids[:-1]]]), output_hidden_states=True)
        np.testing.assert_allclose(mean[row], result.hidden_states[2][0, 1:].mean(0), atol=1e-4)
        np.testing.assert_allclose(last[row], result.hidden_states[3][0, -1], atol=1e-4)
        np.testing.assert_allclose(likelihood[row], plain_summaries(result.logits[0], ids), atol=2e-3)


def test_a_model_that_rescales_its_logits(pairs, tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.GraniteConfig(vocab_size=50257, logits_scaling=8, initializer_range=1.0, **sizes)
    (model := transformers.GraniteForCausalLM(config)).save_pretrained(tmp_path)
    models.with_files(tmp_path, models.GPT2, ["tokenizer.json", "tokenizer_config.json"])
    [found] = embedstore.encode(pairs[:1], f"gpt2-logprob:model={tmp_path}", precision="float32").values()
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    ids = tokenizer.encode(pairs.caption[0]) + tokenizer.encode(".")
    with torch.inference_mode():
        logits = model(torch.tensor([[0, *ids[:-1]]])).logits[0]  # this tokenizer names no first token
    np.testing.assert_allclose(found[0], plain_summaries(logits, ids), atol=5e-3)


def test_a_model_that_sees_ahead_gives_no_likelihood(pairs, small_bert):
    with pytest.raises(InputError, match="not a causal language model"):
        embedstore.encode(pairs, f"gpt2-logprob:model={small_bert}")


def chat_reference(model, processor, caption, file):
    content = [{"type": "image"}] * bool(file) + [{"type": "text", "text": REQUEST}]
    prompt = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    inputs = processor(text=f"{prompt} {caption}.", images=[Image.open(file)] if file else None, return_tensors="pt")
    count = len(processor.tokenizer.encode(f" {caption}."))
    with torch.inference_mode():
        result = model(**inputs, output_hidden_states=True)
    layers = [states[0, -count:-1].mean(0).numpy() for states in result.hidden_states]
    return layers, plain_summaries(result.logits[0, -count - 1 : -1], inputs["input_ids"][0, -count:].numpy())


def test_smolvlm_with_its_real_weights(pairs):
    names = ["smolvlm-text", "smolvlm-text:layer=20", "smolvlm-text-logprob"]
    found = embedstore.encode(pairs[:2].assign(caption=["a dog", "a red bus on a street"]), names, precision="float32")
    model = transformers.AutoModelForImageTextToText.from_pretrained(models.SMOLVLM, dtype=torch.float32)
    layers, likelihood = chat_reference(
        model, transformers.AutoProcessor.from_pretrained(models.SMOLVLM), "a dog", None
    )
    for name, expected in zip(names, [layers[15], layers[20], likelihood], strict=True):
        np.testing.assert_allclose(found[name][0], expected, atol=2e-3)


def test_each_caption_is_read_after_its_own_photo(tmp_path, monkeypatch):
    folder = models.random_smolvlm(tmp_path)
    files = [str(tmp_path / f"{colour}.png") for colour in ("red", "navy", "white")]
    for file, colour in zip(files, ("red", "navy", "white"), strict=True):
        Image.new("RGB", (64, 64), colour).save(file)
    captions = ["a dog", "two people walk along a beach", "a cat on a mat"]
    table = pd.DataFrame([(file, caption) for caption in captions for file in files], columns=["image", "caption"])
    monkeypatch.setattr(device, "BATCH_TOKENS", {"cpu": 300})  # four rows, so photos span batches
    names = [f"smolvlm:model={folder}", f"smolvlm-logprob:model={folder}"]
    states, likelihoods = embedstore.encode(table, names, precision="float32").values()

    model = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    settings = {"do_image_splitting": False, "max_image_size": {"longest_edge": 128}, "size": {"longest_edge": 128}}
    processor = transformers.AutoProcessor.from_pretrained(models.SMOLVLM, image_seq_len=4, **settings)
    assert np.abs(states[0] - states[1]).max() > 0.05
    for row, (file, caption) in enumerate(table.itertuples(index=False)):
        layers, likelihood = chat_reference(model, processor, caption, file)
        np.testing.assert_allclose(states[row], layers[1], atol=1e-3)
        np.testing.assert_allclose(likelihoods[row], likelihood, atol=5e-3)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_likelihoods_are_accurate_in_half_precision(pairs, precision):
    exact, half = (
        embedstore.encode(pairs, "gpt2-logprob", device="cpu", precision=name)["gpt2-logprob"]
        for name in ("float32", precision)
    )
    columns = [number for number, name in enumerate(LIKELIHOOD) if "log-probability" in name and "total" not in name]
    np.testing.assert_allclose(half[:, columns], exact[:, columns], atol=0.02)


def test_states_and_likelihood_share_a_pass_whose_logits_are_bounded(pairs, tmp_path, monkeypatch):
    names = [f"{kind}:model={models.random_gpt2(tmp_path)}" for kind in ("gpt2", "gpt2-logprob")]
    expected = embedstore.encode(pairs, names, precision="float32")
    loads, made, load = [], [], language.CausalModel.load

    def watched(model, kind):
        network = load(model, kind)
        loads.append(kind)
        head = model.head
        model.head = lambda states: made.append(len(states)) or head(states)
        return network

    monkeypatch.setattr(language.CausalModel, "load", watched)
    monkeypatch.setattr(language, "LOGITS_AT_ONCE", 3 * 50257)
    for name, values in embedstore.encode(pairs, names, precision="float32").items():
        np.testing.assert_allclose(values, expected[name], atol=1e-3)
    assert (len(loads), max(made)) == (1, 3)
