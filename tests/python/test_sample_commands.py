"""Training, evaluating and predicting from files of rows, with metrics worked out in NumPy."""

import csv
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.typing import NDArray
from tokenizers import Tokenizer

import taut
from command import error_of, run, run_json
from peaks import peak_bytes
from sample_files import (
    MOODS,
    chats,
    reviews,
    write_chat_model,
    write_encoder,
    write_lines,
    write_table,
)
from small_models import FEATURES, make_model, mlp, run_onnxruntime, weights_of

COLUMNS = [f"x{i}" for i in range(FEATURES)]
X = np.random.default_rng(0).standard_normal((45, FEATURES), np.float32)


@pytest.fixture(autouse=True)
def files(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    write_encoder(Path("encoder"))
    write_table("reviews.csv", ["text", "label"], reviews(60))


def read_table(path: str) -> list[dict[str, str]]:
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def log_softmax(scores: NDArray[np.float32]) -> NDArray[np.float32]:
    return scores - np.log(np.exp(scores).sum(-1, keepdims=True))


def macro_f1(predicted: NDArray[np.int64], labels: NDArray[np.int64]) -> float:
    scores = []
    for each in {*predicted, *labels}:
        right = np.sum((predicted == each) & (labels == each))
        wrong = np.sum((predicted == each) != (labels == each))
        scores.append(right / (right + wrong / 2))
    return float(np.mean(scores))


def test_a_classifier_is_trained_evaluated_and_run_with_no_further_flags() -> None:
    write_table("train.csv", ["body", "mood"], reviews(60))
    flags = "--text-column body --label-column mood --validation-split 0.1 --lr 0.03 --epochs 8"
    result = run(f"train encoder/ --data train.csv {flags} -o classifier/")
    assert '60 samples of 3 classes: "glad", "sad", "so so"' in result.stderr
    assert 'loss: cross-entropy of "logits"' in result.stderr
    assert "accuracy 100.00%" in result.stdout.splitlines()[-1]

    # Some labels are wrong, so that accuracy and F1 differ.
    held_out = [(x, "sad" if i % 4 == 0 else y) for i, (x, y) in enumerate(reviews(37, seed=1))]
    write_table("held_out.csv", ["mood", "body"], [row[::-1] for row in held_out])
    tokenizer, model = Tokenizer.from_file("encoder/tokenizer.json"), "classifier/model.onnx"
    rows = [np.array([tokenizer.encode(text).ids]) for text, _ in held_out]
    feeds = [{"input_ids": ids, "attention_mask": np.ones_like(ids)} for ids in rows]
    logs = log_softmax(np.concatenate([run_onnxruntime(model, x)["logits"] for x in feeds]))
    labels, best = np.array([list(MOODS).index(y) for _, y in held_out]), logs.argmax(1)
    assert run_json("evaluate classifier/ --data held_out.csv") == pytest.approx(
        {
            "loss": -logs[np.arange(len(labels)), labels].mean(),
            "accuracy": np.mean(best == labels),
            "f1": macro_f1(best, labels),
        },
        rel=1e-4,
    )

    write_table("new.csv", ["body"], [row[:1] for row in held_out])
    run("run classifier/ --data new.csv -o predictions.csv")
    table = read_table("predictions.csv")
    assert [row["mood"] for row in table] == [list(MOODS)[i] for i in best]
    shown = [[float(row[f"p_{mood}"]) for mood in MOODS] for row in table]
    np.testing.assert_allclose(shown, np.exp(logs), atol=1e-5)

    write_table("odd.csv", ["body", "mood"], [("a", "sad"), ("b", "angry")])
    error = error_of("evaluate classifier/ --data odd.csv")
    assert 'line 3 of "odd.csv" has the label "angry"' in error


def test_chats_train_adapters_and_have_a_perplexity() -> None:
    write_chat_model(Path("chat"))
    write_lines("chats.jsonl", chats(10))
    arrays = taut.Samples("chats.jsonl", "chat").data.load()
    logs = log_softmax(taut.Predictor("chat").run(arrays)["logits"])[:, :-1]
    labels = arrays["labels"][:, 1:]
    loss = -logs[labels >= 0][np.arange(np.sum(labels >= 0)), labels[labels >= 0]].mean()
    before = run_json("evaluate chat/ --data chats.jsonl")
    assert sorted(before) == ["accuracy", "loss", "perplexity"]
    assert (before["loss"], before["perplexity"]) == pytest.approx((loss, np.exp(loss)), rel=1e-4)

    result = run("train chat/ --data chats.jsonl --lora-rank 2 --log log.txt -o tuned/")
    assert "learning rate: 0.0005" in result.stderr
    assert len(Path("log.txt").read_text().splitlines()) == 3 + 1  # Batches of 4, and the epoch.
    assert run_json("evaluate tuned/ --data chats.jsonl")["loss"] < before["loss"]
    assert json.loads(Path("tuned/taut_data.json").read_text())["task"] == "next_token"


def test_a_language_model_becomes_a_classifier() -> None:
    write_chat_model(Path("chat"))
    job = "train chat/ --data reviews.csv --validation reviews.csv --lora-rank 2 --lr 0.03"
    last = run_json(f"{job} --epochs 3 -o classifier/")["epochs"][-1]
    metrics = run_json("evaluate classifier/ --data reviews.csv")
    assert metrics["loss"] == pytest.approx(last["validation_loss"], rel=1e-3)
    assert metrics["accuracy"] == 1


def test_pretrained_weights_move_less_than_a_new_head() -> None:
    run("train encoder/ --data reviews.csv --batch-size 60 --weight-decay 0 -o tuned/")
    before, after = (weights_of(onnx.load(f"{x}/model.onnx")) for x in ("encoder", "tuned"))
    # Adam's first step is as long as its rate.
    moved = np.abs(after["dense.weight"] - before["dense.weight"]).max()
    assert (moved, np.abs(after["head.bias"]).max()) == pytest.approx((5e-5, 5e-4), rel=0.01)


def test_a_resumed_run_has_the_same_bits() -> None:
    job = "train encoder/ --data reviews.csv"
    first = "--validation-split 0.2 --seed 5 --max-length 6"
    whole = run_json(f"{job} {first} --epochs 2 -o whole/")["epochs"]
    run(f"{job} {first} --resume -o parts/")
    (last,) = run_json(f"{job} --resume --epochs 2 -o parts/")["epochs"]
    assert last["validation_loss"] == whole[1]["validation_loss"]
    np.testing.assert_equal(*(weights_of(onnx.load(f"{x}/model.onnx")) for x in ("whole", "parts")))
    run("export parts.checkpoint.onnx -o exported/")
    assert Path("exported/taut_data.json").read_text() == Path("whole/taut_data.json").read_text()


def test_the_seed_chooses_the_samples_that_are_held_out() -> None:
    labels = X[:, :3].argmax(1)
    losses = -log_softmax(run_onnxruntime(mlp().SerializeToString(), {"x": X})["logits"])[
        np.arange(45), labels
    ]

    def trained_on(seed: int) -> set[int]:
        model, seen = mlp().SerializeToString(), []
        trainer = taut.Trainer(
            model, taut.CrossEntropy("logits"), taut.SGD(lr=0), fetch=["x"], seed=seed
        )
        (epoch,) = trainer.fit(
            {"x": X, "labels": labels},
            validation_split=0.2,
            on_step=lambda now: seen.extend(now.results["x"][:, 0]),
            progress=False,
        )
        is_seen = np.isin(X[:, 0], seen)
        assert len(seen) == is_seen.sum() == 36
        assert epoch.validation_loss == pytest.approx(losses[~is_seen].mean(), rel=1e-5)
        return set(np.flatnonzero(is_seen))

    assert trained_on(1) == trained_on(1) != trained_on(2)


def write_linear_model() -> None:
    node = onnx.helper.make_node("MatMul", ["x", "weight"], ["y"])
    weight = {"weight": np.full((FEATURES, 1), 0.1, np.float32)}
    onnx.save(make_model([node], {"x": ["n", FEATURES]}, {"y": ["n", 1]}, weight), "linear.onnx")


def test_values_are_estimated_and_columns_are_found_by_name() -> None:
    write_linear_model()
    price = X @ np.arange(FEATURES)
    write_table("a.csv", [*COLUMNS, "price"], np.c_[X, price])
    write_table("b.csv", ["price", *COLUMNS[::-1], "id"], np.c_[price, X[:, ::-1], X[:, 0]])
    result = run("train linear.onnx --data a.csv --label-column price -o tuned.onnx")
    assert 'loss: mse of "y"' in result.stderr
    assert "learning rate: 0.001" in result.stderr
    y = run_onnxruntime("tuned.onnx", {"x": X})["y"][:, 0]
    expected = {"loss": np.mean((y - price) ** 2), "mae": np.mean(np.abs(y - price))}
    assert run_json("evaluate tuned.onnx --data b.csv") == pytest.approx(expected, rel=1e-5)
    run("run tuned.onnx --data b.csv -o y.csv")
    np.testing.assert_allclose([float(row["price"]) for row in read_table("y.csv")], y, atol=1e-6)


def test_one_score_tells_two_classes_apart() -> None:
    write_linear_model()
    labels = np.int64(X[:, 0] > 0)
    rows = [[*x, ("no", "yes")[y]] for x, y in zip(X, labels, strict=True)]
    write_table("a.csv", [*COLUMNS, "label"], rows)
    assert "binary-cross-entropy" in run("train linear.onnx --data a.csv -o tuned.onnx").stderr
    score = run_onnxruntime("tuned.onnx", {"x": X})["y"][:, 0]
    metrics = run_json("evaluate tuned.onnx --data a.csv")
    assert metrics["accuracy"] == pytest.approx(np.mean((score > 0) == labels))
    assert metrics["f1"] == pytest.approx(macro_f1(np.int64(score > 0), labels))
    run("run tuned.onnx --data a.csv -o y.csv")
    shown = [float(row["p_yes"]) for row in read_table("y.csv")]
    np.testing.assert_allclose(shown, 1 / (1 + np.exp(-score)), atol=1e-6)


def test_class_names_stay_text_in_a_spreadsheet() -> None:
    names = ["=1+1", "+a", "-b", "@c", '=F("x", 1)', "-1"]
    rows = [[*x, name] for x, name in zip(np.eye(FEATURES), names, strict=True)]
    write_table("a.csv", [*COLUMNS, "=label"], rows)
    onnx.save(mlp(), "mlp.onnx")
    run("train mlp.onnx --data a.csv --label-column =label --lr 0.1 --epochs 40 -o tuned.onnx")
    run("run tuned.onnx --data a.csv -o y.csv")
    written = [row["'=label"] for row in read_table("y.csv")]
    assert written == [f"'{name}" for name in names[:-1]] + ["-1"]


def test_python_takes_the_same_files() -> None:
    samples = taut.Samples("reviews.csv", "encoder")
    trainer = taut.Trainer("encoder", samples.loss, head=samples.head)
    write_table("held_out.csv", ["text", "label"], [("bad", "sad"), ("plain", "so so")])
    (epoch,) = trainer.fit("reviews.csv", validation="held_out.csv", progress=False)
    metrics = trainer.evaluate_on("held_out.csv")
    assert metrics["loss"] == pytest.approx(epoch.validation_loss)
    trainer.export("tuned/")
    assert run_json("evaluate tuned/ --data held_out.csv") == pytest.approx(metrics)
    write_table("other.csv", ["text", "label"], [("a", "x"), ("b", "y")])
    with pytest.raises(taut.InputError, match="need a new head with 2"):
        trainer.fit("other.csv")


def test_memory_does_not_grow_with_the_rows(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delenv("TAUT_CHECK")
    peaks = []
    for count in (6_000, 36_000):
        write_table("a.csv", ["text", "label"], [(8 * (x + " "), y) for x, y in reviews(count)])
        peaks.append(peak_bytes("plan encoder/ --data a.csv --loss cross-entropy"))
    # The further rows have over 10 MiB of tokens.
    assert peaks[1] < peaks[0] + (2 << 20)


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("train encoder/model.onnx --data reviews.csv", 1, "texts need a tokenizer"),
        ("train encoder/ --data reviews.csv --data x.npz", 2, "but is both"),
        ("train encoder/ --data x.npz --max-length 9", 2, "apply only to JSON lines"),
        ("train encoder/ --data reviews.csv --memory 1MiB", 3, "opening the tokenizer needs"),
        ("evaluate encoder/ --data reviews.csv", 1, "train it on such data first"),
        ("run encoder/ --data reviews.csv -o out.csv", 1, "a table cannot hold it"),
        ("run encoder/ --data reviews.csv -o reviews.csv", 2, "a file that this command reads"),
    ],
)
def test_a_wrong_job_says_why(arguments: str, status: int, cause: str) -> None:
    assert cause in error_of(arguments, status)
