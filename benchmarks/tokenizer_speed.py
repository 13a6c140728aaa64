"""Times tokenizing beside Hugging Face's tokenizers, on one thread.

The texts are the paragraphs of Taut's manual. Both libraries must give the same ids.
"""

import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import tokenizers
from huggingface_hub import hf_hub_download

import taut

ROUNDS = 7
MODELS = [
    "google-bert/bert-base-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "google-t5/t5-small",
    "openai-community/gpt2",
    "openai/whisper-tiny",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
]


def median_seconds(*contenders: Callable[[], object]) -> list[float]:
    """They take turns, so that a slow spell of the machine falls on all alike."""
    seconds: list[list[float]] = [[] for _ in contenders]
    for _ in range(ROUNDS):
        for contender, own in zip(contenders, seconds, strict=True):
            start = time.perf_counter()
            contender()
            own.append(time.perf_counter() - start)
    return [statistics.median(own) for own in seconds]


def compare(model: str, texts: list[str]) -> str:
    file = hf_hub_download(model, "tokenizer.json")
    ours, theirs = taut.Tokenizer(file), tokenizers.Tokenizer.from_file(file)

    def by_taut() -> list[list[int]]:
        return [ours.encode(text) for text in texts]

    def by_tokenizers() -> list[list[int]]:
        # This is its fastest call, which works out no offsets.
        return [encoding.ids for encoding in theirs.encode_batch_fast(texts)]

    if by_taut() != by_tokenizers():
        raise SystemExit(f"The ids differ for {model}")
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    own, other = median_seconds(by_taut, by_tokenizers)
    own_opening, other_opening = median_seconds(
        lambda: taut.Tokenizer(file), lambda: tokenizers.Tokenizer.from_file(file)
    )
    return (
        f"{model.split('/')[1]:<24}{megabytes / own:>8.1f}{megabytes / other:>12.1f}"
        f"{other / own:>8.2f}{1e3 * own_opening:>10.0f}{1e3 * other_opening:>12.0f}"
    )


def main() -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    pages = sorted((Path(__file__).parents[1] / "docs").glob("*.md"))
    texts = [text for page in pages for text in page.read_text().split("\n\n")]
    print(f"{'':<24}{'Encoding, MB/s':>20}{'':>8}{'Opening, ms':>22}")
    print(
        f"{'Tokenizer':<24}{'Taut':>8}{'tokenizers':>12}{'Ratio':>8}{'Taut':>10}{'tokenizers':>12}"
    )
    for model in MODELS:
        print(compare(model, texts), flush=True)


if __name__ == "__main__":
    main()
