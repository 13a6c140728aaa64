"""Optimizer state in bf16 and in 8 bits."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import taut
from budgets import language_model, minimum_of, savings_of
from command import run
from ranks import layouts, own_rows, passes_on_ranks
from small_models import assert_same_arrays, run_onnxruntime, weights_of
from taut.experimental import CompilerOptions, Serialization
from text_models import assert_matches, build, f32, noise, with_open_batch

narrow = pytest.mark.parametrize("state", ["bf16", "int8"])
SHAPE, BLOCK, LOSS = (9, 600), 256, taut.CrossEntropy("z")
OPTIMIZERS = [
    taut.SGD(0.05, 0.9, nesterov=True),
    taut.SGD(0.05, 0.9, combined_accumulator=True),
    taut.AdamW(3e-3),
    taut.Adam(3e-3, amsgrad=True),
    taut.Adamax(3e-3),
    taut.Lamb(1e-2),
    taut.Adagrad(1e-2),
    taut.RMSprop(3e-4, momentum=0.9),
    taut.Adadelta(0.5),
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def probe(optimizer, state, shape=SHAPE, **options):
    """The gradient of its weight is the input "g"."""
    body = "p = Mul(w, g) loss = ReduceSum<keepdims=0>(p)"
    model = build(body, {"g": noise(*shape)}, {"loss": f32(0)}, {"w": 0 * noise(*shape)})
    return taut.Trainer(model, optimizer=optimizer, train=["w"], optimizer_state=state, **options)


def network():
    shapes = {"a": (20, 300), "b": (300, 70), "c": (70, 5), "bias": (70,)}
    weights = {name: f32(noise(*shape) / shape[0] ** 0.5) for name, shape in shapes.items()}
    body = "p = MatMul(x, a) h = Tanh(p) q = Gemm(h, b, bias) k = Tanh(q) z = MatMul(k, c)"
    return with_open_batch(build(body, {"x": noise(1, 20)}, {"z": noise(1, 5)}, weights))


def batch(number):
    x = f32(np.random.default_rng(number).normal(size=(32, 20)))
    return {"x": x, "labels": x[:, :5].argmax(axis=1)}


def curve(trainer, steps):
    return np.array([trainer.step(batch(number))["loss"] for number in steps])


def stored(trainer, path="run.onnx"):
    trainer.save(path)
    return weights_of(onnx.load(path))


def by_block(scales, columns):
    return np.repeat(scales, BLOCK, axis=1)[:, :columns]


def decoded(tensors, name):
    x = tensors[name].astype(np.float64)
    if tensors[name].itemsize > 1:
        return x
    share = np.sign(x) * (x / 127) ** 2 if tensors[name].dtype == np.int8 else (x / 255) ** 4
    return share * by_block(tensors[f"Scales___{name}"], x.shape[1])


@narrow
def test_a_step_is_exact_and_then_rounds_its_state_to_a_neighbour(state):
    random, trainer = np.random.default_rng(0), probe(taut.Adam(0.1), state)
    m = v = w = np.zeros(SHAPE)
    for step in range(1, 4):
        g = f32(random.normal(size=SHAPE) * 10 ** random.uniform(-7, 0, SHAPE))
        trainer.step({"g": g})
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g.astype(np.float64) ** 2
        w = w - 0.1 * m / (1 - 0.9**step) / (np.sqrt(v / (1 - 0.999**step)) + 1e-8)
        tensors = stored(trainer)
        np.testing.assert_allclose(tensors["w"], w, rtol=1e-4, atol=1e-6)
        for name, exact, top, power in (("Accl1___w", m, 127, 2), ("Accl2___w", v, 255, 4)):
            if state == "bf16":
                assert tensors[name].dtype == ml_dtypes.bfloat16
                np.testing.assert_allclose(decoded(tensors, name), exact, rtol=2**-7 * 1.01)
                continue
            scales = np.maximum.reduceat(np.abs(exact), range(0, SHAPE[1], BLOCK), axis=1)
            np.testing.assert_allclose(tensors[f"Scales___{name}"], scales, rtol=1e-5)
            place = np.sign(exact) * top * (abs(exact) / by_block(scales, SHAPE[1])) ** (1 / power)
            assert np.abs(tensors[name] - place).max() < 1.001
        m, v = decoded(tensors, "Accl1___w"), decoded(tensors, "Accl2___w")
        assert v.min() > 0


@narrow
def test_a_second_moment_decays_by_less_than_one_code_a_step(state):
    trainer, g = probe(taut.Adam(0), state), 0.5 + noise(*SHAPE) / 4
    trainer.step({"g": g})
    # One steady gradient holds up the scale of each block.
    steady = np.zeros(SHAPE, np.float32)
    steady[:, ::BLOCK] = 0.04
    trainer.steps([{"g": steady}] * 500)
    share = (decoded(stored(trainer), "Accl2___w") / (0.001 * g**2))[steady == 0]
    assert share.mean() == pytest.approx(0.999**500, rel=0.01)
    assert share.std() < 0.1


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda x: type(x).__name__)
def test_the_loss_stays_with_that_of_f32(optimizer):
    wide, half, byte = (
        curve(taut.Trainer(network(), LOSS, optimizer, optimizer_state=state), range(80))
        for state in ("f32", "bf16", "int8")
    )
    assert wide[-10:].mean() < wide[0] / 2
    assert 0 < np.abs(half - wide).mean() < 0.002
    assert 0 < np.abs(byte - wide).mean() < 0.01


def test_a_plan_counts_the_smaller_state_and_no_wide_copy_of_it():
    plans = {
        state: taut.Trainer(network(), LOSS, optimizer_state=state, clip_norm=1).plan(batch(0))
        for state in ("f32", "bf16", "int8")
    }
    large, small, blocks = 20 * 300 + 300 * 70, 70 * 5 + 70, 20 * 2 + 300
    assert plans["bf16"].state_bytes == 2 * (2 * large + 4 * small)
    assert plans["int8"].state_bytes == 2 * (large + 4 * blocks + 4 * small)
    assert plans["int8"].reference_steps == plans["f32"].reference_steps
    assert max(x.arena_bytes for x in plans.values()) < plans["f32"].arena_bytes + 300 * 70


@narrow
@pytest.mark.parametrize("groups", [None, {"w0": {"lr": 0.1}}])
def test_each_gradient_is_used_before_the_next_is_made(state, groups):
    body = " ".join(f"p{i} = MatMul(x{i}, w{i}) x{i + 1} = Tanh(p{i})" for i in range(8))
    x, w = noise(8, 512), noise(512, 512)
    model = build(body, {"x0": x}, {"x8": x}, {f"w{i}": w + i for i in range(8)})
    trainer = taut.Trainer(model, taut.L1("x8"), optimizer_state=state, groups=groups, threads=1)
    assert trainer.plan({"x0": x, "target": x}).arena_bytes < 3 * w.nbytes


@narrow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"accumulate": 2, "clip_norm": 0.5, "loss_scale": "auto"},
        {"optimizer": taut.SGD(0.05, 0.9), "clip_norm": 0.5, "clip_as_popart": True},
        {"lora": taut.LoRA(rank=16, targets=["a", "b"])},
    ],
)
def test_a_checkpoint_resumes_exactly(state, options):
    straight = taut.Trainer(network(), LOSS, optimizer_state=state, threads=1, **options)
    wide = taut.Trainer(network(), LOSS, **options)
    np.testing.assert_allclose(curve(straight, range(5)), curve(wide, range(5)), atol=2e-3)
    saved = stored(straight)
    assert any(x.itemsize < 4 for x in saved.values())
    onnx.checker.check_model("run.onnx", full_check=True)
    assert run_onnxruntime("run.onnx", {"x": batch(0)["x"]})["z"].shape == (32, 5)
    resumed = taut.Trainer("run.onnx", threads=1)
    assert_same_arrays(stored(resumed, "again.onnx"), saved)
    np.testing.assert_array_equal(curve(resumed, range(5, 9)), curve(straight, range(5, 9)))
    assert_same_arrays(stored(resumed, "again.onnx"), stored(straight))


@narrow
def test_a_skipped_step_changes_nothing(state):
    skipping, plain = (probe(taut.Adam(0), state, loss_scale=2**20) for _ in range(2))
    for trainer in (skipping, plain):
        trainer.step({"g": noise(*SHAPE)})
    assert skipping.step({"g": 1e37 * noise(*SHAPE)})["skipped"]
    for _ in range(2):
        assert_same_arrays(stored(skipping, "other.onnx"), stored(plain))
        for trainer in (skipping, plain):
            trainer.step({"g": noise(*SHAPE) ** 2})


@pytest.mark.parametrize("new", ["f32", "bf16", "int8"])
@pytest.mark.parametrize("old", ["f32", "bf16", "int8"])
def test_a_checkpoint_is_converted(old, new):
    first = taut.Trainer(network(), LOSS, optimizer_state=old)
    curve(first, range(3))
    before = stored(first)
    second = taut.Trainer("run.onnx", optimizer_state=new)
    after = stored(second, "again.onnx")
    assert after["Accl1___b"].itemsize == {"f32": 4, "bf16": 2, "int8": 1}[new]
    assert ("Scales___Accl1___b" in after) == (new == "int8")
    for name in ("Accl1___b", "Accl2___b"):
        expected = decoded(before, name)
        assert np.abs(decoded(after, name) - expected).max() <= 0.016 * np.abs(expected).max()
    np.testing.assert_allclose(curve(second, range(3, 6)), curve(first, range(3, 6)), atol=1e-3)


def test_codes_without_their_scales_are_refused():
    trainer = probe(taut.Adam(), "int8")
    trainer.step({"g": noise(*SHAPE)})
    trainer.save("run.onnx")
    model = onnx.load("run.onnx")
    scales = next(x for x in model.graph.initializer if x.name == "Scales___Accl2___w")
    scales.dims[:] = scales.dims[::-1]
    with pytest.raises(taut.ModelError, match='"Accl2___w" needs its scales'):
        taut.Trainer(model.SerializeToString())


@narrow
@pytest.mark.parametrize("factor", [2, 7])
@pytest.mark.parametrize("mode", ["output_channels", "reducing_dim"])
def test_neither_slices_nor_threads_change_the_rounding(state, mode, factor):
    def trained(**options):
        body = "p = MatMul(x, w) q = Mul(p, g) loss = ReduceSum<keepdims=0>(q)"
        inputs = {"x": np.eye(70, dtype=np.float32), "g": noise(70, 900)}
        model = build(body, inputs, {"loss": f32(0)}, {"w": noise(70, 900)})
        trainer = taut.Trainer(model, optimizer_state=state, **options)
        trainer.steps([inputs, inputs | {"g": inputs["g"][::-1]}, inputs])
        return stored(trainer)

    sliced = CompilerOptions(serialize={"w": Serialization(factor, mode)})
    assert_same_arrays(trained(experimental=sliced, threads=1), trained(threads=3))


@narrow
@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("options", [{}, {"optimizer": taut.Lamb(eps=1e-3), "clip_norm": 1}])
def test_the_smallest_budget_with_offload(state, tied, options, tmp_path):
    model, loss, data = language_model(tied)

    def make(**more):
        recipe = {"optimizer": taut.AdamW(eps=1e-3), "optimizer_state": state} | options
        return taut.Trainer(model, loss, **recipe, **more)

    least = minimum_of(lambda memory: make(memory=memory, offload=tmp_path), data)
    tight, free = make(memory=least, offload=tmp_path), make()
    assert "offloaded" in savings_of(tight, data)
    assert options or savings_of(tight, data).startswith(
        'sliced: "table"' if tied else 'sliced: "head"'
    )
    for _ in range(3):
        assert_matches(tight.step(data), free.step(data))
    assert_matches(dict(tight.weights), dict(free.weights))


def follow_one_process(state):
    for number, layout in enumerate(layouts()):
        recipe = {"optimizer": taut.AdamW(eps=1e-3), "optimizer_state": state, "accumulate": 2}
        ours = taut.Trainer(network(), LOSS, **recipe, **layout, threads=1)
        alone = taut.Trainer(network(), LOSS, **recipe, threads=1)
        for step in range(4):
            assert_matches(ours.step(own_rows(ours, batch(step))), alone.step(batch(step)))
            if step == 1:
                ours.save(f"{number}.onnx")
                ours = taut.Trainer(f"{number}.onnx", **layout, threads=1)
        assert_matches(dict(ours.weights), dict(alone.weights), 2e-5)


@narrow
def test_ranks_follow_one_process_through_a_checkpoint(state):
    passes_on_ranks(2, follow_one_process, state)


def shard_exactly(state):
    # Rows of several blocks, a vector, a shard that is empty, and rows too short for blocks.
    for shape in (SHAPE, (4500,), (1, 50, 100), (701, 7)):
        ours = probe(taut.Adam(), state, shape, shard_optimizer=True)
        alone, g = probe(taut.Adam(), state, shape), noise(*shape)
        for path, data in (("first.onnx", {"g": g}), ("second.onnx", {"g": g**2})):
            ours.step(data), alone.step(data)
            assert_same_arrays(stored(ours, path), stored(alone, f"{taut.world().rank}.onnx"))
            ours = taut.Trainer(path, shard_optimizer=True)


@narrow
def test_shards_hold_the_bits_of_one_process(state):
    passes_on_ranks(2, shard_exactly, state)


def test_what_cannot_work_is_refused():
    with pytest.raises(taut.UnsupportedError, match="centered RMSprop needs the optimizer_state"):
        probe(taut.RMSprop(centered=True), "bf16")
    inputs = {"x": noise(2, 3, 40)}
    body = "p = MatMul(x, w) loss = ReduceSum<keepdims=0>(p)"
    model = build(body, inputs, {"loss": f32(0)}, {"w": noise(2, 40, 60)})
    sliced = CompilerOptions(serialize={"w": Serialization(2, "output_channels")})
    with pytest.raises(taut.UnsupportedError, match='does not work with these slices of "w"'):
        taut.Trainer(model, optimizer_state="int8", experimental=sliced).plan(inputs)


def test_the_command_takes_the_flag():
    onnx.save(onnx.load_from_string(network()), "net.onnx")
    np.savez("data.npz", **batch(0))
    flags = "--loss cross-entropy --optimizer-state int8 --checkpoint run.onnx"
    run(f"train net.onnx --data data.npz {flags}")
    assert weights_of(onnx.load("run.onnx"))["Accl2___b"].dtype == np.uint8
