"""BLEU, ROUGE-L and CIDEr of 5,000 results against pycocoevalcap's scorers: python -m tests.benchmarks.scoring"""

import numpy as np
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from embedstore.scoring import _treebank as treebank
from embedstore.scoring.files import match
from embedstore.scoring.metrics import caption_scores

from .timing import DATA, report, seconds


def main():
    """Tokenising counts against us. pycocoevalcap gets its tokens ready."""
    if not (folder := DATA / "scoring").exists():
        print(f"Scoring: skipped, as there is no {folder}.")
        return
    matched = match(folder / "blip2_opt2.7b_coco_results.json", folder / "coco_karpathy_test_references.json")
    results, references, scores = matched.results["caption"].tolist(), matched.references, {}
    ready = [
        {number: [" ".join(treebank.tokenise(caption)) for caption in group] for number, group in enumerate(groups)}
        for groups in (references, [[caption] for caption in results])
    ]

    def ours():
        treebank._tokens.cache_clear()
        scores["ours"] = list(caption_scores(results, references).values())

    def theirs():
        bleu = Bleu(4).compute_score(*ready, verbose=0)[0]
        scores["theirs"] = [*bleu, Rouge().compute_score(*ready)[0], Cider().compute_score(*ready)[0]]

    report(f"Scoring {len(results):,} results", seconds(ours, 3), "pycocoevalcap's scorers", seconds(theirs, 3), 3)
    np.testing.assert_allclose(scores["ours"], scores["theirs"], atol=1e-9)


if __name__ == "__main__":
    main()
