"""What outlining and just-in-time copies cost and save. `make bench-compiler` runs this."""

import argparse
import statistics

import taut
from alternation import alternate, trainers_for
from taut.experimental import CompilerOptions
from workloads import WORKLOADS

PROGRAMS = {
    "inlined": CompilerOptions(outline=False),
    "default": CompilerOptions(),
    "copies on enter and exit": CompilerOptions(copies="on_enter_and_exit"),
    "just in time, no sharing": CompilerOptions(share_buffers=False),
    "on enter and exit, no sharing": CompilerOptions(
        copies="on_enter_and_exit", share_buffers=False
    ),
}
MOST_OVERHEAD, MOST_KERNELS = 1.03, 1 / 3


def describe_calls(plan: taut.Plan) -> str:
    schedule = taut.experimental.schedule(plan)
    kinds = [node.kind for node in schedule]
    parts = max(map(schedule.part_count, range(schedule.graph_count())))
    return f"{kinds.count('enter'):>7}{parts:>12}{kinds.count('copy_modified'):>17}"


def print_ratio(title: str, ratio: float, most: float) -> None:
    print(f"{title:<10}{ratio:>7.3f}  {'met' if ratio <= most else 'MISSED'} (at most {most:.2f})")


def main() -> None:
    parser = argparse.ArgumentParser(description="Compares a model's outlined and inlined steps.")
    parser.add_argument("model", nargs="?", default="gpt-long", choices=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=20)
    args = parser.parse_args()

    workload = WORKLOADS[args.model]
    options = {title: {"experimental": each} for title, each in PROGRAMS.items()}
    trainers, batch = trainers_for(workload, options)

    plans = {title: trainer.plan(batch) for title, trainer in trainers.items()}
    print(f"{workload.name:<30}arena, MiB  kernels  calls  most parts  modified inputs")
    for title, plan in plans.items():
        print(
            f"{title:<30}{plan.arena_bytes / 2**20:>10.1f}{plan.kernels:>9}{describe_calls(plan)}"
        )

    pair = ["default", "inlined"]
    rounds, _ = alternate({title: trainers[title] for title in pair}, batch, args.rounds)
    default, inlined = (plans[title] for title in pair)
    median = statistics.median(times["inlined"] for times in rounds)
    print(f"\nThe default program over the inlined one, whose step takes {1e3 * median:.0f} ms")
    ratio = statistics.median(times["default"] / times["inlined"] for times in rounds)
    print_ratio("step time", ratio, MOST_OVERHEAD)
    print_ratio("arena", default.arena_bytes / inlined.arena_bytes, MOST_OVERHEAD)
    print_ratio("kernels", default.kernels / inlined.kernels, MOST_KERNELS)


if __name__ == "__main__":
    main()
