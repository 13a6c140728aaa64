"""Whole programs in PopART's style, against NumPy and onnxruntime."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import taut
import taut.popart as popart
from popart_programs import GRADIENT, close, normal, regression, run, session_for, weight
from small_models import run_onnxruntime
from taut.popart import AnchorReturnType, ReductionType


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def test_inference():
    builder = popart.Builder()
    image = builder.addInputTensor(popart.TensorInfo("FLOAT", [2, 3, 8, 8]))
    filters = builder.addInitializedInputTensor(normal(4, 3, 3, 3))
    x = builder.aiOnnx.conv([image, filters], dilations=[1, 1], pads=[1, 1, 1, 1], strides=[1, 1])
    (x,) = builder.aiOnnx.maxpool([builder.aiOnnx.relu([x])], 1, [2, 2], strides=[2, 2])
    x = builder.reshape_const(builder.aiOnnx, [x], [2, -1])
    x = builder.aiOnnx.gemm(
        [x, *(builder.addInitializedInputTensor(w) for w in (normal(64, 5) / 20, normal(5)))]
    )
    out = builder.aiOnnx.softmax([x])
    builder.addOutputTensor(out)
    proto = builder.getModelProto()

    with popart.DeviceManager().createIpuModelDevice({"numIPUs": 1}) as device:
        flow = popart.DataFlow(3, {out: AnchorReturnType("ALL")})
        session = popart.InferenceSession(fnModel=proto, dataFlow=flow, deviceInfo=device)
        session.prepareDevice()
        anchors, images = session.initAnchorArrays(), normal(3, 2, 3, 8, 8)
        session.run(popart.PyStepIO({image: images}, anchors))

    onnx.checker.check_model(proto, full_check=True)
    close(anchors[out], [run_onnxruntime(proto, {image: each})[out] for each in images])


def test_training_with_gradient_anchors():
    w, b, xs, labels = normal(4, 3), normal(3), normal(2, 5, 4), np.int32([[0, 1, 2, 1, 0]] * 2)
    builder = popart.Builder()
    x, y = builder.addInputTensor("FLOAT", [5, 4]), builder.addInputTensor("INT32", [5])
    ids = [builder.addInitializedInputTensor(each) for each in (w, b)]
    logits = builder.aiOnnx.gemm([x, *ids])
    probs = builder.aiOnnx.softmax([logits])
    loss = builder.aiGraphcore.nllloss([probs, y])
    builder.addOutputTensor(probs)
    watched = [x, *ids, logits, probs, loss]
    session = popart.TrainingSession(
        fnModel=builder.getModelProto(),
        dataFlow=popart.DataFlow(2, [loss, ids[0], *(GRADIENT + each for each in watched)]),
        loss=loss,
        optimizer=popart.ConstSGD(0.5, loss_scaling=8),
        patterns=popart.Patterns(popart.PatternsLevel.All).enableRuntimeAsserts(False),
        deviceInfo=popart.DeviceManager().acquireAvailableDevice(1),
    )
    session.prepareDevice()
    session.weightsFromHost()
    anchors = run(session, {x: xs, y: labels})

    for i, batch in enumerate(xs):
        p, hot = softmax(batch @ w + b), np.eye(3)[labels[i]]
        d = (p - hot) / 5
        close(anchors[loss][i], -np.log(p[hot == 1]).mean())
        gradients = [d @ w.T, batch.T @ d, d.sum(0), d, -hot / p / 5, 1]
        for name, gradient in zip(watched, gradients, strict=True):
            close(anchors[GRADIENT + name][i], 8 * gradient)
        w, b = w - 0.5 * gradients[1], b - 0.5 * gradients[2]
        close(anchors[ids[0]][i], w)
    close(weight(session, ids[1]), b)


@pytest.mark.parametrize(("accumulation", "replicas"), [(3, 1), (1, 2), (3, 2)])
@pytest.mark.parametrize("how", ["Sum", "Post", "Running"])
def test_accumulation_and_replicas(accumulation, replicas, how):
    w, xs = normal(3, 2), normal(2, accumulation, replicas, 2, 3)
    builder, loss = regression(w)
    settings = {"accumulation": accumulation, "replicas": replicas}
    if how != "Sum":
        settings["accumulationAndReplicationReductionType"] = ReductionType.Mean
        strategy = popart.MeanReductionStrategy[how]
        settings["meanAccumulationAndReplicationReductionStrategy"] = strategy
    names = [loss, GRADIENT + "w", GRADIENT + "x"]
    session = session_for(builder, names, loss, popart.ConstSGD(0.05), batches=2, **settings)
    anchors = run(session, {"x": xs})

    for i, x in enumerate(xs):
        y = x @ w
        for name, each in zip(names, [(y * y).sum((2, 3)) / 2, x.mT @ y, y @ w.T], strict=True):
            close(anchors[name][i], each.squeeze())
        w = w - 0.05 * (np.sum if how == "Sum" else np.mean)(x.mT @ y, (0, 1))
    close(weight(session, "w"), w)


def test_a_mean_weighs_micro_batches_alike_whatever_they_ignore():
    builder = popart.Builder()
    scores = builder.addInitializedInputTensor(np.zeros((2, 2), np.float32))
    labels = builder.addInputTensor("INT32", [2])
    loss = builder.aiGraphcore.nllloss([scores, labels], ignoreIndex=9, inputIsLogProbability=True)
    mean = {"accumulationAndReplicationReductionType": ReductionType.Mean}
    session = session_for(builder, [], loss, popart.ConstSGD(1), accumulation=2, **mean)
    run(session, {labels: np.int32([[0, 0], [1, 9]])})
    close(weight(session, scores), [[0.25, 0.5], [0.25, 0]])


def test_a_subgraph_call():
    w, value = normal(3, 3), normal(2, 3)
    builder = popart.Builder()
    x, shared = builder.addInputTensor("FLOAT", [2, 3]), builder.addInitializedInputTensor(w)
    layer = builder.createSubgraphBuilder()
    layer.setGraphName("layer")
    layer.addInputTensorFromParentGraph(shared)
    layer.addOutputTensor(
        layer.aiOnnx.tanh([layer.aiOnnx.matmul([layer.addUntypedInputTensor(), shared])])
    )
    (hidden,) = builder.aiGraphcore.call([x], 1, layer)
    (out,) = builder.aiGraphcore.call([hidden], 1, layer)
    loss = builder.aiGraphcore.identityloss([out], ReductionType.Sum)
    assert builder.getTensorShape(out) == [2, 3]

    session = session_for(builder, [out, GRADIENT + x, GRADIENT + shared], loss, accumulation=2)
    anchors = run(session, {x: np.stack([0 * value, value])})

    h = np.tanh(value @ w)
    second = 1 - np.tanh(h @ w) ** 2
    first = second @ w.T * (1 - h * h)
    close(anchors[out][1], np.tanh(h @ w))
    close(anchors[GRADIENT + x][1], first @ w.T)
    close(anchors[GRADIENT + shared], [0 * w, h.T @ second + value.T @ first])


def test_a_loop_and_a_branch():
    builder = popart.Builder()
    x, flag = builder.addInputTensor("FLOAT", [2]), builder.addInputTensor("BOOL", [])
    body = builder.createSubgraphBuilder()
    body.addInputTensor("INT64", [])
    body.addOutputTensor(body.addInputTensor("BOOL", []))
    body.addOutputTensor(body.aiOnnx.mul([body.addUntypedInputTensor(), x]))
    limits = [builder.aiOnnx.constant(np.array(each)) for each in (2, True)]
    (cube,) = builder.aiOnnx.loop([*limits, x], 1, body)
    branches = [builder.createSubgraphBuilder() for _ in range(2)]
    for branch, source in zip(branches, (x, cube), strict=True):
        branch.addOutputTensor(branch.aiOnnx.neg([source]))
    (y,) = builder.aiOnnx.logical_if([flag], 1, *branches)
    loss = builder.aiGraphcore.identityloss([y], ReductionType.Sum)
    session = session_for(builder, [y, GRADIENT + x], loss, replicas=2)
    anchors = run(session, {x: np.float32([[2, 3], [2, 3]]), flag: np.array([True, False])})
    close(anchors[y], [[-8, -27], [-2, -3]])
    close(anchors[GRADIENT + x], [[-12, -27], [-1, -1]])


@pytest.mark.parametrize("slices", [1, 3])
def test_tied_weights(slices):
    table, tokens, labels = normal(6, 4), np.uint32([[1, 5, 1], [0, 2, 2]]), np.uint32([2, 0, 4])
    builder = popart.Builder()
    ids, embedding = builder.addInputTensor("UINT32", [3]), builder.addInitializedInputTensor(table)
    hidden = builder.aiOnnx.gather([embedding, ids])
    logits = builder.aiOnnx.matmul([hidden, builder.aiOnnx.transpose([embedding])])
    builder.setSerializeMatMul({logits}, "output_channels", slices)
    truth = builder.aiOnnx.constant(labels)
    loss = builder.aiGraphcore.nllloss([builder.aiOnnx.softmax([logits]), truth], ReductionType.Sum)
    session = session_for(builder, [loss], loss, accumulation=2)
    run(session, {ids: tokens})

    gradient = np.zeros_like(table)
    for row in tokens:
        d = softmax(table[row] @ table.T) - np.eye(6)[labels]
        gradient += d.T @ table[row]
        np.add.at(gradient, row, d @ table)
    close(weight(session, embedding), table - 0.1 * gradient)


def test_equal_weights_are_not_tied_and_scalars_are_trained():
    builder = popart.Builder()
    ids = [
        builder.addInitializedInputTensor(w) for w in (normal(8, 8), normal(8, 8), np.float32(2))
    ]
    y = builder.aiOnnx.mul([builder.aiOnnx.matmul(ids[:2]), ids[2]])
    loss = builder.aiGraphcore.identityloss([y], ReductionType.Sum)
    session = session_for(builder, [], loss)
    run(session, {})
    w, ones = normal(8, 8), np.ones((8, 8))
    expected = [w - 0.2 * ones @ w.T, w - 0.2 * w.T @ ones, 2 - 0.1 * np.sum(w @ w)]
    for name, value in zip(ids, expected, strict=True):
        close(weight(session, name), value)


def test_ctc():
    """Two frames of [0.6, 0.4] give the label [1] by three paths, with 0.64 in all."""
    builder = popart.Builder()
    logits = builder.addInitializedInputTensor(np.log(np.float32([[[0.6, 0.4]]] * 2)))
    log_probs = builder.aiOnnx.logsoftmax([logits], axis=2)
    given = [np.uint32([[1]]), np.uint32([2]), np.uint32([1])]
    ids = [builder.addInputTensor(popart.TensorInfo(each)) for each in given]
    loss = builder.aiGraphcore.ctcloss([log_probs, *ids], ReductionType.Sum, 0)
    decoded = builder.aiGraphcore.ctcbeamsearchdecoder([log_probs, ids[1]], 0, 2, 2)
    session = session_for(builder, [loss, GRADIENT + logits, *decoded], loss, popart.ConstSGD(1))
    inputs = dict(zip(ids, given, strict=True))

    anchors = run(session, inputs)
    close(anchors[loss], -np.log(0.64))
    close(anchors[GRADIENT + logits], [[[0.225, -0.225]]] * 2)
    close(anchors[decoded[0]], np.log([[0.64, 0.36]]))
    assert anchors[decoded[1]].tolist() == [[1, 0]]
    assert anchors[decoded[2]][0, 0, 0] == 1
    close(
        run(session, inputs)[loss],
        -np.log(1 - softmax(np.log([0.6, 0.4]) - np.array([0.225, -0.225]))[0] ** 2),
    )


MOMENTUM = {"defaultMomentum": (0.9, True), "defaultWeightDecay": (0.1, True)}


@pytest.mark.parametrize(
    ("optimizer", "state"),
    [
        (popart.ConstSGD(0.1), []),
        (popart.SGD(MOMENTUM), ["Accl___w"]),
        (popart.Adam(), ["Accl1___w", "Accl2___w", "Step___w"]),
        (
            popart.Adam({"lossScaling": (16, False)}, scaled_optimizer_state=True),
            ["Accl1___w", "Accl2___w", "Step___w", "PreviousLossScaling_FLOAT"],
        ),
        (popart.Adaptive(MOMENTUM, rmsprop_tf_variant=True), ["Accl1___w", "Accl3___w"]),
    ],
)
@pytest.mark.parametrize("steps_before", [0, 2])
def test_resuming(optimizer, state, steps_before, tmp_path):
    builder, loss = regression(normal(3, 2))
    batches, path = [{"x": x} for x in normal(4, 2, 3)], tmp_path / "checkpoint.onnx"
    whole, first = (session_for(builder, [], loss, optimizer) for _ in range(2))
    for batch in batches:
        run(whole, batch)
    for batch in batches[:steps_before]:
        run(first, batch)
    first.modelToHost(path)
    assert [each.name for each in onnx.load(path).graph.initializer] == ["w", *state]

    reopened = session_for(path, [], loss, optimizer)
    reset = session_for(builder, [], loss, optimizer)
    run(reset, batches[3])
    reset.resetHostWeights(path)
    reset.weightsFromHost()
    for session in (reopened, reset):
        for batch in batches[steps_before:]:
            run(session, batch)
        for name in ["w", *state]:
            np.testing.assert_array_equal(weight(session, name), weight(whole, name))


def test_checkpoints_pass_between_the_two_interfaces(tmp_path):
    builder, loss = regression(normal(3, 2))
    batch, path = {"x": normal(2, 3)}, tmp_path / "checkpoint.onnx"
    adam = taut.Adam(lr=0.1, eps=1e-6)
    whole, first = (taut.Trainer(builder.getModelProto(), loss, adam) for _ in range(2))
    whole.steps([batch] * 3)
    first.step(batch)
    first.save(path)
    second = session_for(path, [], loss, popart.Adam())
    run(second, batch)
    second.modelToHost(path)
    third = taut.Trainer(path, loss, adam)
    third.step(batch)
    close(third.weights["w"], whole.weights["w"], 1e-6)


def test_external_data(tmp_path):
    w, x = normal(30, 20), normal(2, 30)
    builder, loss = regression(w)
    builder.saveInitializersExternally(["w"], tmp_path / "weights.bin")
    assert len(builder.getModelProto()) < w.nbytes
    session = session_for(builder, [], loss)
    run(session, {"x": x})
    session.modelToHost(tmp_path / "trained.onnx")
    assert (tmp_path / "trained.onnx").stat().st_size < w.nbytes
    close(weight(session_for(tmp_path / "trained.onnx", []), "w"), w - 0.1 * x.T @ x @ w)

    builder.saveModelProto(tmp_path / "model.onnx")
    onnx.checker.check_model(tmp_path / "model.onnx")
    assert [x.name for x in taut.inspect(tmp_path / "model.onnx").initializers] == ["w"]

    (tmp_path / "inner").mkdir()
    builder.saveModelProto(tmp_path / "inner/model.onnx")
    with pytest.raises(taut.ModelError, match="outside the folder"):
        session_for(tmp_path / "inner/model.onnx", [])


def test_external_data_may_be_a_link_but_must_be_whole(tmp_path):
    blobs, snapshot, w = tmp_path / "blobs", tmp_path / "snapshot", normal(30, 20)
    blobs.mkdir()
    snapshot.mkdir()
    builder, _ = regression(w)
    builder.saveInitializersExternally(["w"], blobs / "weights.bin")
    builder.saveModelProto(blobs / "model.onnx")
    for name, digest in (("model.onnx", "1f"), ("weights.bin", "2e")):
        (blobs / name).rename(blobs / digest)
        (snapshot / name).symlink_to(f"../blobs/{digest}")
    close(weight(session_for(snapshot / "model.onnx", []), "w"), w)

    (blobs / "2e").write_bytes(bytes(100))
    with pytest.raises(taut.ModelError, match='the data of "w" does not fit'):
        session_for(snapshot / "model.onnx", [])


def test_taut_itself_does_not_import_onnx():
    check = "import sys, taut; sys.exit('onnx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
