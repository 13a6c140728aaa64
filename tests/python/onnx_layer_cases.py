"""Cases for recurrent layers, attention, resampling, signals and quantisation."""

import numpy as np

from op_case import case, flags, integers, normal, pick, positive, rng, some_shape


def maybe(x):
    return pick(x, None)


def recurrent():
    for op, gates, states, functions in (("RNN", 1, 1, 1), ("GRU", 3, 1, 2), ("LSTM", 4, 2, 3)):
        for direction in ("forward", "reverse", "bidirectional") * 4:
            steps, batch, size, hidden = some_shape(4)
            d, width = 2 if direction == "bidirectional" else 1, gates * hidden
            inputs = [
                normal(steps, batch, size),
                normal(d, width, size),
                normal(d, width, hidden) / 2,
            ]
            inputs += [
                maybe(normal(d, 2 * width)),
                maybe(integers(1, steps + 1, batch, dtype=np.int32)),
            ]
            inputs += [maybe(normal(d, batch, hidden)) for _ in range(states)]
            how = {"direction": direction, "hidden_size": hidden, "outputs": 1 + states}
            if op == "LSTM":
                inputs.append(maybe(normal(d, 3 * hidden)))
                how["input_forget"] = pick(0, 0, 1)
            if op == "GRU":
                how["linear_before_reset"] = pick(0, 1)
            if pick(0, 1):
                how["clip"] = 1.5
            if pick(0, 1):
                names = rng.choice(
                    ["Softsign", "HardSigmoid", "ScaledTanh"], d * functions
                ).tolist()
                count = len(names) - names.count("Softsign")
                how["activations"] = names
                if count and op != "RNN":
                    how |= {"activation_alpha": [0.3] * count, "activation_beta": [0.6] * count}
                elif count:  # onnxruntime gives an RNN's every activation an entry.
                    how |= {"activation_alpha": [0.3] * d, "activation_beta": [0.6] * d}
            yield case(op, pick(7, 14), *inputs, **how)
        x, w, r = normal(3, 4, 2), normal(1, gates * 5, 2), normal(1, gates * 5, 5) / 2
        yield case(op, 14, x, w, r, hidden_size=5, layout=1, outputs=2, by_reference=True)


def attention():
    for _ in range(24):
        batch, groups, queries, keys = some_shape(4)
        heads, past = groups * pick(1, 2), pick(0, 0, 2)
        q, k, v = (
            normal(batch, heads, queries, 4),
            normal(batch, groups, keys, 4),
            normal(batch, groups, keys, 3),
        )
        mask_shape = (
            *pick((), (batch, 1), (1, heads)),
            queries,
            pick(keys + past, max(keys - 1, 2 - past)),
        )
        mask = (
            pick(None, flags(*mask_shape), normal(*mask_shape))
            if mask_shape[-1] <= keys + past
            else None
        )
        cache = (
            [normal(batch, groups, past, 4), normal(batch, groups, past, 3)]
            if past
            else [None, None]
        )
        lengths = None if past else maybe(integers(0, keys + 1, batch))
        how = {"is_causal": pick(0, 1), "softcap": pick(0.0, 2.0), "left_window_size": pick(-1, 1)}
        how |= {"qk_matmul_output_mode": 3, **pick({}, {"scale": 0.25})}
        if pick(0, 1):
            q, k, v = (x.transpose(0, 2, 1, 3).reshape(batch, x.shape[2], -1) for x in (q, k, v))
            how |= {"q_num_heads": heads, "kv_num_heads": groups}
        yield case(
            "Attention", 25, q, k, v, mask, *cache, lengths, outputs=4, by_reference=True, **how
        )
    for interleaved, turned in ((0, 0), (1, 0), (0, 4), (1, 2)):
        how = {"interleaved": interleaved, "rotary_embedding_dim": turned, "by_reference": True}
        half = (turned or 6) // 2
        tables = normal(9, half), normal(9, half), integers(0, 9, 2, 4)
        yield case("RotaryEmbedding", 23, normal(2, 3, 4, 6), *tables, **how)
        tables = normal(2, 4, half), normal(2, 4, half)
        yield case("RotaryEmbedding", 23, normal(2, 4, 12), *tables, num_heads=2, **how)
    for rule in ("linear", "gated", "delta", "gated_delta"):
        decay = -positive(2, 3, pick(2, 6)) if "gated" in rule else None
        beta = positive(2, 3, pick(1, 2)) / 4 if "delta" in rule else None
        inputs = normal(2, 3, 12), normal(2, 3, 6), normal(2, 3, 8), maybe(normal(2, 2, 3, 4))
        how = {"q_num_heads": 4, "kv_num_heads": 2, "update_rule": rule, "outputs": 3}
        yield case("LinearAttention", 29, *inputs, decay, beta, by_reference=True, **how)
    for activation in ("none", "silu"):
        inputs = normal(2, 3, 4), normal(3, 1, 3), maybe(normal(3)), maybe(normal(2, 3, 4))
        yield case(
            "CausalConvWithState",
            29,
            *inputs,
            dilation=2,
            activation=activation,
            outputs=2,
            by_reference=True,
        )


def resizes():
    transformations = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric"
    for coordinates in (*transformations.split(), "tf_crop_and_resize"):
        for mode in ("nearest", "linear", "cubic") * 2:
            x, how = (
                normal(2, 2, *integers(3, 8, 2)),
                {"coordinate_transformation_mode": coordinates},
            )
            if mode == "nearest":
                how["nearest_mode"] = pick(
                    "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"
                )
            else:
                how |= {"antialias": pick(0, 1), "exclude_outside": pick(0, 1)}
            region = np.float32([-0.11, 0.23, 0.83, 1.17]) if "crop" in coordinates else None
            target = pick([positive(2), None], [None, integers(1, 12, 2)])
            how |= {"axes": pick([2, 3], [3, 2]), "extrapolation_value": 3.0, "cubic_coeff_a": -0.5}
            if target[0] is None:
                how["keep_aspect_ratio_policy"] = pick("stretch", "not_smaller")
            yield case("Resize", 19, x, region, *target, mode=mode, by_reference=True, **how)
    x, none = normal(1, 2, 10, 5), np.float32([])
    for mode in ("nearest", "linear"):
        yield case("Upsample", 7, x, mode=mode, scales=[1.0, 1.0, 2.0, 1.5])
        yield case("Upsample", 9, x, np.float32([1, 1, 1.5, 3]), mode=mode)
        yield case("Resize", 10, x, np.float32([1, 1, 0.7, 1.7]), mode=mode)
        yield case("Resize", 11, x, none, none, [1, 2, 7, 12], mode=mode)
    how = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
    yield case("Resize", 11, x, none, np.float32([1, 1, 0.4, 2]), **how)
    yield case("Resize", 13, integers(0, 256, 1, 1, 3, 3, dtype=np.uint8), None, None, [1, 1, 5, 4])


def sampling():
    for mode in ("nearest", "linear", "cubic"):
        for padding in ("zeros", "border", "reflection"):
            # Outside a border, a cubic's taps are moved in, as in PyTorch, and not its centre.
            grid = (
                1.5 * normal(2, 3, 4, 2)
                if (mode, padding) != ("cubic", "border")
                else positive(2, 3, 4, 2) - 1.2
            )
            for corners in (0, 1):
                how = {"mode": mode, "padding_mode": padding, "align_corners": corners}
                yield case("GridSample", 20, normal(2, 3, 4, 5), grid, **how)
    yield case("GridSample", 20, normal(2, 2, 3, 4, 2), normal(2, 2, 3, 2, 3))
    yield case("GridSample", 16, normal(1, 2, 4, 4), normal(1, 3, 3, 2), mode="bicubic")
    for corners in (0, 1):
        yield case("AffineGrid", 20, normal(2, 2, 3), [2, 1, 3, 4], align_corners=corners)
        yield case("AffineGrid", 20, normal(2, 3, 4), [2, 1, 2, 3, 4], align_corners=corners)
    for groups, sets in ((1, 1), (2, 1), (1, 2), (2, 4)):
        x, w = normal(2, 4, 5, 4), normal(6, 4 // groups, 2, 3)
        offsets, mask = normal(2, sets * 12, 3, 3), maybe(positive(2, sets * 6, 3, 3))
        how = {
            "group": groups,
            "offset_group": sets,
            "strides": [2, 1],
            "dilations": [2, 1],
            "pads": [1, 0, 1, 1],
        }
        yield case(
            "DeformConv",
            19,
            x,
            w,
            offsets,
            maybe(normal(6)),
            mask,
            kernel_shape=[2, 3],
            by_reference=True,
            **how,
        )
    x = normal(2, 3, 7, 6)
    for mode, samples, opset in np.ndindex(2, 3, 2):
        corners = 4 * normal(5, 2)
        boxes, images = (
            np.concatenate([corners, corners + 6 * positive(5, 2)], 1),
            integers(0, 2, 5),
        )
        how = {"mode": ("avg", "max")[mode], "sampling_ratio": samples, "spatial_scale": 0.75}
        yield case(
            "RoiAlign", (10, 16)[opset], x, boxes, images, output_height=2, output_width=3, **how
        )
    boxes = np.float32([[0, 1, 1, 9, 11], [1, 3, 5, 3, 4], [1, -4, 2, 30, 7], [0, 20, 20, 30, 30]])
    yield case("MaxRoiPool", 21, x, boxes, pooled_shape=[2, 3], spatial_scale=0.5)


def unpooling():
    for order in (0, 1):
        how = {
            "kernel_shape": [2, 3],
            "strides": [2, 1],
            "pads": [1, 0, 0, 2],
            "storage_order": order,
        }
        yield case("MaxPool", 12, normal(2, 3, 5, 4), outputs=2, **how)
    places = rng.permutation(2 * 24)[:12].reshape(1, 2, 2, 3)
    yield case("MaxUnpool", 11, normal(1, 2, 2, 3), places, kernel_shape=[2, 2], strides=[2, 2])
    yield case(
        "Col2Im",
        18,
        normal(2, 12, 9),
        [5, 4],
        [2, 3],
        strides=[2, 1],
        dilations=[2, 1],
        pads=[1, 0, 1, 1],
    )
    yield case("Col2Im", 18, normal(1, 8, 12), [3, 4, 3], [2, 2, 2])
    each = normal(3, 4), normal(3, 4), normal(3, 4), positive(3, 4)
    yield case("BatchNormalization", 7, normal(2, 3, 4), *each, spatial=0)


def signals():
    for inverse, onesided, _ in np.ndindex(2, 2, 3):
        parts = 2 if inverse else 1 if onesided else pick(1, 2)
        x, length = normal(2, *integers(2, 10, 2), parts), maybe(integers(2, 14))
        how = {"inverse": inverse, "onesided": onesided, "by_reference": True}
        yield case("DFT", 20, x, length, pick(1, -2), **how)
    yield case("DFT", 17, normal(2, 97, 2), by_reference=True)
    yield case("STFT", 17, normal(2, 30, 1), 4, normal(8), 8)
    yield case("STFT", 17, normal(2, 30, 2), 5, None, 6, onesided=0, by_reference=True)
    for op in ("BlackmanWindow", "HammingWindow", "HannWindow"):
        for periodic in (0, 1):
            yield case(op, 17, 9, periodic=periodic)
    yield case("HammingWindow", 29, 8, alpha=0.6, beta=0.4, by_reference=True)
    yield case("MelWeightMatrix", 17, 12, 64, 16000, np.float32(60), np.float32(7000))


def quantisation():
    def bytes_of(*shape, dtype=np.uint8):
        return integers(0, 256, *shape, dtype=dtype)

    for dtype in (np.uint8, np.int8, np.int16):
        for shape, how in (((), {}), ((6,), {"axis": 0}), ((6, 3), {"axis": -1, "block_size": 2})):
            scale, zero = positive(*shape) / 99, bytes_of(*shape, dtype=dtype)
            yield case("QuantizeLinear", 21, normal(6, 5), scale, zero, by_reference=True, **how)
            yield case(
                "DequantizeLinear",
                21,
                bytes_of(6, 5, dtype=dtype),
                scale,
                zero,
                by_reference=True,
                **how,
            )
    yield case("QuantizeLinear", 10, 99 * normal(9), np.float32(0.5))
    yield case("DynamicQuantizeLinear", 11, normal(3, 7), outputs=3)
    # Long enough for sums that f32 could not hold.
    large = integers(200, 256, 2, 3, 700, dtype=np.uint8)
    yield case("MatMulInteger", 10, large, large[0].T)
    yield case("MatMulInteger", 10, bytes_of(3, 5), bytes_of(5, 4), bytes_of(), bytes_of(4))
    yield case(
        "ConvInteger",
        10,
        large.reshape(1, 140, 5, 6),
        large[:, :, :420].reshape(4, 70, 3, 3),
        group=2,
    )
    yield case(
        "ConvInteger",
        10,
        bytes_of(2, 3, 5, 5),
        bytes_of(2, 3, 2, 2),
        bytes_of(),
        bytes_of(),
        pads=[1, 0, 0, 1],
    )
    x, w, y = ((np.float32(scale), bytes_of()) for scale in (0.02, 0.03, 0.37))
    yield case("QLinearMatMul", 10, bytes_of(2, 3, 5), *x, bytes_of(5, 4), *w, *y)
    bias = integers(-999, 999, 2, dtype=np.int32)
    yield case("QLinearConv", 10, bytes_of(1, 3, 4, 4), *x, bytes_of(2, 3, 2, 2), *w, *y, bias)
    for how, base in (({"bits": 3}, 8), ({"radix": 3, "group_size": 5}, 3)):
        yield case(
            "Pack", 29, integers(0, base, 11, 2, dtype=np.uint8), axis=0, by_reference=True, **how
        )
    yield case("Unpack", 29, bytes_of(2, 5), 13, bits=3, by_reference=True)


FAMILIES = (recurrent, attention, resizes, sampling, unpooling, signals, quantisation)
