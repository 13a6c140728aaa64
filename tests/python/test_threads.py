"""Threads may each have a Trainer or a Predictor or share one, and results repeat bit for bit."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import taut
from budgets import LAYERS, SHAPE, language_model, stack
from command import run
from small_models import assert_close, assert_same_arrays, mlp, mlp_logits, samples, weights_of
from text_models import noise

MODEL = mlp(hidden=256)
WEIGHTS = weights_of(MODEL)


def open_trainer():
    return taut.Trainer(MODEL.SerializeToString(), taut.CrossEntropy("logits"), threads=2)


@pytest.mark.parametrize("is_shared", [False, True])
def test_predictors_give_each_thread_its_own_results(is_shared):
    model = taut.Model(MODEL.SerializeToString())
    shared, start = taut.Predictor(model, threads=2), threading.Barrier(4)

    def predict(thread):
        start.wait()
        predictor = shared if is_shared else taut.Predictor(model, threads=2)
        # Each new size compiles a program, and may move the arena.
        for size in range(100 + thread, 900, 100):
            x = samples(size, seed=thread)["x"]
            assert_close(predictor.run({"x": x})["logits"], mlp_logits(WEIGHTS, x))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(predict, range(4)))


def test_another_thread_evaluates_and_saves_between_the_steps_of_fit(tmp_path):
    data, options = samples(2000), {"batch_size": 50, "progress": False}
    watched, alone = open_trainer(), open_trainer()
    history = [dict(alone.weights)]
    alone.fit(data, on_step=lambda _: history.append(dict(alone.weights)), **options)

    def watch():
        watched.evaluate(samples(7))
        watched.save(tmp_path / "now.onnx")
        saved = taut.Trainer(tmp_path / "now.onnx", taut.CrossEntropy("logits"))
        assert_same_arrays(dict(saved.weights), history[saved.step_count])

    looks = []
    with ThreadPoolExecutor(1) as pool:
        watched.fit(data, on_step=lambda _: looks.append(pool.submit(watch)), **options)
    for look in looks:
        look.result()
    assert_same_arrays(dict(watched.weights), history[-1])


def test_a_second_fit_at_the_same_time_is_refused():
    trainer, data = open_trainer(), samples(64)

    def fit_on_another_thread(_):
        with ThreadPoolExecutor(1) as pool, pytest.raises(taut.InputError, match="already in"):
            pool.submit(trainer.fit, data, progress=False).result()

    trainer.fit(data, on_step=fit_on_another_thread, progress=False)
    assert trainer.step_count == 2
    trainer.fit(data, progress=False)
    assert trainer.step_count == 4


def all_layers():
    model, loss = stack(range(len(LAYERS)), np.random.default_rng(0))
    return model, {"x0": noise(*SHAPE), "target": -noise(*SHAPE)}, f"mse --prediction {loss.output}"


def tied_table():
    model, _, data = language_model(dropout=True)
    return model, data, "cross-entropy"


@pytest.mark.parametrize("job", [all_layers, tied_table])
@pytest.mark.parametrize("threads", [1, 3])
def test_two_processes_write_the_same_checkpoint(job, threads, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, data, loss = job()
    Path("model.onnx").write_bytes(model)
    np.savez("data.npz", **data)

    def train(name, seed):
        flags = f"--epochs 3 --clip-norm 1 --threads {threads} --seed {seed} --checkpoint {name}"
        run(f"train model.onnx --data data.npz --loss {loss} {flags} --save-weights w.npz")
        return Path(name).read_bytes(), taut.load_tensors("w.npz")

    (first, weights), (second, _), (_, others) = train("a", 5), train("b", 5), train("c", 6)
    assert first == second
    assert any((weights[name] != others[name]).any() for name in weights)
