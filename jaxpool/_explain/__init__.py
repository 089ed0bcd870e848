"""`explain`: trace a function, and report on its pooling and convolution."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxpool import _fusion
from jaxpool._accelerate.resizing import inlines
from jaxpool._accelerate.rules import rewriter
from jaxpool._calls import Caller
from jaxpool._explain.operations import describe
from jaxpool._explain.passes import fused_passes
from jaxpool._explain.report import Explanation
from jaxpool._explain.stock import Skipped, replacing_nodes, verdict_on
from jaxpool._fusion.schedule import Step
from jaxpool._jax import jaxprs
from jaxpool._jax.primitive import kind_of, observing
from jaxpool._jax.pytrees import Traced, trace
from jaxpool._plan.kinds import Kind
from jaxpool._plan.target import APPLE_PLATFORMS, GPU_PLATFORMS, Target
from jaxpool._rewrite.graph import Node, walk
from jaxpool._rewrite.rewriter import Replacement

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
        records, `.skipped` what `accelerate` leaves as it is, `.fused` the fused passes, and
        `.stablehlo()` the program.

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
    nodes = [(node, verdict_on(node)) for node in walk(traced.jaxpr, None, inlines)]

    @functools.cache
    def lower(accelerated: bool) -> Any:
        def explained(*arrays: Any) -> list[Any]:
            if accelerated:
                return _fusion.fused(functools.partial(rewriter("auto").run, traced.jaxpr), *arrays)
            return jaxprs.evaluate(traced.jaxpr, *arrays)

        with jax.disable_jit(False):
            return jax.jit(explained).trace(*traced.arrays).lower(lowering_platforms=platforms)

    has_stock = any(isinstance(verdict, Replacement) for _, verdict in nodes)
    steps = list[Step]()
    with _fusion.observing(steps.extend):
        target_of = _targets(_platform_name(name), functools.partial(lower, has_stock))
    between = {n.params["plan"] for n in steps if isinstance(n, Node) and kind_of(n.equation)}
    operations = []
    for node, verdict in nodes:
        stock = isinstance(verdict, Replacement)
        for ours in replacing_nodes(node, verdict) if isinstance(verdict, Replacement) else [node]:
            operations.append(describe(ours, target_of(ours), stock, between))
    return Explanation(
        getattr(fn, "__name__", type(fn).__name__),
        name,
        [operation for operation in operations if operation is not None],
        [verdict for _, verdict in nodes if isinstance(verdict, Skipped)],
        list(fused_passes(steps)),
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


def _targets(platform: str, lower: Callable[[], Any]) -> Callable[[Node], Target]:
    """What `lower` compiles a node for, outside or inside `shard_map`."""
    targets: dict[tuple[Kind | None, object, bool], Target] = {}
    devices = {False: 1, True: 1}

    def note(kind: Kind, plan: object, target: Target, per_device: bool) -> None:
        devices[per_device] = target.devices.count
        targets[kind, plan, per_device] = target

    def target_of(node: Node) -> Target:
        kind, per_device = kind_of(node.equation), any(p.name == "shard_map" for p in node.parents)
        if seen := targets.get((kind, kind and node.params["plan"], per_device)):
            return Target.of([platform], seen.devices.count, False, seen.after_convolution)
        return Target.of([platform], devices[per_device])

    # A function that cannot be lowered for the platform, say for a callback, still gets a report.
    with observing(note), contextlib.suppress(Exception):
        lower()
    return target_of
