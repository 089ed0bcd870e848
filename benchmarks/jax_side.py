"""A row's JAX sides, compiled and ready to time."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import torch

import jaxpool as jp
from benchmarks import inputs
from benchmarks.case import Case, Scale
from benchmarks.timing import Side
from jaxpool._jax import cuda_graphs

LOWERINGS = {"ours": "auto", "xla": "xla"}
"""The sides that are jaxpool's."""


class Operands(NamedTuple):
    arguments: list[Any]
    cotangent: jax.Array | None


def operands(case: Case, scale: Scale) -> Operands:
    arguments = [_array(tensor) for tensor in inputs.arguments(case, scale)]
    if not case.train:
        return Operands(arguments, None)
    shape = jax.eval_shape(case.lax, *arguments).shape
    return Operands(arguments, _array(inputs.cotangent(shape, case, scale)))


def compiled(case: Case, scale: Scale, name: str, given: Operands) -> jax.stages.Compiled:
    """The program of the side called `name`. It returns a list that starts with the output."""
    f: Callable[..., Any] = case.lax if name == "lax" else partial(case.ours, LOWERINGS[name])

    # The cotangent is an argument and the output a result, or XLA would delete work.
    def step(arguments: list[Any], cotangent: jax.Array | None) -> list[jax.Array]:
        if cotangent is None:
            return jax.tree.leaves(f(*arguments))
        output, backward = jax.vjp(f, *arguments)
        return [output, *backward(cotangent)]

    accelerates = case.network and name != "lax"
    jitted = jp.accelerate(step, lowering=LOWERINGS[name]) if accelerates else jax.jit(step)
    # PyTorch replays a CUDA graph, so every side asks for one as `accelerate` does.
    options = cuda_graphs.requested({}).get("compiler_options")
    if scale.quick:  # which is mostly compiling
        options = {"xla_backend_optimization_level": 0}
    return jitted.lower(*given).compile(options)


def side(program: Callable[..., Any], given: tuple[Any, ...]) -> Side:
    return Side(partial(program, *given), jax.block_until_ready)


def _array(tensor: torch.Tensor) -> jax.Array:
    return jnp.array(jax.dlpack.from_dlpack(tensor), copy=True).block_until_ready()
