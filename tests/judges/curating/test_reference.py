"""A reference of people alone, on real captions; and a labelled one in `predict`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import embedstore
import judges
from embedstore import InputError
from judges.classifiers._fast import NgramCounts
from judges.curating import _reference
from tests.benchmarks.references import by_topic, measure, mixture, read_sets
from tests.judges.curating.test_filtering import in_empty_folder, visible  # noqa: F401


@pytest.fixture(scope="module")
def sets():
    try:
        return read_sets()
    except FileNotFoundError:
        pytest.skip("needs the captions from the wild in EMBEDSTORE_DATA")


def as_table(captions):
    return pd.DataFrame({"caption": captions})


@pytest.mark.slow
@pytest.mark.parametrize("share", [0, 0.3])
def test_the_same_crawl_counts_and_drops_machines_that_the_judge_alone_misses(sets, share):
    people = sets["laion2b_alt_human"]
    found = measure(people[:2000], mixture(people[2000:], sets["laion_coco_blip"], share))
    assert found["error"] < 0.05 and found["holds"] and found["people dropped"] < 0.02
    assert found["width"] < 0.1 if not share else found["machines dropped"] > 0.6
    assert not share or found["expected"] == pytest.approx(found["machines dropped"], abs=0.1)


@pytest.mark.slow
def test_machines_that_write_like_the_people_are_counted_and_the_judge_is_not_drowned_out(sets):
    people = sets["coco_human"]
    reference, rows = as_table(people[:700]), mixture(people[700:], sets["coco_aimagelab"], 0.4, 1000)
    low, high = judges.audit(rows, reference=reference).interval
    assert low < 0.4 < high < 0.55
    alone, aided = (
        roc_auc_score(rows["truth"] == "machine", judges.predict(rows, reference=each)["p_machine"].fillna(0))
        for each in (None, reference)
    )
    assert aided > alone - 0.04


@pytest.mark.slow
def test_drift_does_not_pass_for_machines(sets):
    alt_text = sets["laion2b_alt_human"]
    reference, shifted = by_topic(alt_text, 0.7, 0)
    with pytest.warns(UserWarning, match="in ways that machines do not explain"):
        found = measure(reference, mixture(shifted, sets["laion_coco_blip"], 0.3))
    assert found["holds"] and found["width"] > 0.4 and found["people dropped"] < 0.02
    with_shops = mixture(alt_text[2000:5400] + sets["myntra_products_human"][:600], [], 0)
    with pytest.warns(UserWarning, match="takes for people's"):
        found = measure(alt_text[:2000], with_shops)
    assert found["holds"] and found["error"] < 0.05 and found["people dropped"] < 0.02

    forum, shop = as_table(sets["redcaps_human"][:2000]), as_table(sets["myntra_products_human"])
    audit = judges.audit(shop, reference=forum)
    assert audit.interval == judges.audit(shop).interval and "not used" in audit.notes[0]
    with pytest.raises(InputError, match="unlike nearly all"):
        judges.predict(shop, reference=forum, keep="human")


@pytest.mark.slow
def test_no_caption_is_scored_by_a_model_that_saw_it(sets, monkeypatch):
    seen = []
    monkeypatch.setattr(
        "judges.classifiers._fast.NgramCounts",
        lambda words, memory: seen.append(words[0]) or NgramCounts(words, memory),
    )
    people = sets["laion2b_alt_human"]
    # The data repeats captions of the reference in other letters, which a split by row would let a model recognise.
    data = [caption.upper() for caption in people[:300]] + people[1000:2000]
    judges.audit(as_table(data), reference=as_table(people[:1000]))
    words = _reference.split_words(data)
    own = np.split(words.ids, words.counts.cumsum()[:-1])
    trained = [{tuple(each) for each in np.split(ids, counts.cumsum()[:-1])} for ids, counts in seen]
    assert all(tuple(ids) not in trained[int(fold)] for ids, fold in zip(own, _reference._folds(words), strict=True))
    assert sum(tuple(ids) in each for ids in own for each in trained) > 2 * len(data)


@pytest.mark.slow
def test_a_resumed_filter_uses_the_same_model_although_its_finished_inputs_are_gone(sets):
    people = sets["laion2b_alt_human"]
    rows = mixture(people[2000:], sets["laion_coco_blip"], 0.3)
    Path("in").mkdir()
    for number in range(3):
        rows[number::3].to_parquet(f"in/{number}.parquet")
    options = {"output": "out/", "keep": "human", "reference": as_table(people[:2000])}
    judges.predict("in", **options)
    first = visible()
    Path("in/0.parquet").unlink(), Path("out/2.parquet").unlink()
    judges.predict("in", **options)
    assert visible() == first
    with pytest.raises(InputError, match="`overwrite`"):
        judges.predict("in", **options | {"reference": as_table(people[:1999])})


@pytest.mark.slow
def test_a_cluster_and_a_store_give_what_shards_do_in_one_process(sets):
    distributed = pytest.importorskip("distributed")
    people = sets["laion2b_alt_human"]
    rows, reference = mixture(people[1000:], sets["laion_coco_blip"], 0.3, 1500), as_table(people[:1000])
    rows[:700].to_parquet("0.parquet"), rows[700:].to_parquet("1.parquet")
    expected = judges.audit("*.parquet", reference=reference), judges.predict("*.parquet", reference=reference)
    assert not expected[1]["p_machine"].equals(judges.predict(rows)["p_machine"])
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, scheduler_kwargs={"dashboard": False}, **local) as cluster:
        options = {"reference": reference, "scheduler": cluster.scheduler_address}
        assert judges.audit("*.parquet", **options) == expected[0]
        judges.predict("*.parquet", output="out/", **options)
    assert pd.read_parquet("out")["p_machine"].tolist() == expected[1]["p_machine"].tolist()
    assert judges.audit(embedstore.create("s.zarr", rows), reference=reference) == expected[0]


def test_a_labelled_reference_sets_the_threshold(sets, capsys):
    people, machines = sets["remote_sensing_human"], sets["coco_aimagelab"]
    reference = mixture(people[:1000], machines[:1000], 0.5, 2000).rename(columns={"truth": "label"})
    rows = mixture(people[1000:], machines[1000:], 0.25)
    kept = judges.predict(rows, reference=reference, keep="human", max_fpr=0.05)["truth"].value_counts()
    dropped = 1 - kept / rows["truth"].value_counts()
    assert 0.02 < dropped["human"] < 0.055
    assert int(capsys.readouterr().err.split("Expect about ")[1].split("%")[0]) == pytest.approx(
        100 * dropped["machine"], abs=6
    )
