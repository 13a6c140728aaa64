"""Random small transformers in many spellings, and padded batches for them."""

import numpy as np

import taut

WORDS, WIDTH, HEADS, IGNORED = 1030, 16, 4, -100
LOWEST = float(np.finfo(np.float32).min)
HEADS_OF_MODELS = [
    "tokens",
    "shifted",
    "weighted",
    "first",
    "last",
    "mean",
    "mean-by-product",
    "max",
]
MIXERS = ["convolution", "running sum", "plain mean", "batch norm"]


class Transformer:
    def __init__(
        self,
        random,
        head,
        mixer=None,
        dropout=0.2,
        hiding=None,
        words=WORDS,
        learns_bias=None,
        hides_in_term=False,
    ):
        self.random, self.builder, self.weights = random, taut.Builder(), []
        self.head, self.dropout, self.words = head, dropout, words
        self.hiding = hiding or self.choose([LOWEST, -np.inf])
        self.is_time_major = head in ("tokens", "weighted") and not mixer and self.choose([0, 0, 1])
        self.merges_heads, self.key_heads = self.choose([(0, 4), (0, 2), (1, 4)])
        learns_bias = self.choose([0, 0, 1]) if learns_bias is None else learns_bias
        self.hides_in_term = hides_in_term
        self.learnt = self.weight(HEADS, 64) if learns_bias else None
        self.ids, self.mask = self.input("ids", "int64"), self.input("mask", "float32")
        self.has_source = not self.is_time_major and self.choose([0, 0, 1])
        source = None
        if self.has_source:
            ids = self.input("source", "int64", "source length")
            mask = self.input("source_mask", "float32", "source length")
            bias = self.padding_bias(mask)
            source = self.layer(self.embed(ids), bias), bias
        x = self.embed(self.ids)
        order = self.choose(["any", "causal", "window"])
        for _ in range(self.choose([1, 2, 3])):
            x = self.layer(x, self.self_bias(self.choose([order, order, "causal"])), source)
        x = self.op("Identity", self.mix(x, mixer), name="hidden")
        self.loss = self.finish(x)
        self.model = self.builder.build()

    def choose(self, options):
        return options[self.random.integers(len(options))]

    def op(self, kind, *inputs, **attributes):
        names = [x if isinstance(x, str) else self.builder.constant(x) for x in inputs]
        return self.builder.op(kind, names, **attributes)

    def input(self, name, dtype, length="length"):
        shape = [length, "batch"] if self.is_time_major else ["batch", length]
        return self.builder.input(name, dtype, shape)

    def weight(self, *shape):
        self.weights.append(f"weight{len(self.weights)}")
        values = self.random.standard_normal(shape, np.float32) / 4
        return self.builder.parameter(self.weights[-1], values)

    def drop(self, x):
        return self.op("Dropout", x, self.dropout, np.True_) if self.dropout else x

    def linear(self, x, width=WIDTH, before=WIDTH):
        return self.op("Add", self.op("MatMul", x, self.weight(before, width)), self.weight(width))

    def positions(self, ids):
        length = self.op("Gather", self.op("Shape", ids), 0 if self.is_time_major else 1)
        return self.op("Range", 0, length, 1)

    def embed(self, ids):
        places = self.op("Gather", self.weight(64, WIDTH), self.positions(ids))
        places = self.op("Unsqueeze", places, [1 if self.is_time_major else 0])
        return self.drop(
            self.op("Add", self.op("Gather", self.weight(self.words, WIDTH), ids), places)
        )

    def padding_bias(self, mask):
        mask = self.op(
            "Unsqueeze", self.op("Transpose", mask) if self.is_time_major else mask, [1, 2]
        )
        if np.isfinite(self.hiding) and self.choose([0, 1]):
            return self.op("Mul", self.op("Sub", 1.0, mask), self.hiding)
        return self.op("Where", self.op("Cast", mask, to=9), 0.0, self.hiding)

    def self_bias(self, order):
        bias, positions = self.padding_bias(self.mask), self.positions(self.ids)
        if self.learnt:
            by_key = self.op("Gather", self.learnt, positions, axis=1)
            term = self.op("Unsqueeze", by_key, [1])
            if self.hides_in_term:
                later = self.op("Less", self.op("Unsqueeze", positions, [1]), positions)
                term = self.op(
                    "Mul", self.op("Add", term, self.op("Where", later, -np.inf, 0.0)), 0.5
                )
            bias = self.op("Add", bias, term)
        if order == "any":
            return bias
        age = self.op(
            "Sub", self.op("Unsqueeze", positions, [1]), self.op("Unsqueeze", positions, [0])
        )
        seen = self.op("GreaterOrEqual", age, 0)
        if order == "window":
            seen = self.op("And", seen, self.op("Less", age, 3))
        return self.op("Where", seen, bias, self.hiding)

    def attention(self, x, memory, bias):
        op, depth = self.op, WIDTH // HEADS

        def heads(y, count):
            y = op("Reshape", self.linear(y, count * depth), [0, 0, count, depth])
            y = op("Transpose", y, perm=[1, 2, 0, 3] if self.is_time_major else [0, 2, 1, 3])
            if count == HEADS:
                return y
            y = op("Expand", op("Unsqueeze", y, [2]), [1, 1, HEADS // count, 1, 1])
            return op("Reshape", y, [0, HEADS, -1, depth])

        def merged(y):
            shape = op("Concat", [-1], op("Shape", y, start=2), axis=0)
            return op("Reshape", y, shape) if self.merges_heads else y

        q, k, v = heads(x, HEADS), heads(memory, self.key_heads), heads(memory, self.key_heads)
        if x == memory and self.key_heads == HEADS and self.choose([0, 1]):
            joint = op("Reshape", self.linear(x, 3 * WIDTH), [0, 0, 3, HEADS, depth])
            order = [1, 2, 0, 3] if self.is_time_major else [0, 2, 1, 3]
            q, k, v = (
                op("Transpose", op("Gather", joint, i, axis=2), perm=order) for i in range(3)
            )
        if x == memory:
            # Like a rotary embedding, this differs by position after the heads have been split.
            angle = op(
                "Cast",
                op("Unsqueeze", op("Range", 0, op("Gather", op("Shape", q), 2), 1), [1]),
                to=1,
            )
            q = op("Mul", q, op("Cos", angle))
        bias = op("Expand", bias, [1, HEADS, 1, 1]) if self.merges_heads else bias
        scores = op("MatMul", merged(q), merged(op("Transpose", k, perm=[0, 1, 3, 2])))
        weights = op("Softmax", op("Add", scores, merged(bias)))
        if not np.isfinite(self.hiding):
            weights = op("Where", op("IsNaN", weights), 0.0, weights)
        y = op("Reshape", op("MatMul", self.drop(weights), merged(v)), op("Shape", q))
        y = op("Transpose", y, perm=[2, 0, 1, 3] if self.is_time_major else [0, 2, 1, 3])
        return self.drop(self.linear(op("Reshape", y, [0, 0, WIDTH])))

    def norm(self, x):
        if self.choose([0, 1]):
            return self.op("LayerNormalization", x, self.weight(WIDTH))
        # With no epsilon, a row of zeros would give NaN.
        return self.op("Div", x, self.op("ReduceL2", x, [-1]))

    def layer(self, x, bias, source=None):
        y = self.norm(x)
        x = self.op("Add", x, self.attention(y, y, bias))
        if source:
            x = self.op("Add", x, self.attention(self.norm(x), *source))
        y = self.linear(self.op("Gelu", self.linear(self.norm(x), 24)), before=24)
        return self.op("Add", x, self.drop(y))

    def mix(self, x, mixer):
        op = self.op
        if mixer == "running sum":
            return op("CumSum", x, 1, name="mixer")
        if mixer == "plain mean":
            return op("Add", x, op("ReduceMean", x, [1], name="mixer"))
        if not mixer:
            return x
        x = op("Transpose", x, perm=[0, 2, 1])
        if mixer == "convolution":
            x = op("Conv", x, self.weight(WIDTH, WIDTH, 3), pads=[1, 1], name="mixer")
        else:
            x = op("Sub", x, op("ReduceMean", x, [0, 2], name="mixer"))
        return op("Transpose", x, perm=[0, 2, 1])

    def pool(self, x):
        op = self.op
        column = op("Unsqueeze", self.mask, [2])
        if self.head == "first":
            return op("Gather", x, 0, axis=1)
        if self.head == "last":
            last = op("ArgMax", op("Cast", column, to=7), axis=1, select_last_index=1)
            return op(
                "Squeeze", op("GatherElements", x, op("Expand", last, [1, 1, WIDTH]), axis=1), [1]
            )
        if self.head == "max":
            return op("ReduceMax", op("Where", op("Cast", column, to=9), x, -9.0), [1], keepdims=0)
        if self.head == "mean" and self.choose([0, 1]):
            shares = op("Div", column, op("Max", op("ReduceSum", column, [1]), 1e-9))
            return op("ReduceSum", op("Mul", x, shares), [1], keepdims=0)
        if self.head == "mean":
            total = op("ReduceSum", op("Mul", x, column), [1], keepdims=0)
        else:
            total = op("Squeeze", op("MatMul", op("Unsqueeze", self.mask, [1]), x), [1])
        return op("Div", total, op("Max", op("ReduceSum", self.mask, [1]), 1e-9))

    def finish(self, x):
        op = self.op
        if self.head not in ("tokens", "shifted", "weighted"):
            self.builder.output(
                op("Identity", self.linear(self.pool(x), 3), name="logits"), "float32", ["batch", 3]
            )
            return taut.CrossEntropy("logits")
        logits = op("Identity", self.linear(x, self.words), name="logits")
        if self.head == "tokens":
            self.builder.output(logits, "float32", ["a", "b", self.words])
            return taut.CrossEntropy("logits", axis=-1)
        labels, reduction = self.input("labels", "int64"), "none"
        if self.head == "shifted":
            logits, labels = (
                op("Slice", logits, [0], [-1], [1]),
                op("Slice", labels, [1], [99], [1]),
            )
            reduction = "sum"
        flat = op("Reshape", logits, [-1, self.words]), op("Reshape", labels, [-1])
        loss = op("SoftmaxCrossEntropyLoss", *flat, ignore_index=IGNORED, reduction=reduction)
        if self.head == "weighted":
            loss = op("ReduceSum", op("Mul", loss, op("Reshape", self.mask, [-1])), keepdims=0)
        self.builder.output(op("Div", loss, 10.0, name="loss"), "float32", [])
        return "loss"

    def draw_mask(self, samples, length, is_tame):
        random = self.random
        mask = (np.arange(length) < random.integers(1, length // 2 + 1, (samples, 1))).astype("f")
        if is_tame:
            return mask
        for row in mask:
            kind = self.choose(["right", "right", "left", "holes", "empty", "full", "fractions"])
            if kind == "left":
                row[:] = row[::-1].copy()
            elif kind == "holes":
                random.shuffle(row)
            elif kind in ("empty", "full"):
                row[:] = kind == "full"
            elif kind == "fractions":
                row[:] = random.choice([0, 0.5, 1], length)
        return mask

    def batch(self, samples, length, is_tame=False):
        """The right half of a tame batch is padding, which has no label."""
        random, mask = self.random, self.draw_mask(samples, length, is_tame)
        batch = {"ids": random.integers(self.words, size=mask.shape), "mask": mask}
        if self.has_source:
            longest = self.choose([length, length + 3])
            batch["source"] = random.integers(self.words, size=(samples, longest))
            batch["source_mask"] = self.draw_mask(samples, longest, is_tame)
        if self.head in ("tokens", "shifted", "weighted"):
            on_padding = 0 if is_tame else self.choose([0, 0, 0.1])
            is_labelled = random.random(mask.shape) < np.where(
                mask, self.choose([0.2, 1]), on_padding
            )
            batch["labels"] = np.where(
                is_labelled, random.integers(self.words, size=mask.shape), IGNORED
            )
        else:
            batch["labels"] = random.choice([0, 1, 2, IGNORED], samples)
        return {k: x.T.copy() for k, x in batch.items()} if self.is_time_major else batch

    def trainer(self, pack_rows, fetch=(), **options):
        return taut.Trainer(
            self.model,
            self.loss,
            taut.SGD(0.05),
            fetch=[*fetch, *(f"Gradient___{name}" for name in self.weights)],
            experimental=taut.experimental.CompilerOptions(pack_rows=pack_rows),
            **options,
        )
