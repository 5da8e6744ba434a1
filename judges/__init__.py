"""Classifiers that tell human captions from machine ones, their evaluation, and their use. None needs torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._evaluate import evaluate
    from .classifiers._bayes import NaiveBayes
    from .classifiers._fast import NgramLogistic
    from .classifiers._kernel import KernelSVM
    from .classifiers._linear import Logistic
    from .classifiers._neural import DNN
    from .classifiers._ridge import Ridge
    from .classifiers._svm import LinearSVM, PolySVM
    from .classifiers._trees import DecisionTree, GradientBoosting, RandomForest
    from .curating._auditing import audit
    from .curating._result import Audit
    from .evaluation._result import Evaluation
    from .saved._judge import SavedJudge, load
    from .training._train import train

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
    "Audit": ".curating._result",
    "DNN": ".classifiers._neural",
    "DecisionTree": ".classifiers._trees",
    "Evaluation": ".evaluation._result",
    "GradientBoosting": ".classifiers._trees",
    "KernelSVM": ".classifiers._kernel",
    "LinearSVM": ".classifiers._svm",
    "Logistic": ".classifiers._linear",
    "NaiveBayes": ".classifiers._bayes",
    "NgramLogistic": ".classifiers._fast",
    "PolySVM": ".classifiers._svm",
    "RandomForest": ".classifiers._trees",
    "Ridge": ".classifiers._ridge",
    "SavedJudge": ".saved._judge",
    "audit": ".curating._auditing",
    "evaluate": "._evaluate",
    "load": ".saved._judge",
    "train": ".training._train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'judges' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
