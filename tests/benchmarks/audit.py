"""How often `audit` is right, on mixtures of writers that the judge never saw, from no machines to all.

python -m tests.benchmarks.audit
"""

from itertools import cycle, product

import numpy as np
import pandas as pd

import judges
from judges.curating._shares import BANDS, EDGES, WriterErrors
from tests.benchmarks.timing import DATA

SHARES = [0, 0.1, 0.3, 0.45, 0.7, 0.9, 1]
ROWS = 500
SHAPE = len(BANDS), len(EDGES) + 1


def mixed(human, machine, share, n, rng):
    """The counts (bands, bins) of n captions, drawn from two writers' histograms."""
    sizes = n - round(share * n), round(share * n)
    parts = [rng.multinomial(size, own.ravel() / own.sum()) for size, own in zip(sizes, (human, machine), strict=True)]
    return sum(parts).reshape(SHAPE)


def with_writers_left_out(training, bands):
    """Yield the truth, estimate and interval for pairs of a judge's recorded writers, which leave its record too."""
    record, rng, histograms = training["left_out"], np.random.default_rng(0), {"human": {}, "machine": {}}
    for each in record["writers"]:
        if each["band"] in bands:
            own = histograms[each["label"]].setdefault(each["writer"], np.zeros(SHAPE))
            own[each["band"]] += each["histogram"]
    people, machines = ([pair for pair in side.items() if pair[1].sum() >= 140] for side in histograms.values())
    for (person, human), (model, machine) in zip(cycle(people), machines):
        others = [each for each in record["writers"] if each["writer"] not in (person, model)]
        errors = WriterErrors({"left_out": {"writers": others}})
        for share in SHARES:
            yield share, *errors.estimate(mixed(human, machine, share, 2000, rng))


def on_measuring_sets(people, machines, with_reference):
    """Yield the same for captions that no judge was trained on. A reference comes from another half of each set."""
    judge, rng = judges.load("fast"), np.random.default_rng(0)
    for pair, share in product(product(people, machines), SHARES):
        halves = [np.array_split(rng.permutation(own.to_numpy(object)), 2) for own in pair]
        sizes = ROWS - round(share * ROWS), round(share * ROWS)
        drawn = [rng.choice(own[0], size, replace=len(own[0]) < size) for own, size in zip(halves, sizes, strict=True)]
        labelled = [
            pd.DataFrame({"caption": own[1][:500], "label": label})
            for own, label in zip(halves, ["human", "machine"], strict=True)
        ]
        data = pd.DataFrame({"caption": np.concatenate(drawn)})
        found = judges.audit(data, judge=judge, reference=pd.concat(labelled) if with_reference else None)
        yield share, found.share, *found.interval


def line(name, results):
    truth, value, low, high = np.transpose(list(results))
    errors, widths, held = np.abs(value - truth), high - low, (low <= truth) & (truth <= high)
    figures = [f"{each.mean():.3f} ({each.max():.3f})".replace("0.", ".") for each in (errors, widths)]
    print(f"| {name} | {held.sum()} of {len(held)} | {figures[0]} | {figures[1]} |", flush=True)


def main():
    rows = pd.read_parquet(DATA / "modern" / "captions.parquet")
    turing = pd.read_csv(DATA / "turing" / "captions.csv", keep_default_na=False)
    rows = pd.concat([rows[rows["use"] == "measure"], turing.assign(set="turing")])
    rows["long"] = rows["caption"].str.split().str.len() >= 40

    def sets(label, long, *names):
        return [
            rows.query(
                "set == @name and label == @label and long == @long",
                local_dict={"name": name, "label": label, "long": long},
            )["caption"]
            for name in names
        ]

    long = sets("human", True, "ade20k_sequences_human"), sets("machine", True, "captionqa_qwen25", "coco_aimagelab")
    short = (
        sets("human", False, "flickr8k_human", "ade20k_captions_human", "turing"),
        sets("machine", False, "coco_aimagelab", "turing"),
    )
    print("| Mixtures | Intervals that hold | Error: mean (worst) | Width: mean (widest) |")
    for name, pools in [("Long", long), ("Short", short)]:
        line(f"{name}, new sets", on_measuring_sets(*pools, with_reference=False))
        line(f"{name}, new sets, with a reference", on_measuring_sets(*pools, with_reference=True))
    for name, bands in [("Long", [4, 5]), ("Short", [1, 2])]:
        line(f"{name}, training writers left out", with_writers_left_out(judges.load("fast").training, bands))


if __name__ == "__main__":
    main()
