"""Classifiers that tell human captions from machine ones, their evaluation, and their use. None needs torch."""

from .classifiers.boosting import GradientBoosting
from .classifiers.dnn import DNN
from .classifiers.forest import RandomForest
from .classifiers.kernel_svm import KernelSVM
from .classifiers.logistic import Logistic
from .classifiers.naive_bayes import NaiveBayes
from .classifiers.svm import LinearSVM, PolySVM
from .classifiers.tree import DecisionTree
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
