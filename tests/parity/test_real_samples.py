"""The commands on files of rows, with models from Hugging Face, which the first run downloads."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import transformers
from huggingface_hub import snapshot_download

from command import run, run_json
from peaks import peak_bytes
from sample_files import write_lines, write_table
from small_models import run_onnxruntime

PRAISE = ["A wonderful film.", "I loved every minute.", "Superb acting, great story.", "A joy."]
BLAME = ["A dreadful film.", "I hated every minute.", "Awful acting, dull story.", "A mess."]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    # Checking the graph after each pass takes time and memory that a user's job does not.
    monkeypatch.delenv("TAUT_CHECK", raising=False)


def test_chats_are_learnt_within_a_budget() -> None:
    folder = snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"]
    )
    chat = [{"role": "user", "content": "Who are you?"}, {"role": "assistant", "content": "Taut."}]
    write_lines("chats.jsonl", 2 * [{"messages": chat}])
    job = f"train {folder} --data chats.jsonl --lora-rank 8 --memory 400MiB --log log.txt -o tuned/"
    assert peak_bytes(job) <= 400 << 20

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer.apply_chat_template(chat[:1], add_generation_prompt=True, tokenize=False)
    ids = tokenizer(
        tokenizer.apply_chat_template(chat, tokenize=False), return_tensors="pt"
    ).input_ids
    labels = ids.clone()
    labels[:, : len(tokenizer(prompt).input_ids)] = -100
    losses = [
        transformers.AutoModelForCausalLM.from_pretrained(x).float()(ids, labels=labels).loss.item()
        for x in (folder, "tuned")
    ]
    first_step = json.loads(Path("log.txt").read_text().splitlines()[0])
    assert first_step["loss"] == pytest.approx(losses[0], rel=1e-3)
    assert losses[1] < losses[0]


def test_reviews_are_classified() -> None:
    folder = snapshot_download(
        "Xenova/all-MiniLM-L6-v2", allow_patterns=["*.json", "onnx/model.onnx"]
    )
    rows = [(text, "good") for text in PRAISE] + [(text, "bad") for text in BLAME]
    write_table("reviews.csv", ["text", "label"], 2 * rows)
    run(f"train {folder} --data reviews.csv --validation-split 0.1 --epochs 8 -o classifier/")
    held_out = [("A great and wonderful story.", "good"), ("Dull and awful.", "bad")]
    write_table("held_out.csv", ["text", "label"], held_out)
    metrics = run_json("evaluate classifier/ --data held_out.csv")
    assert (metrics["accuracy"], metrics["f1"]) == (1, 1)

    run("run classifier/ --data held_out.csv -o predictions.csv")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    batch = tokenizer([text for text, _ in held_out], padding=True, return_tensors="np")
    odds = np.exp(run_onnxruntime("classifier/onnx/model.onnx", dict(batch))["logits"])
    with open("predictions.csv", newline="") as file:
        table = list(csv.DictReader(file))
    assert [row["label"] for row in table] == ["good", "bad"]
    shown = [[float(row["p_bad"]), float(row["p_good"])] for row in table]
    np.testing.assert_allclose(shown, odds / odds.sum(1, keepdims=True), atol=1e-4)
