"""Estimates an n-gram model by interpolated Kneser-Ney smoothing, and writes it as an ARPA file."""

import math
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

Ngram = tuple[str, ...]


def adjusted_counts(sentences: Iterable[list[str]], order: int) -> list[Counter[Ngram]]:
    """Below the highest order, an n-gram counts the different words that come before it."""
    counts: list[Counter[Ngram]] = [Counter() for _ in range(order)]
    for sentence in sentences:
        words = ("<s>", *sentence, "</s>")
        for end in range(2, len(words) + 1):
            ngram = words[max(end - order, 0) : end]
            counts[len(ngram) - 1][ngram] += 1
    for n in range(order - 1, 0, -1):
        counts[n - 1].update(ngram[1:] for ngram in counts[n])
    return counts


def write_model(path: Path, sentences: Iterable[list[str]], order: int) -> None:
    counts = adjusted_counts(sentences, order)
    counts[0]["<unk>",] = 0
    probabilities: dict[Ngram, float] = {(): 1 / len(counts[0]), ("<s>",): 1e-99}
    back_offs: dict[Ngram, float] = {}
    for ngrams in counts:
        frequencies = Counter(ngrams.values())
        discount = frequencies[1] / (frequencies[1] + 2 * frequencies[2])
        totals: Counter[Ngram] = Counter()
        for ngram, count in ngrams.items():
            totals[ngram[:-1]] += count
        for ngram, count in ngrams.items():
            context = ngram[:-1]
            back_offs[context] = back_offs.get(context, 0) + min(discount, count) / totals[context]
        for ngram, count in ngrams.items():
            own = max(count - discount, 0) / totals[ngram[:-1]]
            probabilities[ngram] = own + back_offs[ngram[:-1]] * probabilities[ngram[1:]]
    counts[0]["<s>",] = 0

    with path.open("w") as file:
        file.write("\\data\\\n")
        file.writelines(f"ngram {n}={len(ngrams)}\n" for n, ngrams in enumerate(counts, 1))
        for n, ngrams in enumerate(counts, 1):
            file.write(f"\n\\{n}-grams:\n")
            for ngram in ngrams:
                back_off = f"\t{math.log10(back_offs.get(ngram, 1)):.6f}" if n < order else ""
                file.write(f"{math.log10(probabilities[ngram]):.6f}\t{' '.join(ngram)}{back_off}\n")
        file.write("\n\\end\\\n")
