"""The steps by which the shipped judges are built, on made-up writers."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from judges.saved._lengths import LengthCalibration
from tools.shipped.captions import training_texts
from tools.shipped.left_out import FOLDS, calibrated_state, left_out_scores


def test_only_shippable_rows_are_cut_into_texts_and_first_sentences_lose_their_opening():
    long = "The image shows a red bus in the rain. It is parked by the kerb."
    rows = pd.DataFrame({"caption": [long, "a cat", long], "use": ["ship", "ship", "measure"], "words": [40, 2, 40]})
    texts = training_texts(rows.assign(kind="chat", writer=["a", "b", "c"], draw=1))
    assert dict(zip(texts["form"], texts["caption"], strict=True)) == {
        "long": long,
        "short": "a cat",
        "first": "a red bus in the rain.",
        "later": "It is parked by the kerb.",
    }
    assert set(texts["writer"]) == {"a", "b"}


def test_each_writer_is_left_out_whole_and_once():
    texts, masks = pd.DataFrame({"writer": [*(fold[1] for fold in FOLDS), "unnamed"] * 3}), []

    def scores_without(left_out):
        masks.append(left_out)
        return np.full((left_out.sum(), 2), len(masks))

    assert left_out_scores(texts, scores_without)[:, 0].tolist() == [1, 2, 3, 4, 4] * 3
    assert (np.sum(masks, axis=0) == 1).all()


def test_the_calibration_finds_the_true_log_odds_at_each_length_whatever_the_mix():
    """Scores are normal around ±d, where d grows with the length, so that the true log-odds are 2 d times the score."""
    rng, n = np.random.default_rng(0), 20_000
    words = rng.choice([11, 60, 110], n)
    machine = rng.random(n) < np.where(words == 110, 0.9, 0.4)
    kinds = np.where(machine, np.where((words == 11) & (rng.random(n) < 0.5), "captioner", "chat"), "human")
    distance = np.select([words == 60, words == 110], [0.6, 1.2], 0.3)
    scores = rng.normal(size=(n, 2)) + np.where(kinds[:, None] == ["chat", "captioner"], 1, -1) * distance[:, None]
    state, figures = calibrated_state(pd.DataFrame({"kind": kinds, "writer": kinds, "set": "coco"}), scores, words)

    long = words > 11
    found = LengthCalibration.restored(state).logits(scores, words)[long, 1]
    assert np.abs(expit(found) - expit(2 * distance * scores[:, 0])[long]).mean() < 0.02
    [entry] = [e for e in figures["left_out"]["writers"] if (e["kind"], e["band"]) == ("human", 5)]
    assert entry["n"] == sum(entry["histogram"]) == ((words == 110) & ~machine).sum()
    assert entry["flagged"] / entry["n"] == pytest.approx(0.115, abs=0.04)
