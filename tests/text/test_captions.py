import subprocess
import sys

import pytest

from embedstore.text._captions import normalise


@pytest.mark.parametrize(
    ("expected", "spellings"),
    [
        (
            "a dog on a bed",
            ["A dog, on a bed.", " a  dog\non a\u00a0bed . ", "'A dog' (on a bed)\u2026\u200b"],
        ),
        ("a man's t shirt", ["A man\u2019s T-shirt!", "a man 's t - shirt", "a man ' s t shirt"]),
        ("they don't", ["They do n't.", "they don ' t"]),
        ("the letter s in a café", ["The letter 'S' in a cafe\u0301"]),
        ("$5 犬", ["$5 犬。"]),
        ("", ["", " ... "]),
    ],
)
def test_formatting_is_removed_and_words_are_kept(expected, spellings):
    assert {normalise(text) for text in [expected, *spellings]} == {expected}


@pytest.mark.slow
def test_normalising_needs_no_pandas():
    program = "import sys, embedstore.text._captions; print('pandas' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
