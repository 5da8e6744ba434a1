"""What ``predict`` makes of a judge's assessment: each row's verdict, whether it is kept, and what that will catch."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xxhash

from embedstore import InputError, __version__
from embedstore._errors import warn
from embedstore.table._shards import Shard
from embedstore.table._table import Table
from embedstore.table.formats._base import RecordVerdicts

from ..saved._decisions import JUDGED, REASONS, Assessment, DecisionRule, least_rate
from ._judging import Judging, Source
from ._reference import DRIFTED, Contrast, Reference

_SAFE_FPR = 0.01
# Each row is counted under its entry of REASONS. These count the kept rows, and add up each length's chance of a catch.
_KEPT, _CAUGHT = "kept", "caught"


@dataclass
class Deciding:
    """A `Judging` with the options of ``predict``. It is pickled to each worker."""

    judging: Judging
    reference: Reference | None
    keep: str | None
    declined: str | None
    prior: float | None
    max_fpr: float | None
    explain: bool
    contrast: Contrast | None = None

    def __post_init__(self) -> None:
        judge, known = self.judging.judge, self.reference
        self._classes = {str(each): each for each in judge.rule().classes}
        if self.keep not in (None, *self._classes):
            raise InputError(f"`keep` takes {' or '.join(self._classes) or 'no class'} here, not {self.keep!r}.")
        if self.declined not in (None, "keep", "drop"):
            raise InputError(f"`declined` is 'keep' or 'drop', not {self.declined!r}.")
        if self.explain:
            judge.require_words()
            if known and not known.is_labelled:
                raise InputError("`explain` cannot show what is learned from a `reference` without labels. Drop one.")
        self._keeps_declined = self.declined == "keep" if self.declined else self.keep in (None, "human")
        self.is_filter = self.keep is not None or not self._keeps_declined

        if known:
            negatives = known.found.log_odds[~known.is_positive]
            least = least_rate(len(negatives))
            if self.max_fpr is None:
                self.max_fpr = max(_SAFE_FPR, least)
            elif 0 < self.max_fpr < least:
                raise InputError(f"`reference` is too small for that `max_fpr`. Add rows, or ask for {least:g}.")
        elif self.max_fpr is None and self.prior is None and judge.declines and self.keep == "human":
            self.max_fpr = _SAFE_FPR  # or a shipped judge would drop many people's captions
        # The two differ once a contrast adds to the judge's own scores.
        self._rule = self._judge_s_rule = self._rule_for(negatives) if known else judge.rule(self.prior, self.max_fpr)

        # The columns that are added to the rows. Even a shard without rows gets them.
        added = self._rule.verdicts(Assessment.of(np.ones((1, len(self._classes) or 1))))
        fields = [(name, pa.array(added[name].tolist()).type) for name in added]
        self.schema = pa.schema(fields + [("explanation", pa.string())] * self.explain)

    def use_contrast(self, state: Mapping[str, Any]) -> None:
        """Judge by what `learn_contrast` found or, if that is a fault, as if there were no reference."""
        if "is_foreign" in state:
            raise InputError(f"{state['fault']}, so it cannot say which to drop. Give one from the same source.")
        if "fault" in state:
            warn(f"{state['fault']}, so the reference is not used.")
            self._rule = self._judge_s_rule = self.judging.judge.rule(self.prior, self.max_fpr)
            return
        self.contrast = Contrast(state)
        self.judging.rescore, self._rule = self.contrast.rescore, self._rule_for(self.contrast.people)
        if self.contrast.doubt:
            warn(f"{DRIFTED}. One from the same crawl would catch more.")

    def digest(self) -> str:
        """A digest of all that decides the output, besides the input: the judge, the options and the release."""
        judging, known = self.judging, self.reference
        options: list[object] = [judging.judge.digest, judging.images, sorted(judging.reading.columns.items())]
        options += [judging.reading.encoding, self.keep, self._keeps_declined, self.prior, self.max_fpr, self.explain]
        if known:
            options += [known.rows.filter(judging.judge.columns).to_numpy().tolist(), known.is_positive.tolist()]
        return xxhash.xxh3_128_hexdigest(ascii([options, __version__]).encode())

    def judged(
        self, source: Source, counts: Counter[str], also: Sequence[str] | None = (), for_copying: bool = False
    ) -> Iterator[tuple[Table, pd.DataFrame, np.ndarray]]:
        """Yield a source's rows in chunks, each with its verdicts and the mask of those kept, and add to ``counts``."""
        judge, own_rule = self.judging.judge, self._judge_s_rule
        for table, found in self.judging.assessed(source, None, also, for_copying):
            added, is_judged = self._rule.verdicts(found), found.reasons == JUDGED
            if self.explain:
                added["explanation"] = judge.explanations(table, self.judging.images, found)
            kept = np.where(is_judged, self._is_wanted(added["prediction"]), self._keeps_declined)
            counts.update(dict(zip(REASONS, found.reason_counts.tolist(), strict=True)) | {_KEPT: int(kept.sum())})
            if self.keep is not None and isinstance(own_rule, DecisionRule) and len(self._classes) == 2:
                counts[_CAUGHT] += judge.expected_catch(own_rule, found.words[is_judged]).sum().item()
            yield table, added, kept

    def record_verdicts(self, shard: Shard, counts: Counter[str]) -> RecordVerdicts:
        """A verdict for each of a shard's records, with which it can be copied."""
        lines, masks, columns, origin = [np.zeros(0, int)], [np.zeros(0, bool)], [self.schema.empty_table()], None
        for table, added, kept in self.judged(shard, counts, for_copying=True):
            lines.append(table.lines)
            masks.append(kept)
            columns.append(pa.Table.from_pandas(added, self.schema, preserve_index=False))
            origin = table.origins[0]
        joined = np.concatenate(lines), np.concatenate(masks), pa.concat_tables(columns)
        captions = RecordVerdicts(*joined, self.is_filter, self._keeps_declined, origin)
        # A record may hold several captions, and they are kept only if all of them are wanted.
        records = captions.by_record()
        counts[_KEPT] = int(records.kept[np.searchsorted(records.lines, captions.lines)].sum())
        return records

    def summary(self, counts: Counter[str]) -> str:
        """What a filter kept, and what share of the second class it can expect to have caught."""
        known, noun = self.reference, "captions" if "caption" in self.judging.judge.columns else "rows"
        fate = "kept" if self._keeps_declined else "left out"
        text = f"Kept {counts[_KEPT]:,} of {sum(counts[each] for each in REASONS):,} {noun}. Declined ones are {fate}."
        if _CAUGHT not in counts or not counts[REASONS[JUDGED]] or not isinstance(self._rule, DecisionRule):
            return text
        caught = counts[_CAUGHT] / counts[REASONS[JUDGED]]
        if known and known.is_labelled:
            caught = self._rule.flagged(known.found)[known.is_positive].mean()
        elif self.contrast and (measured := self.contrast.caught(self._rule.cuts[0])) is not None:
            caught = measured
        first, second = self._classes
        limit = f", with `max_fpr={self.max_fpr:g}`" if self.max_fpr else ""
        text += f"\nExpect about {caught:.0%} of {second} {noun} of these lengths to have been caught{limit}."
        cure = "" if known or noun == "rows" else f"pass 2,000 {first} captions from the same source as `reference`, "
        advice = f" To catch more, {cure}raise `max_fpr`, or train a judge on labelled rows of your own."
        return text + advice if caught < 0.5 else text

    def _rule_for(self, negatives: np.ndarray) -> DecisionRule:
        """The rule whose threshold is set by these log-odds of the reference's first class."""
        return DecisionRule(list(self._classes.values()), 0.5, [np.sort(negatives)], self.prior, self.max_fpr)

    def _is_wanted(self, predictions: pd.Series) -> np.ndarray | bool:
        """Whether each prediction is ``keep``, or lists it."""
        if self.keep is None:
            return True
        if pa.types.is_list(self.schema.field("prediction").type):
            return np.array([self._classes[self.keep] in (labels or ()) for labels in predictions], bool)
        return predictions.isin([self._classes[self.keep]]).to_numpy()
