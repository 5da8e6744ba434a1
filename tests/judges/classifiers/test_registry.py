import pytest

from embedstore import InputError
from judges import PolySVM
from judges.classifiers._registry import make_judge


def test_options_by_name():
    judge = make_judge("poly-svm:C=0.5,degree=2,max-iter=1e4,class_weight=none")
    assert judge.get_params() == PolySVM(0.5, degree=2, max_iter=10_000, class_weight=None).get_params()
    assert make_judge("dnn", weighted=False).class_weight is None
    assert make_judge("dnn:class_weight=balanced", weighted=False).class_weight == "balanced"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("svm", "no judge 'svm'.*linear-svm"),
        ("linear-svm:c=1", "no option 'c'.*C, "),
        ("linear-svm:C=-1", "C must be a number above 0"),
        ("linear-svm:C=nan", "C must be"),
        ("linear-svm:C=big", "C must be"),
        ("poly-svm:degree=2.5", "whole number"),
        ("poly-svm:gamma=1e200", "overflow"),
        ("dnn:dropout=1", "below 1"),
        ("naive-bayes:class_weight=even", "balanced"),
    ],
)
def test_bad_options(text, message):
    with pytest.raises(InputError, match=message):
        make_judge(text)
