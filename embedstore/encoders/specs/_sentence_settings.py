"""What a sentence-transformers model asks for, read from the JSON files that lie beside its weights.

``modules.json`` lists its modules in order: a transformer, a pooling, and then any layers on the pooled vector.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ._pretrained import ModelFiles

# Older models have a flag for each pooling. Several are joined in this order.
_POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
POOLINGS = tuple(_POOLING_FLAGS)


class Module(NamedTuple):
    """One of a model's modules: its class, such as ``Dense``, the folder of its files, and its configuration."""

    kind: str
    folder: str
    config: dict[str, Any]


@dataclass(frozen=True)
class Settings:
    """A model's ``modules``, of which a plain transformers model has none, and its ``general`` settings."""

    modules: list[Module]
    general: dict[str, Any]

    @property
    def pooling(self) -> dict[str, Any]:
        """The configuration of the pooling module."""
        return next((module.config for module in self.modules if module.kind == "Pooling"), {})

    @property
    def poolings(self) -> tuple[str, ...]:
        """The poolings whose results lie side by side."""
        flagged = [name for name, flag in _POOLING_FLAGS.items() if self.pooling.get(flag)]
        modes = self.pooling.get("pooling_mode") or flagged or "mean"
        return (modes,) if isinstance(modes, str) else tuple(modes)

    @property
    def prompts(self) -> dict[str, str]:
        """The prompts that the model offers, by name."""
        return {name: text or "" for name, text in (self.general.get("prompts") or {}).items()}

    @property
    def default_prompt(self) -> str:
        return self.prompts.get(self.general.get("default_prompt_name") or "", "")

    def beyond_the_mean(self) -> list[str]:
        """What the model asks for besides the mean of its tokens, in words."""
        asked = [f"{' and '.join(self.poolings)} pooling"] if self.poolings != ("mean",) else []
        kinds = dict.fromkeys(module.kind for module in self.modules)
        layers = [kind for kind in kinds if kind not in ("Transformer", "Pooling", "Dropout")]
        asked += ["unit length" if kind == "Normalize" else f"a {kind} layer" for kind in layers]
        return [*asked, "a prompt"] if any(self.prompts.values()) else asked


def read_settings(files: ModelFiles) -> Settings:
    """The model's settings, whose files are downloaded if need be."""
    modules = []
    with files.loading():
        for entry in files.optional_json("modules.json"):
            # A class from anywhere else is the model's custom code, and keeps its full name.
            built_in = entry["type"].startswith("sentence_transformers.")
            kind, folder = entry["type"].rpartition(".")[2] if built_in else entry["type"], entry["path"]
            if Path(folder).is_absolute() or ".." in Path(folder).parts:
                raise ValueError(f"modules.json names the folder {folder}, which is outside the model")
            name = "sentence_bert_config.json" if kind == "Transformer" else "config.json"
            modules.append(Module(kind, folder, files.optional_json(f"{folder}/{name}" if folder else name)))
    return Settings(modules, files.optional_json("config_sentence_transformers.json") if modules else {})
