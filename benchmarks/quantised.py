"""Times quantised files, generating, and LoRA on 4-bit weights, each beside its usual tool.

`make bench-quantised` runs this. The contenders take turns in one process.
"""

import argparse
import json
import logging
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download, snapshot_download
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import taut
from contest import verdict
from sampling import seconds_of

LLAMA = "HuggingFaceTB/SmolLM2-135M-Instruct"
THREADS, NEW_TOKENS = 2, 128
MOST_OF_F32, MOST_OF_PYTORCH = 1.1, 0.5
RNG = np.random.default_rng(0)


def take_turns(works: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, list[float]]:
    """Each turn is at least a tenth of a second, and starts once the other's threads are idle."""
    for work in works.values():
        work()
    seconds: dict[str, list[float]] = {title: [] for title in works}
    for _ in range(rounds):
        for title, work in works.items():
            time.sleep(0.1)
            turn = [seconds_of(work)]
            while sum(turn) < 0.1:
                turn.append(seconds_of(work))
            seconds[title].append(statistics.median(turn))
    return seconds


def ratio(ours: list[float], theirs: list[float]) -> float:
    return statistics.median(a / b for a, b in zip(ours, theirs, strict=True))


def time_inference(title: str, model: str, inputs: dict[str, Any], rounds: int) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(model, options)
    predictor = taut.Predictor(model, threads=THREADS)
    works = {"ours": partial(predictor.run, inputs), "theirs": partial(session.run, None, inputs)}
    ours, theirs = take_turns(works, rounds).values()
    print_lead(title, ours, theirs)


def print_lead(title: str, ours: list[float], theirs: list[float]) -> None:
    lead = ratio(theirs, ours)
    times = "".join(f"{1e3 * statistics.median(x):>12.1f}" for x in (ours, theirs))
    print(f"{title:<36}{times}{lead:>8.2f}  {verdict(lead >= 1)}", flush=True)


def encoders(folder: Path, rounds: int) -> None:
    source = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    quantiser = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True)
    quantiser.process()
    onnx.save(quantiser.model.model, folder / "int4.onnx")
    quantize_dynamic(onnx.load(source), folder / "int8.onnx", per_channel=True)
    for variant in ("int4", "int8"):
        model = str(folder / f"{variant}.onnx")
        for shape in ((1, 16), (8, 128)):
            ids = RNG.integers(1000, 20000, shape)
            inputs = {"input_ids": ids, "attention_mask": 1 + 0 * ids, "token_type_ids": 0 * ids}
            time_inference(f"MiniLM {variant}, {shape}", model, inputs, rounds)


def build(source: str, folder: Path, precision: str) -> None:
    builder = [
        sys.executable,
        "-m",
        "onnxruntime_genai.models.builder",
        "-p",
        precision,
        "-e",
        "cpu",
    ]
    builder += ["-i", source, "-o", str(folder), "-c", str(folder / "cache")]
    subprocess.run(builder, check=True, capture_output=True)
    settings = json.loads((folder / "genai_config.json").read_text())
    settings["model"]["decoder"]["session_options"]["intra_op_num_threads"] = THREADS
    (folder / "genai_config.json").write_text(json.dumps(settings))


def time_generating(title: str, folder: Path, rounds: int) -> None:
    """The time for each token is that after the first, and so leaves the prompt out."""
    import onnxruntime_genai as genai

    chat = [{"role": "user", "content": "Write a long story about a lighthouse keeper."}]
    prompt = taut.Tokenizer(folder).chat(chat, generation_prompt=True)
    generator, model = taut.Generator(folder, threads=THREADS), genai.Model(str(folder))
    ours, theirs = [], []
    for _ in range(rounds + 1):
        time.sleep(0.1)
        ours.append(1 / generator.generate(prompt, max_tokens=NEW_TOKENS).tokens_per_second)
        time.sleep(0.1)
        settings = genai.GeneratorParams(model)
        settings.set_search_options(max_length=len(prompt) + NEW_TOKENS, do_sample=False)
        peer = genai.Generator(model, settings)
        peer.append_tokens(prompt)
        peer.generate_next_token()
        seconds = []
        while not peer.is_done():
            seconds.append(seconds_of(peer.generate_next_token))
        theirs.append(statistics.mean(seconds))
    print_lead(title, ours[1:], theirs[1:])


def floats(source: str, folder: Path, rounds: int) -> None:
    build(source, folder, "fp32")
    time_generating("SmolLM2 f32, generating a token", folder, rounds)


def decoder(source: str, folder: Path, rounds: int) -> None:
    build(source, folder, "int4")
    time_generating("SmolLM2 int4, generating a token", folder, rounds)
    model = str(folder / "model.onnx")
    caches = [x.name for x in taut.Model(model).inputs if x.name.startswith("past")]
    for new, cached in ((128, 0), (1, 32)):
        inputs: dict[str, Any] = {
            "input_ids": RNG.integers(1000, 20000, (1, new)),
            "attention_mask": np.ones((1, new + cached), np.int64),
        }
        inputs |= {name: RNG.standard_normal((1, 3, cached, 64), np.float32) for name in caches}
        time_inference(f"SmolLM2 int4, {new} after {cached}", model, inputs, rounds)


def adapters(source: str, folder: Path, rounds: int) -> None:
    import peft

    torch.set_num_threads(THREADS)
    load: Any = partial(transformers.AutoModelForCausalLM.from_pretrained, dtype=torch.float32)
    load(source).save_pretrained(folder)
    settings: Any = transformers.BitsAndBytesConfig
    packing = settings(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    lora = peft.LoraConfig(r=8, lora_alpha=8, target_modules="all-linear")
    module = peft.get_peft_model(load(source, device_map="cpu", quantization_config=packing), lora)
    optimizer = torch.optim.AdamW([x for x in module.parameters() if x.requires_grad], 1e-5)

    def torch_step(ids: torch.Tensor) -> None:
        module.train()(input_ids=ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    loss = taut.CrossEntropy("logits", shift=True)
    narrow, wide = (
        taut.Trainer(folder, loss, taut.AdamW(1e-5), lora=each, threads=THREADS)
        for each in (taut.LoRA(8, frozen="int4"), taut.LoRA(8))
    )
    print("\nLoRA on 4 bits, tokens    step, s  of f32's       of PyTorch's")
    for tokens in (512, 64):
        ids = RNG.integers(1000, 40000, (1, tokens))
        batch = {"input_ids": ids, "labels": ids}
        works: dict[str, Callable[[], object]] = {
            "int4": partial(narrow.step, batch),
            "f32": partial(wide.step, batch),
            "PyTorch": partial(torch_step, torch.from_numpy(ids)),
        }
        ours, plain, theirs = take_turns(works, rounds).values()
        of_f32, of_torch = ratio(ours, plain), ratio(ours, theirs)
        print(
            f"{tokens:>22}{statistics.median(ours):>11.2f}{of_f32:>10.2f} "
            f"{verdict(of_f32 <= MOST_OF_F32):<7}{of_torch:>11.2f} "
            f"{verdict(of_torch <= MOST_OF_PYTORCH)}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    source = snapshot_download(LLAMA, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    print(f"{'Taut, ms':>48}  theirs, ms    lead")
    logging.disable(logging.WARNING)  # The quantisers tell of each node.
    with tempfile.TemporaryDirectory() as folder:
        encoders(Path(folder), rounds)
    for measure in (floats, decoder, adapters):
        with tempfile.TemporaryDirectory() as folder:
            measure(source, Path(folder), rounds)


if __name__ == "__main__":
    main()
