"""The first few seeds, each in one variant and one placement, and trials that XLA gets wrong."""

import pytest

from tests.properties.trials import every_trial, one_trial
from tests.support.variants import VARIANTS


@pytest.mark.parametrize("seed", range(40))
def test_seed(seed):
    (trial,) = one_trial(seed, VARIANTS)
    trial.check()


TRAPS = {
    "one padded window over fewer columns than devices": (7200182, "lax", "W"),
    "fewer groups than shards": (8100135, "lax", "C"),
    "fewer groups than shards, transposed": (8100386, "lax", "C"),
    "depthwise with one tap": (6, "lax", "C"),
    "depthwise with one tap, in a GPU's form": (6, "cuda", "C"),
    "indices that do not divide among the devices": (8120337, "auto", "W"),
}


@pytest.mark.parametrize("name", TRAPS)
def test_a_trap_of_the_partitioner(name):
    seed, variant, split = TRAPS[name]
    (trial,) = every_trial(seed, [variant], [split])
    trial.check()
