"""Builds a linear model, fits it to noisy points and runs the exported file."""

import sys
import tempfile
from pathlib import Path

import numpy as np

import taut

SLOPES = np.array([[2.0], [-1.0], [0.5]], dtype=np.float32)


def linear_model() -> taut.Model:
    builder = taut.Builder()
    x = builder.input("x", "float32", ["batch", 3])
    weight = builder.parameter("weight", np.zeros((3, 1), dtype=np.float32))
    builder.output(builder.op("MatMul", [x, weight], name="y"), "float32", ["batch", 1])
    return builder.build()


def main() -> None:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((1000, 3), dtype=np.float32)
    target = x @ SLOPES + 0.01 * rng.standard_normal((1000, 1), dtype=np.float32)

    trainer = taut.Trainer(
        linear_model(), loss=taut.MeanSquaredError("y"), optimizer=taut.SGD(lr=0.1)
    )
    trainer.fit({"x": x, "target": target}, batch_size=32, epochs=2)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "fitted.onnx"
        trainer.export(path)
        slopes = taut.Predictor(path).run({"x": np.eye(3, dtype=np.float32)})["y"]

    print(f"found the slopes {slopes.ravel().round(2)}; the true ones are {SLOPES.ravel()}")
    if not np.allclose(slopes, SLOPES, atol=0.01):
        sys.exit("error: the fit is off")


if __name__ == "__main__":
    main()
