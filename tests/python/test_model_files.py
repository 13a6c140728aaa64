from pathlib import Path

import numpy as np
import onnx
import pytest

import taut
from small_models import (
    CLASSES,
    FEATURES,
    PARAMETERS,
    assert_close,
    assert_same_arrays,
    batch_norm_net,
    mlp,
    mlp_with_unknown_op,
    run_onnxruntime,
    samples,
    weights_of,
)

# Field 1000, which no version of ONNX has, holding five bytes.
UNKNOWN_FIELD = b"\xc2\x3e\x05later"


def annotated_mlp():
    model = mlp()
    model.doc_string = "a model"
    model.metadata_props.add(key="author", value="someone")
    model.graph.node[0].doc_string = "a node"
    graph = model.graph
    for message in (model, graph, graph.node[0], graph.initializer[0], graph.input[0]):
        message.MergeFromString(UNKNOWN_FIELD)
    return model


def trained(model):
    trainer = taut.Trainer(model, taut.CrossEntropy("logits"), taut.Adam(lr=0.05))
    for seed in range(3):
        trainer.step(samples(8, seed))
    return trainer


def test_a_model_is_written_back_unchanged_with_its_unknown_fields(tmp_path):
    original = annotated_mlp()
    model = taut.Model(original.SerializeToString())
    model.save(tmp_path / "copy.onnx")

    assert onnx.load(tmp_path / "copy.onnx") == original
    assert onnx.load_from_string(model.to_bytes()) == original


def test_an_export_changes_nothing_but_the_weights(tmp_path):
    original = annotated_mlp()
    trained(original.SerializeToString()).export(tmp_path / "tuned.onnx")

    exported = onnx.load(tmp_path / "tuned.onnx")
    for tensor in (*original.graph.initializer, *exported.graph.initializer):
        tensor.ClearField("raw_data")
    assert exported == original


def test_external_data_is_read_and_written(tmp_path):
    # Wide, because small tensors are kept in the model's own file.
    model = mlp(hidden=1024)
    original = weights_of(model)
    onnx.save(model, tmp_path / "mlp.onnx", save_as_external_data=True, size_threshold=0)
    (tmp_path / "out").mkdir()
    trainer = trained(tmp_path / "mlp.onnx")

    taut.Model(tmp_path / "mlp.onnx").save(tmp_path / "out/copy.onnx")
    trainer.export(tmp_path / "out/tuned.onnx")

    for name, weights in (("copy", original), ("tuned", dict(trainer.weights))):
        path = tmp_path / f"out/{name}.onnx"
        onnx.checker.check_model(path, full_check=True)
        assert_same_arrays(weights_of(onnx.load(path)), weights)
        stored = onnx.load(path, load_external_data=False).graph.initializer
        is_external = any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in stored)
        assert is_external == (name == "copy")


@pytest.mark.parametrize("model", [mlp(), batch_norm_net(training=1)], ids=["mlp", "batch-norm"])
def test_an_export_is_valid_and_evaluates_alike_in_onnxruntime(tmp_path, model):
    path = tmp_path / "tuned.onnx"
    trainer = taut.Trainer(model.SerializeToString(), taut.CrossEntropy("logits"), fetch=["logits"])
    trainer.fit(samples(64), progress=False)
    trainer.export(path)
    batch = samples(5, seed=2)

    onnx.checker.check_model(path, full_check=True)
    expected = run_onnxruntime(path, {"x": batch["x"]})["logits"]
    assert_close(taut.Predictor(path).run(batch)["logits"], expected)
    assert_close(trainer.evaluate(batch)["logits"], expected)


def test_inspect_describes_a_model():
    inspection = taut.inspect(mlp().SerializeToString())

    assert inspection.opset == 18
    assert [(i.name, i.shape) for i in inspection.inputs] == [("x", ["batch", FEATURES])]
    assert [(o.name, o.shape) for o in inspection.outputs] == [("logits", ["batch", CLASSES])]
    assert [tensor.name for tensor in inspection.initializers] == PARAMETERS
    assert inspection.ops == {"Gemm": 2, "Relu": 1}
    assert inspection.unsupported_ops == {}
    assert "TensorInfo(name='x', dtype='float32', shape=['batch', 6])" in repr(inspection)


def test_inspect_tells_parameters_from_statistics():
    inspection = taut.inspect(batch_norm_net(training=1).SerializeToString())
    roles = [tensor.role for tensor in inspection.initializers]
    assert roles == ["parameter", "parameter", "statistic", "statistic"]


def test_inspect_lists_unsupported_ops_with_their_nodes():
    inspection = taut.inspect(mlp_with_unknown_op().SerializeToString())
    assert inspection.unsupported_ops == {"Frobnicate": ["activation"]}


def test_a_built_model_is_valid_and_runs_alike_in_onnxruntime():
    rng = np.random.default_rng(0)
    builder = taut.Builder()
    x = builder.input("x", np.float32, ["batch", 2, 6, 6])
    kernel = builder.parameter("kernel", rng.standard_normal((4, 2, 3, 3), dtype=np.float32))
    x = builder.op("Conv", [x, kernel], pads=[1, 1, 1, 1], strides=(2, 2))
    x = builder.op("Gelu", [builder.op("LeakyRelu", [x], alpha=0.5)], approximate="tanh")
    x = builder.op("Clip", [x, "", builder.constant(2.0)])
    x = builder.op("Add", [x, builder.op("Constant", [], value=np.ones(3, np.float32))])
    x = builder.op("Mul", [x, builder.op("Constant", [], value_floats=[1, 0.5, 2])])
    left, right = builder.multi_op("Split", [x], ["", "right"], axis=1, num_outputs=2)
    flat = builder.op("Reshape", [left, builder.constant([-1, 18])], name="flat")
    builder.output(flat, "float32", ["batch", 18])
    builder.output(right, "float32", ["batch", 2, 3, 3])
    model = builder.build()
    inputs = {"x": rng.standard_normal((5, 2, 6, 6), dtype=np.float32)}

    onnx.checker.check_model(model.to_bytes(), full_check=True)
    assert [output.name for output in model.outputs] == ["flat", "right"]
    outputs = taut.Predictor(model).run(inputs)
    for name, expected in run_onnxruntime(model.to_bytes(), inputs).items():
        assert_close(outputs[name], expected)


@pytest.mark.parametrize("opset", range(15, onnx.defs.onnx_opset_version() + 1))
def test_a_built_model_has_the_ir_version_of_its_opset(opset):
    model = onnx.load_from_string(taut.Builder(opset).build().to_bytes())
    assert model.ir_version == onnx.helper.find_min_ir_version_for(model.opset_import)


def test_the_builder_copies_values_and_only_parameters_are_trained():
    values = np.ones(3, np.float32)
    builder = taut.Builder()
    x = builder.op("Mul", [builder.input("x", "float32", [3]), builder.parameter("w", values)])
    builder.output(builder.op("Add", [x, builder.constant(values)], name="y"), "float32", [3])
    values[:] = 7

    model = builder.build()

    assert_close(taut.Predictor(model).run({"x": [1.0, 2.0, 3.0]})["y"], [2, 3, 4])
    assert taut.Trainer(model, taut.MeanSquaredError("y")).parameters == ["w"]


def test_the_builder_refuses_an_ambiguous_type_code():
    with pytest.raises(taut.InputError, match=r'int64.*"i8"'):
        taut.Builder().input("x", "i8", [3])


@pytest.mark.parametrize("steps", ["8.5", "1e300"])
def test_a_manifests_counts_are_whole_numbers(steps):
    model = onnx.load(Path(__file__).parents[1] / "fixtures/checkpoint-format-1.onnx")
    manifest = model.metadata_props[0]
    manifest.value = manifest.value.replace('"steps":8', f'"steps":{steps}')
    with pytest.raises(taut.ModelError, match='"steps" is not a whole number'):
        taut.inspect(model.SerializeToString())
