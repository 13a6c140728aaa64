"""A checkpoint knows its recipe and its model, and a run that fails keeps what it has learnt."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import onnx
import pytest

import taut
from command import default_signals, run, run_json
from ranks import passes_on_ranks
from small_models import (
    assert_same_arrays,
    batch_norm_net,
    mlp,
    noisy_net,
    samples,
    weights_of,
)

pytestmark = pytest.mark.filterwarnings("ignore:there is no fast path")
LOSS = taut.CrossEntropy("logits")
DATA = samples(44) | {"target": np.random.default_rng(0).random((44, 3), np.float32)}
FIXTURES = Path(__file__).parents[1] / "fixtures"
FILES = "train net.onnx --data data.npz --threads 1"
TRAIN = f"{FILES} --loss cross-entropy"


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model_and_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(noisy_net(), "net.onnx")
    np.savez("data.npz", **DATA)


def fit(trainer, data=DATA, **options):
    return trainer.fit(data, progress=False, **options)


def after(steps):
    countdown = iter(range(steps - 1, -(10**6), -1))
    return lambda _: next(countdown) == 0


def recipe_in(path):
    (manifest,) = (x.value for x in onnx.load(path).metadata_props if x.key == "taut.checkpoint")
    return json.loads(json.loads(manifest)["recipe"])


RECIPES = [
    {
        "loss": taut.CrossEntropy("logits", class_weights=[1, 2, 3], label_smoothing=0.1),
        "optimizer": taut.SGD(0.1, 0.9, nesterov=True),
        "groups": {"*.bias": {"lr": 0.3}, "fc1.*": {"lr": 0.01}},
        "lr_schedule": taut.LRSchedule("cosine", warmup_steps=2, final_factor=0.1),
        "clip_norm": {("fc1.*", "scale"): 0.1, "fc2.*": float("inf")},
        "mode": "eval",
    },
    {
        "loss": taut.BinaryCrossEntropy("logits", class_weights=[2]),
        "optimizer": taut.Lamb(0.02, (0.8, 0.9), bias_correction=False),
        "accumulate": 2,
        "accumulation": "sum",
        "precision": "f16",
        "loss_scale": taut.HistogramLossScale(8, 2, 1e-6, track=["logits"]),
        "clip_norm": 0.5,
        "clip_as_popart": True,
    },
    {
        "loss": taut.L1("logits"),
        "optimizer": taut.RMSprop(centered=True),
        "lr_schedule": taut.LRSchedule("step", step_size=5, gamma=0.5),
        "precision": "bf16",
        "loss_scale": taut.AutomaticLossScale(4, 3),
    },
]


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("interface", ["python", "command"])
def test_a_run_goes_on_exactly_with_no_options_given(recipe, interface):
    how = {"batch_size": 4, "epochs": 3, "shuffle": recipe is not RECIPES[2]}
    straight, first = (taut.Trainer("net.onnx", **recipe, threads=1) for _ in range(2))
    fit(straight, **how)
    fit(first, **how, checkpoint="run.onnx", on_step=after(14))
    if interface == "python":
        fit(taut.Trainer("run.onnx", threads=1), checkpoint="run.onnx")
    else:
        run(f"{FILES} --resume --checkpoint run.onnx")
    assert_same_arrays(dict(taut.Trainer("run.onnx").weights), dict(straight.weights))


def test_what_is_given_replaces_only_its_own_part_of_the_recipe():
    flags = "--optimizer sgd --lr 0.1 --momentum 0.9 --label-smoothing 0.2 --precision bf16"
    run(
        f"{TRAIN} {flags} --clip-norm 2 --lr-schedule cosine --warmup-steps 1 --checkpoint run.onnx"
    )
    expected = recipe_in("run.onnx")
    run(f"{TRAIN} --resume --checkpoint run.onnx --epochs 2 --lr 0.001 --precision f32")
    expected["optimizer"]["lr"], expected["precision"] = 0.001, "f32"
    assert recipe_in("run.onnx") == expected
    assert (expected["loss"]["label_smoothing"], expected["optimizer"]["momentum"]) == (0.2, 0.9)

    trainer = taut.Trainer("run.onnx", clip_norm=None, lr_schedule=taut.LRSchedule())
    trainer.set_hyperparameters(lr=0.25)
    assert "gradient_norm" not in trainer.step(DATA)
    trainer.save("run.onnx")
    assert taut.Trainer("run.onnx").hyperparameters("fc1.bias")["lr"] == 0.25
    assert taut.Trainer("run.onnx", LOSS, resume=False).hyperparameters("fc1.bias")["lr"] == 1e-3


def other_weights():
    model = noisy_net()
    bias = model.graph.initializer[1]
    bias.raw_data = np.float32(7).tobytes() + bias.raw_data[4:]
    return model


@pytest.mark.parametrize("model", [mlp(), other_weights(), None], ids=["graph", "weights", "none"])
def test_resume_refuses_the_checkpoint_of_another_model(model):
    run(f"{TRAIN} --resume --checkpoint run.onnx")
    saved = Path("run.onnx").read_bytes()
    onnx.save(model, "net.onnx") if model else Path("net.onnx").unlink()
    errors = run(f"{TRAIN} --resume --checkpoint run.onnx --epochs 2 -o out.onnx", 1).stderr
    assert ('not trained from "net.onnx"' if model else 'cannot open "net.onnx"') in errors
    assert (Path("run.onnx").read_bytes(), Path("out.onnx").exists()) == (saved, False)


def test_one_element_of_a_large_weight_tells_two_models_apart():
    model = mlp(hidden=50_000)
    onnx.save(model, "net.onnx")
    run(f"{TRAIN} --checkpoint run.onnx")
    data = model.graph.initializer[0].raw_data
    model.graph.initializer[0].raw_data = data[:100_000] + bytes(4) + data[100_004:]
    onnx.save(model, "net.onnx")
    assert "not trained from" in run(f"{TRAIN} --checkpoint run.onnx --resume --epochs 2", 1).stderr


def test_resume_refuses_a_run_from_another_checkpoint_or_other_loaded_weights():
    for name, rate in (("a", 0.1), ("b", 0.01)):
        run(f"{TRAIN} --lr {rate} --checkpoint {name}.onnx --save-weights {name}.npz")
    jobs = [
        "train {}.onnx --data data.npz --epochs 2 --resume --checkpoint next.onnx",
        TRAIN + " --load-weights {}.npz --resume --checkpoint loaded.onnx",
    ]
    for job in jobs:
        run(job.format("a"))
        run(job.format("a"))
        assert '"b.' in run(job.format("b"), 1).stderr


def test_the_model_is_recognised_in_another_form_and_through_a_chain_of_checkpoints():
    run(f"{TRAIN} --checkpoint first.onnx")
    onnx.save(noisy_net(), "net.onnx", save_as_external_data=True, size_threshold=0)
    run(f"{TRAIN} --checkpoint first.onnx --resume --epochs 2")
    for more, flags in enumerate(["first.onnx", "first.onnx", "net.onnx"]):
        job = f"train {flags} --data data.npz --resume --checkpoint next.onnx --epochs {3 + more}"
        assert len(run_json(job)["epochs"]) == 1


@pytest.mark.parametrize("name", ["checkpoint-format-1.onnx", "checkpoint-with-recipe.onnx"])
def test_stored_checkpoints_know_their_model(name):
    """Both come from noisy_net(). The second had 3 steps of `TRAIN` with SGD at 0.1."""
    shutil.copy(FIXTURES / name, "run.onnx")
    job = f"{TRAIN} --resume --checkpoint run.onnx --epochs 3"
    onnx.save(mlp(hidden=8), "other.onnx")
    assert "not trained from" in run(job.replace("net.onnx", "other.onnx"), 1).stderr
    run(job)
    assert recipe_in("run.onnx")["optimizer"]["type"] == ("sgd" if "recipe" in name else "adamw")


def test_a_checkpoint_without_a_recipe_does_not_lose_its_state_to_the_default_optimizer():
    model = onnx.load(FIXTURES / "checkpoint-with-recipe.onnx")
    entry = model.metadata_props[-1]
    entry.value = json.dumps(json.loads(entry.value) | {"recipe": ""})
    with pytest.warns(UserWarning, match="is dropped"):
        trainer = taut.Trainer(model.SerializeToString(), LOSS)
    for work in (lambda: trainer.step(DATA), lambda: trainer.save("run.onnx")):
        with pytest.raises(taut.InputError, match="trained with sgd"):
            work()
    assert taut.Trainer(model.SerializeToString(), LOSS, taut.SGD(0.1)).step_count == 3


def test_a_run_that_names_no_output_is_kept():
    run(f"{TRAIN} -o out.onnx")
    for name in ("net.checkpoint.onnx", "net.checkpoint.2.onnx"):
        assert f'saved in "{name}"' in run(TRAIN).stderr
        taut.Trainer(name).export("kept.onnx")
        assert Path("kept.onnx").read_bytes() == Path("out.onnx").read_bytes()


def test_a_damaged_recipe_is_refused_and_one_cannot_choose_a_folder():
    taut.Trainer("net.onnx", LOSS).save("run.onnx")

    def with_recipe(**changes):
        model = onnx.load("run.onnx")
        entry = model.metadata_props[-1]
        recipe = json.dumps(recipe_in("run.onnx") | changes)
        entry.value = json.dumps(json.loads(entry.value) | {"recipe": recipe})
        return model.SerializeToString()

    with pytest.raises(taut.ModelError, match="recipe is damaged"):
        taut.Trainer(with_recipe(precision="f8"))
    taut.Trainer(with_recipe(offload="nowhere", memory=1)).step(DATA)


def test_fit_overwrites_only_its_own_checkpoint():
    first, second = taut.Trainer("net.onnx", LOSS), taut.Trainer("net.onnx", LOSS)
    fit(first, checkpoint="run.onnx")
    fit(first, checkpoint="run.onnx")
    stale = taut.Trainer("run.onnx")
    fit(taut.Trainer("run.onnx"), checkpoint="run.onnx")
    first.export("export.onnx")
    for trainer, path in [(second, "run.onnx"), (stale, "run.onnx"), (first, "export.onnx")]:
        saved, steps = Path(path).read_bytes(), trainer.step_count
        with pytest.raises(taut.InputError, match="did not write it"):
            fit(trainer, checkpoint=path)
        assert (Path(path).read_bytes(), trainer.step_count) == (saved, steps)


def test_two_jobs_cannot_share_a_checkpoint():
    first, second = taut.Trainer("net.onnx", LOSS), taut.Trainer("net.onnx", LOSS)
    Path("link.onnx").symlink_to("run.onnx")

    def meddle(_):
        first.save("run.onnx")
        assert "another job" in run(f"{TRAIN} --resume --checkpoint link.onnx --epochs 9", 1).stderr
        with pytest.raises(taut.InputError, match="another job"):
            second.save("run.onnx")

    fit(first, checkpoint="run.onnx", on_epoch=meddle)
    run(f"{TRAIN} --resume --checkpoint run.onnx --epochs 9")
    assert not list(Path().glob(".*"))


def with_bad(name, value, row):
    data = {key: array.copy() for key, array in DATA.items()}
    data[name][row] = value
    return data


@pytest.mark.parametrize(("name", "value"), [("labels", 3), ("x", np.nan), ("x", np.inf)])
@pytest.mark.parametrize("options", [{}, {"accumulate": 2}, {"memory": "32MiB", "threads": 1}])
def test_a_bad_sample_is_named_and_the_steps_before_it_are_saved(name, value, options):
    for row in (0, 17, 43):
        trainer = taut.Trainer("net.onnx", LOSS, **options)
        with pytest.raises(taut.InputError, match=f"sample {row} of the training data"):
            fit(trainer, with_bad(name, value, row), batch_size=8, checkpoint=f"{row}.onnx")
        if trainer.step_count > 0:
            assert_same_arrays(dict(taut.Trainer(f"{row}.onnx").weights), dict(trainer.weights))


@pytest.mark.parametrize(("name", "value"), [("labels", 3), ("x", np.nan)])
def test_a_whole_batch_of_bad_samples_is_not_taken_for_divergence(name, value):
    trainer, data = taut.Trainer("net.onnx", LOSS), with_bad(name, value, slice(16, None))
    with pytest.raises(taut.InputError, match="sample 16 of the training data"):
        fit(trainer, data, batch_size=8, shuffle=False, checkpoint="run.onnx")
    assert taut.Trainer("run.onnx").step_count == 2


def test_a_bad_validation_sample_is_named_and_loses_no_epoch():
    bad = with_bad("labels", 9, 40)
    with pytest.raises(taut.InputError, match="sample 40 of the validation data"):
        fit(taut.Trainer("net.onnx", LOSS), validation=bad, checkpoint="run.onnx")
    resumed = taut.Trainer("run.onnx")
    assert (len(fit(resumed, validation=DATA)), resumed.step_count) == (1, 2)


def test_a_validation_loss_that_is_nan_is_an_error():
    np.savez("held_out.npz", **with_bad("x", np.nan, 7))
    errors = run(f"{TRAIN} --validation held_out.npz --patience 1 --best best.onnx", 1).stderr
    assert "sample 7 of the validation data" in errors
    assert taut.Trainer("net.checkpoint.onnx").step_count == 2


@pytest.mark.parametrize(("rate", "batch_size"), [(5, 8), (50, 1), (1e12, 8)])
def test_a_run_that_diverges_leaves_the_last_good_checkpoint(rate, batch_size):
    onnx.save(mlp(), "net.onnx")
    job = f"{FILES} --loss mse --optimizer sgd --batch-size {batch_size} --resume -o out.onnx"
    run(f"{job} --lr 0.01")
    good = Path("out.checkpoint.onnx").read_bytes()
    assert "bad sample" not in run(f"{job} --lr {rate} --epochs 20", 1).stderr
    assert Path("out.checkpoint.onnx").read_bytes() == good
    run(f"{job} --lr 0.01 --epochs 3")


def test_early_stopping_goes_on_only_by_the_same_loss_and_with_its_file():
    rule = taut.EarlyStopping(3, best="best.onnx")
    how = {"epochs": 4, "validation": DATA, "early_stopping": rule, "on_step": after(3)}
    fit(taut.Trainer("net.onnx", LOSS), checkpoint="run.onnx", **how)
    shutil.copy("run.onnx", "copy.onnx")
    job = f"{FILES} --resume --checkpoint run.onnx"
    assert "by the validation loss so far" in run(f"{job} --best best.onnx", 1).stderr
    assert "fall behind" in run(f"{job} --validation data.npz", 1).stderr
    assert len(run_json(f"{job} --validation data.npz --best best.onnx")["epochs"]) == 3
    assert len(run_json(f"{FILES} --resume --checkpoint copy.onnx --patience 0")["epochs"]) == 3


def test_steps_before_a_fit_that_is_interrupted_at_once_are_saved():
    def batches():
        raise KeyboardInterrupt
        yield

    trainer = taut.Trainer("net.onnx", LOSS)
    trainer.steps([DATA] * 3)
    with pytest.raises(KeyboardInterrupt):
        fit(trainer, batches(), checkpoint="run.onnx")
    assert taut.Trainer("run.onnx").step_count == 3


def test_no_output_replaces_the_models_external_data():
    onnx.save(mlp(), "net.onnx", save_as_external_data=True, location="net.data", size_threshold=0)
    before = Path("net.data").read_bytes()
    assert "holds the weights" in run(f"{TRAIN} -o net.data", 1).stderr
    assert Path("net.data").read_bytes() == before


def name_a_bad_sample_on_ranks():
    trainer = taut.Trainer(mlp().SerializeToString(), LOSS, distributed=True)
    bad = with_bad("labels", 3, 37)
    with pytest.raises(taut.InputError, match="sample 37 of the training data"):
        fit(trainer, bad, batch_size=8, shuffle=False, checkpoint="run.onnx")


def test_ranks_name_a_bad_sample_and_save_together():
    passes_on_ranks(2, name_a_bad_sample_on_ranks)
    assert taut.Trainer("run.onnx").step_count == 4


def test_an_exception_from_a_loader_or_a_callback_loses_no_step():
    def batches():
        yield from [DATA] * 3
        raise OSError("the disk has gone")

    with pytest.raises(OSError, match="has gone"):
        fit(taut.Trainer("net.onnx", LOSS), batches(), checkpoint="loader.onnx")
    with pytest.raises(ZeroDivisionError):
        fit(taut.Trainer("net.onnx", LOSS), on_epoch=lambda _: 1 / 0, checkpoint="callback.onnx")
    assert [taut.Trainer(f"{x}.onnx").step_count for x in ("loader", "callback")] == [3, 2]


def test_the_command_saves_a_failed_run_even_if_no_checkpoint_was_asked_for():
    job = f"{TRAIN} --batch-size 8 --no-shuffle -o out.onnx"
    run(job.replace("out.onnx", "straight.onnx"))
    np.savez("data.npz", **with_bad("x", np.nan, 43))
    assert 'saved in "out.checkpoint.onnx" up to step 5' in run(job, 1).stderr
    np.savez("data.npz", **DATA)
    run(f"{job} --resume")
    assert_same_arrays(*(weights_of(onnx.load(x)) for x in ("out.onnx", "straight.onnx")))


SCRIPT = """
import taut
trainer = taut.Trainer("net.onnx", taut.CrossEntropy("logits"), threads=1)
show = lambda _: print(trainer.step_count, flush=True)
trainer.fit("data.npz", epochs=10**9, checkpoint="run.onnx", on_step=show, progress=False)
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_python_saves_before_a_signal_ends_it(number):
    command = [sys.executable, "-c", SCRIPT]
    with subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=default_signals) as job:
        first = job.stdout.readline()
        job.send_signal(number)
        last = int((first + job.stdout.read()).split()[-1])
    assert job.returncode == -number
    assert taut.Trainer("run.onnx").step_count in (last, last + 1)


def test_a_reader_that_goes_away_does_not_end_the_job():
    reader, writer = os.pipe()
    os.close(reader)
    subprocess.run(
        ["taut", *shlex.split(f"{TRAIN} --epochs 3 --resume -o out.onnx")], stdout=writer
    )
    os.close(writer)
    assert Path("out.onnx").exists()
    assert taut.Trainer("out.checkpoint.onnx").step_count == 6


def test_a_signal_ends_the_search_for_a_plan(monkeypatch):
    builder = taut.Builder()
    x = builder.input("x", "float32", ["batch", 6])
    for i in range(60):
        weight = builder.parameter(f"w{i}", np.eye(6, dtype=np.float32))
        x = builder.op("Tanh", [builder.op("MatMul", [x, weight])])
    builder.output(builder.op("Identity", [x], name="logits"), "float32", ["batch", 6])
    builder.build().save("net.onnx")
    # The trace is more than a pipe holds, so the search cannot end before the signal is sent.
    monkeypatch.setenv("TAUT_TRACE", "ir")
    flags = f"{TRAIN} --batch-size 44 --memory 1KiB"
    whole = len(run(flags, 3).stderr.splitlines())
    with subprocess.Popen(["taut", *shlex.split(flags)], stderr=subprocess.PIPE, text=True) as job:
        job.stderr.readline()
        job.terminate()
        lines = job.stderr.readlines()
    assert (job.returncode, lines[-1]) == (1, "error: interrupted by a signal\n")
    assert len(lines) < whole / 2


def test_a_model_that_is_not_finite_is_never_a_success():
    flags = f"{TRAIN} --batch-size 44 --optimizer sgd --lr 1e300"
    for more in ("", "-o out.onnx", "--checkpoint out.onnx"):
        assert "is not finite" in run(f"{flags} {more}", 1).stderr
    assert not list(Path().glob("*out*")) + list(Path().glob("*checkpoint*"))


def test_running_statistics_that_are_not_finite_are_not_written():
    trainer = taut.Trainer(batch_norm_net(True).SerializeToString(), LOSS)
    trainer.weights["variance"] = np.full(6, np.inf, np.float32)
    with pytest.raises(taut.InputError, match='"variance" is not finite'):
        trainer.export("out.onnx")


@pytest.mark.parametrize("scale", ["1e18", "auto --initial-loss-scale 1e18"])
def test_a_run_in_which_every_step_is_skipped_fails_each_time(scale):
    job = f"{TRAIN} --precision f16 --loss-scale {scale} --resume --checkpoint-every 1 -o out.onnx"
    for _ in range(2):
        assert "every step of epoch 1 was skipped" in run(job, 1).stderr
    assert not Path("out.onnx").exists()


def test_a_finished_checkpoint_passes_only_for_its_own_job():
    job = f"{TRAIN} --resume -o out.onnx"
    run(job)
    Path("out.onnx").unlink()
    assert "another recipe" in run(f"{job} --lr 0.5", 1).stderr
    np.savez("other.npz", **samples(44, seed=2))
    assert "other data" in run(job.replace("data.npz", "other.npz"), 1).stderr
    np.savez("other.npz", **with_bad("labels", (DATA["labels"][5] + 1) % 3, 5))
    assert "other data" in run(job.replace("data.npz", "other.npz"), 1).stderr
    for flags in ("--batch-size 4", "--freeze scale", "--seed 7", "--no-shuffle"):
        assert "another recipe" in run(f"{job} {flags}", 1).stderr
    assert not Path("out.onnx").exists()
    run(job)
    assert Path("out.onnx").exists()


@pytest.mark.parametrize(
    "changes",
    [{"batch_size": 8}, {"batch_size": 50}, {"buckets": 2}, {"shuffle": False}, {"seed": 5}],
    ids=str,
)
def test_an_epoch_that_is_resumed_with_other_options_sees_each_sample_once(changes):
    builder = taut.Builder()
    ids = builder.input("ids", "int64", ["batch", "length"])
    rows = builder.op("Gather", [builder.parameter("table", np.ones((300, 2), np.float32)), ids])
    builder.op("ReduceMean", [rows, builder.constant([1])], name="logits", keepdims=0)
    builder.output("logits", "float32", ["batch", 2])
    data = {"ids": [np.full(1 + i % 20, i) for i in range(300)], "labels": np.zeros(300, np.int64)}
    seen = []

    def note(now):
        seen.extend(now.results["ids"][:, 0].tolist())
        return len(seen) == 7 * 16

    first = taut.Trainer(builder.build(), LOSS, fetch=["ids"])
    fit(first, data, batch_size=16, on_step=note, checkpoint="run.onnx")
    how = {"batch_size": 16} | changes
    resumed = taut.Trainer("run.onnx", LOSS, fetch=["ids"], seed=how.pop("seed", None))
    fit(resumed, data, on_step=note, **how)
    assert sorted(seen) == list(range(300))

    # A file that does not record the order can keep it only with the same batch size.
    model = onnx.load("run.onnx")
    manifest = json.loads(model.metadata_props[-1].value)
    del manifest["order"]
    model.metadata_props[-1].value = json.dumps(manifest)
    del seen[7 * 16 :]
    size = how["batch_size"]
    resumed = taut.Trainer(model.SerializeToString(), fetch=["ids"])
    with pytest.warns(UserWarning, match="starts again") if size != 16 else nullcontext():
        fit(resumed, data, batch_size=size, on_step=note)
    assert sorted(seen[7 * 16 if size != 16 else 0 :]) == list(range(300))
