import signal
import sys
import threading

import numpy as np
import pytest

import taut
from small_models import assert_close, assert_same_arrays, mlp, rigid_mlp, rows, samples


def make_trainer(**options):
    model = mlp().SerializeToString()
    return taut.Trainer(model, taut.CrossEntropy("logits"), taut.SGD(lr=0.1), **options)


def fitted_weights(data, seed=0):
    trainer = make_trainer(seed=seed)
    trainer.fit(data, batch_size=8, epochs=2, progress=False)
    return dict(trainer.weights)


def test_unshuffled_fit_is_a_loop_of_steps_with_a_short_last_batch():
    data = samples(21)
    fitted, stepped = make_trainer(), make_trainer()

    (report,) = fitted.fit(data, batch_size=8, shuffle=False, progress=False)
    losses = [stepped.step(rows(data, start, start + 8))["loss"] for start in (0, 8, 16)]

    assert_same_arrays(dict(fitted.weights), dict(stepped.weights))
    assert_close(report.loss, np.average(losses, weights=[8, 8, 5]))
    assert (report.epoch, report.validation_loss, report.validation_accuracy) == (1, None, None)


def test_the_seed_decides_the_order():
    first, again, other = (fitted_weights(samples(40), seed) for seed in (1, 1, 2))
    assert_same_arrays(first, again)
    assert not np.array_equal(first["fc1.weight"], other["fc1.weight"])


def test_validation_is_evaluated_after_each_epoch():
    trainer = make_trainer()
    held_out = samples(37, seed=2)

    reports = trainer.fit(samples(200), batch_size=8, epochs=3, validation=held_out, progress=False)

    final = trainer.evaluate(held_out)
    assert [report.epoch for report in reports] == [1, 2, 3]
    assert reports[-1].validation_loss < reports[0].validation_loss
    assert_close(reports[-1].validation_loss, final["loss"])
    assert_close(reports[-1].validation_accuracy, final["accuracy"])


def test_data_may_be_arrays_a_path_or_a_dataset(tmp_path):
    data = samples(20)
    np.savez(tmp_path / "data.npz", **data)
    expected = fitted_weights(data)

    for source in (tmp_path / "data.npz", str(tmp_path / "data.npz"), taut.Dataset(data)):
        assert_same_arrays(fitted_weights(source), expected)


def test_a_fixed_batch_size_drops_the_remainder_with_a_warning():
    trainer = taut.Trainer(rigid_mlp(8).SerializeToString(), taut.CrossEntropy("logits"))
    with pytest.warns(UserWarning, match="5") as caught:
        trainer.fit(samples(21), progress=False)
    assert caught[0].filename == __file__


def test_progress_goes_to_standard_error_unless_turned_off(capsys):
    make_trainer().fit(samples(20), batch_size=8, epochs=2, validation=samples(8))
    shown = capsys.readouterr()
    assert shown.out == ""
    for text in ("epoch 2/2", "3/3", "validation loss", "accuracy"):
        assert text in shown.err

    make_trainer().fit(samples(20), progress=False)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("progress", [False, True])
def test_ctrl_c_ends_fit_and_leaves_the_trainer_usable(progress):
    trainer = make_trainer()
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.5)
    try:
        with pytest.raises(KeyboardInterrupt):
            trainer.fit(samples(100_000), batch_size=1, epochs=1000, progress=progress)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)

    assert np.isfinite(trainer.step(samples(8))["loss"])


def test_other_threads_run_during_a_step():
    trainer = make_trainer()
    batch = samples(4096)
    go, ran = threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: go.wait() and ran.set())
    thread.start()

    # With no forced switches, the thread can run only when a step lets go of the GIL.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        go.set()
        for _ in range(1000):
            trainer.step(batch)
            if ran.is_set():
                break
        assert ran.is_set()
    finally:
        sys.setswitchinterval(interval)
        thread.join()
