"""Scoring and comparing systems on real references: python -m tests.benchmarks.scoring [speed|nulls] [SIZE]

`speed` is timed beside pycocoevalcap, on SIZE images. `nulls` counts false findings in SIZE true nulls of each size.
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

import embedstore
from embedstore.scoring import _treebank as treebank
from embedstore.scoring._files import match
from embedstore.scoring._metrics import caption_scores

from .timing import DATA, report, seconds

RESULTS = DATA / "scoring" / "blip2_opt2.7b_coco_results.json"
REFERENCES = DATA / "scoring" / "coco_karpathy_test_references.json"


def main(n_images=5000):
    """Tokenising counts against us, and in a comparison so does reading the files. pycocoevalcap gets its tokens."""
    if not RESULTS.exists():
        print(f"Scoring: skipped, as there is no {RESULTS}.")
        return
    matched = match([RESULTS], REFERENCES)
    images, blip, references = matched.images[:n_images], matched.results[0][:n_images], matched.references[:n_images]
    # The other two systems are BLIP-2 with some of its captions handed to the wrong image.
    systems = [blip, *([blip[n - 1] if n % step == 0 else blip[n] for n in range(len(blip))] for step in (50, 10))]
    ready_references, *ready_systems = (
        {number: [" ".join(treebank.tokenise(caption)) for caption in group] for number, group in enumerate(groups)}
        for groups in (references, *([[caption] for caption in system] for system in systems))
    )
    ours, theirs = {}, {}

    def pycocoevalcap(number):
        ready = ready_references, ready_systems[number]
        bleu = Bleu(4).compute_score(*ready, verbose=0)[0]
        theirs[number] = [*bleu, Rouge().compute_score(*ready)[0], Cider().compute_score(*ready)[0]]

    def score():
        treebank._tokens.cache_clear()
        return caption_scores(blip, references)

    def compare():
        treebank._tokens.cache_clear()
        ours.update(json.loads(embedstore.compare_systems(files, REFERENCES, resamples=1000).to_json())["systems"])

    times = [seconds(lambda number=number: pycocoevalcap(number)) for number in range(3)]
    report(f"Scoring {len(blip):,} results", seconds(score, 3), "pycocoevalcap's scorers", np.median(times), 3)
    with TemporaryDirectory() as folder:
        files = [Path(folder, f"{number}.json") for number in range(3)]
        for file, captions in zip(files, systems, strict=True):
            file.write_text(json.dumps([{"image": i, "caption": c} for i, c in zip(images, captions, strict=True)]))
        report("Comparing three systems", seconds(compare, 3), "pycocoevalcap on each once", sum(times), 1)
    metrics = list(score())
    found = [[system[key] for key in metrics] for system in ours.values()]
    np.testing.assert_allclose(found, list(theirs.values()), atol=1e-9)


def true_nulls(references, n_images, trials):
    """Yield comparisons of two systems that are equal: each takes a random one of an image's human captions."""
    rng = np.random.default_rng(n_images)
    for seed in range(trials):
        groups = {int(n): rng.permutation(references[n]).tolist() for n in rng.choice(len(references), n_images, False)}
        systems = {name: {n: group[place] for n, group in groups.items()} for place, name in enumerate("ab")}
        yield embedstore.compare_systems(systems, {n: group[2:] for n, group in groups.items()}, seed=seed)


def nulls(trials=1000):
    references = match([RESULTS], REFERENCES).references
    for n_images in (50, 300):
        rejected, missed, listed = [], [], []
        for comparison in true_nulls(references, n_images, trials):
            rejected.append([each["p_value"] < 0.05 for each in comparison.comparisons])
            missed.append([not each["interval"][0] <= 0 <= each["interval"][1] for each in comparison.comparisons])
            phrases = comparison.systems["a"]["giveaways"]
            listed.append(bool(phrases["overuses"] or phrases["avoids"]))
        print(f"{trials:,} true nulls of {n_images} images:", *(each["metric"] for each in comparison.comparisons))
        for title, found in {
            "p under 0.05": rejected,
            "interval misses 0": missed,
            "a phrase is listed": listed,
        }.items():
            print(f"  {title}:", *(f"{share:.1%}" for share in np.atleast_1d(np.mean(found, axis=0))), flush=True)


if __name__ == "__main__":
    {"speed": main, "nulls": nulls}[sys.argv[1] if sys.argv[1:] else "speed"](*map(int, sys.argv[2:]))
