"""Small back-off models as dicts, their ARPA text, and their probabilities by the definition."""

import math

import numpy as np

# A model maps each n-gram to the base-10 logarithms of its probability and its back-off weight.
Model = dict[tuple[str, ...], tuple[float, float]]


def random_model(seed: int, words: list[str], order: int, density: float = 0.5) -> Model:
    """As in a pruned model, an n-gram's last n - 1 words may be missing."""
    rng = np.random.default_rng(seed)
    model: Model = {}
    ngrams: list[tuple[str, ...]] = [(word,) for word in words]
    for n in range(1, order + 1):
        for i in rng.permutation(len(ngrams)):
            back_off = rng.uniform(-1, 0.1) if n < order and rng.random() < 0.8 else 0
            model[ngrams[i]] = (round(rng.uniform(-3, -0.5), 3), round(back_off, 3))
        ngrams = [(*ngram, word) for ngram in ngrams for word in words if rng.random() < density]
    return model


def arpa_text(model: Model) -> str:
    orders = [[x for x in model if len(x) == n] for n in range(1, max(map(len, model)) + 1)]
    lines = ["\\data\\", *(f"ngram {n}={len(ngrams)}" for n, ngrams in enumerate(orders, 1))]
    for n, ngrams in enumerate(orders, 1):
        lines += ["", f"\\{n}-grams:"]
        for ngram in ngrams:
            probability, back_off = model[ngram]
            lines.append(
                f"{probability}\t{' '.join(ngram)}" + (f"\t{back_off}" if back_off else "")
            )
    return "\n".join([*lines, "", "\\end\\", ""])


def log10_of(model: Model, ngram: tuple[str, ...]) -> float:
    if ngram in model or len(ngram) == 1:
        return model[ngram][0]
    return model.get(ngram[:-1], (0, 0))[1] + log10_of(model, ngram[1:])


def log_probability(model: Model, sentence: list[str]) -> float:
    words = ("<s>", *(word if (word,) in model else "<unk>" for word in sentence), "</s>")
    return math.log(10) * sum(log10_of(model, words[: i + 1]) for i in range(1, len(words)))
