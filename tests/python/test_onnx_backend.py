"""ONNX's own backend tests, and finite differences for each that is differentiable."""

import warnings
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test import BackendTest
from onnx.backend.test.loader import load_model_tests

import taut
from backend_failures import EXPECTED_FAILURES
from finite_differences import SETTINGS, assert_slopes, probed_trainer

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # Making the cases overflows on purpose.
    NODE_TESTS = load_model_tests(kind="node")
    SUITES = BackendTest(taut.backend, __name__).test_cases

FLOATS = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)


def reason_to_fail(name):
    for reason, globs in EXPECTED_FAILURES.items():
        if any(fnmatchcase(name, f"test_{glob}") for glob in globs.split()):
            return reason
    return None


def backend_tests():
    for suite in SUITES.values():
        for method in dir(suite):
            if not (method.startswith("test_") and method.endswith("_cpu")):
                continue
            reason = reason_to_fail(name := method.removesuffix("_cpu"))
            marks = [pytest.mark.xfail(reason=reason, strict=True)] if reason else []
            yield pytest.param(getattr(suite(method), method), id=name, marks=marks)


BACKEND_TESTS = list(backend_tests())


@pytest.mark.parametrize("run", BACKEND_TESTS)
def test_backend(run, tmp_path, monkeypatch):
    monkeypatch.setenv("ONNX_MODELS", str(tmp_path))  # Where the runner writes generated inputs.
    run()


def test_every_expected_failure_names_a_test():
    for glob in " ".join(EXPECTED_FAILURES.values()).split():
        assert any(fnmatchcase(test.id, f"test_{glob}") for test in BACKEND_TESTS), glob


def test_at_least_82_percent_of_the_node_tests_pass_as_the_docs_say():
    passing = sum(not reason_to_fail(case.name) for case in NODE_TESTS)
    assert passing >= 0.82 * len(NODE_TESTS)
    text = (Path(__file__).parents[2] / "docs/operators.md").read_text()
    assert f"{passing:,} of the {len(NODE_TESTS):,} node tests" in " ".join(text.split())


def widen_tensor(tensor):
    if tensor.data_type in FLOATS:
        tensor.CopyFrom(
            numpy_helper.from_array(numpy_helper.to_array(tensor).astype("f8"), tensor.name)
        )


def widen_node(node):
    for attribute in node.attribute:
        names_a_type = attribute.name in (
            "to",
            "dtype",
            "output_dtype",
            "stash_type",
            "softmax_precision",
        )
        if names_a_type and attribute.i in FLOATS:
            attribute.i = TensorProto.DOUBLE
        elif attribute.name in ("value_float", "value_floats"):
            value = numpy_helper.from_array(np.float64(helper.get_attribute_value(attribute)))
            attribute.CopyFrom(helper.make_attribute("value", value))
        elif attribute.HasField("t"):
            widen_tensor(attribute.t)
        elif attribute.HasField("g"):
            widen_graph(attribute.g)
    given = {attribute.name for attribute in node.attribute}
    if node.op_type == "ConstantOfShape" and not given:
        node.attribute.append(helper.make_attribute("value", numpy_helper.from_array(np.zeros(1))))
    if node.op_type == "LayerNormalization" and "stash_type" not in given:
        node.attribute.append(helper.make_attribute("stash_type", TensorProto.DOUBLE))


def widen_graph(graph):
    """Makes every floating-point type f64, in which differences are precise enough."""
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.type.tensor_type.elem_type in FLOATS:
            value.type.tensor_type.elem_type = TensorProto.DOUBLE
    for tensor in graph.initializer:
        widen_tensor(tensor)
    for node in graph.node:
        widen_node(node)


def variables_of(case):
    graph = case.model.graph
    settings = {
        node.input[slot]
        for node in graph.node
        for slot in SETTINGS.get(node.op_type, ())
        if slot < len(node.input)
    }
    return [
        x.name
        for x in graph.input
        if x.type.tensor_type.elem_type in FLOATS and x.name not in settings
    ]


# Random, piecewise constant, or quantising, for which the gradient is an estimate by design.
NOT_DIFFERENTIABLE = ("bernoulli", "bitcast", "dynamicquantizelinear", "range")


def is_differentiable(case):
    gives_floats = any(y.type.tensor_type.elem_type in FLOATS for y in case.model.graph.output)
    is_excluded = case.name.removeprefix("test_").startswith(NOT_DIFFERENTIABLE)
    return gives_floats and variables_of(case) and not is_excluded and not reason_to_fail(case.name)


def at_a_smooth_point(x, rng):
    """The tests' data sit on ties, kinks and extremes on purpose, where slopes mean nothing."""
    x = np.clip(np.nan_to_num(x, nan=0.5), -30, 30)
    moved = x * rng.uniform(0.95, 0.97, x.shape) + rng.uniform(0.015, 0.025, x.shape)
    return np.asarray(np.where(x == 1, 2 - moved, moved))  # At 1, Acosh begins.


@pytest.mark.parametrize("case", filter(is_differentiable, NODE_TESTS), ids=lambda case: case.name)
def test_gradients_follow_finite_differences(case):
    rng = np.random.default_rng(0)
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    widen_graph(model.graph)
    variables, inputs = variables_of(case), {}
    for declared, given in zip(model.graph.input, case.data_sets[0][0], strict=True):
        x = numpy_helper.to_array(given) if isinstance(given, TensorProto) else np.asarray(given)
        is_variable = declared.name in variables
        inputs[declared.name] = at_a_smooth_point(x.astype("f8"), rng) if is_variable else x

    outputs = taut.Predictor(model.SerializeToString(), mode=None).run(inputs)
    if model.graph.node[0].op_type == "BatchNormalization":
        outputs = {"y": outputs["y"]}  # ONNX defines the running statistics as not differentiable.
    probes = {
        name: rng.standard_normal(y.shape) * np.isfinite(y)
        for name, y in outputs.items()
        if y.dtype.kind == "f"
    }
    trainer = probed_trainer(model, probes, variables)

    def step(batch):
        # Only a new trainer drops the same elements again.
        is_random = any(node.op_type == "Dropout" for node in model.graph.node)
        return (probed_trainer(model, probes, variables) if is_random else trainer).step(batch)

    assert_slopes(step, inputs, variables, rng)


def test_run_node_takes_arrays_in_order_and_names_the_outputs():
    node = helper.make_node("Clip", ["x", "", "top"], ["y"])
    outputs = taut.backend.run_node(node, [np.float32([1, 3]), np.float32(2)])
    assert outputs["y"] is outputs[0]
    np.testing.assert_array_equal(outputs.y, np.float32([1, 2]), strict=True)
    with pytest.raises(taut.InputError, match=r"the inputs \['x', 'top'\], but got 1"):
        taut.backend.run_node(node, [np.float32([1])])


def test_the_backend_says_what_it_can_run():
    models = {case.name: case.model for case in NODE_TESTS}
    assert taut.backend.is_compatible(models["test_relu"])
    assert not taut.backend.is_compatible(models["test_relu"], "CUDA")
    assert not taut.backend.is_compatible(models["test_string_concat"])
    with pytest.raises(taut.UnsupportedError, match="CPU"):
        taut.backend.prepare(models["test_relu"], "CUDA:0")
