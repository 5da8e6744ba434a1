"""Judge files that a release saved still give that release's verdicts."""

import json

import numpy as np
import pandas as pd
import pytest

import judges
from tests.conftest import ROOT

TRAINED, SHIPPED = ROOT / "tests/fixtures/judges-2/kinds", ROOT / "tests/fixtures/shipped-2"
# For each file, the width of its feature and what the release's `verdicts` gave for `values(width)`.
EXPECTED = json.loads((TRAINED / "expected.json").read_text())


def values(width, n_rows=8):
    """Rows that need no random generator, whose stream could change."""
    return (1.5 * np.sin(np.arange(1, n_rows * width + 1) ** 2.0)).reshape(n_rows, width).astype(np.float32)


def assert_verdicts(found, expected):
    expected = pd.DataFrame(expected)
    assert expected.select_dtypes("number").std().max() > 0.002
    pd.testing.assert_frame_equal(found[list(expected)], expected, atol=1e-5, check_dtype=False)


@pytest.mark.parametrize("name", EXPECTED)
def test_every_kind_of_classifier_in_format_2(name):
    judge = judges.load(TRAINED / f"{name}.judge")
    assert_verdicts(judge.verdicts(values(EXPECTED[name]["width"])), EXPECTED[name]["verdicts"])


@pytest.mark.filterwarnings("ignore:.*declined")
@pytest.mark.parametrize("limit", [None, 0.01, 0.2])
def test_the_shipped_judges_of_format_2(limit):
    expected = json.loads((SHIPPED / "expected.json").read_text())
    fast, heavy = (judges.load(SHIPPED / name) for name in ("fast.judge", "captions.judge"))
    assert_verdicts(fast.verdicts(expected["captions"], max_fpr=limit), expected[f"fast {limit}"])
    assert_verdicts(heavy.verdicts(values(10898) / 50, max_fpr=limit), expected[f"heavy {limit}"])
    np.testing.assert_allclose(fast.explain(expected["captions"][0])["effect"], expected["effects"], atol=1e-5)
