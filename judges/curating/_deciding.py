"""What ``predict`` makes of a judge's assessment: each row's verdict, whether it is kept, and what that will catch."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import xxhash

from embedstore import InputError, __version__
from embedstore.table._shards import Shard
from embedstore.table._table import Table
from embedstore.table.formats._base import RecordVerdicts

from ..saved._decisions import JUDGED, REASONS, Assessment, DecisionRule, Rule, least_rate
from ._judging import Judging, Source
from ._reference import Reference

_SAFE_FPR = 0.01
# Each row is counted under its entry of REASONS. These count the kept rows, and add up each length's chance of a catch.
_KEPT, _CAUGHT = "kept", "caught"


@dataclass(frozen=True)
class Deciding:
    """A `Judging` with the options of ``predict``. It is pickled to each worker."""

    judging: Judging
    reference: Reference | None
    keep: str | None
    declined: str | None
    prior: float | None
    max_fpr: float | None
    explain: bool

    def __post_init__(self) -> None:
        if self.keep not in (None, *(classes := [str(each) for each in self.rule.classes])):
            raise InputError(f"`keep` takes {' or '.join(classes) or 'no class'} with this judge, not {self.keep!r}.")
        if self.declined not in (None, "keep", "drop"):
            raise InputError(f"`declined` is 'keep' or 'drop', not {self.declined!r}.")
        if self.explain:
            self.judging.judge.require_words()
            if self.reference and not self.reference.is_positive.any():
                raise InputError("`explain` cannot show what is learned from a `reference` without labels. Drop one.")

    @property
    def keeps_declined(self) -> bool:
        return self.declined == "keep" if self.declined else self.keep in (None, "human")

    @property
    def is_filter(self) -> bool:
        return self.keep is not None or not self.keeps_declined

    @cached_property
    def limit(self) -> float | None:
        """The limit on false positives. A filter that would otherwise drop many people's captions gets one unasked."""
        if self.max_fpr is None and self.reference:
            return max(_SAFE_FPR, least_rate(np.sum(~self.reference.is_positive)))
        is_unsafe = self.judging.judge.declines and self.keep == "human" and self.prior is None
        return _SAFE_FPR if self.max_fpr is None and is_unsafe else self.max_fpr

    @cached_property
    def rule(self) -> Rule:
        contrast = self.judging.contrast
        return self._rule_for(contrast.people.log_odds) if contrast else self._judge_s_rule

    @cached_property
    def digest(self) -> str:
        """A digest of all that decides the output, besides the input: the judge, the options and the release."""
        judging, known = self.judging, self.reference
        options: list[object] = [judging.judge.digest, judging.images, sorted(judging.reading.columns.items())]
        options += [judging.reading.encoding, self.keep, self.keeps_declined, self.prior, self.limit, self.explain]
        if known:
            options += [known.rows.filter(judging.judge.columns).to_numpy().tolist(), known.is_positive.tolist()]
        return xxhash.xxh3_128_hexdigest(ascii([options, __version__]).encode())

    @cached_property
    def schema(self) -> pa.Schema:
        """The columns that are added to the rows. Even a shard without rows gets them."""
        added = self.rule.verdicts(Assessment.of(np.ones((1, len(self.rule.classes) or 1))))
        fields = [(name, pa.array(added[name].tolist()).type) for name in added]
        return pa.schema(fields + [("explanation", pa.string())] * self.explain)

    def judged(
        self, source: Source, counts: Counter[str], also: Sequence[str] | None = (), for_copying: bool = False
    ) -> Iterator[tuple[Table, pd.DataFrame, np.ndarray]]:
        """Yield a source's rows in chunks, each with its verdicts and the mask of those kept, and add to ``counts``."""
        judge, rule = self.judging.judge, self._judge_s_rule
        for table in self.judging.tables(source, also, for_copying):
            found = self.judging.assess(table, source)
            added, is_judged = self.rule.verdicts(found), found.reasons == JUDGED
            if self.explain:
                added["explanation"] = judge.explanations(table, self.judging.images, found)
            kept = np.where(is_judged, self._is_wanted(added["prediction"]), self.keeps_declined)
            counts.update(dict(zip(REASONS, found.reason_counts.tolist(), strict=True)) | {_KEPT: int(kept.sum())})
            if self.keep is not None and isinstance(rule, DecisionRule) and len(rule.classes) == 2:
                counts[_CAUGHT] += judge.expected_catch(rule, found.words[is_judged]).sum().item()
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
        captions = RecordVerdicts(*joined, self.is_filter, self.keeps_declined, origin)
        # A record may hold several captions, and they are kept only if all of them are wanted.
        records = captions.by_record()
        counts[_KEPT] = int(records.kept[np.searchsorted(records.lines, captions.lines)].sum())
        return records

    def summary(self, counts: Counter[str]) -> str:
        """What a filter kept, and what share of the second class it can expect to have caught."""
        noun = "captions" if "caption" in self.judging.judge.columns else "rows"
        fate = "kept" if self.keeps_declined else "left out"
        text = f"Kept {counts[_KEPT]:,} of {sum(counts[each] for each in REASONS):,} {noun}. Declined ones are {fate}."
        if _CAUGHT not in counts or not counts[REASONS[JUDGED]] or not isinstance(self.rule, DecisionRule):
            return text
        known, contrast, (first, second) = self.reference, self.judging.contrast, self.rule.classes
        caught = contrast.caught(self.rule.cuts[0]) if contrast else None
        if known and known.is_positive.any():
            caught = self.rule.flagged(known.found)[known.is_positive].mean()
        caught = counts[_CAUGHT] / counts[REASONS[JUDGED]] if caught is None else caught
        limit = f", with `max_fpr={self.limit:g}`" if self.limit else ""
        text += f"\nExpect about {caught:.0%} of {second} {noun} of these lengths to have been caught{limit}."
        if caught < 0.5:
            cure = f"pass 2,000 {first} {noun} from the same source as `reference`, " * (not known and noun != "rows")
            text += f" To catch more, {cure}raise `max_fpr`, or train a judge on labelled rows of your own."
        return text

    @cached_property
    def _judge_s_rule(self) -> Rule:
        """The rule for the judge's own scores, without what a contrast adds to them."""
        if not self.reference:
            return self.judging.judge.rule(self.prior, self.limit)
        return self._rule_for(self.reference.found.log_odds[~self.reference.is_positive])

    def _rule_for(self, negatives: np.ndarray) -> DecisionRule:
        """The rule whose threshold is set by these log-odds of the reference's first class."""
        if self.limit and 0 < self.limit < (least := least_rate(len(negatives))):
            raise InputError(f"`reference` is too small for `max_fpr={self.limit:g}`. Add rows, or ask for {least:g}.")
        return DecisionRule.of(
            list(self.judging.judge.rule().classes), 0.5, [np.sort(negatives)], self.prior, self.limit
        )

    def _is_wanted(self, predictions: pd.Series) -> np.ndarray | bool:
        """Whether each prediction is ``keep``, or lists it."""
        if self.keep is None:
            return True
        wanted = next(each for each in self.rule.classes if str(each) == self.keep)
        if pa.types.is_list(self.schema.field("prediction").type):
            return np.array([wanted in (labels or ()) for labels in predictions], bool)
        return predictions.isin([wanted]).to_numpy()
