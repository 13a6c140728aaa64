"""Times inference beside onnxruntime. `make bench-inference` runs this."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnx
import torch
from huggingface_hub import hf_hub_download

from contest import Contender, hold, lead, median_seconds, verdict
from models import exported, parse_arguments
from workloads import WORKLOADS, Workload

SENTENCE_LENGTHS = {"minilm-16": 16, "minilm-128": 128}


def write_workload(workload: Workload, model_path: Path, inputs_path: Path) -> None:
    """As it would be deployed: in evaluation mode, and ending before the loss."""
    options = {"training": torch.onnx.TrainingMode.EVAL, "do_constant_folding": True}
    with exported(workload, **options) as folder:
        model = onnx.shape_inference.infer_shapes(onnx.load(folder / f"{workload.name}.onnx"))
    last = model.graph.node[-1]
    output = last.input[0] if last.op_type == "SoftmaxCrossEntropyLoss" else last.output[0]
    name, inputs = next(iter(workload.batch().items()))
    onnx.save(onnx.utils.Extractor(model).extract_model([name], [output]), model_path)
    np.savez(inputs_path, allow_pickle=False, **{name: inputs.numpy()})


def write_minilm(length: int, model_path: Path, inputs_path: Path) -> None:
    model_path.symlink_to(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    ids = np.random.RandomState(0).randint(1000, 30000, (1, length))
    np.savez(inputs_path, input_ids=ids, attention_mask=1 + 0 * ids, token_type_ids=0 * ids)


def main() -> None:
    parser = argparse.ArgumentParser(description="Times inference beside onnxruntime.")
    args = parse_arguments(parser, [*WORKLOADS, *SENTENCE_LENGTHS])
    print(f"{'':<12}Taut, ms  onnxruntime, ms  Taut's lead")
    for name in args.models:
        with tempfile.TemporaryDirectory() as folder:
            model, inputs = Path(folder, "model.onnx"), Path(folder, "inputs.npz")
            if name in WORKLOADS:
                write_workload(WORKLOADS[name], model, inputs)
            else:
                write_minilm(SENTENCE_LENGTHS[name], model, inputs)
            contenders = {
                title: Contender("time_inference.py", [title, str(model), str(inputs)])
                for title in ("Taut", "onnxruntime")
            }
            ours, theirs = hold(name, contenders, args.rounds).values()
        ratio = lead(ours, theirs)
        print(
            f"{name:<12}{1e3 * median_seconds(ours):>8.2f}{1e3 * median_seconds(theirs):>17.2f}"
            f"{ratio:>13.2f}  {verdict(ratio >= 1)}",
            flush=True,
        )


if __name__ == "__main__":
    main()
