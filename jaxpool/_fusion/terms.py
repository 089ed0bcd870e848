"""Reading a graph's elementwise nodes as terms over a flat index, which reshapes leave alone."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jaxpool._fusion.epilogues import is_a_dense_layer
from jaxpool._jax import jaxprs, meshes
from jaxpool._jax.batch_splits import BatchSplit
from jaxpool._jax.primitive import kind_of
from jaxpool._plan.kinds import Kind
from jaxpool._plan.passes import Runs, best_extent, runs_of
from jaxpool._rewrite.graph import Graph, Node, Value

_UNARY = ("neg", "abs", "sqrt", "exp", "expm1", "log", "log1p", "tanh", "logistic", "erf", "erfc")
_BINARY = ("add", "sub", "mul", "div", "max", "min", "lt", "le", "gt", "ge", "eq", "ne")
_OPERATIONS = {name: name for name in (*_UNARY, *_BINARY)}
_OPERATIONS |= {"add_any": "add", "jaxpool_add_broadcast": "add"}
_ON_TRUTH = {"and": "mul", "or": "max", "xor": "ne"}
KEEPING_ORDER = {"reshape", "squeeze", "expand_dims", "copy", "copy_p", "stop_gradient", "name"}
KEEPING_ORDER |= {"convert_element_type", "broadcast_in_dim", "reshard", *meshes.VARYING}
_SMALL = ("constant", "spread")
_EXACT = {"neg", "abs", "max", "min", "clamp", "select", "within"}
_HIGHEST_POWER = 8
_FLOAT32 = np.dtype(np.float32)


class Reach(NamedTuple):
    """What a platform's passes take: arrays of `dtypes`, around images of `sizes`.

    They store a number in at least `fewest_bytes`. Any array with fewer than `small` is taken too,
    and `dense_layers` may count as convolutions.
    """

    dtypes: tuple[Any, ...]
    sizes: range
    fewest_bytes: int
    epilogues: bool
    small: int = 0
    dense_layers: bool = False


@dataclass(eq=False)
class Term:
    """An `operation` on `arguments`, or one of these.

    - "constant": the `number`.
    - "array": all of the `source`.
    - "spread": the `source`, broadcast along the `runs` in which it does not vary.
    - "sum": the adjoint of that, of its one argument, times the `number`.

    All are computed in float32, and `dtype` is the narrowest type known to hold them exactly.
    """

    operation: str
    arguments: tuple["Term", ...] = ()
    size: int = 0
    number: float = 0.0
    source: Any = None
    runs: Runs = ()
    users: list["Term"] = field(default_factory=list)
    depth: int = 0
    dtype: Any = _FLOAT32


class Terms:
    """`of` has the term of each value that passes compute, which then needs no node.

    `values` is its inverse.
    """

    def __init__(
        self, graph: Graph, reach: Reach, split: BatchSplit | None, refused: Collection[Value]
    ) -> None:
        self.of, self.reach = dict[Value, Term](), reach
        self._known, self.shards = dict[Any, Term](), split.shards if split else 1
        images = (x for x in _images(graph, reach) if not split or split.holds(x))
        self._sizes = {x.size for x in images if int(x.size) in reach.sizes}
        for node in graph.nodes:
            if len(node.outputs) != 1 or node.outputs[0] in refused:
                continue
            if all(map(self._takes, (*node.inputs, *node.outputs))) and (term := self._read(node)):
                self.of[node.outputs[0]] = self._as(term, node.aval.dtype)
        self.values = defaultdict[Term, list[Value]](list)
        for value, term in self.of.items():
            self.values[term].append(value)

    def array(self, value: Value) -> Term:
        return self._term("array", size=value.aval.size, source=value, dtype=value.aval.dtype)

    def _takes(self, value: Value) -> bool:
        return hasattr(value.aval, "dtype") and value.aval.dtype in self.reach.dtypes

    def _as(self, term: Term, dtype: Any) -> Term:
        """Rounded where JAX rounds, so that it is the same whether stored or computed again."""
        if dtype.itemsize == 2 and term.operation not in (*_EXACT, "sum", f"to {dtype.name}"):
            term = self._term(f"to {dtype.name}", term)
        if term.operation != "sum" and dtype.itemsize < term.dtype.itemsize:
            term.dtype = dtype
        return term

    def _term(self, operation: str, *arguments: Term, **fields: Any) -> Term:
        """Equal terms are one."""
        key = (operation, arguments, *fields.items())
        if key not in self._known:
            fields.setdefault("size", max((a.size for a in arguments), default=0))
            depth = 1 + max((a.depth for a in arguments), default=0)
            self._known[key] = term = Term(operation, arguments, depth=depth, **fields)
            for argument in dict.fromkeys(arguments):
                argument.users.append(term)
        return self._known[key]

    def _constant(self, number: Any) -> Term:
        bits = np.float32(number)
        return self._known.setdefault(bits.tobytes(), Term("constant", number=float(bits)))

    def _operand(self, value: Value, shape: Any) -> Term:
        """`value`, broadcast to `shape`."""
        size, rank = int(np.prod(shape)), value.aval.ndim
        varying = [len(shape) - rank + n for n in range(rank) if value.aval.shape[n] != 1]
        runs = runs_of(shape, varying)
        while node := value.producer:
            if value in self.of and value.aval.size == size and self.of[value].operation != "sum":
                return self.of[value]
            if _keeps_order(node) and self._takes(node.inputs[0]):
                value = node.inputs[0]
            elif node.name != "broadcast_in_dim" or not _is_in_order(node):
                break
            elif node.inputs[0].aval.size == 1:
                value, runs = node.inputs[0], runs_of(shape, ())
            elif value.aval.size == size:
                sizes = zip(node.params["broadcast_dimensions"], node.inputs[0].aval.shape)
                value, runs = (
                    node.inputs[0],
                    runs_of(node.aval.shape, [n for n, k in sizes if k > 1]),
                )
            else:
                break
        if value.literal is not None and value.aval.size == 1:
            return self._constant(np.asarray(value.literal, value.aval.dtype).flat[0])
        if value.aval.size == size:
            return self.array(value)
        return self._term("spread", size=size, source=value, runs=runs, dtype=value.aval.dtype)

    def _read(self, node: Node) -> Term | None:
        name = "exp_neg_sq" if jaxprs.is_exp_neg_sq(node.equation) else node.name
        x = node.inputs[0] if node.inputs else None
        size = max(node.aval.size, x.aval.size) if x else 0
        if x is None or not (size in self._sizes or 0 < node.aval.size <= size < self.reach.small):
            return None
        if _keeps_order(node):
            # A mask that a node reads reaches it as one, so that a product with it still selects.
            return self.of.get(x) if x.aval.dtype == node.aval.dtype else None
        if name == "convert_element_type" and node.aval.dtype.itemsize == 2:
            wide = self._operand(x, x.aval.shape)
            return self._term(f"to {node.aval.dtype.name}", wide) if wide.size else None
        if name == "reduce_sum":
            return self._sum(x, node.params["axes"])
        if kind_of(node.equation) is Kind.COLLAPSE:
            return self._sum(x, [n % x.aval.ndim for n in node.params["plan"].positions])
        if name not in _SPELLED and name not in _OPERATIONS and name not in _ON_TRUTH:
            return None
        if node.params.get("accuracy") or not 0 < abs(node.params.get("y", 1)) <= _HIGHEST_POWER:
            return None
        arguments = [self._operand(value, node.aval.shape) for value in node.inputs]
        if not any(a.size for a in arguments):
            return None
        spread = [a.runs for a in arguments if any(varies for _, varies in a.runs)]
        if size not in self._sizes and spread and not best_extent(size, spread, self.shards):
            return None  # as the scheduler would find, but only by starting again
        if name in _SPELLED:
            term: Term = _SPELLED[name](
                self, *arguments, **{k: v for k, v in node.params.items() if k == "y"}
            )
            return term if term.arguments else None
        if name == "mul" and any(masks := [_is_a_mask(v, node.aval.size) for v in node.inputs]):
            return self._select(arguments[masks[1]], self._constant(0), arguments[not masks[1]])
        return self._operation((_OPERATIONS | _ON_TRUTH)[name], *arguments)

    def _operation(self, name: str, *arguments: Term) -> Term:
        """In as few instructions as the kernels can do it in."""
        for a, b in (arguments, arguments[::-1]) if len(arguments) == 2 else ():
            bound = b.operation == "constant" and not np.isnan(b.number)
            if name == "max" and bound:
                return self._term("clamp", a, b, self._constant(np.inf))
            if (
                name == "min"
                and bound
                and a.operation == "clamp"
                and a.arguments[2].number == np.inf
            ):
                return self._term("clamp", *a.arguments[:2], b)
            if name == "min" and bound:
                return self._term("clamp", a, self._constant(-np.inf), b)
            if (
                name == "add"
                and a.operation == "mul"
                and any(x.operation in _SMALL for x in a.arguments)
            ):
                return self._term("mul add", *a.arguments, b)
            # The derivative of a maximum asks whether it equals one side, which need not read it.
            if name == "eq" and b.operation in ("max", "min") and a in b.arguments:
                other = b.arguments[a is b.arguments[0]]
                return self._term("ge" if b.operation == "max" else "le", a, other)
        if name == "div" and 2**-100 < abs(arguments[1].number) < 2**100:  # as XLA does
            return self._term("mul", arguments[0], self._constant(1 / arguments[1].number))
        return self._term(name, *arguments)

    def _select(self, which: Term, no: Term, yes: Term) -> Term:
        tests = which.arguments if which.operation == "mul" else (which,)
        bounds = {t.operation: t.arguments for t in tests if t.operation in ("gt", "lt")}
        if len(bounds) == len(tests) and "gt" in bounds and no is self._constant(0):
            x, low = bounds["gt"]
            same, high = bounds.get("lt", (x, self._constant(np.nan)))
            if (
                same is x
                and low.operation == high.operation == "constant"
                and np.isnan(high.number) == ("lt" not in bounds)
            ):
                return self._term("within", x, yes, low, high)
        return self._term("select", which, yes, no)

    def _sum(self, x: Value, axes: Collection[int]) -> Term | None:
        runs = runs_of(x.aval.shape, [n for n in range(x.aval.ndim) if n not in axes])
        argument = self._operand(x, x.aval.shape)
        if all(varies for _, varies in runs) or argument.operation == "constant":
            return None
        if best_extent(x.aval.size, [runs], self.shards) is None:
            return None
        if argument.operation == "neg":
            return self._term("sum", *argument.arguments, runs=runs, number=-1.0)
        return self._term("sum", argument, runs=runs, number=1.0)

    def _power(self, x: Term, y: int) -> Term:
        if y < 0:
            return self._term("div", self._constant(1), self._power(x, -y))
        if y == 1:
            return x
        square = self._term("mul", *[self._power(x, y // 2)] * 2)
        return self._term("mul", square, x) if y % 2 else square


_SPELLED: dict[str, Any] = {
    "integer_pow": Terms._power,
    "square": lambda t, x: t._power(x, 2),
    "one_minus_square": lambda t, x: t._term(
        "mul", t._term("add", t._constant(1), x), t._term("sub", t._constant(1), x)
    ),
    "exp_neg_sq": lambda t, x: t._term("exp", t._term("neg", t._power(x, 2))),
    "rsqrt": lambda t, x: t._power(t._term("sqrt", x), -1),
    "not": lambda t, x: t._term("sub", t._constant(1), x),
    "clamp": lambda t, low, x, high: t._operation("min", t._operation("max", x, low), high),
    "select_n": Terms._select,
}


def _images(graph: Graph, reach: Reach) -> Iterator[Any]:
    """The types of images. Work on weights is left to XLA, which can do it in place."""
    for node in graph.nodes:
        is_dense = reach.dense_layers and is_a_dense_layer(node)
        if is_dense or kind_of(node.equation) not in (None, Kind.KERNEL_GRADIENT):
            yield from (node.inputs[0].aval, node.aval)


def _is_a_mask(value: Value, size: int) -> bool:
    """XLA selects in place of a product with one, unless it is broadcast after its conversion."""
    if value.aval.dtype == np.bool_:
        return True
    node = value.producer
    if node is None or value.aval.size != size or node.name not in KEEPING_ORDER:
        return False
    return _is_a_mask(node.inputs[0], size)


def _is_in_order(node: Node) -> bool:
    order = list(node.params.get("broadcast_dimensions", ()))
    return order == sorted(order)


def _keeps_order(node: Node) -> bool:
    if node.name not in KEEPING_ORDER or len(node.inputs) != 1:
        return False
    x = node.inputs[0].aval
    reorders = node.name == "reshape" and node.params.get("dimensions") is not None
    rounds = x.dtype not in (node.aval.dtype, np.bool_) and node.aval.dtype != np.float32
    return x.size == node.aval.size and _is_in_order(node) and not reorders and not rounds
