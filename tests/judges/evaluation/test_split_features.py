import pytest

from judges import evaluate
from judges.evaluation import _split_features as split_features
from tests.judges.samples import make_rows, make_store, make_values


def scores(store, judge="linear-svm", pca="none,3", **options):
    return evaluate(store, "wide", judge, pca=pca, trials=2, **options).predictions["score"].tolist()


@pytest.mark.slow
def test_another_setting_computes_no_gram_matrix_or_pca_and_scores_the_same(store, tmp_path, monkeypatch):
    cold = scores(store, "poly-svm:C=10", "none,7")
    monkeypatch.setenv("EMBEDSTORE_CACHE", str(tmp_path / "other"))
    scores(store)
    monkeypatch.delattr(split_features, "gram_matrix")
    monkeypatch.delattr(split_features, "pca_scores")
    assert scores(store, "poly-svm:C=10", "none,7") == cold


@pytest.mark.slow
@pytest.mark.parametrize("change", ["values", "rows", "seed", "thesis"])
def test_entries_are_never_used_stale(tmp_path, monkeypatch, change):
    rows = make_rows(24)
    store = make_store(tmp_path / "s.zarr", rows, wide=make_values(rows, (2100,)))
    options = {"where": {"image": rows["image"][:100]}}
    before = scores(store, **options)
    if change == "values":
        store.remove("wide")
        store.add("wide", make_values(rows, (2100,), seed=1))
    options |= {
        "values": {},
        "rows": {"where": {"image": rows["image"][20:]}},  # as many rows, with the same labels and splits
        "seed": {"seed": 1},
        "thesis": {"thesis": True},
    }[change]
    warm = scores(store, **options)
    monkeypatch.setenv("EMBEDSTORE_CACHE", str(tmp_path / "empty"))
    assert warm == scores(store, **options) != before


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["flip", "truncate", "empty", "swap", "folder"])
def test_damage_changes_no_score(store, cache, damage):
    expected = scores(store)
    entries = sorted(cache.iterdir(), key=lambda path: path.stat().st_size)
    contents = [path.read_bytes() for path in entries]
    assert len(entries) == 7  # a Gram matrix, and for each of two splits its PCA scores and two cells' outcomes
    for path, data, other in zip(entries, contents, [*contents[1:], contents[0]], strict=True):
        if damage == "folder":
            path.unlink()
            path.mkdir()
        else:
            flipped = data[:7] + bytes([data[7] ^ 0x40]) + data[8:]
            path.write_bytes({"flip": flipped, "truncate": data[:-100], "empty": b"", "swap": other}[damage])
    assert scores(store) == expected
    assert damage == "folder" or [path.read_bytes() for path in entries] == contents
    assert len(list(cache.iterdir())) == 7


@pytest.mark.slow
def test_a_folder_that_cannot_be_made_changes_no_score(store, tmp_path, monkeypatch):
    expected = scores(store)
    (tmp_path / "file").touch()
    monkeypatch.setenv("EMBEDSTORE_CACHE", str(tmp_path / "file" / "cache"))
    assert scores(store) == expected
