"""Any order of changes leaves a store equal to a model of it in memory."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

import embedstore
from embedstore import IncompleteFeatureError
from embedstore.store._backends import LocalBackend
from tests import fakes

EMBEDDED = st.sampled_from([["fake"], ["fake-mean"], ["fake", "fake-mean"]])


class Machine(RuleBasedStateMachine):
    """For each feature, the model has its values and how many rows must be readable."""

    @initialize(suffix=st.sampled_from([".zarr", ".h5"]))
    def create(self, suffix):
        self.folder, self.count = Path(tempfile.mkdtemp()), 0
        self.table, self.added, self.embedded = fakes.table(9), {}, {}
        self.store = embedstore.create(self.folder / f"0{suffix}", self.table)

    def grown(self, n_rows):
        self.count += 1
        return pd.concat([self.table, fakes.table(n_rows, self.count)], ignore_index=True) if n_rows else self.table

    @rule(shape=st.sampled_from([(), (3,), (2, 2)]))
    def add(self, shape):
        self.count += 1
        self.added[f"a{self.count}"] = array = np.random.default_rng(self.count).random((len(self.table), *shape))
        self.store.add(f"a{self.count}", array)

    @rule(n_rows=st.sampled_from([0, 1, 14]), names=EMBEDDED)
    def append(self, n_rows, names):
        self.table = self.grown(n_rows)
        embedstore.embed(self.table, self.store.path, names, progress=False)
        self.embedded |= dict.fromkeys(names, len(self.table))
        self.reopen()

    @rule(n_rows=st.sampled_from([0, 14]), names=EMBEDDED, writes=st.integers(0, 15))
    def interrupt(self, n_rows, names, writes):
        """Every write after the first few fails, as if the process were gone."""
        table, stage, left = self.grown(n_rows), LocalBackend.create, iter(range(writes))

        def failing(*arguments):
            if next(left, None) is None:
                raise InterruptedError
            return stage(*arguments)

        with mock.patch.object(LocalBackend, "create", failing), suppress(InterruptedError):
            embedstore.embed(table, self.store.path, names, progress=False)
        self.reopen()
        self.table = table if len(self.store) == len(table) else self.table
        self.embedded = {name: 0 for name in names if name in self.store} | self.embedded

    @rule()
    def reopen(self):
        self.store = embedstore.open(self.store.path, "r+")

    @rule(data=st.data())
    def remove(self, data):
        if names := [*self.added, *self.embedded]:
            self.store.remove(name := data.draw(st.sampled_from(names)))
            (self.added if name in self.added else self.embedded).pop(name)

    @rule(suffix=st.sampled_from([".zarr", ".h5"]))
    def copy(self, suffix):
        self.count += 1
        packed, path = self.folder / f"packed{self.count}.h5", self.folder / f"{self.count}{suffix}"
        if embedstore.verify(self.store.path).unfinished:
            with pytest.raises(IncompleteFeatureError):
                embedstore.copy(self.store.path, packed)
        else:
            embedstore.copy(self.store.path, packed)
            embedstore.copy(packed, path, writable=True)
            self.store = embedstore.open(path, "r+")

    @invariant()
    def agrees(self):
        pd.testing.assert_frame_equal(self.store.rows, self.table)
        assert set(self.store.features) == {*self.added, *self.embedded}
        assert not embedstore.verify(self.store.path).damage
        for name, array in self.added.items():
            np.testing.assert_array_equal(self.store[name][: len(array)], array)
            if len(array) < len(self.table):
                with pytest.raises(IncompleteFeatureError):
                    self.store[name][len(array)]
        for name, certain in self.embedded.items():
            values = fakes.expected(self.table.caption, name)
            np.testing.assert_array_equal(self.store[name][:certain], values[:certain])
            for row in range(certain, len(values)):
                with suppress(IncompleteFeatureError):
                    np.testing.assert_array_equal(self.store[name][row], values[row])

    def teardown(self):
        shutil.rmtree(getattr(self, "folder", ""), ignore_errors=True)


@pytest.mark.slow
def test_a_store_agrees_with_its_model(small_blocks):
    run_state_machine_as_test(Machine, settings=settings(max_examples=20, stateful_step_count=10))
