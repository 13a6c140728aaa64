"""Python's signatures, the command's flags and config files all follow the library's tables."""

import dataclasses
import enum
import inspect
import json
import re
from pathlib import Path
from typing import Literal, get_args, get_origin

import numpy as np
import onnx
import pytest

import taut
from command import error_of, run, run_json
from small_models import assert_same_arrays, mlp, samples, weights_of
from taut import _native
from taut._losses import Loss
from taut._optimizers import Optimizer
from taut._options import convert, type_name
from taut._recipe import LossScale
from taut.experimental import CompilerOptions, Serialization

DATA = samples(16)
LOSS = taut.CrossEntropy("logits")
TRAIN = "train net.onnx --data data.npz -o out.onnx"


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model_and_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(mlp(), "net.onnx")
    np.savez("data.npz", **DATA)


def table(kind=_native.TrainerOptions, **changes):
    options = kind()
    options.read(json.dumps(changes))
    return json.loads(options.to_json())


def choices_in(refused, kind=_native.TrainerOptions):
    """The names that the library lists when it refuses these options."""
    with pytest.raises(taut.InputError) as caught:
        table(kind, **refused)
    return set(re.findall(r"\w+", re.split("none of|there are", str(caught.value))[1]))


@pytest.mark.parametrize(
    ("function", "kind", "own", "hidden"),
    [
        (taut.Trainer, _native.TrainerOptions, {"model"}, {"clip_groups"}),
        (taut.Predictor, _native.PredictorOptions, {"model"}, set()),
        (
            taut.Trainer.fit,
            _native.FitOptions,
            {"self", "data", "validation", "on_step", "on_epoch", "progress"},
            set(),
        ),
    ],
)
def test_a_signature_has_the_names_defaults_and_choices_of_its_table(function, kind, own, hidden):
    parameters = {k: v for k, v in inspect.signature(function).parameters.items() if k not in own}
    defaults = table(kind)
    assert set(parameters) == set(defaults) - hidden
    for name, parameter in parameters.items():
        if parameter.default is not ...:
            given = convert(name, parameter.default, parameter.annotation)
            assert json.loads(json.dumps(given)) == defaults[name], name
        for each in (parameter.annotation, *get_args(parameter.annotation)):
            if get_origin(each) is Literal and name != "loss_scale":
                assert choices_in({name: "?"}, kind) - {"as_exported"} == set(get_args(each))


def test_the_arguments_that_a_checkpoint_fills_in_are_its_recipe():
    taut.Trainer("net.onnx", LOSS).save("run.onnx")
    recipe = json.loads(json.loads(onnx.load("run.onnx").metadata_props[-1].value)["recipe"])
    parameters = inspect.signature(taut.Trainer).parameters.values()
    assert {x.name for x in parameters if x.default is ...} == set(recipe) - {"clip_groups"}


UNIONS = {"loss": Loss, "optimizer": Optimizer, "loss_scale": LossScale}
CLASSES = [
    *(
        (k, x)
        for k, union in UNIONS.items()
        for x in get_args(union)
        if dataclasses.is_dataclass(x)
    ),
    ("lr_schedule", taut.LRSchedule),
    ("head", taut.LinearHead),
    ("lora", taut.LoRA),
    ("recompute", taut.Recompute),
    ("experimental", CompilerOptions),
    ("early_stopping", taut.EarlyStopping),
]


@pytest.mark.parametrize("option", UNIONS)
def test_python_has_a_class_for_each_alternative(option):
    names = {type_name(kind) for name, kind in CLASSES if name == option}
    assert names == choices_in({option: {"type": "?"}})


@pytest.mark.parametrize(("option", "kind"), CLASSES)
def test_a_class_has_the_names_defaults_and_choices_of_its_table(option, kind):
    options = _native.FitOptions if option == "early_stopping" else _native.TrainerOptions
    tag = {"type": type_name(kind)} if option in UNIONS else {}
    defaults = table(options, **{option: tag})[option]
    fields = dataclasses.fields(kind)
    assert {x.name for x in fields} == set(defaults) - {"type"}
    for field in fields:
        if field.default is not dataclasses.MISSING:
            given = {field.name: convert(field.name, field.default, field.type)}
            assert table(options, **{option: tag | given})[option] == defaults, field.name
            assert field.default is not None or defaults[field.name] in (None, "")
        if get_origin(field.type) is Literal:
            refused = {option: tag | {field.name: "?"}}
            assert choices_in(refused, options) == set(get_args(field.type))


def test_what_is_written_reads_back_the_same():
    changes = {
        "loss": {"type": "ctc", "log_probs": "y", "input_lengths": None, "memory": "1KiB"},
        "optimizer": {"type": "lamb", "betas": [0.5, 0.6], "max_weight_norm": 3},
        "groups": [{"a": {"lr": 1}}, {"a": {"eps": 2}}],
        "clip_groups": [{"globs": ["a", "b"], "max_norm": "inf"}],
        "loss_scale": "histogram",
        "experimental": {"serialize": {"w": {"factor": 2, "mode": "reducing_dim"}}},
    }
    written = table(**changes)
    assert table(**written) == written
    assert (written["loss"]["memory"], written["groups"]) == (1024, changes["groups"])
    assert written["clip_groups"] == changes["clip_groups"]


def test_numbers_that_are_not_finite_reach_the_library_and_a_checkpoint():
    trainer = taut.Trainer("net.onnx", LOSS, clip_norm=np.inf)
    trainer.save("run.onnx")
    assert_same_arrays(taut.Trainer("run.onnx").step(DATA), trainer.step(DATA))
    with pytest.raises(taut.InputError, match="lr must be 0 or more, but is nan"):
        taut.Trainer("net.onnx", LOSS, taut.SGD(np.nan))


def test_deep_json_is_refused():
    with pytest.raises(taut.InputError, match="nested too deeply"):
        _native.TrainerOptions().read('{"fetch": ' + "[" * 100_000 + "]" * 100_000 + "}")


NESTED = {
    "loss": {"type": "cross_entropy", "label_smoothing": 0.1},
    "optimizer": {"type": "adam", "lr": 0.5, "betas": [0.8, 0.9]},
    "groups": {"*.lora_B*": {"lr": 0.25}},
    "clip_groups": [{"globs": ["*"], "max_norm": 0.5}],
    "lr_schedule": {"decay": "cosine", "warmup_steps": 1},
    "lora": {"rank": 2},
    "experimental": {"outline": False},
    "early_stopping": {"patience": 5, "best": "best.onnx"},
    "accumulation": "running_mean",
    "loss_scale": None,
    "memory": "64MiB",
    # The rest are flags' names.
    "lora-alpha": 4,
    "batch_size": 8,
    "accumulate": 2,
}


def test_a_config_file_takes_the_json_of_the_c_api_beside_flags_and_typed_flags_win():
    Path("job.json").write_text(json.dumps(NESTED))
    run(f"{TRAIN} --config job.json --lr 0.01 --lora-rank 3")
    trainer = taut.Trainer(
        "net.onnx",
        taut.CrossEntropy("logits", label_smoothing=0.1),
        taut.Adam(0.01, (0.8, 0.9)),
        groups=NESTED["groups"],
        clip_norm={"*": 0.5},
        lr_schedule=taut.LRSchedule("cosine", warmup_steps=1),
        lora=taut.LoRA(3, 4),
        accumulate=2,
        accumulation="running_mean",
    )
    trainer.fit(DATA, batch_size=8, progress=False)
    trainer.export("expected.onnx")
    for path in ("out.onnx", "best.onnx"):
        assert_same_arrays(weights_of(onnx.load(path)), weights_of(onnx.load("expected.onnx")))


def test_a_nested_training_option_makes_a_plan_one_of_training():
    for options, is_training in [({"loss": NESTED["loss"]}, True), ({"experimental": {}}, False)]:
        Path("job.json").write_text(json.dumps(options))
        assert run_json("plan net.onnx --shape x=2,6 --config job.json")["training"] == is_training


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        (TRAIN, {"lora": {"rnak": 2}}, 'no option "rnak"'),
        (TRAIN, {"optimizer": {"type": "lion"}}, 'no optimizer "lion"'),
        (TRAIN, {"optimizer": {"learning_rate": 1}}, 'no setting "learning_rate"'),
        (TRAIN, {"loss": {"type": "hinge"}}, '"hinge" is none of "cross_entropy"'),
        (TRAIN, {"early_stopping": {"best": "data.npz"}}, "a file that this command reads"),
        ("run net.onnx --data data.npz", {"lora": {"rank": 2}}, "--lora"),
    ],
)
def test_a_wrong_nested_option_is_named_with_its_file(command, options, message):
    Path("job.json").write_text(json.dumps(options))
    error = error_of(f"{command} --config job.json", status=2)
    assert message in error
    assert "job.json" in error


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--loss crossentropy", 1, "--loss cross-entropy|mse|l1|"),
        ("--loss mse --lora-alpha 2", 2, "--lora-alpha requires --lora-rank"),
        ("--loss mse --bin-edge 0.5", 2, "--bin-edge requires --loss-scale"),
        ("--loss mse --best b.onnx", 2, "--best requires --patience"),
        ("--loss mse --precision f8", 2, 'needs f32, bf16, f16 or tf32, not "f8"'),
        ("--head hidden", 2, "--head requires --classes"),
    ],
)
def test_a_wrong_flag_is_named(flags, status, message):
    assert message in error_of(f"{TRAIN} {flags}", status)


def test_the_help_starts_with_the_common_flags_and_shows_the_tables_defaults():
    text = run("train --help").stdout
    common = text.split("Common flags:\n")[1].split("\n\n")[0]
    assert re.findall(r"^(\S[^\n]*):$", text, re.M)[:3] == [
        "Examples",
        "Positionals",
        "Common flags",
    ]
    assert all(
        f"{flag} " in common for flag in ("--data", "--lr", "--loss", "--memory", "--epochs")
    )
    assert f"adadelta (default: {taut.Adadelta().lr:g})" in common
    assert re.search(rf"--buckets .*\(default: {table(_native.FitOptions)['buckets']}\)", text)


def test_fit_says_why_it_stopped():
    def outcome(**arguments):
        trainer = taut.Trainer("net.onnx", LOSS, taut.SGD(0))
        history = trainer.fit(DATA, batch_size=8, epochs=4, progress=False, **arguments)
        return len(history), history.stop_reason

    assert outcome() == (4, "finished")
    assert outcome(on_epoch=lambda report: report.epoch == 4) == (4, "finished")
    assert outcome(on_epoch=lambda report: report.epoch == 2) == (2, "ended")
    assert outcome(on_step=lambda now: now.epoch == 2) == (1, "stopped")
    assert outcome(early_stopping=taut.EarlyStopping(2, min_delta=1)) == (3, "early_stopping")

    job = f"{TRAIN} --loss cross-entropy --epochs 4"
    assert run_json(job)["stop_reason"] == "finished"
    assert run_json(f"{job} --patience 1 --min-delta 9")["stop_reason"] == "early_stopping"


def test_a_minimum_holds_at_any_depth():
    cut = CompilerOptions(serialize={"fc1.weight": Serialization(0)})
    for options, message in [
        ({"experimental": cut}, "factor must be at least 1, but is 0"),
        ({"loss_scale": taut.AutomaticLossScale(growth_interval=0)}, "growth_interval must be"),
        ({"memory": -1}, "memory must be at least 0"),
    ]:
        with pytest.raises(taut.InputError, match=message):
            taut.Trainer("net.onnx", LOSS, **options)


def test_a_wrapped_method_keeps_its_options(monkeypatch):
    fit = taut.Trainer.fit
    monkeypatch.setattr(taut.Trainer, "fit", lambda *given, **named: fit(*given, **named))
    assert len(taut.Trainer("net.onnx", LOSS).fit(DATA, epochs=3, progress=False)) == 3


def test_subclasses_count_by_their_values_and_fields():
    class Names(str, enum.Enum):  # noqa: UP042
        hidden = "hidden"

    @dataclasses.dataclass(frozen=True)
    class Misspelt(taut.AdamW):
        lrr: float = 1

    assert "hidden" in taut.Trainer("net.onnx", LOSS, fetch=[Names.hidden]).step(DATA)
    with pytest.raises(taut.InputError, match='no setting "lrr"'):
        taut.Trainer("net.onnx", LOSS, Misspelt())


def recipe_after(flags, config):
    Path("job.json").write_text(json.dumps(config))
    run(f"{TRAIN} --loss cross-entropy --resume --checkpoint run.onnx --config job.json {flags}")
    return json.loads(json.loads(onnx.load("run.onnx").metadata_props[-1].value)["recipe"])


def test_a_typed_choice_keeps_the_nested_settings_and_null_keeps_a_checkpoints():
    nested = {"optimizer": {"type": "adam", "lr": 0.25}, "zero_infinity": False}
    recipe = recipe_after("--optimizer sgd --clip-norm +2 --no-repair --repair", nested)
    assert (recipe["optimizer"]["type"], recipe["optimizer"]["lr"]) == ("sgd", 0.25)
    assert (recipe["clip_norm"], recipe["repair"]) == (2, True)
    assert recipe_after("--epochs 2", {"clip_norm": None}) == recipe


def test_a_rules_name_alone_stands_for_its_defaults():
    options = _native.TrainerOptions()
    options.read('{"loss_scale": {"type": "auto", "growth_interval": 1}}')
    options.read('{"loss_scale": "auto"}')
    assert json.loads(options.to_json()) == table(loss_scale="auto")
