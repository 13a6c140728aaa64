"""Samples of different lengths train as if each had been run alone."""

import itertools

import numpy as np
import onnx
import pytest

import taut
from budgets import minimum_of
from command import error_of, run, run_json
from ctc_problems import log_softmax, paths_by_labels, total_of
from small_models import assert_close, assert_same_arrays, cross_entropy, mlp
from text_models import build, noise

TOKENS, CLASSES = 11, 3


def tagger(length="length"):
    """Classifies each token alone, so that padding changes no other's scores."""
    weights = {"table": noise(TOKENS, 8), "out": noise(8, CLASSES)}
    body = "e = Gather(table, ids) h = Tanh(e) logits = MatMul(h, out)"
    model = onnx.load_from_string(
        build(body, {"ids": np.zeros((1, 1), int)}, {"logits": noise(1, 1, CLASSES)}, weights)
    )
    for value in (*model.graph.input, *model.graph.output):
        batch, positions = value.type.tensor_type.shape.dim[:2]
        batch.dim_param = "batch"
        setattr(positions, "dim_param" if isinstance(length, str) else "dim_value", length)
    return model.SerializeToString()


def sentences(count=50, longest=40):
    random = np.random.default_rng(0)
    ids = [random.integers(1, TOKENS, size) for size in random.integers(1, longest + 1, count)]
    return {"ids": ids, "labels": [each % CLASSES for each in ids]}


def tagger_logits(ids):
    return np.tanh(noise(TOKENS, 8)[ids]) @ noise(8, CLASSES)


def loss_of_all_tokens(data):
    return cross_entropy(tagger_logits(np.concatenate(data["ids"])), np.concatenate(data["labels"]))


def open_trainer(model=None, **options):
    return taut.Trainer(model or tagger(), taut.CrossEntropy("logits"), taut.SGD(0.1), **options)


def batches_of(data, model=None, **options):
    seen = []
    trainer = open_trainer(model, fetch=["ids"])
    trainer.fit(
        data, on_step=lambda now: seen.append(now.results["ids"]), progress=False, **options
    )
    return seen


def test_each_epoch_has_each_sample_once_in_few_shapes():
    data = sentences(203)
    batches = batches_of(data, batch_size=8, epochs=2, buckets=3)
    assert len({batch.shape for batch in batches}) == 3 + 1
    for epoch in (batches[:26], batches[26:]):
        rows = [tuple(row[row > 0]) for batch in epoch for row in batch]
        assert sorted(rows) == sorted(map(tuple, data["ids"]))
        widths = [batch.shape[1] for batch in epoch]
        assert widths != sorted(widths)
        assert sum(batch.size for batch in epoch) < 1.45 * sum(map(len, rows))


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_the_lengths_of_the_buckets_waste_the_least(count):
    data = sentences(30, 14)
    lengths = sorted(map(len, data["ids"]))
    choices = itertools.combinations(sorted(set(lengths))[:-1], count - 1)
    least = min(
        sum(min(end for end in (*ends, lengths[-1]) if end >= n) for n in lengths)
        for ends in choices
    )
    assert sum(batch.size for batch in batches_of(data, batch_size=1, buckets=count)) == least


def test_padding_does_not_count():
    data = sentences()
    padded, joined = open_trainer(), open_trainer()
    (report,) = padded.fit(data, batch_size=10, shuffle=False, validation=data, progress=False)

    def as_one_row(start, stop):
        return {name: np.concatenate(rows[start:stop])[None] for name, rows in data.items()}

    joined.steps([as_one_row(start, start + 10) for start in range(0, 50, 10)])
    for name, value in joined.weights.items():
        np.testing.assert_allclose(padded.weights[name], value, atol=1e-6)
    assert report.validation_loss == pytest.approx(joined.evaluate(as_one_row(0, 50))["loss"], 1e-5)


def test_a_model_with_a_fixed_length_gets_that_one():
    assert {batch.shape[1] for batch in batches_of(sentences(), tagger(48))} == {48}
    with pytest.raises(
        taut.InputError,
        match=r'sample \d+ of "ids" has the length 40, but the model takes at most 30',
    ):
        batches_of(sentences(200), tagger(30))


def test_lists_that_happen_to_be_equally_long_get_the_fixed_length_too():
    data = {"ids": [[1, 2, 3], [4, 5, 6]], "labels": [[0, 1, 2], [1, 1, 0]]}
    padded, exact = open_trainer(tagger(8)), open_trainer()
    (report,) = padded.fit(data, progress=False)
    assert report.loss == pytest.approx(exact.step(data)["loss"], 1e-5)
    with pytest.raises(taut.InputError, match=r"must be f32\[batch,6\], but has the shape \[2,3\]"):
        open_trainer(mlp().SerializeToString()).fit({"x": data["ids"], "labels": [0, 1]})


def test_run_pads_no_rows_of_too_few_features_either(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", **{"x": noise(6), "x.lengths": [3, 3]})
    onnx.save(mlp(), "model.onnx")
    assert "must be f32[batch,6]" in error_of("run model.onnx --data data.npz -o out.npz")


def test_plan_and_run_pad_to_the_fixed_length_as_train_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = sentences(5)
    taut.save_tensors("data.npz", data)
    taut.Model(tagger(48)).save("model.onnx")
    plan = run_json("plan model.onnx --data data.npz --loss cross-entropy --optimizer sgd")
    assert plan["total_bytes"] == open_trainer(tagger(48)).plan({"ids": (5, 48)}).total_bytes
    ids = np.stack([np.pad(row, (0, 48 - len(row))) for row in data["ids"]])
    for flags in ("", "--batch-size 2"):
        run(f"run model.onnx --data data.npz -o y.npz {flags}")
        assert_close(taut.load_tensors("y.npz")["logits"], tagger_logits(ids))


@pytest.mark.parametrize("dtype", [np.int32, np.uint8])
def test_a_data_set_pads_labels_so_that_they_do_not_count(dtype):
    data = sentences(6)
    data["labels"] = [row.astype(dtype) for row in data["labels"]]
    samples = taut.Dataset(data)
    loss = pytest.approx(loss_of_all_tokens(data), 1e-5)
    assert open_trainer().evaluate(samples.load())["loss"] == loss
    assert open_trainer().evaluate(samples.rows(range(6)))["loss"] == loss
    assert open_trainer().fit(samples, progress=False)[0].loss == loss


def test_rows_takes_other_values_to_pad_with():
    samples = taut.Dataset({"ids": [[1, 2], [3]], "labels": [[0, 1], [2]]})
    rows = samples.rows([1], padding={"ids": 7, "labels": -1})
    assert (rows["ids"].tolist(), rows["labels"].tolist()) == ([[3, 7]], [[2, -1]])
    with pytest.raises(taut.InputError, match='no array named "idz"'):
        samples.rows([1], padding={"idz": 7})


def test_a_model_with_its_own_loss_ignores_the_padding_of_its_labels():
    model = onnx.load_from_string(tagger())
    nodes = """graph () => () { scores = Transpose<perm=[0,2,1]>(logits)
        loss = SoftmaxCrossEntropyLoss<ignore_index=-100>(scores, labels) }"""
    model.graph.node.extend(onnx.parser.parse_graph(nodes).node)
    model.graph.input.add().CopyFrom(model.graph.input[0])
    model.graph.input[-1].name = "labels"
    data = sentences(6)
    (report,) = taut.Trainer(model.SerializeToString()).fit(data, progress=False)
    assert report.loss == pytest.approx(loss_of_all_tokens(data), 1e-5)


@pytest.mark.parametrize("target_lengths", ["target_lengths", None])
def test_ctc_ignores_the_padding_of_its_targets(target_lengths):
    ids, targets = [[1, 2, 3, 4, 5], [6, 7], [8, 9, 10]], [[1, 2, 2], [2], [2, 1]]
    data = {"ids": ids, "targets": targets, "input_lengths": [len(row) for row in ids]}
    data["target_lengths"] = [len(row) for row in targets]
    loss = taut.CTC("logits", target_lengths=target_lengths, from_logits=True, batch_major=True)
    (report,) = taut.Trainer(tagger(), loss).fit(data, progress=False)
    losses = [
        -total_of(paths_by_labels(log_softmax(tagger_logits(row)), 0)[tuple(labels)]) / len(labels)
        for row, labels in zip(ids, targets, strict=True)
    ]
    assert report.loss == pytest.approx(np.mean(losses), 1e-5)


def test_the_padding_can_be_chosen():
    (batch,) = batches_of(
        {"ids": [[1, 2, 3], [4], []], "labels": [[0, 1, 2], [1], []]},
        padding={"ids": 9},
        shuffle=False,
    )
    assert batch.tolist() == [[1, 2, 3], [4, 9, 9], [9, 9, 9]]
    with pytest.raises(taut.InputError, match='no input "idz" to pad'):
        batches_of(sentences(), padding={"idz": 1})


def test_a_loss_that_would_count_padding_is_refused():
    data = sentences()
    data["target"] = [noise(len(ids), CLASSES) for ids in data["ids"]]
    with pytest.raises(
        taut.InputError, match=r'"target" differ in length, and the loss would count'
    ):
        taut.Trainer(tagger(), taut.MeanSquaredError("logits")).fit(data)
    with pytest.raises(taut.InputError, match="labels as an array of their own"):
        taut.Trainer(tagger(), taut.CrossEntropy("logits", "ids", shift=True)).fit(data)


def test_a_budget_is_refused_before_the_first_step_and_its_minimum_lasts():
    data = sentences(64, 20)
    for name in data:
        data[name].append(np.ones(5000, int))
    short = minimum_of(lambda memory: open_trainer(memory=memory), {"ids": (4, 100)})
    trainer = open_trainer(memory=short)
    with pytest.raises(taut.BudgetError) as refusal:
        trainer.fit(data, batch_size=4, shuffle=False, progress=False)
    assert trainer.step_count == 0
    open_trainer(memory=refusal.value.minimum_bytes).fit(
        data, batch_size=4, epochs=2, progress=False
    )


def test_an_epoch_resumes_exactly(tmp_path):
    data, options = sentences(), {"batch_size": 4, "epochs": 2, "progress": False}
    whole = open_trainer()
    whole.fit(data, **options)
    open_trainer().fit(
        data, checkpoint=tmp_path / "c.onnx", on_step=lambda now: now.step == 5, **options
    )
    resumed = open_trainer(tmp_path / "c.onnx")
    assert resumed.step_count == 5
    resumed.fit(data, **options)
    assert_same_arrays(dict(resumed.weights), dict(whole.weights))


@pytest.mark.parametrize("path", ["data.npz", "data.safetensors"])
def test_a_file_holds_the_samples_end_to_end(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = sentences()
    taut.save_tensors(path, data)
    assert taut.load_tensors(path)["ids.lengths"].tolist() == list(map(len, data["ids"]))
    assert taut.Dataset.open(path).shapes == dict.fromkeys(data, (50, max(map(len, data["ids"]))))

    taut.Model(tagger()).save("model.onnx")
    run(
        f"train model.onnx --data {path} --loss cross-entropy --optimizer sgd --lr 0.1 "
        "--batch-size 4 --buckets 2 --pad ids=3 --save-weights w.npz"
    )
    trainer = open_trainer()
    trainer.fit(data, batch_size=4, buckets=2, padding={"ids": 3}, progress=False)
    assert_same_arrays(taut.load_tensors("w.npz"), dict(trainer.weights))


@pytest.mark.parametrize(
    "lengths", [[2, 2], [2, 4], [6, -1], [2**63 - 1, 2**63 - 1, 7], [[5]], [2.5, 2.5]]
)
def test_lengths_that_do_not_fit_are_refused(lengths):
    with pytest.raises(taut.InputError, match=r"x\.lengths"):
        taut.Dataset({"x": np.arange(5), "x.lengths": np.array(lengths)})


def test_samples_of_one_token_do_not_end_a_run_that_shifts():
    ids = [[1], [2], [3, 4, 5], [6, 7, 8]]
    data = {"ids": ids, "labels": [[each % CLASSES for each in row] for row in ids]}
    trainer = taut.Trainer(tagger(), taut.CrossEntropy("logits", shift=True))
    trainer.fit(data, batch_size=2, progress=False)
    assert trainer.step_count == 2


@pytest.mark.parametrize("role", ["training", "validation"])
def test_a_sample_beyond_the_table_of_positions_is_found_before_the_first_step(role):
    model = onnx.load_from_string(tagger())
    nodes = """graph () => () { zero = Constant<value=int64 {0}>() one = Constant<value=int64 {1}>()
        shape = Shape(ids) length = Gather(shape, one) places = Range(zero, length, one)
        p = Gather(table, places) sum = Add(e, p) h = Tanh(sum) }"""
    first, _, last = list(model.graph.node)
    model.graph.ClearField("node")
    model.graph.node.extend([first, *onnx.parser.parse_graph(nodes).node, last])
    short, long = sentences(20, TOKENS), sentences(20, TOKENS + 4)
    trainer = open_trainer(model.SerializeToString())
    with pytest.raises(taut.InputError, match=f"cannot take a {role} batch"):
        trainer.fit(long if role == "training" else short, validation=long, batch_size=2)
    assert trainer.step_count == 0
