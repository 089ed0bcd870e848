"""The three forms of a depthwise convolution by the CUDA kernels."""

from typing import NamedTuple

import jax
from jax import Array

from jaxpool._kernels import cuda
from jaxpool._lowerings.convolution.problem import Convolving
from jaxpool._lowerings.cuda_kernels import Images, Tiling, marching
from jaxpool._plan.kinds import Kind
from jaxpool._plan.roles import ROLES
from jaxpool._plan.sizes import ceil_div


class Crews(NamedTuple):
    """A kernel gradient is `parts` sums. A block has `size` threads for each of `group` vectors."""

    group: int
    size: int
    parts: int


def images_of(p: Convolving, planar: bool) -> Images:
    dtype, backward = p.situation.operands[0].dtype, p.kind is Kind.INPUT_GRADIENT
    if planar:
        return Images.of(p.batch * p.plan.groups, p.plan.axes, 1, dtype, backward)
    return Images.of(p.batch, p.plan.axes, p.plan.groups, dtype, backward)


def convolve(p: Convolving, a: Array, b: Array, images: Images, tiling: Tiling) -> Array:
    kernel = marching("depthwise", images, tiling, kFilters=p.plan.groups)
    batch, *sizes, channels = p.layout.shapes[ROLES[p.kind][2]]
    shape = (batch, channels, *sizes) if images.is_planar else (batch, *sizes, channels)

    def run(a: Array, b: Array, _: object) -> Array:
        return cuda.call(kernel, [jax.ShapeDtypeStruct(shape, a.dtype)], a, b)[0]

    return p.layout.apply(run, a, b, channels_first=images.is_planar)


def kernel_gradient(
    p: Convolving, x: Array, g: Array, images: Images, tiling: Tiling, crews: Crews
) -> Array:
    kernel = marching(
        "filter_gradient",
        images,
        tiling,
        kFilters=p.plan.groups,
        kGroup=crews.group,
        kParts=crews.parts,
    )._replace(
        blocks=crews.parts * ceil_div(p.plan.groups // tiling.lanes, crews.group),
        threads=crews.group * crews.size,
    )
    parts = jax.ShapeDtypeStruct((crews.parts, *p.layout.shapes["kernel"]), "float32")

    def run(x: Array, g: Array, _: object) -> Array:
        return cuda.call(kernel, [parts], x, g)[0].sum(0).astype(x.dtype)

    return p.layout.apply(run, x, g, channels_first=images.is_planar)
