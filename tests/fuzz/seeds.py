"""Writes the valid files that the fuzzers start from, to FOLDER/NAME/seeds/."""

import io
import json
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import safetensors.numpy
from onnx import helper, numpy_helper
from onnx.backend.test.loader import load_model_tests

import chat_templates
import layered_models
import ngram_models
import small_models
import test_control_flow
import test_data_dependent_shapes as chosen
import test_graphcore_ops
import test_tokenizer
from onnx_op_cases import CASES
from test_onnx_ops import inputs_of, model_of, node_of

MAX_BYTES = 8192
CHECKPOINT = Path(__file__).parents[1] / "fixtures/checkpoint-format-1.onnx"


def with_initializers(model, arrays):
    """Only a first input of floats stays an input, so that the fuzzer can change the others."""
    for i, (value, x) in enumerate(zip(list(model.graph.input), arrays, strict=False)):
        if isinstance(x, np.ndarray | np.generic) and (i > 0 or x.dtype.kind != "f"):
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(x), value.name))
            model.graph.input.remove(value)
    return model.SerializeToString()


def declare_outputs(model, names):
    model.graph.output.extend(
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names
    )


def models():
    for case in CASES:
        node, inputs = node_of(case), inputs_of(case)
        model = model_of([node], case.opset, inputs, [])
        declare_outputs(model, node.output)
        yield with_initializers(model, inputs.values())
    for case in test_graphcore_ops.CASES:
        inputs = [x.astype(np.float32) if x.dtype.kind == "f" else x for x in case.inputs]
        builder, _, outputs = case.build(inputs)
        model = onnx.load_from_string(builder.getModelProto())
        declare_outputs(model, outputs)
        yield with_initializers(model, inputs)
    with warnings.catch_warnings(action="ignore"):  # Making the cases overflows on purpose.
        for case in load_model_tests(kind="node"):
            yield with_initializers(case.model, case.data_sets[0][0])
    yield from (test_control_flow.NESTED_BRANCHES, test_control_flow.GROWING)
    yield from (chosen.model_of(op, "y = Neg(chosen)") for op in chosen.CHOOSERS)
    yield from map(chosen.region_model, chosen.REGIONS)
    yield from (layered_models.rnn(unrolled=False), layered_models.transformer(True, layers=1))
    yield from (small_models.noisy_net().SerializeToString(), CHECKPOINT.read_bytes())


def with_external_data():
    model = small_models.mlp()
    for i, tensor in enumerate(model.graph.initializer):
        size = len(tensor.raw_data)
        onnx.external_data_helper.set_external_data(tensor, "data.bin", 512 * i, size)
        tensor.ClearField("raw_data")
    return model.SerializeToString()


def with_typed_data_and_a_record():
    model = small_models.mlp(hidden=1)
    for code in range(1, 14):
        values = [b"a", b"b"] if code == onnx.TensorProto.STRING else [0, 1]
        model.graph.initializer.append(helper.make_tensor(f"t{code}", code, [2], values))
    record = {"roles": {"fc1.bias": "parameter"}, "aliases": {"b": "fc1.bias"}}
    model.metadata_props.add(key="taut.module", value=json.dumps(record))
    return model.SerializeToString()


def array_files():
    def written(write, *arguments, **arrays):
        write(file := io.BytesIO(), *arguments, **arrays)
        return file.getvalue()

    x = np.arange(24).reshape(2, 3, 4)
    plain = {dtype: x.astype(dtype) for dtype in ("bool", "u1", "f2", "f4", "i8")}
    odd = {"fortran": x.T, "big": x.astype(">f8"), "scalar": np.array(1), "empty": x[:0]}
    odd |= {"text": np.array(["a"]), "records": np.zeros(2, [("a", "f4", (2,))])}
    for name, array in (plain | odd).items():
        for version in ((1, 0), (2, 0), (3, 0)):
            yield written(np.lib.format.write_array, array, version)
        for write in (np.savez, np.savez_compressed):
            yield written(write, **{name: array, "y": x[0]})
    yield safetensors.numpy.save(plain, {"format": "np"})
    yield safetensors.numpy.save({"scalar": odd["scalar"], "empty": odd["empty"]})


ROWS = [
    '\ufeffa,b,Label\r\n1,2.5,cat\r\n-3,4e2,"a ""big""\r\ndog"\r\n,,\r\n',
    "sep=;\na;label\n1,5;0\n2;1\n",
    "a\tlabel\n1\t0.25\n2\t7.0\n",
    '{"a": 1, "label": true}\n\n{"label": "x", "a": "2", "messages": [{"role": null}]}\n',
]


SETTINGS = [
    "\ufeff<pad>\r\n|\r\nA\r\n\r\n",
    "<blk> 0\n<space> 1\n\u2581a 2\n",
    "<s>\t0\nb\t-1.5\n",
    '["<blank>", " ", "a"]',
    '{"en": {"<pad>": 0, "|": 2, "A": 1}}',
    '{"lr": 1e-4, "betas": [0.9, 0.99], "freeze": ["a*"], "group": {"b": {"lr": 0}}, "x": null}',
]


def tokenizer_files():
    """Each step in a tokenizer of a few tokens, so that most mutations fall on the steps."""
    tokens = ["<unk>", "a", "b", "\u2581", "ab", "##b", "\u2581ab", "<0xC3>", "<0xA9>", "\u0120"]
    vocabulary = {token: i for i, token in enumerate(tokens)}
    small = {
        "BPE": {"vocab": vocabulary, "merges": ["a b", ["\u2581", "ab"]]},
        "WordPiece": {"vocab": vocabulary, "unk_token": "<unk>"},
        "Unigram": {"vocab": [[token, -1.5] for token in tokens]},
    }
    whole = [make() for make in test_tokenizer.MODELS.values()]
    for part, steps in [
        ("normalizer", test_tokenizer.NORMALIZERS),
        ("pre_tokenizer", test_tokenizer.SPLITTERS),
    ]:
        for step in steps.values():
            whole.append(test_tokenizer.unigram())
            setattr(whole[-1], part, step)
    for description in map(test_tokenizer.described, whole):
        description["model"] |= small[description["model"]["type"]]
        yield json.dumps(description).encode()


def word_files():
    words = ["a", "B", "b", "ab", "é", ",", "<s>", "</s>", "<unk>"]
    for order in (1, 2, 4):
        text = ngram_models.arpa_text(ngram_models.random_model(order, words, order, 0.15))
        yield from (text, "\ufeff" + text.replace("\n", "\r\n").replace("\t", " "))
    yield from ("a\nab\né\n", "ab\ta b |\r\nB 3\r\n")


def main(folder):
    small = sorted({model for model in models() if len(model) <= MAX_BYTES})
    files = [with_external_data(), with_typed_data_and_a_record(), CHECKPOINT.read_bytes()]
    for name, seeds in {
        "arrays": array_files(),
        "chat_template": map(str.encode, chat_templates.ALL),
        "compile": small,
        "language_model": map(str.encode, word_files()),
        "onnx": files + small[::10] + [layered_models.transformer(True, layers=1)],
        "samples": map(str.encode, ROWS),
        "settings": map(str.encode, SETTINGS),
        "tokenizer": tokenizer_files(),
    }.items():
        (folder / name / "seeds").mkdir(parents=True, exist_ok=True)
        for i, seed in enumerate(seeds):
            (folder / name / "seeds" / str(i)).write_bytes(seed)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
