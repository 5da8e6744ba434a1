import base64
import html
import io
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image

from embedstore._arrays.lazy import ArrayFeature, Join, Ones
from embedstore_cli.main import commands
from judges import audit, evaluate
from judges.report._charts import sample_in_two_dimensions
from tests.judges.samples import make_rows, make_store, make_values

MARKUP = "</text></svg><script>alert(1)</script><img src=x> {{ 7 * 7 }} & $x^$"
SOURCE = "_<b>$\\frac$ 模型"
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --allow-file-access-from-files"
)
# A page of our own that shows the report at a phone's width, and writes down what the browser made of it.
FRAME = """<iframe src="report.html" width="360" onload="
const page = this.contentDocument, all = query => [...page.querySelectorAll(query)];
document.querySelector('pre').textContent = JSON.stringify({
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  active: all('script, link:not([href=&quot;data:,&quot;]), iframe, object, img:not([src^=data]), td b').length,
  requests: this.contentWindow.performance.getEntriesByType('resource').length,
  photos: all('img').map(image => image.naturalWidth),
  charts: all('svg').map(chart => chart.getBoundingClientRect().height),
  captions: all('.caption').map(caption => caption.textContent),
  labels: all('svg text').map(label => label.textContent),
})"></iframe><pre></pre>"""


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    """The folder of a report on awkward text, and its evaluation. A photo's red tells its number."""
    folder, rows = tmp_path_factory.mktemp("report"), make_rows(40)
    values = make_values(rows, (6,), gap=1)
    rows = rows.assign(caption=MARKUP + rows["caption"]).replace({"source": {"git": SOURCE}})
    for number in range(40):
        Image.new("RGB", (600, 300), (6 * number, 0, 0)).save(folder / f"{number}.jpg")
    store = make_store(folder / "s.zarr", rows, x=values)
    options = {"pca": "none,2", "trials": 4, "report": folder / "report.html", "images": folder}
    return folder, evaluate(store, "x", {MARKUP: "naive-bayes"}, **options)


@pytest.mark.slow
def test_the_worst_mistakes_are_shown_with_their_own_photos(reported):
    folder, result = reported
    page, best = (folder / "report.html").read_text(), max(result.results, key=lambda cell: cell["balanced_accuracy"])
    rows = result.predictions[result.predictions["pca"].fillna(0) == (best["pca"] or 0)]
    wrong = rows.query("truth != prediction").sort_values("score", key=abs, ascending=False)
    expected = [row for _, kind in wrong.groupby("truth") for row in kind["row"][:8]]
    assert list(map(int, re.findall(r"<small>row (\d+)", page))) == expected
    photos = [Image.open(io.BytesIO(base64.b64decode(data))) for data in re.findall(r'base64,([^"]+)', page)]
    assert [round(photo.getpixel((9, 9))[0] / 6) for photo in photos] == [row // 5 for row in expected]
    assert f"{best['auroc']:.3f} ±" in page and not re.search("https?:|--images", page)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_in_a_browser_it_is_offline_fits_a_phone_and_keeps_text_as_text(reported, tmp_path):
    (frame := reported[0] / "frame.html").write_text(FRAME)
    root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    words = ["chromium", *FLAGS.split(), *root, f"--user-data-dir={tmp_path}", "--dump-dom", frame.as_uri()]
    output = subprocess.run(words, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(html.unescape(re.search("<pre>(.*)</pre>", output)[1]))
    assert (seen["overflow"], seen["active"], seen["requests"]) == (0, 0, 0)
    assert seen["photos"] == [280] * 16 and len(seen["charts"]) == 5 and min(seen["charts"]) > 50
    assert [caption[: len(MARKUP)] for caption in seen["captions"]] == [MARKUP] * 16 and SOURCE in seen["labels"]


@pytest.mark.slow
def test_many_classes_from_the_command_say_how_to_get_photos(store, tmp_path):
    words = [str(store.path), "-f", "narrow", "-j", "linear-svm", "--trials", "1", "--target", "source", "--json"]
    done = CliRunner().invoke(
        commands, ["evaluate", *words, "--report", str(tmp_path / "r.html")], catch_exceptions=False
    )
    page, (cell,) = (tmp_path / "r.html").read_text(), json.loads(done.stdout)["results"]
    assert "--images DIR" in page and "true \\ called" in page and f"ECE {cell['calibration_error']:.3f}" in page


@pytest.mark.slow
def test_the_headline_is_the_corrected_score(reported):
    page, best = (reported[0] / "report.html").read_text(), reported[1].best
    assert f"<b>{best['balanced_accuracy']:.3f}</b>balanced accuracy" in page and "Corrected for having" in page


def test_a_tiny_store_with_one_column_and_unreadable_photos(tmp_path):
    rows = make_rows(4)[["image"]].assign(label=["human"] * 10 + ["machine"] * 10)
    for name in rows["image"]:
        (tmp_path / name).write_text("not found")
    store = make_store(tmp_path / "s.zarr", rows, x=np.ones((20, 1)))
    evaluate(store, "x", "linear-svm", trials=1, report=tmp_path / "r.html", images=tmp_path)
    page = (tmp_path / "r.html").read_text()
    assert "cannot be read" in page and "too few groups to calibrate" in page and "<img" not in page
    assert "against PCA size" not in page and "generator away" not in page


@pytest.mark.slow
def test_a_colour_means_one_judge_or_one_class_in_every_chart(store, tmp_path):
    evaluate(store, "narrow", ["naive-bayes", "linear-svm"], pca="none,1,2", trials=1, report=tmp_path / "r.html")
    keys, meanings = re.findall(r'"color: (#\w+)">.</i>([^:<]+)', (tmp_path / "r.html").read_text()), {}
    for colour, text in keys:
        meanings.setdefault(colour, set()).add(text.split(", ")[-1])
    assert len(keys) == 9  # two judges in three charts, two classes, and the best judge's bars
    assert sorted(map(list, meanings.values())) == [["human"], ["linear-svm"], ["machine"], ["naive-bayes"]]


@pytest.mark.slow
def test_in_an_audit_a_colour_has_one_meaning_and_no_verdict_is_certain(tmp_path):
    florid = (
        "The image captures a serene lake nestled among vibrant trees, creating a tranquil scene. Additionally, "
        "the scene features several boats, possibly indicating a lively gathering. The overall atmosphere appears "
        "to be peaceful and inviting, suggesting a picturesque setting that showcases the beauty of nature."
    )
    rows = pd.DataFrame({"caption": [florid, "my dog asleep on the sofa", "Ein Hund schläft auf dem Sofa."]})
    audit(rows.assign(site=["a", "b", "c"]), by="site", report=tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    keys = set(re.findall(r'"color: (#\w+)">.</i>([^<]+)', page))
    assert len(keys) == len(dict(keys)) == len({meaning for _, meaning in keys}) == 3
    assert "over 0.9999" in page and "1.0000" not in page

    audit(rows[2:].assign(site="c"), by="site", report=tmp_path / "r.html")  # every caption is declined
    page = (tmp_path / "r.html").read_text()
    assert "By the column site" in page and "<svg" not in page


@pytest.mark.slow
def test_each_generator_is_shown_with_the_phrase_that_it_was_given(tmp_path):
    rows = make_rows(40)
    rows.loc[rows["source"] == "git", "caption"] += " in soft light"
    store = make_store(tmp_path / "s.zarr", rows, x=make_values(rows, (2,), gap=1))
    evaluate(store, "x", "naive-bayes", trials=1, report=tmp_path / "r.html")
    cards = dict(re.findall(r'<summary><b dir="auto">(\w+)(.*?)</details>', (tmp_path / "r.html").read_text(), re.S))
    assert set(cards) == set(rows["source"][rows["label"] == "machine"])
    assert [name for name, card in cards.items() if "in soft light</b>" in card] == ["git"]


def test_the_scatter_is_the_pca_of_evenly_weighted_parts():
    rng = np.random.default_rng(0)
    parts = [rng.standard_normal((50, 3)) * [1, 2, 5], rng.standard_normal((50, 2)) * [100, 300] + 7]
    rows, points = sample_in_two_dimensions(Join([*map(ArrayFeature, parts), Ones(50, 4)]), 0)
    even = np.hstack([(part - part.mean(axis=0)) / np.sqrt(part.var(axis=0).sum()) for part in parts])[rows]
    np.testing.assert_allclose(abs(points), abs(even @ np.linalg.svd(even)[2][:2].T), atol=1e-8)
