"""Each rule about an exporter, on a small model with that exporter's marks, and on one without."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import taut
from exported_models import exported, node, written_by
from small_models import run_onnxruntime
from text_models import f32, noise

LOSS = taut.MeanSquaredError("y", "target")
X = noise(6, 4)

pytestmark = pytest.mark.filterwarnings("error")


def trained(model, **options):
    return taut.Trainer(model, LOSS, **options).parameters


def repaired(model, tmp_path, x=X, **options):
    """The Trainer, after a check that its repairs change no prediction and leave nothing unread."""
    trainer = taut.Trainer(model, LOSS, **options)
    trainer.export(path := tmp_path / "repaired.onnx")
    expected = run_onnxruntime(model, {"x": x})["y"]
    np.testing.assert_allclose(run_onnxruntime(path, {"x": x})["y"], expected, 1e-6, 1e-6)
    graph = onnx.load(path).graph
    assert {w.name for w in graph.initializer} <= {x for each in graph.node for x in each.input}
    assert trained(path) == trained(model)
    return trainer


def glorot(inputs, outputs):
    return noise(inputs, outputs) * f32(np.sqrt(6 / (inputs + outputs)))


# Whoever wrote the file


def test_an_identity_of_a_weight_is_that_weight_unless_torchscript_wrote_it():
    builder = taut.Builder()
    w = builder.parameter("w", f32([[1]]))
    h = builder.op("MatMul", [builder.input("x", "float32", [1, 1]), w])
    y = builder.op("MatMul", [h, builder.op("Identity", [w])], name="y")
    builder.output(y, "float32", [1, 1])
    trainer = taut.Trainer(builder.build(), LOSS, taut.SGD(lr=0.1))
    trainer.step({"x": f32([[1]]), "target": f32([[0]])})
    assert trainer.parameters == ["w"]
    np.testing.assert_allclose(trainer.weights["w"], 0.6, 1e-6)

    counts = {"": 1, "tf2onnx": 1, "PaddlePaddle": 1, "pytorch": 2}
    data = builder.build().to_bytes()
    assert {name: len(trained(written_by(name, data))) for name in counts} == counts


SCALES = {
    "onnxruntime's dynamic form": [
        onnx.helper.make_node("DynamicQuantizeLinear", ["x"], ["q", "step", "zero"]),
        node("Mul", "step s", "both"),
        node("MatMulInteger", "q w zero", "sums"),
        node("Cast", "sums", "real", to=1),
        node("Mul", "real both", "h"),
    ],
    "a cast with a zero point": [
        node("Cast", "w", "real", to=1),
        node("Sub", "real z", "centred"),
        node("Mul", "s centred", "wide"),
        node("MatMul", "x wide", "h"),
    ],
    "a scale after the product": [
        node("Cast", "w", "real", to=1),
        node("MatMul", "x real", "sums"),
        node("Mul", "sums s", "h"),
    ],
}


@pytest.mark.parametrize("nodes", SCALES.values(), ids=SCALES)
def test_the_scales_of_quantised_weights_are_not_trained(nodes):
    weights = {"w": np.int8(99 * noise(4, 3)), "s": [1e-3, 2e-3, 3e-3], "z": [1.0, 2, 3]}
    nodes = [*nodes, node("Mul", "h gain", "g"), node("Add", "g bias", "y")]
    model = exported("", nodes, weights | {"gain": noise(3), "bias": noise(3)})
    with pytest.warns(UserWarning, match="quantised weights are not trained"):
        assert trained(model) == ["gain", "bias"]


def test_a_weight_that_a_mask_of_bytes_prunes_is_trained():
    nodes = [
        node("Cast", "m", "kept", to=1),
        node("Mul", "w kept", "v"),
        node("MatMul", "x v", "y"),
    ]
    assert trained(exported("", nodes, {"m": np.uint8(noise(4, 3) > 0), "w": noise(4, 3)})) == ["w"]


@pytest.mark.parametrize("producer", ["", "pytorch"])
@pytest.mark.parametrize(
    ("ops", "shift", "scale", "is_fitted"),
    [
        ("Sub Div", "a", "b", True),
        ("Sub Mul", "onnx::Sub_1", "onnx::Mul_2", True),
        ("Sub Mul", "pixel_mean", "factor", True),
        ("Sub Mul", "loc", "scale", False),
        ("Sub Mul", "mean_net.centers", "mean_net.gamma", False),
        ("Mul Add", "min_", "scale_", True),
        ("Mul Add", "a", "b", False),
    ],
)
def test_a_scaler_of_the_input_is_not_trained(ops, shift, scale, is_fitted, producer):
    first, second = ops.split()
    a, b = (shift, scale) if first == "Sub" else (scale, shift)
    nodes = [node(first, f"x {a}", "c"), node(second, f"c {b}", "h"), node("MatMul", "h w", "y")]
    weights = {shift: noise(4), scale: noise(1, 4) + 2, "w": noise(4, 2)}
    assert trained(exported(producer, nodes, weights)) == (["w"] if is_fitted else list(weights))
    assert trained(exported("taut", nodes, weights)) == list(weights)


@pytest.mark.parametrize(
    ("scale", "shift", "is_fitted"),
    [("y_std", "y_mean", True), ("y_range", "y_min", True), ("scale", "bias_mean", False)],
)
def test_a_scaler_of_the_output_is_not_trained(scale, shift, is_fitted):
    nodes = [node("MatMul", "x w", "a"), node("Add", "a mean_head.bias", "b")]
    nodes += [node("Mul", f"b {scale}", "c"), node("Add", f"c {shift}", "y")]
    layer = {"w": noise(4, 2), "mean_head.bias": noise(2)}
    weights = layer | {scale: noise(2) + 2, shift: -noise(2)}
    assert trained(exported("pytorch", nodes, weights)) == list(layer if is_fitted else weights)


ANGLES = np.outer(np.arange(6), 100 ** -np.linspace(0, 1, 4))
TABLES = {
    "cosines": np.cos(np.tile(ANGLES, 2)),
    "sines": np.sin(np.repeat(ANGLES, 2, 1))[None],
    "both, in f16": f32(np.float16(np.hstack([np.sin(ANGLES), np.cos(ANGLES)]))),
    "a mask of ones": np.tri(6, 8),
}


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_a_fixed_table_is_not_trained_and_one_that_has_learnt_is(table):
    nodes = [node("MatMul", "x w", "h"), node("Mul", "h t", "y")]
    assert trained(exported("", nodes, {"w": noise(4, 8), "t": table})) == ["w"]
    learnt = table + 0.02 * noise(6, 8)
    assert trained(exported("", nodes, {"w": noise(4, 8), "t": learnt})) == ["w", "t"]


def test_sines_are_trained_as_a_stated_parameter_or_as_the_kernel_of_a_layer():
    nodes, table = [node("Add", "x pos", "y", "node_1")], TABLES["cosines"]
    assert trained(exported("pytorch", nodes, {"pos": table}, (6, 8), ["pos"])) == ["pos"]
    for name, expected in {"bank.weight": ["b", "bank.weight"], "stft.basis": ["b"]}.items():
        nodes = [node("Conv", f"x {name} b", "y")]
        weights = {"b": noise(8), name: table.T[:, None]}
        assert trained(exported("pytorch", nodes, weights, (2, 1, 9))) == expected


def test_a_model_in_bf16_exports_to_a_file_that_onnxruntime_runs(tmp_path):
    bf16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
    nodes = [
        node("MatMul", "x w", "h"),
        node("Cast", "h", "wide", to=1),
        node("Tanh", "wide", "bent"),
        node("Cast", "bent", "narrow", to=16),
        node("Constant", "", "two", value=numpy_helper.from_array(np.array(2, bf16))),
        node("Mul", "narrow two", "y"),
    ]
    proto = onnx.load_from_string(exported("", nodes, {"w": noise(4, 3).astype(bf16)}))
    for value in (*proto.graph.input, *proto.graph.output):
        value.type.tensor_type.elem_type = onnx.TensorProto.BFLOAT16
    trainer, x = taut.Trainer(proto.SerializeToString(), LOSS), f32(X.astype(bf16))
    trainer.step({"x": x, "target": noise(6, 3)})
    trainer.save(tmp_path / "checkpoint.onnx")
    for source in (trainer, taut.Trainer(tmp_path / "checkpoint.onnx", LOSS)):
        source.export(tmp_path / "tuned.onnx")
        y = run_onnxruntime(tmp_path / "tuned.onnx", {"x": x})["y"]
        np.testing.assert_allclose(y, 2 * np.tanh(x @ trainer.weights["w"]), 1e-5, 1e-6)


# TorchScript


def two_layers(first_bias, second_bias, extra=()):
    """Their folded kernels are equal."""
    nodes = [*extra, node("Identity", "onnx::MatMul_1", "onnx::MatMul_2")]
    for x, y, layer, kernel, bias in [
        ("x", "h", "a", "onnx::MatMul_1", first_bias),
        ("h", "y", "b", "onnx::MatMul_2", second_bias),
    ]:
        nodes.append(node("MatMul", f"{x} {kernel}", f"{y}0", f"/{layer}/MatMul"))
        nodes.append(node("Add", f"{bias} {y}0", y) if bias else node("Relu", f"{y}0", y))
    weights = {"onnx::MatMul_1": noise(4, 4), "a.bias": noise(4), "other": -noise(4)}
    return exported("pytorch", nodes, weights)


def test_the_biases_show_whether_equal_kernels_were_tied():
    def kernels(model, **options):
        return sum(name.startswith("onnx::") for name in trained(model, **options))

    assert kernels(two_layers("a.bias", "a.bias")) == 1
    assert kernels(two_layers("a.bias", "other")) == 1
    assert kernels(two_layers("a.bias", "b.bias", [node("Identity", "a.bias", "b.bias")])) == 2
    unclear = two_layers("a.bias", "")
    with pytest.raises(taut.UnsupportedError, match=r"whether they were tied(.|\n)*from_torch"):
        trained(unclear)
    assert "a Trainer refuses" in taut.inspect(unclear).warnings[0]
    assert kernels(unclear, repair=False) == 1
    assert trained(unclear, freeze=["onnx::*"]) == ["a.bias"]


def test_equal_tables_are_apart_if_a_rule_made_them_and_else_one():
    def count(table):
        nodes = [node("Identity", "onnx::Mul_1", "onnx::Mul_2")]
        nodes.append(node("Mul", "x onnx::Mul_1", "h", "/a/Mul"))
        nodes.append(node("Mul", "h onnx::Mul_2", "y", "/b/Mul"))
        return len(trained(exported("pytorch", nodes, {"onnx::Mul_1": table}, (6, 4))))

    assert count(np.log(np.tile(np.arange(1.0, 5), (6, 1)))) == 2
    assert count(np.linspace(1, 2, 24).reshape(6, 4)) == 2
    assert count(noise(6, 4)) == 1


def test_globs_find_folded_weights_by_their_names_in_the_module(tmp_path):
    nodes = [
        node("Conv", "x onnx::Conv_1 onnx::Conv_2", "h", "/layer1/layer1.0/conv/Conv"),
        node("MatMul", "h onnx::MatMul_3", "y", "/fc/MatMul"),
    ]
    kernel, bias, matrix = names = ["onnx::Conv_1", "onnx::Conv_2", "onnx::MatMul_3"]
    weights = dict(zip(names, [noise(2, 2, 1), noise(2), noise(3, 2)], strict=True))
    model = exported("pytorch", nodes, weights, x=(1, 2, 3))
    assert trained(model, freeze=["layer1.0.conv.*"]) == [matrix]
    assert trained(model, train=["*.weight"]) == [kernel, matrix]
    assert trained(model, train=[bias]) == [bias]
    assert "BatchNorm was folded" in taut.inspect(model).warnings[0]

    trainer = taut.Trainer(model, LOSS, taut.SGD(lr=1), groups={"*.bias": {"lr": 0}})
    trainer.step({"x": noise(1, 2, 3), "target": noise(1, 2, 2)})
    assert [np.array_equal(trainer.weights[n], weights[n]) for n in names] == [False, True, False]


# Dynamo


def test_a_kernel_with_a_folded_norm_keeps_its_name(tmp_path):
    call = "_native_batch_norm_legit_no_training.default(%conv, %p_bn_weight, %p_bn_bias)"
    nodes = [node("Conv", "x conv.weight", "y", "node_Conv_1", call)]
    parameters = ["conv.weight", "bn.weight", "bn.bias"]
    model = exported("pytorch", nodes, {"conv.weight": noise(2, 2, 1)}, (1, 2, 3), parameters)
    assert repaired(model, tmp_path, noise(1, 2, 3)).parameters == [
        "conv.weight",
        "conv.weight_bias",
    ]
    assert trained(model, freeze=["bn.bias"]) == ["conv.weight"]


def test_convolutions_that_share_a_folded_bias_by_mistake_are_refused():
    call = "_native_batch_norm_legit_no_training.default(%conv)"
    nodes = [node("Conv", f"x {w} x_bias", f"by_{w}", f"node_{w}", call) for w in "uv"]
    nodes.append(node("Add", "by_u by_v", "y"))
    weights = {"u": noise(2, 2, 1), "v": -noise(2, 2, 1), "x_bias": noise(2)}
    with pytest.raises(taut.UnsupportedError, match='predictions are wrong: "x_bias"'):
        trained(exported("pytorch", nodes, weights, (1, 2, 3), ["u", "v"]))
    assert trained(exported("", nodes, weights, (1, 2, 3))) == ["u", "v", "x_bias"]


def test_what_was_computed_ahead_is_trained_if_parameters_went_into_it():
    nodes = [
        node("Mul", "x exp", "h", "node_1", "mul.Tensor(%x, %exp)"),
        node("Add", "h log", "g", "node_2", "add.Tensor(%h, %log)"),
        node("Mul", "g w", "y", "node_3", "mul.Tensor(%g, %p_w)"),
    ]
    weights = {"exp": noise(4), "log": -noise(4), "w": noise(1, 4)}

    def model(origin):
        folded = {"exp": [origin], "log": ["val_1"]}
        return exported("pytorch", nodes, weights, ("n", 4), ["w", "scale", "unused"], folded)

    assert trained(model("scale")) == ["exp", "w"]
    with pytest.raises(taut.UnsupportedError, match='would not follow them: "w"'):
        trained(model("w"))


def test_a_merged_tensor_is_split_where_one_parameter_fits_and_else_refused():
    def model(*others):
        nodes = [node("Add", "x a.bias", "h", "node_1", "add.Tensor(%x, %p_a_bias)")]
        nodes.append(node("Transpose", "a.bias", "t", "node_2"))
        nodes.append(node("Mul", "h t", "y", "node_3", "mul.Tensor(%h, %t)"))
        return exported("pytorch", nodes, {"a.bias": np.ones(4)}, parameters=["a.bias", *others])

    assert trained(model()) == ["a.bias"]
    assert trained(model("gain")) == ["a.bias", "gain"]
    with pytest.raises(taut.UnsupportedError, match=r'several tensors that were equal: "a\.bias"'):
        trained(model("gain", "shift"))


def test_dropout_that_an_attention_node_cannot_hold_is_refused():
    def model(rate):
        call = f"scaled_dot_product_attention.default(%p_q, %x, %x, None, {rate})"
        nodes, shape = [node("Attention", "q x x", "y", "node_1", call)], (1, 1, 3, 4)
        return exported("pytorch", nodes, {"q": noise(*shape)}, shape, ["q"], opset=23)

    assert trained(model(0.0)) == ["q"]
    with pytest.raises(taut.UnsupportedError, match="no place for the module's dropout"):
        trained(model(0.1))


def test_a_head_is_a_parameter_like_any_other_in_the_export(tmp_path):
    nodes = [node("Mul", "x w", "y", "node_1", "mul.Tensor(%x, %p_w)")]
    model = exported("pytorch", nodes, {"w": noise(4)}, parameters=["w", "fc.weight"])
    loss, path = taut.CrossEntropy("logits"), tmp_path / "tuned.onnx"
    trainer = taut.Trainer(model, loss, head=taut.LinearHead("y", 3, output="logits"), freeze=["w"])
    trainer.export(path)
    assert not taut.inspect(path).warnings
    assert taut.Trainer(path, loss).parameters == ["w", "head.weight", "head.bias"]

    stripped = onnx.load(path)
    del stripped.metadata_props[:]
    again = taut.Trainer(stripped.SerializeToString(), loss)
    assert again.parameters == ["w", "head.weight", "head.bias"]


# tf2onnx


def test_layers_that_start_out_equal_are_apart_and_a_layer_called_twice_is_one(tmp_path):
    def count(*names):
        tensors = ["x", *(f"h{i}" for i in range(1, len(names))), "y"]
        ones = f"{names[0]}/ReadVariableOp:0"
        nodes = [
            node("Mul", f"{x} {ones}", y, name)
            for x, y, name in zip(tensors[:-1], tensors[1:], names, strict=True)
        ]
        assert len(trained(exported("", nodes, {ones: np.ones(4)}))) == 1
        return len(repaired(exported("tf2onnx", nodes, {ones: np.ones(4)}), tmp_path).parameters)

    assert count("net/a/mul", "net/b/mul", "net/c/mul") == 3
    assert count("net/layer_normalization/mul", "net/layer_normalization_1/mul") == 2
    assert count("net/a/mul", "net/a/mul_1", "net/b/mul") == 2
    assert count("net/a/mul", "net/a_1/mul") == 1


def test_a_layer_that_was_never_trained_gets_its_bias_back(tmp_path):
    name = "net/dense/MatMul/ReadVariableOp:0"
    nodes = [node("MatMul", f"x {name}", "y", "net/dense/MatMul")]
    new = exported("tf2onnx", nodes, {name: glorot(4, 32)})
    assert repaired(new, tmp_path).parameters == [name, "net/dense/bias"]
    assert trained(written_by("", new)) == [name]
    assert trained(exported("tf2onnx", nodes, {name: glorot(4, 32) + 0.4 * noise(32)})) == [name]

    nodes = [node("MatMul", f"x {name}", "h", "net/dense/MatMul"), node("Relu", "h", "g")]
    nodes += [node("MatMul", "g w", "z"), node("Add", "z b", "y", "net/dense_1/BiasAdd")]
    weights = {name: glorot(4, 32), "w": glorot(32, 2), "b": noise(2)}
    assert trained(exported("tf2onnx", nodes, weights)) == list(weights)


def test_a_folded_batch_norm_keeps_its_statistics(tmp_path):
    scope, x = "net/norm/batchnorm", 1e4 * X
    nodes = [
        node("Mul", f"x {scope}/mul:0", "h", f"{scope}/mul_1"),
        node("Add", f"h {scope}/sub:0", "y", f"{scope}/add_1"),
    ]
    weights = {f"{scope}/mul:0": 1e-4 + 1e-5 * noise(4), f"{scope}/sub:0": noise(4)}
    trainer = repaired(exported("tf2onnx", nodes, weights), tmp_path, x, optimizer=taut.Adam(1e-3))
    assert trainer.parameters == ["net/norm/gamma", "net/norm/beta"]
    batch = {"x": x, "target": X + noise(4) + 0.1}
    losses = [trainer.step(batch)["loss"] for _ in range(5)]
    assert losses == sorted(losses, reverse=True)


def test_an_lstm_trains_one_bias(tmp_path):
    nodes = [node("LSTM", "x W R B", "y", "LSTM__1", hidden_size=2)]
    weights = {"W": noise(1, 8, 4), "R": noise(1, 8, 2), "B": np.pad(noise(1, 8), [(0, 0), (0, 8)])}
    model, x = exported("tf2onnx", nodes, weights, (3, 2, 4)), noise(3, 2, 4)
    batch, fetch = {"x": x, "target": noise(3, 1, 2, 2)}, ["Gradient___B"]
    both = taut.Trainer(written_by("", model), LOSS, fetch=fetch).step(batch)[fetch[0]]
    one = repaired(model, tmp_path, x, fetch=fetch).step(batch)[fetch[0]]
    np.testing.assert_allclose(one, both[:, :8], 1e-5, 1e-7)


def test_keras_scalers_and_arrays_in_the_code_are_not_trained():
    scale, shift, table = "net/rescaling/Cast:0", "net/rescaling/add:0", "net/custom/mul/y:0"
    kernel, gain = "net/dense/ReadVariableOp:0", "net/custom/mul_1/ReadVariableOp:0"
    nodes = [
        *(node("Mul", f"x {scale}", "a"), node("Add", f"a {shift}", "b")),
        node("MatMul", f"b {kernel}", "c", "net/dense/MatMul"),
        *(node("Mul", f"c {table}", "d"), node("Mul", f"d {gain}", "y")),
    ]
    weights = {scale: noise(4), shift: noise(1, 4), kernel: 3 * noise(4, 3), table: noise(3)}
    assert trained(exported("tf2onnx", nodes, weights | {gain: 1.5})) == [kernel, gain]


# skl2onnx and Paddle


def test_of_a_pipeline_only_the_estimator_is_trained():
    nodes = [
        *(node("Mul", "x Mu_Mulcst", "a"), node("MatMul", "a transform_matrix", "b")),
        *(node("MatMul", "b coefficient", "c"), node("Add", "c intercepts", "y")),
    ]
    weights = {"Mu_Mulcst": noise(4), "transform_matrix": noise(4, 3), "coefficient": noise(3, 2)}
    model = exported("skl2onnx", nodes, weights | {"intercepts": noise(1, 2)})
    assert trained(model) == ["coefficient", "intercepts"]
    assert len(trained(written_by("", model))) == 4


def test_paddle_keeps_its_weights_in_constant_nodes(tmp_path):
    values = {"linear_0.w_0": noise(4, 3), "eager_tmp_0": noise(3), "p2o.helper.0": f32([2])}
    nodes = [node("Constant", "", n, value=numpy_helper.from_array(w)) for n, w in values.items()]
    nodes += [node("MatMul", "x linear_0.w_0", "a"), node("Add", "a eager_tmp_0", "b")]
    nodes.append(node("Mul", "b p2o.helper.0", "y"))
    assert repaired(exported("PaddlePaddle", nodes, {}), tmp_path).parameters == ["linear_0.w_0"]
    assert trained(exported("PaddlePaddle", nodes[3:], values)) == ["linear_0.w_0"]
