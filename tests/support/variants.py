"""The ways in which one machine can compute an operation.

A variant is a lowering; or an instruction set, which is "auto" on that build of the kernels; or
"cuda", the forms that are chosen for CUDA, executed on the CPU; or "cuda-kernels", which takes
the CUDA kernels on every shape that they are right for, and emulates them where there is no GPU.
"""

import contextlib
import os

import jax
import pytest

from jaxpool._backends.cpu import library as cpu
from jaxpool._backends.cuda import convolution, dense_gradient, machine, pooling, resizing
from jaxpool._backends.cuda import launcher as cuda
from jaxpool._plan.target import Target
from tests.kernels.cuda import emulated

LOWERINGS = ("auto", "xla", "lax", "apple")
_ON_KERNELS = jax.default_backend() == "cpu" and not cpu.kernels().absence
# "auto" takes the fastest instruction set, and without kernels it is "xla".
_OTHER_SETS = cpu.instruction_sets()[1:] if _ON_KERNELS else []
_ALL = ["auto", *_OTHER_SETS, *["xla"] * _ON_KERNELS, "lax", "apple", "cuda"]
_ALL += ["cuda-kernels"] * (not cuda.absence())
VARIANTS = os.environ.get("JAXPOOL_VARIANTS", "").split() or _ALL


def is_cuda_form_on_a_cpu(variant):
    return variant in ("cuda", "cuda-kernels") and jax.default_backend() == "cpu"


@contextlib.contextmanager
def lowering_of(variant):
    """The `lowering` argument for a variant. It holds for functions first compiled inside."""
    if variant in LOWERINGS:
        yield variant
        return
    target_of = Target.of
    with pytest.MonkeyPatch.context() as patch:
        if variant in ("cuda", "cuda-kernels"):
            patch.setattr(Target, "of", lambda _, *rest, **more: target_of(["cuda"], *rest, **more))
        if variant == "cuda-kernels":
            if not machine.gpus():
                patch.setattr(cuda, "call", emulated.call)
            allow_cuda_kernels(patch, however_slow=True)
        else:
            patch.setenv("JAXPOOL_KERNELS", "0" if variant == "cuda" else variant)
        yield "auto"


def allow_cuda_kernels(patch, however_slow=False):
    """Have the tables choose as they do on a machine that runs the CUDA kernels."""
    patch.setattr(cuda, "absence", lambda: "")
    if not machine.gpus():
        patch.setattr(machine, "toolchain", lambda: None)
        patch.setattr(cuda, "prepare", lambda _: None)
    others = convolution, dense_gradient, resizing
    of_speed = [need for module in (pooling, *others) for need in module.OF_SPEED] * however_slow
    for method in (*pooling.METHODS, *(module.METHOD for module in others)):
        patch.setattr(method, "needs", tuple(n for n in method.needs if n not in of_speed))
