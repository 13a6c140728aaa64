"""The ops of other domains: values against onnxruntime, gradients against finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto, helper

import taut
from finite_differences import assert_slopes, probed_trainer
from onnxruntime_op_cases import CASES, Packed, case, normal, octets, scales
from small_models import run_onnxruntime
from text_models import declare

# These write every output that they have, and so all must be named.
OUTPUT_COUNTS = {"GroupQueryAttention": 3, "EmbedLayerNormalization": 2}


def arrays_of(each):
    named = {f"x{i}": x for i, x in enumerate(each.inputs)}
    return {name: np.asarray(x) for name, x in named.items() if not isinstance(x, Packed | None)}


def initializer(name, packed):
    kind, values = getattr(TensorProto, packed.kind), packed.values
    if not packed.is_raw:
        return helper.make_tensor(name, kind, values.shape, values.ravel())
    codes = np.append(values, [0] * (values.size % 2)).astype(np.uint8) % 16
    data = (codes[::2] + 16 * codes[1::2]).tobytes()
    return TensorProto(name=name, data_type=kind, dims=values.shape, raw_data=data)


def model_of(each):
    domain, _, op = each.op.rpartition(".")
    least = OUTPUT_COUNTS.get(op, 0)
    count = max(max(each.outputs) + 1, least)
    outputs = [f"y{i}" if i in each.outputs or i < least else "" for i in range(count)]
    inputs = ["" if x is None else f"x{i}" for i, x in enumerate(each.inputs)]
    graph = helper.make_graph(
        [helper.make_node(op, inputs, outputs, domain=domain, **each.attributes)],
        "case",
        declare(arrays_of(each)),
        [helper.make_empty_tensor_value_info(f"y{i}") for i in each.outputs],
        [initializer(f"x{i}", x) for i, x in enumerate(each.inputs) if isinstance(x, Packed)],
    )
    versions = {"": 14 if op == "LayerNormalization" else 21, "com.microsoft": 1, "ai.onnx.ml": 1}
    opsets = [helper.make_opsetid(*pair) for pair in versions.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def predict(each):
    return taut.Predictor(model_of(each).SerializeToString()).run(arrays_of(each))


def variables_of(each):
    floats = [i for i, x in enumerate(each.inputs) if getattr(x, "dtype", None) == np.float32]
    return [f"x{i}" for i in floats if i not in each.settings]


def with_floats_as(dtype, each):
    inputs = [
        x.astype(dtype) if getattr(x, "dtype", None) == np.float32 else x for x in each.inputs
    ]
    return replace(each, inputs=inputs)


def name_of(each):
    return each.op.rpartition(".")[2]


@pytest.mark.parametrize("each", CASES, ids=name_of)
def test_values(each):
    if each.expected:
        expected = {"y0": np.float32(each.expected[0])}
    else:
        expected = run_onnxruntime(model_of(each).SerializeToString(), arrays_of(each))
    actual = predict(each)
    for name, y in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (y.dtype, y.shape)
        tolerance = each.tolerance
        relative = tolerance if y.dtype.kind == "f" else 0
        np.testing.assert_allclose(np.float64(actual[name]), y, relative, tolerance, err_msg=name)
        if y.dtype == np.uint8:
            assert np.mean(actual[name] == y) > 0.9


@pytest.mark.parametrize("each", [x for x in CASES if variables_of(x)], ids=name_of)
def test_gradients(each):
    """In f64 against the slope along a random direction, and then in f32 against f64."""
    rng, variables = np.random.default_rng(1), variables_of(each)
    floats = {name: y for name, y in predict(each).items() if y.dtype.kind == "f"}
    probes = {name: rng.standard_normal(y.shape) for name, y in floats.items()}

    def step_in(dtype):
        own = {name: probe.astype(dtype) for name, probe in probes.items()}
        return probed_trainer(model_of(with_floats_as(dtype, each)), own, variables).step

    exact = assert_slopes(
        step_in(np.float64), arrays_of(with_floats_as(np.float64, each)), variables, rng
    )
    single = step_in(np.float32)(arrays_of(each))
    for name in map(taut.experimental.gradient_name, variables):
        np.testing.assert_allclose(single[name], exact[name], rtol=1e-4, atol=1e-4, err_msg=name)


@pytest.mark.parametrize(
    "each",
    [x for x in CASES if any(part in x.op for part in ("Skip", "Query", "NBits", "Gather"))],
    ids=name_of,
)
def test_in_f16_only_the_results_are_rounded(each):
    narrow = with_floats_as(np.float16, each)
    inputs = [
        x.astype("f") if getattr(x, "dtype", None) == np.float16 else x for x in narrow.inputs
    ]
    actual, exact = predict(narrow), predict(replace(each, inputs=inputs))
    for name, y in actual.items():
        assert y.dtype == np.float16
        np.testing.assert_allclose(y, exact[name], rtol=1.01 * 2**-11, atol=1e-5, err_msg=name)


def n_bits(*more, weight=(5, 2, 8), **attributes):
    sizes = {"K": 32, "N": 5, "block_size": 16} | attributes
    return case("MatMulNBits", normal(1, 32), octets(*weight), scales(5, 2), *more, **sizes)


def query(*more, lengths=(2,), **attributes):
    inputs = normal(1, 3, 48), None, None, None, None, np.int32(lengths), np.int32(3), *more
    return case("GroupQueryAttention", *inputs, num_heads=1, kv_num_heads=1, **attributes)


@pytest.mark.parametrize(
    ("each", "message"),
    [
        (n_bits(weight=(5, 2, 7)), r"the weight must be u8\[10,8\], but is u8\[5,2,7\]"),
        (n_bits(bits=3), "bits must be 2, 4 or 8"),
        (n_bits(weight_prepacked=1), "weight_prepacked=1 is not supported"),
        (n_bits(octets(5, 1), np.zeros(32, np.int32)), "g_idx with packed zero points"),
        (query(lengths=(2, 2)), "seqlens_k must have 1 entries"),
        (
            query(normal(2, 8), normal(2, 8), do_rotary=1),
            "3 tokens, but the model has positions for 2",
        ),
        (query(*[None] * 5, scales(1)), "input 12, k_scale, is not supported"),
        (query(k_quant_type="PER_TENSOR"), "k_quant_type"),
        (case("MultiHeadAttention", normal(1, 2, 2, 3, 4), num_heads=2), "packed queries"),
        (case("QMoE", normal(1, 2)), "com.microsoft.QMoE"),
        (case("QuickGelu", Packed(np.zeros(2), "INT4")), "int4"),
    ],
)
def test_what_is_wrong_or_lacking_is_named(each, message):
    with pytest.raises(taut.Error, match=message):
        predict(each)
