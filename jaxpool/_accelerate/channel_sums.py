"""Finding the sums of products for each channel that a batch norm's gradient is made of."""

from functools import partial

import numpy as np

from jaxpool._accelerate import replacements
from jaxpool._accelerate.params import sizes
from jaxpool._plan.plans import Collapse
from jaxpool._plan.sizes import is_static
from jaxpool._plan.staging import CHANNEL_SUM_TERMS
from jaxpool._rewrite.graph import Node, Value
from jaxpool._rewrite.rewriter import Replacement, Rules


def _reduce_sum(node: Node) -> Replacement | None:
    (terms,), axes = node.inputs, sizes(node.params["axes"])
    x = terms.aval
    per_channel = x.ndim >= 3 and len(axes) == x.ndim - 1
    large = is_static(*x.shape) and x.size >= CHANNEL_SUM_TERMS
    plain = x.dtype == np.float32 and not x.weak_type and not node.params.get("out_sharding")
    if not (per_channel and large and plain and _is_product(terms)):
        return None
    plan = Collapse(tuple(sorted(axis - x.ndim for axis in axes)), of_products=True)
    return Replacement([terms], partial(replacements.channel_sum, plan=plan))


def _is_product(value: Value) -> bool:
    """Of two different arrays: XLA adds up squares well."""
    if (negation := value.made_by("neg")) is not None:
        return _is_product(negation.inputs[0])
    product = value.made_by("mul")
    return product is not None and product.inputs[0] is not product.inputs[1]


RULES: Rules = {"reduce_sum": _reduce_sum}
