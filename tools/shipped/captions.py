"""The captions that the shipped judges learn from and are measured on, and the pieces cut from the long ones."""

import re
import zlib
from pathlib import Path

import numpy as np
import pandas as pd

from embedstore.text._captions import normalise

_LONG = 35  # words from which a caption is also cut into pieces
# Of coco/captions.csv, only COCO's own captions (CC BY 4.0) and outputs published under Apache-2.0 may be built on.
_CAPTIONERS_2017 = [
    "dai2017-cgan",
    "liu2017-mat",
    "mun2017-text-guided-att",
    "shetty2016-scene-context",
    "shetty2017",
    "tavakoli2017-saliency",
    "vinyals2017-show-and-tell",
    "wu2016-attributes",
    "zhou2017-text-cond-att",
]
OLDER_SETS = {"coco": "coco_val_human", "ofa-large": "coco_ofa", **dict.fromkeys(_CAPTIONERS_2017, "coco_2017")}
_TUNED_QWEN = "Qwen3-VL-8B-LoRA-Flickr8k"
_FORM_SHARES = {"short": 2, "long": 1, "first": 1, "later": 0.5}

_PICTURE = "(?:image|photo|photograph|picture|scene)"
_OPENING = re.compile(
    rf"""^\W*(?:
        in\ (?:the|this)\ (?:\w+\ )?{_PICTURE},?\ (?:we\ (?:can\ )?see\ |there\ (?:is|are)\ )?
      | (?:the|this)\ {_PICTURE}\ (?:is\ (?:an?\ (?:\w+\ )?{_PICTURE}\ )?of\ |is\ |\w+s\ )
      | this\ is\ (?:an?\ {_PICTURE}\ of\ )?
      | there\ (?:is|are)\ )""",
    re.IGNORECASE | re.VERBOSE,
)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+")


def read_captions(data: Path) -> pd.DataFrame:
    """Each distinct caption once, in an order that looks random and depends only on its text.

    The new columns are ``words``, ``writer`` (a human set or a model family) and ``kind``: ``human``, ``chat``, or
    ``captioner`` for a model that was trained to write one plain sentence. Only rows whose ``use`` is ``ship`` may
    be learned from.
    """
    modern = pd.read_parquet(data / "modern" / "captions.parquet")
    older = pd.read_csv(data / "coco" / "captions.csv", keep_default_na=False)
    older["set"] = older["source"].map(OLDER_SETS).fillna("coco_demos")
    older["use"] = np.where(older["set"] == "coco_demos", "measure", "ship")
    older["family"] = older["source"].str.extract("(blip|minigpt|ofa)", expand=False).fillna("captioners-2017")
    rows = pd.concat([modern, older.assign(language="en")], ignore_index=True)
    plain = rows["caption"].map(normalise)
    rows = rows.assign(plain=plain, words=plain.str.split().str.len(), draw=plain.map(_draw))
    rows = rows[rows["words"] > 0].drop_duplicates(["plain", "label"])
    machine = rows["label"] == "machine"
    terse = rows["family"].isin(["blip", "flamingo"]) & (rows["words"] < 20)
    captioner = rows["set"].isin(["coco_2017", "coco_ofa"]) | terse | (rows["source"] == _TUNED_QWEN)
    rows["kind"] = np.select([~machine, captioner], ["human", "captioner"], "chat")
    rows["writer"] = rows["family"].where(machine, rows["set"].replace("coco_val_human", "coco_human"))
    return rows.sort_values("draw", kind="stable").reset_index(drop=True)


def training_texts(rows: pd.DataFrame) -> pd.DataFrame:
    """The shippable captions, and sentences cut from the long ones, so that length does not give the label away.

    ``form`` is ``short`` or ``long`` for a whole caption, and ``first`` or ``later`` for a sentence. First sentences
    and half of the whole captions lose an opening such as "The image shows". Keeping the texts under some ``depth``
    gives a sample in which a writer's share grows as the root of its number of texts.
    """
    rows = rows[(rows["use"] == "ship") & ((rows["kind"] != "captioner") | (rows["words"] < _LONG))]
    bare = rows["caption"].map(without_opening)
    whole = rows.assign(caption=bare.where(rows["draw"] % 2 == 0, rows["caption"]))
    long = rows["words"] >= _LONG
    sentences = rows["caption"][long].map(_sentences)
    first = rows[long].assign(caption=sentences.str[0].map(without_opening))
    later = rows[long].assign(caption=sentences.str[1:]).explode("caption").dropna(subset="caption")
    forms = {"short": whole[~long], "long": whole[long], "first": first, "later": later}
    texts = pd.concat([part.assign(form=form) for form, part in forms.items()], ignore_index=True)
    texts["draw"] = texts["caption"].map(_draw)
    texts = texts.sort_values("draw", kind="stable").reset_index(drop=True)
    groups = texts.groupby(["writer", "kind", "form"])
    unit = np.sqrt(groups["draw"].transform("size")) * np.where(texts["kind"] == "human", 2, 1)
    return texts.assign(depth=groups.cumcount() / (unit * texts["form"].map(_FORM_SHARES)))


def without_opening(caption: str) -> str:
    """The caption without a stock opening.

    >>> without_opening("The image shows a dog.")
    'a dog.'
    """
    return _OPENING.sub("", caption) or caption


def _sentences(caption: str) -> list[str]:
    return [sentence for sentence in _SENTENCE_END.split(caption) if len(sentence.split()) >= 4] or [caption]


def _draw(text: str) -> int:
    return zlib.crc32(text.encode())
