"""`python -m jaxpool check`: it passes here, and it notices and survives failures."""

import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxpool as jp
from jaxpool._check import cases, comparison, environment, reference, report, special_values
from jaxpool._check.cases import CASES, Case
from jaxpool._check.comparison import Outcome, compare, judge
from jaxpool._check.worker import Worker
from tests.support.apple_subset import violations
from tests.test_imports import names_used


def run_check(**variables):
    command = [sys.executable, "-m", "jaxpool", "check"]
    env = {**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false", **variables}
    root = Path(__file__).parents[2]
    return subprocess.run(command, capture_output=True, text=True, env=env, cwd=root, check=False)


@pytest.mark.slow
def test_the_command_passes_and_prints_a_row_for_each_case():
    done = run_check()
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"jax {jax.__version__}" in done.stdout
    rows = [line for line in done.stdout.splitlines() if line.count("| ok") == 3]
    assert [row.split("|")[1].strip() for row in rows] == list(CASES)
    assert done.stdout.count("as documented") == len(special_values.PROBES)


def test_every_operation_has_a_case():
    not_operations = {"Explanation", "accelerate", "apple", "explain", "to_lax"}
    called = set(re.findall(r"\bjp\.(\w+)", Path(cases.__file__).read_text()))
    # That one only reads lax's arguments for `conv`.
    assert set(jp.__all__) - not_operations - called == {"conv_general_dilated"}


def test_a_device_that_does_not_start_is_reported():
    done = run_check(JAX_PLATFORMS="absent")
    assert done.returncode == 1
    assert "JAX cannot start its default device" in done.stdout
    assert "Traceback" not in done.stderr


def test_it_goes_on_after_a_crash_an_exception_and_a_wrong_result(capsys):
    comparisons = {
        "crashes": partial(os._exit, 1),
        "raises": partial(int, "x"),
        "is wrong": partial(list, [Outcome("FAIL", "values off by 1")] * 3),
        "works": partial(list, [Outcome("ok")] * 3),
    }
    with Worker() as worker:
        status = report(worker, comparisons, {"seen": partial(str, 7), "unseen": partial(int, "y")})
    printed = capsys.readouterr().out
    assert status == 1
    assert "- seen: 7" in printed
    assert "4 of 6 checks failed" in printed
    assert "- crashes: the process crashed\n- raises: ValueError: invalid literal" in printed
    assert "- is wrong: values off by 1\n- unseen: ValueError" in printed


def identity(x):
    return reference.total(x, {})


def test_a_fault_that_every_lowering_shares_is_found(monkeypatch):
    def last_of_ties(x):
        return jp.max_pool(x[::-1], 2, layout="W")[::-1]

    case = Case(
        last_of_ties, lambda x: reference.maximum(x, {0: reference.sliding(400, 2, 2)}), [(400,)]
    )
    monkeypatch.setitem(comparison.CASES, "faulty", case)
    assert [outcome.cell.split()[0] for outcome in compare("faulty")] == ["ok", "FAIL", "FAIL"]


def test_the_reference_imports_neither_jax_nor_jaxpool():
    imported = {name.partition(".")[0] for name in names_used(Path(reference.__file__))}
    assert imported - sys.stdlib_module_names == {"numpy"}


def test_a_wrong_gradient_and_a_refused_transform_are_told_apart(monkeypatch):
    def faulty(x):
        if "Batch" in repr(x) or "Vmap" in repr(x):
            raise NotImplementedError("failed to legalize\nthe whole program")
        return 2 * x - jax.lax.stop_gradient(x)

    monkeypatch.setitem(comparison.CASES, "faulty", Case(faulty, identity, [(3,)]))
    values, derivatives, mapped = compare("faulty")
    assert values == Outcome("ok exact")
    assert derivatives.problem.startswith("derivatives off by 1.0e+00")
    assert mapped == Outcome("ERROR", "NotImplementedError: failed to legalize")


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (np.float32([np.nan, 1]), np.float32([1, 1])),
        (np.float32([1.001]), np.float32([1])),
        (np.float32([0.1]), np.float32([0])),
        (np.float32([1]), np.float32([1, 1])),
        (np.int32([10**6 + 1]), np.int32([10**6])),
    ],
)
def test_small_faults_fail(result, expected):
    assert judge("values", [result], [expected]).cell.startswith("FAIL")


def test_a_device_that_loses_nan_is_described(monkeypatch):
    max_pool = jp.max_pool
    monkeypatch.setattr(jp, "max_pool", lambda x, window: max_pool(jax.numpy.nan_to_num(x), window))
    seen = special_values.PROBES["NaN"]()
    assert seen.endswith("gives 3.0 with gradient [0.0, 0.0, 1.0, 0.0] (the rule is nan and tap 1)")


@pytest.mark.parametrize("name", CASES)
def test_the_check_itself_stays_inside_apples_subset(name):
    case = CASES[name]
    program = jax.vmap(partial(comparison._derivatives, case.fn))
    args = [np.ones((2, *shape), case.dtype) for shape in case.shapes]
    assert (
        violations(program, args, args, indexed=name in ("max_unpool", "roi_align", "grid_sample"))
        == []
    )


@pytest.mark.parametrize(
    ("versions", "unfit"),
    [
        ({"jax": "0.5.1", "jaxlib": "0.5.1"}, "jax 0.5.1 and jaxlib 0.5.1"),
        ({"jax": "0.10.2.dev1", "jaxlib": "0.5.0"}, "jax 0.10.2.dev1"),
        ({"jax": "0.5.0", "jaxlib": "0.4.9"}, "jaxlib 0.4.9"),
    ],
)
def test_jax_metal_beside_the_wrong_jax_gets_versions_to_install(versions, unfit):
    advice = environment.conflict({**versions, "jax-metal": "0.1.1"})
    assert f"cannot work with {unfit}:" in advice
    assert "pip install jax-metal==0.1.1 jax==0.5.0 jaxlib==0.5.0" in advice
    assert environment.conflict(versions) is None


def test_jax_metal_beside_the_right_jax_is_no_conflict():
    assert environment.conflict({"jax": "0.5.0", "jaxlib": "0.5.0", "jax-metal": "0.1.1"}) is None


def test_an_installed_plugin_is_found(tmp_path, monkeypatch):
    (info := tmp_path / "jax_metal-0.1.1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: jax_metal\nVersion: 0.1.1\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert environment.versions()["jax-metal"] == "0.1.1"
