"""Judges by name, as the command line spells them."""

import contextlib

from embedstore import InputError
from embedstore._names import parse_options

from ._base import Estimator, Judge
from ._bayes import NaiveBayes
from ._fast import NgramLogistic
from ._kernel import KernelSVM
from ._linear import Logistic
from ._neural import DNN
from ._ridge import Ridge
from ._svm import LinearSVM, PolySVM
from ._trees import DecisionTree, GradientBoosting, RandomForest

JUDGES: dict[str, type[Judge]] = {
    "kernel-svm": KernelSVM,
    "logistic": Logistic,
    "linear-svm": LinearSVM,
    "poly-svm": PolySVM,
    "naive-bayes": NaiveBayes,
    "dnn": DNN,
    "tree": DecisionTree,
    "forest": RandomForest,
    "boosting": GradientBoosting,
    "fast": NgramLogistic,
}
ESTIMATORS: dict[str, type[Estimator]] = {**JUDGES, "ridge": Ridge}  # the classifiers, and the judge of a number
RUN_SETTINGS = ("memory", "random_state")  # set by the `memory` and `seed` of a run


def make_judge(text: str, weighted: bool = True) -> Estimator:
    """The judge that ``text`` names, such as ``"linear-svm:C=10"``, with its options checked."""
    name, written = parse_options(text)
    if name not in ESTIMATORS:
        raise InputError(f"There is no judge '{name}'. Choose from: {', '.join(ESTIMATORS)}.")
    judge = ESTIMATORS[name]() if weighted or name not in JUDGES else JUDGES[name](class_weight=None)
    known = [option for option in judge.get_params() if option not in RUN_SETTINGS]
    for key, value in written.items():
        if key.replace("-", "_") not in known:
            raise InputError(f"{name} has no option '{key}'. Its options are: {', '.join(known)}.")
        judge.set_params(**{key.replace("-", "_"): _value(value)})
    try:
        judge.check_options()
    except InputError as error:
        raise InputError(f"'{text}': {error}") from None
    return judge


def judge_name(judge: Estimator) -> str:
    """The name under which a judge's class is registered."""
    return next(name for name, kind in ESTIMATORS.items() if type(judge) is kind)


def _value(text: str) -> float | str | None:
    """The number, None or text that an option's value spells."""
    with contextlib.suppress(ValueError):
        number = float(text)
        return int(number) if number.is_integer() and abs(number) < 2**53 else number
    return None if text.lower() == "none" else text
