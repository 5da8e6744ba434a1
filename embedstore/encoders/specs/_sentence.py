"""``sentence``: a caption's embedding by sentence-transformers.

Its identity is read from the model's JSON files, so that planning a job needs no weights. ``modules.json`` lists the
modules in order: a transformer, a pooling, and then any layers on the pooled vector.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..._errors import InputError
from ...store._format import Layout
from .._interface import Feature
from ._options import Options
from ._pretrained import WEIGHT_FILES, CaptionEncoder, ModelFiles, digest_of, load_tokenizer, most_tokens, text_config
from ._tokens import CaptionTokenizer, truncating

# Older models have a flag for each pooling. Several are joined in this order.
_POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
# These settings of the transformer change a caption's tokens in ways that `SentenceEncoder` does not follow.
_OTHER_TOKENS = ("processing_kwargs", "processor_kwargs", "tokenizer_args", "tokenizer_name_or_path", "query_expansion")


class Module(NamedTuple):
    """One of a model's modules: its class, such as ``Dense``, the folder of its files, and its configuration."""

    kind: str
    folder: Path
    config: dict[str, Any]


def sentence(options: Options, normalise: bool) -> Feature:
    files = options.model("sentence-transformers/all-MiniLM-L6-v2")
    modules, config = read_modules(files), text_config(files)
    if unsupported := _unsupported(files, modules):
        raise InputError(
            f"'{options.feature}': the model needs {unsupported}, which `sentence` does not run. Name another "
            "model, or pass a function that calls sentence-transformers to `register_encoder`."
        )
    general = files.optional_json("config_sentence_transformers.json") if modules else {}
    transformer = modules[0].config if modules else {}
    is_causal = (config.architectures or [""])[0].endswith("ForCausalLM") and getattr(config, "is_causal", True)
    poolings = poolings_of(modules[1]) if modules else ["lasttoken" if is_causal else "mean"]

    # A model with relative positions, such as T5, has no limit but the one that it names.
    most = most_tokens(config) if hasattr(config, "max_position_embeddings") else 1 << 16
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
    encoder = SentenceEncoder(files, "sentence:SentenceModel", length, normalise, prompt, lower, digest)
    return Feature(encoder, Layout((width,), "float32"), files.identity | identity)


def read_modules(files: ModelFiles) -> list[Module]:
    """The model's modules, of which a plain transformers model has none."""
    modules = []
    with files.loading():
        for entry in files.optional_json("modules.json"):
            # A class from anywhere else is the model's custom code, and keeps its full name.
            built_in = entry["type"].startswith("sentence_transformers.")
            kind, folder = entry["type"].rpartition(".")[2] if built_in else entry["type"], Path(entry["path"])
            if folder.is_absolute() or ".." in folder.parts:
                raise ValueError(f"modules.json names the folder {folder}, which is outside the model")
            name = "sentence_bert_config.json" if kind == "Transformer" else "config.json"
            modules.append(Module(kind, folder, files.optional_json((folder / name).as_posix())))
    return modules


def poolings_of(module: Module) -> list[str]:
    """The poolings whose results a ``Pooling`` module puts side by side."""
    flagged = [name for name, flag in _POOLING_FLAGS.items() if module.config.get(flag)]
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
        from tokenizers import normalizers

        backend = truncating(source, self.length, source.truncation_side)
        if self.lower:
            backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *filter(None, [backend.normalizer])])
        return CaptionTokenizer(backend, backend.encode(self.prompt).ids or [source.eos_token_id or 0], self.prompt)

    def fetch(self) -> None:
        super().fetch()
        for module in read_modules(self.files):
            if module.kind in ("Dense", "LayerNorm"):
                self.files.file([(module.folder / name).as_posix() for name in WEIGHT_FILES])
