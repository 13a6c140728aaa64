"""Files as people download them: fused, quantised, with caches, or with ops that are not needed."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

import taut
from command import run_json
from decoders import WIDTH, WORDS, built_decoder, empty_caches, merged_decoder, texts
from small_models import assert_close, cross_entropy, mlp, run_onnxruntime, samples, softmax

NEXT_TOKEN = taut.CrossEntropy("logits", shift=True)
pytestmark = pytest.mark.filterwarnings("ignore:quantised weights are not trained")


def without_labels(batch):
    return {name: x for name, x in batch.items() if name != "labels"}


def lora_trainer(model, **options):
    lora = taut.LoRA(rank=2, targets=["qkv_proj", "o_proj"])
    optimizer = taut.SGD(lr=0.5)
    return taut.Trainer(model.SerializeToString(), NEXT_TOKEN, optimizer, lora=lora, **options)


@pytest.mark.parametrize("is_quantised", [False, True])
def test_a_decoder_needs_only_its_tokens_and_goes_on_from_its_cache(is_quantised):
    model = built_decoder(is_quantised)
    batch = without_labels(texts([6, 6], 6))
    expected = run_onnxruntime(model.SerializeToString(), batch | empty_caches(model, 2))["logits"]
    predictor = taut.Predictor(model.SerializeToString())
    ids = batch["input_ids"]
    first = predictor.run({"input_ids": ids[:, :4]})
    caches = {
        f"past_key_values.{i}.{kind}": first[f"new_{kind}{i}"]
        for i in range(2)
        for kind in ("key", "value")
    }
    rest = predictor.run({"input_ids": ids[:, 4:]} | caches)
    np.testing.assert_allclose(np.hstack([first["logits"], rest["logits"]]), expected, 1e-4, 1e-4)

    del caches["past_key_values.1.value"]
    with pytest.raises(taut.InputError, match=r'lacks "past_key_values\.1\.value"'):
        predictor.run({"input_ids": ids[:, 4:]} | caches)


def test_padding_on_either_side_gives_the_same_training():
    losses = []
    for on_the_left in (False, True):
        trainer = taut.Trainer(built_decoder().SerializeToString(), NEXT_TOKEN, taut.SGD(lr=0.1))
        losses.append([trainer.step(texts([7, 3, 5], 7, on_the_left))["loss"] for _ in range(3)])
    np.testing.assert_allclose(*losses, rtol=1e-5)
    assert "cos_cache" not in trainer.parameters


def test_lora_over_four_bits_follows_lora_over_the_same_floats(tmp_path):
    packed, plain = lora_trainer(built_decoder(True)), lora_trainer(built_decoder())
    assert sorted(packed.parameters) == sorted(plain.parameters)
    batch = texts([7, 3, 5], 7)
    losses = np.array([[each.step(batch)["loss"] for each in (packed, plain)] for _ in range(8)])
    np.testing.assert_allclose(losses[:, 0], losses[:, 1], rtol=1e-5)
    assert losses[-1, 0] < 0.95 * losses[0, 0]

    packed.export(tmp_path / "tuned.onnx")
    tuned, original = onnx.load(tmp_path / "tuned.onnx"), built_decoder(True)
    assert (tuned.graph.input, tuned.graph.output) == (original.graph.input, original.graph.output)
    inputs = without_labels(batch) | empty_caches(tuned, 3)
    logits = run_onnxruntime(tmp_path / "tuned.onnx", inputs)["logits"][:, :-1]
    labels = batch["labels"][:, 1:]
    loss = cross_entropy(logits[labels >= 0], labels[labels >= 0])
    np.testing.assert_allclose(packed.evaluate(batch)["loss"], loss, rtol=1e-4)

    packed.save(tmp_path / "checkpoint.onnx")
    assert (
        taut.Trainer(tmp_path / "checkpoint.onnx").step(batch)["loss"] == packed.step(batch)["loss"]
    )


def test_the_widened_weights_are_not_kept_for_the_backward_pass():
    batch = texts([2], 2)
    plans = [lora_trainer(built_decoder(True, layers)).plan(batch) for layers in (4, 12)]
    widened = 8 * 4 * WIDTH * (64 + WIDTH)
    assert plans[1].arena_bytes - plans[0].arena_bytes < widened / 2
    assert plans[1].constant_bytes - plans[0].constant_bytes < widened / 2


@pytest.mark.parametrize("past", [0, 2])
def test_positions_switches_and_token_types_are_filled_in(past):
    model = merged_decoder().SerializeToString()
    mask = np.int64([[0, 0, 1, 1, 1, 1], [1, 1, 1, 1, 1, 0]])
    ids = texts([6, 6], 6)["input_ids"][:, past:]
    given = {"input_ids": ids, "attention_mask": mask}
    cache = {"past_key_values.0.key": np.ones((2, 1, past, WORDS), np.float32)}
    filled = {
        "position_ids": np.int64([[0, 0, 0, 1, 2, 3], [0, 1, 2, 3, 4, 4]])[:, past:],
        "token_type_ids": 0 * ids,
        "use_cache_branch": np.array([past > 0]),
    }
    actual = taut.Predictor(model).run(given | (cache if past else {}))
    assert_close(actual["logits"], run_onnxruntime(model, given | cache | filled)["logits"])


@pytest.mark.parametrize("flags", [None, 1, 4])
@pytest.mark.parametrize("accumulate", [1, 2])
def test_fit_takes_a_switch_once_or_for_each_sample_or_not_at_all(flags, accumulate):
    def trainer():
        model = merged_decoder().SerializeToString()
        return taut.Trainer(model, NEXT_TOKEN, taut.SGD(lr=0.1), accumulate=accumulate)

    data, fitted, by_hand = texts([5, 5, 5, 5], 5), trainer(), trainer()
    switch = {"use_cache_branch": np.zeros(flags, bool)} if flags else {}
    fitted.fit(data | switch, batch_size=2, shuffle=False, progress=False)
    for rows in (slice(0, 2), slice(2, 4)):
        by_hand.step({name: x[rows] for name, x in data.items()})
    assert_close(fitted.weights["words"], by_hand.weights["words"])
    with pytest.raises(taut.InputError, match="one flag for a whole batch"):
        fitted.fit(data | {"use_cache_branch": np.arange(4) > 1}, batch_size=2, progress=False)


def test_a_loader_may_pass_on_texts_beside_the_tokens():
    trainer = lora_trainer(built_decoder(True))
    trainer.fit([texts([4, 4], 4) | {"text": ["one", "two"]}] * 2, progress=False)
    assert trainer.weights["layers.0.attn.o_proj.lora_B.weight"].any()


def test_labels_that_repeat_the_tokens_are_still_noticed():
    trainer = taut.Trainer(built_decoder().SerializeToString(), taut.CrossEntropy("logits"))
    ids = texts([9, 9], 9)["input_ids"]
    with pytest.raises(taut.InputError, match="shift"):
        trainer.step({"input_ids": ids, "labels": ids})
    assert trainer.step({"input_ids": ids, "labels": ids[::-1]})["loss"] > 0


def test_an_encoder_does_not_get_a_mask_made_up():
    model = merged_decoder()
    model.graph.input[4].name = model.graph.node[-1].attribute[0].g.node[0].input[0] = "memory"
    batch = {"input_ids": np.int64([[1, 2]]), "memory": np.zeros((1, 1, 0, WORDS), np.float32)}
    with pytest.raises(taut.InputError, match='lacks the inputs "attention_mask", "position_ids"'):
        taut.Predictor(model.SerializeToString()).run(batch)


def test_the_command_plans_trains_and_runs_a_decoder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(built_decoder(True), "model.onnx")
    data = texts([5, 4, 5, 3], 5)
    np.savez("data.npz", **data)
    job = "model.onnx --loss cross-entropy --shift --lora-rank 2"
    assert run_json(f"plan {job} --shape input_ids=2,5")
    run_json(f"train {job} --data data.npz --batch-size 2 --lr 0.01 -o tuned.onnx")
    run_json("run tuned.onnx --data data.npz --batch-size 2 -o out.npz")
    expected = run_onnxruntime(
        "tuned.onnx", without_labels(data) | empty_caches(built_decoder(), 4)
    )
    np.testing.assert_allclose(np.load("out.npz")["logits"], expected["logits"], 1e-4, 1e-4)


def with_unknown_tail():
    model = mlp()
    model.graph.node.extend(
        [
            helper.make_node("Frobnicate", ["logits"], ["odd"], "tail", domain="other"),
            helper.make_node("Neg", ["odd"], ["label"]),
            helper.make_node("Cast", ["logits"], ["words"], to=TensorProto.STRING),
        ]
    )
    model.opset_import.append(helper.make_opsetid("other", 1))
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, ["label", "words"]))
    return model.SerializeToString()


def test_an_op_that_the_loss_does_not_need_blocks_nothing(tmp_path):
    loss = taut.CrossEntropy("logits")
    own, plain = (taut.Trainer(x, loss) for x in (with_unknown_tail(), mlp().SerializeToString()))
    for _ in range(2):
        assert own.step(samples(8))["loss"] == plain.step(samples(8))["loss"]
    own.export(tmp_path / "tuned.onnx")
    assert "Frobnicate" in [node.op_type for node in onnx.load(tmp_path / "tuned.onnx").graph.node]

    with pytest.raises(taut.UnsupportedError, match=r'other\.Frobnicate, in node "tail"'):
        taut.Trainer(with_unknown_tail(), loss, fetch=["label"])
    with pytest.raises(taut.UnsupportedError, match="string"):
        taut.Trainer(with_unknown_tail(), loss, fetch=["words"]).step(samples(8))


@pytest.mark.parametrize(
    "classes", [{"classlabels_ints": [4, 5, 6]}, {"classlabels_strings": "abc"}]
)
def test_a_linear_classifier_is_trained_and_keeps_its_classes(classes, tmp_path):
    weight = np.random.default_rng(0).standard_normal((3, 6), np.float32)
    ((key, names),) = classes.items()
    linear = {"coefficients": weight.ravel(), "intercepts": [0.0] * 3, key: list(names)}
    ml = {"domain": "ai.onnx.ml"}
    nodes = [
        helper.make_node("Scaler", ["x"], ["z"], offset=[0.5], scale=[2.0], **ml),
        helper.make_node(
            "LinearClassifier", ["z"], ["label", "p"], post_transform="SOFTMAX", **linear, **ml
        ),
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in ("label", "p")]
    graph = helper.make_graph(nodes, "ONNX(Pipeline)", mlp().graph.input, outputs)
    model = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("ai.onnx.ml", 1)], ir_version=8
    )
    trainer = taut.Trainer(model.SerializeToString(), taut.CrossEntropy("scores"), taut.SGD(lr=1))
    batch = samples(8)
    trainer.step(batch)
    trainer.export(tmp_path / "tuned.onnx")

    z = 2 * (batch["x"] - 0.5)
    errors = (softmax(z @ weight.T) - np.eye(3)[batch["labels"]]) / 8
    expected = softmax(z @ (weight - errors.T @ z).T - errors.sum(0))
    labels, actual = onnxruntime.InferenceSession(tmp_path / "tuned.onnx").run(
        None, {"x": batch["x"]}
    )
    assert_close(actual, expected)
    assert list(labels) == [names[i] for i in expected.argmax(1)]


def test_weights_in_constant_nodes_are_trained_whoever_wrote_them():
    model = mlp()
    for tensor in model.graph.initializer:
        model.graph.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))
    del model.graph.initializer[:]
    own, plain = (
        taut.Trainer(x.SerializeToString(), taut.CrossEntropy("logits")) for x in (model, mlp())
    )
    assert sorted(own.parameters) == sorted(plain.parameters)
    for _ in range(2):
        assert own.step(samples(8))["loss"] == plain.step(samples(8))["loss"]
