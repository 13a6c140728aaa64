"""Kinds of fault that other engines have had, each tried on every op that could have it."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import helper

import taut
from finite_differences import assert_slopes, probed_trainer
from onnx_op_cases import CASES
from op_case import case
from small_models import run_onnxruntime
from test_onnx_ops import (
    case_id,
    check_gradients,
    check_values,
    expected_outputs,
    in_f64,
    inputs_of,
    is_differentiable,
    is_float,
    model_of,
    node_of,
)
from text_models import build, declare, f32


def with_all_optional_inputs_named(each):
    inputs = onnx.defs.get_schema(each.op, each.opset).inputs
    lacks_some = len(each.inputs) < len(inputs) and inputs[-1].option == inputs[-1].option.Optional
    return (
        replace(each, inputs=each.inputs + [None] * (len(inputs) - len(each.inputs)))
        if lacks_some
        else None
    )


@pytest.mark.parametrize(
    "each", [c for c in CASES if with_all_optional_inputs_named(c)], ids=case_id
)
def test_an_empty_name_is_as_good_as_no_input(each):
    results = []
    for variant in (each, with_all_optional_inputs_named(each)):
        node = node_of(variant)
        results.append(taut.backend.run_node(node, inputs_of(each), opset_version=each.opset))
    np.testing.assert_equal(*results)


def twin_slots(each):
    first, *others = each.inputs or [None]
    return [
        i + 1
        for i, x in enumerate(others)
        if is_float(first) and is_float(x) and x.shape == first.shape
    ]


@pytest.mark.parametrize(
    "each", [c for c in CASES if twin_slots(c) and is_differentiable(c)], ids=case_id
)
def test_a_tensor_in_several_slots_gets_the_gradient_of_each(each):
    rng, node, inputs = np.random.default_rng(0), node_of(each), inputs_of(in_f64(each))
    for slot in twin_slots(each):
        node.input[slot] = "x0"
    inputs["x0"] = np.abs(inputs["x0"])
    probes = {"y0": rng.standard_normal(expected_outputs(each)["y0"].shape)}
    trainer = probed_trainer(model_of([node], each.opset, inputs, []), probes, ["x0"])
    assert_slopes(trainer.step, inputs, ["x0"], rng)


def draw(rng, *shape):
    return f32(rng.standard_normal(shape))


def with_empty_axes(rng):
    for _ in range(6):
        a, b, c = rng.permutation([0, rng.integers(1, 4), rng.integers(0, 4)]).tolist()
        x, reference = draw(rng, a, b, c), {"by_reference": True}
        yield case("MatMul", 13, x, draw(rng, c, 2), **reference)
        yield case("Gemm", 13, draw(rng, a, b), draw(rng, b, c), draw(rng, c), **reference)
        yield case("Einsum", 12, x, x, equation="abc,dbc->ad", **reference)
        yield case("Concat", 13, x, draw(rng, a, 2, c), axis=1)
        yield case("Add", 14, x, draw(rng, b, 1))
        yield case("ReduceSum", 13, x, [1])
        yield case("ReduceProd", 18, x, [0, 2], **reference)
        yield case("CumSum", 14, x, 1, exclusive=1)
        yield case("Softmax", 13, x, axis=1)
        yield case("Pad", 18, x, [0, 1, 0, 0, 2, 1], **reference)
        yield case("Tile", 13, x, [2, 1, 3])
        yield case("Gather", 13, draw(rng, 3, b), np.zeros((a, c), np.int64))
        yield case(
            "ScatterND",
            18,
            draw(rng, 3, b),
            np.zeros((0, 1), np.int64),
            draw(rng, 0, b),
            **reference,
        )
        yield case("TopK", 11, x, [0], axis=1, outputs=2)


@pytest.mark.parametrize("each", with_empty_axes(np.random.default_rng(0)), ids=case_id)
def test_empty_axes(each):
    check_values(each)
    check_gradients(each)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "op", ["Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Mean", "Sum", "MatMul"]
)
def test_both_operands_broadcast(op, seed):
    rng = np.random.default_rng(seed)
    whole, matrix = rng.integers(2, 5, 4), [3, 3] * (op == "MatMul")
    shapes = [
        [*np.where(rng.random(4) < 0.5, 1, whole)[rng.integers(5) :], *matrix] for _ in range(2)
    ]
    each = case(op, 15, *(f32(rng.uniform(0.5, 2, shape)) for shape in shapes))
    check_values(each)
    check_gradients(each)


@pytest.mark.parametrize(
    ("op", "size", "attributes"),
    [
        ("LayerNormalization", 32, {}),
        ("InstanceNormalization", 4, {}),
        ("GroupNormalization", 4, {"num_groups": 2}),
        ("MeanVarianceNormalization", 0, {"axes": [2]}),
    ],
)
def test_a_large_mean_changes_no_norm(op, size, attributes):
    rng = np.random.default_rng(0)
    x, affine = (
        np.round(draw(rng, 3, 4, 32) * 64) / 64,
        [draw(rng, size) for _ in range(2 * bool(size))],
    )
    probes, results = {"y0": draw(rng, *x.shape)}, []
    for offset in (0, f32([3000, -5000, 0])[:, None, None]):
        each = case(op, 21, x + offset, *affine, **attributes)
        model = model_of([node_of(each)], 21, inputs_of(each), [])
        results.append(probed_trainer(model, probes, ["x0"]).step(inputs_of(each))["Gradient___x0"])
    np.testing.assert_allclose(*results, rtol=2e-3, atol=2e-3)


def random_view(rng, shape, x, y, constants):
    """A node from x to y, whose other inputs are added to `constants`."""
    axis, name = rng.integers(len(shape)), f"{y}_setting"
    kind = rng.choice(["Slice", "Transpose", "Add", "Expand", "Reshape"])
    if kind == "Transpose":
        return helper.make_node(kind, [x], [y], perm=rng.permutation(len(shape)).tolist())
    if kind == "Slice":
        bounds = [
            [rng.integers(shape[axis])],
            [rng.choice([-99, 99])],
            [axis],
            [rng.integers(1, 3)],
        ]
        bounds[3][0] *= np.sign(bounds[1][0])
        constants |= {f"{name}{i}": np.array(values) for i, values in enumerate(bounds)}
        return helper.make_node(kind, [x, *(f"{name}{i}" for i in range(4))], [y])
    stretched = [3 if size == 1 else rng.choice([1, size]) for size in shape]
    constants[name] = {
        "Add": rng.standard_normal(stretched),
        "Expand": np.array(stretched),
        "Reshape": rng.permutation(shape),
    }[kind]
    return helper.make_node(kind, [x, name], [y])


@pytest.mark.parametrize("seed", range(40))
def test_chains_of_slices_broadcasts_and_views(seed):
    rng = np.random.default_rng(seed)
    inputs = {"t0": rng.standard_normal(rng.integers(1, 5, 3))}
    nodes, constants, y = [], {}, inputs["t0"]
    for i in range(5):
        nodes.append(random_view(rng, y.shape, f"t{i}", f"t{i + 1}", constants))
        inputs |= {name: x for name, x in constants.items() if is_float(x)}
        integers = [
            onnx.numpy_helper.from_array(x, name)
            for name, x in constants.items()
            if not is_float(x)
        ]
        model = model_of(
            nodes, 18, inputs, [helper.make_empty_tensor_value_info(f"t{i + 1}")], integers
        )
        (y,) = run_onnxruntime(model.SerializeToString(), inputs).values()
    np.testing.assert_allclose(
        taut.Predictor(model.SerializeToString()).run(inputs)["t5"], y, strict=True
    )
    assert_slopes(
        probed_trainer(model, {"t5": rng.standard_normal(y.shape)}, inputs).step,
        inputs,
        inputs,
        rng,
    )


GUARDS = [
    "p = Softmax(s) \n bad = IsNaN(p) \n y = Where(bad, zero, p)",
    "p = Softmax(s) \n y = Where(keep, p, zero)",
    "p = Softmax(s) q = Cast<to=11>(p) r = Cast<to=1>(q) bad = IsNaN(r) y = Where(bad, zero, r)",
    "l = LogSoftmax(s) \n y = Where(keep, l, zero)",
    "l = ReduceLogSumExp(s, last) \n y = Where(keep, l, zero)",
]


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize(
    "masking", ["s = Where(keep, x, lowest)", "m = Where(keep, zero, lowest) s = Add(x, m)"]
)
@pytest.mark.parametrize("guard", GUARDS)
def test_a_row_that_is_masked_throughout_gets_no_gradient(guard, masking, opset):
    rng = np.random.default_rng(0)
    keep = rng.random((5, 19)) < 0.6
    keep[[0, 3]] = False
    inputs, probe = {"x": draw(rng, 5, 19), "keep": keep}, draw(rng, 5, 19)
    constants = {"zero": f32(0), "lowest": f32(-np.inf), "last": np.array([1])}
    if opset == 11:
        guard = guard.replace("(s, last)", "<axes=[1]>(s)")

    def gradient(rows):
        part = {name: x[rows] for name, x in inputs.items()}
        model = onnx.load_from_string(build(f"{masking} \n {guard}", part, {}, constants, opset))
        return probed_trainer(model, {"y": probe[rows]}, ["x"]).step(part)["Gradient___x"]

    expected = np.zeros_like(probe)
    expected[[1, 2, 4]] = gradient([1, 2, 4])
    np.testing.assert_allclose(gradient(slice(None)), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("op", ["RNN", "GRU", "LSTM"])
def test_a_sequence_of_no_steps_keeps_its_state(op):
    rng, gates = np.random.default_rng(0), {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    state = draw(rng, 2, 3, 4)
    weights = draw(rng, 2, 4 * gates, 5), draw(rng, 2, 4 * gates, 4), None
    for steps in (0, 2):
        inputs = draw(rng, steps, 3, 5), *weights, np.zeros(3, np.int32), state
        each = case(op, 14, *inputs, direction="bidirectional", outputs=2)
        y, last = taut.backend.run_node(node_of(each), inputs_of(each))
        np.testing.assert_array_equal(y, np.zeros((steps, 2, 3, 4), np.float32), strict=True)
        np.testing.assert_array_equal(last, state)


INDEXED = [
    c for c in CASES if c.op.startswith(("Gather", "Scatter", "MaxUnpool", "Grouped", "Reverse"))
]


@pytest.mark.parametrize("each", INDEXED, ids=case_id)
def test_an_index_out_of_range_is_refused_by_name(each):
    inputs = inputs_of(each)
    name = "x2" if each.op == "GroupedMatMul" else "x1"
    inputs[name] = np.full_like(inputs[name], 99)
    model = model_of([node_of(each)], each.opset, inputs, declare(expected_outputs(each)))
    if inputs[name].size:
        with pytest.raises(taut.InputError, match=f'"{name}" holds the .* 99'):
            taut.Predictor(model.SerializeToString()).run(inputs)


@pytest.mark.parametrize("op", ["GridSample", "RoiAlign", "MaxRoiPool"])
@pytest.mark.parametrize("place", [np.nan, np.inf, -np.inf, 3e38, -1e20])
def test_no_place_reads_outside_the_image(op, place):
    for each in (c for c in CASES if c.op == op):
        inputs = inputs_of(each)
        inputs["x1"] = inputs["x1"].copy()
        inputs["x1"][0, ..., -1] = place
        (y,) = taut.backend.run_node(node_of(each), inputs, opset_version=each.opset)
        np.testing.assert_allclose(y[1:], expected_outputs(each)["y0"][1:], rtol=1e-5, atol=1e-5)


def test_attention_hides_no_nan_behind_its_mask():
    q = draw(np.random.default_rng(0), 1, 1, 3, 2)
    k = q.copy()
    k[0, 0, 1, 0] = np.nan
    (y,) = taut.backend.run_node(helper.make_node("Attention", "qkv", "y", is_causal=1), [q, k, q])
    assert np.isnan(y[0, 0, :, 0]).tolist() == [False, True, True]


@pytest.mark.parametrize(
    "each", [c for c in CASES if c.op in ("GRU", "LSTM") and "x4" in inputs_of(c)], ids=case_id
)
def test_what_lies_past_a_length_reaches_no_gradient(each):
    inputs, y = inputs_of(each), expected_outputs(each)["y0"]
    trainer = probed_trainer(
        model_of([node_of(each)], each.opset, inputs, []), {"y0": np.ones_like(y)}, ["x1", "x2"]
    )
    is_padding = np.arange(len(y))[:, None, None] >= inputs["x4"][:, None]
    np.testing.assert_equal(
        trainer.step(inputs | {"x0": np.where(is_padding, np.nan, inputs["x0"])}),
        trainer.step(inputs),
    )


def test_sizes_that_would_explode_do_not():
    x = np.ones((64, 64), np.float32)
    shrink = helper.make_node("Resize", ["x", "", "s"], ["y"], mode="linear", antialias=1)
    assert taut.backend.run_node(shrink, [x, f32([1, 1e-30])])[0].shape == (64, 0)
    chain = build('y = Einsum<equation="ab,cd,bc->ad">(x, x, x)', {"x": x}, {"y": x})
    assert taut.Predictor(chain).plan({}).arena_bytes <= 8 * x.nbytes
