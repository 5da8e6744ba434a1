"""The captions that the shipped judges learn from and are measured on, and the sentences cut from the long ones."""

import re
import zlib
from pathlib import Path

import numpy as np
import pandas as pd

from embedstore.text._captions import normalise

LONG = 35  # the least words of a long caption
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
# Their captions name a kind of goods that no shippable person writes about, so they would teach only the subject.
_ONE_SUBJECT = ("shoes_blip2", "fashioniq_blip2")
_ONE_SUBJECT_WEIGHT, _LONG_WEIGHT = 0.1, 3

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
    newer = [pd.read_parquet(data / folder / "captions.parquet") for folder in ("modern", "wild")]
    older = pd.read_csv(data / "coco" / "captions.csv", keep_default_na=False)
    older["set"] = older["source"].map(OLDER_SETS).fillna("coco_demos")
    older["use"] = np.where(older["set"] == "coco_demos", "measure", "ship")
    older["family"] = older["source"].str.extract("(blip|minigpt|ofa)", expand=False).fillna("captioners-2017")
    rows = pd.concat([*newer, older.assign(language="en")], ignore_index=True)
    plain = [normalise(caption) for caption in rows["caption"].tolist()]
    words, draws = [len(text.split()) for text in plain], [zlib.crc32(text.encode()) for text in plain]
    rows = rows.assign(plain=plain, words=words, draw=draws).query("words > 0").drop_duplicates(["plain", "label"])
    machine = rows["label"] == "machine"
    terse = (rows["family"].isin(["blip", "flamingo"]) | (rows["set"] == "coco_demos")) & (rows["words"] < 20)
    captioner = rows["set"].isin(["coco_2017", "coco_ofa"]) | terse | (rows["source"] == _TUNED_QWEN)
    rows["kind"] = np.select([~machine, captioner], ["human", "captioner"], "chat")
    # BLIP-2 is most of what is known of captioners, so it cannot be left out whole. Each of its sets is a writer.
    by_family = machine & ~rows["set"].str.endswith("_blip2")
    rows["writer"] = rows["family"].where(by_family, rows["set"].replace("coco_val_human", "coco_human"))
    return rows.sort_values("draw", kind="stable").reset_index(drop=True)


def texts_of(rows: pd.DataFrame) -> pd.DataFrame:
    """The English captions of people and of machines, as they are learned from or measured on.

    Half of the shippable ones lose an opening such as "The image shows", and each long one also gives a sentence,
    so that neither form nor length gives the label away. ``long`` marks the long captions, and ``rank`` is a text's
    place among the long or the short ones of its set.
    """
    rows = rows[(rows["language"] == "en") & (rows["label"] != "mixed")]
    rows = rows.assign(long=rows["words"] >= LONG)
    bare = (rows["use"] == "ship") & (rows["draw"] % 2 == 0)
    rows.loc[bare, "caption"] = [without_opening(caption) for caption in rows["caption"][bare].tolist()]
    cut = rows[(rows["use"] == "ship") & rows["long"]]
    sentences = [_sentence(*pair) for pair in zip(cut["caption"].tolist(), cut["draw"] // 2, strict=True)]
    cut = cut.assign(caption=sentences, words=[len(normalise(text).split()) for text in sentences], long=False)
    texts = pd.concat([rows, cut[cut["words"] < LONG]]).sort_values("draw", kind="stable").reset_index(drop=True)
    return texts.assign(rank=texts.groupby(["set", "long"]).cumcount())


def training_weights(texts: pd.DataFrame) -> np.ndarray:
    """Weights of mean 1, by which people and machines count the same among long texts and among short ones.

    A set counts as the fourth root of its size, so that none decides alone. Long texts show more of a style, and
    count more.
    """
    weights = texts.groupby(["set", "long"])["set"].transform("size") ** -0.75
    weights *= np.where(texts["set"].isin(_ONE_SUBJECT), _ONE_SUBJECT_WEIGHT, 1)
    weights /= weights.groupby([texts["label"], texts["long"]]).transform("sum")
    weights *= np.where(texts["long"], _LONG_WEIGHT, 1)
    return (weights / weights.mean()).to_numpy()


def rivals(texts: pd.DataFrame, kind: str) -> np.ndarray:
    """Which texts set one kind of machine against people. Captioners write no long ones."""
    return (texts["kind"].isin([kind, "human"]) & ~(texts["long"] & (kind == "captioner"))).to_numpy()


def without_opening(caption: str) -> str:
    """The caption without a stock opening.

    >>> without_opening("The image shows a dog.")
    'a dog.'
    """
    return _OPENING.sub("", caption) or caption


def _sentence(caption: str, draw: int) -> str:
    """The first sentence for a third of the draws, and any one for the others."""
    sentences = [sentence for sentence in _SENTENCE_END.split(caption) if len(sentence.split()) >= 4] or [caption]
    return sentences[draw % len(sentences) if draw % 3 else 0]
