"""Gradients of any model, through a loss that weights each output element by its own probe."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import taut

# Floating-point inputs that ONNX defines as not differentiable, and that change the result.
SETTINGS = {
    "Dropout": [1],
    "MaxRoiPool": [1],
    "MelWeightMatrix": [3, 4],
    "OneHot": [0, 1],
    "Range": [0, 1, 2],
    "Resize": [1, 2],
    "RoiAlign": [1],
    "Upsample": [1],
}


def probed_trainer(model, probes, variables):
    """Its steps change nothing, and return the gradients of the variables.

    An element whose probe is 0 is left out, and so may be anything.
    """
    model = onnx.ModelProto.FromString(model.SerializeToString())
    if all(opset.domain == "ai.onnx.ml" for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid("", 21))
    graph = model.graph
    for name, probe in probes.items():
        graph.initializer.append(numpy_helper.from_array(np.atleast_1d(probe), f"{name}.probe"))
        counted = name
        if not np.all(probe):
            counted = f"{name}.counted"
            graph.initializer.append(
                numpy_helper.from_array(np.asarray(probe != 0), f"{name}.counts")
            )
            graph.node.append(
                helper.make_node("Where", [f"{name}.counts", name, f"{name}.probe"], [counted])
            )
        graph.node.append(helper.make_node("Mul", [counted, f"{name}.probe"], [f"{name}.weighted"]))
        graph.node.append(
            helper.make_node("ReduceSum", [f"{name}.weighted"], [f"{name}.term"], keepdims=0)
        )
    graph.node.append(helper.make_node("Sum", [f"{name}.term" for name in probes], ["probed"]))
    fetch = [f"Gradient___{name}" for name in variables]
    return taut.Trainer(model.SerializeToString(), "probed", taut.SGD(lr=0), fetch=fetch)


def assert_slopes(step, inputs, variables, rng):
    """Compares each gradient with the slope along a random direction, in f64. Returns them."""
    exact = step(inputs)
    for name in variables:
        x, gradient = inputs[name], exact[f"Gradient___{name}"]
        assert gradient.shape == x.shape
        direction, h = rng.standard_normal(x.shape), 1e-6
        ahead, behind = (step({**inputs, name: x + s * direction})["loss"] for s in (h, -h))
        slope = (ahead - behind) / (2 * h)
        np.testing.assert_allclose(np.sum(gradient * direction), slope, 1e-6, 1e-6, err_msg=name)
    return exact
