"""Tokenising word by word, against BERT's own tokenizer on whole captions."""

from hypothesis import given
from hypothesis import strategies as st

from embedstore.encoders._registry import requests
from embedstore.encoders.models._captions import load_tokenizer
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
    encoder = requests([f"bert:length={length}"])[0].build(True).encoder
    whole = load_tokenizer(encoder.files)(captions, verbose=False).input_ids
    expected = [ids[:-1][: length - 1] + ids[-1:] for ids in whole]
    items, cut = encoder.tokenise(captions)
    assert encoder.tokenizer().works_by_word
    assert items.ids.tolist() == [token for tokens in expected for token in tokens]
    assert (items.counts.tolist(), cut.tolist()) == (list(map(len, expected)), [len(ids) > length for ids in whole])


def test_a_tokenizer_that_looks_across_spaces_is_left_alone():
    assert not requests([f"bert:model={models.GPT2}"])[0].build(True).encoder.tokenizer().works_by_word
