"""A case in one variant and one placement, compiled once and compared with the reference."""

from random import Random
from typing import NamedTuple

import jax
import numpy as np
from jax import export
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tests.conftest import DEVICES
from tests.properties import cases, filter_cases
from tests.properties.cases import Case
from tests.support.arrays import assert_close, assert_equal
from tests.support.variants import lowering_of

ONE_DEVICE = "none"
SPLITS = (ONE_DEVICE, "N", "C", "D", "H", "W")
"""The layout letter of the axis that is sharded."""


class Trial(NamedTuple):
    seed: int
    case: Case
    variant: str
    split: str

    def __str__(self):
        return (
            f"--first {self.seed} --variants {self.variant} --splits {self.split}: {self.case.call}"
        )

    def check(self):
        with lowering_of(self.variant) as lowering:
            results = self._results(lowering)
        expected = self.case.expected()
        assert results.keys() == expected.keys()
        for name, result in results.items():
            compare = assert_equal if name in self.case.exact else assert_close
            compare(result, expected[name], f"{name} of {self}")
            assert result.dtype == (np.int32 if name == "indices" else np.float32), name

    def _results(self, lowering):
        case = self.case
        fn = jax.jit(lambda *arrays: case.run(lowering, *arrays))
        if self.split == ONE_DEVICE:
            return fn(*case.data, *case.weights)
        if self.seed % 7 < 2:  # an export for one device, which knows nothing of the mesh
            fn = export.export(fn, platforms=["cpu"])(*case.data, *case.weights).call
        # Some meshes have an axis that splits nothing.
        devices = np.array(jax.devices("cpu")[:DEVICES]).reshape(2 if self.seed % 3 == 0 else 1, -1)
        mesh = Mesh(devices, ("idle", "devices"))
        axis = case.layout.index(self.split)
        whole = NamedSharding(mesh, PartitionSpec())
        split = NamedSharding(mesh, PartitionSpec(*[None] * axis, "devices"))
        # Half the time only the input is split, and XLA decides the rest.
        count = len(case.data) if self.seed % 2 else 1

        def run(data, weights):
            # An argument must divide among the devices, but an intermediate array need not.
            constrained = [jax.lax.with_sharding_constraint(a, split) for a in data[:count]]
            return fn(*constrained, *data[count:], *weights)

        divides = [n < count and a.shape[axis] % DEVICES == 0 for n, a in enumerate(case.data)]
        shardings = tuple(split if even else whole for even in divides)
        return jax.jit(run, in_shardings=(shardings, whole))(case.data, case.weights)


def every_trial(seed, variants, splits=SPLITS):
    case = (filter_cases if seed % 5 == 4 else cases).case_of(seed)
    possible = [split for split in splits if split == ONE_DEVICE or split in case.layout]
    return [Trial(seed, case, variant, split) for variant in variants for split in possible]


def one_trial(seed, variants, splits=SPLITS):
    """One of `every_trial` in a list, which is empty if the case has none of these axes."""
    trials = every_trial(seed, variants, splits)
    weights = [{ONE_DEVICE: 5, "N": 1, "C": 1}.get(trial.split, 3) for trial in trials]
    return Random(f"trial {seed}").choices(trials, weights) if trials else []
