"""Classifiers that tell human captions from machine ones, their evaluation, and their use. None needs torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._evaluate import evaluate
    from .classifiers.bayes import NaiveBayes
    from .classifiers.fast import NgramLogistic
    from .classifiers.kernel import KernelSVM
    from .classifiers.linear import Logistic
    from .classifiers.neural import DNN
    from .classifiers.ridge import Ridge
    from .classifiers.svm import LinearSVM, PolySVM
    from .classifiers.trees import DecisionTree, GradientBoosting, RandomForest
    from .curating.auditing import audit
    from .curating.result import Audit
    from .evaluation.result import Evaluation
    from .saved.judge import SavedJudge, load
    from .saved.training import train

__all__ = [
    "DNN",
    "Audit",
    "DecisionTree",
    "Evaluation",
    "GradientBoosting",
    "KernelSVM",
    "LinearSVM",
    "Logistic",
    "NaiveBayes",
    "NgramLogistic",
    "PolySVM",
    "RandomForest",
    "Ridge",
    "SavedJudge",
    "audit",
    "evaluate",
    "load",
    "train",
]

# Each name is imported on first use, so that a program waits only for the libraries that it needs.
_HOMES = {
    "Audit": ".curating.result",
    "DNN": ".classifiers.neural",
    "DecisionTree": ".classifiers.trees",
    "Evaluation": ".evaluation.result",
    "GradientBoosting": ".classifiers.trees",
    "KernelSVM": ".classifiers.kernel",
    "LinearSVM": ".classifiers.svm",
    "Logistic": ".classifiers.linear",
    "NaiveBayes": ".classifiers.bayes",
    "NgramLogistic": ".classifiers.fast",
    "PolySVM": ".classifiers.svm",
    "RandomForest": ".classifiers.trees",
    "Ridge": ".classifiers.ridge",
    "SavedJudge": ".saved.judge",
    "audit": ".curating.auditing",
    "evaluate": "._evaluate",
    "load": ".saved.judge",
    "train": ".saved.training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'judges' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
