"""Tokenising captions as the COCO evaluation does: lower-case Penn Treebank tokens, less most punctuation."""

import re
from functools import lru_cache

# Words that keep their full stop. Those of the second list are everyday words too, and need their capital.
_ABBREVIATIONS = (
    "mr|mrs|ms|dr|prof|jr|sr|st|ave|blvd|rd|mt|ft|inc|co|corp|ltd|bros|dept|etc|vs|capt|sgt|lt|col|gen|gov|rev|"
    "jan|feb|mar|apr|jun|jul|aug|sep|sept|oct|nov|dec|mon|tue|tues|wed|thu|thurs|fri|calif|fla"
)
_CAPITALISED = "Ark|Del|Ill|La|Mass|Miss|Ore|Pa|Tex|Wash"
_LETTER = r"(?:[^\W\d_]|[\u0300-\u036f])"
_RUN = r"(?:[dol]'(?=\w\w))?[\w\u0300-\u036f]+"
_CLITIC = r"(?:n't|'(?:s|m|d|re|ve|ll))(?![a-z])"
# At each position the first alternative that matches is the token.
_TOKEN = re.compile(
    rf"""
      </?[a-z][\w:.-]*/?> | [@\#]{_LETTER}\w* | \#+ | \*+ | [?!]+
    | (?:can(?=not\b) | (?:gon|wan)(?=na\b) | got(?=ta\b) | (?:lem|gim)(?=me\b))(?!\w+-\w)
    | [a-z]+?(?=n't) | {_CLITIC}
    | '(?:n'|n\b|em\b|til\b|cause\b|[2-9]0s) | y'(?=[a-z]) | [a-z]+[aeiouy]'[aeiou][a-z]*
    | (?-i:[A-Z]+&[A-Z]+)
    | [a-z0-9]+(?:[.,]+[a-z0-9]+)+\.?(?:-[a-z0-9]+)+
    | (?:[a-z](?:\.[a-z])* | {_ABBREVIATIONS} | (?-i:{_CAPITALISED}))\.(?!\w)
    | {_LETTER}\w*(?:[.!?]{_LETTER}\w*)+
    | [+-]?\d*(?:[.:,]\d+)+ | [+-]\d+
    | {_RUN}(?:[-/]{_RUN})*
    | \.\.+ | --+ | \S
    """,
    re.VERBOSE | re.IGNORECASE,
)
_PLAIN = str.maketrans(
    {"\u2018": "`", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\u2013": "--", "\u2014": "--", "\u2026": "..."}
    | {"£": "#", "€": "$", "\u00ad": "", "\u200b": " ", "\ufeff": " "}
)
# The COCO evaluation means to drop brackets, but looks for their names in upper case.
BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_DROPPED = re.compile(r"""[?!,:;'"`]|[.-]+|[\U00010000-\U0010ffff\ufe0f\ufffd]""")


def tokenise(caption: str) -> list[str]:
    """Return a caption's tokens.

    >>> tokenise("A dog's bowl.")
    ['a', 'dog', "'s", 'bowl']
    """
    return [token for piece in caption.split() for token in _tokens(piece)]


@lru_cache(maxsize=1 << 16)
def _tokens(piece: str) -> tuple[str, ...]:
    tokens = _TOKEN.findall(piece.translate(_PLAIN).replace("&amp;", "&"))
    return tuple(BRACKETS.get(token, token.lower()) for token in tokens if not _DROPPED.fullmatch(token))
