"""The kernel gradient of a dilated convolution, which XLA does not hand to cuDNN."""

import math

import jax
from jax import Array

from jaxpool._backends.convolution import DENSE, ConvProblem
from jaxpool._backends.cuda import launcher, machine
from jaxpool._backends.cuda.sliding import THREADS, UNIT, USABLE, axis_type, declarations
from jaxpool._backends.method import Method, Need
from jaxpool._backends.xla.convolution.dilated_subimages import splits_into_subimages
from jaxpool._plan.kinds import Kind
from jaxpool._plan.sizes import ceil_div

_SHARED_BYTES, _DEPTH, _MOST_STAGES = 48 * 1024, 32, 4
_NARROW, _WIDE = 64, 128
_COST_OF_A_BLOCK = 16
"""In steps: to fill its stages, and to store its sums and add them up."""


def _kernel_gradient(p: ConvProblem, x: Array, g: Array) -> Array:
    """Split-K: XLA adds up the parts, of which there are as many as fill a few waves."""
    down, across = (UNIT, *p.plan.axes)[-2:]
    tiles = [_WIDE if -n % _WIDE < _NARROW else _NARROW for n in (p.inputs, p.outputs)]
    resident = 4 if max(tiles) == _NARROW else 3 if min(tiles) == _NARROW else 2
    each = p.plan.taps * ceil_div(p.inputs, tiles[0]) * ceil_div(p.outputs, tiles[1])
    steps = ceil_div(p.batch * down.outputs * across.outputs, _DEPTH)
    wave, most = machine.multiprocessors() * resident, steps // _COST_OF_A_BLOCK
    parts = min(
        (max(min(waves * wave // each, most), 1) for waves in (1, 2, 3)),
        key=lambda n: ceil_div(n * each, wave) * (steps / n + _COST_OF_A_BLOCK),
    )
    stated = declarations(
        x.dtype,
        Down=axis_type(down),
        Across=axis_type(across),
        kImages=p.batch,
        kInputs=p.inputs,
        kOutputs=p.outputs,
        kInputTile=tiles[0],
        kOutputTile=tiles[1],
        kStages=min(_SHARED_BYTES // (2 * _DEPTH * sum(tiles)), _MOST_STAGES),
        kParts=parts,
    )
    kernel = launcher.Kernel("dense_gradient", stated, parts * each, THREADS, resident)
    sums = jax.ShapeDtypeStruct((parts, *p.layout.shapes["kernel"]), "float32")

    def run(x: Array, g: Array, _: object) -> Array:
        return launcher.call(kernel, [sums], x, g)[0].sum(0).astype(x.dtype)

    return p.layout.apply(run, x, g)


def _fits_32_bits(p: ConvProblem) -> bool:
    sizes = [math.prod(shape) for shape in p.layout.shapes.values()]
    return max(*sizes, *(2 * (a.reach + abs(a.before)) for a in p.plan.axes)) < 2**31


OF_SPEED = (
    Need(
        lambda p: p.inputs * p.outputs <= _WIDE**2 or not splits_into_subimages(p),
        "cuDNN is faster on sub-images",
    ),
)
METHOD = Method(
    "CUDA tensor-core kernel",
    "XLA does not give the dilated form to cuDNN",
    _kernel_gradient,
    Kind.KERNEL_GRADIENT,
    Need(lambda p: p.is_dilated, "cuDNN is as fast"),
    DENSE,
    *USABLE,
    Need(lambda p: p.operands[0].dtype.itemsize == 2, "it takes half precision"),
    Need(lambda p: len(p.plan.axes) <= 2, "it takes up to two windowed axes"),
    Need(lambda p: p.inputs % 8 == p.outputs % 8 == 0, "it takes channels in eights"),
    Need(_fits_32_bits, "the array is too large"),
    *OF_SPEED,
)
