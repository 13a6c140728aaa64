"""Compares decoding with an ARPA model with pyctcdecode's, in word errors and in speed.

Both have their default settings and one thread, and get the clips one by one from Python.
language_model_files.py writes the folder. With --tune, this tries Taut's settings on the tuning
sets instead, which the comparison leaves out.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyctcdecode  # type: ignore[import-not-found]
from numpy.typing import NDArray

from taut import ctc

Scores = NDArray[np.float32]
Decoder = Callable[[Scores], str]


def word_errors(heard: list[str], said: list[str]) -> int:
    """Returns the edit distance between the two."""
    distances = list(range(len(said) + 1))
    for i, word in enumerate(heard, 1):
        diagonal, distances[0] = distances[0], i
        for j, wanted in enumerate(said, 1):
            best = min(distances[j] + 1, distances[j - 1] + 1, diagonal + (word != wanted))
            diagonal, distances[j] = distances[j], best
    return distances[-1]


class Clips:
    def __init__(self, *paths: Path) -> None:
        self.scores: list[Scores] = []
        self.said: list[list[str]] = []
        for path in paths:
            with np.load(path) as file:
                self.scores += np.split(file["scores"], np.cumsum(file["lengths"])[:-1])
                self.said += [str(text).split() for text in file["texts"]]
        self.words = sum(map(len, self.said))

    def error_rate(self, decode: Decoder) -> float:
        heard = (decode(x).split() for x in self.scores)
        return sum(map(word_errors, heard, self.said)) / self.words

    def milliseconds(self, decode: Decoder) -> float:
        start = time.perf_counter()
        for x in self.scores:
            decode(x)
        return 1e3 * (time.perf_counter() - start)


def decode_with_taut(x: Scores, vocabulary: ctc.Vocabulary, **options: Any) -> str:
    return vocabulary.decode(ctc.beam_search(x, vocabulary=vocabulary, **options)[0].labels)


def compare(folder: Path, rounds: int) -> None:
    vocabulary = ctc.Vocabulary(folder / "vocab.json")
    start = time.perf_counter()
    model = ctc.LanguageModel(folder / "lm.arpa")
    middle = time.perf_counter()
    theirs = pyctcdecode.build_ctcdecoder(vocabulary.tokens, str(folder / "lm.arpa")).decode
    print(
        f"Taut loads {sum(model.counts):,} n-grams in {middle - start:.2f} s, "
        f"and pyctcdecode in {time.perf_counter() - middle:.2f} s.\n"
    )
    plain = partial(decode_with_taut, vocabulary=vocabulary)
    ours = partial(plain, language_model=model)
    print(f"{'':<21}{'word error rate':^27}{'milliseconds':^18}")
    print(f"{'clips':<15}{'words':>6}{'no model':>9}" + f"{'Taut':>9}{'peer':>9}" * 2 + "  ratio")
    paths = sorted(set(folder.glob("*.npz")) - set(folder.glob("tuning*")))
    for name, clips in ({x.stem: Clips(x) for x in paths} | {"all": Clips(*paths)}).items():
        rates = "".join(f"{clips.error_rate(decode):>9.1%}" for decode in (plain, ours, theirs))
        # The two alternate, so that a drift in the machine's speed meets both.
        times = [(clips.milliseconds(ours), clips.milliseconds(theirs)) for _ in range(rounds)]
        own, other = map(statistics.median, zip(*times, strict=True))
        ratio = statistics.median(b / a for a, b in times)
        print(f"{name:<15}{clips.words:>6}{rates}{own:>9.1f}{other:>9.1f}{ratio:>7.1f}")


def tune(folder: Path) -> None:
    clips = Clips(*folder.glob("tuning*"))
    decode = partial(
        decode_with_taut,
        vocabulary=ctc.Vocabulary(folder / "vocab.json"),
        language_model=ctc.LanguageModel(folder / "lm.arpa"),
    )
    grid: dict[str, list[float]] = {
        "language_weight": [0.3, 0.4, 0.5, 0.7],
        "word_bonus": [-0.5, 0, 0.5, 1.5],
        "unknown_penalty": [0.25, 0.5, 1],
    }
    settings = [dict(zip(grid, x, strict=True)) for x in itertools.product(*grid.values())]
    settings += [{"beam_margin": margin} for margin in (8, 10, 12, 15, 20, 30)]
    for options in settings:
        decoder = partial(decode, **options)
        print(f"{clips.error_rate(decoder):6.1%}{clips.milliseconds(decoder):7.0f} ms  {options}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tune", action="store_true")
    arguments = parser.parse_args()
    if arguments.tune:
        tune(arguments.folder)
    else:
        compare(arguments.folder, arguments.rounds)


if __name__ == "__main__":
    main()
