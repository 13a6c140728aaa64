"""Single ONNX nodes with seeded inputs and attributes: at least one for every supported op."""

import numpy as np

import onnx_index_cases
import onnx_layer_cases
from op_case import case, flags, integers, normal, pick, positive, rng, some_axes, some_shape


def unary():
    for since, ops in {
        7: "Abs Ceil Cos Elu Exp Floor HardSigmoid Identity LeakyRelu Neg Relu Selu Sigmoid Sin",
        8: "Softplus Softsign Tanh",
        9: "Cosh Erf Shrink Sign Sinh",
        11: "Round ThresholdedRelu",
        20: "Gelu HardSwish Mish",
    }.items():
        for op in ops.split():
            yield case(op, since, 3 * normal(3, 11))
            yield case(op, 22, 3 * normal(3, 11))
    for op in ("Log", "Reciprocal", "Sqrt"):
        yield case(op, 13, positive(2, 19))
    yield case("Tan", 7, normal(17) / 3)
    for op in ("Acos", "Asin", "Atanh"):
        yield case(op, 9, positive(19) - 1.2)
    for op in ("Acosh", "Asinh", "Atan"):
        yield case(op, 22, positive(19) + 1)
    yield case("BitwiseNot", 18, integers(0, 256, 9, dtype=np.uint8))
    yield case("BitCast", 26, normal(2, 3), to=6, by_reference=True)
    yield case("Expm1", 29, normal(17), by_reference=True)
    yield case("Log1p", 29, positive(17), by_reference=True)
    for op in ("Celu", "Elu", "HardSigmoid", "LeakyRelu", "Selu", "ThresholdedRelu"):
        yield case(op, 16, 3 * normal(33), alpha=0.7)
    yield case("Gelu", 20, 3 * normal(33), approximate="tanh")
    yield case("HardSigmoid", 16, 3 * normal(33), beta=0.1)
    yield case("Selu", 16, normal(33), gamma=2.0)
    yield case("Shrink", 9, normal(33), bias=0.2, lambd=0.7)
    yield case("Swish", 24, normal(33), alpha=1.5, by_reference=True)
    yield case("SwiGLU", 28, normal(3, 5), normal(3, 5), alpha=1.5, by_reference=True)
    yield case("GeGLU", 29, normal(3, 5), normal(3, 5), approximate="tanh", by_reference=True)
    yield case("PRelu", 16, normal(2, 3, 4, 5), normal(3, 1, 1))
    for op in ("Abs", "Neg", "Relu", "Sign"):
        yield case(op, 14, integers(-5, 5, 9, dtype=np.int32))
    yield case("Round", 11, np.float32([-2.5, -0.5, 0.5, 1.5, 2.5]))
    special = np.float32([1, np.nan, np.inf, -np.inf])
    yield case("IsNaN", 13, special)
    yield case("IsInf", 10, special)
    yield case("IsInf", 20, special, detect_negative=0)
    yield case("IsInf", 20, special, detect_positive=0)
    yield case("Not", 7, flags(3, 4))


def binary():
    for op in ("Add", "Sub", "Mul", "Div"):
        yield case(op, 7, normal(3, 1, 5), positive(4, 1))
        yield case(op, 14, normal(), positive(2, 3))
        yield case(op, 14, integers(-20, 20, 3, 4), integers(1, 5, 4))
    for op in ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"):
        for dtype in (np.float32, np.int64):
            yield case(op, 16, integers(0, 3, 4, 5, dtype=dtype), integers(0, 3, 5, dtype=dtype))
    for op in ("And", "Or", "Xor"):
        yield case(op, 7, flags(4, 1), flags(5))
    for op in ("Max", "Mean", "Min", "Sum"):
        yield case(op, 8, normal(2, 3))
        yield case(op, 13, normal(2, 3), normal(3), normal(4, 1, 1))
    for fmod in (0, 1):
        yield case("Mod", 13, integers(-9, 9, 9, 1), [-4, -1, 2, 3], fmod=fmod)
        yield case("Mod", 28, 5 * normal(9, 1), np.float32([-2, 1.5]), fmod=fmod, by_reference=True)
    yield case("Pow", 7, positive(3, 4), normal(4))
    yield case("Pow", 15, normal(3, 4), integers(0, 4, 4))
    yield case("Pow", 15, [1, 4, 9], np.float32([2, 0.5, 1.25]))
    yield case("Pow", 15, integers(-3, 4, 6, dtype=np.int32), integers(0, 4, 6))
    yield case("Where", 9, flags(3, 1), normal(4), normal(2, 1, 1))
    yield case("Where", 16, flags(3), [1, 2, 3], 7)


def bitwise():
    for dtype in (np.int8, np.uint16, np.int32, np.uint64):
        a, b = (integers(-99, 99, *shape, dtype=dtype) for shape in ([3, 1], [4]))
        for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor"):
            yield case(op, 18, a, b, by_reference=True)
        for direction in ("LEFT", "RIGHT"):
            yield case(
                "BitShift",
                28,
                a,
                integers(-2, 70, 9, dtype=dtype),
                direction=direction,
                by_reference=True,
            )


def clips_and_casts():
    low, high = np.float32(-0.5), np.float32(0.7)
    yield case("Clip", 7, normal(21), min=-0.5, max=0.7)
    yield case("Clip", 10, normal(21), max=0.7)
    for bounds in [(), (low,), (None, high), (low, high), (high, low)]:
        yield case("Clip", 13, normal(21), *bounds)
    yield case("Clip", 13, integers(-5, 5, 21), -2, 3)
    for code in (3, 6, 7, 9, 10, 11):
        yield case("Cast", pick(9, 21), 9 * normal(13), to=code)
    yield case("Cast", 19, flags(5), to=1, saturate=1)
    yield case("CastLike", 15, integers(-5, 5, 7), normal(1))
    yield case("Dropout", 7, normal(3, 4), ratio=0.3)
    yield case("Dropout", 13, normal(3, 4), np.float32(0.3), False, outputs=2, seed=1)


def products():
    for a, b in [
        ((3, 4), (4, 5)),
        ((4,), (4,)),
        ((2, 3, 4), (4,)),
        ((4,), (2, 4, 5)),
        ((2, 3, 4), (4, 5)),
        ((2, 1, 3, 4), (5, 4, 2)),
    ]:
        yield case("MatMul", 13, normal(*a), normal(*b))
    yield case("MatMul", 13, integers(-5, 5, 3, 4), integers(-5, 5, 4, 2))
    for opset, bias in [(7, (3, 5)), (9, (5,)), (11, (3, 1)), (13, ())]:
        flip_a, flip_b = opset in (7, 9), opset in (7, 11)
        a, b = normal(4, 3) if flip_a else normal(3, 4), normal(5, 4) if flip_b else normal(4, 5)
        yield case(
            "Gemm", opset, a, b, normal(*bias), alpha=0.5, beta=2.0, transA=flip_a, transB=flip_b
        )
    yield case("Gemm", 13, normal(3, 4), normal(4, 5))
    yield case("Gemm", 29, normal(2, 4, 3), normal(4, 5), normal(5), transA=1, by_reference=True)


def constants():
    yield case("Constant", 9, value=normal(2, 3))
    yield case("Constant", 13, value_int=-3)
    yield case("Constant", 13, value_ints=[1, -2])
    yield case("Constant", 13, value_float=0.5)
    yield case("Constant", 13, value_floats=[0.5, 2.0])
    yield case("ConstantOfShape", 9, [2, 3])
    yield case("ConstantOfShape", 20, [2, 0], value=np.int32([7]))
    yield case("ConstantOfShape", 20, [3], value=np.int64([2**62 + 1]))
    for bounds in [(3, 10, 3), (10, 4, -2), (5, 2, 1)]:
        yield case("Range", 11, *bounds)
    yield case("Range", 11, *np.float32([0.5, 2, 0.25]))
    yield case("Shape", 7, normal(2, 3, 4))
    for start, end in [(1, -1), (-9, 9), (2, 1)]:
        yield case("Shape", 15, normal(2, 3, 4), start=start, end=end)
    yield case("Size", 13, normal(2, 3))


def rearrangements():
    for target in ([4, -1], [0, -1, 2], [24], [2, 0, 0, 1]):
        yield case("Reshape", pick(7, 21), normal(2, 3, 4), target)
    yield case("Reshape", 14, normal(0, 3), [3, 0], allowzero=1)
    for axis in (-3, -1, 0, 1, 3):
        yield case("Flatten", 13, normal(2, 3, 4), axis=axis)
    yield case("Squeeze", 11, normal(1, 3, 1, 1), axes=[-1, 0])
    yield case("Squeeze", 13, normal(1, 3, 1, 1), [2])
    yield case("Squeeze", 13, normal(1, 3, 1, 1))
    yield case("Unsqueeze", 11, normal(2, 3), axes=[-1, 0])
    yield case("Unsqueeze", 13, normal(2, 3), some_axes(5, 3))
    yield case("Transpose", 7, normal(2, 3, 4))
    yield case("Transpose", 21, normal(2, 3, 4, 5), perm=rng.permutation(4).tolist())
    yield case("Expand", 8, normal(3, 1), [2, 1, 4])
    yield case("Expand", 13, normal(2, 3, 1), [4])
    yield case("Tile", 13, normal(2, 3, 2), [2, 1, 3])
    yield case("Tile", 13, normal(2, 3), [0, 2])
    for mode in ("DCR", "CRD"):
        yield case("DepthToSpace", 13, normal(2, 8, 2, 3), blocksize=2, mode=mode)
    yield case("SpaceToDepth", 13, normal(2, 3, 4, 6), blocksize=2)
    yield case("SpaceToDepth", 28, normal(2, 3, 4, 6), blocksize=2, mode="CRD", by_reference=True)


def parts():
    yield case("Concat", 7, normal(2, 3), normal(1, 3), axis=0)
    yield case("Concat", 13, normal(2, 3), normal(2, 0), normal(2, 1), axis=-1)
    yield case("Split", 7, normal(6, 2), outputs=3)
    yield case("Split", 11, normal(2, 5), outputs=2, axis=-1, split=[1, 4])
    yield case("Split", 13, normal(2, 5), [2, 0, 3], outputs=3, axis=1)
    yield case("Split", 18, normal(7, 2), outputs=3, num_outputs=3)
    yield case("Slice", 9, normal(4, 5), starts=[1, -3], ends=[100, -1])
    yield case("Slice", 9, normal(4, 5), starts=[1], ends=[3], axes=[1])
    yield case("Slice", 13, normal(4, 5), [-1], [-(2**63)], [1], [-1])
    yield case("Slice", 13, normal(4, 5), [1, 0], [2**63 - 1, 5], None, [2**40, 2])
    for _ in range(12):
        starts, ends = integers(-7, 3, 2), integers(-2, 8, 2)
        steps = [pick(1, 2, 3), pick(1, -1, -2)]
        if steps[1] < 0:
            starts[1], ends[1] = ends[1], starts[1]
        yield case("Slice", 13, normal(4, 5, 6), starts, ends, some_axes(3, 2), steps)
    for axis in (0, 1, -1):
        yield case("Gather", pick(11, 13), normal(3, 4, 5), integers(-3, 3, 2, 4), axis=axis)
        yield case("GatherElements", 13, normal(3, 4, 5), integers(-3, 3, 3, 2, 4), axis=axis)
    yield case("Gather", 13, [5, 6, 7], np.int32(-1))
    for upper in (0, 1):
        yield case("Trilu", 14, normal(2, 3, 5), upper=upper)
        yield case("Trilu", 14, normal(4, 3), -1, upper=upper)
        yield case("Trilu", 14, flags(3, 4), 2, upper=upper)


def pads():
    yield case("Pad", 7, normal(2, 3), pads=[1, 0, 2, 1], value=1.5)
    yield case("Pad", 13, normal(2, 3), [1, 0, 2, 1])
    yield case("Pad", 18, normal(2, 3, 4), [1, -1, 0, 2], normal(), [-1, 0])
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield case("Pad", 19, normal(3, 4, 5), integers(0, 3, 6), mode=mode)
    yield case("Pad", 19, normal(3, 2), [7, 0, 1, 5], mode="wrap", by_reference=True)
    yield case("Pad", 19, normal(3), [-4, 3], normal(), by_reference=True)
    yield case("Pad", 19, normal(4, 5), [-1, 2, 1, -1], mode="edge")


def reductions():
    kinds = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
    for kind in kinds:
        op, draw = f"Reduce{kind}", positive if kind == "LogSum" else normal
        yield case(op, 7, draw(2, 3, 4))
        yield case(op, 11, draw(*some_shape(4)), axes=some_axes(4, 2), keepdims=0)
        yield case(op, 18, draw(*some_shape(4)), some_axes(4, pick(1, 2, 3)), keepdims=pick(0, 1))
        yield case(op, 18, draw(2, 3), noop_with_empty_axes=1)
        yield case(op, 18, integers(1, 5, 3, 4, dtype=np.int32), [1])
    yield case("ReduceSum", 13, normal(2, 3), [1])
    yield case("ReduceMean", 13, normal(2, 3), axes=[1])
    yield case("ReduceSum", 13, normal(2, 0), [1])
    yield case("ReduceMax", 20, flags(4, 2), [1], by_reference=True)
    for op in ("ArgMax", "ArgMin"):
        yield case(op, 7, normal(3, 4))
        for last in (0, 1):
            ties = integers(0, 3, 5, 6, dtype=pick(np.float32, np.int32, np.uint8))
            yield case(op, 13, ties, axis=-1, keepdims=0, select_last_index=last)
    for op in ("Hardmax", "LogSoftmax", "Softmax"):
        for opset in (11, 13):
            yield case(op, opset, normal(2, 3, 4))
            yield case(op, opset, normal(2, 3, 4), axis=pick(0, -2))


def losses():
    for op in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"):
        for how in ("mean", "sum", "none"):
            yield case(op, 13, normal(6, 5), integers(0, 5, 6), reduction=how)
            labels = integers(-1, 4, 3, 2, 5)
            scores, weights = normal(3, 4, 2, 5), positive(4)
            yield case(op, 13, scores, labels, weights, reduction=how, ignore_index=-1)
    yield case("SoftmaxCrossEntropyLoss", 13, normal(3, 4, 2), integers(0, 4, 3, 2), outputs=2)


def some_window(rank, *, dilated=True, auto_pad=True):
    """Attributes for a window that fits in 7 cells."""
    kernel = integers(1, 4, rank)
    window = {"kernel_shape": kernel.tolist(), "strides": integers(1, 4, rank).tolist()}
    if auto_pad and pick(True, False, False):
        # onnxruntime cannot dilate such a window, and misplaces it if it skips cells.
        window["strides"] = np.minimum(window["strides"], kernel).tolist()
        return {**window, "auto_pad": pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    if dilated:
        window["dilations"] = integers(1, 3, rank).tolist()
    return {**window, "pads": rng.integers(0, np.tile(kernel, 2)).tolist()}


def some_image(channels, rank):
    return normal(2, channels, *integers(7, 10, rank))


def convolutions():
    for rank in (1, 2, 3) * 5:
        window, group = some_window(rank), pick(1, 2, 4)
        weight = normal(4, 4 // group, *window["kernel_shape"])
        bias = pick(None, normal(4))
        yield case("Conv", pick(7, 22), some_image(4, rank), weight, bias, group=group, **window)
    yield case("Conv", 11, some_image(2, 2), normal(3, 2, 3, 2))
    for rank in (1, 2, 3) * 5:
        window, group = some_window(rank), pick(1, 2)
        if "pads" in window:
            window["output_padding"] = rng.integers(0, window["strides"]).tolist()
        x, weight = some_image(4, rank), normal(4, 3, *window["kernel_shape"])
        bias = pick(None, normal(3 * group))
        yield case("ConvTranspose", pick(11, 22), x, weight, bias, group=group, **window)
    for size in ([10, 8], [8, 6]):
        x, weight = normal(1, 2, 3, 3), normal(2, 2, 3, 3)
        yield case("ConvTranspose", 11, x, weight, strides=[3, 2], output_shape=size)


def pools():
    for rank in (1, 2, 3) * 4:
        x, ceil_mode = some_image(3, rank), pick(0, 1)
        yield case("MaxPool", 22, x, ceil_mode=ceil_mode, **some_window(rank))
        for counts_pads in (0, 1):
            window = some_window(rank)
            yield case(
                "AveragePool", 22, x, ceil_mode=ceil_mode, count_include_pad=counts_pads, **window
            )
    for op in ("AveragePool", "LpPool", "MaxPool"):
        yield case(op, 7, some_image(3, 2), **some_window(2, dilated=False))
    for p in (1, 2, 3):
        yield case("LpPool", 22, some_image(3, 2), p=p, ceil_mode=p % 2, **some_window(2))
        yield case("GlobalLpPool", 7, normal(2, 3, 4, 5), p=p)
    for op in ("GlobalAveragePool", "GlobalMaxPool"):
        for rank in (1, 2, 3):
            yield case(op, 22, some_image(3, rank))


def norms():
    for opset, shape in [(7, (2, 3, 4, 5)), (9, (4, 3)), (15, (2, 3, 4))]:
        state = normal(3), normal(3), normal(3), positive(3)
        yield case("BatchNormalization", opset, normal(*shape), *state, epsilon=0.01)
    x = normal(2, 3, 4)
    yield case("LayerNormalization", 17, x, normal(4))
    yield case("LayerNormalization", 17, x, normal(4), normal(4), epsilon=0.1, outputs=3)
    yield case("LayerNormalization", 17, x, normal(3, 4), normal(3, 4), axis=-2)
    yield case("LayerNormalization", 17, x, normal(3, 1), normal(4), axis=1, by_reference=True)
    yield case("LayerNormalization", 17, x, normal(2, 1, 4), normal(4), by_reference=True)
    yield case("RMSNormalization", 23, x, normal(4))
    yield case("RMSNormalization", 23, x, normal(3, 4), axis=1, epsilon=0.1)
    image = normal(2, 6, 3, 5)
    yield case("InstanceNormalization", 7, x, normal(3), normal(3))
    yield case("InstanceNormalization", 22, image, normal(6), normal(6), epsilon=0.1)
    yield case("GroupNormalization", 18, image, normal(2), normal(2), num_groups=2)
    yield case("GroupNormalization", 21, image, normal(6), normal(6), num_groups=3, epsilon=0.1)
    yield case("LpNormalization", 7, x)
    yield case("LpNormalization", 22, x, axis=1, p=1)
    yield case("MeanVarianceNormalization", 13, image)
    yield case("MeanVarianceNormalization", 13, image, axes=[1, 3])
    yield case("LRN", 13, image, size=3, alpha=0.5, beta=0.6, bias=2.0)


FAMILIES = (
    unary,
    binary,
    bitwise,
    clips_and_casts,
    products,
    constants,
    rearrangements,
    parts,
    pads,
    reductions,
    losses,
    convolutions,
    pools,
    norms,
    *onnx_index_cases.FAMILIES,
    *onnx_layer_cases.FAMILIES,
)
CASES = [each for family in FAMILIES for each in family()]
