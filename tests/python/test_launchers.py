"""A launcher that MPI does not understand must not leave its processes to train apart."""

import os
import subprocess
import sys

import numpy as np
import pytest

from ranks import ENVIRONMENT
from text_models import build, f32, noise, with_open_batch

SBATCH = "SLURM_JOB_ID=7 SLURM_NTASKS=4 SLURM_PROCID=0 SLURM_LOCALID=0"


def run(variables, *command):
    own = dict(pair.split("=") for pair in variables.split())
    environment = os.environ | ENVIRONMENT | own
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


def train(variables, folder):
    body = "y = Mul(x, w) loss = ReduceSum<keepdims=0>(y)"
    model = build(body, {"x": noise(4, 2)}, {"y": noise(4, 2)}, {"w": f32([1, 2])})
    (folder / "model.onnx").write_bytes(with_open_batch(model))
    np.savez(folder / "data.npz", x=noise(4, 2), target=noise(4, 2))
    files = [folder / "model.onnx", "--data", folder / "data.npz", "-o", folder / "out.onnx"]
    return run(variables, "taut", "train", *files, "--loss", "mse", "--batch-size", "2")


@pytest.mark.parametrize(
    ("variables", "evidence"),
    [
        ("PMI_SIZE=2 PMI_RANK=0", "2 processes (PMI_SIZE=2)"),
        ("PMIX_RANK=2", "at least 3 processes (PMIX_RANK=2)"),
        ("SLURM_STEP_NUM_TASKS=2 SLURM_NTASKS=4 SLURM_PROCID=0", "(SLURM_STEP_NUM_TASKS=2)"),
        ("SLURM_NTASKS=4 SLURM_PROCID=1", "(SLURM_NTASKS=4)"),
        ("SLURM_NTASKS=4 SLURM_PROCID=0 SLURM_STEP_ID=0", "(SLURM_NTASKS=4)"),
        ("SLURM_STEP_NUM_TASKS=1 TORCHELASTIC_RUN_ID=none WORLD_SIZE=2", "(WORLD_SIZE=2)"),
    ],
)
def test_processes_that_mpi_has_not_joined_are_refused(variables, evidence, tmp_path):
    result = train(variables, tmp_path)
    assert result.returncode != 0
    assert evidence in result.stderr
    assert "hint: use the mpirun" in result.stderr
    assert not (tmp_path / "out.onnx").exists()


def test_python_is_refused_each_time_that_it_asks():
    code = """import taut
for _ in range(2):
    try: taut.world()
    except taut.UnsupportedError: print("refused")"""
    assert run("PMI_SIZE=2", sys.executable, "-c", code).stdout.split() == ["refused"] * 2


@pytest.mark.parametrize(
    "variables",
    [
        SBATCH,
        "SLURM_JOB_ID=7 SLURM_NTASKS=4",
        f"{SBATCH} SLURM_STEP_ID=4294967290 SLURM_STEP_NUM_TASKS=1",
        f"{SBATCH} SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1 SLURM_NODELIST=localhost PMI_SIZE=1",
        f"{SBATCH} SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1 SLURM_NODELIST=localhost PMIX_RANK=0",
        "WORLD_SIZE=8",
    ],
    ids=["sbatch", "salloc", "salloc's step", "srun with PMI", "srun with PMIx", "no launcher"],
)
def test_one_process_trains_alone_and_needs_no_mpi(variables, tmp_path):
    # With no way to reach itself, Open MPI would fail to start.
    result = train(f"{variables} OMPI_MCA_pml=none_such", tmp_path)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "out.onnx").exists()
