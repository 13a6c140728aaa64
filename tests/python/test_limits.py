"""Files that would take any time or memory are refused, and faults of the system lose nothing.

Each function that is no test runs in a process of its own, whose memory and time are capped.
"""

import os
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import taut
from command import run
from small_models import assert_same_arrays, make_model, mlp, noisy_net, samples
from text_models import build, f32

X = {"x": f32([1, 2])}
CAPS = {resource.RLIMIT_AS: 3 << 30, resource.RLIMIT_CPU: 60, resource.RLIMIT_STACK: 1 << 20}


def capped(function, *arguments):
    def set_caps():
        for kind, most in CAPS.items():
            resource.setrlimit(kind, (most, most))

    code = f"import sys, test_limits; test_limits.{function.__name__}(*sys.argv[1:])"
    # The checks of the tests' mode take far longer than the compiler.
    environment = {name: value for name, value in os.environ.items() if name != "TAUT_CHECK"}
    result = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        cwd=Path(__file__).parent,
        env=environment | {"OMP_NUM_THREADS": "2"},
        preexec_fn=set_caps,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr[-2000:]


def with_functions(bodies):
    """Function i calls those whose numbers bodies[i] lists, and the model calls the first."""
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("own", 1)]
    model = make_model([helper.make_node("f0", ["x"], ["y"], domain="own")], {"x": [2]}, {"y": [2]})
    model.opset_import.append(opsets[1])
    for i, callees in enumerate(bodies):
        nodes = [
            helper.make_node(f"f{j}", [f"v{k}"], [f"v{k + 1}"], domain="own")
            for k, j in enumerate(callees)
        ]
        nodes.append(helper.make_node("Neg", [f"v{len(callees)}"], ["y"]))
        model.functions.append(helper.make_function("own", f"f{i}", ["v0"], ["y"], nodes, opsets))
    return model.SerializeToString()


def shaped_by(body):
    """The scalar "n" decides a shape."""
    body += " one = Constant<value_ints=[1]>() shape = Reshape(n, one) y = Expand(x, shape)"
    return build(body, X, {"y": X["x"]})


def huge(name, shape):
    return f"{name}_shape = Constant<value_ints={shape}>() {name} = ConstantOfShape({name}_shape)"


def growing_loops(depth, trips):
    """Each loop is unrolled, since it carries a sequence."""
    body = f"s{depth + 1} = Identity(in{depth})"
    for i in range(depth, 0, -1):
        body = f"""s{i} = Loop<body = b{i} (int64 t{i}, bool c{i}, seq(float[2]) in{i})
            => (bool c{i}, seq(float[2]) s{i + 1}) {{ {body} }}>(trips, "", in{i - 1})"""
    start = f"trips = Constant<value_int={trips}>() in0 = SequenceConstruct(x)"
    return build(f"{start} {body} y = ConcatFromSequence<axis=0>(s1)", X, {"y": X["x"]})


def many_nodes():
    graph = b"\x0a\x00" * 5_000_000
    return b"\x3a" + bytes([len(graph) >> 7 * i & 127 | 128 * (i < 3) for i in range(4)]) + graph


TO_COUNT = "total = ReduceSum<keepdims=0>(a) n = Cast<to=7>(total)"
BOMBS = {
    "doubling calls": (
        lambda: with_functions([[i + 1, i + 1] for i in range(90)] + [[]]),
        "more than 1000000 nodes",
    ),
    "deep calls": (lambda: with_functions([[i + 1] for i in range(5000)] + [[]]), "200 deep"),
    "recursion": (lambda: with_functions([[1], [2, 0], []]), "calls itself"),
    "cycle": (lambda: build("a = Add(x, y) y = Neg(a)", X, {"y": X["x"]}), "an earlier node"),
    "nodes": (many_nodes, "more than 1000000 nodes"),
    "unrolling": (lambda: growing_loops(3, 9000), "more than 1000000 nodes"),
    "unrolled trips": (lambda: growing_loops(1, 10_001), "there are more than 10000"),
    "axes": (lambda: build(huge("y", [1] * 65), X, {"y": X["x"]}), "65 axes"),
    "values": (lambda: shaped_by(f"{huge('a', [1 << 35])} {TO_COUNT}"), "4 GiB"),
    "product": (
        lambda: shaped_by(f"{huge('m', [4096, 4096])} a = MatMul(m, m) {TO_COUNT}"),
        "multiplications",
    ),
    "trips": (
        lambda: shaped_by("""on = Constant<value=bool {1}>() zero = Constant<value_int=0>()
            n = Loop<body = b (int64 t, bool c, int64 v)
                => (bool c, int64 w) { w = Neg(v) }>("", on, zero)"""),
        "4 million ops",
    ),
}


def refuse(name):
    make, message = BOMBS[name]
    model = make()
    with pytest.raises((taut.ModelError, taut.UnsupportedError), match=message):
        taut.Predictor(model).run(X)


@pytest.mark.parametrize("name", BOMBS)
def test_a_model_past_a_limit_is_refused(name):
    capped(refuse, name)


@pytest.mark.parametrize(
    ("name", "start", "limit"),
    [
        ("a.npy", b"\x93NUMPY\x02\x00" + (70_000).to_bytes(4, "little"), 65_536),
        ("a.safetensors", (100_000_001).to_bytes(8, "little") + b"{", 100_000_000),
    ],
    ids=["npy", "safetensors"],
)
def test_a_header_past_its_limit_is_refused(tmp_path, name, start, limit):
    (tmp_path / name).write_bytes(start)
    os.truncate(tmp_path / name, 2 * limit)
    with pytest.raises(taut.InputError, match=f"(?s){name}.*the limit is {limit}"):
        taut.load_tensors(tmp_path / name)


def train_a_long_chain():
    count = 100_000
    nodes = [helper.make_node("Neg", [f"v{i}"], [f"v{i + 1}"]) for i in range(count)]
    nodes.insert(0, helper.make_node("Mul", ["x", "w"], ["v0"]))
    model = make_model(nodes, {"x": [2]}, {f"v{count}": [2]}, {"w": f32([1, 1])})
    trainer = taut.Trainer(model.SerializeToString(), taut.L1(f"v{count}"), taut.SGD(1))
    assert trainer.step(X | {"target": f32([0, 0])})["loss"] == 1.5
    assert trainer.weights["w"].tolist() == [0.5, 0]


def test_a_chain_of_100_000_ops_needs_no_deep_stack():
    capped(train_a_long_chain)


def open_trainer(model=None, **options):
    return taut.Trainer(model or mlp().SerializeToString(), taut.CrossEntropy("logits"), **options)


def run_out_of_memory():
    model = mlp(hidden=1 << 14).SerializeToString()
    trainer, untouched = (open_trainer(model, fetch=["hidden"], memory="1TiB") for _ in range(2))
    with pytest.raises(taut.Error, match="out of memory"):
        trainer.step(samples(1 << 16))
    assert_same_arrays(trainer.step(samples(4)), untouched.step(samples(4)))
    assert_same_arrays(dict(trainer.weights), dict(untouched.weights))


def test_a_trainer_outlives_an_allocation_that_fails():
    capped(run_out_of_memory)


def fill_the_disk(folder):
    trainer = open_trainer(mlp(hidden=4096).SerializeToString())
    writers = {
        "a.onnx": trainer.save,
        "b.onnx": trainer.export,
        "c.npz": trainer.save_weights,
        "d.safetensors": trainer.save_weights,
    }
    for name, write in writers.items():
        write(Path(folder, name))
    before = {path: path.read_bytes() for path in Path(folder).iterdir()}
    trainer.step(samples(4))
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
    for name, write in writers.items():
        with pytest.raises(taut.Error, match=name):
            write(Path(folder, name))
    assert {path: path.read_bytes() for path in Path(folder).iterdir()} == before


def test_a_write_that_runs_out_of_room_leaves_the_old_file(tmp_path):
    capped(fill_the_disk, tmp_path)


def test_a_loss_that_is_not_finite_stops_the_run_and_spares_its_checkpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = samples(40)
    data["x"][25] = np.inf
    onnx.save(mlp(), "model.onnx")
    np.savez("data.npz", **data)
    flags = "--loss cross-entropy --batch-size 8 --no-shuffle --checkpoint-every 1 -o out.onnx"
    assert "step 4 of epoch 1" in run(f"train model.onnx --data data.npz {flags}", 1).stderr
    trainer = open_trainer()
    with pytest.raises(
        taut.InputError, match=r"step 4 of epoch 1\n.*sample 25 .*\n.*the loss is NaN"
    ):
        trainer.fit(data, batch_size=8, shuffle=False, progress=False)
    assert_same_arrays(dict(open_trainer("out.checkpoint.onnx").weights), dict(trainer.weights))


def test_a_model_opens_from_a_cache_of_links(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots/größe"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    onnx.save(
        mlp(),
        blobs / "model.onnx",
        save_as_external_data=True,
        location="model.data",
        size_threshold=0,
    )
    for name, digest in (("model.onnx", "1f"), ("model.data", "2e")):
        (blobs / name).rename(blobs / digest)
        (snapshot / name).symlink_to(f"../../blobs/{digest}")
    assert_same_arrays(
        dict(open_trainer(snapshot / "model.onnx").weights), dict(open_trainer().weights)
    )


def test_trainers_on_several_threads_repeat_bit_for_bit_and_one_can_be_shared():
    model, batch = noisy_net().SerializeToString(), samples(4096)

    def train(trainer, steps=12):
        for _ in range(steps):
            trainer.step(batch)
        return dict(trainer.weights)

    expected, shared = train(open_trainer(model, threads=2)), open_trainer(model, threads=2)
    with ThreadPoolExecutor(4) as pool:
        for weights in pool.map(lambda _: train(open_trainer(model, threads=2)), range(4)):
            assert_same_arrays(weights, expected)
        list(pool.map(lambda _: train(shared, 3), range(4)))
    assert_same_arrays(dict(shared.weights), expected)
