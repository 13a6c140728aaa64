"""A small decoder as onnxruntime-genai's builder writes one, and another as Optimum merges two."""

import numpy as np
import onnx.parser
from onnx import numpy_helper

WORDS, WIDTH = 48, 32
HEADER = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'


def parse(text, arrays):
    model = onnx.parser.parse_model(HEADER + text)
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in arrays.items())
    return model


def rename(model, names):
    """The text format does not take the dots and slashes of the real names."""

    def in_graph(graph):
        for value in (*graph.input, *graph.output, *graph.initializer):
            value.name = names.get(value.name, value.name)
        for node in graph.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    in_graph(attribute.g)

    in_graph(model.graph)
    return model


def built_decoder(is_quantised=False, layers=2, words=WORDS):
    """Both forms compute the same, since the floats are what the 4-bit codes stand for."""
    rng = np.random.default_rng(0)
    turns = np.outer(np.arange(64), 100.0 ** -np.linspace(0, 1, 8)).astype(np.float32)
    arrays = {"cos_cache": np.cos(turns), "sin_cache": np.sin(turns)}
    arrays |= {"one": np.int64([1]), "table": rng.standard_normal((words, WIDTH), np.float32)}
    names, paths = {}, {}

    def product(path, x, y, columns):
        codes = rng.integers(16, size=(columns, WIDTH // 16, 16), dtype=np.uint8)
        scales = rng.uniform(0.02, 0.06, codes.shape[:2]).astype(np.float32)
        paths[y] = f"/{path.replace('.attn.', '/attn/')}/MatMul"
        names[f"{y}_w"] = f"{path}.MatMul.weight" + "_Q4" * is_quantised
        if not is_quantised:
            weight = (codes - np.float32(8)) * scales[..., None]
            arrays[f"{y}_w"] = np.ascontiguousarray(weight.reshape(columns, WIDTH).T)
            return f"{y} = MatMul({x}, {y}_w)\n"
        arrays.update({f"{y}_w": codes[..., ::2] + 16 * codes[..., 1::2], f"{y}_s": scales})
        sizes = f"K={WIDTH}, N={columns}, block_size=16"
        return f"{y} = com.microsoft.MatMulNBits<{sizes}>({x}, {y}_w, {y}_s)\n"

    inputs, outputs = (
        "int64[B,S] input_ids, int64[B,T] attention_mask",
        f"float[B,S,{words}] logits",
    )
    body = """sums = ReduceSum<keepdims=0>(attention_mask, one) last = Sub(sums, one)
        lengths = Cast<to=6>(last) shape = Shape<start=1>(attention_mask) width = Squeeze(shape)
        total = Cast<to=6>(width) u0 = Gather(table, input_ids)
        x0 = SimplifiedLayerNormalization(u0, gain0)\n"""
    arrays["gain0"] = rng.uniform(0.5, 1.5, WIDTH).astype(np.float32)
    for i in range(layers):
        arrays[f"gain{i + 1}"] = rng.uniform(0.5, 1.5, WIDTH).astype(np.float32)
        for kind in ("key", "value"):
            inputs += f", float[B,1,P,D] {kind}{i}"
            outputs += f", float[B,1,T,D] new_{kind}{i}"
            names[f"{kind}{i}"] = f"past_key_values.{i}.{kind}"
        body += product(f"layers.{i}.attn.qkv_proj", f"x{i}", f"qkv{i}", 64)
        body += f"""a{i}, new_key{i}, new_value{i} =
            com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1, do_rotary=1>
            (qkv{i}, , , key{i}, value{i}, lengths, total, cos_cache, sin_cache)\n"""
        body += product(f"layers.{i}.attn.o_proj", f"a{i}", f"o{i}", WIDTH)
        body += f"""x{i + 1}, , , u{i + 1} =
            com.microsoft.SkipSimplifiedLayerNormalization(u{i}, o{i}, gain{i + 1})\n"""
    body += product("lm_head", f"x{layers}", "logits", words)
    model = parse(f"decoder ({inputs}) => ({outputs}) {{ {body} }}", arrays)
    for node in model.graph.node:
        node.name = paths.get(node.output[0], "")
    return rename(model, names)


def merged_decoder():
    """Each input that can be filled in leaves its mark on the logits."""
    rng = np.random.default_rng(0)
    arrays = {name: rng.standard_normal((WORDS, WORDS), np.float32) for name in ("words", "places")}
    arrays["axes"] = np.int64([1, 2])
    text = f"""decoder (int64[B,S] input_ids, int64[B,T] attention_mask, int64[B,S] position_ids,
          int64[B,S] token_type_ids, float[B,1,P,{WORDS}] key, bool[1] use_cache_branch)
          => (float[B,S,{WORDS}] logits) {{
        ids = Add(input_ids, token_type_ids) e = Gather(words, ids) p = Gather(places, position_ids)
        logits = If(use_cache_branch) <
          then_branch = cached () => (float[B,S,{WORDS}] y) {{
            past = ReduceSum<keepdims=1>(key, axes) first = Constant<value_ints=[1]>()
            flat = Squeeze(past, first) y = Sum(e, p, flat, e) }},
          else_branch = fresh () => (float[B,S,{WORDS}] z) {{ z = Add(e, p) }}>
      }}"""
    return rename(parse(text, arrays), {"key": "past_key_values.0.key"})


def empty_caches(model, batch, size=16):
    names = [x.name for x in model.graph.input if x.name.startswith("past")]
    return {name: np.zeros((batch, 1, 0, size), np.float32) for name in names}


def texts(lengths, steps, on_the_left=False):
    """Each row's tokens are the same wherever its padding lies."""
    mask = np.arange(steps) < np.array(lengths)[:, None]
    ids = np.random.default_rng(1).integers(WORDS, size=mask.shape)
    batch = {"input_ids": ids * mask, "attention_mask": mask.astype(np.int64)}
    batch["labels"] = np.where(mask & (np.arange(steps) > 0), ids, -100)
    shifts = [(steps - length) * on_the_left for length in lengths]
    return {name: np.stack([*map(np.roll, x, shifts)]) for name, x in batch.items()}
