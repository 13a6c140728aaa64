"""Taut with a budget as a contender. Its second step also saves, so that the peak covers that.

python time_budget.py FOLDER NAME OPTIONS_AS_JSON [cold]
"""

import itertools
import json
import os
import sys
from pathlib import Path

from sampling import Step, serve
from time_taut import open_workload


def drop_cache(folder: Path) -> None:
    """Writes back and forgets the pages of this process's nameless files in the folder."""
    for link in list(Path("/proc/self/fd").iterdir()):
        if link.resolve().parent == folder:
            os.fdatasync(int(link.name))
            os.posix_fadvise(int(link.name), 0, 0, os.POSIX_FADV_DONTNEED)


def set_up(folder: Path, name: str, options: str, is_cold: bool) -> Step:
    trainer, batch = open_workload(folder, name, **json.loads(options))
    numbers = itertools.count()

    def step() -> float:
        loss = float(trainer.step(batch)["loss"])
        if next(numbers) == 1:
            trainer.save(folder / "checkpoint.onnx")
        if is_cold:
            drop_cache(folder)
        return loss

    return step


if __name__ == "__main__":
    serve(lambda: set_up(Path(sys.argv[1]), sys.argv[2], sys.argv[3], sys.argv[4:] == ["cold"]))
