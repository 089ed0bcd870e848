"""Fast pooling, convolution and resizing for JAX. Apple's descriptors are in `jaxpool.apple`."""

from jaxpool import apple
from jaxpool._accelerate import accelerate
from jaxpool._accelerate.hook import conv_general_dilated
from jaxpool._explain import explain
from jaxpool._explain.report import Explanation
from jaxpool._functional.adaptive import adaptive_avg_pool, adaptive_max_pool, max_unpool
from jaxpool._functional.boxes import roi_align
from jaxpool._functional.convolution import conv, conv_transpose
from jaxpool._functional.filters import blur_pool, gaussian_blur, median_pool
from jaxpool._functional.patches import fold, unfold
from jaxpool._functional.pooling import (
    avg_pool,
    l2_pool,
    lp_pool,
    max_pool,
    min_pool,
    sum_pool,
    var_pool,
)
from jaxpool._functional.sampling import grid_sample, resize
from jaxpool._to_lax import to_lax

__version__ = "0.3.0"

__all__ = [
    "Explanation",
    "accelerate",
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "apple",
    "avg_pool",
    "blur_pool",
    "conv",
    "conv_general_dilated",
    "conv_transpose",
    "explain",
    "fold",
    "gaussian_blur",
    "grid_sample",
    "l2_pool",
    "lp_pool",
    "max_pool",
    "max_unpool",
    "median_pool",
    "min_pool",
    "resize",
    "roi_align",
    "sum_pool",
    "to_lax",
    "unfold",
    "var_pool",
]
