"""Which words moved a verdict: each is left out in turn, and the caption is encoded and judged again."""

from collections.abc import Iterator

import numpy as np
from scipy.special import logsumexp

from embedstore.errors import InputError
from embedstore.job.arguments import Folders
from embedstore.table.table import Table

from .scorer import Scorer, rows_of

MOST_WORDS = 200  # the work grows with the square of a caption's length
CHARACTERS_AT_ONCE = 1 << 20
WORDS_SHOWN = 10


def word_effects(scorer: Scorer, table: Table, images: Folders) -> Iterator[tuple[list[str], np.ndarray]]:
    """For each row, its words, and how much higher the log-odds are with each than without it."""
    require_words(scorer)
    table.require("caption", scorer.recipe.feature)
    captions = table.rows["caption"].to_numpy(object)
    sizes = np.array([len(caption) * min(len(caption.split()), MOST_WORDS) for caption in captions])
    batches = np.cumsum(sizes) // CHARACTERS_AT_ONCE
    for rows in np.split(np.arange(len(captions)), np.flatnonzero(np.diff(batches)) + 1):
        variants = [_variants(caption) for caption in captions[rows]]
        counts = [len(texts) for texts in variants]
        batch = rows_of(table, np.repeat(rows, counts))
        batch.rows["caption"] = [text for texts in variants for text in texts]
        # Without its only word, a caption is at even odds.
        logits = np.nan_to_num(scorer.table_logits(batch, images), nan=0)
        for caption, own in zip(captions[rows], np.split(logits, np.cumsum(counts)[:-1]), strict=True):
            odds = _log_odds(own)
            yield caption.split()[:MOST_WORDS], odds[0] - odds[1:]


def require_words(scorer: Scorer) -> None:
    if not scorer.recipe.encodable:
        raise InputError(
            f"An explanation encodes each caption again, and '{scorer.recipe.feature}' cannot be computed here. "
            "Train on a feature that `embed` made, with --pca in place of a stored projection."
        )
    if "caption" not in scorer.recipe.columns:
        raise InputError(f"'{scorer.recipe.feature}' reads no caption, so no word moves it. Use a text judge.")


def strongest(words: list[str], effects: np.ndarray) -> str:
    """As one cell of a table: ``sitting +1.20; a -0.41``."""
    order = np.argsort(-np.abs(effects), kind="stable")[:WORDS_SHOWN]
    return "; ".join(f"{words[place]} {effects[place]:+z.2f}" for place in order)


def _variants(caption: str) -> list[str]:
    """The caption itself, then without each word."""
    words = caption.split()
    return [caption, *(" ".join(words[:place] + words[place + 1 :]) for place in range(min(len(words), MOST_WORDS)))]


def _log_odds(logits: np.ndarray) -> np.ndarray:
    """Of the second of two classes, or else of the first row's likeliest."""
    chosen = 1 if logits.shape[1] == 2 else logits[0].argmax()
    return logits[:, chosen] - logsumexp(np.delete(logits, chosen, axis=1), axis=1)
