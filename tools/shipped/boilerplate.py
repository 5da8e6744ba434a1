"""Phrases that tools and chat models put in place of a caption, or add to one, and that people do not write.

Case and punctuation do not matter. The search goes by a phrase's last three words, so those should not be a common run.
"""

from itertools import product

_TOOLS = [
    # Microsoft Office, in English, German, French, Spanish, Italian, Portuguese and Dutch.
    "description automatically generated",
    "description generated with high confidence",
    "description generated with very high confidence",
    "AI-generated content may be incorrect",
    "automatisch generierte Beschreibung",
    "description générée automatiquement",
    "descripción generada automáticamente",
    "descrizione generata automaticamente",
    "descrição gerada automaticamente",
    "automatisch gegenereerde beschrijving",
    # Facebook, Instagram, Pinterest, LinkedIn, WordPress and the browsers' screen readers.
    "image may contain",
    "story pin image",
    "may be an image",
    "no photo description available",
    "no automatic alt text available",
    "no alt text provided",
    "no alternative text description",
    "this image has an empty alt attribute",
    "to get missing image descriptions",
    # Words that BLIP makes up.
    "arafed",
    "araffe",
    "araffes",
    "araffed",
    "araffature",
    "arafly",
]
_SELF_DESCRIPTIONS = [
    "as an AI language model",
    "as a large language model",
    "as a text-based AI",
    "as an AI assistant",
]
_SELF_DESCRIPTIONS += [
    f"{me} {what}" for me, what in product(["I am", "I'm"], ["an AI language model", "a text-based AI"])
]
_UNABLE = ["I can't", "I cannot", "I can not", "I won't be able to"]
_UNABLE += [f"{me} {unable} to" for me, unable in product(["I am", "I'm"], ["unable", "not able"])]
_TASKS = [
    *(f"assist with {what}" for what in ("that", "this", "identifying", "describing")),
    *(f"{verb} {which} request" for verb in ("comply with", "fulfill") for which in ("that", "this", "your")),
    *(f"{verb} {which} image" for verb in ("view", "describe", "analyze", "process") for which in ("the", "this")),
    "generate a description",
    "generate a caption",
    "provide a description",
    "provide a caption",
    "provide descriptions",
    "provide assistance",
    "provide information",
    "identify people",
    "identify individuals",
    "identify or describe",
    "identify or recognize",
    *(f"help with {what}" for what in ("identifying", "describing", "recognizing", "that request", "this request")),
    *(f"{verb} images" for verb in ("see", "view", "describe", "analyze", "process", "interpret", "access")),
]
_APOLOGIES = ["sorry I", "sorry but I", "apologize but I"]
_APOLOGISED = ["can't", "cannot", "am unable to", "'m unable to"], ["provide", "describe", "identify"]

PHRASES = [
    *_TOOLS,
    *_SELF_DESCRIPTIONS,
    *map(" ".join, product(_UNABLE, _TASKS)),
    *map(" ".join, product(_APOLOGIES, *_APOLOGISED)),
    *(f"{apology} {unable} help with that" for apology, unable in product(_APOLOGIES, ["can't", "cannot"])),
]
