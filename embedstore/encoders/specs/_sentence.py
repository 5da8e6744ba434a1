"""``sentence``: a caption's embedding as sentence-transformers gives it, though without that library."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..._errors import InputError
from ...store._format import Layout
from .._interface import Feature, Items
from ._options import Options
from ._pretrained import WEIGHT_FILES, ModelFiles, TorchEncoder, digest_of, load_tokenizer, token_ids
from ._sentence_settings import POOLINGS, Module, Settings, read_settings
from ._text import most_tokens, text_config

_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_LAYERS = ("Dense", "LayerNorm", "Normalize", "Dropout")
# The transformer module's settings that are followed here, or that do not bear on a caption's values.
_TRANSFORMER_SETTINGS = {
    *("max_seq_length", "do_lower_case", "transformer_task", "modality_config", "module_output_name"),
    *("unpad_inputs", "query_length", "document_length"),
}


def sentence(options: Options, normalise: bool) -> Feature:
    files = options.model(_MINILM)
    settings = read_settings(files)
    if unsupported := _unsupported(files, settings):
        raise InputError(
            f"'{options.feature}': the model needs {unsupported}, which `sentence` does not run. Name another "
            "model, or pass a function that calls sentence-transformers to `register_encoder`."
        )
    config = text_config(files)
    transformer = settings.modules[0].config if settings.modules else {}
    poolings = settings.poolings
    if not settings.modules and (config.architectures or [""])[0].endswith("ForCausalLM"):
        poolings = ("lasttoken",) if getattr(config, "is_causal", True) else poolings

    own_length = transformer.get("max_seq_length") or load_tokenizer(files).model_max_length
    # A model with relative positions, such as T5, has no limit but the one that it names.
    most = most_tokens(config) if hasattr(config, "max_position_embeddings") else 1 << 16
    length = options.number("length", min(own_length, most), 3, most)

    layers = [module for module in settings.modules[2:] if module.kind != "Dropout"]
    widths = [config.hidden_size * len(poolings), *(m.config["out_features"] for m in layers if m.kind == "Dense")]
    width = min(widths[-1], settings.general.get("truncate_dim") or widths[-1])
    encoder = SentenceEncoder(
        files,
        prompt=_prompt(options, settings),
        pools_prompt=settings.pooling.get("include_prompt", True),
        lower=bool(transformer.get("do_lower_case")),
        length=length,
        poolings=poolings,
        layers=layers,
        layers_digest=digest_of(_module_files(files, settings.modules[1:])) if files.local else "",
        normalise=normalise,
    )
    identity = {
        **files.identity,
        "prompt": encoder.prompt,
        "length": length,
        "pooling": list(poolings),
        "layers": [module.kind for module in layers],
    }
    if files.local:  # a folder's revision covers only the files at its top
        identity["modules"] = encoder.layers_digest
    return Feature(encoder, Layout((width,), "float32"), identity)


def _prompt(options: Options, settings: Settings) -> str:
    """The text before each caption: the ``prompt`` option, or the model's prompt of ``prompt-name``, or its default."""
    name = options.text("prompt-name", "")
    if name and name not in settings.prompts:
        raise InputError(
            f"'{options.feature}': the model has no prompt named '{name}'. It has: "
            f"{', '.join(settings.prompts) or 'none'}. To give the text itself, write prompt=TEXT."
        )
    return options.text("prompt", settings.prompts[name] if name else settings.default_prompt)


def _unsupported(files: ModelFiles, settings: Settings) -> str | None:
    """The first thing that the model asks for and that cannot be done here, in words."""
    if not settings.modules:
        return "a chat template" if _has_chat_template(files) else None
    kinds, transformer = [module.kind for module in settings.modules], settings.modules[0]
    if kinds[:2] != ["Transformer", "Pooling"] or set(kinds[2:]) - set(_LAYERS):
        return f"the modules {', '.join(kinds)}"
    if transformer.folder:
        return f"a transformer in the subfolder {transformer.folder}"
    if "message" in transformer.config.get("modality_config", {}):
        return "a chat template"
    if (task := transformer.config.get("transformer_task", "feature-extraction")) != "feature-extraction":
        return f"the task {task}"
    if unknown := [key for key, value in transformer.config.items() if value and key not in _TRANSFORMER_SETTINGS]:
        return f"the setting {unknown[0]}"
    if unknown := [pooling for pooling in settings.poolings if pooling not in POOLINGS]:
        return f"{unknown[0]} pooling"
    for kind, _, config in settings.modules[2:]:
        if {config.get("module_input_name"), config.get("module_output_name")} - {None, "sentence_embedding"}:
            return f"a {kind} layer on something other than the sentence's embedding"
        if not (activation := config.get("activation_function", "torch.nn.Tanh")).startswith("torch.nn."):
            return f"the custom code {activation}"
    return None


def _has_chat_template(files: ModelFiles) -> bool:
    return bool(files.optional_file("chat_template.jinja") or load_tokenizer(files).chat_template)


def _module_files(files: ModelFiles, modules: list[Module]) -> list[Path]:
    names = [f"{module.folder}/{name}" for module in modules for name in ("config.json", *WEIGHT_FILES)]
    return [file for name in names if (file := files.optional_file(name))]


@dataclass(frozen=True)
class SentenceEncoder(TorchEncoder):
    """A transformer over ``prompt`` and a caption, then its ``poolings`` side by side, then its ``layers``."""

    prompt: str
    pools_prompt: bool
    lower: bool
    length: int
    poolings: tuple[str, ...]
    layers: list[Module] = field(hash=False)
    layers_digest: str
    normalise: bool = False
    pads = True
    model_class = "sentence:SentenceModel"

    def tokenise(self, captions: list[str]) -> tuple[Items, np.ndarray]:
        tokenizer, texts = load_tokenizer(self.files), [self.prompt + caption for caption in captions]
        tokens, cut = token_ids(self.files, texts, self.length, True, tokenizer.truncation_side, self.lower)
        # Some tokenizers add no special tokens, and a blank caption must still have a token.
        blank = [tokenizer.eos_token_id or 0]
        return Items.of([ids or blank for ids in tokens]), cut

    def unpooled_tokens(self) -> int:
        """How many of a row's first tokens the pooling leaves out, as being the prompt's."""
        if self.pools_prompt or not self.prompt:
            return 0
        ids = self.tokenise([""])[0].ids
        return len(ids) - int(ids[-1] in load_tokenizer(self.files).all_special_ids)

    def layer_weights(self, layer: Module) -> Path:
        """The file of one layer's weights, downloaded if need be."""
        return self.files.file([f"{layer.folder}/{name}" for name in WEIGHT_FILES])

    def fetch(self) -> None:
        super().fetch()
        for layer in self.layers:
            if layer.kind != "Normalize":
                self.layer_weights(layer)
