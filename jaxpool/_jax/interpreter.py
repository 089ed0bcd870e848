"""Binding equations again with their bodies and derivative rules interpreted.

This is the one place that knows the names by which JAX keeps those.
"""

import abc
import contextlib
import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax.extend import linear_util, source_info_util
from jax.extend.core import ClosedJaxpr, Primitive

from jaxpool._jax import jaxprs
from jaxpool._jax.pytrees import trace

# These keep their bodies as programs, which are traced again. Others, such as Pallas kernels, have
# bodies that our operations must stay out of.
_STAGED = {"jit", "pjit", "scan", "while", "cond", "checkpoint", "remat2", "closed_call"}
_STAGED |= {"custom_linear_solve", "custom_vmap_call", "custom_vjp_call_jaxpr", "composite"}
_STAGED |= {"eval_jaxpr"}
# So do these, which JAX's upgrade flags bring. They keep their derivative rules as functions.
_HIGH_LEVEL = {"Scan3", "RematTraced", "CustomVJPTraced", "CustomJVPTraced"}
_HIGH_LEVEL_RULES = ("fwd", "bwd", "jvp_rule", "jvp_fun")  # the last on JAX 0.11
# These call their bodies, in a context that only they can set up.
_CALLING = {"shard_map", "xla_pmap", "core_call", "custom_jvp_call", "custom_vjp_call"}
_RULE_THUNKS = ("jvp_jaxpr_thunk", "jvp_jaxpr_fun", "fwd_jaxpr_thunk")


def enters(equation: Any) -> bool:
    """Whether equations inside this one are interpreted too."""
    return jaxprs.name_of(equation) in _STAGED | _CALLING | _HIGH_LEVEL


@contextlib.contextmanager
def in_place_of(*equations: Any) -> Iterator[None]:
    """What is traced meanwhile gets the source, scopes and settings of these nested equations."""
    scope = source_info_util.current_name_stack()
    with contextlib.ExitStack() as settings:
        for equation in equations:
            scope += equation.source_info.name_stack
            settings.enter_context(equation.ctx.manager)
        with source_info_util.user_context(equation.source_info.traceback, name_stack=scope):
            yield


def rebind(equation: Any, arrays: Sequence[Any], params: Any = None) -> Sequence[Any]:
    primitive = equation.primitive
    bound = primitive.get_bind_params(dict(equation.params) if params is None else params)
    functions, params = ((), bound) if isinstance(bound, dict) else bound
    results = primitive.bind(*functions, *arrays, **params)
    return results if primitive.multiple_results else [results]


class Interpreter(abc.ABC):
    def __init__(self) -> None:
        self._retraced: dict[Any, Any] = {}

    @abc.abstractmethod
    def evaluate(self, jaxpr: Any, *args: Any) -> list[Any]:
        """The results of an open program, given its constants and then its inputs."""

    @abc.abstractmethod
    def may_change(self, equation: Any) -> bool:
        """Whether evaluating the equation's bodies could give another program."""

    def call(self, fn: Callable[..., Any], *args: Any) -> Any:
        """`fn(*args)`, rewritten. Leaves that are not arrays pass in and out as they are."""
        leaves, structure = jax.tree.flatten(args)
        traced = trace(lambda args: fn(*args), structure, leaves)
        return traced.results.filled(self.run(traced.jaxpr, *traced.arrays), leaves)

    def run(self, jaxpr: Any, *arrays: Any) -> list[Any]:
        return self.evaluate(jaxprs.opened(jaxpr), *getattr(jaxpr, "consts", ()), *arrays)

    def bind(self, equation: Any, arrays: list[Any]) -> Sequence[Any]:
        primitive, params = equation.primitive, dict(equation.params)
        if jaxprs.name_of(equation) in _HIGH_LEVEL:
            params["_prim"] = self._high_level(jaxprs.high_level_primitive(equation))
        elif enters(equation) and (_hides_programs(equation) or self.may_change(equation)):
            rewrite = self._deferred if primitive.name in _CALLING else self._retrace
            params = {name: _map_jaxprs(rewrite, value) for name, value in params.items()}
            for name in params.keys() & _RULE_THUNKS:
                params[name] = _wrapped(self._call_thunk, params[name])
            if "bwd" in params:
                params["bwd"] = _wrapped(self.call, params["bwd"])
            if "check_rep" in params:
                # Old JAX's `shard_map` has checked this body, and would refuse a new constant.
                params["check_rep"] = False
        return rebind(equation, arrays, params)

    def _high_level(self, primitive: Any) -> Any:
        params = dict(primitive.params)
        for name, value in primitive.params.items():
            if isinstance(value, jax.stages.Traced):
                args, _ = jax.tree.unflatten(value.in_tree, value.jaxpr.in_avals)
                params[name] = jax.jit(self._rewritten(value)).trace(*args)
            elif name in _HIGH_LEVEL_RULES and value is not None:
                params[name] = self._rewritten(value)
            else:
                params[name] = _map_jaxprs(self._retrace, value)
        rewritten = copy.copy(primitive)
        vars(rewritten).update(params, params=params)
        return rewritten

    def _rewritten(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: self.call(fn, *args)

    def _retrace(self, jaxpr: Any) -> Any:
        if jaxpr not in self._retraced:
            run = functools.partial(self.run, jaxpr)
            avals = [variable.aval for variable in jaxprs.opened(jaxpr).invars]
            traced = jax.make_jaxpr(run)(*avals)
            if traced.consts and not getattr(jaxpr, "consts", ()):
                # The bodies of loops may have no constants of their own.
                traced = jax.make_jaxpr(jax.jit(run))(*avals)
            self._retraced[jaxpr] = traced if isinstance(jaxpr, ClosedJaxpr) else traced.jaxpr
        return self._retraced[jaxpr]

    def _deferred(self, jaxpr: Any) -> Any:
        """A program of one equation, which runs `jaxpr` rewritten when it is evaluated."""
        inner = jaxprs.opened(jaxpr)
        if not inner.eqns:
            return jaxpr
        inputs = [*inner.constvars, *inner.invars]
        results = (x for x in inner.outvars if not jaxprs.is_literal(x) and x not in inputs)
        outputs = list(dict.fromkeys(results))
        call = _Call(functools.partial(self.evaluate, inner.replace(outvars=outputs)))
        equation = inner.eqns[0].replace(primitive=call, invars=inputs, outvars=outputs, params={})
        equation = equation.replace(source_info=source_info_util.new_source_info())
        stub = inner.replace(eqns=[equation])
        return stub if inner is jaxpr else ClosedJaxpr(stub, jaxpr.consts)

    def _call_thunk(self, thunk: Callable[..., Any], *args: Any) -> tuple[Any, ...]:
        jaxpr, *rest = thunk(*args)
        return self._deferred(jaxpr), *rest


class _Call(Primitive):
    """Binding it calls a function, so no trace ever sees it."""

    multiple_results = True

    def __init__(self, run: Callable[..., Any]) -> None:
        super().__init__("rewritten_call")
        self._run = run

    def bind(self, *args: Any, **params: Any) -> Any:
        return self._run(*args)


def _hides_programs(equation: Any) -> bool:
    """A custom derivative is not traced until it is needed."""
    inner = (step for body in jaxprs.inner_jaxprs(equation) for step in jaxprs.equations(body))
    return any(
        not step.params.keys().isdisjoint(_RULE_THUNKS) or jaxprs.name_of(step) in _HIGH_LEVEL
        for step in (equation, *inner)
    )


def _map_jaxprs(rewrite: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, tuple) and any(map(jaxprs.is_jaxpr, value)):
        return getattr(value, "_make", tuple)([_map_jaxprs(rewrite, item) for item in value])
    return rewrite(value) if jaxprs.is_jaxpr(value) else value


def _wrapped(wrapper: Callable[..., Any], rule: Any) -> Any:
    """`wrapper(rule, *args)`, as the kind of callable that this version of JAX has there."""
    if not isinstance(rule, linear_util.WrappedFun):
        return functools.partial(wrapper, rule)
    wrapped = functools.partial(wrapper, rule.call_wrapped)
    return linear_util.wrap_init(wrapped, debug_info=rule.debug_info)
