"""A named number in the methods, or below them, is in a file of choices or is no tuned threshold.

A bare number in an expression is not seen.
"""

import ast

from tests.test_imports import PACKAGE

UNTUNED = {
    "INDEX_LIMIT": "int32",
    "RESULT_LIMIT": "XLA aborts on more",
    "UNEVEN_BIN_LIMIT": "memory while tracing",
    "_MOST_CHANNELS": "MPSGraph goes wrong on more",
    "_WHOLE_SCALE": "float32",
    **dict.fromkeys(("THREADS", "MULTIPROCESSORS"), "the GPU's dimensions"),
    **dict.fromkeys(("_SECTOR_BYTES", "_VECTOR_BYTES"), "the GPU's units of memory"),
}


def is_numeric(value):
    spelled = not any(isinstance(node, (ast.Name, ast.Lambda)) for node in ast.walk(value))
    return spelled and any(type(getattr(n, "value", None)) in (int, float) for n in ast.walk(value))


def named_numbers(source):
    for node in ast.parse(source).body:
        if isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value and is_numeric(node.value):
            yield from (name.id for name in ast.walk(node) if isinstance(name, ast.Name))


def test_thresholds_lie_beside_their_tables():
    strays = [
        f"{path.relative_to(PACKAGE)}: {name}"
        for part in ("_lowerings", "_arrays", "_plan")
        for path in (PACKAGE / part).rglob("*.py")
        if not path.name.endswith("choice.py") and path != PACKAGE / "_plan/staging.py"
        for name in named_numbers(path.read_text())
        if name not in UNTUNED
    ]
    assert strays == []


def test_numbers_are_found_however_they_are_spelled():
    source = "A = 1 / 16\nB, C = 2, 3\nD = {1: 1024}\nE = ('a',)\nF = f(1)"
    assert list(named_numbers(source)) == ["A", "B", "C", "D"]
