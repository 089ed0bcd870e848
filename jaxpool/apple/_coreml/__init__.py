"""`to_coreml`: a function as a Core ML model, by way of stablehlo-coreml and coremltools."""

from collections.abc import Callable
from typing import Any

import jax

from jaxpool._jax.pytrees import is_array
from jaxpool.apple._checks import member
from jaxpool.apple._coreml import converter, interface, refusals
from jaxpool.apple._coreml.rewriting import for_coreml
from jaxpool.apple._enums import MPSDataType

_PRECISIONS = (MPSDataType.FLOAT32, MPSDataType.FLOAT16)


def to_coreml(
    fn: Callable[..., Any],
    *args: Any,
    compute_precision: Any = "float32",
    images: Any = None,
    class_labels: Any = None,
) -> Any:
    """`fn` as a coremltools `MLModel`, which `save` writes as an `.mlpackage`.

    The arrays among `args` become the model's inputs, named after `fn`'s parameters. Apple layers,
    NNX and Equinox modules and Flax's variables among them become its weights, and so do the
    arrays that `fn` closes over. It needs the `coreml` extra.

    Args:
        fn: A function that could be traced, or a layer.
        *args: Its arguments. Only the shapes and types of inputs matter, so a
            `jax.ShapeDtypeStruct` will do.
        compute_precision: `"float32"`, or `"float16"`, which halves the weights and which the
            Neural Engine needs.
        images: The inputs that are images, as in `{"image": dict(scale=1 / 255, bias=0)}`. `fn`
            gets `scale * pixel + bias`, for pixels from 0 to 255. The bias may be one per channel,
            and `color_layout` may be `"BGR"`.
        class_labels: Strings or integers. They make the model a classifier, whose probabilities
            are the result that has one number for each.

    Raises:
        ValueError: Core ML cannot take one of `fn`'s operations. The message names it.
    """
    if not callable(fn):
        raise TypeError(f"fn must be a function or another callable, got {type(fn).__name__}")
    precision = member(MPSDataType, "compute_precision", compute_precision, *_PRECISIONS)
    converter.require()
    leaves, structure = jax.tree_util.tree_flatten_with_path(args, interface.holds_weights)
    parameters = interface.parameter_names(fn, len(args))
    places = [place for place, (_, leaf) in enumerate(leaves) if is_array(leaf)]
    paths = (leaves[place][0] for place in places)
    input_names = interface.identifiers(
        parameters[p[0].idx] + jax.tree_util.keystr(p[1:]) for p in paths
    )
    inputs = {name: leaves[place][1] for name, place in zip(input_names, places)}
    interface.check_inputs(inputs)
    images = interface.read_images(images, inputs)

    def flat(*arrays: Any) -> Any:
        traced = {
            place: images[name].as_argument(x) if name in images else x
            for place, name, x in zip(places, input_names, arrays)
        }
        # Copies, since a module that updates itself must have been made within the trace.
        given = (
            jax.tree.map(lambda x: x, traced.get(n, leaf)) for n, (_, leaf) in enumerate(leaves)
        )
        return fn(*jax.tree.unflatten(structure, given))

    types = (images[name].type if name in images else x for name, x in inputs.items())
    program, results = jax.make_jaxpr(flat, return_shape=True)(*types)
    outputs = [path for path, _ in jax.tree_util.tree_leaves_with_path(results)]
    if not outputs:
        raise ValueError("fn returns no array, and a Core ML model needs an output")
    classifier = (
        None if class_labels is None else interface.read_labels(class_labels, program.out_avals)
    )
    keyed = isinstance(results, dict)
    output_names = ("output" * (not keyed) + jax.tree_util.keystr(path) for path in outputs)
    names = interface.identifiers([*input_names, *output_names])
    program = for_coreml(program)
    refusals.check_arrays(program, input_names)
    signature = converter.Signature(input_names, names[len(inputs) :], images, classifier)
    return converter.convert(program, signature, precision.name.lower())
