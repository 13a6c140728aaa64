"""Starting several ranks, and the models that they train."""

import os
import subprocess
import sys

import numpy as np
import onnx

import taut
from text_models import build, f32, noise, with_open_batch

MPIRUN = ["mpirun", "--oversubscribe", "--bind-to", "none", "--mca", "btl", "self,vader"]
ENVIRONMENT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
CLASSES, WIDTH, LENGTH = 1030, 16, 6


def launch(count, *command, mpirun=MPIRUN):
    """A hang is a failure."""
    return subprocess.run(
        [*mpirun, "-n", str(count), *map(str, command)],
        env=os.environ | ENVIRONMENT,
        capture_output=True,
        text=True,
        timeout=300,
    )


def on_ranks(count, function, *arguments):
    """Runs a function of a test module on each rank, with strings for arguments."""
    folder, module = os.path.dirname(__file__), function.__module__
    code = f"import sys; sys.path.insert(0, {folder!r}); import {module}\n"
    code += f"{module}.{function.__name__}(*sys.argv[1:])"
    return launch(count, sys.executable, "-c", code, *arguments)


def passes_on_ranks(count, function, *arguments):
    result = on_ranks(count, function, *arguments)
    assert result.returncode == 0, result.stderr


def mlp(samples=24, middle="Tanh(p1)", extra=None, seed=0):
    """Its sizes divide by no number of ranks, and its last bias is shorter than that."""
    random, sizes = np.random.default_rng(seed), [7, 13, 11, 13, 5, 2]
    body, weights = "ratio = Constant<value_float=0.3>() on = Constant<value=bool {1}>()", {}
    for i in range(5):
        weights[f"w{i}"] = f32(random.normal(0, 0.5, sizes[i : i + 2]))
        weights[f"b{i}"] = f32(random.normal(0, 0.1, sizes[i + 1]))
        body += f" p{i} = Gemm(h{i}, w{i}, b{i})"
    body = body.replace("Gemm(h3", "Gemm(skip")
    body += f" h1 = Tanh(p0) h2 = {middle} h3 = Tanh(p2) skip = Add(h3, h1) h4 = Tanh(p3)"
    x = noise(samples, 7)
    model = onnx.load_from_string(
        with_open_batch(build(body, {"h0": x}, {"p4": noise(1, 2)}, weights | (extra or {})))
    )
    order = ["ratio", "on", "p0", "h1", "p1", "h2", "p2", "h3", "skip", "p3", "h4", "p4"]
    model.graph.node.sort(key=lambda node: order.index(node.output[0]))
    labels = np.where(np.arange(samples) % 5 == 1, -100, x[:, 0] > x[:, 1])
    return model.SerializeToString(), taut.CrossEntropy("p4"), {"h0": x, "labels": labels}


def tied_gpt(samples=24):
    """Three causal blocks, between an embedding and the projection that is tied to it."""
    random = np.random.default_rng(0)
    weights = {
        "table": f32(random.normal(0, 0.3, (CLASSES, WIDTH))),
        "positions": noise(LENGTH, WIDTH),
    }
    body = f"""mask = Constant<value=float[{LENGTH},{LENGTH}]
        {{{",".join(map(str, np.triu(np.full((LENGTH, LENGTH), -1e9), 1).ravel()))}}}>()
        e = Gather(table, ids) x0 = Add(e, positions)"""
    for i in range(3):
        block = """ $n = LayerNormalization($x, $g) $q = MatMul($n, $wq) $v = MatMul($n, $wv)
            $k = Transpose<perm=[0,2,1]>($n) $s = MatMul($q, $k) $m = Add($s, mask) $p = Softmax($m)
            $a = MatMul($p, $v) $r = Add($x, $a) $u = MatMul($r, $up) $f = Gelu($u)
            $d = MatMul($f, $down) $y = Add($r, $d)"""
        body += block.replace("$x", f"x{i}").replace("$y", f"x{i + 1}").replace("$", f"l{i}_")
        shapes = {
            "wq": (WIDTH, WIDTH),
            "wv": (WIDTH, WIDTH),
            "up": (WIDTH, 40),
            "down": (40, WIDTH),
        }
        weights |= {f"l{i}_{n}": f32(random.normal(0, 0.2, shape)) for n, shape in shapes.items()}
        weights[f"l{i}_g"] = f32(random.uniform(0.5, 1, WIDTH))
    body += " turned = Transpose(table) z = MatMul(x3, turned)"
    ids = random.integers(CLASSES, size=(samples, LENGTH))
    model = build(body, {"ids": ids}, {"z": noise(1, LENGTH, CLASSES)}, weights, opset=20)
    data = {"ids": ids, "labels": np.where(ids % 4, ids, -100)}
    return with_open_batch(model), taut.CrossEntropy("z", shift=True), data


def layouts():
    """All for this number of ranks."""
    size = taut.world().size
    return [
        {"distributed": True, "pipeline_stages": stages, "shard_optimizer": shards}
        for stages in range(1, size + 1)
        for shards in (False, True)
        if size % stages == 0
    ]


def own_rows(trainer, data):
    return {name: x[trainer.replica :: trainer.replicas] for name, x in data.items()}
