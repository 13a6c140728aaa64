"""Times a training step in each precision. `make bench-precision` runs this."""

import statistics

from alternation import alternate, trainers_for
from workloads import WORKLOADS

PRECISIONS = ["f32", "bf16", "f16"]


def main() -> None:
    print(f"{'':<10}{'':<6}time vs f32  arena, MiB")
    for name in ("resnet18", "gpt-tied", "encoder"):
        trainers, batch = trainers_for(WORKLOADS[name], {p: {"precision": p} for p in PRECISIONS})
        rounds = alternate(trainers, batch, rounds=6)
        for precision, trainer in trainers.items():
            ratio = statistics.median(times[precision] / times["f32"] for times in rounds)
            arena = trainer.plan(batch).arena_bytes / 2**20
            print(f"{name:<10}{precision:<6}{ratio:>11.2f}{arena:>12.0f}")


if __name__ == "__main__":
    main()
