"""Classifiers that tell human captions from machine ones, their evaluation, and their use. None needs torch."""

from .classifiers.bayes import NaiveBayes
from .classifiers.kernel import KernelSVM
from .classifiers.linear import Logistic
from .classifiers.neural import DNN
from .classifiers.svm import LinearSVM, PolySVM
from .classifiers.trees import DecisionTree, GradientBoosting, RandomForest
from .evaluation.result import Evaluation
from .evaluation.run import evaluate
from .saved.judge import SavedJudge, load
from .saved.training import train

__all__ = [
    "DNN",
    "DecisionTree",
    "Evaluation",
    "GradientBoosting",
    "KernelSVM",
    "LinearSVM",
    "Logistic",
    "NaiveBayes",
    "PolySVM",
    "RandomForest",
    "SavedJudge",
    "evaluate",
    "load",
    "train",
]
