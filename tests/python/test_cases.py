"""Small models that ONNX engines tend to get wrong, with their answers worked out in NumPy."""

import numpy as np
import pytest

from text_models import check_forward, check_training, f32, noise


def test_an_empty_name_leaves_an_optional_input_out():
    x = noise(3, 4)
    y = np.minimum(x, 0.25)
    body = 'y = Clip(x, "", top) \n total = ReduceSum(y, "")'
    check_forward(body, {"x": x, "top": f32(0.25)}, y=y, total=y.sum(keepdims=True))


def test_a_product_over_an_empty_axis_is_zero():
    inputs = {"a": noise(3, 0), "b": noise(0, 4), "c": noise(4)}
    zeros = np.zeros((3, 4), np.float32)
    check_forward("y = Gemm(a, b, c) \n z = MatMul(a, b)", inputs, y=zeros + inputs["c"], z=zeros)


def test_gradients_are_summed_to_the_shape_of_each_broadcast_operand():
    a, b, s, d, dy = noise(3, 1, 3), noise(3, 1), f32(0.75), 2 + noise(3), noise(3, 3, 3)
    y = (s - a * b) / d
    gradients = {
        "a": (-dy * b / d).sum(1, keepdims=True),
        "b": (-dy * a / d).sum((0, 2))[:, None],
        "s": (dy / d).sum(),
        "d": (-dy * y / d).sum((0, 1)),
    }
    body = "p = Mul(a, b) \n q = Sub(s, p) \n y = Div(q, d)"
    check_training(body, {"a": a, "b": b, "s": s, "d": d}, y=y, dy=dy, gradients=gradients)


def convolve_at_stride_2(x, w, dy):
    """y, dx and dw of a convolution without padding, in as many groups as the shapes imply."""
    y, dx, dw = np.zeros_like(dy), np.zeros_like(x), np.zeros_like(w)
    outs, ins, height, width = w.shape
    for n, out, i, j in np.ndindex(dy.shape):
        first = out // (outs * ins // x.shape[1]) * ins
        window = np.s_[n, first : first + ins, 2 * i : 2 * i + height, 2 * j : 2 * j + width]
        y[n, out, i, j] = np.sum(x[window] * w[out])
        dx[window] += dy[n, out, i, j] * w[out]
        dw[out] += dy[n, out, i, j] * x[window]
    return y, dx, dw


def test_a_depthwise_convolution_gives_no_gradient_where_no_window_reaches():
    x, w, b, dy = noise(2, 3, 6, 8), noise(6, 1, 3, 3), noise(6), noise(2, 6, 2, 3)
    y, dx, dw = convolve_at_stride_2(x, w, dy)
    check_training(
        "y = Conv<group=3, strides=[2,2]>(x, w, b)",
        {"x": x, "w": w, "b": b},
        y=y + b[:, None, None],
        dy=dy,
        gradients={"x": dx, "w": dw, "b": dy.sum((0, 2, 3))},
    )


def test_same_lower_follows_the_stride_and_puts_the_odd_cell_first():
    x, w, dy = noise(1, 2, 6, 5), noise(3, 2, 3, 4), noise(1, 3, 3, 3)
    y, dx, dw = convolve_at_stride_2(np.pad(x, [(0, 0), (0, 0), (1, 0), (2, 1)]), w, dy)
    body = 'y = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, w)'
    gradients = {"x": dx[:, :, 1:, 2:-1], "w": dw}
    check_training(body, {"x": x, "w": w}, y=y, dy=dy, gradients=gradients)


@pytest.mark.parametrize("reduction", ["sum", "mean"])
def test_a_batch_of_ignored_labels_has_no_loss_and_no_gradient(reduction):
    check_training(
        f'y = SoftmaxCrossEntropyLoss<ignore_index=-100, reduction="{reduction}">(w, labels)',
        {"w": noise(3, 4)},
        inputs={"labels": np.full(3, -100)},
        y=0,
        dy=f32(1),
        gradients={"w": np.zeros((3, 4))},
    )


def test_gather_sums_the_gradients_of_repeated_and_negative_indices():
    table, ids, dy = noise(6, 3), np.array([[1, -5, 1, 0], [-1, 5, 3, 1]]), noise(2, 4, 3)
    gradient = np.zeros_like(table)
    np.add.at(gradient, ids, dy)
    check_training(
        "y = Gather(table, ids)",
        {"table": table},
        inputs={"ids": ids},
        y=table[ids],
        dy=dy,
        gradients={"table": gradient},
    )


def test_layer_norm_survives_a_large_mean():
    spread = np.round(32 * noise(3, 16)) / 16  # Exact in f32, with or without the offsets.
    scale, bias, dy = 2 + noise(16), noise(16), noise(16, 3).T
    deviation = np.sqrt(spread.var(1, keepdims=True) + 1e-5)
    unit, g = (spread - spread.mean(1, keepdims=True)) / deviation, dy * scale
    dx = (g - g.mean(1, keepdims=True) - unit * (g * unit).mean(1, keepdims=True)) / deviation
    check_training(
        "y = LayerNormalization(x, scale, bias)",
        {"x": spread + f32([[0], [3000], [-5000]]), "scale": scale, "bias": bias},
        y=unit * scale + bias,
        dy=dy,
        gradients={"x": dx, "scale": (dy * unit).sum(0), "bias": dy.sum(0)},
        # An f32 mean near 5000 is good to 2.4e-4, and the scale reaches 3.
        tolerance=2e-3,
    )


@pytest.mark.parametrize(
    ("height", "ceil_mode", "shape"),
    [
        pytest.param(2, 1, (3, 4), id="ceil_mode_drops_a_window_that_starts_in_the_padding"),
        pytest.param(3, 0, (3, 3), id="overlapping_windows_add_up_and_padding_never_wins"),
    ],
)
def test_max_pool(height, ceil_mode, shape):
    w, dy = noise(5, 6) - 2, noise(*shape)
    padded = np.pad(w, (1, 2), constant_values=-np.inf)
    y, dw = np.zeros(shape), np.zeros_like(padded)
    for i, j in np.ndindex(shape):
        window = np.s_[2 * i : 2 * i + height, 2 * j : 2 * j + 3]
        y[i, j] = padded[window].max()
        dw[window] += dy[i, j] * (padded[window] == y[i, j])
    attributes = f"ceil_mode={ceil_mode}, kernel_shape=[{height},3], pads=[1,1,1,1], strides=[2,2]"
    check_training(
        f"y = MaxPool<{attributes}>(w)",
        {"w": w[None, None]},
        y=y[None, None],
        dy=dy[None, None],
        gradients={"w": dw[None, None, 1:-2, 1:-2]},
        opset=22,
    )


def test_pow_has_finite_gradients_at_a_zero_or_negative_base():
    check_training(
        "p = Pow(w, powers) \n q = Pow(bases, e) \n y = Add(p, q)",
        {"w": f32([0, 0, 0, 0, -1.5]), "e": f32([2, 0.5, 1, 1.5, 3])},
        inputs={"powers": f32([0, 1, 2, 3, 2]), "bases": f32([0, 0, 0, 0, 2])},
        y=[1, 0, 0, 0, 10.25],
        dy=f32([1, 1, 1, 1, 1]),
        gradients={"w": [0, 1, 0, 0, -3], "e": [0, 0, 0, 0, 8 * np.log(2)]},
    )


def test_a_tensor_in_many_slots_gets_the_gradient_of_each():
    w, dy = noise(3, 3), noise(9).reshape(3, 3)
    g = 0.5 * w @ w.T + 2 * w
    dg = dy * (1 + 4 * g)
    body = """g = Gemm<alpha=0.5, beta=2.0, transB=1>(w, w, w)
              q = Mul(g, g)
              y = Sum(w, q, w, g, w, q, w)"""
    gradient = 4 * dy + 0.5 * (dg + dg.T) @ w + 2 * dg
    check_training(body, {"w": w}, y=4 * w + 2 * g * g + g, dy=dy, gradients={"w": gradient})


def test_softplus_and_sigmoid_stay_finite_in_saturation():
    w, dy = np.array([-300, -95, -17, -0.5, 0.25, 17, 95, 130]), noise(8)
    s = 1 / (1 + np.exp(-w))
    body = "a = Softplus(w) \n b = Sigmoid(w) \n y = Add(a, b)"
    gradients = {"w": dy * (s + s * (1 - s))}
    check_training(body, {"w": f32(w)}, y=np.logaddexp(0, w) + s, dy=dy, gradients=gradients)


def test_a_slice_of_a_broadcast_sum_counts_only_the_rows_it_keeps():
    w, bias, dy = noise(2, 5, 3), noise(1, 1, 3), noise(2, 3, 3)
    bounds = {"starts": np.array([2]), "ends": np.array([2**63 - 1]), "axes": np.array([1])}
    check_training(
        "s = Add(w, bias) \n y = Slice(s, starts, ends, axes)",
        {"w": w, "bias": bias, **bounds},
        y=(w + bias)[:, 2:],
        dy=dy,
        gradients={
            "w": np.pad(dy, [(0, 0), (2, 0), (0, 0)]),
            "bias": dy.sum((0, 1), keepdims=True),
        },
    )


def test_a_fully_masked_softmax_row_gives_zeros_behind_its_guard():
    w, dy = noise(3, 4), noise(4, 3).T
    keep = np.array([[1, 0, 1, 1], [0, 0, 0, 0], [0, 1, 0, 0]], bool)
    odds = np.exp(w) * keep
    y = odds / np.maximum(odds.sum(1, keepdims=True), 1e-30)
    check_training(
        """s = Where(keep, w, lowest)
           p = Softmax(s)
           dead = IsNaN(p)
           y = Where(dead, zero, p)""",
        {"w": w, "lowest": f32(-np.inf), "zero": f32(0)},
        inputs={"keep": keep},
        y=y,
        dy=dy,
        gradients={"w": y * (dy - (dy * y).sum(1, keepdims=True))},
    )


def test_softmax_before_opset_13_normalises_all_axes_after_the_first():
    w, dy = noise(2, 3, 4), noise(24).reshape(2, 3, 4)
    y = np.exp(w) / np.exp(w).sum((1, 2), keepdims=True)
    gradients = {"w": y * (dy - (dy * y).sum((1, 2), keepdims=True))}
    check_training("y = Softmax(w)", {"w": w}, y=y, dy=dy, gradients=gradients, opset=11)


def test_where_leaks_nothing_from_the_side_it_does_not_select():
    check_training(
        "h = Where(keep, w, fill) \n y = Sqrt(h)",
        {"w": f32([4, 1, 16, 1])},
        inputs={"keep": np.array([1, 0, 1, 0], bool), "fill": f32([np.nan, 0, np.inf, 9])},
        y=[2, 0, 4, 3],
        dy=f32([1, 1, 1, 1]),
        gradients={"w": [0.25, 0, 0.125, 0]},
    )
