"""Which weights get adapters, and that each adapter is of low rank where the model multiplies."""

import json

import numpy as np
import onnx
import pytest
import safetensors.numpy

import taut
from small_models import run_onnxruntime, weights_of
from text_models import assert_matches, build, f32, noise

X = {"x": noise(5, 6)}
INDICES = {
    "zero": np.int64([0]),
    "six": np.int64([6]),
    "first": np.int64(0),
    "second": np.int64(1),
    "flat": np.int64([6, -1]),
    "cube": np.int64([5, 1, 6]),
}


def model_of(body, weights, inputs=X, opset=18, frozen=()):
    used = {name: value for name, value in INDICES.items() if f" {name}" in body}
    model = onnx.load_from_string(build(body, inputs, {"y": f32(0)}, weights | used, opset))
    model.graph.output[0].type.tensor_type.ClearField("shape")
    shape = run_onnxruntime(model.SerializeToString(), inputs)["y"].shape
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, shape))
    if frozen:
        roles = {name: "frozen" if name in frozen else "parameter" for name in weights}
        model.metadata_props.add(
            key="taut.module", value=json.dumps({"roles": roles, "aliases": {}})
        )
    return model.SerializeToString(), inputs | {"target": noise(*shape)}


def trainer_of(model, *settings, **options):
    lora = taut.LoRA(*settings, **options)
    return taut.Trainer(model, taut.MeanSquaredError("y"), taut.Adam(0.1), lora=lora, fetch=["y"])


def einsum(equation):
    return f'y = Einsum<equation="{equation}">(x, w)'


# The nodes, the shape of w, the shape of x, and w as the stack of matrices that is multiplied.
USES = {
    "split": (
        """q, k = Split<num_outputs=2>(w) a = Gemm<transB=1>(x, q) b = Gemm<transB=1>(x, k)
           y = Mul(a, b)""",
        (8, 6),
        (5, 6),
        (1, 8, 6),
    ),
    "sliced": ("s = Slice(w, zero, six) y = MatMul(x, s)", (9, 7), (5, 6), (1, 9, 7)),
    "scaled": ("n = ReduceL2(w, zero) s = Div(w, n) y = MatMul(x, s)", (6, 7), (5, 6), (1, 6, 7)),
    "leading axis of 1": ("y = MatMul(x, w)", (1, 6, 7), (5, 6), (1, 6, 7)),
    "experts": ("y = MatMul(x, w)", (3, 6, 7), (5, 6), (3, 6, 7)),
    "turned experts": (
        "t = Transpose<perm=[0,2,1]>(w) y = MatMul(x, t)",
        (3, 7, 6),
        (5, 6),
        (3, 7, 6),
    ),
    "stack of four axes": ("y = MatMul(x, w)", (2, 3, 6, 7), (5, 6), (6, 6, 7)),
    "picked experts": (
        "p = Gather(w, first) q = Gather(w, second) h = MatMul(x, p) y = MatMul(h, q)",
        (2, 6, 6),
        (5, 6),
        (2, 6, 6),
    ),
    "heads": (einsum("bd,dhk->bhk"), (6, 2, 4), (5, 6), (1, 6, 8)),
    "joined heads": (einsum("bhk,hkd->bd"), (2, 4, 6), (5, 2, 4), (1, 8, 6)),
    "einsum of experts": (einsum("ebi,eio->ebo"), (3, 6, 7), (3, 5, 6), (3, 6, 7)),
    "reshaped": ("r = Reshape(w, flat) y = MatMul(x, r)", (2, 3, 2, 9), (5, 6), (1, 6, 18)),
    "channels last": (
        "t = Transpose<perm=[3,2,0,1]>(w) y = Conv(x, t)",
        (2, 2, 3, 7),
        (5, 3, 4, 4),
        (1, 12, 7),
    ),
    "recurrent": (
        "c = Reshape(x, cube) e = Mul(w, w) y = RNN<hidden_size=6>(c, w, e)",
        (1, 6, 6),
        (5, 6),
        (1, 6, 6),
    ),
}


@pytest.mark.parametrize("frozen", ["f32", "int8"])
@pytest.mark.parametrize("use", USES)
def test_a_multiplied_weight_changes_by_matrices_of_the_given_rank(use, frozen, tmp_path):
    body, shape, x_shape, matrices = USES[use]
    w, inputs = noise(*shape), {"x": noise(*x_shape)}
    model, batch = model_of(body, {"w": w}, inputs)
    trainer = trainer_of(model, 2, 3, frozen=frozen)
    count, rows, columns = matrices
    assert sum(trainer.weights[name].size for name in trainer.parameters) == (
        2 * count * (rows + columns)
    )
    trainer.steps([batch] * 5)
    trainer.save(tmp_path / "checkpoint.onnx")
    trainer.export(tmp_path / "merged.onnx")
    for name in ("checkpoint.onnx", "merged.onnx"):
        onnx.checker.check_model(tmp_path / name, full_check=True)
        assert_matches(trainer.evaluate(batch), run_onnxruntime(tmp_path / name, inputs))
    change = weights_of(onnx.load(tmp_path / "merged.onnx"))["w"] - w
    assert (np.linalg.matrix_rank(change.reshape(matrices), 1e-5) == 2).all()


def test_tables_that_are_only_added_or_looked_up_are_no_default_targets():
    body = """e = Gather(table, ids) p = Slice(positions, zero, six) s = Add(e, p)
              c = Concat<axis=0>(start, s) y = MatMul(c, w)"""
    weights = {"table": noise(9, 4), "positions": noise(8, 4), "start": noise(2, 4)}
    model, _ = model_of(body, weights | {"w": noise(4, 3)}, {"ids": np.arange(6)})
    assert trainer_of(model).parameters == ["w.lora_A.weight", "w.lora_B.weight"]


TWO_MODELS = """h = MatMul(x, a) s = MatMul(h, b) g = MatMul(x, c) t = MatMul(g, d) y = Sub(s, t)"""
TEACHER = ["teacher.up.weight", "teacher.down.weight"]
STUDENT = ["student.up.weight", "student.down.weight"]


def distillation(frozen):
    body = TWO_MODELS
    for letter, name in zip("abcd", STUDENT + TEACHER, strict=True):
        body = body.replace(f", {letter})", f', "{name}")')
    shapes = [(6, 2), (2, 3), (6, 50), (50, 3)]
    weights = {name: noise(*shape) for name, shape in zip(STUDENT + TEACHER, shapes, strict=True)}
    return model_of(body, weights, frozen=frozen)


def adapted(trainer):
    return [name.replace(".lora_A", "") for name in trainer.parameters[::2]]


@pytest.mark.parametrize(
    ("frozen", "targets", "expected"),
    [
        (TEACHER, [], STUDENT),
        (TEACHER, ["up"], STUDENT[:1]),
        (TEACHER, ["up", "teacher.down"], [STUDENT[0], TEACHER[1]]),
        (TEACHER + STUDENT[:1], [], STUDENT),
        (TEACHER[:1], [], STUDENT + TEACHER[1:]),
        (TEACHER + STUDENT, ["student.*"], STUDENT),
        (TEACHER + STUDENT, ["student.*", "teacher.*"], STUDENT + TEACHER),
        (TEACHER + STUDENT[1:], ["student.*"], STUDENT),
    ],
)
def test_what_a_module_has_frozen_stays_so_unless_nothing_else_is_meant(frozen, targets, expected):
    assert adapted(trainer_of(distillation(frozen)[0], targets=targets)) == expected


@pytest.mark.parametrize(
    ("frozen", "targets"),
    [
        (TEACHER + STUDENT, []),
        (TEACHER + STUDENT, ["up"]),
        (TEACHER[:1] + STUDENT[:1], []),
        (TEACHER + STUDENT[1:], []),
    ],
)
def test_frozen_layers_that_may_be_a_base_or_a_teacher_must_be_named(frozen, targets):
    with pytest.raises(taut.InputError, match="in targets"):
        trainer_of(distillation(frozen)[0], targets=targets)


@pytest.mark.parametrize("frozen", [["a", "b"], ["a", "b", "head"]])
@pytest.mark.parametrize(("width", "classes"), [(40, 2), (3, 100)])
def test_a_frozen_base_gets_adapters_whatever_its_size(width, classes, frozen):
    weights = {"a": noise(6, width), "b": noise(width, width), "head": noise(classes, width)}
    body = "g = MatMul(x, a) h = MatMul(g, b) t = Transpose(head) y = MatMul(h, t)"
    model, _ = model_of(body, weights, frozen=frozen)
    assert adapted(trainer_of(model)) == ["a.weight", "b.weight", "head.weight"]


@pytest.mark.parametrize("opset", [9, 12, 13])
def test_bf16_storage_is_valid_and_the_same_in_every_opset(opset, tmp_path):
    w = noise(6, 4) * f32([1e-12, 1, 3e7, 0])
    model, batch = model_of("y = MatMul(x, w)", {"w": w}, opset=opset)
    trainer = trainer_of(model, frozen="bf16")
    trainer.save(tmp_path / "checkpoint.onnx")
    onnx.checker.check_model(tmp_path / "checkpoint.onnx", full_check=True)
    assert_matches(trainer.evaluate(batch), run_onnxruntime(tmp_path / "checkpoint.onnx", X))
    trainer_of(tmp_path / "checkpoint.onnx", frozen="bf16").export(tmp_path / "merged.onnx")
    rounded = w.astype(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16))
    np.testing.assert_array_equal(
        weights_of(onnx.load(tmp_path / "merged.onnx"))["w"], f32(rounded)
    )


@pytest.mark.filterwarnings("ignore:the adapters for")
def test_an_adapter_file_from_before_these_rules_gives_what_it_gave(tmp_path):
    """It has no pair for the split weight, a flat one for the stack, and one for the teacher."""
    body = """p, q = Split<num_outputs=2>(packed) g = MatMul(x, p) h = MatMul(g, q)
              s = MatMul(h, stack) t = MatMul(x, teacher) y = Sub(s, t)"""
    weights = {"packed": noise(12, 6), "stack": noise(3, 6, 4), "teacher": noise(6, 4)}
    model, batch = model_of(body, weights, frozen=["teacher"])
    pairs = {"stack": (noise(2, 24), noise(3, 2)), "teacher": (noise(2, 6), noise(4, 2))}
    stored = {
        f"{name}.lora_{letter}.weight": value
        for name, pair in pairs.items()
        for letter, value in zip("AB", pair, strict=True)
    }
    safetensors.numpy.save_file(stored, tmp_path / "adapters.safetensors")
    weights["stack"] += 1.5 * (pairs["stack"][1] @ pairs["stack"][0]).reshape(3, 6, 4)
    weights["teacher"] += 1.5 * (pairs["teacher"][1] @ pairs["teacher"][0]).T

    trainer = trainer_of(model, 2, 3)
    trainer.step(batch)
    for _ in range(2):
        trainer.load_adapters(tmp_path / "adapters.safetensors")
        assert_matches(trainer.evaluate(batch), run_onnxruntime(model_of(body, weights)[0], X))
