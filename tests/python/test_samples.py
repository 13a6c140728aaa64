"""Files of rows become the arrays that Python's own readers and `tokenizers` would make."""

import csv
import io
import json
import random
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from tokenizers import Tokenizer

import taut
from sample_files import write_chat_model, write_encoder, write_lines, write_table
from small_models import FEATURES, mlp

END, IGNORED = 2, -100
COLUMNS = [f"x{i}" for i in range(FEATURES)]


@pytest.fixture(scope="module")
def models(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("models")
    write_chat_model(folder / "chat")
    write_encoder(folder / "encoder", positions=256)
    onnx.save(mlp(), folder / "mlp.onnx")
    return folder


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def encode(model: Path, text: str) -> list[int]:
    return Tokenizer.from_file(str(model / "tokenizer.json")).encode(text).ids


def unpadded(samples: taut.Samples, name: str = "input_ids") -> list[list[int]]:
    arrays = samples.data.load()
    return [x[m > 0].tolist() for x, m in zip(arrays[name], arrays["attention_mask"], strict=True)]


def label_names(samples: taut.Samples) -> list[str]:
    return [samples.classes[i] for i in samples.data.load()["labels"]]


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_random_cells_are_read_as_python_wrote_them(
    models: Path, separator: str, line_end: str
) -> None:
    draw = random.Random(0)
    texts = ["".join(["<", *draw.choices(',;\t\n" aé€', k=i % 9), ">"]) for i in range(60)]
    labels = [draw.choice(["a,b", 'the "c"', "é"]) for _ in texts]
    writer = csv.writer(table := io.StringIO(), delimiter=separator, lineterminator="\n")
    writer.writerows(
        [[" Label ", "TEXT", ""], *([f" {x} ", y, ""] for x, y in zip(labels, texts, strict=True))]
    )
    writer.writerows([["", "", ""], []])
    Path("a.CSV").write_bytes(table.getvalue().replace("\n", line_end).encode("utf-8-sig"))

    samples = taut.Samples("a.CSV", models / "encoder")
    assert unpadded(samples) == [encode(models / "encoder", text) for text in texts]
    assert (samples.classes, label_names(samples)) == (sorted(set(labels)), labels)
    assert samples.loss == taut.CrossEntropy("logits")
    assert samples.head == taut.LinearHead(
        "last_hidden_state", 3, pooling="mean", mask="attention_mask"
    )


def test_other_columns_bare_quotes_and_numbered_classes(models: Path) -> None:
    Path("a.tsv").write_text('id\tbody\tstars\n1\ta 5" nail\t10\n2\tok\t9.0\n3\tno\t9\n')
    samples = taut.Samples("a.tsv", models / "encoder", text_column="Body", label_column="stars")
    assert unpadded(samples)[0] == encode(models / "encoder", 'a 5" nail')
    assert (samples.classes, label_names(samples)) == (["9", "10"], ["10", "9", "9"])


def test_long_texts_are_cut_before_their_closing_token(models: Path) -> None:
    texts = ["one two " * 200, "a"]
    write_lines("a.jsonl", [{"text": text, "label": i == 0} for i, text in enumerate(texts)])
    long, short = (encode(models / "encoder", text) for text in texts)
    for asked, length in [(None, 256), (8, 8), (1000, 256)]:
        with pytest.warns(UserWarning, match=f"1 of 2 samples are cut to {length} tokens"):
            samples = taut.Samples("a.jsonl", models / "encoder", max_length=asked)
        assert unpadded(samples) == [[*long[: length - 1], END], short]
        assert (samples.cut, label_names(samples)) == (1, ["true", "false"])


def test_only_answers_and_completions_are_learnt(models: Path) -> None:
    user, answer = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes"}
    rows = [
        {"messages": [user, answer | {"role": " Assistant"}, user, answer]},
        {"prompt": [user, answer, user], "completion": [answer]},
        {"prompt": "Two and two:", "completion": " four"},
        {"text": "All of it.", "id": 7},
    ]
    write_lines("a.jsonl", rows)
    samples = taut.Samples("a.jsonl", models / "chat")
    assert (samples.loss, samples.head) == (taut.CrossEntropy("logits", shift=True), None)

    chat = 2 * "<|start|>user\nHi<|end|>\n<|start|>assistant\nYes<|end|>\n"
    texts = [chat, chat, "Two and two: four<|end|>", "All of it.<|end|>"]
    assert unpadded(samples) == [encode(models / "chat", text) for text in texts]
    decode = Tokenizer.from_file(str(models / "chat/tokenizer.json")).decode
    learnt = [
        decode([x for x in row if x != IGNORED], False) for row in unpadded(samples, "labels")
    ]
    assert [text.replace("\n", "") for text in learnt] == [
        "Yes<|end|>Yes<|end|>",
        "Yes<|end|>",
        " four<|end|>",
        "All of it.<|end|>",
    ]


def test_a_sample_whose_answer_is_cut_off_is_left_out(models: Path) -> None:
    write_lines("a.jsonl", [{"prompt": p, "completion": " b"} for p in ("a", "one two " * 9)])
    with pytest.warns(UserWarning, match="are cut|are left out") as caught:
        samples = taut.Samples("a.jsonl", models / "chat", max_length=6)
    assert (len(samples.data), samples.cut) == (1, 1)
    assert "1 sample(s) are left out" in str(caught[-1].message)


@pytest.mark.parametrize(
    ("labels", "loss", "classes", "head"),
    [
        (["0", "2", "2"], taut.CrossEntropy("logits"), ["0", "1", "2"], None),
        (["c", "a", "b"], taut.CrossEntropy("logits"), ["a", "b", "c"], None),
        (["1", "2", "3"], taut.CrossEntropy("logits"), ["1", "2", "3"], None),
        (["b", "a", "b"], taut.CrossEntropy("logits"), ["a", "b"], taut.LinearHead("hidden", 2)),
        (["0.5", "2", "-1"], taut.MeanSquaredError("logits"), [], taut.LinearHead("hidden", 1)),
    ],
)
def test_numbers_and_the_model_decide_the_task(
    models: Path, labels: list[str], loss: object, classes: list[str], head: object
) -> None:
    x = np.random.default_rng(0).standard_normal((3, FEATURES))
    rows = [[i, *row[:2], y, *row[2:]] for i, (row, y) in enumerate(zip(x, labels, strict=True))]
    write_table("a.csv", ["", *COLUMNS[:2], "label", *COLUMNS[2:]], rows)
    Path("b.csv").write_text(Path("a.csv").read_text().replace(",", ";").replace(".", ","))
    for name in ("a.csv", "b.csv"):
        samples = taut.Samples(name, models / "mlp.onnx")
        assert (samples.loss, samples.classes, samples.head) == (loss, classes, head)
        arrays = samples.data.load()
        np.testing.assert_array_equal(arrays["x"], x)
        if classes:
            assert label_names(samples) == labels
        else:
            assert arrays["target"].tolist() == [[float(y)] for y in labels]


def test_the_classes_of_a_config_are_kept(models: Path) -> None:
    Path("named").mkdir()
    onnx.save(mlp(), "named/model.onnx")
    names = ["POSITIVE", "NEGATIVE", "NEUTRAL"]
    Path("named/config.json").write_text(json.dumps({"id2label": dict(enumerate(names))}))
    for labels in (["negative", "positive"], [1, 0]):
        write_table("a.csv", [*COLUMNS, "label"], [[0] * FEATURES + [y] for y in labels])
        samples = taut.Samples("a.csv", "named")
        assert (samples.classes, samples.head) == (names, None)
        assert label_names(samples) == ["NEGATIVE", "POSITIVE"]


NUMBERS = ",".join(COLUMNS) + ",label\n1,2,3,4,5,6,a\n"
BAD_FILES = [
    ("encoder", "csv", 'text,label\n"two\nlines",a\nb\n', 4, "has 1 cell"),
    ("encoder", "csv", "text,label\nso, so,a\n", 2, "needs quotes"),
    ("encoder", "csv", 'text,label\na,b\n"open,a\nc,d\n', 3, "never closed"),
    ("encoder", "csv", 'text,label\n"Hi" she said,a\n', 2, "after its closing quote"),
    ("encoder", "csv", "text,label\na,\n", 2, '"label" is empty'),
    ("encoder", "csv", "text,label\n ,a\n", 2, '"text" is empty'),
    ("encoder", "csv", "text,label\na,b\ntext,label\n", 3, "repeats the names"),
    ("encoder", "csv", "text,Text,label\na,b,c\n", 2, "two columns"),
    ("encoder", "csv", "text,mood\na,b\n", 2, 'no "label", but "text", "mood"'),
    ("encoder", "csv", "text,label\na,b\ncafé,c\n".encode("cp1252"), 3, "UTF-8"),
    ("encoder", "tsv", "text\tlabel\n".encode("utf-16"), 1, "UTF-8"),
    ("encoder", "csv", "text,label\n" + "a" * (4 << 20) + ",b\n", 2, "limit of 4194304 bytes"),
    ("encoder", "csv", "text,label\na,0.5\nb,1\nc,n/a\n", 4, "must be a number"),
    ("encoder", "jsonl", '{"text": "a", "label": [1]}', 1, "one number, or one name"),
    ("chat", "jsonl", '{"text": "a b"}\n\n{"text": "b",}\n', 3, "not JSON"),
    ("chat", "json", '[{"text": "a"}]', 1, "no list around"),
    ("chat", "jsonl", '{"text": ' + "[" * 99, 1, "nested more than 32"),
    ("chat", "jsonl", '{"prompt": "a"}', 1, 'no "completion"'),
    ("chat", "jsonl", '{"messages": [{"from": "gpt"}]}', 1, 'must have a "role"'),
    ("chat", "jsonl", '{"messages": "Hi"}', 1, "list of messages"),
    ("chat", "jsonl", '{"messages": [{"role": "user", "content": "a"}]}', 1, "nothing to learn"),
    ("mlp.onnx", "csv", NUMBERS + "1,2,nan,4,5,6,b\n", 3, '"x2" must be a finite number'),
    ("mlp.onnx", "csv", NUMBERS + '1,2,"3,000",4,5,6,b\n', 3, "group thousands"),
    ("mlp.onnx", "csv", "1,2,3,4,5,6,0\n", 1, "must name the columns"),
    ("mlp.onnx", "csv", "a,b,label\n1,2,0\n", 2, 'has 2 feature(s): "a", "b"'),
]


@pytest.mark.parametrize(
    ("model", "ending", "content", "line", "cause"), BAD_FILES, ids=[x[-1] for x in BAD_FILES]
)
def test_a_bad_row_is_named(
    models: Path, model: str, ending: str, content: str | bytes, line: int, cause: str
) -> None:
    Path(f"a.{ending}").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(taut.InputError, match=re.escape(cause)) as caught:
        taut.Samples(f"a.{ending}", models / model)
    assert f'line {line} of "a.{ending}"' in str(caught.value)
