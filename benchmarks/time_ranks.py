"""One rank of a contender in distributed.py. It writes its figures to FOLDER/rankN.json.

python time_ranks.py FOLDER NAME (OPTIONS_AS_JSON | ddp)
"""

import json
import os
import statistics
import sys
from pathlib import Path

import numpy as np

from sampling import Step, seconds_of
from time_taut import open_workload

WARM_UP_STEPS, STEPS = 2, 5
RANK, SIZE = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))


def with_taut(folder: Path, name: str, options: str) -> tuple[Step, dict[str, int]]:
    """Each rank brings one of the workload's batches, so a pipeline has several."""
    settings = json.loads(options)
    trainer, own = open_workload(folder, name, threads=1, **settings)
    stages = settings.get("pipeline_stages", 1)
    batch = {key: np.concatenate([x] * stages) for key, x in own.items()}
    plan = trainer.plan(batch)
    sizes = {"weights": plan.weight_bytes, "state": plan.state_bytes, "total": plan.total_bytes}
    return lambda: float(trainer.step(batch)["loss"]), sizes


def with_ddp(folder: Path, name: str) -> Step:
    # Here, so that Taut's ranks run without it.
    import torch

    from models import MODELS
    from time_torch import training_step

    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store = folder / f"store-{os.getppid()}"
    torch.distributed.init_process_group("gloo", store.as_uri(), rank=RANK, world_size=SIZE)
    workload = MODELS[name]
    model, batch = workload.model(), workload.batch()
    optimizer = workload.optimizer.build(model)
    parallel = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    return training_step(parallel, optimizer, batch)


def main() -> None:
    folder, name, way = Path(sys.argv[1]), sys.argv[2], sys.argv[3]
    step, sizes = (with_ddp(folder, name), {}) if way == "ddp" else with_taut(folder, name, way)
    losses = [step() for _ in range(WARM_UP_STEPS)]
    seconds = statistics.median(seconds_of(step) for _ in range(STEPS))
    figures = {"seconds": seconds, "loss": losses[-1], **sizes}
    (folder / f"rank{RANK}.json").write_text(json.dumps(figures))
    if way == "ddp":
        sys.modules["torch"].distributed.destroy_process_group()


if __name__ == "__main__":
    main()
