"""Grouping terms into passes. Each computes its terms anew, unless storing one saves reads."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from jaxpool._fusion import epilogues
from jaxpool._fusion.terms import Reach, Term, Terms
from jaxpool._jax.batch_splits import BatchSplit
from jaxpool._plan.passes import Extent, Placement, best_extent
from jaxpool._rewrite.graph import Graph, Node, Value

_MOST_DEPTH, _MOST_TERMS, _MOST_READS = 100, 200, 4


@dataclass(eq=False)
class Pass:
    """It computes `terms`, in that order, from `leaves`, and gives the `results` among them.

    As an epilogue, its `conv` makes the leaf `raw`. The last result may overwrite the leaf `spent`.
    """

    results: list[Term]
    terms: list[Term]
    leaves: list[Term]
    extent: Extent
    values: dict[Value, Term] = field(default_factory=dict)
    conv: epilogues.Convolution | None = None
    raw: Term | None = None
    spent: Term | None = None

    @property
    def node(self) -> Any:
        """Whose place it takes in profiles."""
        return next(iter(self.values)).producer

    def placement(self, small: Term) -> Placement:
        placed = self.extent.place(small.runs)
        assert placed is not None
        return placed


Step: TypeAlias = Node | Pass


def schedule(
    graph: Graph, reach: Reach, split: BatchSplit | None, refused: set[Value]
) -> list[Step]:
    """A term that suits no pass, for the way in which it broadcasts, goes back to being a node."""
    while True:
        try:
            return _Scheduler(graph, Terms(graph, reach, split, refused)).steps()
        except _Unfit as unfit:
            refused = refused | unfit.args[0]


class _Unfit(Exception):
    pass


class _Scheduler:
    """Nodes go as soon as they can, so that as many terms as possible are ready for each pass."""

    def __init__(self, graph: Graph, terms: Terms) -> None:
        self._terms = terms
        self._place: dict[Any, int] = {node: n for n, node in enumerate(graph.nodes)}
        self._values = terms.values
        for value, term in terms.of.items():
            self._place.setdefault(term, self._place[value.producer])
        # Tasks are the nodes, terms and sums that the outputs need.
        self._waiting, self._waiters = dict[Any, int](), defaultdict[Any, list[Any]](list)
        self._roots, self._stored, self._reads = set[Term](), set[Term](), Counter[Term]()
        self._steps = list[Step]()
        self._ready, self._done = dict[Any, None](), set[Any]()
        self._register(self._tasks(graph.outputs))

    def _tasks(self, values: Iterable[Value]) -> list[Any]:
        found = [self._terms.of.get(x) or x.producer for x in values]
        self._roots.update(task for task in found if isinstance(task, Term))
        return [task for task in found if task]

    def _register(self, tasks: list[Any]) -> None:
        while tasks:
            if (task := tasks.pop()) in self._waiting:
                continue
            if isinstance(task, Node):
                needs = self._tasks(task.inputs)
            else:
                needs = [*task.arguments, *self._tasks([task.source] if task.source else [])]
                self._roots.update(x for x in task.arguments if self._is_cut(x, task))
            self._waiting[task] = len(set(needs))
            for need in dict.fromkeys(needs):
                self._waiters[need].append(task)
            tasks += needs

    def _is_cut(self, term: Term, user: Term) -> bool:
        """Whether `user` reads it from memory, so that no pass is very deep."""
        return bool(term.depth // _MOST_DEPTH < user.depth // _MOST_DEPTH and self._values[term])

    def steps(self) -> list[Step]:
        self._advance([task for task, count in self._waiting.items() if not count])
        while self._ready:
            first = min(self._ready, key=self._turn)
            del self._ready[first]
            self._start(first)
        self._overwrite_what_is_spent()
        return self._steps

    def _turn(self, task: Any) -> tuple[bool, int]:
        """Small arrays come first, since an epilogue may need them."""
        is_small = isinstance(task, Term) and task.size < self._terms.reach.small
        return not is_small, self._place[task]

    def _advance(self, tasks: list[Any]) -> None:
        """Takes up tasks that wait no more. Other terms can use a term once it has its leaves."""
        reach = self._terms.reach
        while tasks:
            task = tasks.pop()
            if isinstance(task, Term):
                if task in self._roots:
                    self._ready[task] = None
                tasks += self._released(task, as_array=False)
            elif reach.epilogues and epilogues.may_have_one(task, reach.dense_layers):
                self._ready[task] = None
            else:
                self._steps.append(task)
                tasks += self._released(task, as_array=True)

    def _released(self, task: Any, as_array: bool, only: Any = None) -> list[Any]:
        free = []
        for waiter in self._waiters[task]:
            is_argument = (
                isinstance(waiter, Term)
                and task in waiter.arguments
                and not self._is_cut(task, waiter)
            )
            if is_argument != as_array and only in (None, isinstance(waiter, Term)):
                self._waiting[waiter] -= 1
                free += [waiter] * (not self._waiting[waiter])
        return free

    def _start(self, first: Any) -> None:
        if isinstance(first, Node):
            self._convolve(first)
        elif step := self._grown([first], None, 0):
            self._finish(step)
        else:
            self._cut_short(first)

    def _convolve(self, node: Node) -> None:
        conv, raw = (
            epilogues.convolution(node, self._terms.shards),
            self._terms.array(node.outputs[0]),
        )
        self._advance(self._released(node, as_array=True, only=True))
        if conv and (step := self._grown([], raw, conv.channels) or self._head_start(raw, conv)):
            step.conv, step.raw, step.values = conv, raw, {node.outputs[0]: raw}
            self._finish(step)
        else:
            self._steps.append(node)
        self._advance(self._released(node, as_array=True, only=False))

    def _head_start(self, raw: Term, conv: epilogues.Convolution) -> Pass | None:
        """A result that must wait for another, as a shortcut's does, gets its own norm at once."""
        term = raw
        while len(users := [t for t in term.users if t in self._waiting]) == 1:
            (user,) = users
            if self._waiting[user] or user in self._roots or self._arrays(user) != [raw]:
                break
            term = user
        if term is raw or not self._values[term] or self._is_read_elsewhere(raw):
            return None
        return self._pass([term], conv.channels)

    def _cut_short(self, root: Term) -> None:
        """Where no pass suits all its broadcasts, the terms before the first misfit are stored."""
        misfit = next(term for term in self._cone([root])[0] if not self._pass([term], 0))
        before = [t for t in misfit.arguments if self._values[t] and t not in self._stored]
        if not before:
            raise _Unfit({x for term in self._cone([root])[0] for x in self._values[term]})
        self._roots.update(before)
        self._ready |= dict.fromkeys([*before, root])

    def _grown(self, roots: list[Term], raw: Term | None, columns: int) -> Pass | None:
        """With every ready root that shares one of its arrays, as far as they fit together."""
        best = self._pass(roots, columns) if roots else None
        if roots and best is None:
            return None
        others = {t: set(self._cone([t])[1]) for t in self._ready if isinstance(t, Term)}
        while True:
            arrays = {*filter(self._is_full, best.leaves), *best.results} if best else {raw}
            root = next((t for t, leaves in others.items() if not arrays.isdisjoint(leaves)), None)
            if root is None:
                return best
            del others[root]
            larger = self._pass([*(best.results if best else ()), root], columns)
            best = larger if larger and (not best or len(larger.terms) <= _MOST_TERMS) else best

    def _pass(self, roots: list[Term], columns: int) -> Pass | None:
        terms, leaves = self._cone(roots)
        small = [
            t.runs
            for t in (*leaves, *terms)
            if any(varies for _, varies in t.runs) or t.operation == "sum"
        ]
        extent = best_extent(roots[0].size, small, self._terms.shards, columns)
        return extent and Pass(roots, terms, leaves, extent)

    def _cone(self, roots: list[Term]) -> tuple[list[Term], list[Term]]:
        """The terms to compute, each after its arguments, and the leaves to read."""
        terms, leaves = dict[Term, None](), dict[Term, None]()

        def visit(term: Term) -> None:
            if not term.arguments or term in self._stored:
                leaves[term] = None
            elif term not in terms:
                for argument in term.arguments:
                    visit(argument)
                terms[term] = None

        for root in roots:
            visit(root)
        return list(terms), list(leaves)

    def _arrays(self, term: Term) -> list[Term]:
        return list(filter(self._is_full, self._cone([term])[1]))

    def _is_full(self, term: Term) -> bool:
        return term.operation == "array" or term in self._stored

    def _finish(self, step: Pass) -> None:
        """Adds what is worth storing to the results, and takes up what waited for them."""
        self._done.update(step.results)
        inside = set(step.terms)
        for term in reversed(step.terms):
            if term not in self._done and (
                term in self._roots or self._is_worth_storing(term, inside, step.raw)
            ):
                step.results.append(term)
                self._done.add(term)
        self._stored.update(term for term in step.results if term.operation != "sum")
        self._reads.update(step.leaves)
        step.values |= {x: term for term in step.results for x in self._values[term]}
        self._steps.append(step)
        for result in step.results:
            self._ready.pop(result, None)
        for result in step.results:
            self._advance(self._released(result, as_array=True))

    def _is_worth_storing(self, term: Term, inside: set[Term], raw: Term | None) -> bool:
        """It is if that saves reads, or if it takes the place of a convolution's result."""
        later = [user for user in term.users if user not in inside]
        if not self._values[term] or not any(self._is_needed(t, None, set()) for t in later):
            return False
        arrays = self._arrays(term)
        freed = (x for x in arrays if not self._is_needed_as_leaf(x, term))
        if self._bytes(term) > max(map(self._bytes, arrays), default=0):
            return False
        reads = sum(map(self._bytes, arrays)) / self._bytes(term)
        return reads >= _MOST_READS or ((reads > 1 or arrays == [raw]) and any(freed))

    def _bytes(self, term: Term) -> int:
        return max(int(term.dtype.itemsize), self._terms.reach.fewest_bytes)

    def _is_needed(self, term: Term, besides: Term | None, seen: set[Term]) -> bool:
        """Whether a later pass computes it, other than for `besides`."""
        if term is besides or term in seen or term in self._done or term not in self._waiting:
            return False
        seen.add(term)
        return term in self._roots or any(self._is_needed(t, besides, seen) for t in term.users)

    def _is_needed_as_leaf(self, leaf: Term, besides: Term | None) -> bool:
        return self._is_read_elsewhere(leaf) or any(
            self._is_needed(t, besides, set()) for t in leaf.users
        )

    def _is_read_elsewhere(self, leaf: Term) -> bool:
        """By a node, by the caller, or to be broadcast."""
        if leaf.operation != "array":
            return leaf in self._roots
        waiters = self._waiters[leaf.source.producer] if leaf.source.producer else [None]
        return None in leaf.source.consumers or waiters != [leaf]

    def _overwrite_what_is_spent(self) -> None:
        """XLA would copy an array that it had to reshape, so only those of passes will do."""
        for step in self._steps:
            if isinstance(step, Pass) and any(t.operation != "sum" for t in step.results):
                leaves = [step.raw] if step.raw else filter(self._stored.__contains__, step.leaves)
                spent = (
                    x for x in leaves if self._reads[x] == 1 and not self._is_read_elsewhere(x)
                )
                step.spent = next(spent, None)
