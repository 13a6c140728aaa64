"""Small models and data for the tests. They are made with `onnx`, so they owe nothing to Taut."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

FEATURES, HIDDEN, CLASSES = 6, 16, 3
PARAMETERS = ["fc1.weight", "fc1.bias", "fc2.weight", "fc2.bias"]


def make_model(nodes, inputs, outputs, initializers=None):
    """`inputs` and `outputs` give the shape of each float tensor."""

    def declare(shapes):
        return [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in shapes.items()]

    tensors = [numpy_helper.from_array(v, name) for name, v in (initializers or {}).items()]
    graph = helper.make_graph(nodes, "test", declare(inputs), declare(outputs), tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


def weights_of(model):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def mlp(batch="batch", hidden=HIDDEN):
    rng = np.random.default_rng(0)
    shapes = [(hidden, FEATURES), (hidden,), (CLASSES, hidden), (CLASSES,)]
    weights = [0.3 * rng.standard_normal(shape, dtype=np.float32) for shape in shapes]
    nodes = [
        helper.make_node("Gemm", ["x", "fc1.weight", "fc1.bias"], ["linear"], "fc1", transB=1),
        helper.make_node("Relu", ["linear"], ["hidden"], "activation"),
        helper.make_node("Gemm", ["hidden", "fc2.weight", "fc2.bias"], ["logits"], "fc2", transB=1),
    ]
    return make_model(
        nodes,
        {"x": [batch, FEATURES]},
        {"logits": [batch, CLASSES]},
        dict(zip(PARAMETERS, weights, strict=True)),
    )


def mlp_with_own_loss():
    """Its only output, "loss", is the mean square of the logits."""
    model = mlp()
    model.graph.node.append(helper.make_node("Mul", ["logits", "logits"], ["squares"]))
    model.graph.node.append(helper.make_node("ReduceMean", ["squares"], ["loss"], keepdims=0))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("loss", TensorProto.FLOAT, []))
    return model


def mlp_with_unknown_op():
    model = mlp()
    model.graph.node[1].op_type = "Frobnicate"
    return model


def batch_norm_net(training):
    """Normalises "x" into "logits", with the running statistics "mean" and "variance"."""
    initial = {"scale": 1.5, "bias": 0.25, "mean": 0, "variance": 1}
    outputs = ["logits", "new_mean", "new_variance"] if training else ["logits"]
    node = helper.make_node("BatchNormalization", ["x", *initial], outputs, training_mode=training)
    shape = ["batch", FEATURES]
    weights = {name: np.full(FEATURES, value, np.float32) for name, value in initial.items()}
    return make_model([node], {"x": shape}, {"logits": shape}, weights)


def noisy_net():
    """The MLP with a BatchNormalization and a Dropout, both in training mode."""
    model = mlp()
    norm = {"scale": 1, "shift": 0, "mean": 0, "variance": 1}
    arrays = {name: np.full(HIDDEN, value, np.float32) for name, value in norm.items()}
    arrays |= {"ratio": np.float32(0.2), "training": np.array(True)}
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in arrays.items())
    outputs = ["normal", "new_mean", "new_variance"]
    nodes = model.graph.node
    nodes.insert(
        2, helper.make_node("BatchNormalization", ["hidden", *norm], outputs, training_mode=1)
    )
    nodes.insert(3, helper.make_node("Dropout", ["normal", "ratio", "training"], ["thinned"]))
    nodes[4].input[0] = "thinned"
    return model


def samples(count, seed=1):
    """The class of a sample is the largest of its first features."""
    x = np.random.default_rng(seed).standard_normal((count, FEATURES), dtype=np.float32)
    return {"x": x, "labels": x[:, :CLASSES].argmax(axis=1)}


def rows(data, start, stop):
    return {name: array[start:stop] for name, array in data.items()}


def mlp_logits(weights, x):
    hidden = np.maximum(x @ weights["fc1.weight"].T + weights["fc1.bias"], 0)
    return hidden @ weights["fc2.weight"].T + weights["fc2.bias"]


def softmax(logits):
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def cross_entropy(logits, labels):
    return -np.log(softmax(logits)[np.arange(len(labels)), labels]).mean()


def run_onnxruntime(model, inputs):
    """`model` is a path or bytes."""
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def assert_same_arrays(actual, expected):
    assert sorted(actual) == sorted(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, err_msg=name, strict=True)


def rigid_mlp(batch):
    """The MLP behind two swaps of its samples, which cancel but keep it to this batch size."""
    model = mlp(batch)
    model.graph.node[0].input[0] = "back"
    model.graph.initializer.append(numpy_helper.from_array(np.arange(batch)[::-1], "order"))
    model.graph.node.insert(0, helper.make_node("Gather", ["swapped", "order"], ["back"]))
    model.graph.node.insert(0, helper.make_node("Gather", ["x", "order"], ["swapped"]))
    return model
