"""How the shipped judges do on sets that they never learned from: `python -m tests.benchmarks.shipped_judges`.

`fast` reads every caption. Then both judges read the sample of short ones that `make shipped-judge` embeds, and the
Turing captions that `make real-stores` embeds. The argument `fast` leaves those out.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import embedstore
import judges
from tests.benchmarks.timing import DATA
from tools.shipped.captions import read_captions, texts_of
from tools.shipped.heavy import style_sample

LEAST_ROWS = 100  # of a set, at one length


def judged(judge, texts, X):
    """The texts with their log-odds, and whether they are flagged by default and at `max_fpr=0.01`."""
    found = judge.assess(X)
    flags = {"flagged": judge.rule().flagged(found), "at 1%": judge.rule(max_fpr=0.01).flagged(found)}
    return texts.assign(log_odds=np.nan_to_num(found.log_odds), **flags)


def report(title, texts):
    """Print each set's share flagged, and figures in which each set of a class counts the same."""
    texts = texts[texts.groupby("set")["set"].transform("size") >= LEAST_ROWS]
    weights = 1 / texts.groupby(["label", "set"])["set"].transform("size")
    shares = texts.groupby(["label", "set"])[["flagged", "at 1%"]].mean()
    auroc = roc_auc_score(texts["label"] == "machine", texts["log_odds"], sample_weight=weights)
    balanced = (1 + shares["flagged"]["machine"].mean() - shares["flagged"]["human"].mean()) / 2
    print(f"\n{title}: {len(texts):,} captions, AUROC {auroc:.3f}, balanced accuracy {balanced:.3f}")
    print(shares.groupby("label").agg(["mean", "min", "max", "size"]).round(3), shares.round(3), sep="\n")


def left_out_errors(judge):
    """The share flagged in each band of length, as a mean over unseen writers and their range."""
    record = judge.training["left_out"]
    table = pd.DataFrame(record["writers"]).eval("share = flagged / n")
    table["words from"] = np.array(record["bands"])[table["band"]]
    return table.groupby(["kind", "words from"])["share"].agg(["mean", "min", "max", "size"]).round(2)


def main(only=None):
    warnings.simplefilter("ignore")
    fast, rows = judges.load("fast"), read_captions(DATA).query("use == 'measure'")
    declined = (fast.verdicts(rows["caption"])["prediction"] == "").groupby(rows["set"]).mean()
    print("declined:", declined[declined > 0.001].round(3).to_dict(), left_out_errors(fast), sep="\n")
    texts = texts_of(rows)
    turing = pd.read_csv(DATA / "turing" / "captions.csv", keep_default_na=False).assign(set="turing")
    for title, own in {"long": texts[texts["long"]], "short": texts[~texts["long"]], "Turing": turing}.items():
        report(f"fast, {title}", judged(fast, own, own["caption"]))
    if only == "fast":
        return

    heavy, sample = judges.load("shipped"), texts[style_sample(texts)]
    store = embedstore.open("stores/shipped/style.zarr")
    row_of = {caption: row for row, caption in enumerate(store.rows["caption"])}
    report("fast, sample", judged(fast, sample, sample["caption"]))
    report("shipped, sample", judged(heavy, sample, store["style"][[row_of[text] for text in sample["caption"]]]))
    store = embedstore.open("stores/turing.zarr")
    report("shipped, Turing", judged(heavy, store.rows.assign(set="turing"), store))


if __name__ == "__main__":
    main(*sys.argv[1:])
