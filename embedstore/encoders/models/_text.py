"""``bert``, ``bert-mean`` and ``roberta``, a transformer's states over a caption, and ``sentence``, its embedding.

sentence-transformers runs the last. Its identity is read from the model's JSON files, so that planning a job needs no
weights. ``modules.json`` lists the modules in order: a transformer, a pooling, and any layers on the pooled vector.
"""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from tokenizers import normalizers

from ..._errors import InputError
from ...store._format import Layout
from .._files import WEIGHT_FILES, ModelFiles, digest_of
from .._interface import Feature, Items
from .._options import Options
from .._tokens import CaptionTokenizer
from ._captions import CaptionEncoder, CaptionModel, load_tokenizer, truncating, use_masks_without_waits
from ._transformers import layer_states, load_network, pooled, quiet_transformers, read_config

_BERT = "google-bert/bert-base-uncased"
_POOLINGS = ("none", "mean", "max", "first", "last")
# These architectures number their positions from just after the padding token's id, so the first few are unused.
_POSITIONS_AFTER_PADDING = {
    *("roberta", "roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl", "camembert", "data2vec-text"),
    *("ibert", "longformer", "luke", "mpnet", "xmod"),
}
# Older models have a flag for each pooling, such as `pooling_mode_cls_token`. Several are joined in this order.
_FLAGGED_POOLINGS = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")
# These settings of the transformer change a caption's tokens in ways that `SentenceEncoder` does not follow.
_OTHER_TOKENS = ("processing_kwargs", "processor_kwargs", "tokenizer_args", "tokenizer_name_or_path", "query_expansion")


def token_states(options: Options, normalise: bool, model: str = _BERT, usual_pooling: str | None = None) -> Feature:
    """Without a ``usual_pooling``, the feature is the mean of the states, and has no option for another."""
    pooling = options.choice("pooling", _POOLINGS, usual_pooling) if usual_pooling else "mean"
    files = options.model(model)
    config, most = _config_and_most_tokens(files)
    depth, width = config.num_hidden_layers, config.hidden_size
    # RoBERTa once took a length of 514, and a feature that was stored with it keeps that name and identity.
    length = options.number("length", min(200, most), 3, max(most, (options.continues or {}).get("length", 0)))
    if pooling == "mean" and files.name != model:
        with suppress(InputError):  # without a network, say: the mean needs none of those files
            _warn_of_own_modules(options.feature, files)
    padding = options.choice("padding", ("zeros", "model")) if pooling == "none" else "zeros"
    layout = Layout((width,), "float16", length) if pooling == "none" else Layout((width,), "float32")
    output = {"layer": options.layer(depth), "pooling": pooling}
    identity = {**files.identity, **output, "length": length, "padding": padding}
    encoder = TextEncoder(files, TextModel, min(length, most), padding == "model", normalise=normalise)
    return Feature(encoder, layout, identity, output)


def _warn_of_own_modules(feature: str, files: ModelFiles) -> None:
    """Warn if the model was made for sentence-transformers, and asks for more than the mean of its tokens."""
    asked = [
        f"{' and '.join(_poolings_of(module))} pooling" if module.kind == "Pooling" else f"a {module.kind} layer"
        for module in _read_modules(files)[1:]
    ]
    if asked not in ([], ["mean pooling"]):
        warnings.warn(
            f"'{feature}' is the plain mean of the tokens, but the model asks for {', '.join(asked)}. "
            f"For its own embedding, use the feature 'sentence:model={files.name}'.",
            stacklevel=1,
        )


@dataclass(frozen=True)
class TextEncoder(CaptionEncoder):
    """A transformer over a caption. With ``keep_padding``, it runs on all ``length`` positions."""

    keep_padding: bool

    def lengths(self, items: Items) -> np.ndarray:
        return np.full(len(items), self.length) if self.keep_padding else items.counts


class TextModel(CaptionModel):
    """Any transformers text model. One forward pass gives every layer and pooling that is asked for."""

    def __init__(self, encoder: CaptionEncoder, device: str, precision: str) -> None:
        super().__init__(encoder, device, precision)
        network = load_network(encoder.files, self.dtype)
        use_masks_without_waits(network)
        self.depth = network.config.num_hidden_layers
        self.network = (network.get_encoder() if network.config.is_encoder_decoder else network).to(self.device)

    def outputs(self, features: Sequence[Feature], ids: torch.Tensor, real: torch.Tensor) -> list[torch.Tensor]:
        states = layer_states(self.network, self.depth, features, input_ids=ids, attention_mask=real)
        return [
            pooled(values[:, : ids.shape[1]], feature.output["pooling"], real)
            for values, feature in zip(states, features, strict=True)
        ]


def _config_and_most_tokens(files: ModelFiles) -> tuple[Any, int]:
    """A text model's configuration, and the longest sequence that it has positions for."""
    config = read_config(files)
    with files.loading():
        _ = config.num_hidden_layers, config.hidden_size, config.vocab_size  # only a text model has all three
    most = getattr(config, "max_position_embeddings", 512)
    return config, most - config.pad_token_id - 1 if config.model_type in _POSITIONS_AFTER_PADDING else most


class Module(NamedTuple):
    """One of a model's modules: its class, such as ``Dense``, the folder of its files, and its configuration."""

    kind: str
    folder: Path
    config: dict[str, Any]


def sentence(options: Options, normalise: bool) -> Feature:
    files = options.model("sentence-transformers/all-MiniLM-L6-v2")
    modules, (config, most) = _read_modules(files), _config_and_most_tokens(files)
    if unsupported := _unsupported(files, modules):
        raise InputError(
            f"'{options.feature}': the model needs {unsupported}, which `sentence` does not run. Name another "
            "model, or pass a function that calls sentence-transformers to `register_encoder`."
        )
    general = files.settings("config_sentence_transformers.json") if modules else {}
    transformer = modules[0].config if modules else {}
    is_causal = (config.architectures or [""])[0].endswith("ForCausalLM") and getattr(config, "is_causal", True)
    poolings = _poolings_of(modules[1]) if modules else ["lasttoken" if is_causal else "mean"]

    # A model with relative positions, such as T5, has no limit but the one that it names.
    most = most if hasattr(config, "max_position_embeddings") else 1 << 16
    own_length = transformer.get("max_seq_length") or load_tokenizer(files).model_max_length
    length, prompt = options.number("length", min(own_length, most), 3, most), _prompt(options, general)

    layers = [module for module in modules[2:] if module.kind != "Dropout"]
    widths = [config.hidden_size * len(poolings), *(m.config["out_features"] for m in layers if m.kind == "Dense")]
    width = min(widths[-1], general.get("truncate_dim") or widths[-1])
    identity = {"prompt": prompt, "length": length, "pooling": poolings, "layers": [layer.kind for layer in layers]}
    digest = ""
    if files.local:  # a folder's revision covers only the files at its top
        paths = [Path(files.name, m.folder, name) for m in modules[1:] for name in ("config.json", *WEIGHT_FILES)]
        identity["modules"] = digest = digest_of([path for path in paths if path.is_file()])
    lower = bool(transformer.get("do_lower_case"))
    encoder = SentenceEncoder(files, SentenceModel, length, prompt, lower, digest, normalise=normalise)
    return Feature(encoder, Layout((width,), "float32"), files.identity | identity)


def _read_modules(files: ModelFiles) -> list[Module]:
    """The model's modules, of which a plain transformers model has none."""
    modules = []
    with files.loading():
        for entry in files.settings("modules.json"):
            # A class from anywhere else is the model's custom code, and keeps its full name.
            built_in = entry["type"].startswith("sentence_transformers.")
            kind, folder = entry["type"].rpartition(".")[2] if built_in else entry["type"], Path(entry["path"])
            if folder.is_absolute() or ".." in folder.parts:
                raise ValueError(f"modules.json names the folder {folder}, which is outside the model")
            name = "sentence_bert_config.json" if kind == "Transformer" else "config.json"
            modules.append(Module(kind, folder, files.settings((folder / name).as_posix())))
    return modules


def _poolings_of(module: Module) -> list[str]:
    """The poolings whose results a ``Pooling`` module puts side by side."""
    ends = ("", "_token", "_tokens")
    flagged = [name for name in _FLAGGED_POOLINGS if any(module.config.get(f"pooling_mode_{name}{e}") for e in ends)]
    modes = module.config.get("pooling_mode") or flagged or "mean"
    return [modes] if isinstance(modes, str) else modes


def _prompt(options: Options, general: dict[str, Any]) -> str:
    """The text before each caption: the ``prompt`` option, or the model's prompt of ``prompt-name``, or its default."""
    name, prompts = options.text("prompt-name", ""), general.get("prompts") or {}
    if name and name not in prompts:
        raise InputError(
            f"'{options.feature}': the model has no prompt named '{name}'. It has: "
            f"{', '.join(prompts) or 'none'}. To give the text itself, write prompt=TEXT."
        )
    return options.text("prompt", prompts.get(name or general.get("default_prompt_name")) or "")


def _unsupported(files: ModelFiles, modules: list[Module]) -> str | None:
    """The first thing that the model asks for and that cannot be done here, in words."""
    if not modules:
        has_template = files.optional_file("chat_template.jinja") or load_tokenizer(files).chat_template
        return "a chat template" if has_template else None
    kinds, transformer = [module.kind for module in modules], modules[0].config
    if kinds[:2] != ["Transformer", "Pooling"] or set(kinds[2:]) - {"Dense", "LayerNorm", "Normalize", "Dropout"}:
        return f"the modules {', '.join(kinds)}"
    if modules[0].folder.parts:
        return f"a transformer in the subfolder {modules[0].folder}"
    if "message" in transformer.get("modality_config", {}):
        return "a chat template"
    for module in modules:
        if not (activation := module.config.get("activation_function", "torch.nn.Tanh")).startswith("torch.nn."):
            return f"the custom code {activation}"
    return next((f"the setting {key}" for key in _OTHER_TOKENS if transformer.get(key)), None)


@dataclass(frozen=True)
class SentenceEncoder(CaptionEncoder):
    """A sentence-transformers model, which reads ``prompt`` and a caption, in lower case with ``lower``."""

    prompt: str
    lower: bool
    modules_digest: str

    def new_tokenizer(self, source: Any) -> CaptionTokenizer:
        backend = truncating(source, self.length, source.truncation_side)
        if self.lower:
            backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *filter(None, [backend.normalizer])])
        return CaptionTokenizer(backend, backend.encode(self.prompt).ids or [source.eos_token_id or 0], self.prompt)

    def fetch(self) -> None:
        super().fetch()
        for module in _read_modules(self.files):
            if module.kind in ("Dense", "LayerNorm"):
                self.files.file([(module.folder / name).as_posix() for name in WEIGHT_FILES])


class SentenceModel(CaptionModel):
    """A sentence-transformers model. Everything after its transformer runs in float32."""

    exact_on_cpu = True  # bfloat16 does not keep within 1e-3 of the library's own values

    def __init__(self, encoder: SentenceEncoder, device: str, precision: str) -> None:
        from sentence_transformers import SentenceTransformer  # slow to import, and not needed to plan

        super().__init__(encoder, device, precision, "sentence-transformers")
        encoder.fetch()
        with encoder.files.loading(), quiet_transformers():
            folder, dtype = str(encoder.files.weights().parent), {"dtype": self.dtype}
            model = SentenceTransformer(folder, device="cpu", local_files_only=True, model_kwargs=dtype)
        self.transformer, *layers = model.eval()
        self.network, self.layers = self.transformer.auto_model, torch.nn.Sequential(*layers).float().to(self.device)
        load_network(encoder.files, "auto", type(self.network).__name__)  # the library overlooks missing weights
        use_masks_without_waits(self.network.to(self.device))
        prompt, special = encoder.tokenizer().blank, load_tokenizer(encoder.files).all_special_ids
        skips_prompt = encoder.prompt and not layers[0].include_prompt
        self.prompt_length = len(prompt) - (prompt[-1] in special) if skips_prompt else 0

    def outputs(self, features: Sequence[Feature], ids: torch.Tensor, real: torch.Tensor) -> list[torch.Tensor]:
        states = self.transformer({"input_ids": ids, "attention_mask": real})["token_embeddings"].float()
        # To leave out the prompt, the library looks at the mask's values, which a GPU must wait for and a graph
        # cannot do. So it is masked here, unless the pooling counts positions from the first that is not masked.
        masked = 0 if "weightedmean" in features[0].identity["pooling"] else self.prompt_length
        counted = (real & (torch.arange(ids.shape[1], device=self.device) >= masked)).long()
        inputs = {"token_embeddings": states, "attention_mask": counted, "prompt_length": self.prompt_length - masked}
        vectors = self.layers(inputs)["sentence_embedding"]
        # A model may ask for only the first columns of its vector.
        return [vectors[:, : feature.layout.entry_shape[0]] for feature in features]
