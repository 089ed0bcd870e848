"""Whole calls that Core ML has an operation for: activations, normalizations and pasting."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpool._arrays.dtypes import is_float
from jaxpool._backends.flags import Flags
from jaxpool._backends.xla.slicing import tap_slices
from jaxpool._jax.jit import call_of, is_call_of
from jaxpool._ops import channels, norms
from jaxpool._ops.edges import paste
from jaxpool._ops.pooling import as_inexact
from jaxpool._plan.plans import Pool
from jaxpool._plan.sizes import with_sizes
from jaxpool._rewrite.graph import Node
from jaxpool._rewrite.rewriter import Replacement, Rules
from jaxpool.apple._cnn.neurons import MPSNNNeuronDescriptor, activate
from jaxpool.apple._coreml import pooling
from jaxpool.apple._coreml.native import native, unary
from jaxpool.apple._coreml.ranks import MOST_AXES
from jaxpool.apple._enums import MPSCNNNeuronType as Neuron

_NEURONS: dict[Any, Callable[..., Array]] = {
    Neuron.RELU: lambda x, a, b: unary("leaky_relu", x, alpha=a) if a else unary("relu", x),
    Neuron.LINEAR: lambda x, a, b: unary("linear_activation", x, alpha=a, beta=b),
    Neuron.SIGMOID: lambda x, a, b: unary("sigmoid", x),
    Neuron.HARD_SIGMOID: lambda x, a, b: unary("sigmoid_hard", x, alpha=a, beta=b),
    Neuron.TANH: lambda x, a, b: unary("scaled_tanh", x, alpha=a, beta=b),
    Neuron.SOFT_PLUS: lambda x, a, b: a * unary("softplus", b * x),
    Neuron.SOFT_SIGN: lambda x, a, b: unary("softsign", x),
    Neuron.ELU: lambda x, a, b: unary("elu", x, alpha=a),
    Neuron.RELUN: lambda x, a, b: unary("clamped_relu", x, alpha=a, beta=b),
    Neuron.GELU: lambda x, a, b: unary("gelu", x),
}
_STOCK: dict[str, Callable[..., Array]] = {
    **{name: partial(unary, name) for name in ("relu", "relu6", "silu", "softplus")},
    "soft_sign": partial(unary, "softsign"),
    "hard_sigmoid": partial(unary, "sigmoid_hard", alpha=1 / 6, beta=0.5),
    "leaky_relu": lambda x, slope=0.01: unary("leaky_relu", x, alpha=float(slope)),
    "elu": lambda x, alpha=1.0: unary("elu", x, alpha=float(alpha)),
}
"""By their names in `jax.nn`."""


def whole_call(node: Node, body: Any, x: Array, *others: Array) -> Array | None:
    """The result of a call in Core ML's operations, if it has them."""
    if scope := call_of(body, *_OURS):
        with jax.named_scope(scope):
            return _OURS[scope.function](x, *others, **scope.static)
    name, known = (
        node.params.get("name"),
        not any(isinstance(a, jax.core.Tracer) or np.ndim(a) for a in others),
    )
    if name in _STOCK and known and _is_plain(x) and is_call_of(getattr(jax.nn, name), body):
        return _STOCK[name](x, *others)
    return None


def _is_plain(x: Array) -> bool:
    return isinstance(x, jax.Array) and is_float(x.dtype) and 0 < x.ndim <= MOST_AXES


def _channels_first(x: Array, operation: str, **constants: Any) -> Array:
    images = jnp.moveaxis(x.reshape(-1, *x.shape[-3:]), -1, 1)
    return jnp.moveaxis(unary(operation, images, **constants), 1, -1).reshape(x.shape)


def _neuron(x: Array, *slopes: Array, neuron: MPSNNNeuronDescriptor, lowering: str) -> Array | None:
    if slopes and not isinstance(slopes[0], jax.core.Tracer):
        return _channels_first(x, "prelu", alpha=np.asarray(slopes[0]).tolist())
    formula = _NEURONS.get(neuron.neuron_type)
    return formula(x, neuron.a, neuron.b) if formula and _is_plain(x) else None


def _softmax(x: Array, logarithmic: bool, lowering: str) -> Array:
    if not logarithmic:
        return unary("softmax", x, axis=-1)
    shape, over = (*x.shape[:-1], 1), dict(axes=[-1], keep_dims=True)
    shifted = x - native("reduce_max", shape, {"x": x}, **over)
    return shifted - native("reduce_log_sum_exp", shape, {"x": shifted}, **over)


def _normalize_locally(x: Array, response: channels.Response, lowering: str) -> Array:
    size, alpha, beta, delta = response
    if size % 2:  # Core ML does not say where an even window lies
        return _channels_first(x, "local_response_norm", size=size, alpha=alpha, beta=beta, k=delta)
    return response.applied(
        x, lambda a, plan: reduce(lax.add, tap_slices(a, plan.axes, 0, Flags(low_rank=True)))
    )


def _norm(x: Array, plan: Pool, p: float, lowering: str) -> Array | None:
    return pooling.l2_norm(as_inexact(x), plan) if p == 2 else None


def _paste(x: Array, destination: Array, corner: tuple[int, ...], lowering: str) -> Array:
    """Along each axis in turn, `x` goes between what lies before and after it."""
    for axis in reversed(range(x.ndim)):
        starts = with_sizes(corner, dict.fromkeys(range(axis, x.ndim), 0))
        limits = [start + size for start, size in zip(starts, x.shape)]
        spans = (0, corner[axis]), (corner[axis] + x.shape[axis], destination.shape[axis])
        before, after = (
            [
                lax.slice(
                    destination, with_sizes(starts, {axis: a}), with_sizes(tuple(limits), {axis: b})
                )
            ]
            if a < b
            else []
            for a, b in spans
        )
        x = lax.concatenate([*before, x, *after], axis)
    return x


def _logistic(node: Node) -> Replacement | None:
    return (
        Replacement(node.inputs, partial(unary, "sigmoid"))
        if 0 < node.aval.ndim <= MOST_AXES
        else None
    )


RULES: Rules = {"logistic": _logistic}
_OURS: dict[Any, Callable[..., Array | None]] = {
    activate: _neuron,
    channels.normalize: lambda x, mean, scale, shift, lowering: (x - mean) * scale + shift,
    channels.softmax: _softmax,
    channels.normalize_locally: _normalize_locally,
    norms.norm: _norm,
    paste: _paste,
}
