"""An encoder and its decoders in separate files, as Optimum writes them."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import taut
from command import error_of, run
from decoders import parse, rename
from small_models import assert_close, cross_entropy, run_onnxruntime

WORDS, WIDTH = 12, 8
RNG = np.random.default_rng(0)
TABLE, FIRST, SECOND = (RNG.standard_normal((n, WIDTH), np.float32) for n in (WORDS, WIDTH, WIDTH))
IDS = RNG.integers(WORDS, size=(3, 4, 5))
BATCH = dict(zip(["input_ids", "decoder_input_ids", "labels"], IDS, strict=True))
BATCH["attention_mask"] = np.ones((4, 5), np.int64)
LOSS = taut.CrossEntropy("logits")
DECODERS = ["decoder_model", "decoder_with_past_model", "decoder_model_merged"]


def exported(text, arrays, names, nodes):
    model = rename(parse(text, arrays), names)
    model.producer_name = "pytorch"
    for node in model.graph.node:
        node.name = nodes.get(node.output[0], "")
        node.output[:] = [names.get(name, name) for name in node.output]
    return model


def encoder():
    text = f"""g (int64[B,S] input_ids, int64[B,S] attention_mask) => (float[B,1,{WIDTH}] state) {{
        e = Gather(table, input_ids) p = MatMul(e, w) y = Mul(p, gain)
        mask = Cast<to=1>(attention_mask)
        axes = Constant<value_ints=[1]>() row = Unsqueeze(mask, axes) state = MatMul(row, y) }}"""
    names = {"table": "embed_tokens.weight", "w": "onnx::MatMul_1", "gain": "norm.weight"}
    arrays = {"table": TABLE, "w": FIRST / 8, "gain": np.ones(WIDTH, np.float32)}
    return exported(text, arrays, names, {"p": "/block.0/q/MatMul"})


def decoder(number):
    """The table is tied to the head, and the exporter has merged the two equal gains."""
    text = f"""g (int64[B,T] input_ids, float[B,1,{WIDTH}] encoder_hidden_states)
          => (float[B,T,{WORDS}] logits) {{
        last = Identity(gain) e = Gather(table, input_ids) x = Mul(e, gain)
        s = Add(x, encoder_hidden_states) p = MatMul(s, w) y = Mul(p, last)
        scores = MatMul(y, head) logits = Add(scores, bias) }}"""
    names = {"table": "shared.weight", "w": f"onnx::MatMul_{number}", "head": "onnx::MatMul_9"}
    names |= {"gain": "decoder.norm.weight", "last": "decoder.final_norm.weight"}
    arrays = {"table": TABLE, "w": SECOND / 8, "head": TABLE.T.copy()}
    names["bias"], arrays["bias"] = f"onnx::Add_{number}", np.zeros((1, WORDS), np.float32)
    arrays["gain"] = np.ones(WIDTH, np.float32)
    return exported(text, arrays, names, {"p": "/decoder/block.0/q/MatMul"})


def merged():
    model = decoder(1)
    model = rename(model, {x.name: f"{x.name}_merged_0" for x in model.graph.initializer})
    branch = helper.make_graph(model.graph.node, "branch", [], model.graph.output)
    choice = helper.make_node(
        "If", ["use_cache_branch"], ["logits"], then_branch=branch, else_branch=branch
    )
    del model.graph.node[:]
    model.graph.node.append(choice)
    model.graph.input.append(helper.make_tensor_value_info("use_cache_branch", 9, [1]))
    return model


@pytest.fixture(autouse=True)
def base(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("base").mkdir()
    models = [encoder(), decoder(1), decoder(2), merged()]
    for name, model in zip(["encoder_model", *DECODERS], models, strict=True):
        onnx.save(model, f"base/{name}.onnx")


def losses_in_onnxruntime(folder):
    inputs = {name: BATCH[name] for name in ("input_ids", "attention_mask")}
    state = run_onnxruntime(f"{folder}/encoder_model.onnx", inputs)["state"]
    inputs = {"input_ids": BATCH["decoder_input_ids"], "encoder_hidden_states": state}
    losses = []
    for path in Path(folder).glob("decoder*"):
        flags = [{"use_cache_branch": np.array([x])} for x in (False, True)]
        for flag in flags if "merged" in path.name else [{}]:
            logits = run_onnxruntime(path, inputs | flag)["logits"]
            losses.append(cross_entropy(logits.reshape(-1, WORDS), BATCH["labels"].ravel()))
    return np.array(losses)


@pytest.mark.parametrize("lora", [None, taut.LoRA(rank=2), taut.LoRA(rank=2, frozen="int8")])
@pytest.mark.parametrize("removed", [[], DECODERS[:2]])
def test_every_file_gets_what_was_trained(lora, removed):
    for name in removed:
        Path(f"base/{name}.onnx").unlink()
    trainer = taut.Trainer("base", LOSS, taut.AdamW(lr=0.05), lora=lora)
    assert sorted(x.name for x in trainer.inputs) == sorted(BATCH)
    losses = trainer.steps([BATCH] * 5)["loss"]
    np.testing.assert_allclose(losses_in_onnxruntime("base"), losses[0], rtol=0.01)
    assert losses[-1] < 0.95 * losses[0]

    trainer.save("checkpoint.onnx")
    run("export checkpoint.onnx -o tuned/")
    expected = trainer.evaluate(BATCH)["loss"]
    np.testing.assert_allclose(losses_in_onnxruntime("tuned"), expected, rtol=1e-5)
    for path in Path("base").iterdir():
        before, after = onnx.load(path).graph, onnx.load(f"tuned/{path.name}").graph
        assert (before.input, before.output) == (after.input, after.output)
    again = taut.Trainer("tuned", LOSS)
    assert_close(again.evaluate(BATCH)["loss"], expected)
    assert len(again.parameters) == 7


def test_weights_and_layers_have_the_names_of_the_whole_model():
    trainer = taut.Trainer("base", LOSS)
    assert {x for x in trainer.parameters if not x.startswith("onnx::")} == {
        "shared.weight",
        "encoder.norm.weight",
        "decoder.norm.weight",
        "decoder.final_norm.weight",
    }
    adapted = taut.Trainer("base", LOSS, lora=taut.LoRA()).parameters
    assert {x.partition(".lora")[0] for x in adapted} == {"encoder.block.0.q", "decoder.block.0.q"}


def test_one_file_holds_both_halves():
    run("export base -o whole.onnx")
    onnx.checker.check_model("whole.onnx")
    inputs = {name: x for name, x in BATCH.items() if name != "labels"}
    expected = taut.Predictor("base").run(inputs)["logits"]
    assert_close(run_onnxruntime("whole.onnx", inputs)["logits"], expected)


def test_a_file_with_other_weights_is_refused():
    other = decoder(2)
    other.graph.initializer[1].raw_data = FIRST.tobytes()
    onnx.save(other, "base/decoder_with_past_model.onnx")
    assert 'has a weight "onnx::MatMul_2" that the other files lack' in error_of("inspect base")
