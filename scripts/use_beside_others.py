"""Imports packages in the order given, and then has each compute the same product on two threads.

python use_beside_others.py taut torch onnx onnxruntime
"""

import importlib
import sys

packages = {name: importlib.import_module(name) for name in [*sys.argv[1:], "numpy"]}
taut, torch, np = packages["taut"], packages["torch"], packages["numpy"]

x, w = np.random.default_rng(0).standard_normal((2, 256, 256), dtype=np.float32)
builder = taut.Builder()
operands = [builder.input("x", "float32", [256, 256]), builder.parameter("w", w)]
builder.output(builder.op("MatMul", operands, name="y"), "float32", [256, 256])
model = builder.build().to_bytes()
packages["onnx"].checker.check_model(model)

torch.set_num_threads(2)
trainer = taut.Trainer(model, taut.MeanSquaredError("y"), taut.SGD(lr=0), fetch=["y"], threads=2)
for _ in range(2):
    ours = trainer.step({"x": torch.from_numpy(x), "target": x})["y"]
    np.testing.assert_allclose(ours, torch.from_numpy(x) @ torch.from_numpy(w), atol=1e-3)
    (theirs,) = packages["onnxruntime"].InferenceSession(model).run(None, {"x": x})
    np.testing.assert_allclose(ours, theirs, atol=1e-3)
print(f"{taut.__file__} works beside the others")
