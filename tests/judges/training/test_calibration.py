import numpy as np
import pytest
from scipy.special import expit, softmax

from embedstore import InputError
from judges.saved._decisions import Assessment, DecisionRule, least_rate
from judges.training._calibration import Calibration

CLASSES = ["human", "machine"]


@pytest.mark.parametrize(
    ("distort", "error"), [(lambda s: 0.01 * s + 1000, 0.02), (lambda s: 1e6 * np.sinh(s / 2) + 5e6, 0.05)]
)
def test_calibration_recovers_the_true_probability_at_even_odds(distort, error):
    rng = np.random.default_rng(0)
    codes = (rng.random(20_000) < 0.85) * 1
    log_odds = 2 * rng.normal(2 * codes - 1)  # exact, for unit normals at -1 and 1
    calibration = Calibration.fit(distort(log_odds), codes)
    assert np.abs(calibration.probabilities(distort(log_odds))[:, 1] - expit(log_odds)).mean() < error


def test_calibration_of_many_classes():
    rng = np.random.default_rng(0)
    codes = rng.choice(3, 10_000, p=[0.7, 0.2, 0.1])
    logits = rng.normal(np.eye(3)[codes])  # exact, at even odds
    scores = 30 * (logits + np.array([1, 0, -1]))
    assert np.abs(Calibration.fit(scores, codes).probabilities(scores) - softmax(logits, axis=1)).mean() < 0.02


@pytest.mark.parametrize(("scores", "least", "most"), [([-2, -1, 1, 2], 0.6, 0.9), ([2, 1, -1, -2], 0.5, 0.51)])
def test_few_rows_earn_no_certainty_and_the_order_is_never_reversed(scores, least, most):
    calibration = Calibration.fit(np.array(scores), np.array([0, 0, 1, 1]))
    assert least < calibration.probabilities(np.array([2]))[0, 1] < most


def test_constant_scores_give_even_odds():
    calibration = Calibration.fit(np.zeros(100), np.arange(100) % 2)
    np.testing.assert_allclose(calibration.probabilities(np.zeros(1)), 0.5)


def test_a_prior_follows_bayes_rule():
    rule = DecisionRule(CLASSES, 0.5, [np.zeros(1)], 0.1, None)
    logits = Assessment.of(np.log([[0.2, 0.8], [0.05, 0.95]]))
    np.testing.assert_allclose(rule.probabilities(logits)[:, 1], [0.08 / (0.08 + 0.18), 0.095 / (0.095 + 0.045)])
    assert list(rule.predictions(logits)) == CLASSES


@pytest.mark.parametrize(("n", "rate"), [(60, 0.05), (1000, 0.05), (1000, 0.01)])
def test_the_true_false_positive_rate_is_seldom_over_the_limit_and_not_far_under(n, rate):
    samples = np.sort(np.random.default_rng(0).random((200, n)))
    true_rates = np.array([1 - DecisionRule(CLASSES, 0.5, [sample], None, rate).cuts[0] for sample in samples])
    assert (true_rates > rate).mean() < 0.08 and true_rates.mean() > rate / 4


@pytest.mark.parametrize("n", [2, 59, 298, 7504])
def test_the_least_rate_that_is_offered_is_taken_and_a_lower_one_is_not(n):
    negatives = [np.arange(float(n))]
    assert DecisionRule(CLASSES, 0.5, negatives, None, float(f"{least_rate(n):g}")).cuts[0] == n - 1
    with pytest.raises(InputError, match=f"this judge has {n:,}. Ask for"):
        DecisionRule(CLASSES, 0.5, negatives, None, least_rate(n) * 0.9)


@pytest.mark.parametrize("share", [0, 1, 5, -0.1, float("nan"), "0.1"])
def test_shares_are_checked(share):
    for options in [(share, None), (None, share)]:
        with pytest.raises(InputError, match="above 0 and below 1"):
            DecisionRule(CLASSES, 0.5, [np.zeros(999)], *options)
