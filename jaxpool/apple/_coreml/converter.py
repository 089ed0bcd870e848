"""All that calls coremltools and stablehlo-coreml. They are imported only when they are needed."""

import inspect
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import jax

from jaxpool._jax.stablehlo import module_of
from jaxpool._rewrite.rewriter import Rewriter
from jaxpool.apple._coreml import float32, native, refusals
from jaxpool.apple._coreml.interface import Classifier, Image


def require() -> None:
    try:
        import_module("stablehlo_coreml")
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"to_coreml needs {error.name}. In a clone of jaxpool, with Python 3.11 to 3.13, run: "
            'pip install ".[coreml]"',
            name=error.name,
        ) from error


class Signature(NamedTuple):
    """The names of a model's inputs and outputs, and what they are."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    images: dict[str, Image]
    classifier: Classifier | None


def convert(program: Any, signature: Signature, precision: str) -> Any:
    """The `MLModel` of a traced program."""
    inputs, outputs, images, classifier = signature
    coremltools, stablehlo_coreml = map(import_module, ("coremltools", "stablehlo_coreml"))
    builder = coremltools.converters.mil.Builder
    target = coremltools.target.iOS18  # the oldest that the converter takes
    # The converter has no public way to add a handler, which is why its version is pinned.
    converter = stablehlo_coreml.converter.StableHloConverter(opset_version=target)
    converter._composite_ops_registry[native.COMPOSITE] = partial(native.build, builder)
    converter.dispatch_op = float32.marking(converter.dispatch_op)
    stablehlo_coreml.converter._normalize_module(module := _stablehlo(program, inputs))
    with refusals.naming_the_operation():
        mil = converter.convert(module)
    with mil.functions["main"] as main:
        results = list(main.outputs)
        if classifier:
            results[classifier.output] = builder.reshape(
                x=results[classifier.output], shape=(1, -1)
            )
        main.set_outputs([builder.identity(x=x, name=n) for x, n in zip(results, outputs)])
    passes = stablehlo_coreml.build_pass_pipeline()
    after = passes.passes.index("common::fuse_conv_bias") + 1
    for name in ("bias", "scale"):  # a batch norm subtracts, scales and adds
        passes.insert_pass(after, f"common::fuse_conv_{name}")
    convolutions = mil.find_ops(op_type="conv") + mil.find_ops(op_type="conv_transpose")
    if not all(op.weight.is_descendant_of_const for op in convolutions):
        passes.remove_passes(["common::fuse_conv_bias"])  # it crashes on weights that are inputs
    passes.remove_passes(["common::add_int16_cast"])  # positions above 32,767 would wrap
    halving = coremltools.transform.FP16ComputePrecision(float32.may_be_halved)
    return coremltools.convert(
        mil,
        source="milinternal",
        minimum_deployment_target=target,
        compute_precision=halving if precision == "float16" else coremltools.precision.FLOAT32,
        pass_pipeline=passes,
        inputs=[
            _described(coremltools, name, x, images.get(name)) for name, x in main.inputs.items()
        ]
        if images
        else None,
        classifier_config=classifier
        and coremltools.ClassifierConfig(
            classifier.labels, predicted_probabilities_output=outputs[classifier.output]
        ),
    )


def _described(coremltools: Any, name: str, variable: Any, image: Image | None) -> Any:
    if image is None:
        return coremltools.TensorType(name, variable.shape, variable.dtype)
    bias = image.bias if len(image.bias) > 1 else image.bias[0]
    return coremltools.ImageType(name, variable.shape, image.scale, bias, image.color_layout)


def _stablehlo(program: Any, inputs: Sequence[str]) -> Any:
    def main(*arrays: Any) -> list[Any]:
        return Rewriter({}).run(program, *arrays)

    # The converter names the model's inputs after the parameters.
    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in inputs]
    vars(main)["__signature__"] = inspect.Signature(parameters)
    types = (jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in program.in_avals)
    opaque = [jax.export.DisabledSafetyCheck.custom_call(native.COMPOSITE)]
    jitted = jax.jit(main, keep_unused=True)
    return module_of(jax.export.export(jitted, platforms=["METAL"], disabled_checks=opaque)(*types))
