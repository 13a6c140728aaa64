"""The benchmark models train as they do in PyTorch."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import taut
from following import assert_follows, torch_step
from time_taut import loss_of
from workloads import WORKLOADS, Workload, export


@dataclass
class Run:
    workload: Workload
    trainer: taut.Trainer
    batch: dict
    losses: list
    folder: Path


@pytest.fixture(scope="module", params=["mlp", "resnet18", "gpt-tied", "encoder", "speech-ctc"])
def run(request, tmp_path_factory):
    workload = WORKLOADS[request.param]
    folder = tmp_path_factory.mktemp(workload.name)
    export(workload, folder)
    optimizer = getattr(taut, workload.optimizer.kind)(**workload.optimizer.options)
    trainer = taut.Trainer(
        folder / f"{workload.name}.onnx", loss_of(workload.onnx.output), optimizer
    )
    batch = taut.load_tensors(folder / f"{workload.name}.npz")
    losses = [float(trainer.step(batch)["loss"]) for _ in range(10)]
    return Run(workload, trainer, batch, losses, folder)


def test_the_loss_follows_pytorch(run):
    model, batch = run.workload.model(), run.workload.batch()
    optimizer = run.workload.optimizer.build(model)

    expected = [torch_step(optimizer, model(**batch)) for _ in range(10)]

    exported = model.get_submodule(run.workload.onnx.submodule)
    assert sorted(run.trainer.parameters) == sorted(dict(exported.named_parameters()))
    assert_follows(run.losses, expected)


def test_the_trained_file_gives_the_same_outputs_in_onnxruntime(run):
    path = run.folder / "trained.onnx"
    run.trainer.export(path)
    onnx.checker.check_model(path)

    if run.workload.onnx.output == "log_probs":
        features = {"features": run.batch["features"]}
        (expected,) = onnxruntime.InferenceSession(path).run(None, features)
        labels = (run.batch[name] for name in ("targets", "input_lengths", "target_lengths"))
        loss = run.trainer.evaluate(run.batch)["loss"]
        np.testing.assert_allclose(loss, taut.ctc.loss(expected, *labels), rtol=1e-4)
        return

    # The loss alone is one number, so compare the logits too.
    model = onnx.load(path)
    (loss_node,) = (node for node in model.graph.node if node.op_type == "SoftmaxCrossEntropyLoss")
    logits = loss_node.input[0]
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info(logits))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    expected_loss, expected_logits = session.run(["loss", logits], run.batch)

    outputs = taut.Predictor(path, fetch=[logits]).run(run.batch)
    np.testing.assert_allclose(outputs[logits], expected_logits, rtol=1e-4, atol=1e-4)
    for loss in (outputs["loss"], run.trainer.evaluate(run.batch)["loss"]):
        np.testing.assert_allclose(loss, expected_loss, rtol=1e-4, atol=1e-4)
