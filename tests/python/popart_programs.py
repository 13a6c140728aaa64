"""Short ways to run what a PopART Builder has made."""

from pathlib import Path

import numpy as np

import taut.popart as popart

GRADIENT = popart.reservedGradientPrefix()
PAGE = Path(__file__).parents[2] / "docs/popart.md"


def options(accumulation=1, replicas=1, **more):
    result = popart.SessionOptions()
    result.enableGradientAccumulation, result.accumulationFactor = accumulation > 1, accumulation
    result.enableReplicatedGraphs, result.replicatedGraphCount = replicas > 1, replicas
    for name, value in more.items():
        setattr(result, name, value)
    return result


def session_for(model, anchors, loss=None, optimizer=None, batches=1, **settings):
    """It trains if there is a loss."""
    if isinstance(model, popart.Builder):
        model = model.getModelProto()
    flow, device = popart.DataFlow(batches, anchors), popart.DeviceManager().createCpuDevice()
    if loss is None:
        return popart.InferenceSession(model, flow, device, userOptions=options(**settings))
    optimizer = optimizer or popart.ConstSGD(0.1)
    return popart.TrainingSession(
        model, flow, loss, optimizer, device, userOptions=options(**settings)
    )


def run(session, inputs):
    anchors = session.initAnchorArrays()
    session.run(popart.PyStepIO(inputs, anchors))
    return anchors


def weight(session, name):
    info = session.getInfo(name)
    array = np.empty(info.shape(), info.data_type_lcase())
    session.weightsToHost()
    session.readWeights(popart.PyWeightsIO({name: array}))
    return array


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def regression(w):
    """The loss is sum((x w)^2) / 2, for an x of two rows. Its tensors are "x", "w" and "y:0"."""
    builder = popart.Builder()
    x = builder.addInputTensor(w.dtype, [2, len(w)], "x")
    y = builder.aiOnnx.matmul([x, builder.addInitializedInputTensor(w, "w")], "y")
    squares = builder.aiOnnx.mul([y, y])
    return builder, builder.aiGraphcore.l1loss([squares], 0.5, popart.ReductionType.Sum)


def close(actual, expected, tolerance=1e-5):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
