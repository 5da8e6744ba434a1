"""The steps by which the shipped judges are built, on made-up writers."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, ndtri

from judges.saved._lengths import LengthCalibration
from tools.shipped import left_out
from tools.shipped.captions import texts_of
from tools.shipped.left_out import FOLDS, Role, calibration, error_state, hard_writer, left_out_scores


def test_only_shippable_captions_lose_their_opening_and_give_a_sentence():
    long = "The image shows a red bus in the rain. It is parked by the kerb."
    rows = pd.DataFrame({"caption": [long, "a cat", long], "use": ["ship", "ship", "measure"], "words": [40, 2, 40]})
    texts = texts_of(rows.assign(label="machine", language="en", set=["a", "b", "c"], draw=0))
    assert sorted(zip(texts["set"], texts["long"], texts["caption"], strict=True)) == [
        ("a", False, "a red bus in the rain."),
        ("a", True, "a red bus in the rain. It is parked by the kerb."),
        ("b", False, "a cat"),
        ("c", True, long),
    ]


def test_no_text_is_scored_by_a_judge_that_saw_its_writer_or_any_text_for_measuring():
    writers = np.array([*(fold.split()[1] for fold in FOLDS), "unnamed", "measured"] * 3)
    texts = pd.DataFrame({"writer": writers, "use": np.where(writers == "measured", "measure", "ship")})

    def scores_of(learned, scored):
        assert learned.any() and not set(writers[learned]) & {*writers[scored], "measured"}
        return np.flatnonzero(scored)[:, None]

    assert left_out_scores(texts, scores_of)[:, 0].tolist() == list(range(len(texts)))


def test_the_calibration_finds_the_true_log_odds_at_each_length_whatever_the_mix():
    """Scores are normal around ±d, where d grows with the length, so that the true log-odds are 2 d times the score."""
    rng, n = np.random.default_rng(0), 20_000
    words, machine = rng.choice([60, 110], n), rng.random(n) < 0.8
    distance, kinds = np.where(words == 60, 0.6, 0.8), np.where(machine, "chat", "human")
    scores = rng.normal(np.where(machine, distance, -distance))[:, None]
    texts = pd.DataFrame({"kind": kinds, "set": kinds, "label": np.where(machine, "machine", "human"), "words": words})
    lines = calibration(texts.assign(long=True, use="ship"), scores, [Role(0, "chat", True, 1)])
    found = LengthCalibration(lines).logits(scores, words)[:, 1]
    assert np.abs(expit(found) - expit(2 * distance * scores[:, 0])).mean() < 0.02


def test_thresholds_follow_the_hard_sets_and_not_the_pooled_rows():
    """One huge easy set would drag a pooled threshold down, and the small sets would all exceed the limit."""
    rng, means, sizes = np.random.default_rng(0), [-9, *np.linspace(-2, 0, 10)], [50_000, *[2000] * 10]
    people = pd.DataFrame({"writer": np.repeat(means, sizes), "log_odds": rng.normal(np.repeat(means, sizes))})
    expected = np.quantile(means, 0.8) + ndtri(0.99)
    assert np.quantile(hard_writer(people, 0.8), 0.99) == pytest.approx(expected, abs=0.15)
    assert people["log_odds"].quantile(0.99) < expected - 0.5


def test_the_record_counts_each_writer_s_flagged_texts_by_length():
    words = np.repeat(left_out.BANDS, 200)
    labels = np.resize(["human", "machine"], len(words))
    log_odds = np.random.default_rng(0).normal(np.where(labels == "human", -1, 1))
    _, record = error_state(pd.DataFrame({"writer": labels, "kind": labels, "label": labels, "words": words}), log_odds)
    [entry] = [e for e in record["left_out"]["writers"] if (e["label"], e["band"]) == ("human", 5)]
    assert entry["n"] == sum(entry["histogram"]) == 100 and entry["flagged"] == (log_odds[-200::2] > 0).sum()
