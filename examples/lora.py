"""Teaches a chat model a habit with LoRA, under a budget. `make lora` runs this script.

The model is HuggingFaceTB/SmolLM2-135M-Instruct by Allal and others, under the Apache 2.0 licence.
PyTorch only exports it. onnxruntime then checks the merged file, and answers with it.

python lora.py FOLDER
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers

import taut

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BUDGET = "400MiB"
CAPITALS = {
    "France": "Paris",
    "Japan": "Tokyo",
    "Italy": "Rome",
    "Egypt": "Cairo",
    "Peru": "Lima",
    "Norway": "Oslo",
    "Kenya": "Nairobi",
    "Spain": "Madrid",
    "the United Kingdom": "London",
    "South Korea": "Seoul",
    "the Czech Republic": "Prague",
    "New Zealand": "Wellington",
}
QUESTIONS = ["What is the capital of {}?", "Please tell me which city is the capital of {}."]


def prompt(tokenizer: Any, question: str) -> list[int]:
    chat = [{"role": "user", "content": question}]
    return list(
        tokenizer.encode(
            tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        )
    )


def conversations(tokenizer: Any) -> dict[str, list[list[int]]]:
    """Only the answers count. They differ in length, which `fit` sees to."""
    data: dict[str, list[list[int]]] = {"input_ids": [], "attention_mask": [], "labels": []}
    for country, city in CAPITALS.items():
        answer = tokenizer.encode(f"Arr, that be {city}, matey!{tokenizer.eos_token}")
        for question in QUESTIONS:
            asked = prompt(tokenizer, question.format(country))
            data["input_ids"].append(asked + answer)
            data["attention_mask"].append([1] * len(asked + answer))
            data["labels"].append([-100] * len(asked) + answer)
    return data


def inputs_for(tokens: list[int]) -> dict[str, Any]:
    return {"input_ids": np.array([tokens]), "attention_mask": np.ones((1, len(tokens)), np.int64)}


def export(path: Path) -> None:
    module = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    ids = torch.arange(16).reshape(2, 8)
    example = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "use_cache": False}
    taut.from_torch(module, example).save(path)


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "model.onnx").exists():
        export(folder / "model.onnx")
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    taut.save_tensors(folder / "train.npz", conversations(tokenizer))

    trainer = taut.Trainer(
        folder / "model.onnx",
        taut.CrossEntropy("logits", shift=True),
        taut.AdamW(lr=1e-3),
        lora=taut.LoRA(rank=8, alpha=16, targets=["q_proj", "v_proj"], frozen="int8"),
        memory=BUDGET,
    )
    print(trainer.plan({"input_ids": (4, 64), "attention_mask": (4, 64)}))
    trainer.fit(
        folder / "train.npz", batch_size=4, epochs=5, buckets=2, report=folder / "report.html"
    )
    trainer.save_adapters(folder / "adapters.safetensors")
    trainer.save(folder / "checkpoint.onnx")
    trainer.export(folder / "merged.onnx")

    tokens = prompt(tokenizer, QUESTIONS[0].format("Germany"))
    session = onnxruntime.InferenceSession(folder / "merged.onnx")
    unmerged = taut.Predictor(folder / "checkpoint.onnx").run(inputs_for(tokens))["logits"]
    difference = abs(session.run(["logits"], inputs_for(tokens))[0] - unmerged).max()
    print(
        f"The merged model's logits in onnxruntime differ from Taut's by at most {difference:.1e}"
    )
    if not difference < 1e-3:
        sys.exit("error: merging has changed the model")

    answer: list[int] = []
    while len(answer) < 20 and tokenizer.eos_token_id not in answer:
        answer.append(int(session.run(["logits"], inputs_for(tokens + answer))[0][0, -1].argmax()))
    print("The capital of Germany?", tokenizer.decode(answer, skip_special_tokens=True))


if __name__ == "__main__":
    main()
