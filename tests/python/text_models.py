"""Models from nodes in ONNX's text format."""

import numpy as np
import onnx.parser
from onnx import helper, numpy_helper

import taut


def f32(values):
    return np.asarray(values, np.float32)


def noise(*shape):
    return f32(np.random.default_rng(shape).uniform(-1, 1, shape))


def declare(arrays):
    return [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in arrays.items()
    ]


def build(body, inputs, outputs, weights=None, opset=18):
    """`body` is a list of nodes in ONNX's text format."""
    graph = onnx.parser.parse_graph(f"case () => () {{ {body} }}")
    graph.input.extend(declare(inputs))
    graph.output.extend(declare(outputs))
    graph.initializer.extend(numpy_helper.from_array(w, n) for n, w in (weights or {}).items())
    opsets = [helper.make_opsetid("", opset)]
    if "ai.graphcore." in body:
        opsets.append(helper.make_opsetid("ai.graphcore", 1))
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def with_open_batch(data):
    model = onnx.load_from_string(data)
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    return model.SerializeToString()


def assert_matches(actual, expected, tolerance=1e-4):
    for name, value in expected.items():
        assert actual[name].shape == np.shape(value), name
        np.testing.assert_allclose(actual[name], value, tolerance, tolerance, err_msg=name)


def check_forward(body, inputs, **expected):
    assert_matches(taut.Predictor(build(body, inputs, expected)).run(inputs), expected)


def check_training(body, weights, *, y, dy, gradients, inputs=None, opset=18, tolerance=1e-4):
    """Backpropagates dy from the tensor "y", twice, since a dirty buffer shows the second time."""
    inputs = {**(inputs or {}), "dy": dy}
    body += "\n weighted = Mul(y, dy) \n loss = ReduceSum<keepdims=0>(weighted)"
    expected = {"y": y} | {f"Gradient___{name}": value for name, value in gradients.items()}
    model = build(body, inputs, {"loss": f32(0)}, weights, opset)
    trainer = taut.Trainer(model, optimizer=taut.SGD(lr=0), train=gradients, fetch=expected)
    for _ in range(2):
        assert_matches(trainer.step(inputs), expected, tolerance)
