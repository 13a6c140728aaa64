"""The gradient of every tensor of a model, against onnxruntime's finite differences."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import taut
from small_models import run_onnxruntime


def with_loss(model, output):
    """Adds the output "loss", which weighs the elements of `output` unevenly."""
    model = onnx.load_from_string(model)
    model.graph.node.append(helper.make_node("Sin", [output], ["bent_output"]))
    model.graph.node.append(helper.make_node("ReduceSum", ["bent_output"], ["loss"], keepdims=0))
    model.graph.output.append(helper.make_tensor_value_info("loss", TensorProto.FLOAT, []))
    return model.SerializeToString()


def float_tensors(model, inputs):
    """The values of all the main graph's floating-point tensors."""
    model = onnx.load_from_string(model)
    graph = model.graph
    del graph.output[:]
    graph.output.extend(onnx.ValueInfoProto(name=y) for n in graph.node for y in n.output if y)
    values = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    values |= inputs | run_onnxruntime(model.SerializeToString(), inputs)
    return {name: x for name, x in values.items() if x.dtype == np.float32}


def with_nudges(model, tensors):
    """Adds an input "x.nudge" to each of these tensors x, before anything reads it."""
    model = onnx.load_from_string(model)
    graph, nodes = model.graph, []

    def nudged(name):
        if name not in tensors:
            return name
        nodes.append(helper.make_node("Add", [f"{name}.plain", f"{name}.nudge"], [name]))
        return f"{name}.plain"

    for source in (*graph.input, *graph.initializer):
        source.name = nudged(source.name)
    for node in graph.node:
        nodes.append(node)
        node.output[:] = map(nudged, list(node.output))
    graph.ClearField("node")
    graph.node.extend(nodes)
    for name, x in tensors.items():
        graph.input.append(
            helper.make_tensor_value_info(f"{name}.nudge", TensorProto.FLOAT, [None] * x.ndim)
        )
    return model.SerializeToString()


def assert_every_gradient(model, inputs, compilers=(None,), among=None, **options):
    """The model has the output "loss". Gradients are fetched all at once, and one at a time."""
    inputs = {name: np.asarray(x) for name, x in inputs.items()}
    tensors = float_tensors(model, inputs)
    tensors = {name: tensors[name] for name in among or tensors}
    session = onnxruntime.InferenceSession(with_nudges(model, tensors))
    feeds = {f"{name}.plain" if name in tensors else name: x for name, x in inputs.items()}
    feeds |= {f"{name}.nudge": np.zeros_like(x) for name, x in tensors.items()}

    def slope(name, direction, h=1 / 256):
        ahead, behind = (
            session.run(["loss"], feeds | {f"{name}.nudge": np.asarray(step * direction, "f4")})[0]
            for step in (h, -h)
        )
        return (ahead - behind) / (2 * h)

    random, expected = np.random.default_rng(0), {}
    for name, x in tensors.items():
        # Each element of a small tensor, and some mixtures of those of a large one.
        rows = np.eye(x.size) if x.size <= 16 else random.normal(0, x.size**-0.5, (4, x.size))
        expected[name] = rows, [slope(name, row.reshape(x.shape)) for row in rows]

    def check(names, compiler):
        chosen = options | ({"experimental": compiler} if compiler else {})
        trainer = taut.Trainer(model, fetch=[f"Gradient___{name}" for name in names], **chosen)
        results = trainer.step(inputs)
        for name in names:
            gradient, (rows, slopes) = results[f"Gradient___{name}"], expected[name]
            assert np.shape(gradient) == tensors[name].shape, name
            np.testing.assert_allclose(rows @ np.ravel(gradient), slopes, 2e-3, 2e-3, err_msg=name)

    for compiler in compilers:
        check(list(tensors), compiler)
        check([name for name in inputs if name in tensors] or list(tensors), compiler)
    for name in tensors:
        check([name], None)
