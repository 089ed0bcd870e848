"""`explain`: the figures, worked out by hand or by brute force, and how they are shown."""

import itertools
from dataclasses import replace
from html.parser import HTMLParser

import jax
import numpy as np
import pytest
from jax import export, lax

import jaxpool as jp
from jaxpool import apple


def shaped(*shape, dtype=np.float32):
    return jax.ShapeDtypeStruct(shape, dtype)


IMAGE = shaped(2, 10, 9, 4)


def test_a_convolution():
    options = {"strides": (2, 1), "padding": "SAME", "dilation": (1, 3), "groups": 2}
    (conv,) = jp.explain(jp.conv, IMAGE, shaped(3, 2, 2, 6), shaped(6), **options)
    assert conv.name == "conv"
    assert (conv.input_shapes, conv.output_shape) == (((2, 10, 9, 4), (3, 2, 2, 6)), (2, 5, 9, 6))
    assert (conv.window, conv.effective_window, conv.strides) == ((3, 2), (3, 4), (2, 1))
    assert (conv.padding, conv.unread) == (((0, 1), (1, 2)), ((), ()))
    assert (conv.bytes, conv.flops) == (4 * (720 + 72 + 540), 2 * 540 * 6 * 2)


def test_a_pool_in_ceil_mode():
    x = shaped(2, 4, 10, 9, dtype=np.float16)
    (pool,) = jp.explain(jp.max_pool, x, (3, 2), (2, 4), ceil_mode=True, layout="NCHW")
    assert (pool.name, pool.output_shape, pool.dtype) == ("max_pool", (2, 4, 5, 3), np.float16)
    assert (pool.padding, pool.unread) == (((0, 1), (0, 1)), ((), (2, 3, 6, 7)))
    assert (pool.bytes, pool.flops) == (2 * (720 + 120), 120 * 6)


def test_unread_positions_are_those_that_no_tap_reaches():
    geometries = list(itertools.product((1, 2, 3), (1, 2, 5), (1, 4), ((0, 0), (3, 1))))

    def pools(x):
        return [jp.max_pool(x, k, s, [p], dilation=d, layout="W") for k, s, d, p in geometries]

    for (k, s, d, (before, _)), pool in zip(geometries, jp.explain(pools, shaped(11)), strict=True):
        read = {o * s - before + j * d for o in range(pool.output_shape[0]) for j in range(k)}
        assert pool.unread == (tuple(sorted(set(range(11)) - read)),)


@pytest.mark.parametrize(
    ("size", "window", "stride", "text"),
    [
        (8, 3, 2, " 7 "),
        (8, 2, 4, " 2-3, 6-7 "),
        (10**9, 1, 2, " 1, 3, 5, 7, ... (500000000 in all)"),
    ],
)
def test_unread_positions_are_shown_briefly(size, window, stride, text):
    assert text in str(jp.explain(jp.max_pool, shaped(size), window, stride, layout="W"))


def test_gradients_are_named():
    def loss(x, kernel):
        return jp.avg_pool(jp.max_pool(jp.conv_transpose(jp.conv(x, kernel), kernel), 2), 2).sum()

    report = jp.explain(jax.value_and_grad(loss, (0, 1)), IMAGE, shaped(3, 3, 4, 4))
    expected = [f"{c}{part}" for c in ("conv", "conv_transpose") for part in _CONVOLUTION_PARTS]
    expected += [f"{p}{part}" for p in ("max_pool", "avg_pool") for part in ("", " gradient")]
    assert sorted(operation.name for operation in report) == sorted(expected)
    assert len({op.flops for op in report if op.name.startswith("conv")}) == 1


_CONVOLUTION_PARTS = ("", " input gradient", " kernel gradient")


def test_every_family_is_listed_at_any_depth_and_nothing_runs():
    calls = []
    layer = apple.MLCPoolingLayer(apple.MLCPoolingDescriptor.max_pooling(kernel_sizes=(2, 2)))

    def body(x, _):
        jax.debug.callback(calls.append, x)
        values, indices = jp.min_pool(x, 2, return_indices=True)
        others = jp.l2_pool(x, 2), jp.adaptive_avg_pool(x, 1), layer(x)
        return jp.max_unpool(values, indices, (10, 9)), others

    report = jp.explain(jax.jit(lambda x: lax.scan(body, x, length=3)), np.ones(IMAGE.shape, "f"))
    names = [operation.name for operation in report]
    assert names[:3] + names[4:] == ["min_pool", "l2_pool", "adaptive_avg_pool", "max_unpool"]
    assert report[3].window == (2, 2)
    assert calls == []


@pytest.mark.parametrize("platform", ["cpu", "cuda", "GPU", "tpu", "METAL", "Metal", "mps"])
@pytest.mark.parametrize("lowering", ["auto", "lax"])
def test_the_lowering_named_is_the_one_in_the_stablehlo(platform, lowering):
    report = jp.explain(jp.max_pool, IMAGE, 3, 2, lowering=lowering, platform=platform)
    (pool,) = report
    assert ("reduce_window" in pool.lowering) == ("stablehlo.reduce_window" in report.stablehlo())
    assert ("asked for" in pool.reason) == (lowering == "lax")
    assert ("Apple" in pool.reason) == (lowering == "auto" and platform[0] in "Mm")


def test_the_default_platform_is_jaxs():
    report = jp.explain(jp.max_pool, IMAGE, 3)
    assert report.platform == jax.default_backend()
    assert report.operations == jp.explain(jp.max_pool, IMAGE, 3, platform=jax.devices()[0])[:]
    assert "func.func public @main" in report.stablehlo()


def test_symbolic_sizes():
    b, h = export.symbolic_shape("b, h")
    report = jp.explain(jp.avg_pool, shaped(b, h, 9, 4), 2, padding="SAME")
    assert report[0].unread == (None, ())
    assert "(b)x(h)x9x4" in str(report)


def test_the_table_lines_up():
    report = jp.explain(lambda x: jp.avg_pool(jp.max_pool(x, 3, 1, dilation=2), 2), IMAGE)
    _, headings, _, first, second, total, *reasons = str(report).splitlines()
    assert set(reasons) == {f"Why {op.lowering}: {op.reason}." for op in report}
    assert first[headings.index("window") :].startswith("3x3 spans 5x5")
    assert second[headings.index("output") :].startswith("2x3x2x4")
    assert total == "2 operations: 4.99 kB, 2.35 kFLOP."


def stock_pool(x):
    return lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")


def stock_conv(x, kernel, groups=1):
    numbers = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, numbers, groups)


def test_a_stock_function_is_listed_as_accelerate_would_replace_it():
    def loss(x, kernel):
        with jax.named_scope("stem"):
            return stock_pool(stock_conv(x, kernel, groups=4)).sum()

    step, arguments = jax.value_and_grad(loss, (0, 1)), (IMAGE, shaped(3, 3, 1, 4))
    stock, fast = jp.explain(step, *arguments), jp.explain(jp.accelerate(step), *arguments)
    assert [replace(operation, stock=False) for operation in stock] == list(fast)
    assert {(operation.stock, operation.scope) for operation in stock} == {(True, "stem")}
    assert f"would replace {len(fast)} stock operations" in str(stock)
    assert "would replace" not in str(fast)
    assert "select_and_scatter" in stock.stablehlo()


def test_it_says_when_there_is_nothing_to_gain():
    assert "expect no gain" in " ".join(str(jp.explain(stock_pool, IMAGE, platform="tpu")).split())
    assert "1 of them" in str(jp.explain(stock_pool, IMAGE, platform="cpu"))
    assert "No jaxpool operations" in str(jp.explain(lambda x: x + 1, IMAGE))


def in_a_reducer(x):
    def add(a, b):
        return lax.reduce_window(jax.numpy.stack([a, b]), 0.0, lax.add, (2,), (2,), "VALID")[0]

    return lax.reduce(x, np.float32(0), add, (0,))


@pytest.mark.parametrize(
    ("fn", "name", "reason"),
    [
        (
            lambda x: lax.reduce_window(x, 1.0, lax.mul, (2,), (1,), "VALID"),
            "reduce_window",
            "its reducer is not max, min or add",
        ),
        (
            lambda x: lax.reduce_window(x, 0.0, lax.add, (2,), (1,), "VALID", (2,)),
            "reduce_window_sum",
            "it has a base dilation",
        ),
        (
            lambda x: lax.conv_general_dilated(x[None, None][:0], x[None, None], (1,), "VALID"),
            "conv_general_dilated",
            "an array is empty",
        ),
        (in_a_reducer, "reduce_window_sum", "it is inside reduce, which accelerate does not enter"),
        (
            lambda x: jax.pure_callback(np.sin, shaped(5), x),
            "pure_callback",
            "accelerate cannot look inside, as it runs in Python",
        ),
    ],
)
def test_what_accelerate_leaves_is_listed_with_the_reason(fn, name, reason):
    for report in (jp.explain(fn, shaped(5)), jp.explain(jp.accelerate(fn), shaped(5))):
        assert [(item.name, item.reason) for item in report.skipped] == [(name, reason)]
        assert f"Left as it is: {name}: {reason}." in " ".join(str(report).split())


def test_fifty_layers_fit_a_terminal_and_equal_rows_are_folded():
    def loss(kernels, x):
        for number, kernel in enumerate(kernels):
            with jax.named_scope(f"a_network/with_long_names/block_{number}/convolution"):
                x = stock_conv(x, kernel, groups=x.shape[-1] // kernel.shape[2])
                x = stock_pool(x) if number == 25 else x
        return x.sum()

    kernels = [shaped(3, 3, 1, 1024), shaped(1, 1, 1024, 1024)] * 25
    report = jp.explain(jax.grad(loss), kernels, shaped(256, 224, 224, 1024))
    lines = str(report).splitlines()
    assert max(map(len, lines)) <= 100
    assert len(lines) < 50 < len(report) / 2
    counts = [int(line.split()[0]) for line in lines if line[0].isdigit() and "FLOP" not in line]
    assert sum(counts) == len(report)


def test_a_model_that_assigns_to_itself_is_unharmed():
    class Model:
        def __call__(self, x):
            self.last = stock_pool(x)

    model = Model()
    assert len(jp.explain(model, IMAGE)) == 1
    assert vars(model) == {}


def test_users_text_is_escaped():
    def fn(x):
        with jax.named_scope("<i>scope</i>"):
            return jp.max_pool(x, 2)

    fn.__name__ = "<script>a & b</script>"
    tags, texts = set(), []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(jp.explain(fn, IMAGE, platform="cpu")._repr_html_())
    assert tags == {"div", "table", "caption", "tr", "th", "td"}
    assert {"<script>a & b</script> on cpu", "<i>scope</i>", "2x5x4x4"} <= set(texts)


@pytest.mark.parametrize(
    ("fn", "platform", "error", "message"),
    [
        (3, None, TypeError, "fn must be a function or another callable, got int"),
        (abs, "cdua", ValueError, "platform must be one of cpu, cuda, .*METAL.*, got 'cdua'"),
        (abs, ["cpu"], TypeError, r"platform must be a name such as .*, got \['cpu'\]"),
    ],
)
def test_bad_arguments(fn, platform, error, message):
    with pytest.raises(error, match=message):
        jp.explain(fn, IMAGE, platform=platform)


def test_a_scan_counts_its_body_for_each_step():
    def loop(x):
        return jax.lax.scan(lambda x, _: (once(x), None), x, length=100)[0]

    def once(x):
        return jp.conv(x, np.ones((3, 2, 2), np.float32), padding=1)

    x = np.ones((1, 8, 2), np.float32)
    report, (single,) = (
        jp.explain(lambda x: jax.lax.map(loop, x), x[None].repeat(2, 0)),
        jp.explain(once, x),
    )
    assert (report[0].times, report[0].flops) == (200, 200 * single.flops)
    assert "200 operations" in str(report)
