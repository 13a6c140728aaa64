"""`taut train`'s recipe flags, checkpoints and config files."""

import json
import shlex
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import taut
from command import error_of, run, run_json
from small_models import assert_same_arrays, mlp, noisy_net, samples, weights_of

pytestmark = pytest.mark.filterwarnings("ignore:there is no fast path")
DATA = samples(44) | {"target": np.random.default_rng(0).random((44, 3), np.float32)}
TRAIN = "train net.onnx --data data.npz --batch-size 8 -o out.onnx"
ENTROPY = "--loss cross-entropy"


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model_and_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(noisy_net(), "net.onnx")
    np.savez("data.npz", **DATA)


def weights_in(path):
    return weights_of(onnx.load(path))


def assert_trained_as(loss=None, epochs=1, **options):
    trainer = taut.Trainer("net.onnx", loss or taut.CrossEntropy("logits"), **options)
    trainer.fit(DATA, batch_size=8, epochs=epochs, progress=False)
    trainer.export("expected.onnx")
    assert_same_arrays(weights_in("out.onnx"), weights_in("expected.onnx"))


RECIPES = {
    "--optimizer lamb --max-weight-norm 1 --no-bias-correction --scaled-state --loss-scale 8": {
        "optimizer": taut.Lamb(max_weight_norm=1, bias_correction=False, scaled_state=True),
        "loss_scale": 8,
    },
    "--optimizer rmsprop --alpha 0.5 --centered --tensorflow --momentum 0.3 --maximize": {
        "optimizer": taut.RMSprop(
            alpha=0.5, centered=True, tensorflow=True, momentum=0.3, maximize=True
        )
    },
    "--optimizer adagrad --lr-decay 0.1 --initial-accumulator-value 2 --seed 4": {
        "optimizer": taut.Adagrad(lr_decay=0.1, initial_accumulator_value=2),
        "seed": 4,
    },
    "--group '*.bias:lr=0.1,weight-decay=0' --clip-group 'fc1.*,fc2.bias=0.1' --clip-as-popart": {
        "groups": {"*.bias": {"lr": 0.1, "weight_decay": 0}},
        "clip_norm": {("fc1.*", "fc2.bias"): 0.1},
        "clip_as_popart": True,
    },
    "--lr-schedule cosine --warmup-steps 2 --final-factor 0.1 --accumulate 2 --accumulation sum": {
        "lr_schedule": taut.LRSchedule("cosine", warmup_steps=2, final_factor=0.1),
        "accumulate": 2,
        "accumulation": "sum",
    },
    "--lr-schedule step --step-size 2 --gamma 0.5 --precision bf16 --clip-norm 0.2": {
        "lr_schedule": taut.LRSchedule("step", step_size=2, gamma=0.5),
        "precision": "bf16",
        "clip_norm": 0.2,
    },
    "--precision f16 --initial-loss-scale 1e6 --growth-interval 2": {
        "precision": "f16",
        "loss_scale": taut.AutomaticLossScale(1e6, 2),
    },
    "--precision f16 --loss-scale histogram --bin-edge 1e-6 --update-period 2 --track logits": {
        "precision": "f16",
        "loss_scale": taut.HistogramLossScale(1, 2, 1e-6, track=["logits"]),
    },
    "--class-weights 1,2,3 --label-smoothing 0.1": {
        "loss": taut.CrossEntropy("logits", class_weights=[1, 2, 3], label_smoothing=0.1)
    },
    "--loss l1": {"loss": taut.L1("logits")},
    "--loss binary-cross-entropy --class-weights 2": {
        "loss": taut.BinaryCrossEntropy("logits", class_weights=[2])
    },
}


@pytest.mark.parametrize("flags", RECIPES)
def test_flags_mean_what_the_librarys_options_do(flags):
    run(f"{TRAIN} {flags} {'' if '--loss ' in flags else ENTROPY}")
    assert_trained_as(**RECIPES[flags])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--rho 0.5", "--rho does not apply to --optimizer adamw"),
        ("--gamma 0.5", "--gamma does not apply to --lr-schedule constant"),
        ("--bin-edge 0.5 --loss-scale auto", "--bin-edge does not apply to --loss-scale auto"),
        ("--loss-scale big", "a number, auto or histogram"),
        ("--group lr=1", "GLOB:NAME=VALUE"),
        ("--probabilities", "--probabilities does not apply"),
        ("--results r.npz --keep loss=some", "--keep takes"),
        ("--checkpoint ./out.onnx", "two of the files"),
        ("--save-weights w.pt", ".safetensors or .npz"),
    ],
)
def test_wrong_usage(flags, message):
    assert message in error_of(f"{TRAIN} {ENTROPY} {flags}", status=2)


def test_help_starts_with_examples_that_the_list_of_commands_leaves_out():
    for command in ("inspect", "plan", "train", "run", "decode"):
        assert run(f"{command} --help").stdout.splitlines()[3].startswith(f"  taut {command} ")
    assert "Examples" not in run("--help").stdout


CONFIG = {
    "loss": "cross-entropy",
    "optimizer": "lamb",
    "lr": 0.5,
    "shuffle": True,
    "epochs": 1e0,
    "betas": [0.8, 0.9],
    "bias_correction": False,
    "freeze": ["fc1.bias", "scale"],
    "group": {"fc2.*": {"weight_decay": 0.5}},
    "output": "elsewhere.onnx",
}


@pytest.mark.parametrize(
    "encode",
    [str.encode, lambda text: (text.replace("\n", "\r\n") + "\r\n\r\n").encode("utf-8-sig")],
)
def test_flags_come_from_a_config_file_unless_they_are_typed(encode):
    Path("config.json").write_bytes(encode("// A comment.\n" + json.dumps(CONFIG, indent=1)))
    run(f"{TRAIN} --config config.json --lr 0.01")
    assert_trained_as(
        optimizer=taut.Lamb(0.01, (0.8, 0.9), bias_correction=False),
        freeze=CONFIG["freeze"],
        groups=CONFIG["group"],
    )


def test_an_empty_text_in_a_config_file_is_a_value():
    Path("config.json").write_text('{"loss": "", "lr": 1}')
    assert 'no tensor "" for the loss' in error_of(f"{TRAIN} --config config.json")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{\n lr: 1}", "line 2"),
        ("[1]", "one JSON object"),
        ('{"speed": 1}', "--speed=1"),
        pytest.param('{"lr": ' + "[" * 100_000 + "]" * 100_000 + "}", "nested", id="deep"),
    ],
)
def test_a_bad_config_file_is_named(text, message):
    Path("config.json").write_text(text)
    error = error_of(f"{TRAIN} {ENTROPY} --config config.json", status=2)
    assert message in error
    assert "config.json" in error


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_finishes_the_step_and_saves_and_resume_goes_on_exactly(number):
    flags = f"{TRAIN} {ENTROPY} --accumulate 2 --loss-scale auto --threads 1"
    command = ["taut", *shlex.split(f"{flags} --epochs 1000000000")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        job.stdout.readline()
        job.send_signal(number)
        job.send_signal(number)  # As `timeout` does.
        _, errors = job.communicate()
    assert job.returncode == 1
    assert b'saved in "out.checkpoint.onnx"' in errors
    assert not Path("out.onnx").exists()

    steps = taut.Trainer("out.checkpoint.onnx", taut.CrossEntropy("logits")).step_count
    epochs = steps // 6 + 2
    assert f"resuming after step {steps}" in run(f"{flags} --epochs {epochs} --resume").stderr
    assert_trained_as(epochs=epochs, accumulate=2, loss_scale="auto", threads=1)


def test_checkpoint_every_survives_a_failure_and_is_not_overwritten_by_accident():
    flags = f"{TRAIN} {ENTROPY} --no-shuffle --checkpoint run.onnx --checkpoint-every 2"
    np.savez("data.npz", **DATA | {"labels": np.where(np.arange(44) == 43, 9, DATA["labels"])})
    assert "step 6 of epoch 1" in error_of(flags)
    assert taut.Trainer("run.onnx", taut.CrossEntropy("logits")).step_count == 5

    np.savez("data.npz", **DATA)
    assert "pass --resume" in error_of(flags)
    assert len(run_json(f"{flags} --resume")["epochs"]) == 1
    assert "already had 1 epoch" in run(f"{flags} --resume").stderr
    afresh = f"train run.onnx --data data.npz {ENTROPY} --weights-only"
    assert len(run_json(afresh)["epochs"]) == 1


def test_weights_and_results_have_files():
    onnx.save(mlp(), "net.onnx")
    keep = "--fetch logits --keep logits=final --keep loss=2 --results results.npz"
    run(f"{TRAIN} {ENTROPY} --save-weights w.safetensors {keep}")
    results, first = dict(np.load("results.npz")), weights_in("out.onnx")
    assert (results["loss"].shape, results["logits"].shape) == ((3,), (4, 3))

    run(f"{TRAIN} {ENTROPY} --fetch logits --results results.npz")
    assert np.load("results.npz")["logits"].shape == (5, 8, 3)
    np.testing.assert_array_equal(np.load("results.npz")["logits.2"], [results["logits"]])

    run(f"{TRAIN} {ENTROPY} --load-weights w.safetensors --lr 0")
    assert_same_arrays(weights_in("out.onnx"), first)
