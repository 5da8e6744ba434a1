"""Tokenising captions as the COCO evaluation does: lower-case Penn Treebank tokens, less most punctuation."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

# Words that keep their full stop. Those of the second list are everyday words too, and need their capital.
_ABBREVIATIONS = (
    "mr|mrs|ms|dr|prof|jr|sr|st|ave|blvd|rd|mt|ft|inc|co|corp|ltd|bros|dept|etc|vs|capt|sgt|lt|col|gen|gov|rev|"
    "jan|feb|mar|apr|jun|jul|aug|sep|sept|oct|nov|dec|mon|tue|tues|wed|thu|thurs|fri|calif|fla"
)
_CAPITALISED = "Ark|Del|Ill|La|Mass|Miss|Ore|Pa|Tex|Wash"
# Accents, vowel signs and joiners are parts of words, though \w leaves them out. Emoji's selectors come after these.
_MARKS = "\u200c" + "".join(c for c in map(chr, range(0x300, 0xFE00)) if unicodedata.category(c) in ("Mn", "Mc"))
_LETTER = rf"(?:[^\W\d_]|[{_MARKS}])"
_RUN = rf"(?:[dol]'(?=\w\w))?\w[\w\u200d{_MARKS}]*"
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
# The stops, commas, quotes and brackets of other scripts, from Armenian's full stop to the Chinese question mark.
_OTHER_PUNCTUATION = re.compile(
    "[\\u0589\\u060c\\u061b\\u061f\\u06d4\\u0964\\u0965\\u0f0b\\u0f0d\\u104a\\u104b\\u1361-\\u1364\\u17d4"
    "\\u3001\\u3002\\u3008-\\u3011\\u30fb\\uff01\\uff08\\uff09\\uff0c\\uff0e\\uff1a\\uff1b\\uff1f]"
)
_HAN_AND_KANA = r"\u3040-\u30fa\u30fc\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f"
# A character of a script without spaces between its words: those two, Thai, Lao, Burmese and Khmer.
_UNSPACED = re.compile(rf"[{_HAN_AND_KANA}\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff][{_MARKS}]*")
_SEGMENTED = re.compile(rf"[{_HAN_AND_KANA}] +[{_HAN_AND_KANA}]")


def lacks_spaces(captions: Sequence[str]) -> bool:
    """Return whether many captions are in a script without spaces, and have not been split into words."""
    unspaced = [caption for caption in captions if not caption.isascii() and _UNSPACED.search(caption)]
    return 10 * len(unspaced) > len(captions) and 2 * sum(bool(_SEGMENTED.search(c)) for c in unspaced) <= len(unspaced)


def split_characters(caption: str) -> str:
    """Return a caption with spaces around each character of a script that has none."""
    return _UNSPACED.sub(r" \g<0> ", caption)


def tokenise(caption: str) -> list[str]:
    """Return a caption's tokens.

    >>> tokenise("A dog's bowl.")
    ['a', 'dog', "'s", 'bowl']
    """
    return [token for piece in caption.split() for token in _tokens(piece)]


@lru_cache(maxsize=1 << 16)
def _tokens(piece: str) -> tuple[str, ...]:
    piece = unicodedata.normalize("NFC", piece)  # an accent may be a character of its own, or part of its letter
    tokens = _TOKEN.findall(_OTHER_PUNCTUATION.sub(" ", piece).translate(_PLAIN).replace("&amp;", "&"))
    return tuple(BRACKETS.get(token, token.lower()) for token in tokens if not _DROPPED.fullmatch(token))
