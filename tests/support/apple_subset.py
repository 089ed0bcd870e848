"""Holds a program, lowered for METAL, to the forms that all of Apple's GPU plugins accept.

docs/apple-gpu.md lists the subset and says where it comes from. No plugin or GPU is involved.
"""

import re

import jax
import jax.numpy as jnp
import numpy as np

from tests.support.stablehlo import operations

_UNRESTRICTED = {
    *("func.func", "func.call", "func.return", "return", "constant", "iota", "convert"),
    *("reshape", "transpose", "broadcast_in_dim", "reverse", "concatenate", "slice"),
    *("add", "subtract", "multiply", "divide", "negate", "abs", "sign", "maximum", "minimum"),
    *("power", "sqrt", "exponential", "log", "compare", "select", "clamp", "and", "or", "not"),
    *("tanh", "chlo.erf", "log_plus_one", "exponential_minus_one"),
}
# Stock normalization and optimizers use these. jax-metal converts rsqrt as it does sqrt, and XLA
# expands a square into a product before a plugin sees it.
_IN_MODELS = {"rsqrt", "chlo.square"}
_INFINITIES = {  # negative and positive, as MLIR prints them
    "f32": ("0xFF800000", "0x7F800000"),
    "f16": ("0xFC00", "0x7C00"),
    "bf16": ("0xFF80", "0x7F80"),
}
_GROUPED_LAYOUTS = ("[b,0,1,f]x[0,1,i,o]->[b,0,1,f]", "[b,f,0,1]x[o,i,0,1]->[b,f,0,1]")


def violations(fn, *args, indexed=False, whole_model=False, platform="METAL"):
    """What in `fn(*args)` lies outside the subset, one line each.

    `indexed` admits the narrowest gather and scatter, which unpooling cannot do without.
    `whole_model` admits two elementwise operations that jaxpool itself may not use.
    """
    rules = {**_RULES, **_INDEXED_RULES} if indexed else _RULES
    found = []
    for op in operations(fn, *args, platform=platform):
        problems = [f"has type {t}" for t in op.result_types if re.search(r"f64|complex|\?", t)]
        if op.name in rules:
            problems += [problem for broken, problem in rules[op.name](op) if broken]
        elif op.name not in _UNRESTRICTED and not (whole_model and op.name in _IN_MODELS):
            problems.append("is not in the subset")
        found += [f"{op.name} {problem}" for problem in problems]
    return list(dict.fromkeys(found))


def assert_legal_under_transforms(fn, *args, indexed=False):
    """Check `fn` under jit, grad, jvp, vmap, vmap of grad, grad of vmap and second order.

    Arguments are pytrees of arrays or `ShapeDtypeStruct`s. All float leaves are differentiated.
    vmap maps all arguments, and then each one alone.
    """
    programs = _transformed(fn, args)
    inputs = [given for _, given in programs.values()]

    def everything(inputs):
        return [program(*given) for (program, _), given in zip(programs.values(), inputs)]

    # One lowering is much cheaper than many; they are told apart only to report a failure.
    if found := violations(everything, inputs, indexed=indexed):
        report = [
            f"{name}: {problem}"
            for name, (program, given) in programs.items()
            for problem in violations(program, *given, indexed=indexed)
        ]
        raise AssertionError("\n".join(["outside Apple's subset:", *(report or found)]))


def _transformed(fn, args):
    args = jax.eval_shape(lambda *args: args, *args)
    programs = {"jit": (fn, args)}
    differentiable = _floats(args) and _floats(jax.eval_shape(fn, *args))
    if differentiable:
        programs["grad"] = (_grad(fn), args)
        programs["jvp"] = (_jvp(fn), args)
        programs["jvp of grad"] = (_jvp(_grad(fn)), args)
        programs["grad of grad"] = (_grad(_grad(fn)), args)
    places = tuple(range(len(args)))
    for mapped in dict.fromkeys([places, *((place,) for place in places)]):
        axes = tuple(0 if place in mapped else None for place in places)
        stacked = tuple(arg if axis is None else _stacked(arg) for arg, axis in zip(args, axes))
        if not jax.tree.leaves([args[place] for place in mapped]):
            continue
        programs[f"vmap{axes}"] = (jax.vmap(fn, axes), stacked)
        if differentiable:
            programs[f"vmap{axes} of grad"] = (jax.vmap(_grad(fn), axes), stacked)
            programs[f"grad of vmap{axes}"] = (_grad(jax.vmap(fn, axes)), stacked)
    return programs


def _stacked(tree):
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((3, *leaf.shape), leaf.dtype), tree)


def _is_float(leaf):
    return jnp.issubdtype(leaf.dtype, jnp.floating)


def _floats(tree):
    return [leaf for leaf in jax.tree.leaves(tree) if _is_float(leaf)]


def _of_floats(fn, args):
    """`fn` as a function from the float leaves of `args` to those of its result."""

    def restricted(floats):
        remaining = iter(floats)
        return _floats(fn(*jax.tree.map(lambda a: next(remaining) if _is_float(a) else a, args)))

    return restricted


def _grad(fn):
    def gradient(*args):
        def loss(floats):
            # Flat, so that the loss itself stays inside the subset.
            flat = [y.ravel().astype(np.float32) for y in _of_floats(fn, args)(floats)]
            return sum((y * y).sum() for y in flat)

        return jax.grad(loss)(_floats(args))

    return gradient


def _jvp(fn):
    return lambda *args: jax.jvp(_of_floats(fn, args), (_floats(args),), (_floats(args),))


def _reducer(op, region=0):
    body = op.body(region)
    return body[0].name if len(body) == 1 else "a custom function"


def _starts_from_identity(op, reducer, operand=1):
    value, element = op.constant(operand), op.element_type(operand)
    if reducer == "add":
        return value in ("0", "0.000000e+00")
    if element in _INFINITIES:
        return value == _INFINITIES[element][reducer == "minimum"]
    if found := re.fullmatch(r"(u?)i(8|16|32|64)", element):
        limits = np.iinfo(f"{found[1]}int{found[2]}")
        return value == str(limits.max if reducer == "minimum" else limits.min)
    return False


def _pad(op):
    edges = op.integers("edge_padding_low") + op.integers("edge_padding_high")
    yield len(op.shape()) > 4, f"has rank {len(op.shape())}"
    yield min(edges, default=0) < 0, "has negative edges"


def _reduction(op, reducers):
    if len(op.result_types) > 1:
        yield True, "is variadic"
    elif (reducer := _reducer(op)) not in reducers:
        yield True, f"reduces with {reducer}"
    else:
        yield not _starts_from_identity(op, reducer), "does not start from the identity"


def _reduce(op):
    yield len(op.shape()) > 4, f"has rank {len(op.shape())}"
    yield from _reduction(op, ("add", "maximum", "minimum"))


def _windows(op):
    window, padding = op.integers("window_dimensions"), op.integers("padding")
    yield len(op.shape()) != 4, f"has rank {len(op.shape())}"
    yield op.element_type() not in _INFINITIES, f"takes {op.element_type()}"
    yield min(padding, default=0) < 0, "has negative padding"
    yield any(p >= window[n // 2] for n, p in enumerate(padding)), "pads by a window or more"


def _reduce_window(op):
    yield from _windows(op)
    yield from _reduction(op, ("add", "maximum"))
    yield any(rate != 1 for rate in op.integers("base_dilations")), "has base dilation"
    sizes = zip(op.integers("window_dimensions"), op.shape())
    yield any(window == size > 1 for window, size in sizes), "covers a whole axis"


def _select_and_scatter(op):
    yield from _windows(op)
    selects = [step.text("comparison_direction") for step in op.body(0)]
    yield len(selects) != 1 or "GE" not in selects[0], "selects by other than >="
    yield _reducer(op, 1) != "add" or not _starts_from_identity(op, "add", 2), "does not add"
    yield (source := op.source(0)) and source.name == "pad", "is fed by a pad"


def _convolution(op):
    axes = len(op.shape()) - 2
    yield op.element_type() not in _INFINITIES, f"takes {op.element_type()}"
    yield any(op.integers("window_reversal")), "reverses its window"
    yield min(op.integers("padding"), default=0) < 0, "has negative padding"
    yield op.integers("batch_group_count") != (1,), "has batch groups"
    layout = re.search(r"\[.*]", op.text("dimension_numbers"))[0].replace(" ", "")
    channels = op.shape(1)[layout.split("x")[1][1:].partition("]")[0].split(",").index("o")]
    yield channels > 2**16, f"has {channels} output channels"
    if op.integers("feature_group_count") == (1,):
        yield not 1 <= axes <= 3, f"has {axes} spatial axes"
    else:
        yield layout not in _GROUPED_LAYOUTS, f"is grouped in layout {layout}"


def _dot_general(op):
    contracted = op.field("dot_dimension_numbers", "lhs_contracting_dimensions")
    yield len(contracted) > 1, f"contracts {len(contracted)} axes"


def _flat_indexing(op, numbers):
    yield len(op.shape()) != 1, f"has rank {len(op.shape())}"
    index_last = op.field(numbers, "index_vector_dim") == (1,) and op.shape(1)[1:] == (1,)
    yield not index_last, "does not take a column of indices"


def _gather(op):
    yield from _flat_indexing(op, "dimension_numbers")
    yield op.integers("slice_sizes") != (1,), "reads more than single elements"


def _scatter(op):
    yield from _flat_indexing(op, "scatter_dimension_numbers")
    yield len(op.result_types) > 1, "is variadic"
    plain = not op.body() or _reducer(op) in ("add", "minimum", "maximum", "multiply")
    yield not plain, "combines with a custom function"


_RULES = {
    "pad": _pad,
    "reduce": _reduce,
    "reduce_window": _reduce_window,
    "select_and_scatter": _select_and_scatter,
    "convolution": _convolution,
    "dot_general": _dot_general,
}
_INDEXED_RULES = {"gather": _gather, "scatter": _scatter}
