import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import embedstore
from embedstore import IncompleteFeatureError, InputError
from embedstore.store import _writer as writer
from tests import fakes

N_ROWS = 4000
VALUES = np.random.default_rng(0).normal(size=(N_ROWS, 256)).astype("float32")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Rows that are sorted by their ten labels, in 200 blocks."""
    rows = pd.DataFrame({"label": np.arange(N_ROWS) // 400, "name": [f"n{row}" for row in range(N_ROWS)]})
    store = embedstore.create(tmp_path_factory.mktemp("batches") / "x.zarr", rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "BLOCK_BYTES", VALUES[:20].nbytes)
        store.add("v", VALUES)
    return store


def order(batches):
    return np.concatenate([np.empty(0, int), *(np.asarray(batch["row"]) for batch in batches)]).tolist()


@given(st.integers(20, 300), st.integers(2, 40), st.integers(1, 5), st.booleans(), st.booleans(), st.integers(1, 400))
def test_ranks_share_every_row_once(store, n_rows, batch_size, world_size, shuffle, drop_last, kilobytes):
    rows = np.arange(n_rows)[::-1] * 2
    options = {"rows": rows, "drop_last": drop_last, "world_size": world_size, "memory": f"{kilobytes}kB"}
    ranks = [store.batches(["v", "name", "row"], batch_size, shuffle, rank=n, **options) for n in range(world_size)]
    ranks, lengths = [list(rank) for rank in ranks], {len(rank) for rank in ranks}
    assert lengths == set(map(len, ranks)) == {len(ranks[0])}
    batches = [batch for rank in ranks for batch in rank]
    for batch in batches:
        assert (batch_size if drop_last else 1) <= len(batch["row"]) <= batch_size
        np.testing.assert_array_equal(batch["v"], VALUES[batch["row"]], strict=True)
        assert batch["name"].tolist() == [f"n{row}" for row in batch["row"]]
    seen = order(batches)
    if drop_last:
        assert len(set(seen)) == len(seen) > n_rows - world_size * batch_size
    else:
        assert (sorted(seen, reverse=True) if shuffle else seen) == rows.tolist()


def test_the_seed_and_the_epoch_decide_the_order(store):
    batches = store.batches(["v", "row"], memory="1MB")
    first = order(batches)
    assert first == order(batches) == order(pickle.loads(pickle.dumps(batches)))
    assert first != order(store.batches(["v", "row"], seed=1, memory="1MB"))
    batches.set_epoch(1)
    assert first != order(batches)
    assert sorted(first) == sorted(order(batches)) == list(range(N_ROWS))


def test_a_sorted_store_ten_times_the_buffer_is_mixed_within_it(store):
    batches = store.batches(["v", "label"], 100, memory=VALUES.nbytes // 10)
    tracemalloc.start()
    labels = [batch["label"] for batch in batches]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < VALUES.nbytes / 4

    def unevenness(batches):
        return np.mean([np.abs(np.bincount(batch, minlength=10) - 10).sum() for batch in batches])

    perfect = np.random.default_rng(0).permutation(store.rows["label"]).reshape(-1, 100)
    assert unevenness(labels) < 1.3 * unevenness(perfect)


def test_sequences_come_padded_with_their_lengths(path, small_blocks):
    rows = fakes.table(90)
    embedstore.embed(rows, path, ["fake", "fake-mean"], progress=False)
    store, expected = embedstore.open(path), fakes.expected(rows["caption"])
    batches = list(store.batches(["fake", "fake+fake-mean", "caption", "row"], 8, memory=10_000))
    assert sorted(order(batches)) == list(range(90))
    for batch in batches:
        np.testing.assert_array_equal(batch["fake"], expected[batch["row"]], strict=True)
        np.testing.assert_array_equal(batch["fake+fake-mean"], store["fake+fake-mean"][batch["row"]], strict=True)
        assert batch["fake_lengths"].tolist() == [len(caption.split()) + 1 for caption in batch["caption"]]

    embedstore.embed(fakes.table(5, seed=1), path, "fake-mean", progress=False)
    with pytest.raises(IncompleteFeatureError, match="rows 90-94"):
        embedstore.open(path).batches("fake")
    assert len(embedstore.open(path).batches("fake", 45, rows=slice(90))) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"names": ["v", "lable"]}, "no feature 'lable'.*Its columns are: label, name"),
        ({"names": []}, "one or more"),
        ({"batch_size": 0}, "`batch_size`"),
        ({"rank": 2, "world_size": 2}, "`rank` must be a whole number from 0 to 1"),
        ({"rows": [N_ROWS]}, "`rows`"),
        ({"rows": [True]}, "`rows`"),
        ({"rows": [1, 2, 3], "world_size": 2, "batch_size": 1}, "equally many batches"),
    ],
)
def test_bad_arguments(store, arguments, message):
    with pytest.raises(InputError, match=message):
        store.batches(**{"names": "v"} | arguments)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:This process .* is multi-threaded")
@pytest.mark.parametrize("workers", [0, 3])
def test_a_dataloaders_workers_divide_the_batches(store, workers):
    batches = store.batches(["v", "name", "row"], 128, memory="1MB")
    from torch.utils.data import DataLoader, IterableDataset

    class Wrapped(IterableDataset):
        def __iter__(self):
            return iter(batches)

    for dataset in (batches, Wrapped()):
        loaded = list(DataLoader(dataset, batch_size=None, num_workers=workers))
        assert sorted(batch["row"].tolist() for batch in loaded) == sorted(batch["row"].tolist() for batch in batches)
        assert all((batch["v"].numpy() == VALUES[batch["row"]]).all() for batch in loaded)


def test_an_iteration_and_a_pickle_keep_their_epoch(store):
    batches = store.batches(["v", "row"], memory="1MB")
    batches.set_epoch(3)
    expected, iterator, pickled = order(batches), iter(batches), pickle.loads(pickle.dumps(batches))
    batches.set_epoch(4)
    assert order(iterator) == order(pickled) == expected != order(batches)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:This process .* is multi-threaded")
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_persistent_workers_follow_the_epoch(store, start_method):
    from torch.utils.data import DataLoader

    def contents(batches):
        return sorted(batch["row"].tolist() for batch in batches)

    batches, reference = (store.batches(["v", "row"], 130, memory="1MB") for _ in range(2))
    loader = DataLoader(batches, None, num_workers=2, persistent_workers=True, multiprocessing_context=start_method)
    for epoch in (0, 1, 2, 1):
        next(iter(loader))  # a pass that is given up
        batches.set_epoch(epoch)
        reference.set_epoch(epoch)
        assert contents(loader) == contents(reference)

    iterator = iter(loader)
    begun = [next(iterator) for _ in range(2)]
    batches.set_epoch(7)
    assert contents([*begun, *(next(iterator) for _ in range(len(batches) - 2))]) == contents(reference)
