"""`accelerate`: run a function's stock pooling and convolution on our operations."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

import jax
import numpy as np

from jaxpool._accelerate.programs import Programs
from jaxpool._accelerate.stages import traced_call
from jaxpool._arguments.values import integer, lowering_name
from jaxpool._calls import Caller, keras
from jaxpool._jax.jit_options import JitOptions

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Accelerated(Generic[Arguments, Result]):
    """What `accelerate` returns. Like a function it binds as a method, and pickles by name."""

    # `functools.wraps` copies an object's dictionary to its wrapper.
    __slots__ = ("__dict__", "__weakref__", "_programs", "_settings")
    __wrapped__: Callable[Arguments, Result]

    def __init__(self, fn: Callable[Arguments, Result], programs: Programs) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._programs = programs
        self._settings: dict[str, object] | None = None

    def __call__(self, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            return self.__wrapped__(*args, **kwargs)
        result: Result = self._programs.call(args, kwargs)
        return result

    def trace(self, /, *args: Any, **kwargs: Any) -> Any:
        """As `jax.jit(fn).trace`."""
        return traced_call(self._programs, args, kwargs)

    def lower(self, /, *args: Any, **kwargs: Any) -> Any:
        """As `jax.jit(fn).lower`."""
        return self.trace(*args, **kwargs).lower()

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Result]:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str:
        return str(getattr(self, "__qualname__", "accelerated"))

    @property
    def __signature__(self) -> inspect.Signature:
        """A new `jax.jit` reads this, and is then served from JAX's caches without calling us.

        Keras makes one after `compile`, when a trace of its step holds the old loss.
        """
        settings = keras.settings(getattr(self.__wrapped__, "__self__", None))
        if self._settings not in (None, settings):
            jax.clear_caches()
        self._settings = settings
        return inspect.signature(self.__wrapped__)


def accelerate(
    fn: Callable[Arguments, Result], *, lowering: str = "auto", **options: Any
) -> Accelerated[Arguments, Result]:
    """`fn`, compiled, with its stock pooling and convolution replaced by jaxpool's.

    Use it in place of `jax.jit`, `nnx.jit` or `eqx.filter_jit`, or inside them. Every
    `lax.reduce_window` with max, min or add and every `lax.conv_general_dilated` is replaced, at
    any depth, and so are the forms that JAX differentiates them into. With the kernels, the norms
    and activations between them are fused. Results are lax's, except that sums accumulate in at
    least float32, the first of tied elements wins, and NaN is kept. `explain` lists what is
    replaced, what is fused, and what is left.

    Arrays are traced. Anything else, Python numbers included, is a constant, and a new value is a
    new trace: pass a number that changes as an array. `fn` gets copies of its pytrees, so return
    what you update. Only the variables of Flax NNX and Keras objects are updated in place.

    Args:
        fn: A function that could be traced, a method or a callable model. If it is a `jax.jit`,
            what that traces and donates is traced and donated.
        lowering: As for `max_pool`, for every operation that is replaced.
        **options: Keywords of `jax.jit`, such as `static_argnames` and `donate_argnums`.

    Returns:
        A function that also has `jax.jit`'s `.lower` and `.trace`.

    Examples:
        >>> import jax, jax.numpy as jnp, jaxpool as jp
        >>> def dilated(x):
        ...     return jax.lax.reduce_window(
        ...         x, -jnp.inf, jax.lax.max, (2,), (1,), "VALID", window_dilation=(2,)
        ...     ).sum()
        >>> jax.grad(jp.accelerate(dilated))(jnp.array([1.0, 5, 2, 4, 3])).tolist()
        [0.0, 1.0, 1.0, 0.0, 1.0]
    """
    caller, lowering = Caller(fn), lowering_name(lowering)
    for name in ("static_argnums", "donate_argnums"):
        if options.get(name) is not None:
            options[name] = _positions(name, options[name])
    return Accelerated(fn, Programs(fn, caller, lowering, JitOptions.of(fn, options)))


def _positions(name: str, value: Any) -> list[int]:
    several = isinstance(value, (tuple, list, set, range)) or np.ndim(value) > 0
    return [integer(name, n, least=None) for n in (value if several else [value])]
