"""Cases for the ops that gather, scatter, select, accumulate and contract."""

import numpy as np

from op_case import case, flags, integers, normal, pick, positive, rng, some_axes, some_shape


def any_index(size, *shape):
    """Repeated and negative ones are likely."""
    return integers(-size, size, *shape)


def tuples_into(sizes, *shape):
    return np.stack([any_index(size, *shape) for size in sizes], axis=-1)


def gathers():
    for _ in range(8):
        shape, batch = some_shape(4), pick(0, 1, 2)
        tuples = tuples_into(
            shape[batch : batch + pick(1, 2)], *shape[:batch], *some_shape(pick(0, 1, 2))
        )
        yield case("GatherND", 13, normal(*shape), tuples, batch_dims=batch)
    for batch in (0, 1):
        x = normal(4, 4, 2)
        yield case("ReverseSequence", 10, x, [4, 1, 3, 2], batch_axis=batch, time_axis=1 - batch)
    for axis in (-1, 0, 1):
        yield case("OneHot", 11, integers(-6, 6, 2, 3), np.int64(4), normal(2), axis=axis)
    yield case("OneHot", 9, np.float32([0, 2.5, 7]), np.float32(4), normal(2))
    yield case("EyeLike", 9, normal(3, 5), k=-1)
    yield case("EyeLike", 22, integers(0, 2, 4, 3), k=1, dtype=1)
    yield case("CenterCropPad", 18, normal(5, 4, 7), [8, 4], axes=[-2, 2])


def scatters():
    for reduction in ("none", "add", "mul", "max", "min", "mean"):
        how = {"reduction": reduction, "by_reference": reduction == "mean"}
        opset = 29 if reduction == "mean" else 18
        for _ in range(3):
            shape = some_shape(3)
            (axis,), covered = some_axes(3, 1), [integers(1, size + 1).item() for size in shape]
            covered[axis] = 4
            x, indices = normal(*shape), any_index(shape[axis], *covered)
            yield case("ScatterElements", opset, x, indices, normal(*covered), axis=axis, **how)
            depth = pick(1, 2, 3)
            tuples, updates = tuples_into(shape[:depth], 2, 3), normal(2, 3, *shape[depth:])
            yield case("ScatterND", opset, x, tuples, updates, **how | {"by_reference": True})
        whole = (
            integers(-9, 9, 3, dtype=np.int32),
            any_index(3, 7),
            integers(-9, 9, 7, dtype=np.int32),
        )
        yield case("ScatterElements", opset, *whole, **how)
    zeros = np.float32([0, 2, 3]), [0, 1, 1, 2, 2], np.float32([5, 0, 4, 0, 0])
    yield case("ScatterElements", 18, *zeros, reduction="mul")
    yield case(
        "ScatterElements",
        18,
        normal(2, 3),
        any_index(3, 2, 5),
        normal(2, 5),
        axis=1,
        reduction="add",
    )
    yield case("Scatter", 9, normal(3, 3), [[1, 0, 2], [0, 2, 1]], normal(2, 3))
    for mode, starts in (("linear", [3, 0]), ("circular", [4, 7])):
        cache, update = normal(2, 3, 5, 2), normal(2, 3, 2, 2)
        yield case("TensorScatter", 24, cache, update, starts, mode=mode, by_reference=True)


def selections():
    for _ in range(6):
        shape, (axis,) = some_shape(3), some_axes(3, 1)
        k = integers(0, shape[axis] + 1, 1)
        yield case("TopK", 11, normal(*shape), k, axis=axis, largest=pick(0, 1), outputs=2)
    for largest in (0, 1):
        yield case("TopK", 11, integers(0, 3, 2, 20), [9], largest=largest, outputs=2)
    yield case("TopK", 9, normal(3, 7), k=2, outputs=2)
    for rank in (1, 2, 3):
        yield case("NonZero", 13, flags(*some_shape(rank)))
    yield case("NonZero", 13, np.zeros((2, 3), np.int32))
    yield case("Compress", 11, normal(3, 4), flags(10))
    yield case("Compress", 11, normal(3, 6, 2), flags(5), axis=-2)
    for is_sorted in (0, 1):
        yield case("Unique", 11, integers(-3, 3, 4, 5), sorted=is_sorted, outputs=4)
        yield case("Unique", 11, integers(0, 2, 2, 9), sorted=is_sorted, axis=1, outputs=4)
        for limits in ([[5], np.float32([0.3])], [[99], np.float32([0.1]), np.float32([0.2])]):
            boxes, scores = positive(2, 30, 4), normal(2, 3, 30)
            yield case("NonMaxSuppression", 11, boxes, scores, *limits, center_point_box=is_sorted)


def accumulations():
    for exclusive, reverse in np.ndindex(2, 2):
        x, (axis,) = normal(*some_shape(3)), some_axes(3, 1)
        how = {"exclusive": exclusive, "reverse": reverse}
        yield case("CumSum", 14, x, axis, **how)
        yield case("CumSum", 14, integers(-9, 9, 2, 6), 1, **how)
        yield case("CumProd", 26, x, axis, by_reference=True, **how)
        yield case("LogCumSumExp", 29, 9 * x, axis=axis, by_reference=True)
    yield case("CumProd", 26, np.float32([2, 0, 3, 0, 5]), 0, by_reference=True)


def contractions():
    sizes = dict(zip("abcde", (2, 3, 4, 1, 5), strict=True))
    for _ in range(24):
        terms = ["".join(rng.choice(list(sizes), pick(0, 1, 2, 3))) for _ in range(pick(1, 2, 3))]
        output = "".join(
            label for label in rng.permutation(sorted({*"".join(terms)})) if pick(0, 1)
        )
        equation = ",".join(terms) + pick("", f" -> {output}")
        operands = [normal(*(sizes[label] for label in term)) for term in terms]
        yield case("Einsum", 12, *operands, equation=equation or "->", by_reference=True)
    for equation in ("...ij,...jk", "...ij,...jk->k...", "i...j,...jK->...Ki"):
        yield case(
            "Einsum", 12, normal(2, 1, 3, 4), normal(3, 4, 2), equation=equation, by_reference=True
        )
    for count in (3, 20):
        x, w, groups = normal(4, 5), normal(count, 2, 5), integers(0, count, 4, 2)
        yield case("GroupedMatMul", 29, x, w, groups, normal(count, 2), transB=1, by_reference=True)
    yield case("Det", 11, normal(2, 3, 4, 4))
    yield case("Det", 11, np.float32([[1, 2, 3], [2, 4, 6], [0, 1, 5]]))


FAMILIES = (gathers, scatters, selections, accumulations, contractions)
