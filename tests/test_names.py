"""A prompt is free text inside a feature's name."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from embedstore import InputError
from embedstore._names import canonical, joined, parse_options, with_options
from embedstore.encoders._registry import requests

PROMPTS = [
    "query: ",
    " Given a photo, find its caption: ",
    "Instruct: C++ code, please\nQuery: ",
    "task: search result | query: ",
    "x=1, y=2: ",
    '"Quoted", he said @2 ',
    "",
]


@pytest.mark.parametrize("prompt", PROMPTS)
def test_a_prompt_survives_as_it_is_typed(prompt):
    for name in (f"sentence:model=m,prompt={prompt}", f"sentence:prompt={prompt},model=m"):
        assert parse_options(name) == ("sentence", {"model": "m", "prompt": prompt})
        first, request, last = requests([f"surface+{name}+ngrams:width=64"])
        assert (first.name, request.options["prompt"], last.name) == ("surface", prompt, "ngrams:width=64")
        assert canonical(f"{name}@10") == f"{request.name}@10"


def test_an_ordinary_prompt_is_stored_as_it_is_typed():
    name = "sentence:model=intfloat/e5-small-v2,prompt=query: "
    assert canonical(name) == canonical('sentence:prompt="query: ", model=intfloat/e5-small-v2') == name
    assert canonical(name) != canonical(name.strip())


@given(st.lists(st.sampled_from([*' ,:+=@"\\\n1a\u00e9', ",name=", "+ngrams", ",prompt="])).map("".join))
def test_quotes_hold_any_prompt(prompt):
    name = with_options("sentence", {"prompt": prompt, "revision": "r"})
    assert canonical(f"sentence:revision=r,prompt={json.dumps(prompt)}") == name
    assert parse_options(name)[1] == {"prompt": prompt, "revision": "r"}
    alone = with_options("sentence", {"prompt": prompt})
    assert joined(f"{alone}+{name}+{alone}") == [alone, name, alone]


def test_a_bad_escape_is_named():
    with pytest.raises(InputError, match="not a JSON string"):
        parse_options(r'sentence:prompt="a\q"')
