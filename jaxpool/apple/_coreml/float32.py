"""The steps that keep float32 in a float16 model, because they carry positions or integers."""

import contextlib
from collections.abc import Callable
from importlib import import_module
from typing import Any

import jax

from jaxpool._jax import jaxprs
from jaxpool._jax.jit import operation_scope
from jaxpool._ops.boxes import roi_align
from jaxpool._ops.grids import grid_sample

MARK = "in_float32"


def scope_of(body: Any) -> contextlib.AbstractContextManager[Any]:
    """A named scope around the `body` of a call, if that is one of our operations that needs it."""
    scope = operation_scope(body)
    has_integers = any(x.aval.dtype.kind in "biu" for x in jaxprs.opened(body).invars)
    needs_it = scope is not None and (has_integers or scope.function in (roi_align, grid_sample))
    return jax.named_scope(MARK) if needs_it else contextlib.nullcontext()


def marking(dispatch: Callable[..., Any]) -> Callable[..., Any]:
    """The converter's `dispatch_op`, which then marks what it builds for such steps.

    It takes some of StableHLO's operations on integers by way of floats.
    """
    mil, scopes = _mil(), _mil(".scope")

    def convert(converter: Any, context: Any, op: Any) -> Any:
        types = [str(value.type) for value in (*op.operands, *op.results)]
        on_integers = op.results and not any("f16" in t or "f32" in t for t in types)
        if not (on_integers or MARK in str(op.location)):
            return dispatch(converter, context, op)
        with mil.Builder.scope(scopes.ScopeInfo(scopes.ScopeSource.TORCHSCRIPT_MODULE_TYPE, MARK)):
            return dispatch(converter, context, op)

    return convert


def may_be_halved(op: Any) -> bool:
    """An `identity` only names an output."""
    marks = op.scopes.get(_mil(".scope").ScopeSource.TORCHSCRIPT_MODULE_TYPE, ())
    return MARK not in marks and op.op_type != "identity"


def _mil(module: str = "") -> Any:
    return import_module(f"coremltools.converters.mil.mil{module}")
