"""Models with repeated structure, each also written out in full."""

import numpy as np
import onnx.parser
from onnx import numpy_helper

HEADER = '<ir_version: 10, opset_import: ["": 20, "local": 1, "ai.graphcore": 1]>'
FUNCTION_HEADER = '<domain: "local", opset_import: ["": 20, "local": 1]>'


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(np.float32)


def parse(text, **initializers):
    """The bytes of a model in ONNX's text format, which `text` gives from the graph on."""
    model = onnx.parser.parse_model(HEADER + text)
    for name, value in initializers.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model.SerializeToString()


STEPS, WIDTH = 6, 8
CELL = """{i}_in = MatMul({x}, input_weight)
          {i}_back = MatMul({h}, state_weight)
          {i}_sum = Sum({i}_in, {i}_back, bias)
          {y} = Tanh({i}_sum)
       """


def rnn(unrolled):
    """Reads "x" of [STEPS, batch, 3] from the state "start", and gives every state as "y"."""
    weights = {
        "input_weight": noise(3, WIDTH),
        "state_weight": noise(WIDTH, WIDTH) / 2,
        "bias": noise(WIDTH),
    }
    if unrolled:
        body = "h0 = Identity(start)\n"
        for t in range(STEPS):
            body += f"t{t} = Constant<value_int={t}>() \n x{t} = Gather(x, t{t}) \n"
            body += CELL.format(i=f"s{t}", x=f"x{t}", h=f"h{t}", y=f"h{t + 1}")
            body += f"row{t} = Unsqueeze(h{t + 1}, first) \n"
        body += f"y = Concat<axis=0>({', '.join(f'row{t}' for t in range(STEPS))})"
    else:
        body = f"""last, y = Scan<num_scan_inputs=1, body = cell (h, row) => (next, out) {{
                     {CELL.format(i="s", x="row", h="h", y="next")}
                     out = Identity(next)
                   }}>(start, x)"""
    signature = f"(float[{STEPS},N,3] x, float[N,{WIDTH}] start) => (float[{STEPS},N,{WIDTH}] y)"
    return parse(f"rnn {signature} {{ {body} }}", first=[0], **weights)


def rnn_batch(seed):
    shapes = {"x": (STEPS, 4, 3), "start": (4, WIDTH), "target": (STEPS, 4, WIDTH)}
    return {name: noise(*shape, seed=seed) for name, shape in shapes.items()}


TOKENS, VOCABULARY = 5, 11
LAYER_WEIGHTS = {
    "gain": (WIDTH,),
    "query": (WIDTH, WIDTH),
    "key": (WIDTH, WIDTH),
    "value": (WIDTH, WIDTH),
    "up": (WIDTH, 2 * WIDTH),
    "down": (2 * WIDTH, WIDTH),
}
ATTENTION = """$q = MatMul($n, $query)
               $k = MatMul($n, $key)
               $v = MatMul($n, $value)
               $kt = Transpose<perm=[0,2,1]>($k)
               $scores = MatMul($q, $kt)
               $p = Softmax($scores)
               $a = MatMul($p, $v)
            """
LAYER = """$n = LayerNormalization($x, $gain)
           {attention}
           $r = Add($x, $a)
           $wide = MatMul($r, $up)
           $bent = LeakyRelu<alpha{slope}>($wide)
           $narrow = MatMul($bent, $down)
           $y = Add($r, $narrow)
        """


def transformer(as_functions, layers=4):
    """Maps "ids" to "logits" through a tied table. The layer function calls another one."""
    weights = {"table": noise(VOCABULARY, WIDTH)}
    body = "l0_x = Gather(table, ids)\n"
    for i in range(layers):
        own = {f"l{i}_{n}": noise(*s, seed=i + 9 * len(n)) / 2 for n, s in LAYER_WEIGHTS.items()}
        weights |= own
        if as_functions:
            body += f"l{i}_y = local.layer<slope=0.2>(l{i}_x, {', '.join(own)})\n"
        else:
            body += LAYER.format(attention=ATTENTION, slope="=0.2").replace("$", f"l{i}_")
        body += f"l{i + 1}_x = Identity(l{i}_y)\n"
    body += f"columns = Transpose(table) \n logits = MatMul(l{layers}_x, columns)"

    text = f"net (int64[N,{TOKENS}] ids) => (float[N,{TOKENS},{VOCABULARY}] logits) {{ {body} }}"
    if as_functions:
        call = "a = local.attend(n, query, key, value)"
        text += f"""{FUNCTION_HEADER} attend (n, query, key, value) => (a) {{ {ATTENTION} }}
                    {FUNCTION_HEADER} layer <slope> (x, {", ".join(LAYER_WEIGHTS)}) => (y) {{
                      {LAYER.format(attention=call, slope=": float = @slope")}
                    }}""".replace("$", "")
    return parse(text, **weights)


def transformer_batch(seed):
    ids, labels = np.random.default_rng(seed).integers(VOCABULARY, size=(2, 3, TOKENS))
    return {"ids": ids, "labels": labels}
