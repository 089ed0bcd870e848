"""An operation beside the reference. Each is compiled once and then given several inputs."""

import functools
from typing import NamedTuple

import jax
import numpy as np

import jaxpool as jp
from tests.support import reference
from tests.support.arrays import assert_close, assert_equal, normal


class Pooling:
    """Values, indices and both derivative modes of `jp.<kind>_pool`, adaptive or not."""

    def __init__(self, kind, lowering, **options):
        adaptive = "output_size" in options
        self.exact = kind in ("max", "min")
        self.reference = functools.partial(
            reference.adaptive_pool if adaptive else reference.pool, kind, **options
        )
        pool = getattr(jp, f"{'adaptive_' * adaptive}{kind}_pool")
        self.fn = functools.partial(pool, lowering=lowering, **options)
        self.run = jax.jit(self._results)

    def _results(self, x, tangent, cotangent):
        values, pull_back = jax.vjp(self.fn, x)
        results = {
            "values": self.fn(x),
            "values under grad": values,
            "jvp": jax.jvp(self.fn, (x,), (tangent,))[1],
            "vjp": pull_back(cotangent)[0],
        }
        if self.exact:
            results["values with indices"], results["indices"] = self.fn(x, return_indices=True)
        return results

    def expected(self, x, vector=normal):
        """The arguments of `run`, and what it should return."""
        pooled = self.reference(x)
        tangent, cotangent = vector(x.shape, 1), vector(pooled.values.shape, 2)
        results = {"jvp": pooled.jvp(tangent), "vjp": pooled.vjp(cotangent)}
        results |= {"values": pooled.values, "indices": pooled.indices}
        return (x, tangent, cotangent), results

    def check(self, arguments, expected, label=""):
        for name, result in self.run(*arguments).items():
            compare = assert_equal if self.exact and name != "vjp" else assert_close
            compare(result, expected[name.split()[0]], f"{name} {label}")
            assert result.dtype == (np.int32 if name == "indices" else arguments[0].dtype)


class ConvolutionCase(NamedTuple):
    """`shape` is (batch, *sizes, channels); `layouts` are those the operation is given."""

    shape: tuple
    window: tuple
    features: int
    options: dict
    transposed: bool = False
    layouts: tuple | None = None

    @property
    def groups(self):
        return self.options.get("groups", 1)

    @property
    def reference(self):
        sizes = self.shape[1:-1]
        return reference.Convolution(sizes, self.window, transposed=self.transposed, **self.options)

    @property
    def shapes(self):
        """Of the input, the kernel, the bias and the output."""
        inputs, outputs = self.shape[-1], self.features
        i, o = (
            (inputs, outputs // self.groups)
            if self.transposed
            else (inputs // self.groups, outputs)
        )
        output = (self.shape[0], *self.reference.outputs, outputs)
        return self.shape, (*self.window, i, o), (outputs,), output

    def function(self, lowering, **more):
        """The operation on arrays in the reference's layouts."""
        op = jp.conv_transpose if self.transposed else jp.conv
        op = functools.partial(op, lowering=lowering, **{**self.options, **more})
        if self.layouts is None:
            return op
        layout, kernel_layout = self.layouts
        letters = layout.replace("N", "").replace("C", "")
        data_order = [f"N{letters}C".index(letter) for letter in layout]
        kernel_order = [f"{letters}IO".index(letter) for letter in kernel_layout]

        def in_layouts(x, kernel, bias=None):
            x, kernel = x.transpose(data_order), kernel.transpose(kernel_order)
            y = op(x, kernel, bias, layout=layout, kernel_layout=kernel_layout)
            return y.transpose(np.argsort(data_order))

        return in_layouts

    def compiled(self, lowering):
        """(input, kernel, bias, cotangent) to the output and the three gradients."""

        @jax.jit
        def run(x, kernel, bias, cotangent):
            y, pull_back = jax.vjp(self.function(lowering), x, kernel, bias)
            return y, *pull_back(cotangent)

        return run

    def arguments(self, make=normal):
        return [make(shape, seed) for seed, shape in enumerate(self.shapes)]

    @np.errstate(invalid="ignore")
    def expected(self, x, kernel, bias, cotangent):
        loops = self.reference
        return (
            loops.forward(x, kernel) + np.asarray(bias, np.float64),
            loops.input_gradient(cotangent, kernel),
            loops.kernel_gradient(x, cotangent),
            np.asarray(cotangent, np.float64).reshape(-1, self.features).sum(axis=0),
        )


def assert_convolution_close(results, expected, tolerance=1e-5):
    names = ("output", "input gradient", "kernel gradient", "bias gradient")
    for name, result, wanted in zip(names, results, expected, strict=True):
        assert_close(result, wanted, name, tolerance)
