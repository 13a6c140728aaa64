"""Trains a convolutional net on Fashion-MNIST with the `taut` command; fails below 90% accuracy.

Fashion-MNIST is by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research
(arXiv:1708.07747), under the MIT licence. Debian ships it as dataset-fashion-mnist.
`make fashion-mnist` installs that and runs this script.
"""

import argparse
import gzip
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import taut

REQUIRED_ACCURACY = 0.90
# Learning rate and epochs of each run of `taut train`.
SCHEDULE = [(2e-3, 2), (2e-4, 1)]
ONNX_FLOAT = 1


def read_idx(path: Path) -> NDArray[np.uint8]:
    """An IDX file holds its rank in byte 3, then each size as a big-endian word, then the data."""
    raw = gzip.decompress(path.read_bytes())
    rank = raw[3]
    shape = np.frombuffer(raw, ">u4", count=rank, offset=4)
    return np.frombuffer(raw, np.uint8, offset=4 + 4 * rank).reshape(shape)


def read_split(folder: Path, prefix: str) -> dict[str, NDArray[np.uint8] | NDArray[np.int64]]:
    return {
        "images": read_idx(folder / f"{prefix}-images-idx3-ubyte.gz").reshape(-1, 1, 28, 28),
        "labels": read_idx(folder / f"{prefix}-labels-idx1-ubyte.gz").astype(np.int64),
    }


def convolutional_net() -> taut.Model:
    builder = taut.Builder()
    rng = np.random.default_rng(0)

    def weight(name: str, outputs: int, *fan_in: int) -> str:
        values = rng.normal(0, 1 / np.sqrt(3 * np.prod(fan_in)), (outputs, *fan_in))
        return builder.parameter(f"{name}.weight", values.astype(np.float32))

    def filled(name: str, size: int, value: float) -> str:
        return builder.parameter(name, np.full(size, value, dtype=np.float32))

    def stage(name: str, x: str, inputs: int, outputs: int) -> str:
        x = builder.op("Conv", [x, weight(name, outputs, inputs, 3, 3)], pads=[1, 1, 1, 1])
        initial = {"scale": 1, "bias": 0, "mean": 0, "variance": 1}
        norm = [filled(f"{name}.{part}", outputs, value) for part, value in initial.items()]
        x, _, _ = builder.multi_op("BatchNormalization", [x, *norm], ["", "", ""], training_mode=1)
        x = builder.op("MaxPool", [x], kernel_shape=[2, 2], strides=[2, 2])
        return builder.op("Relu", [x])

    def linear(name: str, x: str, inputs: int, outputs: int) -> str:
        operands = [x, weight(name, outputs, inputs), filled(f"{name}.bias", outputs, 0)]
        return builder.op("Gemm", operands, name=name, transB=1)

    x = builder.op("Cast", [builder.input("images", "uint8", ["batch", 1, 28, 28])], to=ONNX_FLOAT)
    x = builder.op("Mul", [x, builder.constant(1 / 255)])
    x = stage("stage2", stage("stage1", x, 1, 16), 16, 32)
    x = builder.op("Relu", [linear("hidden", builder.op("Flatten", [x]), 32 * 7 * 7, 128)])
    builder.output(linear("logits", x, 128, 10), "float32", ["batch", 10])
    return builder.build()


def run(command: str, folder: Path) -> None:
    print(f"\n$ {command}", flush=True)
    subprocess.run(shlex.split(command), cwd=folder, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a convolutional net on Fashion-MNIST.")
    parser.add_argument("folder", type=Path, help="where to write the data and the models")
    parser.add_argument("--dataset", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    args = parser.parse_args()

    args.folder.mkdir(parents=True, exist_ok=True)
    test = read_split(args.dataset, "t10k")
    taut.save_tensors(args.folder / "train.npz", read_split(args.dataset, "train"))
    taut.save_tensors(args.folder / "test.npz", test)
    convolutional_net().save(args.folder / "net0.onnx")

    # A trained file is in evaluation mode, so --mode puts BatchNormalization back in training.
    for i, (lr, epochs) in enumerate(SCHEDULE):
        run(
            f"taut train net{i}.onnx --data train.npz --loss cross-entropy --mode train "
            f"--lr {lr} --batch-size 64 --epochs {epochs} --seed {i} -o net{i + 1}.onnx",
            args.folder,
        )
    run(
        f"taut run net{len(SCHEDULE)}.onnx --data test.npz --batch-size 250 -o logits.npy",
        args.folder,
    )

    accuracy = np.mean(np.load(args.folder / "logits.npy").argmax(axis=1) == test["labels"])
    print(f"\ntest accuracy: {accuracy:.2%}")
    if accuracy < REQUIRED_ACCURACY:
        sys.exit(f"error: that is below {REQUIRED_ACCURACY:.0%}")


if __name__ == "__main__":
    main()
