"""The C API, called as a binding for another language would call it."""

import ctypes
import json
import re
import shutil
import subprocess
from ctypes import POINTER, byref, c_char_p, c_double, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import taut
from llamas import write_llama
from small_models import (
    PARAMETERS,
    assert_same_arrays,
    make_model,
    mlp,
    mlp_with_unknown_op,
    samples,
)
from small_tokenizers import write_chat_tokenizer
from text_models import noise

ROOT = Path(__file__).parents[2]
LIBRARY = Path(shutil.which("taut")).parents[1] / "lib/libtaut.so"
DTYPES = {0: np.bool_, 4: np.int64, 5: np.uint8, 11: np.float32, 12: np.float64}
SYSTEM, MODEL, INPUT, UNSUPPORTED, BUDGET = range(1, 6)
LOSS = {"loss": {"type": "cross_entropy", "logits": "logits"}}
BATCH = samples(8)


class Tensor(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_int32),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("data", c_void_p),
    )


c = ctypes.CDLL(LIBRARY)
c.taut_error_message.restype = c.taut_version.restype = c_char_p
c.taut_error_minimum_bytes.restype = c_int64
c.taut_tensors_at.restype = c.taut_tensors_find.restype = POINTER(Tensor)


class CError(Exception):
    """Holds the kind, the message and the minimum."""


def call(name, *arguments):
    function = c[f"taut_{name}"]
    function.restype = c_void_p
    if error := c_void_p(function(*arguments)):
        details = (
            c.taut_error_kind_of(error),
            c.taut_error_message(error).decode(),
            c.taut_error_minimum_bytes(error),
        )
        c.taut_error_free(error)
        raise CError(*details)


def make(name, *arguments):
    made = c_void_p()
    call(name, *arguments, byref(made))
    return made


def failure_of(function, *arguments):
    with pytest.raises(CError) as caught:
        function(*arguments)
    return caught.value.args


def open_one(kind, options, model=None):
    data = (model or mlp()).SerializeToString()
    model = make("model_from_bytes", data, c_size_t(len(data)))
    try:
        return make(
            f"{kind}_open",
            model,
            options if isinstance(options, bytes | None) else json.dumps(options).encode(),
        )
    finally:
        c.taut_model_free(model)


def tensors(arrays):
    codes = {np.dtype(dtype): code for code, dtype in DTYPES.items()}
    items = [
        Tensor(name.encode(), codes[x.dtype], x.ndim, (c_int64 * x.ndim)(*x.shape), x.ctypes.data)
        for name, x in arrays.items()
    ]
    return (Tensor * len(items))(*items), c_size_t(len(items))


def take(handle):
    """The arrays of a list, or the shapes if they have no data."""
    found = {}
    for index in range(c.taut_tensors_count(handle)):
        x = c.taut_tensors_at(handle, c_size_t(index)).contents
        assert c.taut_tensors_find(handle, x.name).contents.data == x.data
        shape = x.shape[: x.rank] if x.rank >= 0 else None
        size = x.data and int(np.prod(shape)) * np.dtype(DTYPES[x.dtype]).itemsize
        found[x.name.decode()] = (
            np.frombuffer(ctypes.string_at(x.data, size), DTYPES[x.dtype]).reshape(shape)
            if x.data
            else shape
        )
    assert not c.taut_tensors_at(handle, c_size_t(len(found)))
    assert not c.taut_tensors_find(handle, b"no such")
    c.taut_tensors_free(handle)
    return found


def test_it_trains_as_python_does(tmp_path):
    common = {
        "clip_norm": 0.5,
        "accumulate": 2,
        "fetch": ["logits"],
        "memory": "64MiB",
        "groups": {"*.bias": {"lr": 0.5}},
    }
    ours = open_one(
        "trainer",
        LOSS
        | common
        | {
            "optimizer": {"type": "adam", "betas": [0.8, 0.9], "amsgrad": True},
            "lr_schedule": {"warmup_steps": 4},
        },
    )
    theirs = taut.Trainer(
        mlp().SerializeToString(),
        taut.CrossEntropy("logits"),
        taut.Adam(betas=(0.8, 0.9), amsgrad=True),
        lr_schedule=taut.LRSchedule(warmup_steps=4),
        **common,
    )
    assert take(make("trainer_inputs", ours)) == {"x": [-1, 6], "labels": None}
    assert list(take(make("trainer_weight_names", ours))) == PARAMETERS
    plan, (batch, count) = (c_int64 * 16)(*[-1] * 16), tensors(BATCH)
    for _ in ("with data", "without"):
        call("trainer_plan", ours, batch, count, plan)
        assert (plan[0], plan[4]) == (
            theirs.plan(BATCH).total_bytes,
            theirs.plan(BATCH).arena_bytes,
        )
        assert plan[7] == theirs.plan(BATCH).overhead_bytes
        assert not any(plan[8:])
        batch[0].data = None

    bias = theirs.weights["fc2.bias"] = np.float32([1, 2, 3])
    call("trainer_set_weight", ours, tensors({"fc2.bias": bias})[0])
    call("trainer_set_hyperparameter", ours, b"lr", c_double(0.25))
    theirs.set_hyperparameters(lr=0.25)
    for _ in range(3):
        call("trainer_step", ours, *tensors(BATCH), None)
        theirs.step(BATCH)
    assert_same_arrays(
        take(make("trainer_evaluate", ours, *tensors(BATCH))), theirs.evaluate(BATCH)
    )
    assert_same_arrays(
        take(make("trainer_weight", ours, b"fc1.weight")),
        {"fc1.weight": theirs.weights["fc1.weight"]},
    )
    for name in ("save", "export"):
        call(f"trainer_{name}", ours, bytes(tmp_path / "größe.onnx"))
        getattr(theirs, name)(tmp_path / "python.onnx")
        assert (tmp_path / "größe.onnx").read_bytes() == (tmp_path / "python.onnx").read_bytes()
    c.taut_trainer_free(ours)


def test_a_key_changes_only_its_own_part_of_a_checkpoints_recipe(tmp_path):
    loss, rule = taut.CrossEntropy("logits", label_smoothing=0.1), taut.HistogramLossScale(4)
    first = taut.Trainer(
        mlp().SerializeToString(), loss, taut.SGD(0.1, 0.9), clip_norm=0.01, loss_scale=rule
    )
    first.step(BATCH)
    first.save(tmp_path / "run.onnx")
    changes = {"optimizer": {"lr": 0.5}, "clip_norm": None}
    ours = open_one("trainer", changes, onnx.load(tmp_path / "run.onnx"))
    theirs = taut.Trainer(tmp_path / "run.onnx", loss, taut.SGD(0.5, 0.9), clip_norm=None)
    for _ in range(2):
        assert_same_arrays(take(make("trainer_step", ours, *tensors(BATCH))), theirs.step(BATCH))
    c.taut_trainer_free(ours)


def test_it_fine_tunes_and_predicts(tmp_path):
    options = LOSS | {
        "head": {"tensor": "hidden", "classes": 3},
        "lora": {"rank": 2, "frozen": "int8"},
    }
    first, second = open_one("trainer", options), open_one("trainer", options)
    assert take(make("trainer_step", first, *tensors(BATCH)))["loss"] > 0
    call("trainer_save_adapters", first, bytes(tmp_path / "a.safetensors"))
    call("trainer_load_adapters", second, bytes(tmp_path / "a.safetensors"))
    assert take(make("trainer_evaluate", first, *tensors(BATCH))) == take(
        make("trainer_evaluate", second, *tensors(BATCH))
    )

    predictor = open_one("predictor", None)
    assert take(make("predictor_inputs", predictor)) == {"x": [-1, 6]}
    assert_same_arrays(
        take(make("predictor_run", predictor, *tensors(BATCH))),
        taut.Predictor(mlp().SerializeToString()).run(BATCH),
    )
    c.taut_predictor_free(predictor)


def test_null_leaves_out_a_length_of_ctc_as_none_does():
    scores = noise(4, 2, 3)
    model = make_model(
        [make_node("Add", ["x", "w"], ["y"])], {"x": [4, 2, 3]}, {"y": [4, 2, 3]}, {"w": noise(3)}
    )
    own = {"input_lengths": None, "target_lengths": None, "from_logits": True, "memory": "1MiB"}
    ours = open_one("trainer", {"loss": {"type": "ctc", "log_probs": "y"} | own}, model)
    theirs = taut.Trainer(model.SerializeToString(), taut.CTC("y", **own))
    batch = {"x": scores, "targets": np.array([[1, 2], [2, -1]])}
    assert_same_arrays(take(make("trainer_step", ours, *tensors(batch))), theirs.step(batch))


def test_recomputation_and_popart_clipping_are_as_in_python():
    common = {"clip_norm": 0.1, "clip_as_popart": True}
    own = {"optimizer": {"type": "sgd", "momentum": 0.9}, "recompute": {"mode": "all"}}
    ours, plan = open_one("trainer", LOSS | common | own), (c_int64 * 16)()
    theirs = taut.Trainer(
        mlp().SerializeToString(),
        taut.CrossEntropy("logits"),
        taut.SGD(momentum=0.9),
        recompute=taut.Recompute("all"),
        **common,
    )
    call("trainer_plan", ours, *tensors(BATCH), plan)
    assert plan[0] == theirs.plan(BATCH).total_bytes
    for _ in range(3):
        assert_same_arrays(take(make("trainer_step", ours, *tensors(BATCH))), theirs.step(BATCH))
    unknown = LOSS | {"recompute": {"tensors": ["nothing"]}}
    assert '"nothing"' in failure_of(open_one, "trainer", unknown)[1]


@pytest.mark.parametrize(("kind", "work"), [("trainer", "step"), ("predictor", "run")])
def test_it_profiles_and_takes_the_compilers_options(kind, work, tmp_path):
    def kernels(**options):
        own = open_one(kind, (LOSS if kind == "trainer" else {}) | {"profile": True} | options)
        take(make(f"{kind}_{work}", own, *tensors(BATCH)))
        call(f"{kind}_save_trace", own, bytes(tmp_path / "trace.json"))
        return len(json.loads((tmp_path / "trace.json").read_text())["traceEvents"])

    assert kernels(experimental={"serialize": {"fc1.weight": {"factor": 2}}}) > kernels() > 0
    assert (
        "profile"
        in failure_of(
            call,
            f"{kind}_save_trace",
            open_one(kind, None if kind == "predictor" else LOSS),
            b"t.json",
        )[1]
    )


def test_each_failure_has_its_kind():
    assert (c.taut_error_kind_of(None), c.taut_error_message(None)) == (0, b"")
    assert failure_of(make, "model_open", b"missing.onnx")[0] == SYSTEM
    assert failure_of(make, "model_from_bytes", b"\xff\xff", c_size_t(2))[0] == MODEL
    assert failure_of(open_one, "trainer", LOSS, mlp_with_unknown_op())[0] == UNSUPPORTED
    kind, _, minimum = failure_of(
        make, "trainer_step", open_one("trainer", LOSS | {"memory": 1}), *tensors(BATCH)
    )
    assert kind == BUDGET
    call("trainer_step", open_one("trainer", LOSS | {"memory": minimum}), *tensors(BATCH), None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (b"{loss}", "not JSON"),
        (b"[]", "an object is needed"),
        ({"memroy": 1}, 'no option "memroy"; there are "memory"'),
        ({"threads": 1.5}, "not a whole number"),
        ({"seed": -1}, "not a whole number"),
        ({"fetch": "x"}, '"fetch" cannot be "x"'),
        ({"precision": "f8"}, 'none of "f32"'),
        ({"loss": {"logits": "logits"}}, 'needs a "type"'),
        ({"loss": {"type": "mse", "logits": "logits"}}, 'no option "logits"'),
        ({"optimizer": {"type": "sgd", "eps": 1}}, "eps"),
    ],
)
def test_wrong_options_are_named(options, message):
    kind, text, _ = failure_of(open_one, "trainer", options)
    assert kind == INPUT
    assert message in text


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("name", None),
        ("name", b"labels"),
        ("dtype", 99),
        ("rank", -1),
        ("shape", None),
        ("data", None),
    ],
)
def test_a_malformed_tensor_is_an_error(field, value):
    batch, count = tensors(BATCH)
    setattr(batch[0], field, value)
    assert failure_of(make, "trainer_step", open_one("trainer", LOSS), batch, count)[0] == INPUT


def test_null_is_an_error_and_leaves_null():
    trainer, made = open_one("trainer", LOSS), c_void_p(1)
    for name, *arguments in (
        ("model_open", None, byref(made)),
        ("trainer_open", None, None, byref(made)),
        ("trainer_step", None, *tensors(BATCH), None),
        ("trainer_step", trainer, None, c_size_t(2), None),
        ("trainer_weight", trainer, None, byref(made)),
        ("trainer_inputs", trainer, None),
        ("trainer_save", trainer, None),
    ):
        assert "must not be NULL" in failure_of(call, name, *arguments)[1]
    assert not made


def test_warnings_reach_the_handler():
    heard = []
    handler = ctypes.CFUNCTYPE(None, c_char_p, c_void_p)(lambda *warning: heard.append(warning))
    c.taut_set_warning_handler(handler, c_void_p(7))
    try:
        open_one("predictor", {"offload": "/dev/shm"})
    finally:
        c.taut_set_warning_handler(None, None)
    assert heard == [(b'the offload folder "/dev/shm" is itself in memory, so it saves none', 7)]


def test_the_library_exports_what_the_headers_declare_and_no_more():
    listing = subprocess.run(
        ["nm", "--dynamic", "--defined-only", "--demangle", LIBRARY],
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    symbols = [re.split(r"[(<[]", line.split(maxsplit=2)[2])[0] for line in listing.splitlines()]
    c_header = (ROOT / "include/taut/taut.h").read_text()
    assert {name for name in symbols if "::" not in name} == set(
        re.findall(r"\b(taut_\w+)\(", c_header)
    )
    words = set(
        re.findall(r"\w+", "".join(path.read_text() for path in ROOT.glob("include/taut/*.hpp")))
    )
    names = [name.split()[-1] for name in symbols if "::" in name]
    assert not [
        name for name in names if "Impl" in name or not set(re.findall(r"\w+", name)) <= words
    ]
    assert c.taut_version().decode() == taut.__version__


def test_a_variant_is_exported_with_chosen_outputs(tmp_path):
    (tmp_path / "model_q4.onnx").write_bytes(mlp().SerializeToString())
    model = make("model_open_variant", bytes(tmp_path), b"q4")
    trainer = open_one("trainer", {"loss": {"type": "cross_entropy", "logits": "logits"}})
    outputs = (c_char_p * 1)(b"linear"), c_size_t(1)
    call("model_export", model, bytes(tmp_path / "a.onnx"), None, *outputs)
    call("trainer_export_outputs", trainer, bytes(tmp_path / "b.onnx"), *outputs)
    for name in ("a.onnx", "b.onnx"):
        assert [x.name for x in taut.Model(tmp_path / name).outputs] == ["linear"]
    assert (
        "missing"
        in failure_of(
            call, "model_export", model, bytes(tmp_path / "c.onnx"), b"missing", *outputs
        )[1]
    )
    c.taut_model_free(model)
    c.taut_trainer_free(trainer)


def test_a_tokenizer_gives_what_pythons_does(tmp_path):
    expected = taut.Tokenizer(write_chat_tokenizer(tmp_path))
    tokenizer = make("tokenizer_open", bytes(tmp_path))

    def results(method, *arguments):
        arrays = take(make(f"tokenizer_{method}", tokenizer, *arguments))
        return {k: bytes(x).decode() if k == "text" else x.tolist() for k, x in arrays.items()}

    ids = expected.encode("caf\xe9\0<|end|>")
    assert results("encode", "caf\xe9\0<|end|>".encode(), c_size_t(13), 1) == {"ids": ids}
    assert results("encode", None, c_size_t(0), 1) == {"ids": []}
    array = (c_int64 * len(ids))(*ids), c_size_t(len(ids))
    assert results("decode", *array, 0) == {"text": "caf\xe9\0"}
    pair = expected.encode_pair("ab", "c")
    found = results("encode_pair", b"ab", c_size_t(2), b"cd", c_size_t(1), 1)
    assert found == {"ids": pair.ids, "type_ids": pair.type_ids}

    messages = [{"role": role, "content": "Hello"} for role in ("user", "assistant")]
    text, chat = json.dumps(messages).encode(), expected.render_chat(messages)
    found = results("render_chat", text, 0, b'{"unused": 1}')
    assert found == {"text": chat.text, "ids": chat.ids, "learnt": chat.learnt}
    assert results("chat", text, 1, None) == {
        "ids": expected.chat(messages, generation_prompt=True)
    }

    def number(name, *arguments):
        function = c[f"taut_tokenizer_{name}"]
        function.restype = c_int64
        return function(tokenizer, *arguments)

    assert number("vocabulary_size") == expected.vocabulary_size
    assert (number("end_id"), number("padding_id")) == (2, 0)
    assert (number("id_of", b"<|start|>"), number("id_of", b"<|none|>")) == (1, -1)
    assert c.taut_tokenizer_has_chat_template(tokenizer) == 1

    message = "the text is not valid UTF-8: the byte at offset 3 is 0xE9"
    assert failure_of(results, "encode", b"caf\xe9", c_size_t(4), 1) == (INPUT, message, 0)
    assert "messages is not valid JSON" in failure_of(results, "chat", b"[{", 0, None)[1]
    assert "messages is not valid UTF-8" in failure_of(results, "chat", b'["\xff"]', 0, None)[1]
    c.taut_tokenizer_free(tokenizer)


class Request(ctypes.Structure):
    _fields_ = (
        ("text", c_char_p),
        ("messages", c_char_p),
        ("ids", POINTER(c_int64)),
        ("id_count", c_size_t),
        ("options", c_char_p),
        ("on_token", ctypes.CFUNCTYPE(ctypes.c_int, c_void_p, c_size_t, c_void_p)),
        ("context", c_void_p),
    )


@pytest.mark.parametrize("kind", ["generator", "trainer"])
def test_generating_gives_what_python_gets(kind, tmp_path):
    write_llama(tmp_path, words=500, tie_word_embeddings=False)
    model = make("model_open", bytes(write_chat_tokenizer(tmp_path)))
    writer = make(f"{kind}_open", model, json.dumps(LOSS if kind == "trainer" else {}).encode())
    chat, settings, pieces = [{"role": "user", "content": "Hi"}], {"max_tokens": 9, "top_k": 5}, []

    @dict(Request._fields_)["on_token"]
    def note(text, size, _):
        pieces.append(ctypes.string_at(text, size))
        return 1

    for prompt, fields in [
        ("Hello", {"text": b"Hello"}),
        (chat, {"messages": json.dumps(chat).encode()}),
        ([7, 8], {"ids": (c_int64 * 2)(7, 8), "id_count": 2}),
    ]:
        pieces.clear()
        request = Request(options=json.dumps(settings).encode(), on_token=note, **fields)
        results = take(make(f"{kind}_generate", writer, byref(request)))
        expected = taut.Generator(tmp_path).generate(prompt, **settings)
        assert results["ids"].tolist() == expected.tokens
        assert results["text"].tobytes() == b"".join(pieces) == expected.text.encode()
    assert "exactly one" in failure_of(make, f"{kind}_generate", writer, byref(Request()))[1]
    c[f"taut_{kind}_free"](writer)
    c.taut_model_free(model)
