"""Tracing functions of pytrees in which only the arrays are traced."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxpool._jax import jaxprs


def is_array(leaf: Any) -> bool:
    if isinstance(leaf, (np.ndarray, np.generic)):
        return leaf.dtype.kind not in "OSUMm"
    return isinstance(leaf, (jax.Array, jax.ShapeDtypeStruct)) or jaxprs.is_reference(leaf)


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class Skeleton:
    """A result without its arrays. It passes through JAX's transformations untouched.

    `constants` are by their places among the leaves, in order. `passed_on` has, for each that
    is one of the function's own inputs, the place of that.
    """

    structure: Any
    constants: dict[int, Any]
    passed_on: dict[int, int]

    def filled(self, arrays: Sequence[Any], inputs: Sequence[Any]) -> Any:
        leaves = list(arrays)
        for place, constant in self.constants.items():
            leaves.insert(place, constant)
        for place, source in self.passed_on.items():
            leaves[place] = inputs[source]
        return self.structure.unflatten(leaves)

    def without_constants(self, arrays: Sequence[Any]) -> Any:
        return Skeleton(self.structure, dict.fromkeys(self.constants), {}).filled(arrays, ())


class Traced(NamedTuple):
    """`jaxpr` takes `arrays`, and gives the result's arrays."""

    jaxpr: Any
    arrays: list[Any]
    results: Skeleton


def trace(fn: Callable[[Any], Any], structure: Any, leaves: Sequence[Any]) -> Traced:
    """`fn` on the pytree of these leaves. Those that are not arrays pass in and out as they are."""
    places = [place for place, leaf in enumerate(leaves) if is_array(leaf)]
    skeletons = []

    def flat(*arrays: Any) -> list[Any]:
        inputs = list(leaves)
        for place, array in zip(places, arrays):
            inputs[place] = array
        results, result_structure = jax.tree.flatten(fn(structure.unflatten(inputs)))
        sources = {id(x): n for n, x in enumerate(inputs) if not is_array(x)}
        passed_on = {n: sources[id(x)] for n, x in enumerate(results) if id(x) in sources}
        constants = {
            n: None if n in passed_on else x for n, x in enumerate(results) if not is_array(x)
        }
        skeletons.append(Skeleton(result_structure, constants, passed_on))
        return [result for result in results if is_array(result)]

    arrays = [leaves[place] for place in places]
    return Traced(jax.make_jaxpr(flat)(*arrays), arrays, skeletons[0])
