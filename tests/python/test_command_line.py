import os
import pty
import shlex
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy

import taut
from command import error_of, run, run_json
from layered_models import transformer
from small_models import (
    CLASSES,
    FEATURES,
    HIDDEN,
    PARAMETERS,
    assert_close,
    assert_same_arrays,
    batch_norm_net,
    cross_entropy,
    mlp,
    mlp_logits,
    mlp_with_own_loss,
    mlp_with_unknown_op,
    rigid_mlp,
    rows,
    samples,
    weights_of,
)

DATA = samples(21)
LOGITS = mlp_logits(weights_of(mlp()), DATA["x"])
TRAIN = "train mlp.onnx --data data.npz --loss cross-entropy -o out.onnx"


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model_and_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(mlp(), "mlp.onnx")
    onnx.save(mlp(batch=8), "eight.onnx")
    onnx.save(rigid_mlp(8), "fixed.onnx")
    onnx.save(mlp_with_own_loss(), "own_loss.onnx")
    np.savez("data.npz", **DATA)


def trained_weights(arguments):
    run(arguments)
    return weights_of(onnx.load("out.onnx"))


def test_version_and_help():
    assert run("--version").stdout == f"taut {taut.__version__}\n"
    assert all(command in run("--help").stdout for command in ("inspect", "plan", "train", "run"))
    assert "--batch-size" in run("train --help").stdout


class TestInspect:
    def test_lists_inputs_outputs_parameters_and_ops(self):
        text = run("inspect mlp.onnx").stdout
        for part in ("f32[batch,6]", "logits", "fc1.weight", "f32[16,6]", "163 values", "Gemm"):
            assert part in text

    def test_json(self):
        report = run_json("inspect mlp.onnx")
        assert report["inputs"] == [{"name": "x", "dtype": "f32", "shape": ["batch", FEATURES]}]
        assert [(t["name"], t["role"]) for t in report["initializers"]] == [
            (name, "parameter") for name in PARAMETERS
        ]
        assert (report["ops"], report["unsupported_ops"]) == ({"Gemm": 2, "Relu": 1}, {})

    def test_lists_unsupported_ops(self):
        onnx.save(mlp_with_unknown_op(), "odd.onnx")
        assert 'Frobnicate  node "activation"' in run("inspect odd.onnx").stdout
        assert run_json("inspect odd.onnx")["unsupported_ops"] == {"Frobnicate": ["activation"]}


class TestPlan:
    def test_from_data_or_shapes_it_is_the_plan_of_the_library(self):
        job = "plan mlp.onnx --loss cross-entropy"
        plan = taut.Trainer("mlp.onnx", taut.CrossEntropy("logits")).plan(rows(DATA, 0, 8))

        report = run_json(f"{job} --data data.npz --batch-size 8")

        assert report == run_json(f"{job} --shape x=8,{FEATURES}")
        assert report.pop("training") is True
        largest = report.pop("largest_at_peak")
        assert [(each["name"], each["bytes"]) for each in largest] == plan.largest_at_peak
        assert report == {name: getattr(plan, name) for name in report}
        assert str(plan) in run(f"{job} --shape x=8,{FEATURES}").stdout

    def test_without_a_training_flag_it_plans_inference(self):
        report = run_json("plan own_loss.onnx --data data.npz")
        assert (report["training"], report["state_bytes"]) == (False, 0)
        assert run_json("plan own_loss.onnx --data data.npz --optimizer adam")["state_bytes"] > 0

    def test_fixed_shapes_need_no_data(self):
        assert run_json("plan eight.onnx") == run_json(f"plan mlp.onnx --shape x=8,{FEATURES}")


class TestTrain:
    @pytest.mark.parametrize(
        ("flags", "optimizer"),
        [
            ("", taut.AdamW()),
            ("--lr 0.02 --weight-decay 0.3", taut.AdamW(0.02, weight_decay=0.3)),
            ("--optimizer adam --betas 0.5,0.8 --eps 0.01", taut.Adam(betas=(0.5, 0.8), eps=0.01)),
            ("--optimizer sgd --momentum 0.9 --nesterov", taut.SGD(momentum=0.9, nesterov=True)),
            ("--optimizer sgd --momentum 0.9 --dampening 0.5", taut.SGD(1e-3, 0.9, 0.5)),
        ],
    )
    def test_takes_every_sample_down_to_a_short_last_batch(self, flags, optimizer):
        trainer = taut.Trainer("mlp.onnx", taut.CrossEntropy("logits"), optimizer)
        for start in (0, 8, 16):
            trainer.step(rows(DATA, start, start + 8))

        weights = trained_weights(f"{TRAIN} --batch-size 8 --no-shuffle {flags}")

        assert_same_arrays(weights, dict(trainer.weights))

    def test_shuffles_by_the_seed(self):
        first, again, other, unshuffled = (
            trained_weights(f"{TRAIN} --batch-size 4 {flags}")["fc1.weight"]
            for flags in ("--seed 1", "--seed 1", "--seed 2", "--no-shuffle")
        )
        assert np.array_equal(first, again)
        assert not np.array_equal(first, other)
        assert not np.array_equal(first, unshuffled)

    def test_a_shuffled_epoch_takes_each_sample_once(self):
        (epoch,) = run_json(f"{TRAIN} --batch-size 4 --lr 0")["epochs"]
        assert_close(epoch["loss"], cross_entropy(LOGITS, DATA["labels"]))
        assert epoch["validation_loss"] is None

    def test_reports_validation_loss_and_accuracy(self):
        held_out = samples(13, seed=2)
        np.savez("held_out.npz", **held_out)
        flags = "--validation held_out.npz --batch-size 4 --epochs 3 --lr 0.02"

        epochs = run_json(f"{TRAIN} {flags}")["epochs"]

        logits = mlp_logits(weights_of(onnx.load("out.onnx")), held_out["x"])
        assert [epoch["epoch"] for epoch in epochs] == [1, 2, 3]
        assert epochs[2]["loss"] < epochs[0]["loss"]
        assert_close(epochs[2]["validation_loss"], cross_entropy(logits, held_out["labels"]))
        accuracy = np.mean(logits.argmax(axis=1) == held_out["labels"])
        assert_close(epochs[2]["validation_accuracy"], accuracy)
        assert f"accuracy {accuracy:.2%}" in run(f"{TRAIN} {flags}").stdout.splitlines()[2]

    def test_each_kind_of_loss(self):
        np.save("target.npy", np.ones((21, CLASSES), np.float32))
        np.save("classes.npy", DATA["labels"])
        hidden = taut.Predictor("mlp.onnx", fetch=["hidden"]).run(DATA)["hidden"]
        kept = DATA["labels"] != 2
        expected = {
            "own_loss.onnx": np.mean(LOGITS**2),
            "mlp.onnx --loss mse --data target.npy": np.mean((LOGITS - 1) ** 2),
            "own_loss.onnx --loss mse --prediction logits --target y --data y=target.npy": np.mean(
                (LOGITS - 1) ** 2
            ),
            "mlp.onnx --loss cross-entropy --logits hidden --labels classes --data classes.npy "
            "--ignore-index 2 --class-axis 1": cross_entropy(hidden[kept], DATA["labels"][kept]),
        }
        for job, loss in expected.items():
            assert_close(run_json(f"train --data data.npz {job}")["epochs"][0]["loss"], loss)

    def test_data_may_come_from_several_files_and_formats(self):
        safetensors.numpy.save_file({"x": DATA["x"]}, "inputs.safetensors")
        np.save("classes.npy", DATA["labels"])
        files = "inputs.safetensors --data labels=classes.npy"
        assert_same_arrays(
            trained_weights(TRAIN.replace("data.npz", files)), trained_weights(TRAIN)
        )

    @pytest.mark.parametrize(
        ("flags", "trained"),
        [
            ("--train 'fc2.*'", PARAMETERS[2:]),
            ("--freeze 'fc2.*' --freeze '*.bias'", PARAMETERS[:1]),
        ],
    )
    def test_globs_choose_what_is_trained(self, flags, trained):
        before, after = weights_of(mlp()), trained_weights(f"{TRAIN} {flags}")
        assert [name for name in before if not np.array_equal(before[name], after[name])] == trained

    def test_mode_puts_batch_norm_in_training(self):
        onnx.save(batch_norm_net(training=0), "mlp.onnx")
        assert_close(trained_weights(TRAIN)["mean"], 0)
        assert_close(trained_weights(f"{TRAIN} --mode train")["mean"], 0.1 * DATA["x"].mean(axis=0))

    def test_warnings_go_to_standard_error(self):
        result = run("train fixed.onnx --data data.npz --loss cross-entropy")
        remainder, saved = result.stderr.splitlines()
        assert remainder.startswith("warning: ")
        assert "5" in remainder
        assert saved == 'without -o, the trained model is saved in "fixed.checkpoint.onnx"'
        assert result.stdout.startswith("epoch 1/1")

    def test_a_progress_bar_is_drawn_only_on_a_terminal(self):
        arguments = f"{TRAIN} --batch-size 8 --epochs 2"
        piped = run(arguments)
        assert (piped.stderr, len(piped.stdout.splitlines())) == ("", 2)

        screen, terminal = pty.openpty()
        subprocess.run(["taut", *shlex.split(arguments)], stderr=terminal, check=True)
        os.write(terminal, b"END")
        drawn = b""
        while not drawn.endswith(b"END"):
            drawn += os.read(screen, 4096)
        os.close(terminal)
        os.close(screen)

        assert b"epoch 2/2 [" + b"=" * 24 + b"] 3/3  loss" in drawn
        assert drawn.endswith(b"\r\x1b[KEND")


class TestRun:
    @pytest.mark.parametrize(
        "job", ["mlp.onnx", "mlp.onnx --batch-size 8", "fixed.onnx --batch-size 8"]
    )
    def test_writes_outputs_and_fetched_tensors(self, job):
        report = run_json(f"run {job} --data data.npz --fetch hidden -o out.npz")

        assert report["outputs"] == [
            {"name": "hidden", "dtype": "f32", "shape": [21, HIDDEN]},
            {"name": "logits", "dtype": "f32", "shape": [21, CLASSES]},
        ]
        assert_close(np.load("out.npz")["logits"], LOGITS)

    def test_shows_the_value_of_a_scalar(self):
        name, kind, value = run("run own_loss.onnx --data data.npz").stdout.split()
        assert (name, kind) == ("loss", "f32[]")
        assert_close(float(value), np.mean(LOGITS**2))
        assert_close(
            run_json("run own_loss.onnx --data data.npz")["outputs"][0]["value"], float(value)
        )

    def test_refuses_to_batch_an_output_without_a_row_for_each_sample(self):
        assert '"loss"' in error_of("run own_loss.onnx --data data.npz --batch-size 8")


class TestErrors:
    @pytest.mark.parametrize("name", ["mlp.onnx", "data.npz"])
    def test_a_missing_file(self, name):
        Path(name).unlink()
        error = error_of(TRAIN)
        assert name in error
        assert "No such file" in error

    @pytest.mark.parametrize("name", ["mlp.onnx", "data.npz"])
    def test_a_cut_file(self, name):
        os.truncate(name, Path(name).stat().st_size // 2)
        assert name in error_of(TRAIN)

    def test_an_unknown_op(self):
        onnx.save(mlp_with_unknown_op(), "mlp.onnx")
        error = error_of(TRAIN)
        assert "Frobnicate" in error
        assert '"activation"' in error

    def test_a_wrong_shape(self):
        np.savez("data.npz", x=np.zeros((21, 7), np.float32), labels=DATA["labels"])
        error = error_of(TRAIN)
        assert all(part in error for part in ('"x"', "[batch,6]", "[21,7]"))

    def test_a_label_out_of_range(self):
        np.savez("data.npz", x=DATA["x"], labels=np.where(np.arange(21) == 20, 77, 0))
        error = error_of(TRAIN)
        assert '"labels"' in error
        assert "77" in error

    def test_a_missing_array_lists_those_there_are(self):
        np.savez("data.npz", x=DATA["x"], classes=DATA["labels"])
        error = error_of(TRAIN)
        assert '"labels"' in error
        assert '"classes"' in error

    @pytest.mark.parametrize("output", ["absent/out.onnx", "."])
    def test_an_unwritable_output_fails_before_training(self, output):
        assert f'cannot write "{output}"' in error_of(TRAIN.replace("out.onnx", output))

    @pytest.mark.parametrize(
        "job", [TRAIN, "plan mlp.onnx --data data.npz", "run mlp.onnx --data data.npz"]
    )
    def test_over_the_budget(self, job):
        assert "1.00 KiB" in error_of(f"{job} --memory 1KiB", status=3)

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ("", "a command is needed"),
            ("fit mlp.onnx", "fit"),
            ("inspect", "model"),
            ("train mlp.onnx", "--data"),
            (f"{TRAIN} --learning-rate 1", "--learning-rate"),
            (f"{TRAIN} --lr fast", "--lr"),
            (f"{TRAIN} --batch-size 0", "--batch-size: needs a whole number of at least 1"),
            (f"{TRAIN} --seed=-1", "--seed"),
            (f"{TRAIN} --memory lots", "--memory"),
            (f"{TRAIN} --optimizer lion", "lion"),
            (f"{TRAIN} --betas 0.9", "--betas"),
            (f"{TRAIN} --momentum 0.9", "--momentum does not apply to --optimizer adamw"),
            (f"{TRAIN} --optimizer sgd --eps 1", "--eps does not apply to --optimizer sgd"),
            (f"{TRAIN} --target y", "--target does not apply to --loss cross-entropy"),
            ("run mlp.onnx --data x=data.npz", "data.npz holds 2 arrays"),
            ("train mlp.onnx --data data.npz", "--loss is needed"),
            ("plan mlp.onnx --shape y=8,6", 'no input "y"'),
            ("plan mlp.onnx --shape x=8,", "--shape takes"),
            ("plan mlp.onnx --shape x=8,6 --data data.npz", "excludes"),
        ],
    )
    def test_wrong_usage(self, arguments, message):
        assert message in error_of(arguments, status=2)


def test_run_refuses_an_unknown_kind_of_output_before_it_reads_anything():
    assert ".npz" in error_of("run missing.onnx --data data.npz -o y.txt", status=2)


PLAN_LAYERS = "plan layers.onnx --shape ids=2,5 --loss cross-entropy"


def test_plan_prints_the_schedule_and_the_life_of_a_tensor():
    Path("layers.onnx").write_bytes(transformer(as_functions=True))

    text = run(f"{PLAN_LAYERS} --schedule --tensor l1_up --tensor ids").stdout
    for piece in ("enter call outlined", "copy_modified", "call sites", "l1_up: 512 bytes", "live"):
        assert piece in text
    assert "call sites, and named after one of them" in text

    report = run_json(f"{PLAN_LAYERS} --schedule --tensor l1_up")
    (weight,) = (each for each in report["tensors"]["l1_up"] if each["name"] == "l1_up")
    (write,) = (use for use in weight["uses"] if use["modifies"])
    assert report["schedule"][write["position"]]["produces"] == ["l1_up"]
    assert weight["live"] == [[0, len(report["schedule"])]]
    assert '"nothing"' in error_of(f"{PLAN_LAYERS} --tensor nothing")


def test_the_compiler_options_have_flags():
    Path("layers.onnx").write_bytes(transformer(as_functions=True))

    def parts(flags):
        graphs = run_json(f"{PLAN_LAYERS} --schedule {flags}")["graphs"]
        return {graph["name"]: len(graph["parts"]) for graph in graphs}

    assert parts("--no-outline") == parts("--outline-threshold 1e9") == {"main": 1}
    assert parts("--no-outline --no-inline")["layer"] > 1
    assert parts("--no-outline --no-inline --copies on-enter-and-exit")["layer"] == 1
    shared, copied = (run_json(f"{PLAN_LAYERS} {flag}") for flag in ("", "--no-share"))
    assert shared["arena_bytes"] < copied["arena_bytes"]
