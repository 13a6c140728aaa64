"""Models that are opened from a folder, and written back as one."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file, save_file

import taut
from command import error_of, run, run_json
from decoders import texts
from llamas import write_llama
from small_models import assert_close, mlp, run_onnxruntime, samples

NEXT_TOKEN = taut.CrossEntropy("logits", shift=True)
BASE = Path("base")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files_in(folder):
    return sorted(str(x.relative_to(folder)) for x in Path(folder).rglob("*") if x.is_file())


def logits_of(model, **options):
    return taut.Predictor(model, **options).run(texts([5, 5], 5))["logits"]


def write_variants(*names):
    (BASE / "onnx").mkdir(parents=True)
    for hidden, name in enumerate(names, 3):
        onnx.save(mlp(hidden=hidden), BASE / name)


def hidden_of(model):
    return min(x.shape[0] for x in taut.inspect(model).initializers if x.name == "fc1.bias")


def test_a_variant_chooses_the_file_and_the_result_has_the_same_layout():
    write_variants("onnx/model.onnx", "onnx/model_q4.onnx", "onnx/model_quantized.onnx")
    for name in ("config.json", "vocab.txt", "train.json"):
        (BASE / name).write_text(f'{{"name": "{name}"}}')
    variants = [None, "fp32", "q4", "q8", "quantized"]
    assert [hidden_of(taut.Model(BASE, variant=x)) for x in variants] == [3, 3, 4, 5, 5]

    np.savez("data.npz", **samples(8))
    run("train base --variant q4 --data data.npz --loss cross-entropy -o tuned/")
    assert files_in("tuned") == ["config.json", "onnx/model_q4.onnx", "vocab.txt"]
    assert Path("tuned/vocab.txt").read_text() == (BASE / "vocab.txt").read_text()
    assert hidden_of("tuned") == 4
    assert '"onnx/model_q4.onnx"' in error_of("inspect base --variant q2")


def test_a_lone_file_goes_into_a_folder_but_not_over_itself():
    onnx.save(mlp(), "model.onnx")
    taut.Trainer("model.onnx", taut.CrossEntropy("logits")).export("tuned/")
    assert files_in("tuned") == ["model.onnx"]
    assert "would lose" in error_of("export model.onnx -o ./", status=2)
    assert "would lose" in error_of("export tuned -o tuned/", status=2)
    assert "not a folder" in error_of("export tuned -o model.onnx/", status=1)


def test_no_file_of_the_input_folder_is_written_over():
    write_variants("model.onnx")
    Path("links").mkdir()
    Path("links/model.onnx").symlink_to("../base/model.onnx")
    np.savez("data.npz", **samples(8))
    for output in ("base/model.onnx", "links/"):
        for command in ("export base", "train base --data data.npz --loss cross-entropy"):
            assert "would lose" in error_of(f"{command} -o {output}", status=2)


def test_the_builders_config_names_the_file():
    write_variants("first.onnx", "second.onnx")
    assert '"first.onnx", "second.onnx"' in error_of("inspect base")
    config = {"model": {"decoder": {"filename": "second.onnx"}}}
    (BASE / "genai_config.json").write_text(json.dumps(config))
    assert hidden_of(BASE) == 4


def test_a_hub_name_gets_a_hint():
    assert "hf download" in error_of("inspect HuggingFaceTB/SmolLM2-135M")
    assert "hf download" not in error_of("inspect models/missing.onnx")


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_safetensors_compute_what_their_onnx_file_does_in_onnxruntime(dtype):
    write_llama(BASE, dtype=dtype)
    run("export base -o llama.onnx")
    onnx.checker.check_model("llama.onnx", full_check=True)
    batch = texts([5, 3], 5)
    inputs = {name: batch[name] for name in ("input_ids", "attention_mask")}
    inputs["position_ids"] = np.minimum(np.arange(5), [[4], [2]])
    inputs |= {x.name: np.zeros((2, 1, 0, 16), np.float32) for x in taut.Model(BASE).inputs[3:]}
    expected = run_onnxruntime("llama.onnx", inputs)["logits"]
    np.testing.assert_allclose(taut.Predictor(BASE).run(batch)["logits"], expected, 1e-4, 1e-5)


@pytest.mark.parametrize("flags", ["", "--lora-rank 2"])
def test_a_resumed_run_writes_the_folder_that_a_whole_one_does(flags):
    weights = write_llama(BASE, dtype=np.float16)
    np.savez("data.npz", **texts([5, 4, 5, 3], 5))
    job = f"--data data.npz --loss cross-entropy --shift --batch-size 2 {flags} --resume"
    run(f"train base/ {job} --epochs 2 -o whole.1/")
    run(f"train base/ {job} --epochs 1 -o first/")
    run(f"train base/ {job} --epochs 2 -o first/")
    BASE.rename("gone")
    run("export whole.1.checkpoint.onnx -o exported/")
    expected = load_file("whole.1/model.safetensors")
    assert expected.keys() == weights.keys()
    for folder in ("first", "exported"):
        assert files_in(folder) == ["config.json", "model.safetensors", "tokenizer.json"]
        assert json.loads(Path(folder, "config.json").read_text())["dtype"] == "float32"
        for name, value in load_file(f"{folder}/model.safetensors").items():
            np.testing.assert_array_equal(value, expected[name], strict=True)
    # LoRA leaves the norms as they were stored.
    assert expected["model.norm.weight"].dtype == (np.float16 if flags else np.float32)


def test_shards_and_either_name_of_a_tied_table_give_the_same_model():
    weights = write_llama(BASE)
    expected = logits_of(BASE)
    (BASE / "model.safetensors").unlink()
    weights["lm_head.weight"] = weights.pop("model.embed_tokens.weight")
    weights["model.rotary_emb.inv_freq"] = np.ones(8, np.float32)
    files = {name: f"part{i % 3}.safetensors" for i, name in enumerate(weights)}
    for file in set(files.values()):
        save_file({name: x for name, x in weights.items() if files[name] == file}, BASE / file)
    (BASE / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    (BASE / "config.json").write_text((BASE / "config.json").read_text(), encoding="utf-8-sig")
    np.testing.assert_array_equal(logits_of(BASE), expected)

    (BASE / "part1.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in error_of("inspect base")
    (BASE / "part1.safetensors").unlink()
    assert "part1.safetensors" in error_of("inspect base")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "gemma"}, '"model_type" to "gemma"'),
        ({"hidden_act": "gelu"}, '"hidden_act" to "gelu"'),
        ({"rope_scaling": {"type": "yarn"}}, '"type" to "yarn"'),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ({"attention_dropout": 0.1}, "attention_dropout"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "architectures"),
        ({"num_hidden_layers": 1}, r'does not describe: "model\.layers\.1'),
        ({"num_hidden_layers": 2**31}, r'lack "model\.layers\.2'),
        ({"attention_bias": True}, r"lack .*q_proj\.bias"),
        ({"intermediate_size": 65}, r"gate_proj\.weight\" is f32\[64,32\]"),
        ({"hidden_size": "32"}, 'wrong kind for "hidden_size"'),
        ({"num_attention_heads": 0}, '"num_attention_heads" must be a whole number'),
        ({"vocab_size": None}, 'lacks "vocab_size"'),
    ],
)
def test_a_setting_that_does_not_hold_is_named(settings, message):
    write_llama(BASE, **settings)
    with pytest.raises(taut.Error, match=message):
        taut.Model(BASE)


def test_a_llama_with_a_new_head_is_written_as_onnx():
    write_llama(BASE)
    head = taut.LinearHead("/model.norm/RMSNormalization_output_0", 3, mask="attention_mask")
    trainer = taut.Trainer(BASE, taut.CrossEntropy("logits"), head=head, fetch=["logits"])
    batch = texts([5, 3], 5) | {"labels": np.int64([0, 2])}
    trainer.step(batch)
    trainer.export("tuned/")
    assert files_in("tuned") == ["config.json", "model.onnx", "tokenizer.json"]
    assert_close(taut.Predictor("tuned").run(batch)["logits"], trainer.evaluate(batch)["logits"])
    write_llama(Path("other"))
    with pytest.raises(taut.InputError, match="opened in place of"):
        trainer.export("other/")


def test_outputs_keep_only_what_they_need():
    model = mlp()
    model.graph.node.append(onnx.helper.make_node("Frobnicate", ["logits", "noise"], ["odd"]))
    model.graph.input.append(onnx.helper.make_tensor_value_info("noise", 1, [1]))
    model.graph.output.append(onnx.helper.make_tensor_value_info("odd", 1, [1]))
    onnx.save(model, "model.onnx")
    x, inner = {"x": samples(4)["x"]}, model.graph.node[0].output[0]
    expected = taut.Predictor(mlp().SerializeToString(), fetch=[inner]).run(x)

    predictor = taut.Predictor("model.onnx", outputs=[inner])
    assert [each.name for each in predictor.inputs] == ["x"]
    assert list(predictor.run(x)) == [inner]
    run(f"export model.onnx --outputs {inner} -o part.onnx")
    assert_close(run_onnxruntime("part.onnx", x)[inner], expected[inner])
    onnx.checker.check_model("part.onnx")
    assert len(onnx.load("part.onnx").graph.initializer) < len(model.graph.initializer)
    taut.Trainer("model.onnx", taut.CrossEntropy("logits")).export("all.onnx", outputs=["logits"])
    assert_close(run_onnxruntime("all.onnx", x)["logits"], expected["logits"])

    np.savez("x.npz", **x)
    for source in ("part.onnx", f"model.onnx --outputs {inner}"):
        run_json(f"run {source} --data x.npz --batch-size 2 -o y.npz")
        assert_close(np.load("y.npz")[inner], expected[inner])
    assert 'no tensor "nothing"' in error_of("export part.onnx --outputs nothing -o out.onnx")
