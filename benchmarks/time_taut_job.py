"""Taut as a contender on an exported job. It never imports PyTorch.

python time_taut_job.py FOLDER NAME PRECISION
"""

import sys
from functools import partial
from pathlib import Path

from job_files import open_job
from sampling import DEVICE, Step, one_pass, serve


def set_up(folder: Path, name: str, precision: str) -> Step:
    trainer, batches = open_job(folder, name, precision=precision, device=DEVICE)
    loss = float(trainer.evaluate(batches[0])["loss"])
    return one_pass([partial(trainer.step, batch) for batch in batches], loss)


if __name__ == "__main__":
    serve(lambda: set_up(Path(sys.argv[1]), *sys.argv[2:]))
