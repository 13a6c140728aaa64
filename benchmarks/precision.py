"""Times a training step in each precision. `make bench-precision` runs this."""

import statistics

from alternation import alternate, trainers_for
from contest import verdict
from workloads import WORKLOADS

PRECISIONS = ["f32", "bf16", "f16"]
BF16_TARGET = 1.5


def main() -> None:
    print(f"{'':<16}times as fast  arena, MiB  last loss  largest gap to f32's loss")
    for name in ("resnet18", "gpt-tied", "encoder", "gpt-long"):
        trainers, batch = trainers_for(WORKLOADS[name], {p: {"precision": p} for p in PRECISIONS})
        seconds, losses = alternate(trainers, batch, rounds=10)
        for precision, trainer in trainers.items():
            ratio = statistics.median(each["f32"] / each[precision] for each in seconds)
            arena = trainer.plan(batch).arena_bytes / 2**20
            gap = max(abs(each[precision] - each["f32"]) for each in losses)
            print(
                f"{name:<10}{precision:<6}{ratio:>13.2f}{arena:>12.0f}"
                f"{losses[-1][precision]:>11.4f}{gap:>27.4f}",
                verdict(ratio >= BF16_TARGET) if precision == "bf16" else "",
                flush=True,
            )


if __name__ == "__main__":
    main()
