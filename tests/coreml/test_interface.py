"""A model's inputs and outputs, its package, and what `to_coreml` refuses."""

import re
import runpy
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxpool as jp
from jaxpool import apple
from tests.apple.builders import ROOT, cnn_descriptor, cnn_layer, prelu, shared_data
from tests.coreml.interpreter import operations_of, predict
from tests.support.arrays import assert_close, assert_equal, normal

coremltools = pytest.importorskip("coremltools")

X = normal((1, 6, 7, 3))
POOL = partial(jp.max_pool, window=2)


def names(model):
    description = model.get_spec().description
    return [[each.name for each in side] for side in (description.input, description.output)]


def test_arrays_become_inputs_and_layers_weights():
    def fn(layer, batch, scale, unused, *more):
        y = scale * layer(batch["left image"])
        return {"y": y, "again": y, "unused": more[0]}

    layer, shaped = cnn_layer(cnn_descriptor()), jax.ShapeDtypeStruct(X.shape, X.dtype)
    model = apple.to_coreml(fn, layer, {"left image": shaped}, 2, X, X.astype(np.float64))
    assert names(model) == [["batch_left_image", "unused", "input_4"], ["again", "unused_", "y"]]
    results = predict(model, {"batch_left_image": X, "unused": X, "input_4": -X})
    assert_close(results["y"], 2 * layer(X))
    assert_equal(results["again"], results["y"])
    assert_equal(results["unused_"], -X)


def test_a_package_holds_no_constant_as_large_as_an_image():
    layer = cnn_layer(cnn_descriptor(32, 8, (1, 1), neuron=prelu(*range(8))))

    def fn(x):
        return layer(x), jp.max_pool(x, 2, padding=2), jp.unfold(x, 2).reshape(1, -1)

    model = apple.to_coreml(fn, jax.ShapeDtypeStruct((1, 100, 100, 32), np.float32))
    weights = sum(file.stat().st_size for file in Path(model.weights_dir).iterdir())
    assert weights + model.get_spec().ByteSize() < 20_000


def dilated(x, kernel):
    return jp.conv(x, kernel, dilation=2)


REFUSED = [
    ("cannot convert conv to Core ML: .*dynamic weights", dilated, X, normal((2, 2, 3, 1))),
    ("cannot convert reduce_precision to", lambda x: jax.lax.reduce_precision(x, 5, 10), X),
    (
        "cannot convert max_pool to .* at most 5 axes",
        lambda x: POOL(x[None, None], layout="NHWC"),
        X,
    ),
    ("cannot convert sum_pool to .* uint32", partial(jp.sum_pool, window=2), X.astype(np.uint8)),
    ("cannot convert input x to .* bfloat16", POOL, X.astype(jax.numpy.bfloat16)),
    (r"input x has shape \(0, 6, 7, 3\)", POOL, X[:0]),
    ("needs an input", lambda: POOL(X)),
    ("needs an output", lambda x: None, X),
]


@pytest.mark.parametrize("case", REFUSED, ids=[case[0] for case in REFUSED])
def test_refusals_name_the_cause(case):
    with pytest.raises(ValueError, match=case[0]):
        apple.to_coreml(*case[1:])


def test_bad_arguments():
    with pytest.raises(TypeError, match="fn must be a function"):
        apple.to_coreml(X, POOL)
    with pytest.raises(ValueError, match="compute_precision must be one of FLOAT32, FLOAT16"):
        apple.to_coreml(POOL, X, compute_precision="int8")


def test_a_missing_extra_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "stablehlo_coreml", None)
    with pytest.raises(ImportError, match=re.escape('pip install ".[coreml]"')):
        apple.to_coreml(POOL, X)


def test_the_manuals_snippet_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (code,) = re.findall(r"```py\n(.*?)```", (ROOT / "docs" / "coreml.md").read_text(), re.DOTALL)
    exec(code, {})
    assert names(coremltools.models.MLModel("Edges.mlpackage")) == [["image"], ["edges"]]


@pytest.fixture
def app():
    pytest.importorskip("optax")
    return runpy.run_path(str(ROOT / "examples" / "apple_app.py"))


def test_the_example_takes_an_app_to_a_classifier(app, tmp_path):
    losses = app["main"](
        [str(shared_data("forge-mnist")), "--output", str(tmp_path), "--steps", "30"]
    )
    assert np.mean(losses[-5:]) < np.mean(losses[:5]) / 2
    package = coremltools.models.MLModel(str(tmp_path / "Digits.mlpackage"))
    image = np.round(app["other_handwriting"]()[0][1600:1601])
    label, odds = predict(package, {"image": image.reshape(1, 1, 28, 28)}).values()
    expected = app["classify"](app["load"](tmp_path), image).ravel()
    assert label == expected.argmax()
    assert_close(list(odds.values()), expected, tolerance=1e-2)  # it computes in float16
    operations = Counter(
        name for name in operations_of(package) if name not in ("cast", "reshape", "identity")
    )
    assert operations == dict(conv=4, relu=3, max_pool=2, softmax=1, classify=1)


def test_the_examples_network_on_float16_images(app, tmp_path):
    for name, (_, inputs, outputs, size, _) in app["LAYERS"].items():
        (normal(outputs * size * size * inputs) / (size * inputs)).tofile(
            tmp_path / f"{name}_W.bin"
        )
        normal(outputs).tofile(tmp_path / f"{name}_b.bin")
    layers, images = app["load"](tmp_path), normal((2, 28, 28, 1)).astype(np.float16)
    package = apple.to_coreml(app["classify"], layers, images)
    assert operations_of(package).count("transpose") <= 2
    assert_close(
        predict(package, {"image": images})["output"],
        app["classify"](layers, images),
        tolerance=2e-3,
    )
