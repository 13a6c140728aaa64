"""Peak resident memory as the system reports it, and random jobs to measure."""

import re
import shlex
import subprocess
import sys

import numpy as np

import taut
from command import run

# A child's peak starts at its parent's size, so a small process starts the command.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def peak_bytes(arguments):
    command = [sys.executable, "-S", "-c", MEASURE, "taut", *shlex.split(arguments)]
    return 1024 * int(subprocess.check_output(command))


def minimum_of_command(arguments):
    return int(re.search(r"\((\d+) bytes\)", run(f"{arguments} --memory 1", 3).stderr)[1])


class Net:
    """Builds a model whose sizes are drawn at random, with data for it."""

    def __init__(self, random):
        self.random, self.builder, self.count = random, taut.Builder(), 0

    def size(self, low, high):
        """Small and large sizes are equally likely."""
        return int(np.exp(self.random.uniform(np.log(low), np.log(high + 1))))

    def op(self, kind, *inputs, **attributes):
        names = [x if isinstance(x, str) else self.builder.constant(x) for x in inputs]
        return self.builder.op(kind, names, **attributes)

    def noise(self, *shape):
        return self.random.standard_normal(shape, np.float32)

    def weight(self, *shape):
        self.count += 1
        return self.builder.parameter(f"layer{self.count}.weight", self.noise(*shape) / 32)

    def finish(self, logits, shape):
        self.builder.output(self.op("Identity", logits, name="logits"), "float32", shape)
        self.builder.build().save("model.onnx")


def perceptron(net, samples):
    """It is anything from two wide layers to many hundred narrow ones."""
    depth = net.size(2, 800)
    width = net.size(8, int((6e6 / depth) ** 0.5))
    x = net.builder.input("x", "float32", ["batch", width])
    for _ in range(depth):
        x = net.op("Tanh", net.op("MatMul", x, net.weight(width, width)))
    net.finish(x, ["batch", width])
    return {"x": net.noise(samples, width), "labels": np.arange(samples) % width}, ""


def decoder(net, samples):
    """A causal transformer with a tied table and a padding mask, on samples of many lengths."""
    op, width, words = net.op, 4 * net.size(4, 40), net.size(50, 30_000)
    ids, mask = (net.builder.input(x, "int64", ["batch", "length"]) for x in ("ids", "mask"))
    positions = op("Range", 0, op("Gather", op("Shape", ids), 1), 1)
    seen = op("LessOrEqual", op("Unsqueeze", positions, [0]), op("Unsqueeze", positions, [1]))
    seen = op("And", seen, op("Unsqueeze", op("Cast", mask, to=9), [1, 2]))
    bias = op("Where", seen, 0.0, float(np.finfo(np.float32).min))

    def linear(x):
        return op("MatMul", x, net.weight(width, width))

    def heads(x, perm):
        return op("Transpose", op("Reshape", linear(x), [0, 0, 4, width // 4]), perm=perm)

    table = net.weight(words, width)
    x = op("Gather", table, ids)
    for _ in range(net.size(1, 24)):
        y = op("LayerNormalization", x, net.weight(width))
        scores = op("MatMul", heads(y, [0, 2, 1, 3]), heads(y, [0, 2, 3, 1]))
        y = op("MatMul", op("Softmax", op("Add", scores, bias)), heads(y, [0, 2, 1, 3]))
        y = op("Reshape", op("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, width])
        x = op("Add", x, linear(op("Gelu", linear(y))))
    net.finish(op("MatMul", x, op("Transpose", table)), ["batch", "length", words])
    longest = net.size(8, 200)
    rows = [net.random.integers(words, size=net.size(4, longest)) for _ in range(samples)]
    return {"ids": rows, "mask": [np.ones_like(x) for x in rows], "labels": rows}, "--shift"


def convolutions(net, samples):
    """Its kernels have tables and generated code, which grow with the image and the layers."""
    side, channels = net.size(16, 320), 3
    x = net.builder.input("x", "float32", ["batch", 3, side, side])
    for _ in range(net.size(1, 8)):
        size, stride, out = net.random.choice([1, 3, 5]), net.size(1, 2), 16 * net.size(1, 3)
        kernel = net.weight(out, channels, size, size)
        x = net.op("Conv", x, kernel, pads=[size // 2] * 4, strides=[stride] * 2)
        x, channels = net.op("Relu", x), out
        if net.random.random() < 0.5:
            x = net.op("Conv", x, net.weight(out, 1, 3, 3), pads=[1] * 4, group=out)
        else:
            x = net.op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    x = net.op("Flatten", net.op("GlobalAveragePool", x))
    net.finish(net.op("MatMul", x, net.weight(channels, 10)), ["batch", 10])
    return {"x": net.noise(samples, 3, side, side), "labels": np.arange(samples) % 10}, ""


def audio(net, samples):
    """Rows this long make a library of convolutions generate the most code."""
    length, channels = net.size(2000, 40_000), 1
    x = net.builder.input("x", "float32", ["batch", 1, length])
    for _ in range(net.size(2, 5)):
        size, stride, out = net.size(2, 10), net.size(1, 2), 16 * net.size(1, 8)
        x = net.op("Relu", net.op("Conv", x, net.weight(out, channels, size), strides=[stride]))
        channels = out
    x = net.op("Flatten", net.op("GlobalAveragePool", x))
    net.finish(net.op("MatMul", x, net.weight(channels, 10)), ["batch", 10])
    return {"x": net.noise(samples, 1, length), "labels": np.arange(samples) % 10}, ""


def recurrence(net, samples):
    steps, width = net.size(4, 300), net.size(8, 200)
    x = net.builder.input("x", "float32", ["batch", steps, width])
    x = net.op("Transpose", x, perm=[1, 0, 2])
    for _ in range(net.size(1, 3)):
        weights = (net.weight(1, 4 * width, width) for _ in range(2))
        x = net.op("Squeeze", net.op("LSTM", x, *weights, hidden_size=width), [1])
    net.finish(net.op("MatMul", net.op("Gather", x, -1), net.weight(width, 10)), ["batch", 10])
    return {"x": net.noise(samples, steps, width), "labels": np.arange(samples) % 10}, ""


FAMILIES = [perceptron, decoder, convolutions, audio, recurrence]
ANY_JOB = ["--offload .", "--precision bf16", "--pack-rows always"]
TRAINING = [
    "--optimizer sgd",
    "--accumulate 2",
    "--clip-norm 1",
    "--validation data.npz",
    "--checkpoint run.onnx --checkpoint-every 2",
    "--report report.html --log log.jsonl",
    "--lora-rank 2",
    "--lora-rank 2 --frozen int8",
    "--fetch logits --results results.npz",
]


def draw_job(seed):
    """Writes a model and its data here, and returns the command's arguments."""
    net = Net(np.random.default_rng(seed))
    batch = 2 * net.size(1, 4)
    data, loss = FAMILIES[seed % len(FAMILIES)](net, 3 * batch)
    taut.save_tensors("data.npz", data)
    flags = [x for x in ANY_JOB if net.random.random() < 0.4]
    flags += [f"model.onnx --data data.npz --batch-size {batch} --threads {net.size(1, 64)}"]
    if net.random.random() < 0.2:
        return f"run {' '.join(flags)} -o out.npz"
    # Two flags that start alike would contradict each other.
    flags += {x.split()[0]: x for x in TRAINING if net.random.random() < 0.3}.values()
    return f"train {' '.join(flags)} --loss cross-entropy {loss} --lr 1e-5 -o out.onnx"
