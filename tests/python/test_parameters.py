"""Which initializers are trained, what is repaired, and how users overrule both."""

import numpy as np
import onnx
import pytest

import taut
from command import run, run_json
from exported_models import written_by
from small_models import run_onnxruntime
from text_models import build, f32, noise

LOSS = taut.MeanSquaredError("y", "target")
BATCH = {"ids": np.array([0, 2, 2]), "target": noise(3, 5)}

pytestmark = pytest.mark.filterwarnings("error")


def language_model(table, head, producer="pytorch"):
    body = "h = Gather(table, ids) \n t = Tanh(h) \n y = MatMul(t, head)"
    weights = {"table": table, "head": head}
    model = build(body, {"ids": BATCH["ids"]}, {"y": noise(3, head.shape[1])}, weights)
    return written_by(producer, model)


TIED = language_model(noise(5, 4), noise(5, 4).T)


def decisions(model):
    return {x.name: (x.role, x.reason) for x in taut.inspect(model).initializers}


def test_a_transposed_copy_is_tied_and_gets_both_gradients():
    fetch = ["Gradient___table", "Gradient___head"]
    apart = taut.Trainer(TIED, LOSS, fetch=fetch, repair=False)
    tied = taut.Trainer(TIED, LOSS, fetch=fetch[:1])
    assert (apart.parameters, tied.parameters) == (["table", "head"], ["table"])
    parts = apart.step(BATCH)
    np.testing.assert_allclose(
        tied.step(BATCH)[fetch[0]], parts[fetch[0]] + parts[fetch[1]].T, 1e-5, 1e-7
    )
    assert 'tied to its transposed copy "head"' in decisions(TIED)["table"][1]


@pytest.mark.parametrize("kind", ["zeros", "identity", "one bit off"])
def test_values_that_prove_nothing_tie_nothing(kind):
    table = {"zeros": np.zeros((5, 4)), "identity": np.eye(5), "one bit off": noise(5, 4)}[kind]
    head = f32(table.T).copy()
    if kind == "one bit off":
        head[1, 2] = np.nextafter(head[1, 2], f32(9))
    assert taut.Trainer(language_model(f32(table), head), LOSS).parameters == ["table", "head"]


def test_nothing_is_tied_without_evidence_of_an_exporter():
    model = language_model(noise(5, 4), noise(5, 4).T, producer="")
    assert taut.Trainer(model, LOSS).parameters == ["table", "head"]


@pytest.mark.parametrize("repair", [True, False])
def test_a_checkpoint_keeps_the_repairs_and_the_decisions(repair, tmp_path):
    path, options = tmp_path / "checkpoint.onnx", {"optimizer": taut.SGD(lr=0.5)}
    trainer = taut.Trainer(TIED, LOSS, repair=repair, stop_gradient=["t"], **options)
    trainer.save(path)  # Before a step, while the two still look tied.
    onnx.checker.check_model(path, full_check=True)
    resumed = taut.Trainer(path, LOSS, **options)
    assert resumed.parameters == trainer.parameters
    for _ in range(3):
        assert resumed.step(BATCH)["loss"] == trainer.step(BATCH)["loss"]

    resumed.export(path)
    y = run_onnxruntime(path, {"ids": BATCH["ids"]})["y"]
    np.testing.assert_allclose(
        np.mean((y - BATCH["target"]) ** 2), trainer.evaluate(BATCH)["loss"], 1e-5
    )


def test_no_gradient_passes_a_stopped_tensor(tmp_path):
    def gradients(model, **options):
        fetch = ["Gradient___table", "Gradient___head", "Gradient___t"]
        results = taut.Trainer(model, LOSS, fetch=fetch, repair=False, **options).step(BATCH)
        return [bool(results[name].any()) for name in fetch]

    assert gradients(TIED) == [True, True, True]
    assert gradients(TIED, stop_gradient=["[t]"]) == [False, True, True]
    taut.Trainer(TIED, LOSS, repair=False, stop_gradient=["h"]).save(tmp_path / "c.onnx")
    assert gradients(tmp_path / "c.onnx") == [False, True, True]
    assert gradients(tmp_path / "c.onnx", resume=False) == [True, True, True]
    with pytest.raises(taut.InputError, match='stop_gradient: "hidden" matches none'):
        taut.Trainer(TIED, LOSS, stop_gradient=["hidden"])


def test_what_only_looks_like_a_parameter_is_not_trained_unless_asked():
    body = """angles = Mul(x, frequencies)  c = Cos(angles)  s = Sin(angles)
              waves = Mul(x, learned)  w = Sin(waves)
              wide = Cast<to=1>(scales)  big = Resize(x, "", wide)
              part = Transpose(pattern)  hidden = Equal(part, x)  picked = Where(hidden, c, s)
              y = Sum(picked, w, big, mask, val_1)"""
    weights = {
        "frequencies": f32(10000 ** -np.linspace(0, 1, 4)),
        "learned": noise(4),
        "scales": np.ones(2),
        "pattern": noise(4, 1),
        "mask": f32([0, 0, np.finfo("f4").min, 0]),
        "val_1": noise(1, 4),
    }
    model = build(body, {"x": noise(2, 4)}, {"y": noise(2, 4)}, weights)
    assert {name: role for name, (role, _) in decisions(model).items()} == {
        "frequencies": "buffer",
        "learned": "parameter",
        "scales": "constant",
        "pattern": "constant",
        "mask": "constant",
        "val_1": "parameter",
    }
    assert "frequencies" in taut.Trainer(model, LOSS).weights
    assert taut.Trainer(model, LOSS, train=["freq*"]).parameters == ["frequencies"]


def renamed(model, old, new):
    proto = onnx.load_from_string(model)
    next(x for x in proto.graph.initializer if x.name == old).name = new
    for node in proto.graph.node:
        node.input[:] = [new if name == old else name for name in node.input]
    return proto.SerializeToString()


def test_lost_names_are_a_warning_only_to_those_who_use_names():
    model = renamed(language_model(noise(5, 4), noise(4, 5)), "head", "onnx::MatMul_7")
    taut.Trainer(model, LOSS)
    with pytest.warns(UserWarning, match='lost their names.*"onnx::MatMul_7"'):
        taut.Trainer(model, LOSS, freeze=["table"])


QUANTISE, DEQUANTISE = "q = QuantizeLinear(w, step, zero)", "y = DequantizeLinear(r, step, zero)"
BETWEEN = {
    "views": "t = Transpose(q) r = Transpose(t)",
    "clip": "low = Constant<value=int8 {-128}>() r = Clip(q, low)",
    "concat and gather": """c = Concat<axis=0>(q, q) i = Constant<value_ints=[2, 1]>()
                            r = Gather(c, i)""",
}
BODIES = {name: f"{QUANTISE} {between} {DEQUANTISE}" for name, between in BETWEEN.items()}
BODIES["into a call"] = (
    f"{QUANTISE} y = "
    f"ai.graphcore.Call<callee = g (int8[2,2] r) => (float[2,2] y) {{ {DEQUANTISE} }}>(q)"
)
BODIES["out of a call"] = (
    f"r = ai.graphcore.Call<callee = g () => (int8[2,2] q) {{ {QUANTISE} }}>() {DEQUANTISE}"
)


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_gradients_pass_straight_through_quantisation(body):
    w = f32([[0.26, -0.31], [99, -12.8]])
    model = build(body, {}, {"y": w}, {"w": w, "step": f32(0.1), "zero": np.int8(0)})
    results = taut.Trainer(model, LOSS, fetch=["y", "Gradient___w"]).step({"target": 0 * w})
    np.testing.assert_allclose(results["y"], [[0.3, -0.3], [12.7, -12.8]], 1e-6)
    np.testing.assert_allclose(results["Gradient___w"], results["y"] / 2 * [[1, 1], [0, 1]], 1e-6)


def test_layers_before_a_quantised_product_learn_and_its_weights_are_a_warning():
    body = """h = Add(x, bias)  q, scale, zero = DynamicQuantizeLinear(h)
              sums = MatMulInteger(q, w, zero)  real = Cast<to=1>(sums)  y = Mul(real, scale)"""
    w, batch = np.int8(99 * noise(4, 2)), {"x": noise(3, 4), "target": noise(3, 2)}
    model = build(body, {"x": batch["x"]}, {"y": batch["target"]}, {"w": w, "bias": noise(4)})
    with pytest.warns(UserWarning, match='quantised weights are not trained: "w"'):
        results = taut.Trainer(model, LOSS, fetch=["y", "Gradient___bias"]).step(batch)
    expected = ((results["y"] - batch["target"]) / 3 @ w.T).sum(0)
    np.testing.assert_allclose(results["Gradient___bias"], expected, 1e-4)


def test_f16_weights_take_updates_that_f16_would_lose(tmp_path):
    x, w, path = np.ones((1, 2), "f2"), np.ones((2, 1), "f2"), tmp_path / "checkpoint.onnx"
    model = build("y = MatMul(x, w)", {"x": x}, {"y": x @ w}, {"w": w})
    for _ in range(3):
        trainer = taut.Trainer(model, LOSS, taut.SGD(lr=1e-5))
        trainer.step({"x": x, "target": f32([[0]])})
        trainer.save(model := path)
    np.testing.assert_allclose(trainer.weights["w"], 1 - 3 * 4e-5, 1e-6)
    onnx.checker.check_model(path, full_check=True)
    assert run_onnxruntime(path, {"x": x})["y"].dtype == np.float16


def test_the_command_line_shows_repairs_and_takes_overrides(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.onnx").write_bytes(TIED)
    np.savez("d.npz", **BATCH)
    (repair,) = run_json("inspect m.onnx")["repairs"]
    assert f"Repairs\n  {repair}" in run("inspect m.onnx").stdout

    run(
        "train m.onnx --data d.npz --loss mse --optimizer sgd --no-repair --stop-gradient h "
        "-o out.onnx"
    )
    weights = taut.Trainer(tmp_path / "out.onnx", LOSS, repair=False, resume=False).weights
    np.testing.assert_array_equal(weights["table"], noise(5, 4))
    assert not np.array_equal(weights["head"], noise(5, 4).T)
