"""Embeddings that are also the output weight: sparse sums, slices and the searches."""

import numpy as np
import pytest

import taut
from command import error_of, run, run_json
from small_models import mlp
from taut.experimental import CompilerOptions, Serialization, lineage
from text_models import assert_matches, build, f32, noise

WORDS, WIDTH = 10, 6
# By how the table is stored: the names of [words, width] and of its transpose.
STORED = {
    "rows": {"rows": "table", "columns": "turned"},
    "columns": {"rows": "turned", "columns": "table"},
}
GATHERED = "e = Gather({rows}, ids)"
# The same numbers with a dense gradient, which none of the rewrites sees as an embedding.
DENSE = "e = MatMul(one_hot, {rows})"
HEAD = "m = MatMul(e, mix) h = Tanh(m) z = MatMul(h, {columns})"
OPTIMIZERS = {
    "sgd": taut.SGD(lr=0.3, momentum=0.5, weight_decay=0.1),
    "one accumulator": taut.SGD(lr=0.3, momentum=0.5, dampening=0.2, combined_accumulator=True),
    "adam": taut.Adam(lr=0.05, eps=1e-4),
    "lamb": taut.Lamb(lr=0.05, eps=1e-4, weight_decay=0.1),
}
ACCUMULATION = {
    "none": {},
    "sum": {"accumulate": 3, "accumulation": "sum"},
    "mean": {"accumulate": 3, "accumulation": "mean"},
    "running mean": {"accumulate": 3, "accumulation": "running_mean"},
}


def with_table(stored, body):
    return "turned = Transpose(table) " + body.format(**STORED[stored])


def batch_of(seed, words=WORDS, size=6):
    ids = np.random.default_rng(seed).integers(-words, words, (size, 4))
    ids[:, 3] = ids[:, 0]
    return {"ids": ids, "one_hot": f32(ids[..., None] % words == np.arange(words))}, ids % words


def language_model(stored, lookup, micro_batch, words=WORDS):
    table = noise(words, WIDTH)
    weights = {"table": table if stored == "rows" else table.T.copy(), "mix": noise(WIDTH, WIDTH)}
    inputs, _ = batch_of(0, words, micro_batch)
    return build(with_table(stored, f"{lookup} {HEAD}"), inputs, {"z": inputs["one_hot"]}, weights)


def serialized(factor, mode="output_channels", weight="table"):
    return {"experimental": CompilerOptions(serialize={weight: Serialization(factor, mode)})}


def assert_trains_like_dense(stored, optimizer, options, rewrites, words=WORDS):
    def trainer(lookup, **more):
        model = language_model(stored, lookup, 6 // options.get("accumulate", 1), words)
        return taut.Trainer(model, taut.CrossEntropy("z"), optimizer, **options, **more)

    sparse, dense = trainer(GATHERED, **rewrites), trainer(DENSE, fetch=["z"])
    for seed in range(3):
        inputs, labels = batch_of(seed, words)
        batch = inputs | {"labels": np.roll(labels, 1)}
        assert_matches(sparse.step(batch), {"loss": dense.step(batch)["loss"]}, 1e-5)
    assert_matches(sparse.weights, dense.weights, 2e-5)
    return sparse


@pytest.mark.parametrize("options", ACCUMULATION.values(), ids=ACCUMULATION)
@pytest.mark.parametrize("factor", [1, 2, 4])
@pytest.mark.parametrize("stored", STORED)
@pytest.mark.parametrize("optimizer", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_trained_weights_match_the_dense_graphs(optimizer, stored, factor, options):
    assert_trains_like_dense(stored, optimizer, options, serialized(factor))


@pytest.mark.parametrize("options", ACCUMULATION.values(), ids=ACCUMULATION)
@pytest.mark.parametrize("stored", STORED)
def test_the_fused_projection_shares_the_accumulator(stored, options):
    assert_trains_like_dense(stored, OPTIMIZERS["sgd"], options, {}, words=1100)


@pytest.mark.parametrize("mode", ["input_channels", "reducing_dim", "output_channels"])
@pytest.mark.parametrize("weight", ["table", "mix"])
@pytest.mark.parametrize("stored", STORED)
def test_each_mode_cuts_the_product_and_keeps_the_result(stored, weight, mode):
    def products(factor):
        rewrites = serialized(factor, mode, weight) | {"profile": True}
        trainer = assert_trains_like_dense(stored, OPTIMIZERS["lamb"], {"clip_norm": 0.1}, rewrites)
        return sum(k.calls for k in trainer.profile().kernels if k.name.startswith("matmul"))

    assert products(3) == products(1) + 3 * 2  # Each of two more slices has three.


def test_a_checkpoint_resumes_with_other_slices(tmp_path):
    model, loss = language_model("rows", GATHERED, 6), taut.CrossEntropy("z")
    inputs, labels = batch_of(0)
    batch = inputs | {"labels": labels}
    first = taut.Trainer(model, loss, OPTIMIZERS["adam"], **serialized(4))
    first.step(batch)
    first.save(tmp_path / "run.onnx")
    second = taut.Trainer(tmp_path / "run.onnx", loss, OPTIMIZERS["adam"], **serialized(3))
    for trainer in (first, second):
        trainer.step(batch)
    assert_matches(second.weights, first.weights, 1e-6)


@pytest.mark.parametrize("factor", [1, 2])
def test_repeated_indices_add_up_and_each_slice_takes_its_own(factor):
    inputs = {"ids": np.int32([3, 0, 3]), "dy": f32([[1, 2], [3, 4], [5, 6]])}
    body = """e = Gather(table, ids) t = Transpose(table) z = MatMul(e, t) p = Mul(e, dy)
              s = ReduceSum<keepdims=0>(p) u = ReduceSum<keepdims=0>(z) loss = Add(s, u)"""
    model = build(body, inputs, {"loss": f32(0)}, {"table": np.zeros((4, 2), np.float32)})
    trainer = taut.Trainer(model, "loss", taut.SGD(lr=1), **serialized(factor))
    with pytest.raises(taut.InputError, match="4"):
        trainer.step(inputs | {"ids": np.int32([3, 4, 3])})
    trainer.step(inputs)
    np.testing.assert_array_equal(-trainer.weights["table"], [[3, 4], [0, 0], [0, 0], [6, 8]])


def test_lambs_trust_ratio_belongs_to_the_whole_weight():
    inputs = {"x": f32([[1]]), "dy": f32([[1, 0]])}
    body = "y = MatMul(x, table) p = Mul(y, dy) loss = ReduceSum<keepdims=0>(p)"
    model = build(body, inputs, {"loss": f32(0)}, {"table": f32([[3, 4]])})
    trainer = taut.Trainer(model, "loss", taut.Lamb(lr=0.1, weight_decay=0), **serialized(2))
    trainer.step(inputs)
    assert_matches(trainer.weights, {"table": [[3 - 0.1 * 5, 4]]})


@pytest.mark.parametrize("options", ACCUMULATION.values(), ids=ACCUMULATION)
@pytest.mark.parametrize("is_tied", [True, False], ids=["tied", "untied"])
@pytest.mark.parametrize("stored", STORED)
def test_an_embedding_has_one_gradient_and_no_temporary(stored, is_tied, options):
    table = np.zeros((20_000, 128) if stored == "rows" else (128, 20_000), np.float32)
    ids = np.zeros((6 // options.get("accumulate", 1), 2), np.int64)
    body = with_table(
        stored, GATHERED + (" z = MatMul(e, {columns})" if is_tied else " z = Tanh(e)")
    )
    z = np.zeros((*ids.shape, 20_000 if is_tied else 128), np.float32)
    model = build(body, {"ids": ids}, {"z": z}, {"table": table})
    trainer = taut.Trainer(model, taut.CrossEntropy("z"), taut.Adam(), threads=2, **options)
    batch = dict.fromkeys(["ids", "labels"], np.zeros((6, 2), np.int64))
    assert trainer.plan(batch).arena_bytes < 1.25 * table.nbytes


def test_only_a_products_right_operand_can_be_serialized():
    inputs = {"x": noise(4, 4)}
    body = "r = Relu(v) a = MatMul(x, r) y = MatMul(w, a)"
    model = build(body, inputs, {"y": inputs["x"]}, {"v": noise(4, 4), "w": -noise(4, 4)})
    for name in ("v", "w", "nothing"):
        with pytest.raises(taut.InputError, match=f'serialize "{name}"|no weight "{name}"'):
            taut.Predictor(model, **serialized(2, weight=name)).run(inputs)


def test_lineage_follows_views_and_nothing_else():
    body = with_table("rows", f"{GATHERED} {HEAD} active = Relu(table) y = MatMul(z, active)")
    inputs, _ = batch_of(0)
    weights = {"table": noise(WORDS, WIDTH), "mix": noise(WIDTH, WIDTH)}
    model = build(body, inputs, {"y": noise(6, 4, WIDTH)}, weights)
    shared = lineage(model, "turned")
    assert (shared.root, shared.views) == ("table", ["table"])
    assert (shared.gradient, shared.is_tied_embedding) == ("Gradient___table", True)
    assert len(shared.readers) == 3
    assert not lineage(model, "mix").is_tied_embedding
    assert (lineage(model, "active").root, lineage(model, "active").computed_from) == ("", "table")
    assert (lineage(model, "h").root, lineage(model, "h").computed_from) == ("", "")
    assert lineage(model, "ids").gradient == ""


def test_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").write_bytes(language_model("rows", GATHERED, 6))
    inputs, labels = batch_of(0)
    np.savez("data.npz", **inputs, labels=labels)
    train = "train model.onnx --data data.npz --loss cross-entropy --optimizer adam --batch-size 6"
    train += " --checkpoint-every 1"
    run(f"{train} --serialize table=4 --serialize mix=reducing-dim,2 --checkpoint cut.onnx")
    run(f"{train} --checkpoint whole.onnx")
    cut, whole = (
        taut.Trainer(f"{x}.onnx", taut.CrossEntropy("z"), taut.Adam()) for x in ("cut", "whole")
    )
    assert_matches(cut.weights, whole.weights, 1e-6)

    report = run_json("inspect cut.onnx --tensor turned")
    assert (report["root"], report["is_tied_embedding"]) == ("table", True)
    assert report["state"] == ["Accl1___table", "Accl2___table", "Step___table"]
    assert "a tied embedding" in run("inspect model.onnx --tensor table").stdout
    assert 'no tensor "tabel"' in error_of("inspect model.onnx --tensor tabel")
    for bad in ("table", "table=0", "table=rows,2"):
        assert "WEIGHT=[MODE,]FACTOR" in error_of(f"{train} --serialize {bad} -o out.onnx", 2)


def test_lineage_takes_a_declared_size_of_minus_one_as_open():
    found = lineage(mlp(batch=-1).SerializeToString(), "fc1.weight")
    assert found.readers == ['Gemm node "fc1"']
