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

    def losses(steps, **options):
        trainer, batches = opened(name, threads=2, **options)
        # A problem that a library declines gets slow loops, which a plan counts as the reference.
        assert options["device"] == "cpu" or trainer.plan(batches[0]).reference_steps == 0
        return [trainer.step(batches[i % len(batches)])["loss"] for i in range(steps)]

    actual, expected = losses(10, device="cuda"), losses(10, device="cpu")
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)
    for precision in ("tf32", "bf16"):
        rounded = losses(2, device="cuda", precision=precision)
        np.testing.assert_allclose(rounded, expected[:2], rtol=2e-2, err_msg=precision)
