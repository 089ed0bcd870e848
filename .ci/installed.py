"""Run outside the checkout, to show that an installed jaxpool is whole and runs the tutorial.

The argument says whether it should have its kernels: "with" or "without".
"""

import importlib
import pkgutil
import re
import sys
from pathlib import Path

import jax
import jax.numpy as jnp

import jaxpool as jp

checkout, package = Path(__file__).parent.parent, Path(jp.__file__).parent
assert "site-packages" in package.parts, package
assert (package / "py.typed").exists()
for source in checkout.glob("jaxpool/_backends/cuda/src/*.cu*"):
    assert (package / "_backends/cuda/src" / source.name).exists(), source
for module in pkgutil.walk_packages(jp.__path__, "jaxpool."):
    importlib.import_module(module.name)

gradient = jax.grad(lambda x: jp.max_pool(x, 2, layout="W").sum())(jnp.array([1.0, 5, 4, 2]))
assert gradient.tolist() == [0, 1, 1, 0], gradient

images, kernel = jnp.ones((1, 3, 3, 8)), jnp.ones((3, 3, 8, 1))
assert jp.conv(images, kernel).item() == 72
has_kernels = "@jaxpool_convolve" in jp.explain(jp.conv, images, kernel).stablehlo()
assert has_kernels == (sys.argv[1] == "with")

tutorial = (checkout / "docs" / "tutorial.md").read_text()
exec("\n".join(re.findall(r"```python\n(.*?)```", tutorial, re.DOTALL)), {})
print(f"jaxpool {jp.__version__} works from {package}, {sys.argv[1]} kernels")
