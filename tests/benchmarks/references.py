"""`audit` and the filter with 2,000 people's captions as the reference: from the same crawl, another, and elsewhere.

python -m tests.benchmarks.references
"""

import io
import re
import warnings
from contextlib import redirect_stderr

import numpy as np
import pandas as pd
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer

import judges
from embedstore import InputError
from tests.benchmarks.timing import DATA

# People and machines that no shipped judge was trained on.
PAIRS = [
    ("laion2b_alt_human", "laion_coco_blip"),
    ("laion2b_alt_human", "laion_capsfusion_mixed"),
    ("redcaps_human", "laion_coco_blip"),
    ("redcaps_human", "cartoon_jokes_llms"),
    ("flickr8k_human", "coco_aimagelab"),
    ("audiocaps_human", "laion_coco_blip"),
    ("remote_sensing_human", "coco_aimagelab"),
    ("oldnyc_human", "coco_vibecheck"),
]


def read_sets():
    """Each set's distinct captions, shuffled."""
    rows = pd.concat([pd.read_parquet(DATA / name / "captions.parquet") for name in ("wild", "modern")])
    rows = rows.drop_duplicates(["set", "caption"]).sample(frac=1, random_state=0)
    return {name: own["caption"].tolist() for name, own in rows.groupby("set")}


def mixture(people, machines, share, size=4000):
    size = min(size, int(len(people) / (1 - share)))
    machines = machines[: round(share * size)]
    people = people[: size - len(machines)]
    return pd.DataFrame({"caption": people + machines, "truth": ["human"] * len(people) + ["machine"] * len(machines)})


def measure(reference, rows, judge="fast"):
    """The audit's error on the rows that it judges, and what the filter drops, unless it refuses the reference."""
    options = {"reference": pd.DataFrame({"caption": reference}), "judge": judge}
    is_judged = judges.predict(rows, judge=judge, progress=False)["prediction"] != ""
    found, truth = judges.audit(rows, **options), rows["truth"][is_judged].eq("machine").mean()
    low, high = found.interval
    figures = {"truth": truth, "error": abs(found.share - truth), "holds": low <= truth <= high, "width": high - low}
    try:
        with redirect_stderr(io.StringIO()) as said:
            kept = judges.predict(rows, keep="human", **options)["truth"].value_counts()
    except InputError:
        return figures | {"refused": True}
    dropped = 1 - kept.reindex(["human", "machine"], fill_value=0) / rows["truth"].value_counts()
    expected = int(re.search(r"Expect about (\d+)%", said.getvalue())[1]) / 100
    figures |= {"people dropped": dropped["human"], "machines dropped": dropped["machine"], "expected": expected}
    return figures | {"refused": False}


def by_topic(captions, strength, seed):
    """Split captions into two crawls that favour different topics."""
    rng = np.random.default_rng(seed)
    topics = TruncatedSVD(40, random_state=0).fit_transform(TfidfVectorizer(min_df=3).fit_transform(captions))
    leaning = topics / topics.std(axis=0) @ rng.normal(size=40)
    is_first = strength * (leaning - leaning.mean()) / leaning.std() + rng.logistic(size=len(captions)) > 0
    return np.array(captions, object)[is_first][:2000].tolist(), np.array(captions, object)[~is_first].tolist()


def cases(sets):
    """Yield each case's kind, name, reference and rows."""
    for people, machines in PAIRS:
        for share in (0, 0.1, 0.4):
            rows = mixture(sets[people][2000:], sets[machines], share)
            yield "same crawl", f"{people}, {machines}", sets[people][:2000], rows
    alt, forum, shop = sets["laion2b_alt_human"], sets["redcaps_human"], sets["myntra_products_human"]

    def with_some(other):
        return np.random.default_rng(0).permutation(np.array(alt[2000:5400] + other[:600], object)).tolist()

    others = [
        ("another crawl", "shop pages are added", alt[:2000], with_some(shop)),
        ("another crawl", "plain descriptions are added", alt[:2000], with_some(sets["flickr8k_human"])),
        ("another crawl", "a forum gives way to an archive", alt[:1700] + forum[:300], with_some(sets["oldnyc_human"])),
        ("another crawl", "topics shift a little", *by_topic(alt, 0.7, 0)),
        ("another crawl", "topics shift much", *by_topic(alt, 1.5, 1)),
        ("elsewhere", "a forum for alt text", forum[:2000], alt),
        ("elsewhere", "a forum for shop pages", forum[:2000], shop),
        ("elsewhere", "sounds for photos", sets["audiocaps_human"][:2000], sets["flickr8k_human"]),
    ]
    for kind, name, reference, people in others:
        for share in (0, 0.3):
            yield kind, name, reference, mixture(people, sets["laion_coco_blip"], share)


def main():
    warnings.simplefilter("ignore")
    judge = judges.load("fast")
    lines = [{"kind": kind, "case": name} | measure(*case, judge) for kind, name, *case in cases(read_sets())]
    table = pd.DataFrame(lines)
    print(table.round(3).to_string(index=False))
    print(table.drop(columns=["case", "truth"]).groupby("kind").mean().round(3).to_string())


if __name__ == "__main__":
    main()
