"""PEFT's folders, adapters that bring their own settings, and LoRA's dropout."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file, save_file

import taut
from command import error_of, run
from decoders import WIDTH, built_decoder, texts
from llamas import write_adapters, write_llama
from small_models import assert_close, mlp, samples

NEXT_TOKEN = taut.CrossEntropy("logits", shift=True)
BASE, ADAPTERS, BATCH = Path("base"), Path("adapters"), texts([6, 4], 6)
QUERY = "model.layers.1.self_attn.q_proj"
pytestmark = pytest.mark.filterwarnings("ignore:quantised weights are not trained")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def loss_of(model, **options):
    return taut.Trainer(model, NEXT_TOKEN, **options).evaluate(BATCH)["loss"]


@pytest.mark.parametrize(
    ("settings", "factor"),
    [
        ({"lora_alpha": 6}, 1.5),
        ({"lora_alpha": 6, "use_rslora": True}, 3),
        ({"alpha_pattern": {"layers.0.*": 1, "q_proj": 2}}, 0.5),
    ],
)
def test_merging_adds_the_scaled_product(settings, factor):
    weights = write_llama(BASE, dtype=np.float16)
    changes = write_adapters(ADAPTERS, {QUERY: (32, 32)}, rank=4, **settings)
    run("export base --load-adapters adapters -o merged/")
    for name, value in load_file("merged/model.safetensors").items():
        assert_close(value, weights[name] + factor * changes.get(name.removesuffix(".weight"), 0))
    assert_close(loss_of(BASE, adapters=ADAPTERS), loss_of("merged"))
    # A trainer with a higher rank, another factor and more targets computes the same.
    assert_close(loss_of(BASE, lora=taut.LoRA(6, 1), adapters=ADAPTERS), loss_of("merged"))


@pytest.mark.parametrize("is_quantised", [False, True])
def test_adapters_cover_their_own_columns_of_a_fused_layer(is_quantised):
    shapes = {
        "model.layers.0.self_attn.q_proj": (32, WIDTH),
        "model.layers.0.self_attn.v_proj": (16, WIDTH),
    }
    changes = list(write_adapters(ADAPTERS, shapes).values())
    model, by_hand = built_decoder(is_quantised), built_decoder()
    model.producer_name = "onnxruntime-genai"
    weight = next(x for x in by_hand.graph.initializer if x.name.startswith("layers.0.attn.qkv"))
    change = np.vstack([changes[0], np.zeros((16, WIDTH), np.float32), changes[1]]).T
    weight.raw_data = (onnx.numpy_helper.to_array(weight) + change).tobytes()
    expected = loss_of(by_hand.SerializeToString())

    trainer = taut.Trainer(model.SerializeToString(), NEXT_TOKEN, adapters=ADAPTERS)
    assert len(trainer.parameters) == 4
    trainer.save("checkpoint.onnx")
    taut.export("checkpoint.onnx", "merged.onnx")
    assert_close(trainer.evaluate(BATCH)["loss"], expected)
    assert_close(loss_of("merged.onnx"), expected)
    assert_close(
        taut.Predictor(model.SerializeToString(), adapters=ADAPTERS).run(BATCH)["logits"],
        taut.Predictor("merged.onnx").run(BATCH)["logits"],
    )
    trainer.save_adapters("again/")
    targets = json.loads(Path("again/adapter_config.json").read_text())["target_modules"]
    assert targets == [name.removeprefix("model.") for name in shapes]


@pytest.mark.parametrize("path", ["adapters/", "adapters.safetensors", "adapters.npz"])
def test_saved_adapters_bring_their_settings_their_head_and_other_weights(path):
    onnx.save(mlp(), "model.onnx")
    np.savez("data.npz", **samples(8))
    run(
        "train model.onnx --data data.npz --lr 0.1 --epochs 3 --lora-rank 2 --lora-alpha 3 "
        "--lora-target fc1 --train 'fc2.*' --head logits --classes 4 --head-output scores "
        f"--save-adapters {path} -o tuned.onnx"
    )
    expected = taut.Predictor("tuned.onnx").run(samples(8))["scores"]
    run(f"run model.onnx --load-adapters {path} --data data.npz -o out.npz")
    assert_close(np.load("out.npz")["scores"], expected)
    trainer = taut.Trainer("model.onnx", taut.CrossEntropy("scores"), adapters=path)
    assert {"fc2.bias", "head.bias", "fc1.lora_A.weight"} < set(trainer.parameters)


def test_a_run_resumes_only_from_the_adapters_that_it_started_with():
    write_llama(BASE)
    write_adapters(ADAPTERS, {QUERY: (32, 32)})
    np.savez("data.npz", **BATCH)
    job = (
        "train base --data data.npz --loss cross-entropy --shift --load-adapters adapters --resume"
    )
    run(f"{job} --epochs 2 -o whole/")
    run(f"{job} --epochs 1 -o parts/")
    run(f"{job} --epochs 2 -o parts/")
    assert loss_of("whole") == loss_of("parts") < loss_of(BASE, adapters=ADAPTERS)
    write_adapters(ADAPTERS, {QUERY: (32, 32)}, rank=3)
    assert "did not start from" in error_of(f"{job} --epochs 3 -o parts/")


@pytest.mark.parametrize(
    ("shapes", "settings", "message"),
    [
        ({QUERY: (32, 32)}, {"use_dora": True}, '"use_dora" to true'),
        ({QUERY: (32, 32)}, {"peft_type": "IA3"}, '"peft_type" to "IA3"'),
        ({QUERY: (32, 32)}, {"init_lora_weights": "pissa"}, "changes the base model"),
        ({QUERY: (32, 32)}, {"layer_replication": [[0, 1]]}, "layer_replication"),
        ({QUERY: (32, 32)}, {"alpha_pattern": {"(": 1}}, "alpha_pattern"),
        ({QUERY: (32, 32)}, {"rank": 3}, "has rank 3, but this trainer's has 2"),
        ({QUERY: (32, 16)}, {}, "has 32 inputs and 32 outputs"),
        ({QUERY: (32, 32), "model.layers.2.self_attn.q_proj": (32, 32)}, {}, r"layers\.2"),
    ],
)
def test_a_folder_that_does_not_fit_changes_nothing(shapes, settings, message):
    write_llama(BASE)
    write_adapters(ADAPTERS, shapes, **settings)
    trainer = taut.Trainer(BASE, NEXT_TOKEN, lora=taut.LoRA(rank=2))
    trainer.step(BATCH)
    before = trainer.evaluate(BATCH)["loss"]
    with pytest.raises(taut.Error, match=message):
        trainer.load_adapters(ADAPTERS)
    assert trainer.evaluate(BATCH)["loss"] == before


def test_what_peft_would_compute_otherwise_is_not_written_for_it():
    write_llama(BASE)
    trainer = taut.Trainer(BASE, NEXT_TOKEN, lora=taut.LoRA(targets=["embed_tokens"]))
    with pytest.raises(taut.UnsupportedError, match="tied"):
        trainer.save_adapters("adapters/")
    loss, lora = taut.CrossEntropy("logits"), taut.LoRA(targets=["fc1"])
    trainer = taut.Trainer(mlp().SerializeToString(), loss, lora=lora, train=["fc2.bias"])
    with pytest.raises(taut.UnsupportedError, match="whole layers"):
        trainer.save_adapters("adapters/")
    assert not ADAPTERS.exists()

    trainer.save_adapters("new.safetensors")
    save_file(load_file("new.safetensors"), "bare.safetensors")
    with pytest.raises(taut.InputError, match="does not state the settings"):
        taut.Predictor(mlp().SerializeToString(), adapters="bare.safetensors")


def test_a_tied_table_goes_only_where_it_stays_tied():
    table = write_llama(BASE)["model.embed_tokens.weight"]
    np.savez("data.npz", **BATCH)
    job = "train base --data data.npz --loss cross-entropy --shift --lora-rank 2 --train '*embed*'"
    assert "would not tie the head" in error_of(f"{job} --save-adapters out.peft/")

    def load(**whole):
        write_adapters(ADAPTERS, {QUERY: (32, 32)})
        path = ADAPTERS / "adapter_model.safetensors"
        names = {"table": "model.embed_tokens", "head": "lm_head"}
        arrays = {f"base_model.model.{names[name]}.weight": x for name, x in whole.items()}
        save_file(load_file(path) | arrays, path)
        return taut.Trainer(BASE, NEXT_TOKEN, adapters=ADAPTERS).weights[
            "model.embed_tokens.weight"
        ]

    assert_close(load(table=2 * table, head=2 * table), 2 * table)
    for whole in ({"table": 2 * table}, {"head": 2 * table}, {"table": table, "head": 2 * table}):
        with pytest.raises(taut.UnsupportedError, match="embedding and the head apart"):
            load(**whole)


def test_training_goes_on_in_four_bits_but_merging_takes_the_whole_weights():
    weights = write_llama(BASE)
    lora = taut.LoRA(rank=2, targets=["q_proj"], frozen="int4")
    trainer = taut.Trainer(BASE, NEXT_TOKEN, lora=lora)
    trainer.step(BATCH)
    trainer.save_adapters("adapters/")
    assert loss_of(BASE, adapters=ADAPTERS) == trainer.evaluate(BATCH)["loss"]
    taut.export(BASE, "merged/", adapters=ADAPTERS)
    name = "model.embed_tokens.weight"
    np.testing.assert_array_equal(load_file("merged/model.safetensors")[name], weights[name])


def test_dropout_acts_on_the_adapters_input_and_only_in_training():
    builder = taut.Builder()
    x, weight = builder.input("x", "float32", ["batch", 4]), np.ones((4, 4), np.float32)
    y = builder.op("MatMul", [x, builder.parameter("fc.weight", weight)], name="y")
    builder.output(y, "float32", ["batch", 4])
    lora, loss = taut.LoRA(rank=4, dropout=0.25), taut.MeanSquaredError("y")
    trainer = taut.Trainer(builder.build(), loss, taut.SGD(lr=0), lora=lora, fetch=["y"])
    for matrix in "AB":
        trainer.weights[f"fc.lora_{matrix}.weight"] = np.eye(4, dtype=np.float32)
    batch = {"x": np.ones((1000, 4), np.float32), "target": np.zeros((1000, 4), np.float32)}
    trainer.save("checkpoint.onnx")
    added = trainer.step(batch)["y"] - 4
    assert_close(np.unique(added), [0, 4 / 3])
    assert abs(np.mean(added == 0) - 0.25) < 0.03
    resumed = taut.Trainer("checkpoint.onnx", lora=lora, fetch=["y"])
    np.testing.assert_array_equal(resumed.step(batch)["y"] - 4, added)
    assert (trainer.evaluate(batch)["y"] == 5).all()
    trainer.export("merged.onnx")
    assert [node.op_type for node in onnx.load("merged.onnx").graph.node] == ["MatMul"]
