"""The ops of ai.graphcore: values against NumPy, and gradients against its finite differences."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
import onnx
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import taut
import taut.popart as popart
from popart_programs import GRADIENT, close, run, session_for, weight
from taut.popart import ReductionType, ScatterReduction

rng = np.random.default_rng(0)


@dataclass
class Case:
    method: str
    inputs: tuple
    expected: object  # A function of the inputs.
    attributes: dict

    def build(self, inputs):
        builder = popart.Builder()
        ids = [builder.addInputTensor(popart.TensorInfo(x)) for x in inputs]
        attributes, args = dict(self.attributes), ids
        if self.method == "multiconv":
            args = [ids[:3], ids[3:]]
        if self.method == "packedDataBlock":
            attributes["callback"] = gram_matrices(builder)
        outputs = getattr(builder.aiGraphcore, self.method)(args, **attributes)
        return builder, ids, [outputs] if isinstance(outputs, str) else outputs

    def results(self, inputs):
        results = self.expected(*inputs)
        return [np.asarray(y) for y in (results if isinstance(results, tuple) else [results])]


def case(method, *inputs, expected, **attributes):
    return Case(method, tuple(map(np.asarray, inputs)), expected, attributes)


def normal(*shape):
    return rng.standard_normal(shape)


def integers(high, *shape, dtype=np.int32):
    return rng.integers(0, high, shape).astype(dtype)


def unsigned(*numbers):
    return np.array(numbers, np.uint32)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def nll(log_p, labels, reduce, ignored=None):
    counts = labels != ignored
    picked = np.take_along_axis(log_p, np.where(counts, labels, 0)[..., None], -1)[..., 0]
    losses = np.where(counts, -picked, 0)
    return {"mean": losses.sum() / counts.sum(), "sum": losses.sum(), "none": losses}[reduce]


def group_norm(x, scale, bias, groups):
    rows = x.reshape(len(x) * groups, -1)
    mean, inverse = rows.mean(1), 1 / np.sqrt(rows.var(1) + np.float32(1e-5))
    unit = ((rows - mean[:, None]) * inverse[:, None]).reshape(x.shape)
    return (unit.T * scale[:, None] + bias[:, None]).T, mean, inverse


def convolution(x, w, stride, dilation, spread, pads, out_pads):
    """Over one axis, and in groups if w has fewer channels than x."""
    wide = np.zeros((*x.shape[:2], (x.shape[2] - 1) * spread + 1))
    wide[..., ::spread] = x
    reach = (w.shape[2] - 1) * dilation + 1
    windows = sliding_window_view(np.pad(wide, [(0, 0), (0, 0), pads]), reach, 2)
    groups = x.shape[1] // w.shape[1]
    parts = zip(
        np.split(windows[:, :, ::stride, ::dilation], groups, 1), np.split(w, groups), strict=True
    )
    y = np.concatenate([np.einsum("ncpk,ock->nop", *part) for part in parts], 1)
    return np.pad(y, [(0, 0), (0, 0), out_pads])


def lstm(x, weights, biases, state=None, lengths=None, full=True):
    h, c = np.zeros((2, x.shape[1], weights.shape[2])) if state is None else state
    steps = []
    for t, row in enumerate(x):
        f, i, u, o = np.concatenate([row, h], 1) @ weights + biases[:, None]
        runs = True if lengths is None else (t < lengths)[:, None]
        c = np.where(runs, sigmoid(f) * c + sigmoid(i) * np.tanh(u), c)
        h = np.where(runs, sigmoid(o) * np.tanh(c), h)
        steps.append(h * runs)
    return np.stack(steps) if full else h, c


def edited(x, window, value):
    y = x.copy()
    y[window] = value
    return y


def scattered(updates, indices, axis, size, how, initial=None):
    combine = {"Sum": sum, "Max": max, "Min": min, "Mul": math.prod, "NoReduction": lambda x: x[-1]}
    shape = [*updates.shape[:axis], size, *updates.shape[axis + 1 :]]
    y = np.full(shape, how == "Mul", updates.dtype) if initial is None else initial.copy()
    written = {}
    for at in np.ndindex(updates.shape):
        place = (*at[:axis], np.broadcast_to(indices, updates.shape)[at], *at[axis + 1 :])
        written.setdefault(place, [] if initial is None else [initial[place]]).append(updates[at])
    for place, values in written.items():
        y[place] = combine[how](values)
    return y


def scatter_cases(how):
    kind = ScatterReduction[how]
    yield case("scatterreduce", normal(3, 6), integers(4, 3, 6), axis_size=5, reduction=kind,
               expected=lambda x, i: scattered(x, i, 1, 5, how))  # fmt: skip
    yield case("scatterreduce", integers(9, 6) - 4, integers(4, 6), axis_size=5, reduction=kind,
               expected=lambda x, i: scattered(x, i, 0, 5, how))  # fmt: skip
    yield case("scatterreduce", normal(2, 6, 3), integers(4, 6), normal(2, 4, 3), axis_size=4,
               axis=1, reduction=kind,
               expected=lambda x, i, start: scattered(x, i[:, None], 1, 4, how, start))  # fmt: skip
    yield case("groupedscatterreduce", normal(2, 3, 5), integers(3, 2, 5), axis_size=3, axis=2,
               group_size=2, reduction=kind,
               expected=lambda x, i: scattered(x, i[:, None], 2, 3, how))  # fmt: skip


def median(lines):
    index = np.argsort(lines, -1)[..., (lines.shape[-1] - 1) // 2]
    return np.take_along_axis(lines, index[..., None], -1)[..., 0], index.astype(np.int32)


def copied_runs(source, target, lengths, starts, places):
    y = target.copy()
    for count, start, place in zip(lengths, starts, places, strict=True):
        y[place : place + count] = source[start : start + count]
    return y


def gram_matrices(builder):
    callback = builder.createSubgraphBuilder()
    x = callback.addUntypedInputTensor()
    callback.addOutputTensor(callback.aiOnnx.matmul([x, callback.aiOnnx.transpose([x], [0, 2, 1])]))
    return callback


def packed_gram_matrices(x, starts, lengths, places, _):
    y = np.zeros((9, 3))
    for start, count, place in zip(starts, lengths, places, strict=True):
        y[place : place + count, :count] = x[start : start + count] @ x[start : start + count].T
    return y


def spline_basis(x, sizes, is_open, degree):
    pieces = [
        lambda t: [1 - t, t],
        lambda t: [(1 - t) ** 2 / 2, 0.5 + t - t * t, t * t / 2],
        lambda t: (
            np.array(
                [(1 - t) ** 3, 3 * t**3 - 6 * t * t + 4, 1 + 3 * t + 3 * t * t - 3 * t**3, t**3]
            )
            / 6
        ),
    ][degree - 1]
    places = (x * (sizes - degree * is_open)).T
    values, cells = [pieces(p % 1) for p in places], places.astype(np.int32)
    pairs = list(itertools.product(range(degree + 1), repeat=2))
    basis = [values[0][i] * values[1][j] for j, i in pairs]
    index = [(cells[0] + i) % sizes[0] + (cells[1] + j) % sizes[1] * sizes[0] for j, i in pairs]
    return np.stack(basis, 1), np.stack(index, 1)


HALVES = np.array([-2.5, -1.5, -0.5, 0.49, 0.5, 1.5, 2.5, 2.7])
BITS = integers(1 << 30, 5) - (1 << 29), integers(1 << 30, 5)
PROBABILITIES, LABELS = rng.dirichlet(np.ones(4), (2, 3)), np.int32([[0, 3, 1], [1, 2, 1]])
RUNS = unsigned(0, 3, 4, 6), unsigned(3, 1, 2, 2)

# fmt: off
CASES = [
    case("identityloss", normal(2, 3), expected=np.mean),
    case("identityloss", normal(2, 3), reduction=ReductionType.Sum, expected=np.sum),
    case("identityloss", normal(2, 3), reduction=ReductionType.NoReduction, expected=lambda x: x),
    case("l1loss", normal(2, 3), lambda_=0.25, expected=lambda x: np.abs(x).mean() / 4),
    case("nllloss", PROBABILITIES, LABELS, expected=lambda p, y: nll(np.log(p), y, "mean")),
    case("nllloss", PROBABILITIES, LABELS, ignoreIndex=1,
         expected=lambda p, y: nll(np.log(p), y, "mean", 1)),
    case("nllloss", PROBABILITIES, LABELS, ignoreIndex=1, reduction=ReductionType.NoReduction,
         expected=lambda p, y: nll(np.log(p), y, "none", 1)),
    case("nllloss", normal(2, 3, 4), LABELS, reduction=ReductionType.Sum,
         inputIsLogProbability=True, expected=lambda p, y: nll(p, y, "sum")),
    case("scale", normal(3), scale=-1.5, expected=lambda x: -1.5 * x),
    case("scale", np.int32([3, -5]), scale=1.5, expected=lambda x: np.int32([4, -7])),
    case("scaledadd", normal(3), normal(3), scale0=2, scale1=-3, expected=lambda x, y: 2*x - 3*y),
    case("scaledadd", normal(3), normal(3), normal(), normal(),
         expected=lambda x, y, a, b: a * x + b * y),
    case("log1p", normal(4) ** 2, expected=np.log1p),
    case("expm1", normal(4), expected=np.expm1),
    case("atan2", normal(30), normal(30), expected=np.arctan2),
    case("atan2", [0.0, 2, -2], [3.0, 0, 0], expected=np.arctan2),
    case("swish", normal(5), expected=lambda x: x * sigmoid(x)),
    case("gelu", normal(5),
         expected=lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))),
    case("geluerf", normal(5), expected=lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5))),
    case("round", HALVES, expected=lambda x: np.array([-3.0, -2, -1, 0, 1, 2, 3, 3])),
    case("nearbyint", HALVES, expected=lambda x: np.rint(HALVES)),
    case("bitwisenot", BITS[0], expected=np.invert),
    case("bitwiseand", *BITS, expected=np.bitwise_and),
    case("bitwiseor", *BITS, expected=np.bitwise_or),
    case("bitwisexor", *BITS, expected=np.bitwise_xor),
    case("bitwisexnor", *BITS, expected=lambda x, y: ~(x ^ y)),
    case("fmod", 4 * normal(9), normal(9), expected=np.fmod),
    case("remainder", 4 * normal(9), normal(9), expected=np.remainder),
    case("remainder", np.int32([7, -7, 7]), np.int32([3, 3, -3]), expected=np.remainder),
    case("incrementmod", unsigned(0, 1, 2), increment=2, modulus=3, expected=lambda x: (x + 2) % 3),
    case("incrementmod", normal(5), increment=0.5, modulus=2,
         expected=lambda x: np.fmod(x + 0.5, 2)),
    case("incrementmod", np.int32([-5, -4, 5]), increment=1, modulus=3,
         expected=lambda x: np.fmod(x + 1, 3)),
    case("nop", normal(3), expected=lambda x: x),
    case("slice", normal(4, 5), ends=[-1, 9], starts=[1, 2], axes=[1, 0],
         expected=lambda x: x[2:, 1:-1]),
    case("reshape", normal(2, 6), shape=[3, -1], expected=lambda x: x.reshape(3, 4)),
    case("reverse", normal(2, 3, 4), dimensions=[0, 2], expected=lambda x: x[::-1, :, ::-1]),
    case("subsample", normal(5, 7, 2), strides=[2, 3], expected=lambda x: x[::2, ::3]),
    case("depthtospace", normal(1, 8, 2, 3), blocksize=2, mode="CRD", expected=lambda x:
         x.reshape(1, 2, 2, 2, 2, 3).transpose(0, 1, 4, 2, 5, 3).reshape(1, 2, 4, 6)),
    case("groupnormalization", normal(2, 6, 3), normal(6), normal(6), num_groups=3,
         expected=lambda *x: group_norm(*x, 3)),
    case("groupnormalization", normal(3, 5), normal(5), normal(5), num_groups=1,
         expected=lambda *x: group_norm(*x, 1)),
    case("normalize_image", integers(256, 2, 2, 3, dtype=np.uint8), normal(3), normal(3),
         scale=1 / 64,
         expected=lambda x, a, b: np.pad((x / 64 - a) * b, [(0, 0), (0, 0), (0, 1)])),
    case("multiconv", normal(2, 3, 7), normal(2, 3, 3), normal(2), normal(1, 4, 4), normal(2, 2, 2),
         strides=[[2], [1]], dilations=[[1], [2]], inDilations=[[1], [2]], pads=[[1, 2], [0, 1]],
         outPads=[[0, 0], [1, 2]],
         expected=lambda x, w, b, u, v: (convolution(x, w, 2, 1, 1, (1, 2), (0, 0)) + b[:, None],
                                         convolution(u, v, 1, 2, 2, (0, 1), (1, 2)))),
    case("lstm", normal(4, 2, 3), normal(4, 8, 5), normal(4, 5), normal(2, 2, 5), expected=lstm),
    case("lstm", normal(4, 2, 3), normal(4, 8, 5), normal(4, 5), normal(2, 2, 5), np.int32([4, 2]),
         expected=lstm),
    case("lstm", normal(3, 2, 3), normal(4, 5, 2), outputFullSequence=0,
         expected=lambda x, w: lstm(x, w, np.zeros((4, 2)), full=False)),
    case("dynamicslice", normal(5, 3, 6), unsigned(4, 1), axes=[2, 0], sizes=[2, 3],
         expected=lambda x, _: x[1:4, :, 4:]),
    case("dynamicslice", normal(5, 3), unsigned(2), normal(3), axes=[0], sizes=[1],
         expected=lambda x, *_: x[2]),
    case("dynamicupdate", normal(5, 6), unsigned(1, 3), normal(2, 3), axes=[0, 1], sizes=[2, 3],
         expected=lambda x, _, y: edited(x, np.s_[1:3, 3:], y)),
    case("dynamicadd", normal(5, 3), unsigned(4), normal(3), axes=[0], sizes=[1],
         expected=lambda x, _, y: edited(x, 4, x[4] + y)),
    case("dynamiczero", normal(2, 6), unsigned(1), axes=[1], sizes=[3],
         expected=lambda x, _: edited(x, np.s_[:, 1:4], 0)),
    case("sequenceslice", normal(6, 2), normal(5, 2), unsigned(1, 2, 0), unsigned(0, 4, 6),
         unsigned(4, 1, 0), expected=copied_runs),
    case("sequenceslice", normal(6, 2), normal(5, 2), unsigned(2), unsigned(3), unsigned(1),
         zeroUnused=1, expected=lambda x, y, *runs: copied_runs(x, 0 * y, *runs)),
    case("packedDataBlock", normal(8, 2), *RUNS, RUNS[0] + 1, RUNS[1], maxSequenceLengths=[3],
         resultSize=9, callbackBatchSize=2, expected=packed_gram_matrices),
    *(each for how in ScatterReduction.__members__ for each in scatter_cases(how)),
    case("groupedgather", normal(2, 3, 4, 2), integers(4, 2, 5, 1), axis=2, group_size=2,
         expected=lambda x, i: np.stack([x[g].take(i[g], 1) for g in range(2)])),
    case("groupedgather", normal(4, 2), integers(4, 3), expected=lambda x, i: x[i]),
    case("reducemedian", normal(3, 4), axes=[1], keepdims=0, expected=median),
    case("reducemedian", normal(3, 2, 3), axes=[2, 0], keepdims=0,
         expected=lambda x: median(x.transpose(1, 0, 2).reshape(2, 9))),
    case("reducemedian", normal(2, 3), expected=lambda x: median(x.reshape(1, 1, 6))),
    case("sort", normal(5, 2), axis=0,
         expected=lambda x: (np.sort(x, 0), np.argsort(x, 0).astype(np.int32))),
    case("sort", np.int32([1, 2, 1, 2]), descending=1, stable=1,
         expected=lambda x: (np.int32([2, 2, 1, 1]), np.int32([1, 3, 0, 2]))),
    *(case("bucketize", np.arange(-1, 12) / 2, [0.0, 1, 1, 3, 5], right=right,
           expected=lambda x, edges, side=side: np.searchsorted(edges, x, side).astype(np.int32))
      for right, side in enumerate(["left", "right"])),
    *(case("splinebasis", rng.random((5, 2)), np.int32([5, 4]), np.uint8([1, 0]), degree=degree,
           expected=lambda *x, degree=degree: spline_basis(*x, degree)) for degree in (1, 2, 3)),
    case("splineweighting", normal(4, 2), normal(5, 2, 3), normal(4, 3), integers(5, 4, 3),
         expected=lambda x, w, basis, i: np.einsum("ei,es,esio->eo", x, basis, w[i])),
]
# fmt: on


def is_float(x):
    return x.dtype.kind == "f"


def method_of(case):
    return case.method


@pytest.mark.parametrize("case", CASES, ids=method_of)
def test_values(case):
    inputs = [x.astype(np.float32) if is_float(x) else x for x in case.inputs]
    builder, ids, outputs = case.build(inputs)
    anchors = run(session_for(builder, outputs), dict(zip(ids, inputs, strict=True)))
    for name, expected in zip(outputs, case.results(case.inputs), strict=True):
        assert builder.getTensorShape(name) == list(expected.shape)
        assert anchors[name].dtype == (np.float32 if is_float(expected) else expected.dtype)
        close(anchors[name], expected, 1e-5 if is_float(expected) else 0)


@pytest.mark.parametrize(
    "case", [each for each in CASES if is_float(each.results(each.inputs)[0])], ids=method_of
)
def test_gradients(case):
    rng = np.random.default_rng(1)
    builder, ids, outputs = case.build(case.inputs)
    probes = [rng.standard_normal(y.shape) * is_float(y) for y in case.results(case.inputs)]
    terms = [
        builder.aiOnnx.reducesum(
            [builder.aiOnnx.mul([y, builder.aiOnnx.constant(probe)])], keepdims=0
        )
        for y, probe in zip(outputs, probes, strict=True)
        if np.any(probe)
    ]
    variables = [i for i, x in enumerate(case.inputs) if is_float(x)]
    session = session_for(
        builder, [GRADIENT + ids[i] for i in variables], builder.aiOnnx.sum(terms)
    )
    gradients = run(session, dict(zip(ids, case.inputs, strict=True)))

    def loss(index, change):
        inputs = [x + change if i == index else x for i, x in enumerate(case.inputs)]
        return sum(np.sum(y * p) for y, p in zip(case.results(inputs), probes, strict=True))

    for i in variables:
        direction, h = rng.standard_normal(case.inputs[i].shape), 1e-6
        slope = (loss(i, h * direction) - loss(i, -h * direction)) / (2 * h)
        close(np.sum(gradients[GRADIENT + ids[i]] * direction), slope, 1e-6)


@pytest.mark.parametrize(
    "case", [each for each in CASES if is_float(each.results(each.inputs)[0])], ids=method_of
)
def test_in_f16_only_the_results_are_rounded(case):
    def results_in(dtype):
        inputs = [x.astype(np.float16).astype(dtype) if is_float(x) else x for x in case.inputs]
        builder, ids, outputs = case.build(inputs)
        anchors = run(session_for(builder, outputs), dict(zip(ids, inputs, strict=True)))
        return [anchors[name] for name in outputs]

    for narrow, exact in zip(results_in(np.float16), results_in(np.float32), strict=True):
        np.testing.assert_allclose(narrow, exact, rtol=1.01 * 2**-11, atol=1e-6)


def test_every_op_is_tested():
    built = [onnx.load_from_string(each.build(each.inputs)[0].getModelProto()) for each in CASES]
    with_a_case = {model.graph.node[-1].op_type for model in built}
    below = {"Abort", "CopyVarUpdate", "Detach", "Init", "PrintTensor", "ShapedDropout"}
    in_test_popart = {"Call", "Ctc", "CtcBeamSearchDecoder"}
    names = [op.name.rpartition(".") for op in taut.experimental.supported_ops()]
    ops = {op for domain, _, op in names if domain == "ai.graphcore"}
    assert with_a_case | below | in_test_popart == ops


def one_input(array):
    builder = popart.Builder()
    return builder, builder.addInputTensor(popart.TensorInfo(array), "x")


def test_atan2_on_its_edges():
    edges = np.float32([0, -0.0, 1, -1, np.inf, -np.inf])
    builder, x = one_input(edges)
    y = builder.addInputTensor("FLOAT", [6, 1])
    angle = builder.aiGraphcore.atan2([y, x])
    anchors = run(session_for(builder, [angle]), {x: edges, y: edges})
    close(anchors[angle], np.arctan2(edges[:, None], edges))


def test_atan2_has_no_gradient_at_the_origin():
    builder, x = one_input(np.zeros(4, np.float32))
    y = builder.addInputTensor("FLOAT", [4])
    loss = builder.aiOnnx.reducesum([builder.aiGraphcore.atan2([y, x])], keepdims=0)
    session = session_for(builder, [GRADIENT + y, GRADIENT + x], loss)
    anchors = run(session, {y: np.float32([0, -0.0, 0, 2]), x: np.float32([0, -0.0, 2, 0])})
    close(anchors[GRADIENT + y], [0, 0, 0.5, 0])
    close(anchors[GRADIENT + x], [0, 0, 0, -0.5])


def test_nll_keeps_the_gradient_of_a_probability_that_rounds_to_zero():
    logits = np.float32([[0, 300, 0]])
    builder, x = one_input(logits)
    label = builder.aiOnnx.constant(np.int32([0]))
    loss = builder.aiGraphcore.nllloss([builder.aiOnnx.softmax([x]), label])
    anchors = run(session_for(builder, [loss, GRADIENT + x], loss), {x: logits})
    close(anchors[loss], 300)
    close(anchors[GRADIENT + x], [[-1, 1, 0]])


def test_detach_blocks_the_gradient():
    values = np.float32([2, -3])
    builder, x = one_input(values)
    product = builder.aiOnnx.mul([x, builder.aiGraphcore.detach([x])])
    loss = builder.aiGraphcore.identityloss([product], ReductionType.Sum)
    anchors = run(session_for(builder, [loss, GRADIENT + x], loss), {x: values})
    close(anchors[loss], 13)
    close(anchors[GRADIENT + x], values)


def test_init_gives_zeros():
    builder = popart.Builder()
    zeros = builder.aiGraphcore.init([2, 3], popart.DataType.INT32, popart.InitType.Zero, "zeros")
    anchors = {zeros: np.ones((2, 3), np.int32)}
    session_for(builder, [zeros]).run(popart.PyStepIO({}, anchors))
    np.testing.assert_array_equal(anchors[zeros], np.zeros((2, 3), np.int32), strict=True)


def test_shaped_dropout_drops_whole_rows_in_training_only():
    ones = np.ones((2000, 3), np.float32)
    builder, x = one_input(ones)
    y = builder.aiGraphcore.shapeddropout([x], [2000, 1], 0.2)
    loss = builder.aiGraphcore.identityloss([y], ReductionType.Sum)
    anchors = run(session_for(builder, [y, GRADIENT + x], loss), {x: ones})
    is_kept = anchors[y][:, :1] != 0
    assert 0.76 < is_kept.mean() < 0.84
    close(anchors[y], is_kept * ones / 0.8)
    close(anchors[GRADIENT + x], anchors[y])
    close(run(session_for(builder, [y]), {x: ones})[y], ones)


def test_printtensor_prints_each_micro_batch_and_its_gradient(capfd):
    builder, x = one_input(np.float32([0, 0]))
    loss = builder.aiGraphcore.l1loss([builder.aiGraphcore.printtensor([x])], 3)
    builder.aiGraphcore.printtensor([loss], title="unused")
    session = session_for(builder, [GRADIENT + x], loss, accumulation=2)
    run(session, {x: np.float32([[1, -2.5], [3, 4]])})
    assert sorted(capfd.readouterr().err.splitlines()) == [
        "Gradient___x: f32[2] {1.5, -1.5}",
        "Gradient___x: f32[2] {1.5, 1.5}",
        "unused: f32[] {10.5}",
        "unused: f32[] {5.25}",
        "x: f32[2] {1, -2.5}",
        "x: f32[2] {3, 4}",
    ]


@pytest.mark.parametrize("accumulation", [1, 2])
def test_abort_stops_a_step_before_it_changes_a_weight(accumulation):
    builder, flag = one_input(np.int32(0))
    loss = builder.aiGraphcore.l1loss([builder.addInitializedInputTensor(np.float32([5]), "w")], 1)
    builder.aiGraphcore.abort([flag], "guard")
    session = session_for(builder, [], loss, accumulation=accumulation)
    run(session, {flag: np.int32([0, 0][:accumulation])})
    with pytest.raises(popart.popart_exception, match='stopped by Abort node "guard"'):
        run(session, {flag: np.int32([0, 7][-accumulation:])})
    close(weight(session, "w"), [5 - 0.1 * accumulation])


def test_abort_without_an_input_always_stops_and_is_never_dropped():
    builder, x = one_input(np.float32(0))
    builder.addOutputTensor(x)
    builder.aiGraphcore.abort()
    with pytest.raises(popart.popart_exception, match="stopped"):
        run(session_for(builder, [x]), {x: np.float32(0)})
    with pytest.raises(taut.UnsupportedError, match="only in the main graph of a session"):
        taut.Predictor(builder.getModelProto()).run({x: np.float32(0)})


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize("trains", [False, True])
def test_copyvarupdate_keeps_a_total_for_each_replica(dtype, trains):
    builder, x = one_input(dtype(0))
    total = builder.addInitializedInputTensor(dtype(100), "total")
    new = builder.aiGraphcore.copyvarupdate([total, builder.aiOnnx.add([total, x])])
    loss = builder.aiGraphcore.l1loss([builder.addInitializedInputTensor(np.float32([5]))], 1)
    session = session_for(
        builder, [new, total], loss if trains else None, batches=2, accumulation=3, replicas=2
    )
    steps = np.arange(12, dtype=dtype).reshape(6, 2)
    anchors = run(session, {x: steps})
    expected = 100 + steps.cumsum(0)
    close(anchors[new], expected.reshape(2, 3, 2))
    close(anchors[total], expected.reshape(2, 3, 2))
    close(weight(session, total), expected[-1, 0])


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (
            case("dynamicslice", normal(5), unsigned(4), axes=[0], sizes=[2], expected=None),
            '"input/1" holds the offset 4, which must be from 0 to 3',
        ),
        (
            case("sequenceslice", normal(4), normal(9), *unsigned([2], [3], [0]), expected=None),
            '"input/3" holds the offset plus length 5, which must be from 0 to 4',
        ),
        (
            case("nllloss", PROBABILITIES, LABELS + 1, expected=None),
            '"input/1" holds the label 4',
        ),
        (
            case("scatterreduce", normal(2), np.int32([0, 3]), axis_size=3, expected=None),
            '"input/1" holds the index 3',
        ),
    ],
)
def test_data_out_of_range_is_refused(bad, message):
    builder, ids, outputs = bad.build(bad.inputs)
    with pytest.raises(taut.InputError, match=message):
        run(session_for(builder, outputs), dict(zip(ids, bad.inputs, strict=True)))


@pytest.mark.parametrize(
    ("method", "inputs", "attributes", "message"),
    [
        ("subsample", [normal(4)], {"strides": [0]}, "must be positive"),
        ("dynamiczero", [normal(4), unsigned(0)], {"axes": [0], "sizes": [5]}, "does not fit"),
        ("shapeddropout", [normal(4, 1)], {"shape": [4, 3]}, "does not broadcast"),
        ("groupnormalization", [normal(1, 3), normal(3), normal(3)], {"num_groups": 2}, "groups"),
        ("lstm", [normal(2, 1, 3), normal(4, 3, 2)], {}, "the weights"),
        ("groupedgather", [normal(3, 4), integers(3, 2)], {"axis": 1, "group_size": 2}, "axis 0"),
    ],
)
def test_a_bad_node_is_refused_when_it_is_added(method, inputs, attributes, message):
    with pytest.raises(taut.ModelError, match=message):
        case(method, *inputs, expected=None, **attributes).build(inputs)
