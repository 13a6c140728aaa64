"""Adapters act as W + alpha / rank * B A, which NumPy works out and onnxruntime runs."""

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy
from onnx import numpy_helper

import small_models
import taut
from command import error_of, run
from ranks import tied_gpt
from small_models import assert_same_arrays, run_onnxruntime, samples, weights_of
from text_models import assert_matches, build, f32, noise

X = {"x": noise(5, 6)}
BRANCHES = """y = If(flag) <then_branch = a () => (float[5,4] p) { p = MatMul(x, w) },
    else_branch = b () => (float[5,4] q) { n = Neg(x) q = MatMul(n, w) }>"""
# The nodes, the shape of w, the inputs, and whether w is stored as [inputs, outputs].
USES = {
    "matmul": ("y = MatMul(x, w)", (6, 4), X, True),
    "transposed": ("t = Transpose(w) y = MatMul(x, t)", (4, 6), X, False),
    "gemm": ("y = Gemm<transB=1, alpha=0.5>(x, w)", (4, 6), X, False),
    "gemm of columns": ("y = Gemm<transA=1>(x, w)", (5, 4), X, True),
    "both ways": ("h = MatMul(x, w) y = Gemm<transB=1>(h, w)", (6, 4), X, True),
    "left operand": ("y = MatMul(w, x)", (3, 5), X, False),
    "einsum": ('y = Einsum<equation="bi,oi->bo">(x, w)', (4, 6), X, False),
    "branches": (BRANCHES, (6, 4), X | {"flag": np.array(False)}, True),
    "conv": ("y = Conv(x, w)", (4, 3, 2, 2), {"x": noise(2, 3, 5, 5)}, False),
    "tied": (
        "e = Gather(w, ids) t = Transpose(w) y = MatMul(e, t)",
        (7, 4),
        {"ids": np.array([[1, 6, 1]])},
        False,
    ),
}


def single_weight_model(body, weight, inputs, y=None):
    model = onnx.load_from_string(
        build(body, inputs, {"y": f32(0) if y is None else y}, {"w": weight})
    )
    if y is None:
        model.graph.output[0].type.tensor_type.ClearField("shape")
    return model.SerializeToString()


@pytest.mark.parametrize("use", USES)
def test_an_adapter_acts_and_learns_as_the_changed_weight(use, tmp_path):
    body, shape, inputs, is_transposed = USES[use]
    w, rank, scale = noise(*shape), 2, 1.5
    y = run_onnxruntime(single_weight_model(body, w, inputs), inputs)["y"]
    batch = inputs | {"target": noise(*y.shape)}
    names = ["w.lora_A.weight", "w.lora_B.weight"]
    trainer = taut.Trainer(
        single_weight_model(body, w, inputs, y),
        taut.MeanSquaredError("y"),
        taut.SGD(0),
        lora=taut.LoRA(rank, scale * rank, ["w"]),
        fetch=["y", *(f"Gradient___{name}" for name in names)],
    )
    assert trainer.parameters == names
    assert_matches(trainer.step(batch), {"y": y})

    a = trainer.weights[names[0]]
    b = trainer.weights[names[1]] = noise(*trainer.weights[names[1]].shape)
    changed = f32(w + scale * ((b @ a).T if is_transposed else b @ a).reshape(shape))
    plain = single_weight_model(body, changed, inputs, y)
    dw = taut.Trainer(plain, taut.MeanSquaredError("y"), fetch=["Gradient___w"]).step(batch)
    dw = dw["Gradient___w"].T if is_transposed else dw["Gradient___w"].reshape(shape[0], -1)
    expected = run_onnxruntime(plain, inputs)
    gradients = {
        f"Gradient___{names[0]}": scale * b.T @ dw,
        f"Gradient___{names[1]}": scale * dw @ a.T,
    }
    assert_matches(trainer.step(batch), expected | gradients)

    trainer.save(tmp_path / "checkpoint.onnx")
    trainer.export(tmp_path / "merged.onnx")
    for name in ("checkpoint.onnx", "merged.onnx"):
        onnx.checker.check_model(tmp_path / name, full_check=True)
        assert_matches(run_onnxruntime(tmp_path / name, inputs), expected)
    merged = onnx.load(tmp_path / "merged.onnx")
    assert merged.graph.node == onnx.load_from_string(plain).graph.node
    assert list(weights_of(merged)) == ["w"]


def gpt_trainer(model=None, **options):
    own, loss, data = tied_gpt()
    return taut.Trainer(model or own, loss, taut.AdamW(3e-2), **options), data


def test_only_the_adapters_get_gradients_and_state():
    trainer, data = gpt_trainer(lora=taut.LoRA(2))
    before = dict(trainer.weights)
    losses = [trainer.step(data)["loss"] for _ in range(20)]

    assert losses[-1] < 0.9 * losses[0]
    layers = {name.removesuffix(".lora_A.weight") for name in trainer.parameters[::2]}
    assert layers == {f"l{i}_{name}" for i in range(3) for name in ("wq", "wv", "up", "down")}
    changed = {name for name, value in trainer.weights.items() if (value != before[name]).any()}
    assert changed == set(trainer.parameters)
    plan = trainer.plan(data)
    assert plan.state_bytes == 2 * sum(before[name].nbytes for name in changed)
    with pytest.raises(taut.InputError):
        taut.experimental.schedule(plan).tensors("Gradient___l0_up")


@pytest.mark.parametrize("frozen", ["f32", "bf16", "int8"])
def test_a_checkpoint_resumes_and_merges_with_or_without_the_option(frozen, tmp_path):
    lora = taut.LoRA(2, targets=["l?_wq", "l1_up"], frozen=frozen)
    trainer, data = gpt_trainer(lora=lora, fetch=["z"])
    trainer.steps([data] * 3)
    trainer.save(tmp_path / "checkpoint.onnx")
    trainer.step(data)

    for options in ({}, {"lora": lora}):
        resumed, _ = gpt_trainer(tmp_path / "checkpoint.onnx", fetch=["z"], **options)
        resumed.step(data)
        assert_same_arrays(dict(resumed.weights), dict(trainer.weights))
    resumed.export(tmp_path / "merged.onnx")
    merged = onnx.load(tmp_path / "merged.onnx")
    assert set(weights_of(merged)) == set(weights_of(onnx.load_from_string(tied_gpt()[0])))
    expected = {"z": trainer.evaluate(data)["z"]}
    assert_matches(run_onnxruntime(tmp_path / "merged.onnx", {"ids": data["ids"]}), expected)
    resumed.save(tmp_path / "later.onnx")
    assert_matches(taut.Predictor(tmp_path / "later.onnx").run(data), expected)

    afresh, _ = gpt_trainer(tmp_path / "checkpoint.onnx", resume=False)
    assert afresh.parameters == trainer.parameters
    with pytest.raises(taut.InputError, match=r"other settings for LoRA: rank 2(.|\n)*export it"):
        gpt_trainer(tmp_path / "checkpoint.onnx", lora=taut.LoRA(4))


@pytest.mark.parametrize(
    ("frozen", "share", "error"), [("bf16", 1 / 2, 2**-8), ("int8", 1 / 4, 1 / 254)]
)
@pytest.mark.parametrize("memory", [None, "1GiB"])
def test_narrow_weights_are_close_and_only_few_are_wide_at_a_time(
    frozen, share, error, memory, tmp_path
):
    depth, width = 16, 256
    random = np.random.default_rng(0)
    # Each output channel has its own size.
    sizes = random.uniform(0.001, 0.2, (depth, width, 1))
    weights = {f"w{i}": f32(sizes[i] * random.normal(size=(width, width))) for i in range(depth)}
    body = " ".join(f"t{i} = Transpose(w{i})" for i in range(depth))
    body += "".join(f" p{i} = MatMul(h{i}, t{i}) h{i + 1} = Tanh(p{i})" for i in range(depth))
    x = noise(2, width)
    model, batch = build(body, {"h0": x}, {f"h{depth}": x}, weights), {"h0": x, "target": x}

    def open_trainer(kind):
        loss = taut.MeanSquaredError(f"h{depth}")
        return taut.Trainer(model, loss, lora=taut.LoRA(1, frozen=kind), memory=memory)

    trainer = open_trainer(frozen)
    plan, wide = trainer.plan(batch), open_trainer("f32").plan(batch)
    one = weights["w0"].nbytes
    assert plan.weight_bytes < (share + 0.02) * depth * one
    assert plan.arena_bytes < wide.arena_bytes + 2 * one
    assert plan.largest_reference_bytes < one / 4

    trainer.export(tmp_path / "merged.onnx")
    for name, value in weights_of(onnx.load(tmp_path / "merged.onnx")).items():
        misses = abs(value - weights[name]) / abs(weights[name]).max(axis=1, keepdims=True)
        assert 0 < misses.max() <= error * 1.001


def test_a_weight_that_is_also_trained_stays_wide():
    trainer, _ = gpt_trainer(lora=taut.LoRA(2, frozen="int8"), train=["*.lora_*", "l0_up"])
    assert "l0_up" in trainer.parameters
    assert trainer.weights["l1_up.int8"].dtype == np.int8


ROUNDED = "q, step, zero = DynamicQuantizeLinear(x) "
INTEGER_PRODUCTS = [
    ROUNDED + "i = MatMulInteger(q, w, zero) f = Cast<to=1>(i) s = Mul(step, scale) y = Mul(f, s)",
    ROUNDED + "y = com.microsoft.MatMulIntegerToFloat(q, w, step, scale, zero)",
    "y = com.microsoft.DynamicQuantizeMatMul(x, w, scale)",
]


@pytest.mark.filterwarnings("ignore:quantised weights are not trained")
@pytest.mark.parametrize("body", INTEGER_PRODUCTS)
def test_a_product_of_integers_gets_an_adapter_on_its_unrounded_input(body, tmp_path):
    # Without VNNI, onnxruntime's sums of two products saturate beyond 7 bits.
    stored = {"w": np.int8(noise(6, 4) * 60), "scale": f32([0.01])}
    model = onnx.load_from_string(build(body, X, {"y": noise(5, 4)}, stored))
    model.opset_import.add(domain="com.microsoft", version=1)
    model = model.SerializeToString()
    trainer = taut.Trainer(model, taut.MeanSquaredError("y"), lora=taut.LoRA(2), fetch=["y"])
    a = trainer.weights["w.lora_A.weight"]
    b = trainer.weights["w.lora_B.weight"] = noise(4, 2)
    expected = {"y": run_onnxruntime(model, X)["y"] + X["x"] @ (b @ a).T}
    trainer.export(tmp_path / "tuned.onnx")
    assert_matches(run_onnxruntime(tmp_path / "tuned.onnx", X), expected)
    assert_matches(trainer.step(X | {"target": noise(5, 4)}), expected)


@pytest.mark.filterwarnings("ignore:quantised weights are not trained")
def test_a_quantised_file_keeps_its_adapters_as_nodes(tmp_path):
    stored = {"w": np.int8(noise(6, 4) * 100), "scale": f32(0.01)}
    model = build("v = DequantizeLinear(w, scale) y = MatMul(x, v)", X, {"y": noise(5, 4)}, stored)
    trainer = taut.Trainer(
        model, taut.MeanSquaredError("y"), taut.Adam(0.05), lora=taut.LoRA(2), fetch=["y"]
    )
    batch = X | {"target": noise(5, 4)}
    losses = trainer.steps([batch] * 30)["loss"]
    assert losses[-1] < losses[0] / 2
    trainer.export(tmp_path / "tuned.onnx")
    options = onnxruntime.SessionOptions()
    # Otherwise it would round x to 8 bits as well.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (y,) = onnxruntime.InferenceSession(tmp_path / "tuned.onnx", options).run(None, X)
    assert_matches(trainer.evaluate(batch), {"y": y})

    trainer.save(tmp_path / "checkpoint.onnx")
    resumed = taut.Trainer(
        tmp_path / "checkpoint.onnx", taut.MeanSquaredError("y"), freeze=["*_A.*"], resume=False
    )
    resumed.save_adapters(tmp_path / "adapters.npz")
    assert sorted(taut.load_tensors(tmp_path / "adapters.npz")) == trainer.parameters


def test_a_weight_that_is_only_named_like_an_adapter_is_none(tmp_path):
    weights = {"w": noise(6, 4), "old.lora_A.weight": noise(4)}
    model = onnx.load_from_string(
        build("p = MatMul(x, w) y = Add(p, b)", X, {"y": noise(5, 4)}, weights)
    )
    model.graph.node[1].input[1] = "old.lora_A.weight"
    trainer = taut.Trainer(model.SerializeToString(), taut.L1("y"), lora=taut.LoRA(2))
    trainer.save_adapters(tmp_path / "a.npz")
    assert sorted(taut.load_tensors(tmp_path / "a.npz")) == ["w.lora_A.weight", "w.lora_B.weight"]


def test_a_half_precision_file_stays_valid(tmp_path):
    x, w = X["x"].astype(np.float16), noise(6, 4).astype(np.float16)
    model = build("y = MatMul(x, w)", {"x": x}, {"y": x @ w}, {"w": w})
    trainer = taut.Trainer(
        model, taut.MeanSquaredError("y"), taut.Adam(0.05), lora=taut.LoRA(2), fetch=["y"]
    )
    batch = {"x": x, "target": noise(5, 4)}
    trainer.steps([batch] * 5)
    for write in (trainer.save, trainer.export):
        write(tmp_path / "out.onnx")
        onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
        assert_matches(
            trainer.evaluate(batch), run_onnxruntime(tmp_path / "out.onnx", {"x": x}), 1e-2
        )


def test_layers_are_found_by_their_nodes_when_the_weights_have_lost_their_names():
    model = onnx.load_from_string(build("h = MatMul(x, a) y = MatMul(h, b)", X, {"y": noise(5, 6)}))
    for node, layer, name in zip(
        model.graph.node, ("q_proj", "v_proj"), ("onnx::MatMul_7", "onnx::MatMul_8"), strict=True
    ):
        node.name, node.input[1] = f"/layers.0/{layer}/MatMul", name
        model.graph.initializer.append(
            numpy_helper.from_array(noise(6, 6) + len(model.graph.initializer), name)
        )

    def trained(*targets):
        return taut.Trainer(
            model.SerializeToString(), taut.MeanSquaredError("y"), lora=taut.LoRA(targets=targets)
        ).parameters

    assert trained("v_proj") == ["layers.0.v_proj.lora_A.weight", "layers.0.v_proj.lora_B.weight"]
    with pytest.raises(taut.InputError, match=r'"proj" matches none .* "layers.0.q_proj", "layers'):
        trained("proj")


def test_adapters_travel_as_safetensors(tmp_path):
    trainer, data = gpt_trainer(lora=taut.LoRA(2))
    trainer.steps([data] * 2)
    path = tmp_path / "adapters.safetensors"
    trainer.save_adapters(path)
    assert_same_arrays(
        safetensors.numpy.load_file(path),
        {name: trainer.weights[name] for name in trainer.parameters},
    )

    other, _ = gpt_trainer(lora=taut.LoRA(2), seed=1)
    other.load_adapters(path)
    assert other.evaluate(data)["loss"] == trainer.evaluate(data)["loss"]
    with pytest.raises(taut.InputError, match="only the file has"):
        gpt_trainer(lora=taut.LoRA(2, targets=["l0_up"]))[0].load_adapters(path)
    with pytest.raises(taut.InputError, match="no adapters"):
        gpt_trainer()[0].save_adapters(path)


def test_adapters_are_not_added_to_a_run_that_is_resumed(tmp_path):
    gpt_trainer()[0].save(tmp_path / "plain.onnx")
    with pytest.raises(taut.InputError, match="resume=False"):
        gpt_trainer(tmp_path / "plain.onnx", lora=taut.LoRA())
    trainer, _ = gpt_trainer(tmp_path / "plain.onnx", lora=taut.LoRA(), resume=False)
    assert all(".lora_" in name for name in trainer.parameters)


@pytest.mark.parametrize(
    ("lora", "message"),
    [
        (taut.LoRA(0), "rank must be at least 1"),
        (taut.LoRA(alpha=float("nan")), "alpha must be"),
        (taut.LoRA(frozen="int2"), "frozen must be one of"),
    ],
)
def test_bad_settings_are_refused(lora, message):
    with pytest.raises(taut.InputError, match=message):
        gpt_trainer(lora=lora)


def test_the_command_does_the_same(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(small_models.mlp(), "model.onnx")
    np.savez("data.npz", **samples(64))
    job = "train model.onnx --data data.npz --loss cross-entropy"
    run(
        f"{job} --lora-rank 2 --lora-alpha 8 --lora-target fc1 --frozen bf16 "
        "--save-adapters a.safetensors -o tuned.onnx"
    )
    trainer = taut.Trainer(
        "model.onnx", taut.CrossEntropy("logits"), lora=taut.LoRA(2, 8, ["fc1"], frozen="bf16")
    )
    trainer.fit("data.npz", progress=False)
    trainer.export("same.onnx")
    assert_same_arrays(weights_of(onnx.load("tuned.onnx")), weights_of(onnx.load("same.onnx")))
    assert sorted(taut.load_tensors("a.safetensors")) == trainer.parameters
    assert "--lora-rank" in error_of(f"{job} --frozen int8", 2)
    assert "--lora-rank" in error_of(f"{job} --save-adapters out.safetensors", 2)


@pytest.mark.parametrize("read", ["o = MatMul(x, {})", "t = Identity({}) o = MatMul(x, t)"])
@pytest.mark.parametrize("flag", [True, False])
def test_branches_may_use_the_same_names_for_different_weights(read, flag, tmp_path):
    branch = "{0}_branch = {0}_graph () => (float[5,4] o) {{ {1} }}"
    arms = branch.format("then", read.format("w")), branch.format("else", read.format("v"))
    body = f"y = If(flag) <{', '.join(arms)}>"
    inputs = X | {"flag": np.array(flag)}
    model = build(body, inputs, {"y": noise(5, 4)}, {"w": noise(6, 4), "v": 1 - noise(6, 4)})
    trainer = taut.Trainer(
        model, taut.MeanSquaredError("y"), taut.Adam(0.1), lora=taut.LoRA(2), fetch=["y"]
    )
    batch = inputs | {"target": noise(5, 4)}
    trainer.steps([batch] * 3)
    trainer.export(tmp_path / "merged.onnx")
    assert_matches(trainer.evaluate(batch), run_onnxruntime(tmp_path / "merged.onnx", inputs))


def test_train_adds_to_the_adapters_and_frozen_ones_are_still_saved(tmp_path):
    adapters = gpt_trainer(lora=taut.LoRA(2))[0].parameters
    assert gpt_trainer(lora=taut.LoRA(2), train=["l0_g"])[0].parameters == ["l0_g", *adapters]
    gpt_trainer(lora=taut.LoRA(2), freeze=["*.lora_A.*"])[0].save_adapters(tmp_path / "a.npz")
    assert sorted(taut.load_tensors(tmp_path / "a.npz")) == sorted(adapters)
