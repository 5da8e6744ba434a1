"""How the shipped judges do, on writers that they never saw: `python -m tests.benchmarks.shipped_judges`.

`fast` reads every caption. Then the default judge and OpenAI's RoBERTa detector are compared with it on a sample,
which takes about ten minutes of one core, and the default judges all the Turing captions in `stores/turing.zarr`,
which `make real-stores` writes. The argument `fast` leaves those out.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import embedstore
import judges
from tests.benchmarks.timing import DATA
from tools.shipped.captions import read_captions, without_opening

DETECTOR = "openai-community/roberta-base-openai-detector"


def left_out_errors(judge):
    """The share flagged in each band of length, as a mean over writers and their range."""
    record = judge.training["left_out"]
    table = pd.DataFrame(record["writers"]).eval("share = flagged / n")
    table["words from"] = np.array(record["bands"])[table["band"]]
    return table.groupby(["kind", "words from"])["share"].agg(["mean", "min", "max", "size"]).round(2)


def imitators(judge):
    """The share caught of the two models that were tuned to imitate people, when each was left out."""
    table = pd.DataFrame(judge.training["left_out"]["writers"])
    parts = {
        "PaLI, from 40 words": "writer == 'pali' and band >= 4",
        "tuned Qwen3-VL": "writer == 'qwen' and kind == 'captioner'",
    }
    sums = {name: table.query(query)[["flagged", "n"]].sum() for name, query in parts.items()}
    return ", ".join(f"{name} {own['flagged'] / own['n']:.0%} of {own['n']}" for name, own in sums.items())


def measuring_sets():
    """The captions that no judge trained on, by the name of the test that they belong to."""
    rows = read_captions(DATA)
    rows = rows[rows["use"] == "measure"]
    rows = rows.assign(rank=rows.groupby(["set", "kind"]).cumcount())
    turing = pd.read_csv(DATA / "turing" / "captions.csv", keep_default_na=False).sample(frac=1, random_state=0)
    turing["rank"] = turing.groupby("label").cumcount()
    english = rows[rows["language"] == "en"]
    long, short = english[english["words"] >= 40], english[english["words"] < 35]
    long = long[long["set"].isin(["ade20k_sequences_human", "captionqa_qwen25", "coco_aimagelab", "docci_iiw_mixed"])]
    return {
        "long": long,
        "short": short[short["set"] != "ade20k_sequences_human"],
        "Turing": turing.assign(set="turing", kind=np.where(turing["label"] == "human", "human", "captioner")),
        "other languages": rows[rows["language"] != "en"],
    }


def middle(caption):
    words = caption.split()
    return " ".join(words[len(words) // 2 - 10 :][:20])


def detector_log_odds(captions):
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer, model = (kind.from_pretrained(DETECTOR) for kind in (AutoTokenizer, AutoModelForSequenceClassification))
    with torch.inference_mode():
        order = np.argsort([len(caption) for caption in captions])  # so that a batch has little padding
        batches = ([captions[row] for row in order[start : start + 16]] for start in range(0, len(order), 16))
        inputs = (tokenizer(batch, padding=True, truncation=True, return_tensors="pt") for batch in batches)
        logits = torch.cat([model(**batch).logits for batch in inputs]).numpy()[np.argsort(order)]
    return logits[:, model.config.label2id["Fake"]] - logits[:, model.config.label2id["Real"]]


def summary(rows, log_odds):
    """Balanced accuracy, in which each set of a class counts the same, AUROC, and the share of each set flagged."""
    flagged = pd.Series(log_odds > 0).groupby([rows["kind"].to_numpy(), rows["set"].to_numpy()]).mean()
    human = flagged.index.get_level_values(0) == "human"
    weights = 1 / rows.groupby(["kind", "set"])["kind"].transform("size")
    auroc = roc_auc_score(rows["kind"] != "human", np.nan_to_num(log_odds), sample_weight=weights)
    shares = ", ".join(f"{name} ({kind}) {share:.1%}" for (kind, name), share in flagged.items())
    return f"{(1 - flagged[human].mean() + flagged[~human].mean()) / 2:.3f}, AUROC {auroc:.3f}; flagged: {shares}"


def tests_of(sets):
    long = sets["long"].query("label != 'mixed'")
    return {
        "long": long,
        "long, without the opening": long.assign(caption=long["caption"].map(without_opening)),
        "20 words from the middle": long.assign(caption=long["caption"].map(middle)),
        "short": sets["short"],
        "Turing": sets["Turing"],
    }


def samples_of(tests):
    """The first captions of each set, in their shuffled order. There is one long human set, so it gives more."""
    long = "rank < 50 or (kind == 'human' and rank < 150)"
    limits = {"long": long, "20 words from the middle": long, "short": "rank < 50", "Turing": "rank < 100"}
    return {name: tests[name].query(limit) for name, limit in limits.items()}


def main(only=None):
    warnings.simplefilter("ignore")
    fast, default, sets = judges.load("fast"), judges.load("shipped"), measuring_sets()
    for name, judge in (("fast", fast), ("default", default)):
        print(f"{name}, left-out writers:\n{left_out_errors(judge)}\n{imitators(judge)}")
    for rows in sets.values():
        declined = (fast.verdicts(rows["caption"])["prediction"] == "").groupby(rows["set"]).mean()
        print("declined:", ", ".join(f"{name} {share:.1%}" for name, share in declined.items()))

    tests = tests_of(sets)
    for name, rows in tests.items():
        print(f"fast, {name}: {summary(rows, fast.assess(rows['caption']).log_odds)}")
    limited = pd.Series(fast.predict(sets["long"]["caption"], max_fpr=0.01) == "machine", sets["long"].index)
    print("fast, long, flagged at max_fpr=0.01:", limited.groupby(sets["long"]["set"]).mean().round(3).to_dict())

    if only == "fast":
        return
    store = embedstore.open("stores/turing.zarr")
    rows = store.rows.assign(set="turing", kind=store.rows["label"].replace("machine", "captioner"))
    print(f"default, Turing: {summary(rows, default.assess(store).log_odds)}")
    for name, rows in samples_of(tests).items():
        captions = rows["caption"].tolist()
        print(f"{name}, {len(rows)} captions:\n  fast: {summary(rows, fast.assess(captions).log_odds)}")
        print(f"  default: {summary(rows, default.assess(captions).log_odds)}")
        print(f"  detector: {summary(rows, detector_log_odds(captions))}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
