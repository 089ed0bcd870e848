"""Core ML's own operations, for which StableHLO has no word. They cross it as composites."""

import json
from typing import Any

import jax
from jax import Array, lax

from jaxpool._plan.sizes import Shape
from jaxpool._rewrite.graph import Node

COMPOSITE = "jaxpool.coreml"


def native(operation: str, shape: Shape, arrays: dict[str, Array], **constants: Any) -> Array:
    """The result, of `shape`, of the MIL operation of that name on these keyword arguments."""

    def opaque(*operands: Array, call: str) -> Any:
        result = jax.ShapeDtypeStruct(shape, operands[0].dtype)
        return jax.ffi.ffi_call(COMPOSITE, result)(*operands)

    call = json.dumps([operation, list(arrays), constants], default=int)
    result: Array = lax.composite(opaque, COMPOSITE)(*arrays.values(), call=call)
    return result


def unary(operation: str, x: Array, **constants: Any) -> Array:
    return native(operation, x.shape, {"x": x}, **constants)


def read(node: Node) -> tuple[str, list[str], dict[str, Any]] | None:
    """The operation, the names of its arrays and its constants, if the node is such a one."""
    if node.name != "composite" or node.params["name"] != COMPOSITE:
        return None
    call = next(leaf for leaf in jax.tree.leaves(node.params["attributes"]) if str(leaf)[0] == "[")
    operation, names, constants = json.loads(call)
    return operation, names, constants


def build(builder: Any, converter: Any, context: Any, composite: Any) -> None:
    """stablehlo-coreml's handler for such a composite. `builder` is MIL's."""
    operation, names, constants = json.loads(composite.composite_attributes["call"].value)
    arrays = {name: context[value.get_name()] for name, value in zip(names, composite.inputs)}
    context.add_result(composite.results[0], getattr(builder, operation)(**arrays, **constants))
