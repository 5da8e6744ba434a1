"""The estimate of the share, on mixtures whose true share is known."""

from itertools import cycle

import numpy as np
import pytest
from scipy.stats import binomtest, norm

import judges
from judges.curating._shares import BANDS, EDGES, ReferenceErrors, Share, WriterErrors
from tests.benchmarks.audit import SHAPE, SHARES, mixed, with_writers_left_out

TRAINING = judges.load("fast").training


def writer(mean, spread=1.0, band=1):
    """The probabilities (bands, bins) of a writer whose log-odds are normal."""
    cells = np.zeros(SHAPE)
    cells[band] = np.diff([0, *norm.cdf(EDGES, mean, spread), 1])
    return cells


@pytest.mark.parametrize("name", ["fast", "shipped"])
def test_the_shipped_judges_record_their_errors_in_the_audit_s_bins(name):
    record = judges.load(name).training["left_out"]
    assert record["bands"] == list(BANDS) and record["edges"] == EDGES.tolist()


@pytest.mark.slow
@pytest.mark.parametrize(("bands", "widest", "furthest"), [([4, 5], 0.25, 0.08), ([1, 2], 0.9, 0.25)])
def test_intervals_hold_the_truth_for_writers_that_neither_the_judge_nor_the_audit_knows(bands, widest, furthest):
    writers = TRAINING["left_out"]["writers"]
    # No interval covers a machine whose long captions mostly pass for people's.
    seen = [each for each in writers if each["label"] == "human" or each["band"] < 4 or each["flagged"] > each["n"] / 2]
    truth, value, low, high = np.transpose(list(with_writers_left_out({"left_out": {"writers": seen}}, bands)))
    assert len(truth) > 50 and np.mean((low <= truth) & (truth <= high)) >= 0.9
    assert np.mean(high - low) < widest and np.mean(np.abs(value - truth)) < furthest


@pytest.mark.parametrize("truth", [0.02, 0.05, 0.1])
def test_a_few_machines_are_found_among_people_who_are_never_flagged(truth):
    counts = mixed(writer(-5, band=4), writer(5, 1.5, band=4), truth, 5000, np.random.default_rng(0))
    share = WriterErrors(TRAINING).estimate(counts)
    assert share.low <= truth <= share.high and share.value == pytest.approx(truth, abs=0.02)


def test_a_hundred_captions_do_not_prove_that_there_is_no_machine():
    counts = mixed(writer(-8, band=4), writer(5, band=4), 0, 100, np.random.default_rng(0))
    share = WriterErrors(TRAINING).estimate(counts)
    assert share.low == 0 and share.high > 0.01


@pytest.mark.parametrize("n", [100, 5000])
def test_a_reference_gives_intervals_that_hold_with_a_weak_judge(n):
    rng, human, machine, found = np.random.default_rng(0), writer(0.5), writer(1.2), []
    for _, truth in zip(range(350), cycle(SHARES)):
        reference = np.array([mixed(human, machine, label, 500, rng) for label in (0, 1)])
        share = ReferenceErrors(reference, WriterErrors(TRAINING)).estimate(mixed(human, machine, truth, n, rng))
        found.append((share.low <= truth <= share.high, share.high - share.low))
    held, widths = np.transpose(found)
    assert 0.93 < held.mean() < 1 and (n == 100 or widths.max() < 0.5)


def test_a_reference_is_weighted_to_the_data_s_lengths_and_doubted_if_it_cannot_explain_them():
    rng, (short_human, long_human), (short_machine, long_machine) = (
        np.random.default_rng(0),
        (writer(-0.3), writer(-4, 2, band=5)),
        (writer(0.5), writer(4, 2, band=5)),
    )
    both = [(short_human + long_human) / 2, (short_machine + long_machine) / 2]
    errors = ReferenceErrors(np.array([mixed(*both, label, 4000, rng) for label in (0, 1)]), WriterErrors(TRAINING))
    mostly_long = mixed(
        0.95 * long_human + 0.05 * short_human, 0.95 * long_machine + 0.05 * short_machine, 0.2, 9000, rng
    )
    assert errors.estimate(mostly_long).value == pytest.approx(0.2, abs=0.02)
    assert len(errors.notes(mostly_long)) == 1

    other_machines = mixed(long_human, writer(1, 2, band=5), 1, 9000, rng)
    assert "No mixture" in errors.notes(other_machines)[-1] and errors.estimate(other_machines).high > 0.95


def test_with_a_perfect_judge_a_sample_s_interval_is_wilson_s():
    for count in (0, 7, 50):
        widened = Share(*[count / 50] * 3).widened(0, 50, 1e-9)
        assert widened[1:] == pytest.approx(tuple(binomtest(count, 50).proportion_ci(method="wilson")), abs=1e-6)
