"""Evaluates a model's MIL program in NumPy, since Core ML itself runs only on Apple's systems.

The program is read back from the model's package. Operations follow coremltools' reference.
"""

import itertools
import math
import operator
from functools import partial

import numpy as np
import pytest

load = pytest.importorskip("coremltools.converters.mil.frontend.milproto.load").load
types = pytest.importorskip("coremltools.converters.mil.mil.types")


def program_of(model):
    spec = model.get_spec()
    return load(spec, spec.specificationVersion, model.weights_dir).functions["main"]


def operations_of(model):
    return [op.op_type for op in program_of(model).operations if op.op_type != "const"]


@np.errstate(all="ignore")
def predict(model, inputs):
    """As `MLModel.predict`: the outputs by name, for the inputs by name."""
    main = program_of(model)
    results = _run(main, {var: _as(var, inputs[name]) for name, var in main.inputs.items()})
    return {var.name: result for var, result in zip(main.outputs, results)}


def _run(block, values):
    def read(var):
        if isinstance(var, (list, tuple)):
            return list(map(read, var))
        return values.get(var, var.val)

    for op in block.operations:
        if op.op_type == "const":
            continue
        arguments = {name: read(var) for name, var in op.inputs.items()}
        if op.op_type == "while_loop":
            results = _while_loop(*op.blocks, values, arguments["loop_vars"])
        elif op.op_type == "classify":
            odds = dict(
                zip(
                    op.classes.val,
                    arguments["probabilities"].ravel(),
                )
            )
            values |= dict(zip(op.outputs, (max(odds, key=odds.get), odds)))
            continue
        else:
            results = [_OPERATIONS[op.op_type](**arguments)]
        values |= {var: _as(var, value) for var, value in zip(op.outputs, results, strict=True)}
    return read(block.outputs)


def _while_loop(condition, body, values, state):
    while _run(condition, values | dict(zip(condition.inputs, state)))[0]:
        state = _run(body, values | dict(zip(body.inputs, state)))
    return state


def _as(var, value):
    value = np.asarray(value).astype(types.nptype_from_builtin(var.dtype))
    declared = zip(var.shape, value.shape, strict=True)
    assert all(size == found for size, found in declared if isinstance(size, int)), var
    return value


def _edges(pad_type, pad, rank):
    assert pad_type in ("valid", "custom")
    return np.reshape(pad, (rank, 2)) if pad_type == "custom" else np.zeros((rank, 2), int)


def _windows(x, window, strides, dilations, edges, fill):
    """Shape (N, C, *outputs, taps)."""
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *edges], constant_values=fill)
    spans = (np.asarray(window) - 1) * dilations + 1
    view = np.lib.stride_tricks.sliding_window_view(x, spans, tuple(range(2, x.ndim)))
    view = view[(..., *(slice(None, None, step) for step in (*strides, *dilations)))]
    return view.reshape(*view.shape[: x.ndim], -1)


def _pooled(x, fill, kernel_sizes, strides, pad_type, pad, ceil_mode):
    assert not ceil_mode
    edges = _edges(pad_type, pad, x.ndim - 2)
    return _windows(x, kernel_sizes, strides, [1] * len(edges), edges, fill)


def _avg_pool(x, exclude_padding_from_average, **geometry):
    counted = _pooled(np.ones_like(x), 0 if exclude_padding_from_average else 1, **geometry)
    return _pooled(x, 0, **geometry).sum(-1) / counted.sum(-1)


def _biased(y, bias):
    return y if bias is None else y + bias.reshape(-1, *[1] * (y.ndim - 2))


def _conv(x, weight, strides, pad_type, pad, dilations, groups, bias=None):
    windows = _windows(
        x, weight.shape[2:], strides, dilations, _edges(pad_type, pad, x.ndim - 2), 0
    )
    pairs = zip(
        np.split(windows, groups, 1), np.split(weight.reshape(*weight.shape[:2], -1), groups)
    )
    return _biased(np.concatenate([np.einsum("ni...t,oit->no...", *p) for p in pairs], 1), bias)


def _conv_transpose(
    x, weight, strides, pad_type, pad, dilations, groups, bias=None, output_shape=None
):
    reach = (np.array(x.shape[2:]) - 1) * strides + 1
    sizes = reach + (np.array(weight.shape[2:]) - 1) * dilations
    y = np.zeros((len(x), groups * weight.shape[1], *sizes))
    for tap in itertools.product(*map(range, weight.shape[2:])):
        pairs = zip(np.split(x, groups, 1), np.split(weight[(..., *tap)].astype(float), groups))
        starts = np.multiply(tap, dilations)
        where = (..., *map(slice, starts, starts + reach, strides))
        y[where] += np.concatenate([np.einsum("ni...,io->no...", *p) for p in pairs], 1)
    before, after = _edges(pad_type, pad, x.ndim - 2).T
    return _biased(y[(..., *map(slice, before, sizes - after))], bias)


def _pad(x, pad, mode, constant_val):
    edges = [(0, 0)] * (x.ndim - len(pad) // 2) + list(np.reshape(pad, (-1, 2)))
    if mode == "reflect":
        return np.pad(x, edges, mode)
    return np.pad(x, edges, mode, constant_values=constant_val)


def _slice_by_index(x, begin, end, stride=None, begin_mask=None, end_mask=None, squeeze_mask=None):
    def index(axis):
        def flagged(mask):
            return mask is not None and mask[axis]

        if flagged(squeeze_mask):
            return begin[axis]
        start = None if flagged(begin_mask) else begin[axis]
        stop = None if flagged(end_mask) else end[axis]
        return slice(start, stop, None if stride is None else stride[axis])

    return x[tuple(map(index, range(x.ndim)))]


def _sliding_windows(x, axis, size, stride):
    starts = range(0, x.shape[axis] - size + 1, stride)
    return np.stack([x.take(range(start, start + size), axis) for start in starts], axis)


def _concat(values, axis, interleave):
    assert not interleave
    return np.concatenate(values, axis)


def _matmul(x, y, transpose_x, transpose_y):
    return (x.swapaxes(-1, -2) if transpose_x else x) @ (y.swapaxes(-1, -2) if transpose_y else y)


def _in_bounds(indices, sizes):
    assert np.all((indices >= 0) & (indices < sizes))
    return indices


def _gather(x, indices, axis, batch_dims, validate_indices):
    assert batch_dims == 0
    return np.take(x, _in_bounds(indices, x.shape[axis]), axis)


def _places(x, indices):
    return tuple(np.moveaxis(_in_bounds(indices, x.shape[: indices.shape[-1]]), -1, 0))


def _gather_nd(x, indices, batch_dims, validate_indices):
    assert batch_dims == 0
    return x[_places(x, indices)]


def _scatter_nd(data, indices, updates, mode, validate_indices):
    data = data.copy()
    {"add": np.add, "max": np.maximum}[mode].at(data, _places(data, indices), updates)
    return data


def _reduce(function, x, keep_dims, axes=None):
    return function(x, axis=axes if axes is None else tuple(axes), keepdims=bool(keep_dims))


def _l2_norm(x, **options):
    return np.sqrt(np.sum(x.astype(np.float64) ** 2, **options))


def _softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def _bilinear(x, height, width, align_corners):
    for axis, m in ((-2, height), (-1, width)):
        n = x.shape[axis]
        places = np.linspace(0, n - 1, m) if align_corners else (np.arange(m) + 0.5) * n / m - 0.5
        x = np.apply_along_axis(partial(np.interp, places, np.arange(n)), axis, x)
    return x


def _upsample_bilinear(
    x, scale_factor_height, scale_factor_width, align_corners, half_pixel_centers=None
):
    assert half_pixel_centers in (None, not align_corners)
    return _bilinear(
        x, x.shape[-2] * scale_factor_height, x.shape[-1] * scale_factor_width, align_corners
    )


def _resize_bilinear(x, target_size_height, target_size_width, sampling_mode):
    aligned = {"STRICT_ALIGN_CORNERS": True, "UNALIGN_CORNERS": False}[sampling_mode]
    return _bilinear(x, target_size_height, target_size_width, aligned)


def _local_response_norm(x, size, alpha, beta, k):
    squares = np.apply_along_axis(
        lambda a: np.convolve(a, np.ones(size))[size // 2 :][: len(a)], 1, x**2
    )
    return x / (k + alpha / size * squares) ** beta


def _per_channel(x, values):
    return values.reshape(-1, *[1] * (x.ndim - 2))


_erf = np.vectorize(math.erf)
_UNARY = {
    **{name: getattr(np, name) for name in ("abs", "ceil", "exp", "floor", "sign", "sqrt", "tanh")},
    "logical_not": np.logical_not,
    "square": np.square,
    "erf": _erf,
    "non_zero": np.argwhere,
    "identity": np.asarray,
}
_BINARY = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "pow": operator.pow,
    "real_div": operator.truediv,
    "floor_div": operator.floordiv,
    **{name: getattr(np, name) for name in ("maximum", "minimum", "equal", "not_equal")},
    **{name: getattr(np, name) for name in ("less", "less_equal", "greater", "greater_equal")},
    **{name: getattr(np, name) for name in ("logical_and", "logical_or", "logical_xor")},
}
_REDUCTIONS = {"max": np.max, "min": np.min, "sum": np.sum, "mean": np.mean, "l2_norm": _l2_norm}
_OPERATIONS = {
    **{name: lambda x, f=f: f(x) for name, f in _UNARY.items()},
    **{name: lambda x, y, f=f: f(x, y) for name, f in _BINARY.items()},
    **{f"reduce_{name}": partial(_reduce, f) for name, f in _REDUCTIONS.items()},
    "cast": lambda x, dtype: x,
    "log": lambda x, epsilon: np.log(x + epsilon),
    "rsqrt": lambda x, epsilon: (x + epsilon) ** -0.5,
    "relu6": lambda x: np.clip(x, 0, 6),
    "leaky_relu": lambda x, alpha: np.where(x < 0, alpha * x, x),
    "prelu": lambda x, alpha: np.where(x < 0, _per_channel(x, alpha) * x, x),
    "clamped_relu": lambda x, alpha, beta: np.minimum(np.where(x < 0, alpha * x, x), beta),
    "elu": lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x),
    "linear_activation": lambda x, alpha, beta: alpha * x + beta,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "sigmoid_hard": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "softplus": lambda x: np.logaddexp(x, 0),
    "softsign": lambda x: x / (1 + np.abs(x)),
    "reduce_log_sum_exp": lambda x, **options: np.log(_reduce(np.sum, np.exp(x), **options)),
    "local_response_norm": _local_response_norm,
    "batch_norm": lambda x, mean, variance, gamma, beta, epsilon: _biased(
        (x - _per_channel(x, mean)) * _per_channel(x, gamma / np.sqrt(variance + epsilon)), beta
    ),
    "upsample_nearest_neighbor": lambda x, scale_factor_height, scale_factor_width: x.repeat(
        scale_factor_height, -2
    ).repeat(scale_factor_width, -1),
    "upsample_bilinear": _upsample_bilinear,
    "resize_bilinear": _resize_bilinear,
    "relu": lambda x: np.maximum(x, 0),
    "clip": lambda x, alpha, beta: np.clip(x, alpha, beta),
    "select": lambda cond, a, b: np.where(cond, a, b),
    "scaled_tanh": lambda x, alpha, beta: alpha * np.tanh(beta * x),
    "gelu": lambda x, mode: {"EXACT": 0.5 * x * (1 + _erf(x / math.sqrt(2)))}[mode],
    "softmax": _softmax,
    "reshape": lambda x, shape: x.reshape(shape),
    "transpose": lambda x, perm: x.transpose(perm),
    "squeeze": lambda x, axes=None: x.squeeze(axes if axes is None else tuple(axes)),
    "expand_dims": lambda x, axes: np.expand_dims(x, tuple(axes)),
    "reverse": lambda x, axes: np.flip(x, tuple(axes)),
    "tile": lambda x, reps: np.tile(x, reps),
    "concat": _concat,
    "sliding_windows": _sliding_windows,
    "pad": _pad,
    "slice_by_index": _slice_by_index,
    "slice_by_size": lambda x, begin, size: x[tuple(map(slice, begin, begin + size))],
    "argsort": lambda x, axis, ascending: np.argsort(x if ascending else -x, axis),
    "gather_along_axis": lambda x, indices, axis, **_: np.take_along_axis(x, indices, axis),
    "gather": _gather,
    "gather_nd": _gather_nd,
    "scatter_nd": _scatter_nd,
    "matmul": _matmul,
    "linear": lambda x, weight, bias: x @ weight.T + bias,
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "max_pool": lambda x, **geometry: _pooled(x, -np.inf, **geometry).max(-1),
    "l2_pool": lambda x, **geometry: _l2_norm(_pooled(x, 0, **geometry), axis=-1),
    "avg_pool": _avg_pool,
}
