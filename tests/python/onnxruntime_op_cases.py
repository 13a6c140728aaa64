"""Seeded cases for the ops of onnxruntime and of ai.onnx.ml."""

import math
from dataclasses import dataclass, field

import numpy as np

rng = np.random.default_rng(0)
IN_DEFAULT_DOMAIN = (
    "DequantizeLinear",
    "Erfc",
    "LayerNormalization",
    "SimplifiedLayerNormalization",
)


@dataclass
class Packed:
    """An initializer of 4-bit or 2-bit integers, with the ONNX type of this name."""

    values: np.ndarray
    kind: str
    is_raw: bool = True


@dataclass
class Case:
    op: str
    inputs: list
    attributes: dict
    # The outputs to compare, and the float inputs that act as constants.
    outputs: tuple = (0,)
    settings: tuple = ()
    tolerance: float = 1e-5
    # What onnxruntime's CPU lacks is compared with a formula.
    expected: list = field(default_factory=list)


def case(op, *inputs, outputs=(0,), settings=(), tolerance=1e-5, expected=(), **attributes):
    name = op if op in IN_DEFAULT_DOMAIN or "." in op else f"com.microsoft.{op}"
    return Case(name, list(inputs), attributes, outputs, settings, tolerance, list(expected))


def normal(*shape):
    return np.asarray(rng.standard_normal(shape), np.float32)


def scales(*shape):
    return np.asarray(rng.uniform(0.01, 0.05, shape), np.float32)


def integers(low, high, *shape, dtype=np.int32):
    return np.asarray(rng.integers(low, high, shape), dtype)


def octets(*shape):
    return integers(0, 256, *shape, dtype=np.uint8)


def sevens(*shape):
    """Without VNNI, onnxruntime saturates sums of products with larger weights."""
    return integers(-63, 64, *shape, dtype=np.int8)


def angles(positions, pairs):
    turns = rng.uniform(0, 6, (positions, pairs)).astype(np.float32)
    return np.cos(turns), np.sin(turns)


def group_query_attention():
    def one(lengths, steps, capacity=0, packed=False, more=(), outputs=(0,), **attributes):
        batch, total = len(lengths), max(*lengths, steps)
        q, k, v = (normal(batch, steps, 16 * heads) for heads in (4, 2, 2))
        new = [np.concatenate([q, k, v], 2), None, None] if packed else [q, k, v]
        past = [normal(batch, 2, capacity, 16) if capacity else None for _ in "kv"]
        tables = angles(12, 8) if attributes.get("do_rotary") else (None, None)
        counts = np.int32(lengths) - 1, np.asarray(total, np.int32)
        inputs = [*new, *past, *counts, *tables, *more]
        attributes |= {"num_heads": 4, "kv_num_heads": 2, "outputs": outputs, "settings": (7, 8)}
        return case("GroupQueryAttention", *inputs, **attributes)

    yield one([5, 5], 5, outputs=(0, 1, 2))
    yield one([5, 2, 4], 5, packed=True, do_rotary=1, scale=0.3)
    yield one([6, 6], 6, do_rotary=1, rotary_interleaved=1, local_window_size=3)
    yield one([5], 5, do_rotary=1, more=[np.int64([[3, 4, 5, 6, 7]])])
    yield one([5, 3], 5, softcap=1.5, more=[None, normal(2, 1, 5, 5)])
    yield one([4, 4], 4, more=[None, None, normal(4)])
    yield one([4], 4, smooth_softmax=1)
    yield one([7, 4], 1, capacity=6, do_rotary=1)
    yield one([7, 4], 1, capacity=9, local_window_size=3, packed=True)
    yield one([8], 3, capacity=5, do_rotary=1, outputs=(0, 1, 2))
    yield one([6, 6], 1, capacity=5, do_rotary=1, more=[np.int64([[9], [2]])], outputs=(0, 1, 2))


def attention():
    def qkv(keys=5):
        return normal(2, 3, 8), normal(2, keys, 8), normal(2, keys, 8)

    flags = np.int32([[1, 1, 0, 1, 0], [0, 1, 1, 1, 1]])
    op, heads = "MultiHeadAttention", {"num_heads": 2}
    yield case(op, *qkv(), normal(24), np.int32([5, 2]), **heads)
    yield case(op, *qkv(), None, flags, normal(1, 2, 3, 5), scale=0.7, **heads)
    yield case(op, *qkv(), None, integers(0, 2, 2, 3, 5), mask_filter_value=-2.0, **heads)
    yield case(op, normal(2, 3, 8), normal(2, 2, 5, 4), normal(2, 2, 5, 4), normal(24), **heads)
    past = normal(2, 2, 2, 4), normal(2, 2, 2, 4)
    yield case(op, *qkv(3), None, None, None, *past, unidirectional=1, outputs=(0, 1, 2), **heads)

    def layer(width=24):
        return normal(2, 5, 6), normal(6, width) / 2, normal(width)

    yield case("Attention", *layer(), flags, **heads)
    yield case("Attention", *layer(), np.int32([4, 5, 1, 2]), None, normal(2, 2, 5, 5), **heads)
    yield case("Attention", *layer(20), np.int32([3, 5]), qkv_hidden_sizes=[8, 8, 4], **heads)
    past = normal(2, 2, 2, 3, 4)
    yield case("Attention", *layer(), None, past, unidirectional=1, outputs=(0, 1), **heads)
    eight_bits = octets(2, 5, 6), sevens(6, 24), normal(24), scales() / 2, scales(24) / 2
    zeros = np.uint8(120), np.zeros(24, np.int8)
    yield case("QAttention", *eight_bits, flags, *zeros, settings=(3, 4), tolerance=1e-4, **heads)

    op, fixed = "RotaryEmbedding", {"settings": (2, 3)}
    ids = integers(0, 9, 2, 3, dtype=np.int64)
    yield case(op, normal(2, 3, 16), ids, *angles(9, 4), **fixed)
    yield case(op, normal(2, 2, 3, 8), np.int64([4]), *angles(9, 4), interleaved=1, **fixed)
    yield case(op, normal(2, 3, 16), ids, *angles(9, 2), rotary_embedding_dim=4, **heads, **fixed)


def fusions():
    def x():
        return normal(2, 3, 8)

    yield case("SimplifiedLayerNormalization", x(), normal(8), epsilon=0.1)
    yield case("LayerNormalization", x(), normal(8), normal(8))
    yield case("SkipLayerNormalization", x(), x(), normal(8), normal(8), normal(8), outputs=(0, 3))
    yield case("SkipLayerNormalization", x(), normal(3, 8), normal(8), epsilon=0.1)
    yield case("SkipSimplifiedLayerNormalization", x(), x(), normal(8), normal(8), outputs=(0, 3))
    ids, norm = integers(0, 7, 2, 3), (normal(8), normal(8))
    tables, mask = (normal(7, 8), normal(5, 8), normal(2, 8)), np.int32([[1, 1, 0], [1, 0, 0]])
    yield case("EmbedLayerNormalization", ids, ids % 2, *tables, *norm, mask, outputs=(0, 1, 2))
    yield case("EmbedLayerNormalization", ids, None, *tables[:2], None, *norm, None, ids[:1] % 5)
    tables = octets(7, 8), octets(5, 8), octets(2, 8), octets(8), octets(8)
    inputs = ids, ids % 2, *tables, mask, *scales(5), *octets(5)
    yield case("QEmbedLayerNormalization", *inputs, outputs=(0, 1), settings=range(18))
    yield case("Gelu", x())
    yield case("BiasGelu", x(), normal(8))
    yield case("FastGelu", x(), normal(8))
    yield case("QuickGelu", x())
    yield case("FusedMatMul", x(), normal(2, 5, 8), transB=1, alpha=0.3)
    yield case(
        "FusedMatMul", normal(8, 2, 3), normal(8, 2, 5), transBatchA=1, transBatchB=1, transA=1
    )
    yield case("FusedGemm", normal(3, 4), normal(5, 4), normal(5), transB=1, activation="Tanh")
    yield case(
        "FusedGemm", normal(3, 4), normal(4, 5), activation="LeakyRelu", activation_alpha=0.2
    )
    image, w, b = normal(1, 2, 5, 5), normal(3, 2, 3, 3), normal(3)
    yield case("FusedConv", image, w, b, normal(1, 3, 3, 3), activation="Relu")
    yield case(
        "FusedConv", image, w, activation="Clip", activation_params=[-1.0, 2.0], strides=[2, 1]
    )
    yield case("FusedConv", image, w, b, activation="HardSigmoid", activation_params=[0.1, 0.4])


def formulas():
    erf = np.vectorize(math.erf)
    x, skip, bias = normal(2, 3, 8), normal(2, 3, 8), normal(8)
    yield case("Erfc", x, expected=[1 - erf(x)])
    yield case("BiasAdd", x, bias, skip, expected=[x + bias + skip])
    left, right = np.split(x + bias, 2, -1)
    yield case("BiasSplitGelu", x, bias, expected=[left * right * (1 + erf(right / 2**0.5)) / 2])

    image, w, gamma = normal(2, 3, 4, 8), normal(5, 2, 2, 8), normal(8)
    windows = np.lib.stride_tricks.sliding_window_view(image, (2, 2), (1, 2))
    yield case("NhwcConv", image, w, expected=[np.einsum("bhwcij,mijc->bhwm", windows, w)])
    groups = image.reshape(2, 12, 2, 4)
    unit = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(
        groups.var((1, 3), keepdims=True) + 1e-5
    )
    y = unit.reshape(image.shape) * gamma + bias
    yield case(
        "GroupNorm", image, gamma, bias, groups=2, activation=1, expected=[y / (1 + np.exp(-y))]
    )


def experts():
    def inputs(width):
        return normal(5, 4), normal(5, 3), normal(3, width, 4), normal(3, width), normal(3, 4, 6)

    gated = {"activation_type": "swiglu", "swiglu_fusion": 1}
    yield case("MoE", *inputs(12), normal(3, 4), k=2, normalize_routing_weights=1, **gated)
    yield case(
        "MoE", *inputs(12), swiglu_limit=1.5, activation_alpha=1.7, activation_beta=1.0, **gated
    )
    for kind in ("relu", "gelu", "silu"):
        yield case("MoE", *inputs(6), k=2, activation_type=kind)


def packed_weights():
    for bits in (2, 4, 8):
        weight = octets(5, 3, 2 * bits), scales(5, 3)
        sizes = {"K": 40, "N": 5, "bits": bits, "block_size": 16, "settings": (2, 3)}
        zeros = octets(5, -(-3 * bits // 8))
        yield case("MatMulNBits", normal(2, 3, 40), *weight, tolerance=1e-4, **sizes)
        yield case(
            "MatMulNBits", normal(3, 40), *weight, zeros, None, normal(5), tolerance=1e-4, **sizes
        )
    weight, sizes = (octets(5, 3, 8), scales(15)), sizes | {"bits": 4, "K": 48}
    yield case("MatMulNBits", normal(3, 48), *weight, 8 + normal(5, 3), **sizes)
    yield case("MatMulNBits", normal(3, 48), *weight, None, integers(0, 3, 48), **sizes)
    for kind in (0, 1):
        sizes = {"K": 9, "N": 5, "block_size": 16, "quant_type": kind, "settings": (2,)}
        yield case("MatMulBnb4", normal(2, 9), octets(23), 20 * scales(3), **sizes)

    op, ids = "GatherBlockQuantized", np.int64([[0, 4, -1], [2, 2, 1]])
    yield case(op, octets(6, 24), ids, scales(6, 3), block_size=16, settings=(2,))
    yield case(op, octets(6, 24), ids, scales(6, 3), octets(6, 2), block_size=16, settings=(2,))
    yield case(op, octets(6, 32), ids, scales(6, 2), bits=8, block_size=16, settings=(2,))
    for kind, low, width in (("INT4", -8, 20), ("UINT4", 0, 21)):
        table = Packed(integers(low, low + 16, 20, width), kind)
        zeros = Packed(integers(low, low + 16, 20, 2), kind, is_raw=False)
        yield case(op, table, ids, scales(20, 2), zeros, block_size=16, settings=(2,))
        yield case(
            op, table, 4 * ids, scales(2, width), block_size=16, quantize_axis=0, settings=(2,)
        )
        yield case(op, table, ids, scales(20, 2), block_size=16, gather_axis=1, settings=(2,))
        yield case("DequantizeLinear", table, scales(20, 2), zeros, block_size=16, settings=(1,))
        yield case("DequantizeLinear", table, scales(5, width), axis=0, block_size=4, settings=(1,))
        yield case("DequantizeLinear", table, scales(width), settings=(1,))


def eight_bits():
    def quantised(*shape):
        return octets(*shape), scales(), np.uint8(rng.integers(100, 150))

    def rounded(op, *inputs, **attributes):
        """The two may round a half in different ways, and so differ by one step."""
        return case(op, *inputs, settings=range(len(inputs)), tolerance=1, **attributes)

    result = np.float32(0.04), np.uint8(128)
    a, b = quantised(3, 7), (sevens(7, 5), scales(5), integers(-3, 4, 5, dtype=np.int8))
    yield case(
        "MatMulIntegerToFloat", a[0], b[0], a[1], b[1], a[2], b[2], normal(5), settings=(2, 3)
    )
    yield case("DynamicQuantizeMatMul", normal(2, 3, 7), *b, normal(5), settings=(0, 2))
    yield case("QGemm", *a, *b, integers(-99, 99, 5), alpha=0.5, settings=(1, 4))
    yield rounded("QGemm", *a, sevens(5, 7), *b[1:], None, *result, transB=1)
    yield rounded("QLinearAdd", *a, *quantised(7), *result)
    yield rounded("QLinearMul", *a, *quantised(3, 7), *result)
    yield rounded("QLinearSigmoid", *a, np.float32(1 / 256), np.uint8(0))
    yield rounded("QLinearSoftmax", *a, np.float32(1 / 256), np.uint8(0), axis=-1, opset=13)
    yield rounded("QLinearLeakyRelu", *a, *result, alpha=0.3)
    yield rounded("QLinearConcat", *result, *a, *quantised(3, 2), axis=1)
    yield rounded("QLinearWhere", normal(3, 7) > 0, *a, *quantised(3, 7), *result)
    image = quantised(1, 4, 5, 3)
    yield rounded("QLinearAveragePool", *image, *result, kernel_shape=[2, 2], channels_last=1)
    yield rounded("QLinearGlobalAveragePool", *image, *result)
    yield rounded("com.microsoft.QuantizeLinear", normal(3, 7), *result)
    yield case("com.microsoft.DequantizeLinear", *a, settings=(1,))

    # onnxruntime rounds the inputs and the states to 8 bits, which Taut does not.
    weights = sevens(2, 3, 16), sevens(2, 4, 16), normal(2, 32), None, None, None, None
    ranges = scales(2, 16) / 4, np.zeros((2, 16), np.int8), scales(2) / 4, np.zeros(2, np.int8)
    both = {
        "hidden_size": 4,
        "direction": "bidirectional",
        "outputs": (0, 1, 2),
        "settings": (8, 10),
    }
    yield case("DynamicQuantizeLSTM", normal(3, 2, 3), *weights, *ranges, tolerance=2**-7, **both)


def classical_models():
    def ml(op, *inputs, **attributes):
        """They compute in f32 whatever they get, which finite differences cannot follow."""
        return case(f"ai.onnx.ml.{op}", *inputs, settings=(0,), **attributes)

    def numbers(count):
        return normal(count).tolist()

    yield ml("Scaler", normal(4, 3), offset=numbers(3), scale=numbers(3))
    yield ml("Scaler", integers(0, 9, 4, 3), offset=[1.0], scale=[0.5])
    for norm in ("MAX", "L1", "L2"):
        yield ml("Normalizer", np.vstack([normal(3, 3), np.zeros((1, 3), np.float32)]), norm=norm)
    yield ml(
        "LinearRegressor", normal(4, 3), coefficients=numbers(6), intercepts=numbers(2), targets=2
    )
    for transform in ("NONE", "LOGISTIC", "SOFTMAX"):
        model = {
            "coefficients": numbers(9),
            "intercepts": numbers(3),
            "classlabels_ints": [7, 2, 5],
        }
        yield ml(
            "LinearClassifier", normal(4, 3), post_transform=transform, outputs=(0, 1), **model
        )
    yield ml("ArrayFeatureExtractor", normal(4, 3), np.int64([2, 0]))
    yield ml("ArrayFeatureExtractor", np.int64([7, 2, 5]), np.int64([[2], [0]]))


FAMILIES = [
    group_query_attention,
    attention,
    fusions,
    formulas,
    experts,
    packed_weights,
    eight_bits,
    classical_models,
]
CASES = [each for family in FAMILIES for each in family()]
