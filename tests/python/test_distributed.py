"""Several ranks train as one process does. Each function that is no test runs on every rank."""

import ctypes.util
import itertools
import os
import resource
import signal
import sys
import threading
import time
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import taut
from budgets import minimum_of
from command import error_of, run
from ranks import (
    MPIRUN,
    launch,
    layouts,
    mlp,
    on_ranks,
    own_rows,
    passes_on_ranks,
    tied_gpt,
)
from text_models import assert_matches, build, f32, noise, with_open_batch

ADAMW = taut.AdamW(1e-2, eps=1e-3)
RECIPES = [
    {"optimizer": ADAMW},
    {"optimizer": taut.SGD(0.1, 0.9), "accumulate": 2, "clip_norm": 0.3},
    {"optimizer": taut.Lamb(1e-2, eps=1e-3), "accumulate": 6, "loss_scale": "auto"},
]


def pair(model, loss, layout, **recipe):
    warnings.filterwarnings("ignore", "with accumulate")
    recipe = {"optimizer": ADAMW, "threads": 1} | recipe
    return taut.Trainer(model, loss, **recipe, **layout), taut.Trainer(model, loss, **recipe)


def assert_follows(ours, alone, data, steps=3, share=own_rows):
    for _ in range(steps):
        assert_matches(ours.step(share(ours, data)), alone.step(data), 2e-5)
    assert_matches(ours.evaluate(share(ours, data)), alone.evaluate(data), 2e-5)
    assert_matches(dict(ours.weights), dict(alone.weights), 2e-5)


def follow_one_process():
    for make, layout, recipe in itertools.product((mlp, tied_gpt), layouts(), RECIPES):
        model, loss, data = make(72)
        assert_follows(*pair(model, loss, layout, **recipe), data)


@pytest.mark.parametrize("count", [2, 3, 4])
def test_every_layout_follows_one_process(count):
    passes_on_ranks(count, follow_one_process)


def route_rows():
    """The expert gets all of one replica's rows, and none of the other's."""
    body = """h = MatMul(x, w)  score = ReduceSum<keepdims=0>(h, last)  c = Greater(score, zero)
        places = NonZero(c)  rows = Transpose(places)  picked = GatherND(h, rows)
        changed = MatMul(picked, expert)  z = ScatterND(h, rows, changed)"""
    weights = {"w": np.abs(noise(7, 4)), "expert": noise(4, 4)}
    constants = {"last": np.array([1]), "zero": f32(0)}
    x = np.abs(noise(24, 7)) * f32([[1], [-1]] * 12)
    model = with_open_batch(build(body, {"x": x}, {"z": noise(1, 4)}, weights | constants))
    data, loss = {"x": x, "labels": np.arange(24) % 4}, taut.CrossEntropy("z")
    for layout in layouts():
        trainers = pair(model, loss, layout, optimizer=taut.SGD(1e-3, 0.9))
        if layout["pipeline_stages"] == 1:
            assert_follows(*trainers, data)
            continue
        with pytest.raises(taut.UnsupportedError, match='"w" decides a shape'):
            trainers[0].step(data)


def test_replicas_may_compute_different_shapes():
    passes_on_ranks(2, route_rows)


def fit_with_remainders():
    """The last batches have 5 samples and 1, for which there are too many ranks."""
    for layout, (samples, accumulate) in itertools.product(layouts(), [(25, 1), (21, 2)]):
        model, loss, data = tied_gpt(samples)
        trainers = pair(model, loss, layout, accumulate=accumulate)
        options = {"batch_size": 10, "epochs": 2, "validation": data, "progress": False}
        for ours, alone in zip(*(each.fit(data, **options) for each in trainers), strict=True):
            assert ours.loss == pytest.approx(alone.loss, 1e-5)
            assert ours.validation_loss == pytest.approx(alone.validation_loss, 1e-5)
            assert ours.validation_accuracy == alone.validation_accuracy
        assert_matches(dict(trainers[0].weights), dict(trainers[1].weights), 2e-5)


@pytest.mark.parametrize("count", [3, 4])
def test_fit_divides_the_data(count):
    passes_on_ranks(count, fit_with_remainders)


def state_in(path):
    return {x.name: numpy_helper.to_array(x) for x in onnx.load(path).graph.initializer}


def save_and_resume(folder):
    """Each layout goes on from the checkpoint of the one before, the first from one process's."""
    model, loss, data = tied_gpt()
    ours, alone = Path(folder, "ours.onnx"), Path(folder, f"alone{taut.world().rank}.onnx")
    single = taut.Trainer(model, loss, ADAMW, threads=1, accumulate=2)
    single.step(data)
    single.save(alone)
    for number, layout in enumerate(layouts()):
        trainer = pair(ours if number else alone, loss, layout, accumulate=2)[0]
        for steps in (0, 2):
            assert_follows(trainer, single, data, steps)
            trainer.save(ours), single.save(alone)
            assert state_in(ours).keys() == state_in(alone).keys()
            assert_matches(state_in(ours), state_in(alone), 2e-5)

        trainer.weights["l2_up"] = single.weights["l2_up"] = single.weights["l2_up"] / 2
        trainer.export(Path(folder, "tuned.onnx"))
        assert_matches(state_in(Path(folder, "tuned.onnx")), dict(single.weights), 2e-5)
        trainer.save_weights(Path(folder, "weights.npz"))
        trainer.load_weights(Path(folder, "weights.npz"))
        assert_follows(trainer, single, data, 1)
        trainer.save(ours)


def test_a_checkpoint_is_the_same_in_every_layout(tmp_path):
    passes_on_ranks(4, save_and_resume, tmp_path)


def use_every_option(folder):
    model, loss, data = tied_gpt()
    for layout in layouts():
        for recipe in (
            {"recompute": taut.Recompute("all"), "accumulate": 3},
            {"accumulate": 2, "accumulation": "running_mean", "freeze": ["table", "pos*", "l0*"]},
            {"clip_norm": {"l0*": 0.01, "table": 0.1}, "stop_gradient": ["x1"]},
            {"optimizer": taut.RMSprop(1e-3, eps=1e-2, centered=True, momentum=0.5)},
        ):
            assert_follows(*pair(model, loss, layout, **recipe), data, 2)

        for offload in (None, folder):

            def make(layout=layout, offload=offload, **budget):
                return pair(model, loss, layout | budget | {"offload": offload}, accumulate=2)[0]

            free = make()
            own = own_rows(free, data)
            with pytest.raises(taut.BudgetError) as refusal:
                make(memory=0).step(own)
            least = refusal.value.minimum_bytes
            assert minimum_of(make, own) <= least
            tight = make(memory=least)
            assert tight.plan(own).total_bytes <= least
            for _ in range(2):
                assert_matches(tight.step(own), free.step(own), 2e-5)
            assert_matches(dict(tight.weights), dict(free.weights), 2e-5)

    for layout in layouts():
        scale = taut.AutomaticLossScale(2.0**60)
        ours, alone = pair(model, loss, layout, loss_scale=scale, precision="f16")
        assert ours.step(own_rows(ours, data))["skipped"]
        assert_matches(dict(ours.weights), dict(alone.weights), 0)


def test_ranks_keep_budgets_and_recipes(tmp_path):
    passes_on_ranks(2, use_every_option, tmp_path)


def spread_memory_and_work():
    model, loss, data = tied_gpt()
    ours, alone = pair(model, loss, {"shard_optimizer": True})
    assert ours.plan(data).state_bytes == alone.plan(data).state_bytes // 2

    for recompute, stashes in ((taut.Recompute(), True), (taut.Recompute("all"), False)):
        layout = {"pipeline_cuts": ["x2"], "recompute": recompute}
        ours, alone = pair(model, loss, layout, accumulate=4)
        plan, rank = ours.plan(data), taut.world().rank
        own = ["table", "positions", "l0_", "l1_"] if rank == 0 else ["table", "l2_"]
        weights = [x for name, x in alone.weights.items() if name.startswith(tuple(own))]
        assert plan.weight_bytes == sum(x.nbytes for x in weights)
        schedule = str(taut.experimental.schedule(plan))
        for name in ("Stashed___l1_u", "Restored___l1_u"):
            assert (name in schedule) == (stashes and rank == 0)
        assert_follows(ours, alone, data)

    # Buckets set out before the backward pass has ended.
    wide = {f"w{i}": f32(np.ones((1024, 1024)) / 1024) for i in range(6)}
    builder = taut.Builder()
    x = builder.input("x", "float32", ["batch", 1024])
    for name, value in wide.items():
        x = builder.op("Tanh", [builder.op("MatMul", [x, builder.parameter(name, value)])])
    builder.output(builder.op("Identity", [x], name="y"), "float32", ["batch", 1024])
    data = {"x": f32(np.eye(4, 1024)), "target": f32(np.ones((4, 1024)))}
    for shards in (False, True):
        layout = {"distributed": True, "shard_optimizer": shards, "repair": False}
        layout["experimental"] = taut.experimental.CompilerOptions(outline=False)
        ours, alone = pair(builder.build(), taut.MeanSquaredError("y"), layout)
        ops = str(taut.experimental.schedule(ours.plan(data)))
        assert "matmul" in ops.split("start_collective")[2].split("finish_collective")[0]
        assert_follows(ours, alone, data, 2)


def test_what_each_rank_holds():
    passes_on_ranks(2, spread_memory_and_work)


def draw_and_normalize():
    rank = taut.world().rank
    model, loss, data = mlp(middle="Dropout(p1, ratio, on)")
    ours, alone = pair(model, loss, {"distributed": True}, fetch=["h2"])
    masks = [trainer.step(data)["h2"] == 0 for trainer in (ours, alone)]
    assert np.array_equal(*masks) == (rank == 0)
    assert_follows(*pair(model, loss, {"pipeline_stages": 2}, accumulate=3), data)

    model, loss, data = mlp()
    fetch = ["Gradient___w1", "Gradient___h1", "h1"]
    ours, alone = pair(model, loss, {"distributed": True}, fetch=fetch)
    expected = alone.step(data)
    expected |= own_rows(ours, {name: expected[name] for name in fetch[1:]})
    assert_matches(ours.step(own_rows(ours, data)), expected, 2e-5)

    norm = {name: f32(np.ones(11)) for name in ("scale", "shift", "mean", "variance")}
    model = onnx.load_from_string(
        mlp(middle=f"BatchNormalization<training_mode=1>(p1, {', '.join(norm)})", extra=norm)[0]
    )
    next(n for n in model.graph.node if n.output == ["h2"]).output.extend(["m", "v"])
    model = model.SerializeToString()
    for cut in ("h1", "h3"):
        assert_follows(*pair(model, loss, {"pipeline_cuts": [cut]}, accumulate=3), data)
    ours, alone = pair(model, loss, {"distributed": True})
    ours.step(own_rows(ours, data)), alone.step(data)
    assert_matches(dict(ours.weights), {"mean": alone.weights["mean"]}, 1e-6)


def test_random_numbers_fetches_and_statistics():
    passes_on_ranks(2, draw_and_normalize)


def weigh_unequal_batches():
    """The scores are time-major, so their axis 0 says nothing of the samples."""
    rows = slice(0, 1) if taut.world().rank == 0 else slice(1, 5)
    builder = taut.Builder()
    x = builder.input("x", "float32", [9, "batch", 3])
    y = builder.op("MatMul", [x, builder.parameter("w", noise(3, 4))], name="y")
    builder.output(y, "float32", [9, "batch", 4])
    data = {
        "x": noise(9, 5, 3),
        "target": noise(9, 5, 4),
        "targets": np.arange(10).reshape(5, 2) % 3 + 1,
    }

    def share(_, data):
        return {name: x[rows] if name == "targets" else x[:, rows] for name, x in data.items()}

    losses = [
        taut.CTC("y", "targets", "", "", from_logits=True, reduction=how) for how in ("mean", "sum")
    ]
    for loss in (*losses, taut.MeanSquaredError("y")):
        assert_follows(*pair(builder.build(), loss, {"distributed": True}), data, share=share)


def test_replicas_count_for_what_their_losses_are_means_over():
    passes_on_ranks(2, weigh_unequal_batches)


def interrupt_one(path):
    model, loss, data = mlp()
    trainer = taut.Trainer(model, loss, shard_optimizer=True)

    def interrupt():
        while trainer.step_count < 3:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    if taut.world().rank == 1:
        threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(data, epochs=10**9, checkpoint=path, progress=False)
    assert taut.Trainer(path, loss).step_count == trainer.step_count >= 3


def test_ctrl_c_on_one_rank_stops_all_with_a_checkpoint(tmp_path):
    passes_on_ranks(2, interrupt_one, tmp_path / "run.onnx")


def refuse_together(folder):
    rank = taut.world().rank
    model, loss, data = tied_gpt()
    for layout in layouts():
        ours, alone = pair(model, loss, layout, accumulate=3)
        own, is_culprit = own_rows(ours, data), ours.replica == ours.replicas - 1
        for name, row in itertools.product(("ids", "labels"), (0, -1)):
            bad = own | {name: own[name].copy()}
            bad[name][row, -2] += 10**6 * is_culprit
            for job in (ours.step, ours.evaluate):
                with pytest.raises(taut.InputError, match="out of range"):
                    job(bad)
        with pytest.raises(taut.InputError, match="labels"):
            ours.step({"ids": own["ids"]} if rank == 2 else own)
        with pytest.raises(taut.InputError):
            ours.step(own | {"ids": np.array([None])} if rank == 2 else own)
        with pytest.raises(taut.InputError, match="which trainer"):
            (ours, pair(model, loss, layout, accumulate=3)[0])[rank % 2].save(folder + "/run.onnx")
        with pytest.raises(taut.InputError, match="rank 0 is about to make a step, but rank 1 to"):
            ours.evaluate(own) if rank == 1 else ours.step(own)
        with pytest.raises(taut.Error, match="No such file"):
            ours.save("/no/such/folder/model.onnx")
        if layout["pipeline_stages"] > 1:
            with pytest.raises(taut.InputError, match="disagree on the batch of pipeline 0"):
                ours.step({name: x[::-1] if rank == 1 else x for name, x in own.items()})
        ours.set_hyperparameters(lr=1e-2 * (1 + rank))
        with pytest.raises(taut.InputError, match="disagree on the hyperparameters"):
            ours.step(own)
        ours.set_hyperparameters(lr=1e-2)
        with pytest.raises(taut.InputError, match="disagree on the shapes of the training data"):
            ours.fit({name: x[: 24 - rank] for name, x in data.items()}, progress=False)
        assert_follows(ours, alone, data, 1)

    model, loss, data = mlp()
    ours = taut.Trainer(model, loss, distributed=True)
    with pytest.raises(taut.InputError, match="the loss is NaN"):
        ours.step(data | {"h0": data["h0"] * (np.nan if rank == 3 else 1)})
    with pytest.raises(taut.UnsupportedError, match="cannot sum"):
        taut.Trainer(model, loss, distributed=True, accumulate=2, accumulation="sum").step(data)
    scaled = "c = Constant<value_floats=[{}.0]>() y = Mul(w, c) loss = ReduceSum<keepdims=0>(y)"
    with pytest.raises(taut.InputError, match="disagree on the model"):
        taut.Trainer(
            build(scaled.format(rank), {}, {"loss": f32(0)}, {"w": noise(3)}), distributed=True
        )
    for subject, options in {
        "the model": {"model": mlp(middle="Relu(p1)")[0]},
        "the optimizer": {"optimizer": taut.SGD(0.1)},
        "the loss": {"loss": taut.CrossEntropy("p4", label_smoothing=0.1)},
        "shard_optimizer": {"shard_optimizer": True},
        "the trained weights": {"freeze": ["w0"]},
    }.items():
        usual = {"model": model, "loss": loss, "distributed": True}
        with pytest.raises(taut.InputError, match=f"disagree on {subject}"):
            taut.Trainer(**usual | (options if rank == 1 else {}))
    for message, options in {
        "multiple of 3 ranks": {"pipeline_stages": 3},
        '"h3" must come|"h1" must come': {"pipeline_cuts": ["h3", "h1", "h4"]},
        'cannot end at "w1"': {"pipeline_cuts": ["w1"]},
        'no tensor "h9"': {"pipeline_cuts": ["h9"]},
    }.items():
        with pytest.raises(taut.InputError, match=message):
            taut.Trainer(model, loss, **options).step(data)

    with warnings.catch_warnings(record=True) as caught:
        ours = taut.Trainer(mlp(seed=rank)[0], loss, distributed=True)
    assert len(caught) == (rank == 0)
    assert_matches(dict(ours.weights), dict(taut.Trainer(model, loss).weights), 0)


def test_a_fault_on_one_rank_is_an_error_on_all_and_changes_nothing(tmp_path):
    passes_on_ranks(4, refuse_together, tmp_path)


def end_early(how, path):
    model, loss, data = mlp()
    trainer = taut.Trainer(model, loss, shard_optimizer=True)
    for _ in range(3):
        trainer.step(data)
        trainer.save(path)
    if taut.world().rank == 1:
        os.kill(os.getpid(), signal.SIGKILL) if how == "killed" else sys.exit(how == "failed")
    trainer.step(data)


@pytest.mark.parametrize("how", ["killed", "failed", "done"])
def test_the_job_ends_when_one_rank_does(how, tmp_path):
    result = on_ranks(2, end_early, how, tmp_path / "run.onnx")
    assert result.returncode != 0
    assert ("rank 1 to end the process" in result.stderr) == (how == "done")
    assert taut.Trainer(tmp_path / "run.onnx", mlp()[1]).step_count == 3
    assert [path.name for path in tmp_path.iterdir()] == ["run.onnx"]


def fail_in_an_update(folder):
    """The activations are too small to be offloaded, so nothing is written before the verdict."""
    x, weights = noise(1, 128), {"v": noise(128, 128), "w": -noise(128, 128)}
    model = build("p = MatMul(x, v) h = Tanh(p) y = MatMul(h, w)", {"x": x}, {"y": x}, weights)
    loss, data = taut.MeanSquaredError("y"), {"x": x, "target": x}

    def make(**budget):
        return taut.Trainer(model, loss, ADAMW, distributed=True, offload=folder, **budget)

    trainer = make(memory=minimum_of(make, data))
    trainer.step(data)
    if taut.world().rank == 1:
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
    trainer.step(data)


def test_a_failure_in_an_update_ends_the_job(tmp_path):
    result = on_ranks(2, fail_in_an_update, tmp_path)
    assert result.returncode != 0
    assert "rank 1 has failed in the middle of an update" in result.stderr


def use_after_finalize(when):
    mpi = ctypes.CDLL(ctypes.util.find_library("mpi"), ctypes.RTLD_GLOBAL)
    mpi.MPI_Init_thread(None, None, 3, ctypes.byref(ctypes.c_int()))  # MPI_THREAD_MULTIPLE
    model, loss, data = mlp()
    trainer = taut.Trainer(model, loss, distributed=True) if when == "in a step" else None
    mpi.MPI_Finalize()
    with pytest.raises(taut.Error, match="MPI has been finalized"):
        trainer.step(data) if trainer else taut.Trainer(model, loss, distributed=True)


@pytest.mark.parametrize("when", ["at the start", "in a step"])
def test_an_mpi_that_the_application_has_ended_is_an_error(when):
    passes_on_ranks(2, use_after_finalize, when)


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, _, data = mlp(50)
    Path("mlp.onnx").write_bytes(model)
    taut.save_tensors("data.npz", data)
    return "mlp.onnx --data data.npz --loss cross-entropy --batch-size 12 --accumulate 2 --eps 1e-3"


def test_the_command_notices_mpirun_and_resumes_on_any_number_of_ranks(job):
    job += " --validation data.npz"
    run(f"train {job} --epochs 3 -o alone.onnx")
    for epoch, (count, flags) in enumerate(
        [(3, "--shard-optimizer"), (4, "--pipeline-stages 2"), (2, "")], 1
    ):
        command = f"taut train {job} --epochs {epoch} --resume -o ours.onnx {flags}"
        result = launch(count, *command.split())
        assert result.returncode == 0, result.stderr
        assert result.stdout.count("epoch") == 1
    assert_matches(state_in("ours.onnx"), state_in("alone.onnx"), 2e-5)


def test_the_command_plans_for_ranks(job):
    result = launch(2, *f"taut plan {job} --pipeline-stages 2".split())
    assert result.stdout.count("total") == 1
    assert "the stages are cut at" in result.stderr
    assert launch(2, *f"taut train {job} --memory 1kB".split()).returncode == 3
    assert "mpirun -n 2" in error_of(f"train {job} --pipeline-stages 2")


def test_a_threaded_rank_that_is_bound_to_one_core_warns(job):
    bound = [*MPIRUN[:2], "--bind-to", "hwthread:overload-allowed", *MPIRUN[4:]]
    for mpirun, threads, warns in ((bound, 2, True), (bound, 1, False), (MPIRUN, 2, False)):
        result = launch(2, *f"taut train {job} --threads {threads}".split(), mpirun=mpirun)
        assert result.returncode == 0, result.stderr
        assert ("--bind-to none" in result.stderr) == warns


def test_without_a_launcher_a_process_is_a_world_of_one():
    model, loss, data = mlp()
    assert (taut.world().rank, taut.world().size) == (0, 1)
    assert_follows(*pair(model, loss, {"shard_optimizer": True}), data)


def stream_and_stop():
    model, loss, data = mlp()
    rank = taut.world().rank
    trainer = taut.Trainer(model, loss, taut.SGD(0), distributed=True, threads=1)
    sizes = [(2, 9), (9, 3)][rank]
    batches = [
        {name: x[start : start + size] for name, x in data.items()}
        for start, size in enumerate(sizes)
    ]
    losses = []
    (report,) = trainer.fit(
        batches, on_step=lambda now: losses.append(now.results["loss"]), progress=False
    )
    assert report.loss == pytest.approx(np.mean(losses))
    assert trainer.fit(batches, on_step=lambda _: rank == 0, progress=False) == []
    assert trainer.step_count == 3


def test_ranks_with_their_own_batches_agree_on_the_loss_and_one_can_stop_all():
    passes_on_ranks(2, stream_and_stop)
