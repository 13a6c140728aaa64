"""Data flow, I/O and the options of PopART's sessions."""

import dataclasses

import numpy as np
import onnx
import pytest

import taut
import taut.popart as popart
from popart_programs import GRADIENT, PAGE, close, normal, regression, run, session_for, weight
from taut.popart import AnchorReturnType, RecomputationType, ReductionType
from taut.popart._hardware import HARDWARE_OPTIONS
from taut.popart._options import REFUSED_OPTIONS


def doubler(shape=(1, 2), dtype="FLOAT"):
    builder = popart.Builder()
    x = builder.addInputTensor(dtype, shape, "x")
    return builder, builder.aiOnnx.add([x, x])


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize(
    ("art", "sizes", "shape", "pick"),
    [
        (("All",), (4, 3, 2), (4, 3, 2), lambda y: y),
        (("all",), (1, 3, 1), (3,), lambda y: y),
        (("All",), (1, 1, 1), (), lambda y: y),
        (("Final",), (4, 3, 2), (2,), lambda y: y[-1, -1]),
        (("FINAL",), (4, 3, 1), (), lambda y: y[-1, -1]),
        (("EveryN", 2), (4, 3, 2), (2, 3, 2), lambda y: y[1::2]),
        (("EveryN", 4), (4, 1, 2), (2,), lambda y: y[3]),
        (("Sum",), (4, 3, 2), (2,), lambda y: y.sum((0, 1))),
    ],
)
def test_anchors(art, sizes, shape, pick, trains):
    builder, y = doubler()
    loss = builder.aiGraphcore.identityloss([y]) if trains else None
    settings = dict(zip(("batches", "accumulation", "replicas"), sizes, strict=True))
    x = normal(*sizes, 1, 2)
    anchors = run(session_for(builder, {y: AnchorReturnType(*art)}, loss, **settings), {"x": x})
    close(anchors[y], pick(2 * x).reshape(*shape, 1, 2))


def test_inputs_of_any_shape_accumulate_and_any_tensor_is_anchored():
    builder = popart.Builder()
    shapes = {"scalar": (), "row": (3,), "column": (2, 1)}
    ids = [builder.addInputTensor("FLOAT", shape, name) for name, shape in shapes.items()]
    fixed = builder.aiOnnx.constant(np.int32([4, 5]))
    aside = builder.aiOnnx.exp(ids[:1])
    loss = builder.aiGraphcore.identityloss([builder.aiOnnx.sum(ids)], ReductionType.Sum)
    anchors = [*ids, fixed, *(GRADIENT + name for name in (*ids, aside))]
    inputs = {name: normal(4, *shape) for name, shape in shapes.items()}
    results = run(session_for(builder, anchors, loss, accumulation=4), inputs)
    for name, x in inputs.items():
        close(results[name], x)
        close(results[GRADIENT + name], np.full_like(x, 6 / x[0].size))
    close(results[fixed], [[4, 5]] * 4)
    close(results[GRADIENT + aside], np.zeros(4))


def test_what_no_anchor_needs_takes_no_input():
    builder, y = doubler()
    builder.addOutputTensor(builder.aiGraphcore.nllloss([y, builder.addInputTensor("INT32", [1])]))
    close(run(session_for(builder, [y]), {"x": np.float32([1, 2])})[y], [[2, 4]])


def test_step_io_reads_its_arrays_at_each_run_and_takes_int64_for_int32():
    builder, y = doubler([1], "INT32")
    session, x = session_for(builder, [y]), np.array([1], np.int64)
    anchors = session.initAnchorArrays()
    io = popart.PyStepIO({"x": x}, anchors)
    session.run(io)
    x[0] = 4
    session.run(io)
    assert anchors[y].tolist() == [8]


def test_without_asserts_a_run_goes_on_where_the_last_one_stopped():
    builder, y = doubler([])
    session, out = session_for(builder, [y], batches=2), np.zeros(4, np.float32)
    io = popart.PyStepIO({"x": np.array([1.0, 2, 3])}, {y: out})
    io.enableRuntimeAsserts(False)
    session.run(io)
    session.run(io)
    assert out.tolist() == [2, 4, 6, 2]


def test_callbacks_work_per_micro_batch():
    builder, y = doubler([])
    anchors = {y: AnchorReturnType("All"), "x": AnchorReturnType("Sum")}
    buffer, out, received = np.zeros((), np.float32), np.zeros((), np.float32), []
    io = popart.PyStepIOCallback(
        lambda name, prefetch: buffer,
        lambda name: np.add(buffer, 1, out=buffer),
        lambda name: out,
        lambda name: received.append((name, float(out))),
    )
    session_for(builder, anchors, batches=2, replicas=2).run(io)
    assert received == [(y, 0), (y, 2), (y, 4), (y, 6), ("x", 2), ("x", 4)]


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        ({}, {}, 'the inputs of the PyStepIO lack "x"'),
        ({"x": normal(1, 2)}, {}, r'"x" must have 6 elements, as the shape \[3, 1, 2\] has'),
        ({"x": np.zeros(6)}, {}, '"x" must hold float32, but holds float64'),
        ({"x": normal(6)}, {}, 'the outputs of the PyStepIO lack "Add:0"'),
        ({"x": normal(6)}, {"Add:0": normal(12)[::2]}, "writable, contiguous"),
    ],
)
def test_bad_arrays_are_refused(inputs, outputs, message):
    builder, y = doubler()
    with pytest.raises(popart.popart_exception, match=message):
        session_for(builder, [y], batches=3).run(popart.PyStepIO(inputs, outputs))


@pytest.mark.parametrize("optimizer", [popart.ConstSGD(0.1), popart.Adam()])
def test_the_host_has_its_own_copy_of_the_weights(optimizer):
    w, x, read = normal(3, 2), normal(2, 3), np.empty((3, 2), np.float32)
    builder, loss = regression(w)
    session = session_for(builder, ["y:0"], loss, optimizer)
    run(session, {"x": x})
    session.readWeights(popart.PyWeightsIO({"w": read}))
    close(read, w)
    session.weightsFromHost()
    close(run(session, {"x": x})["y:0"], x @ w)

    trained = weight(session, "w")
    assert not np.allclose(trained, w)
    session.writeWeights(popart.PyWeightsIO({"w": 2 * w}))
    close(run(session, {"x": x})["y:0"], x @ trained)
    session.weightsFromHost()
    close(run(session, {"x": x})["y:0"], 2 * x @ w)


def test_inference_takes_new_weights_unless_they_are_constant():
    w, x = normal(3, 2), normal(2, 3)
    builder, other = regression(w)[0], regression(-w)[0].getModelProto()
    with pytest.raises(popart.popart_exception, match="constantWeights"):
        session_for(builder, ["y:0"]).resetHostWeights(other)
    session = session_for(builder, ["y:0"], constantWeights=False)
    session.resetHostWeights(other)
    close(run(session, {"x": x})["y:0"], x @ w)
    session.weightsFromHost()
    close(run(session, {"x": x})["y:0"], -x @ w)
    with pytest.raises(popart.popart_exception, match=r'"w" is FLOAT \[3, 2\], but that model'):
        session.resetHostWeights(regression(w.T)[0].getModelProto())


def test_float16_weights_train():
    w, x = normal(3, 2, dtype=np.float16), normal(2, 2, 3, dtype=np.float16)
    builder, loss = regression(w)
    session = session_for(builder, ["w", GRADIENT + "w"], loss, popart.Adam(), accumulation=2)
    anchors = run(session, {"x": x})
    gradients = x.mT.astype(float) @ x @ w
    close(anchors[GRADIENT + "w"], gradients, 1e-3)
    close(anchors["w"], [w, w - 0.1 * np.sign(gradients.sum(0))], 1e-3)
    np.testing.assert_array_equal(weight(session, "w"), anchors["w"][1], strict=True)


def test_input_shape_info_fixes_open_shapes():
    builder, y = doubler()
    model = onnx.load_from_string(builder.getModelProto())
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    with pytest.raises(popart.popart_exception, match="InputShapeInfo"):
        session_for(model.SerializeToString(), [y])
    shapes = popart.InputShapeInfo()
    shapes.add("x", popart.TensorInfo("FLOAT", [5, 2]))
    device = popart.DeviceManager().createSimDevice({})
    session = popart.InferenceSession(
        model.SerializeToString(), popart.DataFlow(1, [y]), device, shapes
    )
    close(run(session, {"x": normal(5, 2)})[y], 2 * normal(5, 2))


def dropout_session(**settings):
    builder = popart.Builder()
    w = builder.addInitializedInputTensor(np.ones(200, np.float32), "w")
    (y,) = builder.aiOnnx.dropout([w], 1, 0.5, "y")
    loss = builder.aiGraphcore.identityloss([y], ReductionType.Sum)
    optimizer = popart.SGD({"defaultLearningRate": (0.001, True), "defaultMomentum": (0.5, True)})
    return builder, session_for(builder, [y, GRADIENT + w], loss, optimizer, **settings)


def test_dropout_drops_in_training_with_a_mask_for_each_micro_batch():
    recomputes = {"autoRecomputation": RecomputationType.RecomputeAll}
    builder, session = dropout_session(batches=2, accumulation=2, replicas=2, **recomputes)
    anchors = run(session, {})
    masks = anchors["y:0"] != 0
    assert len({mask.tobytes() for mask in masks.reshape(8, 200)}) == 8
    close(anchors[GRADIENT + "w"], 2.0 * masks)
    close(run(session_for(builder, ["y:0"]), {})["y:0"], np.ones(200))


def test_seeds_and_states_repeat_random_numbers_and_keep_the_training():
    _, session = dropout_session()
    seen = []

    def draw():
        seen.append(run(session, {})[GRADIENT + "w"])
        return seen[-1].tobytes()

    session.setRandomSeed(7)
    first, state, second = draw(), session.getRNGState(), draw()
    session.setRandomSeed(7)
    assert draw() == first != second
    session.setRNGState(state)
    assert draw() == second
    session.setRandomSeed(8)
    assert draw() not in (first, second)
    w, velocity = 1, 0
    for gradient in seen:
        velocity = 0.5 * velocity + gradient
        w -= 0.001 * velocity
    close(weight(session, "w"), w)


def test_random_numbers_in_inference_follow_the_seed_and_go_on_after_new_weights():
    builder = popart.Builder()
    w = builder.addInitializedInputTensor(np.float32(0))
    y = builder.aiOnnx.add([builder.aiOnnx.randomuniform([4]), w])
    session = session_for(builder, [y], replicas=2, constantWeights=False)
    session.setRandomSeed(3)
    first = run(session, {})[y]
    session.writeWeights(popart.PyWeightsIO({w: np.float32(0)}))
    session.weightsFromHost()
    assert len({*first.ravel(), *run(session, {})[y].ravel()}) == 16
    session.setRandomSeed(3)
    np.testing.assert_array_equal(run(session, {})[y], first)


def test_each_replica_has_its_own_running_statistics():
    builder, x = popart.Builder(), normal(3, 2, 5, 1)
    ids = [builder.addInitializedInputTensor(np.float32([each])) for each in (1, 0, 0, 1)]
    data = builder.addInputTensor("FLOAT", [5, 1])
    y = builder.aiOnnx.batchnormalization([data, *ids], 5, momentum=0.75)[0]
    loss = builder.aiGraphcore.identityloss([y])
    mean = {"accumulationAndReplicationReductionType": ReductionType.Mean}
    anchors = [y, ids[2], GRADIENT + ids[1]]
    session = session_for(builder, anchors, loss, accumulation=3, replicas=2, **mean)
    results = run(session, {data: x})

    deviation = x - x.mean(2, keepdims=True)
    close(results[y], deviation / np.sqrt(x.var(2, keepdims=True) + 1e-5))
    running = np.zeros((2, 1))
    for i, micro_batch in enumerate(x):
        running = 0.75 * running + 0.25 * micro_batch.mean(1)
        close(results[ids[2]][i], running)
    close(weight(session, ids[2]), running[0])
    close(results[GRADIENT + ids[1]], np.ones((3, 2, 1)))
    close(weight(session, ids[1]), [-0.1])
    close(run(session_for(builder, [y]), {data: x[0, 0]})[y], x[0, 0] / np.sqrt(1 + 1e-5))


def test_collectives():
    builder, x = popart.Builder(), normal(2, 4, 3)
    data, ops, kinds = (
        builder.addInputTensor("FLOAT", [3]),
        builder.aiGraphcore,
        popart.CommGroupType,
    )
    total, scattered = ops.replicatedallreduce([data]), ops.replicatedreducescatter([data])
    operators = popart.CollectiveOperator
    near = ops.replicatedallreduce([data], operators.Mean, popart.CommGroup(kinds.Consecutive, 2))
    far = ops.replicatedallreduce([data], operators.Max, popart.CommGroup(kinds.Orthogonal, 2))
    loss = ops.identityloss([builder.aiOnnx.mul([total, data])], ReductionType.Sum)
    names = [total, scattered, near, far]
    for trained, more in ((None, []), (loss, [GRADIENT + data])):
        session = session_for(builder, names + more, trained, accumulation=2, replicas=4)
        anchors = run(session, {data: x})
        close(anchors[total], x.sum(1, keepdims=True).repeat(4, 1))
        close(anchors[scattered], np.pad(x.sum(1), [(0, 0), (0, 1)])[..., None])
        close(anchors[near], (x + x[:, [1, 0, 3, 2]]) / 2)
        close(anchors[far], np.maximum(x, x[:, [2, 3, 0, 1]]))
    close(anchors[GRADIENT + data], 2 * anchors[total])


def layers(marks=False):
    """Two stages of three layers."""
    builder = popart.Builder()
    x = builder.addInputTensor("FLOAT", [512, 64], "x")
    for i in range(6):
        with builder.virtualGraph(i // 3), builder.pipelineStage(i // 3):
            w = builder.addInitializedInputTensor(normal(64, 64, seed=i) / 8, f"w{i}")
            x = builder.aiOnnx.tanh([builder.aiOnnx.matmul([x, w])])
            if marks and i == 2:
                (x,) = builder.checkpointOutput([x])
            elif marks:
                builder.recomputeOutputInBackwardPass(x)
    return builder, builder.aiGraphcore.l1loss([x], 1)


def train_layers(marks=False, **settings):
    """The first weight after two batches, and the plan that they ran by."""
    builder, loss = layers(marks)
    optimizer = popart.SGD({"defaultMomentum": (0.9, True)})
    session = session_for(builder, [loss], loss, optimizer, batches=2, accumulation=2, **settings)
    run(session, {"x": normal(2, 2, 512, 64)})
    plan = session._engine._compiled().plan({"x": (2, 1, 512, 64), "@turn": (2,)})
    return weight(session, "w0"), plan


@pytest.fixture(scope="module")
def plain():
    return train_layers()


OFF_CHIP = popart.TensorLocationSettings(popart.TensorLocation(popart.TensorStorage.OffChip))


@pytest.mark.parametrize(
    "settings",
    [
        {"autoRecomputation": RecomputationType.Standard},
        {"autoRecomputation": RecomputationType.Pipeline, "enablePipelining": True},
        {"marks": True},
        {"batchSerializationSettings": popart.BatchSerializationSettings(4)},
        {"optimizerStateTensorLocationSettings": OFF_CHIP},
        {"weightTensorLocationSettings": OFF_CHIP, "activationTensorLocationSettings": OFF_CHIP},
    ],
)
def test_options_that_save_memory_keep_the_results(settings, plain, tmp_path):
    if OFF_CHIP in settings.values():
        settings = {**settings, "offload": tmp_path}
    w, plan = train_layers(**settings)
    close(w, plain[0], 1e-6)
    assert plan.total_bytes < plain[1].total_bytes


def test_other_options_keep_the_results(plain):
    w, _ = train_layers(
        enablePipelining=True,
        virtualGraphMode=popart.VirtualGraphMode.Manual,
        engineOptions={"debug.instrument": "true"},
        enableStochasticRounding=True,
        outlineThreshold=-1,
        aliasZeroCopy=False,
        subgraphCopyingStrategy=popart.SubgraphCopyingStrategy.OnEnterAndExit,
    )
    close(w, plain[0], 1e-6)
    assert not np.allclose(w, normal(64, 64) / 8, atol=1e-5)


def test_outlining_can_be_turned_off(plain):
    _, plan = train_layers(enableOutlining=False)
    graphs = [taut.experimental.schedule(each).graph_count() for each in (plan, plain[1])]
    assert graphs[0] < graphs[1]


def test_a_budget_is_kept():
    with pytest.raises(popart.OutOfMemoryException):
        train_layers(memory="1KiB")


def test_synthetic_data_and_the_cycle_counter():
    w = normal(3, 2)
    builder, loss = regression(w)
    for mode, moves in (("Zeros", False), ("RandomNormal", True)):
        settings = {"syntheticDataMode": popart.SyntheticDataMode[mode]}
        session = session_for(
            builder, [loss], loss, instrumentWithHardwareCycleCounter=True, **settings
        )
        with pytest.raises(popart.popart_exception, match="and a run"):
            session.getCycleCount()
        session.run(popart.PyStepIO({}, {}))
        assert np.array_equal(weight(session, "w"), w) != moves
        assert session.getCycleCount() > 0


def test_optimizer_state_can_be_left_out_of_a_file(tmp_path):
    builder, loss = regression(normal(3, 2))
    session = session_for(builder, [], loss, popart.Adam(), disableOptimizerStateTensorStreams=True)
    session.modelToHost(tmp_path / "model.onnx")
    assert [each.name for each in onnx.load(tmp_path / "model.onnx").graph.initializer] == ["w"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda b, y: popart.DataFlow(3, [y], AnchorReturnType("EveryN", 2)), "does not divide"),
        (lambda b, y: AnchorReturnType("EveryN"), "needs a return period"),
        (lambda b, y: AnchorReturnType("Some"), "not 'Some'"),
        (lambda b, y: session_for(b, ["z"]), 'the anchor "z" is neither'),
        (lambda b, y: session_for(b, [GRADIENT + "x"]), "takes a TrainingSession"),
        (lambda b, y: session_for(b, [], "z"), 'no tensor "z" for the loss'),
        (lambda b, y: session_for(b, [], "x"), r"one floating-point number, but is FLOAT \[512"),
        (lambda b, y: session_for("missing.onnx", []), 'cannot read "missing.onnx"'),
        (lambda b, y: session_for(b, [], y, accumulationFactor=2), "enableGradientAccumulation"),
        (lambda b, y: session_for(b, [], y, batches=4, enablePipelining=True), "stale weights"),
        (lambda b, y: session_for(b, [y], customCodelets=["a.cpp"]), "only on an IPU"),
        (lambda b, y: session_for(b, [y], enableDistributedReplicatedGraphs=True), "several hosts"),
        (lambda b, y: session_for(b, [y]).getSummaryReport(), "no Poplar report"),
        (lambda b, y: session_for(b, [y]).compileAndExport("a.popef"), "no executable"),
        (lambda b, y: weight(session_for(b, [y]), "x"), 'no weight "x"'),
    ],
)
def test_what_cannot_be_done_is_refused(make, message):
    with pytest.raises(popart.popart_exception, match=message):
        make(*layers())


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("mode", ["input_channels", "reducing_dim", "output_channels"])
def test_a_serialized_product_takes_more_steps_to_the_same_result(mode, dtype):
    w, x = normal(4, 6, dtype=dtype), normal(2, 4, dtype=dtype)
    builder, loss = regression(w)
    whole = session_for(builder, ["y:0"], loss)
    builder.setSerializeMatMul({"y:0"}, mode, 2)
    cut = session_for(builder, ["y:0"], loss)
    for session in (whole, cut, session_for(builder, ["y:0"])):
        close(run(session, {"x": x})["y:0"], x @ w, 10 * np.finfo(dtype).eps)
    close(weight(cut, "w"), weight(whole, "w"), 10 * np.finfo(dtype).eps)
    plans = [each._engine._compiled().plan({}) for each in (whole, cut)]
    assert plans[0].steps < plans[1].steps


def test_only_a_product_with_a_weight_is_serialized():
    builder = popart.Builder()
    x = builder.addInputTensor("FLOAT", [4, 4])
    y = builder.aiOnnx.matmul([x, x])
    builder.setSerializeMatMul({y}, "reducing_dim", 2)
    with pytest.raises(taut.UnsupportedError, match="right operand is no weight"):
        session_for(builder, [y]).prepareDevice()


def test_a_misspelt_option_is_refused():
    with pytest.raises(AttributeError, match='did you mean "enablePipelining"'):
        popart.SessionOptions().enablePipelineing = True
    with pytest.raises(TypeError, match="must be a RecomputationType"):
        popart.SessionOptions().autoRecomputation = "Standard"


def test_the_docs_list_every_option():
    fields = [each.name for each in dataclasses.fields(popart.SessionOptions)]
    page = PAGE.read_text()
    assert [x for x in (*fields, *HARDWARE_OPTIONS, *REFUSED_OPTIONS) if f"`{x}`" not in page] == []


def test_a_new_seed_keeps_updates_that_are_too_small_for_float16():
    w, x = np.ones((3, 2), np.float16), np.ones((2, 3), np.float16)
    builder, loss = regression(w)
    plain, reseeded = (session_for(builder, [], loss, popart.ConstSGD(2e-5)) for _ in range(2))
    for seed in range(10):
        reseeded.setRandomSeed(seed)
        run(plain, {"x": x})
        run(reseeded, {"x": x})
    assert (weight(plain, "w") < 1).all()
    close(weight(reseeded, "w"), weight(plain, "w"), 0)
