"""The benchmark's models at their real size. They need PyTorch to be exported."""

import numpy as np
import pytest

from gpu import NAMES, exports
from job_files import open_job
from jobs import JOBS
from time_taut import open_workload


def opened(name, **options):
    """Returns a trainer and its batches."""
    if name in JOBS:
        return open_job(exports(name), name, **options)
    trainer, batch = open_workload(exports(name), name, **options)
    return trainer, [batch]


@pytest.mark.parametrize("precision", ["f32", "bf16"])
@pytest.mark.parametrize("name", NAMES)
def test_every_kernel_compiles(name, precision, events, monkeypatch):
    monkeypatch.setenv("TAUT_SIMULATOR", "compile")
    trainer, batches = opened(name, device="cuda", precision=precision)
    trainer.step(batches[0])
    assert trainer.plan(batches[0]).reference_steps == 0
    assert sum(events("wait")) > 10


@pytest.mark.parametrize("name", NAMES)
def test_the_loss_follows_the_cpus(name, is_simulated):
    if is_simulated:
        pytest.skip("the simulator would take days")
    losses = {}
    for device in ("cuda", "cpu"):
        trainer, batches = opened(name, device=device, threads=2)
        losses[device] = [trainer.step(batches[i % len(batches)])["loss"] for i in range(10)]
    np.testing.assert_allclose(losses["cuda"], losses["cpu"], rtol=1e-3, atol=1e-3)
