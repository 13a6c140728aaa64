"""Batches that the user makes, callbacks, early stopping and the log."""

import json
import signal
from pathlib import Path

import numpy as np
import onnx
import pytest

import taut
from command import error_of, run_json
from small_models import assert_close, assert_same_arrays, mlp, rigid_mlp, rows, samples, weights_of

DATA = samples(21)
BATCHES = [rows(DATA, start, start + 8) for start in (0, 8, 16)]


def open_trainer(model=None, **options):
    options = {"optimizer": taut.SGD(0.1, 0.9)} | options
    return taut.Trainer(model or mlp().SerializeToString(), taut.CrossEntropy("logits"), **options)


class Unsized:
    def __iter__(self):
        return (batch | {"text": ["unused"]} for batch in BATCHES)


@pytest.mark.parametrize("batches", [BATCHES, Unsized(), [(b["x"], b["labels"]) for b in BATCHES]])
@pytest.mark.parametrize("accumulate", [1, 2])
def test_any_iterable_of_batches_trains_as_the_data_set_does(batches, accumulate):
    streamed, stored = open_trainer(accumulate=accumulate), open_trainer(accumulate=accumulate)
    ours = streamed.fit(batches, epochs=2, validation=batches)
    theirs = stored.fit(
        DATA, batch_size=8, epochs=2, shuffle=False, validation=DATA, progress=False
    )
    for name, value in stored.weights.items():
        assert_close(streamed.weights[name], value)
    for field in ("loss", "validation_loss", "validation_accuracy"):
        assert_close(getattr(ours[-1], field), getattr(theirs[-1], field))


def test_a_schedule_ends_with_batches_that_have_a_length():
    streamed, stored, blind = (
        open_trainer(lr_schedule=taut.LRSchedule("cosine")) for _ in range(3)
    )
    streamed.fit(BATCHES, epochs=2, progress=False)
    stored.fit(DATA, batch_size=8, epochs=2, shuffle=False, progress=False)
    assert_same_arrays(dict(streamed.weights), dict(stored.weights))
    with pytest.raises(taut.InputError, match="total_steps"):
        blind.fit(Unsized(), progress=False)


def test_a_stream_goes_on_where_it_stopped(tmp_path):
    whole = open_trainer()
    expected = whole.fit(BATCHES, epochs=2, progress=False)
    path = tmp_path / "checkpoint.onnx"
    open_trainer().fit(
        BATCHES,
        epochs=2,
        checkpoint=path,
        on_step=lambda now: (now.epoch, now.step) == (2, 1),
        progress=False,
    )
    resumed = open_trainer(path)
    (report,) = resumed.fit(BATCHES, epochs=2, progress=False)
    assert (report.epoch, report.loss) == (2, expected[1].loss)
    assert_same_arrays(dict(resumed.weights), dict(whole.weights))
    with pytest.warns(UserWarning, match="read a stream of batches, not a data set"):
        open_trainer(path).fit(DATA, epochs=2, progress=False)


def test_a_short_batch_is_left_out_if_the_model_fixes_the_size():
    trainer = open_trainer(rigid_mlp(8).SerializeToString())
    with pytest.warns(UserWarning, match="one batch size, so 5 samples of a training batch of 5"):
        trainer.fit(BATCHES, epochs=2, progress=False)
    assert trainer.step_count == 4


@pytest.mark.parametrize(
    ("batches", "options", "message"),
    [
        (iter(BATCHES), {"epochs": 2}, "used up after one"),
        ([], {}, "no batches"),
        (iter([]), {}, "no batches"),
        (BATCHES, {"batch_size": 4}, "batch_size does not apply"),
        ([(DATA["x"],)], {}, r"1 arrays, but the inputs are \['x', 'labels'\]"),
        ([BATCHES[0], {"x": DATA["x"]}], {}, r'step 2 of epoch 1\n.*lacks the input "labels"'),
    ],
)
def test_batches_that_cannot_work_are_refused(batches, options, message):
    with pytest.raises(taut.InputError, match=message):
        open_trainer().fit(batches, progress=False, **options)


def test_an_error_of_the_iterable_comes_through():
    def batches():
        yield BATCHES[0]
        raise ZeroDivisionError

    trainer = open_trainer()
    with pytest.raises(ZeroDivisionError):
        trainer.fit(batches(), progress=False)
    assert trainer.step_count == 1


def test_callbacks_see_each_step_and_can_change_the_trainer_and_end_the_run():
    trainer, steps = open_trainer(), []

    def on_epoch(report):
        trainer.set_hyperparameters(lr=0)
        return np.int64(report.epoch) == 2

    reports = trainer.fit(
        BATCHES, epochs=9, on_step=steps.append, on_epoch=on_epoch, progress=False
    )
    assert [(now.epoch, now.step) for now in steps] == [(e, s) for e in (1, 2) for s in (1, 2, 3)]
    assert reports[0].loss == steps[2].loss
    assert steps[3].results["loss"] == trainer.evaluate(BATCHES[0])["loss"]
    assert [report.epoch for report in trainer.fit(BATCHES, progress=False)] == [1]


def overfit(trainer, **options):
    """The validation labels are mostly wrong, so their loss soon rises."""
    held_out = DATA | {"labels": np.where(np.arange(21) % 2, DATA["labels"], 0)}
    reports = trainer.fit(
        DATA, batch_size=8, epochs=50, validation=held_out, progress=False, **options
    )
    return reports, held_out


def test_early_stopping_waits_and_keeps_the_best(tmp_path):
    best = tmp_path / "best.onnx"
    reports, held_out = overfit(open_trainer(), early_stopping=taut.EarlyStopping(3, best=best))
    losses = [report.validation_loss for report in reports]
    assert np.argmin(losses) == len(losses) - 4
    assert_close(open_trainer(best).evaluate(held_out)["loss"], min(losses))

    path, rule = tmp_path / "checkpoint.onnx", taut.EarlyStopping(3)
    overfit(
        open_trainer(),
        early_stopping=rule,
        checkpoint=path,
        on_step=lambda now: now.epoch == len(losses) - 1,
    )
    resumed, _ = overfit(open_trainer(path), early_stopping=rule)
    assert [report.validation_loss for report in resumed] == losses[-2:]
    assert len(overfit(open_trainer(), early_stopping=taut.EarlyStopping(2, min_delta=9))[0]) == 3


def test_the_log_has_a_line_for_each_step_and_epoch_and_only_grows(tmp_path):
    trainer, log, steps = open_trainer(clip_norm=1), tmp_path / "log.jsonl", []
    (report,) = trainer.fit(BATCHES, validation=DATA, log=log, on_step=steps.append, progress=False)
    trainer.fit(BATCHES, log=log, progress=False)
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert [line["event"] for line in lines] == 2 * ["step", "step", "step", "epoch"]
    assert [line["step"] for line in lines] == [1, 2, 3, 3, 4, 5, 6, 6]
    for name in ("loss", "gradient_norm", "skipped"):
        assert lines[1][name] == steps[1].results[name]
    assert lines[3]["validation_loss"] == report.validation_loss


def test_no_file_of_fit_replaces_another(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(mlp(), path)
    with pytest.raises(taut.InputError, match="both the model and the log"):
        open_trainer(path).fit(DATA, log=path)
    with pytest.raises(taut.Error, match="missing"):
        open_trainer().fit(DATA, report=tmp_path / "missing/report.html")
    assert onnx.load(path) == mlp()


def test_the_command_stops_early_and_logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(mlp(), "model.onnx")
    np.savez("data.npz", **DATA)
    job = "train model.onnx --data data.npz --loss cross-entropy"
    report = run_json(
        f"{job} --epochs 9 --patience 2 --min-delta 5 --best best.onnx --log log.jsonl"
    )
    assert len(report["epochs"]) == 3
    assert len(Path("log.jsonl").read_text().splitlines()) == 6
    run_json(f"{job} -o first.onnx")
    assert_same_arrays(weights_of(onnx.load("best.onnx")), weights_of(onnx.load("first.onnx")))
    for flag in ("--log data.npz", "--report ./model.onnx", "-o model.onnx"):
        assert "this command reads" in error_of(f"{job} {flag}", 2)


def test_ctrl_c_ends_steps_early():
    trainer = open_trainer(mlp(hidden=4096).SerializeToString())
    batches = [samples(256)] * 20000
    trainer.step(batches[0])

    def interrupt(*_):
        if trainer.step_count > 1:
            # On a busy machine, a second alarm would come before the timer is stopped.
            signal.signal(signal.SIGALRM, lambda *_: None)
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            trainer.steps(batches)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert trainer.step_count < len(batches)


def test_reprs_say_what_the_objects_hold():
    model = taut.Model(mlp().SerializeToString())
    assert repr(model) == "<Model of (x: f32[batch,6]) -> (logits: f32[batch,3])>"
    assert repr(taut.Predictor(model)) == "<Predictor of (x: f32[batch,6])>"
    trainer = open_trainer(freeze=["fc1.*"])
    trainer.step(DATA)
    assert repr(trainer).endswith("optimizer=SGD, 2 of 4 weights trained, step_count=1>")


def test_only_the_same_batches_are_skipped_after_a_stop():
    def stopped():
        trainer = open_trainer()
        trainer.fit(BATCHES * 2, on_step=lambda now: now.step == 4, progress=False)
        return trainer

    trainer = stopped()
    with pytest.warns(UserWarning, match="not have as many batches"):
        trainer.fit(BATCHES, progress=False)
    assert trainer.step_count == 7

    trainer, batches = open_trainer(), iter(BATCHES * 3)
    for _ in range(3):
        trainer.fit(batches, on_step=lambda now: now.step % 2 == 0, progress=False)
    assert (trainer.step_count, len(list(batches))) == (6, 3)
    with pytest.raises(taut.InputError, match="had taken 6 batches, but the data has only 3"):
        trainer.fit(Unsized(), progress=False)


def test_a_short_batch_that_must_be_cut_evenly_loses_its_rest():
    streamed, stepped = (open_trainer(accumulate=2, accumulation="sum") for _ in range(2))
    with pytest.warns(UserWarning, match="so 1 samples of a training batch of 5"):
        streamed.fit(BATCHES, progress=False)
    stepped.steps([*BATCHES[:2], rows(BATCHES[2], 0, 4)])
    assert_same_arrays(dict(streamed.weights), dict(stepped.weights))


def test_a_report_does_not_replace_the_data(tmp_path):
    np.savez(tmp_path / "data.npz", **DATA)
    with pytest.raises(taut.InputError, match="holds arrays"):
        open_trainer().fit(tmp_path / "data.npz", report=tmp_path / "data.npz")
