"""Tokenising word by word, against BERT's own tokenizer on whole captions."""

from hypothesis import given
from hypothesis import strategies as st

from embedstore.encoders.specs._pretrained import ModelFiles, token_ids, truncating_tokenizer
from embedstore.encoders.specs._wordpiece import tokenise_by_word, works_by_word
from tests import models

AWKWARD = [
    "a",
    "Dog's",
    " ",
    "  ",
    "\t",
    "\u00a0",
    "\u0301",
    "ΟΔΟΣ",
    "狗狗",
    "[SEP]",
    "[",
    "##ing",
    "\0",
    "x" * 101,
    "zucchinis",
]


@given(
    st.lists(st.lists(st.sampled_from(AWKWARD) | st.text(max_size=4), max_size=12).map("".join), min_size=1),
    st.sampled_from([3, 8, 200]),
)
def test_the_tokens_are_those_of_whole_captions(captions, length):
    files = ModelFiles.find(models.BERT, "main")
    tokenizer = truncating_tokenizer(files, length, "right", False)
    expected, cut = token_ids(files, captions, length, special=True)
    items, ours_cut = tokenise_by_word(tokenizer, captions)
    assert works_by_word(tokenizer)
    assert items.ids.tolist() == [token for tokens in expected for token in tokens]
    assert (items.counts.tolist(), ours_cut.tolist()) == (list(map(len, expected)), cut.tolist())


def test_a_tokenizer_that_looks_across_spaces_is_left_alone():
    assert not works_by_word(truncating_tokenizer(ModelFiles.find(models.GPT2, "main"), 8, "right", False))
