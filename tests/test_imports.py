"""Imports run one way, and only one package knows JAX's extension API."""

import ast
import sys
from pathlib import Path

import pytest

import jaxpool

PACKAGE = Path(jaxpool.__file__).parent

# A part may import itself and the rows below its own.
LAYERS = [
    {"__main__"},
    {"_check"},
    {"__init__"},
    {"apple", "_functional", "_explain", "_to_lax"},
    {"_accelerate"},
    {"_arguments", "_calls"},
    {"_ops"},
    {"_primitives", "_fusion"},
    {"_select"},
    {"_backends"},
    {"_arrays", "_rewrite"},
    {"_jax"},
    {"_plan"},
]
DEPTH = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}
EXTENSION_API = ("jax.extend", "jax.interpreters", "jax.experimental", "jax.__version")


def names_used(path):
    """The dotted name of everything imported, and of every attribute taken from `jax`."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{'.' * node.level}{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute) and ast.unparse(node).startswith("jax."):
            yield ast.unparse(node)


def faults(part, name):
    root, _, rest = name.partition(".")
    if root == "jaxpool":
        other = rest.partition(".")[0]
        other = other if other in DEPTH else "__init__"
        yield other != part and DEPTH[other] <= DEPTH[part], "is not below it"
    else:
        yield root not in {"jax", "numpy", *sys.stdlib_module_names}, "is not a dependency"
    yield name.startswith("jax._src"), "is private to JAX"
    yield name.startswith(EXTENSION_API) and part != "_jax", "belongs in _jax"
    symbolic = name in ("jax.core.max_dim", "jax.core.min_dim")
    yield part == "_plan" and root in ("jax", "numpy") and not symbolic, "brings arrays into plans"


def test_back_ends_build_only_on_xlas():
    own = ("xla", "apple", "cpu", "cuda")
    for path in (PACKAGE / "_backends").rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[1]
        others = [
            f"jaxpool._backends.{n}." for n in own if part not in own or n not in (part, "xla")
        ]
        assert not [name for name in names_used(path) if name.startswith(tuple(others))], path


def test_every_module_keeps_to_its_layer():
    found = [
        f"{path.relative_to(PACKAGE)}: {name} {fault}"
        for path in sorted(PACKAGE.rglob("*.py"))
        for name in names_used(path)
        for broken, fault in faults(path.relative_to(PACKAGE).with_suffix("").parts[0], name)
        if broken
    ]
    assert found == []


@pytest.mark.parametrize(
    ("part", "name"),
    [
        ("_backends", "jaxpool._ops.pooling"),
        ("apple", "jaxpool._functional.pooling"),
        ("apple", "jaxpool.max_pool"),
        ("apple", "jax.interpreters.ad"),
        ("_ops", "jax._src.core"),
        ("_ops", "scipy.signal"),
        ("_plan", "numpy"),
    ],
)
def test_the_rules_catch(part, name):
    assert any(broken for broken, _ in faults(part, name))
