"""Each run of `fit` has its own learning-rate curve, and validates on every sample once."""

import numpy as np
import pytest

import taut
from ranks import passes_on_ranks
from small_models import cross_entropy, mlp_logits, mlp_with_own_loss, rigid_mlp, rows, samples

LOSS = taut.CrossEntropy("logits")
ONES = {"x": np.ones((4, 1), np.float32)}


def descent(schedule):
    """Its weight falls by the schedule's factor in each step."""
    builder = taut.Builder()
    x = builder.input("x", "float32", ["batch", 1])
    product = builder.op("Mul", [x, builder.parameter("w", np.zeros(1, np.float32))])
    builder.output(builder.op("ReduceMean", [product], name="loss", keepdims=0), "float32", [])
    return taut.Trainer(builder.build(), optimizer=taut.SGD(lr=1), lr_schedule=schedule)


def factors(trainer, data=ONES, stop_after=None, **options):
    values = [trainer.weights["w"][0]]

    def note(_):
        values.append(trainer.weights["w"][0])
        return len(values) - 1 == stop_after

    trainer.fit(data, batch_size=1, on_step=note, progress=False, **options)
    return pytest.approx(list(-np.diff(values) / data["x"][0, 0]), abs=1e-5)


@pytest.mark.parametrize(
    ("schedule", "curve"),
    [
        (taut.LRSchedule("linear"), [1, 0.75, 0.5, 0.25]),
        (taut.LRSchedule("cosine", warmup_steps=2), [0.5, 1, 1, 0.5]),
        (taut.LRSchedule("step", step_size=2), [1, 1, 0.1, 0.1]),
    ],
)
def test_a_new_run_starts_a_curve_and_a_resumed_one_continues_it(schedule, curve, tmp_path):
    trainer, path = descent(schedule), tmp_path / "run.onnx"
    assert factors(trainer) == curve
    assert factors(trainer) == curve
    assert factors(trainer, stop_after=1, checkpoint=path) == curve[:1]
    assert factors(taut.Trainer(path), checkpoint=path) == curve[1:]
    assert factors(taut.Trainer(path)) == curve


def test_more_epochs_extend_a_curve_unless_the_data_is_new(tmp_path):
    path, more = tmp_path / "run.onnx", {"epochs": 2, "epochs_are_total": True}
    factors(descent(taut.LRSchedule("linear")), checkpoint=path)
    assert factors(taut.Trainer(path), **more) == [0.5, 0.375, 0.25, 0.125]
    assert factors(taut.Trainer(path), {"x": 2 * ONES["x"]}, **more) == [1, 0.75, 0.5, 0.25]


def test_other_data_after_a_stop_starts_a_run_and_mended_data_goes_on():
    trainer, other = descent(taut.LRSchedule("linear")), {"x": 2 * ONES["x"]}
    factors(trainer, stop_after=9, epochs=3)
    assert factors(trainer, other) == [1, 0.75, 0.5, 0.25]
    mended = {"x": np.float32([[2], [2], [2], [np.nan]])}
    with pytest.raises(taut.InputError, match="sample 3"):
        factors(trainer, mended, shuffle=False)
    assert factors(trainer, other, shuffle=False) == [0.25]


def test_total_steps_make_one_curve_and_steps_past_its_end_are_refused():
    trainer = descent(taut.LRSchedule("linear", total_steps=10))
    assert factors(trainer) == [1, 0.9, 0.8, 0.7]
    assert factors(trainer) == [0.6, 0.5, 0.4, 0.3]
    with pytest.raises(taut.InputError, match="step 12 would change nothing"):
        trainer.fit(ONES, batch_size=1, progress=False)
    assert trainer.step_count == 8
    # A callback might have ended the run in time, so it goes on for as long as it can.
    with pytest.raises(taut.InputError, match="step 11 would change nothing"):
        factors(trainer)
    assert trainer.step_count == 10


def held_out(count):
    data = samples(count, seed=3)
    # Batches then differ in the number of labels that count, and the last sample stands out.
    data["labels"][1::3] = -100
    data["x"][-1] *= 10
    return data


def assert_validates_each_once(trainer, data, validation):
    (report,) = trainer.fit(samples(16), validation=validation, progress=False)
    counts = data["labels"] >= 0
    logits, labels = mlp_logits(trainer.weights, data["x"])[counts], data["labels"][counts]
    assert report.validation_loss == pytest.approx(cross_entropy(logits, labels), rel=1e-5)
    assert report.validation_accuracy == (logits.argmax(axis=1) == labels).mean()


@pytest.mark.parametrize("count", [1, 7, 8, 9, 21])
@pytest.mark.parametrize("stream_size", [None, 8, 16])
def test_a_fixed_batch_size_validates_on_each_sample_once(count, stream_size):
    data = validation = held_out(count)
    if stream_size:
        validation = [rows(data, at, at + stream_size) for at in range(0, count, stream_size)]
    trainer = taut.Trainer(rigid_mlp(8).SerializeToString(), LOSS, accumulate=2)
    assert_validates_each_once(trainer, data, validation)


def test_the_same_holds_for_a_loss_that_the_model_computes():
    model, data = mlp_with_own_loss(), held_out(13)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 8
    trainer = taut.Trainer(model.SerializeToString())
    (report,) = trainer.fit(samples(16), validation=data, progress=False)
    expected = (mlp_logits(trainer.weights, data["x"]) ** 2).mean()
    assert report.validation_loss == pytest.approx(expected, rel=1e-5)


def validate_on_ranks():
    trainer = taut.Trainer(rigid_mlp(4).SerializeToString(), LOSS, distributed=True)
    assert_validates_each_once(trainer, held_out(13), held_out(13))


def test_the_same_holds_on_two_replicas():
    passes_on_ranks(2, validate_on_ranks)
