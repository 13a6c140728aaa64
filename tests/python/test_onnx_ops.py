"""Every ONNX op: values against another runtime, and gradients against finite differences."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import onnxruntime_op_cases
import operator_table
import taut
from finite_differences import SETTINGS, assert_slopes, probed_trainer
from onnx_op_cases import CASES
from op_case import case, normal, positive
from small_models import run_onnxruntime
from text_models import declare

# Their floating-point results are constant or piecewise constant, or are rounded.
WITHOUT_GRADIENT = {
    "BitCast",
    "Cast",
    "CastLike",
    "Ceil",
    "DynamicQuantizeLinear",
    "EyeLike",
    "Floor",
    "Hardmax",
    "NonMaxSuppression",
    "QuantizeLinear",
    "Range",
    "Round",
    "Sign",
}


def inputs_of(case):
    return {f"x{i}": x for i, x in enumerate(case.inputs) if x is not None}


def node_of(case):
    attributes = {
        name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        for name, value in case.attributes.items()
    }
    inputs = ["" if x is None else f"x{i}" for i, x in enumerate(case.inputs)]
    return helper.make_node(case.op, inputs, [f"y{i}" for i in range(case.outputs)], **attributes)


def model_of(nodes, opset, inputs, outputs, initializers=()):
    graph = helper.make_graph(nodes, "test", declare(inputs), outputs, initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def expected_outputs(case):
    node, inputs = node_of(case), inputs_of(case)
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
    model = model_of([node], case.opset, inputs, outputs)
    if not case.by_reference:
        return run_onnxruntime(model.SerializeToString(), inputs)
    return dict(zip(node.output, ReferenceEvaluator(model).run(None, inputs), strict=True))


def is_float(x):
    return x is not None and x.dtype.kind == "f"


def in_f64(case):
    return replace(case, inputs=[x.astype(np.float64) if is_float(x) else x for x in case.inputs])


def loss_and_gradients(case, probes):
    """A function of the inputs. The loss weights each element of each output by its probe."""
    inputs = inputs_of(case)
    variables = [name for name, x in inputs.items() if is_float(x)]
    dtype = inputs[variables[0]].dtype
    model = model_of([node_of(case)], case.opset, inputs, [])
    return probed_trainer(
        model, {name: x.astype(dtype) for name, x in probes.items()}, variables
    ).step


def gradient_of_sum(case):
    step = loss_and_gradients(case, {"y0": np.ones_like(case.inputs[0])})
    return step(inputs_of(case))["Gradient___x0"]


def case_id(case):
    return f"{case.op}-{case.opset}"


def check_values(case):
    expected, inputs = expected_outputs(case), inputs_of(case)
    model = model_of([node_of(case)], case.opset, inputs, declare(expected))
    actual = taut.Predictor(model.SerializeToString()).run(inputs)
    for name, y in expected.items():
        if is_float(y):
            np.testing.assert_allclose(actual[name], y, rtol=1e-5, atol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(actual[name], y, strict=True)


def check_gradients(case):
    """In f64 against the slope along a random direction, and then in f32 against f64."""
    rng = np.random.default_rng(1)
    outputs = expected_outputs(case)
    probes = {name: rng.standard_normal(y.shape) for name, y in outputs.items() if is_float(y)}
    if case.op in ("BatchNormalization", "LayerNormalization"):
        probes = {"y0": probes["y0"]}  # Their statistics are not differentiable, or are f32.
    inputs, step = inputs_of(in_f64(case)), loss_and_gradients(in_f64(case), probes)
    settings = [f"x{slot}" for slot in SETTINGS.get(case.op, ())]
    variables = [name for name, x in inputs.items() if is_float(x) and name not in settings]
    exact = assert_slopes(step, inputs, variables, rng)
    single = loss_and_gradients(case, probes)(inputs_of(case))
    for name in map(taut.experimental.gradient_name, variables):
        np.testing.assert_allclose(single[name], exact[name], rtol=1e-4, atol=1e-4)


def is_differentiable(case):
    comparisons = ("Arg", "Equal", "Greater", "Is", "Less", "Shape", "Size")
    has_gradient = case.op not in WITHOUT_GRADIENT and not case.op.startswith(comparisons)
    deciding_the_type = case.inputs[
        {"DequantizeLinear": 1, "OneHot": 2, "Where": 2}.get(case.op, 0) :
    ][:1]
    return has_gradient and any(is_float(x) for x in deciding_the_type)


@pytest.mark.parametrize("case", CASES, ids=case_id)
def test_values(case):
    check_values(case)


@pytest.mark.parametrize("case", [c for c in CASES if is_differentiable(c)], ids=case_id)
def test_gradients(case):
    check_gradients(case)


def in_f16(case):
    """All floats but the settings, which ONNX may want in f32."""
    fixed = {"Resize": (1, 2), "Upsample": (1,), "Dropout": (1,)}.get(case.op, ())
    narrows = [is_float(x) and i not in fixed for i, x in enumerate(case.inputs)]
    pairs = zip(case.inputs, narrows, strict=True)
    return replace(case, inputs=[x.astype(np.float16) if narrow else x for x, narrow in pairs])


def run_case(case, inputs):
    outputs = [helper.make_empty_tensor_value_info(f"y{i}") for i in range(case.outputs)]
    model = model_of([node_of(case)], case.opset, inputs, outputs)
    return taut.Predictor(model.SerializeToString()).run(inputs)


@pytest.mark.parametrize("case", [c for c in CASES if is_differentiable(c)], ids=case_id)
def test_in_f16_only_the_results_are_rounded(case):
    narrow = inputs_of(in_f16(case))
    wide = {name: x.astype(np.float32) if is_float(x) else x for name, x in narrow.items()}
    actual, exact = run_case(case, narrow), run_case(case, wide)
    assert actual["y0"].dtype == np.float16
    for name, y in actual.items():
        # Half of f16's last place, and a little for f32's own rounding.
        np.testing.assert_allclose(y, exact[name], rtol=1.01 * 2**-11, atol=1e-6, err_msg=name)


def training_batch_norm(opset):
    inputs = normal(4, 3, 5), normal(3), normal(3), normal(3), positive(3)
    if opset < 14:
        return case("BatchNormalization", opset, *inputs, outputs=5)
    return case("BatchNormalization", opset, *inputs, outputs=3, training_mode=1)


@pytest.mark.parametrize("opset", [9, 15])
def test_batch_norm_in_training_mode(opset):
    norm = training_batch_norm(opset)
    check_gradients(norm)

    expected, inputs = expected_outputs(norm), inputs_of(norm)
    fetch = ["y0", "y1", "y2"]
    model = model_of([node_of(norm)], opset, inputs, declare({"y0": expected["y0"]}))
    model.graph.initializer.append(numpy_helper.from_array(inputs["x1"], "x1"))
    trainer = taut.Trainer(
        model.SerializeToString(), taut.MeanSquaredError("y0", "x0"), fetch=fetch
    )
    actual = trainer.step({name: x for name, x in inputs.items() if name != "x1"})
    for name in fetch:
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("opset", [12, 15])
def test_an_export_runs_in_evaluation_mode_anywhere(opset, tmp_path):
    norm = training_batch_norm(opset)
    x, scale, bias, mean, variance = norm.inputs
    constants = {"ratio": np.float32(0.5), "training": np.array(True), **inputs_of(norm)}
    weights = [numpy_helper.from_array(v, name) for name, v in constants.items() if name != "x0"]
    nodes = [node_of(norm), helper.make_node("Dropout", ["y0", "ratio", "training"], ["z"])]
    model = model_of(nodes, opset, {"x0": x}, declare({"z": x, "y2": variance}), weights)
    path = tmp_path / "exported.onnx"

    taut.Trainer(model.SerializeToString(), taut.MeanSquaredError("z", "x0")).export(path)

    onnx.checker.check_model(path, full_check=True)
    actual = run_onnxruntime(path, {"x0": x})
    expected = ((x.mT - mean) / np.sqrt(variance + 1e-5) * scale + bias).mT
    np.testing.assert_allclose(actual["z"], expected, rtol=1e-5, atol=1e-5)
    np.testing.assert_array_equal(actual["y2"], variance)


@pytest.mark.parametrize(
    ("op", "x", "more", "slopes"),
    [
        ("Clip", [-1, 2], [-1, 2], [1, 1]),
        ("Elu", [0], [], [1]),
        ("HardSigmoid", [-2.5, 2.5], [], [0, 0]),
        ("LeakyRelu", [0], [], [0.01]),
        ("ReduceL2", [0, 0], [], [0, 0]),
        ("Relu", [0], [], [0]),
        ("Softplus", [0], [], [0.5]),
    ],
)
def test_the_slope_at_a_kink_is_that_of_pytorch(op, x, more, slopes):
    kink = case(op, 22, np.float32(x), *np.float32(more))
    np.testing.assert_allclose(gradient_of_sum(kink), slopes, rtol=1e-6)


@pytest.mark.parametrize(
    ("op", "attributes", "right_slope"),
    [
        *[(op, {}, 0) for op in ("Erf", "HardSigmoid", "Sigmoid", "Softsign", "Tanh")],
        *[(op, {}, 1) for op in ("Celu", "Elu", "Gelu", "HardSwish", "Mish", "Softplus", "Swish")],
        ("Gelu", {"approximate": "tanh"}, 1),
        ("Selu", {"gamma": 2.0}, 2),
    ],
)
def test_gradients_stay_finite_in_saturation(op, attributes, right_slope):
    saturated = case(op, 24, np.float32([-1e12, -1e4, 1e4, 1e12]), **attributes)
    slopes = [0, 0, right_slope, right_slope]
    np.testing.assert_allclose(gradient_of_sum(saturated), slopes, atol=1e-6)


def test_every_supported_op_has_a_case():
    in_test_control_flow = {"If", "Loop", "Scan"}
    in_test_random = {"Bernoulli", "Multinomial"} | {
        f"Random{kind}{like}" for kind in ("Normal", "Uniform") for like in ("", "Like")
    }
    families = {op.name: op.family for op in taut.experimental.supported_ops()}
    in_test_sequences = {op for op, family in families.items() if family.startswith("Sequences")}
    in_test_graphcore_ops = {op for op in families if op.startswith("ai.graphcore.")}
    elsewhere = in_test_control_flow | in_test_random | in_test_sequences | in_test_graphcore_ops
    assert {each.op for each in (*CASES, *onnxruntime_op_cases.CASES)} | elsewhere == set(families)


def test_the_table_in_the_docs_is_current():
    text = operator_table.PAGE.read_text()
    assert operator_table.updated(text) == text, "run `make docs`"
