"""Model folders with random weights, and a plain float32 reference for `combined-vit`."""

import shutil

import numpy as np
import sentencepiece
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import save_file
from torch.nn import functional

from embedstore.encoders.models._combined_vit import seeded

BERT, RESNET, VIT = "google-bert/bert-base-uncased", "timm/resnet18.a1_in1k", "google/vit-base-patch16-224"
GPT2, SIGLIP, SMOLVLM = "openai-community/gpt2", "google/siglip-base-patch16-224", "HuggingFaceTB/SmolVLM-256M-Instruct"
ROBERTA = "FacebookAI/roberta-base"


def random_bert(folder, seed=0, **changes):
    torch.manual_seed(seed)
    transformers.BertModel(transformers.BertConfig(**changes)).save_pretrained(folder)
    return with_files(folder, BERT, ["tokenizer.json", "tokenizer_config.json"])


def random_resnet(folder):
    torch.manual_seed(0)
    folder.mkdir(exist_ok=True)
    shutil.copyfile(hf_hub_download(RESNET, "config.json"), folder / "config.json")
    save_file(timm.create_model("resnet18", zero_init_last=False).state_dict(), folder / "model.safetensors")
    return folder


def random_vit(folder, **changes):
    torch.manual_seed(0)
    transformers.ViTModel(transformers.ViTConfig(**changes), add_pooling_layer=False).save_pretrained(folder)
    return folder


def cosines(a, b):
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


class PlainCombinedVit(torch.nn.Module):
    """`combined-vit` as the docs define it: transformers' own layers on the whole padded, masked sequence."""

    def __init__(self, model=VIT, size=1024, patches="seeded"):
        super().__init__()
        self.vit = transformers.ViTModel.from_pretrained(model, add_pooling_layer=False).eval()
        self.layers = [module for module in self.vit.modules() if type(module).__name__ == "ViTLayer"]
        self.pieces = sentencepiece.SentencePieceProcessor(hf_hub_download("google-t5/t5-small", "spiece.model"))
        self.size, self.patches = size, patches
        for name, shape, deviation in [
            ("separator", (1, 768), 0.1),
            ("subwords", (32000, 768), 0.1),
            ("text positions", (200, 768), 0.02),
            ("rows", (128, 768), 0.02),
            ("columns", (128, 768), 0.02),
            ("patch in", (32, 3, 3, 3), 27**-0.5),
            ("patch out", (3, 32, 3, 3), 0.25 / 288**0.5),
        ]:
            self.register_buffer(name.replace(" ", "_"), torch.from_numpy(seeded(0, name, shape, deviation)))

    def prepare(self, file, caption):
        image = Image.open(file).convert("RGB").resize((self.size, self.size), Image.Resampling.BILINEAR)
        ids = self.pieces.encode(caption)[:200]
        pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1) / 127.5 - 1
        return pixels, torch.tensor(ids + [0] * (200 - len(ids))), len(ids)

    @torch.inference_mode()
    def forward(self, pixels, ids, counts):
        """The last layer, and which of its positions are real."""
        n, side = len(pixels), self.size // 16
        image = self.vit.embeddings(pixels, interpolate_pos_encoding=True)
        if self.patches == "seeded":
            patches = functional.unfold(pixels / 4, 16, stride=16).transpose(1, 2).reshape(-1, 3, 16, 16)
            hidden = functional.gelu(functional.group_norm(functional.conv2d(patches, self.patch_in, padding=1), 4))
            vectors = (patches + functional.conv2d(hidden, self.patch_out, padding=1)).reshape(n, side, side, 768)
            bins = [int((number + 0.5) / side * 128) for number in range(side)]
            image[:, 1:] = (vectors + self.rows[bins][:, None] + self.columns[bins][None]).flatten(1, 2)
        separator = self.separator.expand(n, 1, 768)
        states = torch.cat([image, separator, self.subwords[ids] + self.text_positions, separator], 1)
        real = torch.ones(states.shape[:2], dtype=torch.bool, device=states.device)
        real[:, -201:-1] = torch.arange(200, device=states.device) < counts[:, None]
        for layer in self.layers:
            states = layer(states, real[:, None, None, :])
        return self.vit.layernorm(states), real

    def one(self, file, caption):
        pixels, ids, count = self.prepare(file, caption)
        states, real = self(*(t[None].to(self.separator.device) for t in (pixels, ids, torch.tensor(count))))
        return states[0].cpu().numpy(), real[0].cpu().numpy()


def with_files(folder, model, names):
    for name in names:
        shutil.copyfile(hf_hub_download(model, name), folder / name)
    return folder


def random_gpt2(folder):
    torch.manual_seed(0)
    config = transformers.GPT2Config(n_embd=32, n_layer=3, n_head=2, initializer_range=0.3)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    return with_files(folder, GPT2, ["tokenizer.json", "tokenizer_config.json"])


def random_siglip(folder):
    torch.manual_seed(0)
    tower = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.SiglipConfig(text_config=tower | {"bos_token_id": 0, "eos_token_id": 1}, vision_config=tower)
    transformers.SiglipModel(config).save_pretrained(folder)
    return with_files(folder, SIGLIP, ["spiece.model", "tokenizer_config.json", "preprocessor_config.json"])


def random_smolvlm(folder):
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(SMOLVLM)
    small = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config.text_config.update(small | {"num_key_value_heads": 1, "head_dim": 16, "initializer_range": 0.2})
    config.vision_config.update(small | {"image_size": 128, "initializer_range": 0.2})
    transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.float32).save_pretrained(folder)
    return with_files(folder, SMOLVLM, ["tokenizer.json", "tokenizer_config.json"])


def random_roberta(folder):
    torch.manual_seed(0)
    small = {"hidden_size": 24, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.RobertaModel(transformers.AutoConfig.from_pretrained(ROBERTA, **small)).save_pretrained(folder)
    return with_files(folder, ROBERTA, ["tokenizer.json", "tokenizer_config.json"])


def sentence_model(folder, transformer, poolings=None, include_prompt=True, **settings):
    """A model that sentence-transformers saved, with every kind of layer. By default it has every pooling too."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    torch.manual_seed(0)
    first = modules.Transformer(str(transformer), max_seq_length=24)
    poolings = poolings or modules.Pooling.POOLING_MODES
    pooling = modules.Pooling(first.get_embedding_dimension(), poolings, include_prompt)
    layers = [
        modules.Dense(pooling.pooling_output_dimension, 20, use_residual=True),
        modules.Dropout(),
        modules.LayerNorm(20),
        modules.Dense(20, 12, bias=False, activation_function=torch.nn.Identity()),
        modules.Normalize(),
    ]
    model = SentenceTransformer(modules=[first, pooling, *layers], device="cpu", **settings)
    model.save(str(folder), create_model_card=False)
    return folder
