"""Each way of storing a quantised matrix is multiplied as it lies, and is sliced under a budget."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import taut
from budgets import assert_same_steps, minimum_of

pytestmark = pytest.mark.filterwarnings("ignore:quantised weights are not trained")
RANGES = {"INT4": (-8, 8), "UINT4": (0, 16), "INT8": (-128, 128), "UINT8": (0, 256)}
# The type, the axis, the block (or None for one scale), and whether there are zero points.
FORMS = [
    *itertools.product(RANGES, [0, 1], [0, 32], [False, True]),
    *[(kind, 0, None, True) for kind in RANGES],
]


def integers(name, kind, shape, random):
    count = int(np.prod(shape))
    raw = random.bytes(-(-count // 2) if kind.endswith("4") else count)
    return TensorProto(name=name, data_type=getattr(TensorProto, kind), dims=shape, raw_data=raw)


def dequantize_linear(shape, form, random):
    kind, axis, block, has_zeros = form
    each = [] if block is None else [shape[axis]]
    if block:
        each = [size // block if i == axis else size for i, size in enumerate(shape)]
    scales = np.float32(random.uniform(0.5, 1, each) / RANGES[kind][1] / shape[0] ** 0.5)
    tensors = [integers("codes", kind, shape, random), numpy_helper.from_array(scales, "scales")]
    tensors += [integers("zeros", kind, each, random)] if has_zeros else []
    names = [x.name for x in tensors]
    widen = helper.make_node("DequantizeLinear", names, ["w"], axis=axis, block_size=block or 0)
    return [widen, helper.make_node("MatMul", ["h", "w"], ["y"])], tensors


def bitsandbytes(shape, kind, random):
    size = shape[0] * shape[1]
    scales = np.float32(random.uniform(0.5, 1, size // 64) / shape[0] ** 0.5)
    tensors = [integers("codes", "UINT8", [size // 2], random)]
    settings = {"K": shape[0], "N": shape[1], "block_size": 64, "quant_type": kind}
    node = helper.make_node(
        "MatMulBnb4", ["h", "codes", "scales"], ["y"], domain="com.microsoft", **settings
    )
    return [node], [*tensors, numpy_helper.from_array(scales, "scales")]


def dynamic(shape, zero, random):
    tensors = [integers("codes", "UINT8" if zero else "INT8", shape, random)]
    tensors += [numpy_helper.from_array(np.uint8(zero) if zero else np.int8(0), "zero")]
    tensors += [numpy_helper.from_array(np.float32(0.01 / shape[0] ** 0.5), "scale")]
    nodes = [
        helper.make_node("DynamicQuantizeLinear", ["h"], ["q", "q_scale", "q_zero"]),
        helper.make_node("MatMulInteger", ["q", "codes", "q_zero", "zero"], ["sums"]),
        helper.make_node("Cast", ["sums"], ["wide"], to=TensorProto.FLOAT),
        helper.make_node("Mul", ["q_scale", "scale"], ["both"]),
        helper.make_node("Mul", ["wide", "both"], ["y"]),
    ]
    return nodes, tensors


def model_and_batch(form, shape, rows):
    """A trained gain comes first, so that a gradient has to pass through the product."""
    random = np.random.default_rng(0)
    nodes, tensors = form[0](shape, form[1], random)
    graph = helper.make_graph(
        [helper.make_node("Mul", ["x", "norm.weight"], ["h"]), *nodes],
        "quantised",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", shape[0]])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["rows", shape[1]])],
        [*tensors, numpy_helper.from_array(np.ones(shape[0], np.float32), "norm.weight")],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    x, target = (random.standard_normal((rows, size), np.float32) for size in shape)
    return model.SerializeToString(), {"x": x, "target": target}


def trainer(model, **options):
    loss = taut.MeanSquaredError("y")
    return taut.Trainer(model, loss, taut.SGD(lr=1), train=["norm.weight"], **options)


def widened(model, depth):
    """onnxruntime would otherwise round the activations for its own fused products."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options)
    return session.run(None, {"x": np.eye(depth, dtype=np.float32)})[0].astype(np.float64)


def name_of(form):
    return f"{form[0].__name__} {form[1]}"


@pytest.mark.parametrize(
    "form",
    [*((dequantize_linear, x) for x in FORMS), (bitsandbytes, 0), (bitsandbytes, 1)],
    ids=name_of,
)
def test_the_product_and_its_gradient_need_no_wide_matrix(form):
    shape = (768, 512)
    model, batch = model_and_batch(form, shape, rows=2)
    weight = widened(model, shape[0])
    own = trainer(model, fetch=["y", "Gradient___h"], threads=1)
    results = own.step(batch)
    expected = batch["x"] @ weight
    np.testing.assert_allclose(results["y"], expected, atol=1e-5)
    gradient = 2 * (expected - batch["target"]) / expected.size @ weight.T
    np.testing.assert_allclose(results["Gradient___h"], gradient, atol=1e-7)
    assert own.plan(batch).arena_bytes < weight.size * 4 / 2


@pytest.mark.parametrize(
    "form",
    [
        (dequantize_linear, ("INT4", 0, 32, True)),
        (dequantize_linear, ("UINT4", 1, 32, False)),
        (dequantize_linear, ("INT4", 1, 0, True)),
        (dequantize_linear, ("UINT8", 1, 0, True)),
        (bitsandbytes, 1),
        (dynamic, 0),
        (dynamic, 120),
    ],
    ids=name_of,
)
def test_a_budget_slices_the_matrix_and_the_file_keeps_it(form, tmp_path):
    # A smaller matrix would hide behind the memory that the search for savings takes.
    shape = (8192 + 64, 8192 if form[1] == ("INT4", 1, 0, True) else 4096)
    model, batch = model_and_batch(form, shape, rows=3)

    def make(**budget):
        return trainer(model, offload=tmp_path, **budget)

    tight = make(memory=minimum_of(make, batch))
    plan = tight.plan(batch)
    codes = onnx.load_from_string(model).graph.initializer[0]
    assert plan.constant_bytes < 1 << 16
    assert max(plan.weight_bytes, plan.arena_bytes) < len(codes.raw_data)
    assert_same_steps(tight, trainer(model), batch)

    tight.export(tmp_path / "tuned.onnx")
    tight.save(tmp_path / "checkpoint.onnx")
    assert codes in onnx.load(tmp_path / "tuned.onnx").graph.initializer
    resumed = trainer(tmp_path / "checkpoint.onnx")
    assert resumed.evaluate(batch)["loss"] == pytest.approx(tight.evaluate(batch)["loss"], 1e-5)
