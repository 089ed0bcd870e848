"""MPSCNN's activation functions, spelled with the operations that Apple's plugins compile."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxpool._arguments.values import real
from jaxpool._jax.jit import compiled
from jaxpool._ops.edges import broadcast_against
from jaxpool.apple._checks import one_of, optional
from jaxpool.apple._enums import MPSCNNNeuronType
from jaxpool.apple._record import Record
from jaxpool.apple._weights import Weights, read_constants


def _leaky(x: Array, a: float) -> Array:
    return jnp.where(x < 0, a * x if a else 0, x)


def _decay(x: Array) -> Array:
    """`exp(-|x|)`, with the derivatives at 0 of the side `x >= 0`."""
    return jnp.exp(jnp.where(x < 0, x, -x))


def _sigmoid(x: Array) -> Array:
    decay = _decay(x)
    return jnp.where(x < 0, decay, 1) / (1 + decay)


@jax.custom_jvp
def _erf(x: Array) -> Array:
    return lax.erf(x)


# JAX's own derivative uses `chlo.square`, which is not among the plugins' known operations.
_erf.defjvps(lambda tangent, _, x: tangent * (2 / math.sqrt(math.pi) * jnp.exp(-x * x)))

_FORMULAS: dict[Any, tuple[str, Callable[..., Array]]] = {
    MPSCNNNeuronType.NONE: ("", lambda x: x),
    MPSCNNNeuronType.RELU: ("a", _leaky),
    MPSCNNNeuronType.LINEAR: ("ab", lambda x, a, b: a * x + b),
    MPSCNNNeuronType.SIGMOID: ("", _sigmoid),
    MPSCNNNeuronType.HARD_SIGMOID: ("ab", lambda x, a, b: jnp.clip(a * x + b, 0, 1)),
    MPSCNNNeuronType.TANH: ("ab", lambda x, a, b: a * jnp.tanh(b * x)),
    MPSCNNNeuronType.ABSOLUTE: ("", jnp.abs),
    MPSCNNNeuronType.SOFT_PLUS: (
        "ab",
        lambda x, a, b: a * (_leaky(b * x, 0) + jnp.log1p(_decay(b * x))),
    ),
    MPSCNNNeuronType.SOFT_SIGN: ("", lambda x: x / (1 + jnp.abs(x))),
    MPSCNNNeuronType.ELU: (
        "a",
        lambda x, a: jnp.where(x < 0, a * jnp.expm1(jnp.where(x < 0, x, 0)), x),
    ),
    MPSCNNNeuronType.RELUN: ("ab", lambda x, a, b: jnp.minimum(_leaky(x, a), b)),
    MPSCNNNeuronType.POWER: ("abc", lambda x, a, b, c: (a * x + b) ** c),
    MPSCNNNeuronType.EXPONENTIAL: ("abc", lambda x, a, b, c: c ** (a * x + b)),
    MPSCNNNeuronType.LOGARITHM: ("abc", lambda x, a, b, c: jnp.log(a * x + b) / math.log(c)),
    MPSCNNNeuronType.GELU: ("", lambda x: 0.5 * x * (1 + _erf(x * math.sqrt(0.5)))),
}


@dataclass(frozen=True, repr=False)
class MPSNNNeuronDescriptor(Record):
    """An activation function. Every parameter that its type uses must be given.

    Apple sets an omitted parameter to 1, which silently makes a ReLU the identity.

    | Type | f(x) |
    |---|---|
    | `none` | `x` |
    | `relu` | `x if x >= 0 else a * x` |
    | `linear` | `a * x + b` |
    | `sigmoid` | `1 / (1 + exp(-x))` |
    | `hard_sigmoid` | `clip(a * x + b, 0, 1)` |
    | `tanh` | `a * tanh(b * x)` |
    | `absolute` | `abs(x)` |
    | `soft_plus` | `a * log(1 + exp(b * x))` |
    | `soft_sign` | `x / (1 + abs(x))` |
    | `elu` | `x if x >= 0 else a * (exp(x) - 1)` |
    | `prelu` | `x if x >= 0 else data[channel] * x` |
    | `relun` | `min(x if x >= 0 else a * x, b)` |
    | `power` | `(a * x + b) ** c` |
    | `exponential` | `c ** (a * x + b)` |
    | `logarithm` | `log(a * x + b) / log(c)` |
    | `gelu` | `x * (1 + erf(x / sqrt(2))) / 2` |

    Attributes:
        neuron_type: The function.
        a: Its first parameter; likewise `b` and `c`.
        data: For `prelu`, one initial slope per output channel: an array, a list or a float32
            file. A layer moves them to its `prelu_slopes`, where they can train.
    """

    neuron_type: MPSCNNNeuronType | str | int
    _: KW_ONLY
    a: float | None = None
    b: float | None = None
    c: float | None = None
    data: Weights = None

    def __post_init__(self) -> None:
        self._clean(one_of(MPSCNNNeuronType), "neuron_type")
        self._clean(optional(_parameter), "a", "b", "c")
        self._clean(optional(read_constants), "data")
        kind: Any = self.neuron_type
        used = ["data"] if kind == MPSCNNNeuronType.PRELU else list(_FORMULAS[kind][0])
        if missing := [name for name in used if getattr(self, name) is None]:
            example = "; a plain ReLU has a=0" * (kind == MPSCNNNeuronType.RELU)
            raise TypeError(f"neuron type {kind.name} needs {' and '.join(missing)}{example}")
        if self.data is not None and "data" not in used:
            raise ValueError(f"data holds the slopes of PRELU; neuron type {kind.name} has none")
        if (
            kind == MPSCNNNeuronType.LOGARITHM
            and self.c is not None
            and (self.c <= 0 or self.c == 1)
        ):
            raise ValueError(
                f"c is the logarithm's base: it must be above 0 and not 1, got {self.c}"
            )


def without_slopes(
    neuron: MPSNNNeuronDescriptor, given: Weights
) -> tuple[MPSNNNeuronDescriptor, Weights]:
    """A descriptor keys jit's cache, so a layer keeps its slopes, or those `given`, as a leaf."""
    slopes = neuron.data if given is None else given
    kind: Any = neuron.neuron_type
    if (slopes is not None) != (kind == MPSCNNNeuronType.PRELU):
        raise ValueError(
            f"prelu_slopes must be given for a PRELU neuron and for no other; the neuron is "
            f"{kind.name}, and they are {'missing' if slopes is None else 'given'}"
        )
    return neuron._unchecked(data=None), slopes


@compiled("neuron", "lowering")
def activate(
    x: Array, slopes: Array | None = None, *, neuron: MPSNNNeuronDescriptor, lowering: str
) -> Array:
    """The neuron applied to `x`, whose channels are last."""
    if slopes is not None:
        slopes = slopes.astype(x.dtype).reshape((1,) * (x.ndim - 1) + slopes.shape)
        x, slopes = broadcast_against(x, slopes, lowering), broadcast_against(slopes, x, lowering)
        return jnp.where(x < 0, slopes * x, x)
    names, formula = _FORMULAS[neuron.neuron_type]
    return formula(x, *(getattr(neuron, name) for name in names))


def _parameter(name: str, value: Any) -> float:
    number = real(name, value)
    if math.isnan(number):
        raise ValueError(f"{name} must be a number, got nan")
    return number


NO_NEURON = MPSNNNeuronDescriptor(MPSCNNNeuronType.NONE)
