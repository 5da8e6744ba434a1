"""Caption normalisation. Formatting alone tells most human captions from machine ones, so it is removed.

This module imports only the standard library, so that judging one caption need not wait for pandas.
"""

import re
import unicodedata

# Part of a feature's identity: any change to `normalise` needs a new name here.
NORMALISATION = "nfkc-lower-nopunct-1"


class _CharacterMap(dict[int, str]):
    """A ``str.translate`` table that learns each character on first sight."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if character in "'`\u2018\u2019":
            self[code] = "'"
        elif category == "Cf":
            self[code] = ""
        else:
            self[code] = " " if category[0] in "PZ" or category == "Cc" else character
        return self[code]


_CHARACTERS = _CharacterMap()
# Tokenisers write "dog 's" and "do n't", and would be recognised by it.
_SPLIT_CLITIC = re.compile(r" +(?:(n't)|(') ?(s|re|ve|ll|d|m|t))\b(?!')")
_QUOTE = re.compile(r"(?<!\w)'|'(?!\w)")


def normalise(caption: str) -> str:
    """Return a caption in lower case, with single spaces, and no punctuation but the apostrophe inside a word.

    >>> normalise("A dog 's  bowl, empty.")
    "a dog's bowl empty"
    """
    text = unicodedata.normalize("NFKC", caption).lower().translate(_CHARACTERS)
    if "'" in text:
        text = _QUOTE.sub(" ", _SPLIT_CLITIC.sub(r"\1\2\3", text))
    return " ".join(text.split())
