"""Comparing systems, against pycocoevalcap's scorers and SciPy's resampling."""

import json
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from scipy import stats

import embedstore
from embedstore import InputError, compare_systems
from embedstore.scoring._comparison import system_names
from embedstore.scoring._files import match
from embedstore.scoring._resampling import holm
from embedstore_cli.main import commands
from tests.benchmarks import scoring as benchmark

METRICS = ["bleu_1", "bleu_2", "bleu_3", "bleu_4", "rouge_l", "cider"]
RNG = np.random.default_rng(0)
TRUTHS = [RNG.integers(200, size=RNG.integers(6, 12)) for _ in range(80)]
AWKWARD = "=a_b|c & 5% <i>{x}$#^~\\ *[y]*\nz"


def writer(mistakes):
    """Captions that are the true ones, with this share of their words wrong."""
    wrong = [np.where(RNG.random(len(words)) < mistakes, RNG.integers(200), words) for words in TRUTHS]
    return {image: " ".join(f"w{word}" for word in words[RNG.integers(2) :]) for image, words in enumerate(wrong)}


PEOPLE = [writer(0.2) for _ in range(3)]
REFERENCES = {image: [person[image] for person in PEOPLE] for image in PEOPLE[0]}
SYSTEMS = {"good": writer(0.2), "close": writer(0.22), "bad": writer(0.6)}


def pycocoevalcap(results, images):
    """The scores of these images together, and of each."""
    both = {n: REFERENCES[i] for n, i in enumerate(images)}, {n: [results[i]] for n, i in enumerate(images)}
    bleu, each_bleu = Bleu(4).compute_score(*both, verbose=0)
    (rouge, each_rouge), (cider, each_cider) = Rouge().compute_score(*both), Cider().compute_score(*both)
    return [*bleu, rouge, cider], np.transpose([*each_bleu, each_rouge, each_cider])


@pytest.fixture
def files(tmp_path):
    """Three systems that name and order their images differently, and lack some, then the references."""
    good = [{"image_id": image, "caption": text} for image, text in SYSTEMS["good"].items() if image >= 3]
    (tmp_path / "good.json").write_text(json.dumps([*good, {"image_id": 999, "caption": "has no reference"}]))
    for name, last in (("close", 80), ("bad", 78)):
        rows = [(f"{image:012}.jpg", SYSTEMS[name][image]) for image in reversed(range(last))]
        pd.DataFrame(rows, columns=["image", "caption"]).to_csv(tmp_path / f"{name}.csv", index=False)
    references = pd.DataFrame({"image": REFERENCES.keys(), "caption": REFERENCES.values()}).explode("caption")
    references.to_csv(tmp_path / "references.csv", index=False)
    return [tmp_path / name for name in ("good.json", "close.csv", "bad.csv", "references.csv")]


def run(files, *more):
    words = ["score", *files[:-1], "--references", files[-1], *more]
    return CliRunner().invoke(commands, [*map(str, words)], catch_exceptions=False).stdout


def test_the_shared_images_get_the_scores_of_pycocoevalcap(files, tmp_path):
    found = json.loads(run(files, "--json", "--per-image", tmp_path / "each.csv", "--table", tmp_path / "all.csv"))
    each, table = pd.read_csv(tmp_path / "each.csv"), pd.read_csv(tmp_path / "all.csv", index_col="system")
    assert list(found) == ["systems", "comparisons"] and len(found["comparisons"]) == 3 * len(METRICS)
    for (name, system), n_left_out in zip(found["systems"].items(), (3, 5, 3), strict=True):
        together, by_image = pycocoevalcap(SYSTEMS[name], range(3, 78))
        assert [system[key] for key in METRICS] == pytest.approx(together) == table.loc[name, METRICS].tolist()
        assert (system["n_images"], system["n_left_out"]) == (75, n_left_out)
        assert table.loc[name, ["cider_low", "cider_high"]].tolist() == pytest.approx(system["intervals"]["cider"])
        np.testing.assert_allclose(each[each["system"] == name].sort_values("image")[METRICS], by_image, atol=1e-9)
    assert "not every system has them: 6 (3 in good, 5 in close, 3 in bad)" in run(files)


def test_the_order_of_the_files_changes_only_signs(files):
    forward, back = (compare_systems(order, files[3]).comparisons for order in (files[:2], files[1::-1]))
    for a, b in zip(forward, back, strict=True):
        assert (a["p_value"], a["difference"]) == (b["p_value"], -b["difference"])
        assert a["interval"] == pytest.approx([-bound for bound in reversed(b["interval"])])


def test_intervals_and_tests_of_a_mean_are_those_of_scipy():
    comparison = compare_systems(SYSTEMS, REFERENCES, resamples=5000)
    a, b = (pycocoevalcap(SYSTEMS[name], range(80))[1][:, -1] for name in ("good", "close"))
    found, options = comparison.comparisons[5], {"n_resamples": 5000, "random_state": 0}
    assert (found["systems"], found["metric"]) == (["good", "close"], "cider")
    for ours, values in ((found["interval"], a - b), (comparison.systems["good"]["intervals"]["cider"], a)):
        theirs = stats.bootstrap([values], np.mean, method="percentile", **options).confidence_interval
        assert ours == pytest.approx(theirs, abs=0.2 * stats.sem(values))
    test = stats.permutation_test([a - b], np.mean, permutation_type="samples", **options)
    assert 0.05 < found["p_value"] == pytest.approx(test.pvalue, abs=0.04)
    assert comparison.comparisons[11]["p_value"] == 1 / 5001


def test_the_test_of_corpus_bleu_is_that_of_every_swap_scored_again():
    pair, images = [{image: SYSTEMS[name][image] for image in range(6)} for name in ("good", "bad")], range(6)

    def gap(swaps):
        a, b = ({image: [pair[side ^ swaps >> image & 1][image]] for image in images} for side in (0, 1))
        first, second = (Bleu(2).compute_score({i: REFERENCES[i] for i in images}, c, verbose=0)[0][1] for c in (a, b))
        return abs(first - second)

    gaps = np.array([gap(swaps) for swaps in range(64)])
    found = compare_systems(dict(zip("ab", pair, strict=True)), REFERENCES, resamples=20_000).comparisons[1]
    assert found["p_value"] == pytest.approx((gaps >= gaps[0] - 1e-9).mean(), abs=0.008)


def test_a_system_does_not_differ_from_itself():
    for each in compare_systems({"a": SYSTEMS["good"], "b": SYSTEMS["good"]}, REFERENCES).comparisons:
        assert (each["difference"], each["p_value"], each["interval"]) == (0, 1, pytest.approx([0, 0], abs=1e-12))


def test_holm():
    assert holm([0.04, 0.01, 0.6, 0.035, 0.9]) == pytest.approx([0.14, 0.05, 1, 0.14, 1])


@pytest.mark.slow
@pytest.mark.skipif(not benchmark.REFERENCES.exists(), reason="the real data is absent: set EMBEDSTORE_DATA")
def test_about_one_true_null_in_twenty_is_rejected_on_real_references():
    nulls = benchmark.true_nulls(match([benchmark.RESULTS], benchmark.REFERENCES).references, 40, 150)
    assert 0.02 < np.mean([each["p_value"] < 0.05 for null in nulls for each in null.comparisons]) < 0.09


def test_a_metric_of_the_users_may_skip_rows():
    metrics = {
        "long": lambda rows: rows["caption"].str.len().where(rows["image"] != "0"),
        "none": lambda rows: [None] * 240,
    }
    comparison = compare_systems(SYSTEMS, REFERENCES, metrics=metrics)
    assert comparison.systems["bad"]["long"] == pytest.approx(np.mean([*map(len, SYSTEMS["bad"].values())][1:]))
    assert comparison.systems["bad"]["none"] is None and "NaN" not in comparison.to_json() + str(comparison)


def test_names_stay_text_in_every_table(tmp_path):
    comparison = compare_systems({AWKWARD: SYSTEMS["good"], "b\x1b[2J": SYSTEMS["bad"]}, REFERENCES)
    for suffix in ("csv", "md", "tex"):
        comparison.write_table(tmp_path / f"t.{suffix}")
    assert pd.read_csv(tmp_path / "t.csv")["system"][0] == f"'{AWKWARD}" and "\x1b" not in str(comparison)
    rows = [line for line in (tmp_path / "t.md").read_text().splitlines() if line.startswith("|")]
    assert [len(re.findall(r"(?<!\\)\|", row)) for row in rows] == [8] * 7
    assert rows[2].startswith(r"| =a\_b\|c &amp; 5% &lt;i&gt;{x}\$\#^\~\\ \*\[y\]\* z |")
    latex = r"=a\_b\textbar{}c \& 5\% \textless{}i\textgreater{}\{x\}\$\#\textasciicircum{}\textasciitilde{}"
    assert latex + r"\textbackslash{} {*}{[}y{]}{*} z & $" in (tmp_path / "t.tex").read_text()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on the PATH")
def test_the_latex_compiles(tmp_path):
    compare_systems({AWKWARD: SYSTEMS["good"], "[b]": SYSTEMS["bad"]}, REFERENCES).write_table(tmp_path / "t.tex")
    (tmp_path / "paper.tex").write_text(r"\documentclass{article}\begin{document}\input{t}\end{document}")
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout


def test_files_with_one_stem_get_names_of_their_own():
    files = ["runs/a/out.json", "runs/b/out.json", "runs/b/out.csv", "runs/v1.5.json"]
    assert system_names(files) == ["a/out", "b/out.json", "b/out.csv", "v1.5"]


@pytest.mark.parametrize(
    ("results", "options", "message"),
    [
        ({"a": {1: "x"}, "b": {2: "y"}}, {}, "none of the images.*image '2', and they image '1'"),
        (["a.json", "./a.json"], {}, "given twice"),
        ([SYSTEMS["good"]], {}, "a dict from each system's name"),
        (SYSTEMS, {"resamples": 3}, "`resamples` must be a whole number from 40"),
        (SYSTEMS, {"fit_model": "clip"}, "needs the photos"),
        (SYSTEMS, {"images": "nowhere"}, "no photo under nowhere for 80 of the images"),
        (SYSTEMS, {"metrics": {"cider": len}}, "'cider' is taken"),
        (SYSTEMS, {"metrics": {"n": len}}, "one finite number"),
    ],
)
def test_bad_arguments_are_named(results, options, message):
    with pytest.raises(InputError, match=message):
        compare_systems(results, REFERENCES, **options)


def test_score_points_to_the_function_for_several_systems(files):
    with pytest.raises(InputError, match="compare_systems"):
        embedstore.score(files[:3], files[3])


def test_no_output_replaces_an_input_or_another_output(files, tmp_path):
    for words, message in [
        (["--table", files[1]], "--table .* would write over"),
        (["--per-image", files[3]], "--per-image .* would write over"),
        (["--table", tmp_path / "t.csv", "--per-image", tmp_path / "t.csv"], "file of its own"),
        (["--table", tmp_path / "t.csv", "--table", tmp_path / "t.docx"], r"\.csv, \.md or \.tex"),
    ]:
        with pytest.raises(InputError, match=message):
            run(files, *words)
    assert not (tmp_path / "t.csv").exists()
