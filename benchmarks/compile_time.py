"""Shows that compile time is near linear in a model's size. `make bench-compiler` runs this."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import taut
from taut.experimental import CompilerOptions

SIZES = [1_000, 10_000, 100_000]
MOST_GROWTH = 15
LOOP_DEPTH, MOST_LOOP_SECONDS = 20, 1.0
WIDTH = 8

Compiler = Callable[[bytes], taut.Trainer | taut.Predictor]
Nodes = list[onnx.NodeProto]
OPSETS = [helper.make_opsetid("", 20), helper.make_opsetid("local", 1)]


def floats(name: str, shape: list[int]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def finish(
    nodes: Nodes, last: str, weights: list[str], functions: list[onnx.FunctionProto]
) -> bytes:
    """A model from "x0" to the sum of `last`, with a square matrix for each of `weights`."""
    loss = helper.make_node("ReduceSum", [last], ["loss"], keepdims=0)
    matrix = np.eye(WIDTH, dtype=np.float32)
    graph = helper.make_graph(
        [*nodes, loss],
        "benchmark",
        [floats("x0", [WIDTH, WIDTH])],
        [floats("loss", [])],
        [numpy_helper.from_array(matrix, name) for name in weights],
    )
    model = helper.make_model(graph, opset_imports=OPSETS, functions=functions)
    return bytes(model.SerializeToString())


def layer(x: str, weight: str, y: str, activation: str = "Tanh") -> Nodes:
    return [
        helper.make_node("MatMul", [x, weight], [f"{y}.product"]),
        helper.make_node(activation, [f"{y}.product"], [f"{y}.bent"]),
        helper.make_node("Add", [x, f"{y}.bent"], [f"{y}.sum"]),
        helper.make_node("Softmax", [f"{y}.sum"], [y]),
    ]


def stack(size: int, make_layer: Callable[[str, str, str], Nodes]) -> bytes:
    count = size // len(layer("", "", ""))
    nodes = [node for i in range(count) for node in make_layer(f"x{i}", f"w{i}", f"x{i + 1}")]
    function = helper.make_function(
        "local", "layer", ["x", "w"], ["y"], layer("x", "w", "y"), OPSETS
    )
    return finish(nodes, f"x{count}", [f"w{i}" for i in range(count)], [function])


def equal_layers(size: int) -> bytes:
    return stack(size, layer)


def shuffled_layers(size: int) -> bytes:
    rng = np.random.default_rng(0)
    activations = ["Tanh", "Relu", "Sigmoid", "Gelu", "Softmax"]
    return stack(size, lambda x, w, y: layer(x, w, y, str(rng.choice(activations))))


def called_layers(size: int) -> bytes:
    return stack(size, lambda x, w, y: [helper.make_node("layer", [x, w], [y], domain="local")])


def nested_loops(depth: int) -> bytes:
    nodes = layer(f"x{depth}", "w", f"y{depth}")
    for level in range(depth, 0, -1):
        trip = helper.make_tensor_value_info(f"trip{level}", TensorProto.INT64, [])
        go_on = helper.make_tensor_value_info(f"go_on{level}", TensorProto.BOOL, [])
        x, y = (floats(f"{name}{level}", [WIDTH, WIDTH]) for name in "xy")
        body = helper.make_graph(nodes, f"body{level}", [trip, go_on, x], [go_on, y])
        nodes = [
            helper.make_node("Loop", ["two", "", f"x{level - 1}"], [f"y{level - 1}"], body=body)
        ]
    return finish([helper.make_node("Constant", [], ["two"], value_int=2), *nodes], "y0", ["w"], [])


def seconds_to_plan(make: Callable[[], taut.Trainer | taut.Predictor], repeats: int = 1) -> float:
    """The mean time from a model's bytes to a checked program."""
    start = time.perf_counter()
    for _ in range(repeats):
        make().plan({})
    return (time.perf_counter() - start) / repeats


def print_growth(
    title: str, compiler: Compiler, build: Callable[[int], bytes], rounds: int
) -> None:
    # An op is a kernel call of the program, so a training step has several for each ONNX node.
    ops_per_node = compiler(build(SIZES[0])).plan({}).steps / SIZES[0]
    makers = {ops: partial(compiler, build(round(ops / ops_per_node))) for ops in SIZES}
    # The sizes take turns, and a small one repeats until it has met as much noise as a large one.
    samples = [
        [seconds_to_plan(make, SIZES[-1] // ops) for ops, make in makers.items()]
        for _ in range(rounds)
    ]
    seconds = [statistics.median(times) for times in zip(*samples, strict=True)]
    growth = max(large / small for small, large in pairwise(seconds))
    verdict = "met" if growth <= MOST_GROWTH else "MISSED"
    print(f"{title:<32}{''.join(f'{s:>10.3f}' for s in seconds)}{growth:>9.1f}  {verdict}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Times the compiler on ever larger programs.")
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    keeping_calls = partial(taut.Trainer, experimental=CompilerOptions(inline_calls=False))

    print("Seconds to compile, by the ops in the program")
    print(f"{'':<32}{''.join(f'{ops:>10,}' for ops in SIZES)}   growth  (target: {MOST_GROWTH})")
    print_growth("inference, shuffled layers", taut.Predictor, shuffled_layers, rounds)
    print_growth("training, equal layers", taut.Trainer, equal_layers, rounds)
    print_growth("training, shuffled layers", taut.Trainer, shuffled_layers, rounds)
    print_growth("training, functions inlined", taut.Trainer, called_layers, rounds)
    print_growth("training, functions kept", keeping_calls, called_layers, rounds)

    print(f"\nSeconds to compile loops nested {LOOP_DEPTH} deep (target: {MOST_LOOP_SECONDS:g})")
    model = nested_loops(LOOP_DEPTH)
    for title, seconds in {
        "inference": seconds_to_plan(lambda: taut.Predictor(model)),
        "training": seconds_to_plan(lambda: taut.Trainer(model)),
    }.items():
        print(f"{title:<32}{seconds:>10.3f}  {'met' if seconds < MOST_LOOP_SECONDS else 'MISSED'}")


if __name__ == "__main__":
    main()
