"""Classifiers that tell human captions from machine ones, and their evaluation. None needs torch."""

from .classifiers.dnn import DNN
from .classifiers.naive_bayes import NaiveBayes
from .classifiers.svm import LinearSVM, PolySVM
from .evaluation.result import Evaluation
from .evaluation.run import evaluate

__all__ = ["DNN", "Evaluation", "LinearSVM", "NaiveBayes", "PolySVM", "evaluate"]
