"""Fusing the elementwise work and the sums around convolutions into passes over memory.

`fused` marks regions while tracing. What becomes of one is decided when it is lowered.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

import jax
import numpy as np

from jaxpool._backends.cpu import library
from jaxpool._backends.cuda import launcher
from jaxpool._fusion import between, calls, epilogues, memory, on_gpu, sequences
from jaxpool._fusion.cpu_code import CpuCode
from jaxpool._fusion.cuda_code import CudaCode
from jaxpool._fusion.schedule import Pass, Step, schedule
from jaxpool._fusion.terms import Reach
from jaxpool._jax import jaxprs, meshes
from jaxpool._jax.batch_splits import BatchSplit
from jaxpool._jax.interpreter import Interpreter, enters, rebind
from jaxpool._jax.primitive import kind_of
from jaxpool._jax.regions import Region
from jaxpool._plan.kinds import Kind
from jaxpool._plan.sizes import is_static
from jaxpool._plan.target import Target
from jaxpool._rewrite.graph import Graph, Node, arrays_for

Result = TypeVar("Result")

_CALLS = ("custom_jvp_call", "custom_vjp_call", "closed_call", "core_call", jaxprs.REGION)
_CPU_REACH = Reach(
    (np.dtype(bool), np.dtype(np.float32)), range(2048, 2**63), fewest_bytes=4, epilogues=True
)
_WORTH_AN_ARENA = 2**23
"""Numbers that windowed operations make. With fewer, `malloc` keeps XLA's temporaries."""
_EVERYTHING = _CPU_REACH._replace(small=2**15, dense_layers=True)
"""For inference that needs no arena. XLA runs a program with no arithmetic of its own on the
caller's thread, which saves waking two. Longer ones are better off returning at once."""
_OBSERVER: ContextVar[Callable[..., None]] = ContextVar("observer", default=lambda _: None)


def fused(fn: Callable[..., Result], *args: Any) -> Result:
    """`fn(*args)`, with each stretch between loops, branches and effects as a region."""
    result: Result = _Marker().call(fn, *args)
    return result


@contextlib.contextmanager
def observing(observer: Callable[[list[Step]], None]) -> Iterator[None]:
    """Tell `observer` the steps of each region that is lowered."""
    token = _OBSERVER.set(observer)
    try:
        yield
    finally:
        _OBSERVER.reset(token)


def _lowered(jaxpr: Any, target: Target, split: BatchSplit | None) -> Callable[..., Any] | None:
    if target.exported or (target.partitioned and not split):
        return None
    on_cpu = target.platforms == ("cpu",) and not library.kernels().absence
    if not on_cpu and (target.platforms != ("cuda",) or launcher.absence()):
        return None
    graph = Graph(jaxpr, None, _is_inlined)
    if not all(is_static(*aval.shape) for aval in _types(graph)):
        return None
    between.share_winners(graph)
    return _for_a_cpu(graph, target, split) if on_cpu else _for_a_gpu(graph, split)


def _for_a_cpu(graph: Graph, target: Target, split: BatchSplit | None) -> Callable[..., Any]:
    on_a_mesh = split or any(map(meshes.is_on_a_mesh, _types(graph)))
    kinds = {kind_of(node.equation) for node in graph.nodes}
    made = sum(node.aval.size for node in graph.nodes if kind_of(node.equation))
    dense = sum(node.aval.size for node in graph.nodes if epilogues.is_a_dense_layer(node))
    infers = not on_a_mesh and Kind.KERNEL_GRADIENT not in kinds
    is_small = infers and Kind.CONV in kinds and made + dense < _WORTH_AN_ARENA
    reach = _EVERYTHING if is_small else _CPU_REACH
    steps = schedule(graph, reach, split, set())
    _OBSERVER.get()(steps)
    codes = {step: CpuCode(step, split) for step in steps if isinstance(step, Pass)}
    run = partial(calls.run, graph, steps, codes, split)
    if on_a_mesh:
        return partial(run, _as_it_is)
    run = partial(run, partial(between.bind, target=target, dense_layers=reach.dense_layers))
    run = partial(sequences.in_sequences, run) if infers else run
    return partial(memory.with_arena, run) if made >= _WORTH_AN_ARENA else run


def _for_a_gpu(graph: Graph, split: BatchSplit | None) -> Callable[..., Any] | None:
    steps = schedule(graph, on_gpu.REACH, split, on_gpu.left_to_xla(graph, split))
    _OBSERVER.get()(steps)
    codes = {step: CudaCode(step, split) for step in steps if isinstance(step, Pass)}
    launcher.prepare(code.kernel for code in codes.values())
    return partial(calls.run, graph, steps, codes, split, _as_it_is) if codes else None


def _types(graph: Graph) -> Iterator[Any]:
    return (x.aval for node in graph.nodes for x in (*node.inputs, *node.outputs))


def _as_it_is(node: Node, arrays: Sequence[Any]) -> Sequence[Any]:
    return rebind(node.equation, arrays)


_REGION = Region(_lowered)


def _is_a_call(equation: Any) -> bool:
    """Once it is lowered, that is. A checkpoint that is differentiated keeps its barrier."""
    idle = (
        equation.primitive.name in ("checkpoint", "remat2")
        and not equation.params["differentiated"]
    )
    return idle or jaxprs.is_plain_jit(equation) or equation.primitive.name in _CALLS


def _is_inlined(node: Node) -> bool:
    return _is_a_call(node.equation) and not jaxprs.is_exp_neg_sq(node.equation)


def _is_straight(equation: Any) -> bool:
    if jaxprs.may_have_effects(equation) or jaxprs.high_level_primitive(equation):
        return False
    if not _is_a_call(equation):
        return not enters(equation) and equation.primitive.name not in meshes.PLACING
    return all(map(_is_straight, jaxprs.opened(next(jaxprs.inner_jaxprs(equation))).eqns))


def _has_ours(equation: Any) -> bool:
    inner = (step for body in jaxprs.inner_jaxprs(equation) for step in jaxprs.equations(body))
    return any(kind_of(step) and step.params["lowering"] == "auto" for step in (equation, *inner))


class _Marker(Interpreter):
    def may_change(self, equation: Any) -> bool:
        return _has_ours(equation)

    def evaluate(self, jaxpr: Any, *args: Any) -> list[Any]:
        graph = Graph(jaxpr)
        arrays = dict(zip(graph.inputs, args, strict=True))
        for straight, group in itertools.groupby(graph.nodes, lambda n: _is_straight(n.equation)):
            nodes = list(group)
            if not straight or not any(_has_ours(node.equation) for node in nodes):
                self._bind_all(nodes, arrays, straight)
                continue
            inside, made = set(nodes), [x for node in nodes for x in node.outputs]
            read = (x for node in nodes for x in node.inputs if x in arrays)
            inputs = list(dict.fromkeys(read))
            outputs = [x for x in made if not inside.issuperset(x.consumers)]

            def run(*given: Any, nodes: Any = nodes, ends: Any = (inputs, outputs)) -> list[Any]:
                own = dict(zip(ends[0], given))
                self._bind_all(nodes, own, True)
                return [own[x] for x in ends[1]]

            given = [arrays[x] for x in inputs]
            body = jax.make_jaxpr(run)(*given)
            arrays.update(zip(outputs, _REGION.bind(*given, jaxpr=body)))
        return arrays_for(graph.outputs, arrays)

    def _bind_all(self, nodes: Sequence[Node], arrays: dict[Any, Any], as_they_are: bool) -> None:
        for node in nodes:
            operands = arrays_for(node.inputs, arrays)
            with node.in_its_place():
                bind = rebind if as_they_are else self.bind
                arrays.update(zip(node.outputs, bind(node.equation, operands)))
