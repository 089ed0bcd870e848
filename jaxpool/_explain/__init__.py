"""`explain`: trace a function, and report on its pooling and convolution."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxpool._calls import Caller
from jaxpool._explain.operations import describe
from jaxpool._explain.report import Explanation
from jaxpool._explain.stock import RULES, Skipped, replacing_steps, verdict_on
from jaxpool._jax import jaxprs
from jaxpool._jax.primitive import Destination, kind_of, observing
from jaxpool._jax.pytrees import Traced, trace
from jaxpool._jax.rewriting import Replacement, Rewriter
from jaxpool._lowerings.target import APPLE_PLATFORMS, GPU_PLATFORMS, Target
from jaxpool._plan.kinds import Kind

_PLATFORMS = ("cpu", *GPU_PLATFORMS, "tpu", *APPLE_PLATFORMS)


def explain(
    fn: Callable[..., Any], /, *args: Any, platform: str | None = None, **kwargs: Any
) -> Explanation:
    """Say what each pool and convolution in `fn` computes, and what it becomes. Nothing is run.

    Stock JAX operations are listed as `accelerate` would replace them.

    Args:
        fn: A function, a layer or a model. To see the backward pass, give its gradient.
        *args: Its arguments. Arrays and `jax.ShapeDtypeStruct`s are traced, and anything else is
            passed as it is.
        platform: `"cpu"`, `"cuda"`, `"rocm"`, `"tpu"`, or an Apple plugin's name such as
            `"METAL"`. It need not be installed. By default it is JAX's default platform.
        **kwargs: Keyword arguments of `fn`.

    Returns:
        A report that prints as a table, also in a notebook. `.operations` has the rows as
        records, `.skipped` what `accelerate` leaves as it is, and `.stablehlo()` the program.

    Examples:
        >>> import jax, jaxpool as jp
        >>> x = jax.ShapeDtypeStruct((1, 8, 9, 3), "float32")
        >>> (pool,) = jp.explain(jp.max_pool, x, window=3, strides=2)
        >>> pool.output_shape, pool.unread
        ((1, 3, 4, 3), ((7,), ()))
    """
    caller = Caller(fn)
    platforms = None if platform is None else (_platform_name(platform),)
    name = platforms[0] if platforms else jax.default_backend()
    with jax.disable_jit(False):
        traced = caller.trace(_trace, args, kwargs)
    steps = [(step, verdict_on(step)) for step in jaxprs.steps(traced.jaxpr)]

    @functools.cache
    def lower(accelerated: bool) -> Any:
        def explained(*arrays: Any) -> list[Any]:
            return Rewriter(RULES if accelerated else {}).run(traced.jaxpr, *arrays)

        with jax.disable_jit(False):
            return jax.jit(explained).trace(*traced.arrays).lower(lowering_platforms=platforms)

    has_stock = any(isinstance(verdict, Replacement) for _, verdict in steps)
    target_of = _targets(_platform_name(name), functools.partial(lower, has_stock))
    operations = []
    for step, verdict in steps:
        stock = isinstance(verdict, Replacement)
        for ours in replacing_steps(step, verdict) if isinstance(verdict, Replacement) else [step]:
            operations.append(describe(ours, target_of(ours.equation, step.per_device), stock))
    return Explanation(
        getattr(fn, "__name__", type(fn).__name__),
        name,
        [operation for operation in operations if operation is not None],
        [verdict for _, verdict in steps if isinstance(verdict, Skipped)],
        lambda: str(lower(False).as_text()),
    )


def _trace(pure: Callable[[Any], Any], call: Any) -> Traced:
    leaves, structure = jax.tree.flatten(call)
    return trace(pure, structure, leaves)


def _platform_name(platform: Any) -> str:
    if isinstance(platform, jax.Device):
        platform = platform.platform
    if not isinstance(platform, str):
        raise TypeError(f'platform must be a name such as "cpu" or "METAL", got {platform!r}')
    known = (*_PLATFORMS, jax.default_backend())
    for name in (platform, platform.lower()):
        if name in known:
            return "cuda" if name == "gpu" else name
    raise ValueError(f"platform must be one of {', '.join(_PLATFORMS)}, got {platform!r}")


def _targets(platform: str, lower: Callable[[], Any]) -> Callable[[Any, bool], Target]:
    """What `lower` compiles an equation for, outside or inside `shard_map`."""
    devices = {False: 1, True: 1}
    after_convolution: dict[tuple[Kind | None, object], bool] = {}

    def note(kind: Kind, plan: object, destination: Destination, per_device: bool) -> None:
        devices[per_device] = destination.devices
        after_convolution[kind, plan] = destination.after_convolution

    def target_of(equation: Any, per_device: bool) -> Target:
        kind = kind_of(equation)
        follows = after_convolution.get((kind, kind and equation.params["plan"]), False)
        return Target.of([platform], devices[per_device], after_convolution=follows)

    # A function that cannot be lowered for the platform, say for a callback, still gets a report.
    with observing(note), contextlib.suppress(Exception):
        lower()
    return target_of
