"""Settings for every test. They must be made before JAX starts a back end."""

import math
import os
from collections import defaultdict
from random import Random

import jax

DEVICES = int(os.environ.get("JAXPOOL_DEVICES", 4))
os.environ["XLA_FLAGS"] = (
    f"{os.environ.get('XLA_FLAGS', '')} --xla_force_host_platform_device_count={DEVICES}".strip()
)
SEED = os.environ.get("JAXPOOL_SEED", "0")
os.environ["KERAS_BACKEND"] = "jax"
if jax.default_backend() == "gpu":  # whose default precision is TF32
    jax.config.update("jax_default_matmul_precision", "highest")


def pytest_addoption(parser):
    parser.addoption("--sample", type=int, metavar="N", help="run one in N of each test's cases")
    parser.addoption("--sample-only", action="append", metavar="FOLDER", help="run the rest whole")


def pytest_terminal_summary(terminalreporter, config):
    if config.getoption("sample"):
        terminalreporter.write_line(f"sampled with JAXPOOL_SEED={SEED}")


def pytest_collection_modifyitems(config, items):
    if not (every := config.getoption("sample")):
        return
    folders = tuple(config.getoption("sample_only") or [""])
    cases = defaultdict(list)
    for item in items:
        if item.nodeid.startswith(folders):
            cases[item.nodeid.partition("[")[0]].append(item)
    random = Random(f"{SEED} {jax.__version__}")  # so that versions cover different cases
    left_out = {
        item
        for each in cases.values()
        for item in random.sample(each, len(each) - math.ceil(len(each) / every))
    }
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]
