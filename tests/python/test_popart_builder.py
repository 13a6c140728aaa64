"""PopART's Builder."""

import inspect

import numpy as np
import onnx
import pytest

import taut
import taut.popart as popart
from popart_programs import GRADIENT, close, normal, regression, run, session_for


@pytest.mark.parametrize("version", range(6, onnx.defs.onnx_opset_version() + 1))
def test_every_opset_has_its_ops_and_trains(version):
    builder = popart.Builder()
    ops = getattr(builder, f"aiOnnxOpset{version}")
    for schema in onnx.defs.get_all_schemas():
        exists = not schema.domain and onnx.defs.has(schema.name, version)
        prefix = "logical_" if schema.name in ("And", "If", "Not", "Or", "Xor") else ""
        assert schema.domain or hasattr(ops, prefix + schema.name.lower()) == exists

    x = builder.addInputTensor("FLOAT", [2, 3])
    w = builder.addInitializedInputTensor(normal(3))
    y = ops.mul([x, w], broadcast=1) if version == 6 else ops.mul([x, w])
    loss = builder.aiGraphcore.identityloss([builder.aiOnnx.neg([y])], popart.ReductionType.Sum)
    assert onnx.load_from_string(builder.getModelProto()).opset_import[0].version == version
    session = session_for(builder, [GRADIENT + w], loss, accumulation=2)
    close(run(session, {x: normal(2, 2, 3)})[GRADIENT + w], -normal(2, 2, 3).sum(1))


@pytest.mark.parametrize(
    ("op", "parameters"),
    [
        ("averagepool", "args kernel_shape ceil_mode count_include_pad pads strides"),
        ("batchnormalization", "args num_outputs epsilon momentum"),
        ("clip", "args max min"),
        ("conv", "args dilations group kernel_shape pads strides"),
        ("logical_if", "args num_outputs else_branch then_branch"),
        ("lrn", "args size alpha beta bias"),
        ("randomnormal", "shape dtype mean scale seed"),
    ],
)
def test_arguments_are_in_poparts_order(op, parameters):
    found = inspect.signature(getattr(popart.Builder().aiOnnx, op)).parameters
    assert [name for name in found if name != "auto_pad"] == [*parameters.split(), "debugContext"]


def test_attributes_take_their_kind_from_the_schema():
    builder, values = popart.Builder(), np.float32([-3.5, 0.5, 1.5, 7])
    x = builder.addInputTensor(popart.TensorInfo(values))
    clipped = builder.aiOnnx.clip([x], 2, np.float32(-1))
    parts = builder.aiOnnx.split([builder.aiOnnx.cast([clipped], "INT32")], 2, 0, np.array([1, 3]))
    largest, _ = builder.aiOnnx.topk([x, builder.aiOnnx.constant(np.int64([1]), "k")])
    anchors = run(session_for(builder, [*parts, largest]), {x: values})
    assert [each.tolist() for each in anchors.values()] == [[-1], [0, 1, 2], [7]]
    assert builder.getTensorDtypeString(parts[0]) == "int32"


def test_a_later_split_is_told_its_number_of_outputs():
    builder = popart.Builder(opsets={"ai.onnx": 18})
    x = builder.addInputTensor("FLOAT", [5])
    given = builder.aiOnnx.split([x, builder.aiOnnx.constant(np.int64([1, 4]))], 2)
    parts = [*builder.aiOnnx.split([x], 2), *given]
    assert [builder.getTensorShape(each) for each in parts] == [[3], [2], [1], [4]]
    onnx.checker.check_model(builder.getModelProto(), full_check=True)


def test_shapes_follow_from_shape_arithmetic_and_through_sequences():
    builder = popart.Builder(opsets={"ai.onnx": 11, "ai.graphcore": 1})
    ops, x = builder.aiOnnx, builder.addInputTensor(dataType="FLOAT16", shape=[2, 3, 4])
    sizes = ops.gather([ops.shape([ops.relu([x])]), ops.constant(np.int64([2, 0, 1]))])
    y = ops.reshape([x, sizes])
    joined = ops.concatfromsequence([ops.sequenceconstruct([y, y])], 1)
    assert builder.getTensorShape(joined) == [4, 4, 3]
    assert builder.getTensorDtypeString(joined) == "float16"

    unknown = ops.relu([ops.reshape([x, builder.addInputTensor("INT64", [2], "sizes")])])
    with pytest.raises(taut.UnsupportedError, match='depends on the value of "sizes"'):
        builder.getTensorShape(unknown)


def test_ids():
    builder = popart.Builder()
    ids = [builder.addInputTensor("FLOAT", [1]) for _ in range(2)]
    ids.append(builder.addInitializedInputTensor(np.float32([1])))
    ids += [builder.aiOnnx.add(ids[:2]) for _ in range(2)]
    with builder.nameScope("outer"), builder.nameScope("inner"):
        ids.append(builder.aiOnnx.add(ids[:2], "sum"))
    assert ids == ["input", "input/1", "init_input", "Add:0", "Add:0/1", "outer/inner/sum:0"]
    assert builder.getInputTensorIds() == ids[:3]
    assert builder.getTrainableTensorIds() == ids[2:3]
    assert builder.getValueTensorIds() == ids[3:]


def test_a_builder_goes_on_from_a_model(tmp_path):
    w, x = normal(3, 2), normal(2, 3)
    regression(w)[0].saveModelProto(tmp_path / "model.onnx")
    builder = popart.Builder(str(tmp_path / "model.onnx"))
    more = builder.aiOnnx.mul(["y:0", builder.aiOnnx.constant(np.float32(3))])
    assert (more, builder.getTensorShape(more)) == ("Mul:0/1", [2, 2])
    close(run(session_for(builder, [more]), {"x": x})[more], 3 * x @ w)


def test_node_attributes():
    builder = popart.Builder()
    x = builder.addInputTensor("FLOAT", [1])
    with builder.virtualGraph(2), builder.pipelineStage(1):
        y = builder.aiOnnx.relu([x])
        assert (builder.getVirtualGraph(), builder.getPipelineStage()) == (2, 1)
    assert not builder.hasVirtualGraph()
    builder.virtualGraph(y, 3)
    assert builder.getInt64NodeAttribute("__ipu_number", {y}) == 3
    builder.addOutputTensor(y)
    assert taut.Predictor(builder.getModelProto()).run({x: np.float32([-1])})[y] == 0

    builder.addNodeAttribute("note", [0.5, 2.0], {y})
    assert builder.getFloatVectorNodeAttribute("note", {y}) == [0.5, 2]
    with pytest.raises(taut.InputError, match="is FLOATS, not STRING"):
        builder.getStringNodeAttribute("note", {y})
    with pytest.raises(taut.UnsupportedError, match='"note" is not supported'):
        session_for(builder, [y])
    builder.removeNodeAttribute("note", {y})
    assert set(builder.getAllNodeAttributeNames({y})) == {"__ipu_number", "__pipeline_stage"}


def test_a_custom_op_runs_only_if_taut_has_it():
    builder = popart.Builder()
    x = builder.addInputTensor("FLOAT", [1])
    (known,) = builder.customOp("Scale", 1, "ai.graphcore", [x], {"scale": 3.0})
    (unknown,) = builder.customOp("Cube", 1, "com.acme", [x], {})
    close(run(session_for(builder, [known]), {x: np.float32([2])})[known], [6])
    with pytest.raises(taut.UnsupportedError, match=r"com\.acme\.Cube"):
        session_for(builder, [unknown])


@pytest.mark.parametrize(
    ("add", "error", "message"),
    [
        (lambda b: b.aiOnnx.matmul(["x", "x"]), taut.ModelError, r'"x" +f32\[2,3\]'),
        (lambda b: b.aiOnnx.relu(["z"]), taut.InputError, 'Relu reads "z"'),
        (lambda b: b.aiOnnx.relu("x"), TypeError, "args must be a list"),
        (lambda b: b.aiOnnx.concat(["x"]), TypeError, "concat: missing .* 'axis'"),
        (lambda b: b.aiOnnx.transpose(["x"], "name"), TypeError, "perm must be a list"),
        (lambda b: b.aiOnnx.cast(["x"], "REAL"), taut.InputError, "no element type 'REAL'"),
        (lambda b: b.aiOnnx.round(["x"]), AttributeError, 'opset 10 of ONNX has no op "round"'),
        (lambda b: b.aiOnnxOpset11.relu(["x"]), taut.InputError, "has opset 10"),
        (lambda b: b.addOutputTensor("z"), taut.InputError, 'no tensor "z"'),
        (lambda b: b.aiGraphcore.l1loss(["x"], 1, "Sum"), TypeError, "a ReductionType"),
        (lambda b: b.aiGraphcore.copyvarupdate(["x", "x"]), taut.InputError, "initialized"),
        (
            lambda b: b.aiGraphcore.call(["x"], 1, b.createSubgraphBuilder()),
            taut.InputError,
            "has 0 and 0",
        ),
        (lambda b: popart.Builder(opsets={"ai.onnx": 5}), taut.InputError, "opsets 6 to"),
        (lambda b: popart.Builder(b"no model"), taut.ModelError, "not ONNX"),
    ],
)
def test_a_mistake_is_refused_and_adds_nothing(add, error, message):
    builder, _ = regression(normal(3, 2))
    before = builder.getModelProto()
    with pytest.raises(error, match=message):
        add(builder)
    assert builder.getModelProto() == before
