"""Without `memory=` and `threads=`, a job takes what the system allows the process."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

MIB = 2**20
# Its result would take 16 TiB.
HOPELESS_JOB = """
import os, numpy as np, taut
builder = taut.Builder()
x = builder.input("x", "float32", ["rows", 1])
product = builder.op("MatMul", [x, builder.op("Transpose", [x])])
builder.output(product, "float32", ["rows", "rows"])
def refusal():
    try:
        taut.Predictor(builder.build()).run({"x": np.zeros((1 << 21, 1), "f")})
    except taut.BudgetError as error:
        return error
"""
# A step holds 24 activations of `rows` KiB each, unless it computes some of them again.
JOB = """
import resource, numpy as np, taut
builder = taut.Builder()
x = builder.input("x", "float32", ["rows", 256])
for i in range(24):
    weight = builder.parameter(f"w{i}", np.eye(256, dtype="f") / (i + 1))
    x = builder.op("Sin", [builder.op("MatMul", [x, weight])])
builder.output(builder.op("ReduceMean", [x], name="loss", keepdims=0), "float32", [])
model = builder.build()
def size(name):
    return next(int(line.split()[1]) << 10 for line in open("/proc/self/status") if name in line)
"""


def output_of(code, cpus=None, **variables):
    inherited = {name: x for name, x in os.environ.items() if not name.startswith("OMP_")}
    command = ["taskset", "--cpu-list", ",".join(map(str, cpus))] if cpus else []
    command += [sys.executable, "-c", code]
    result = subprocess.run(
        command, env=inherited | variables, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize(("limit", "used"), [("RLIMIT_AS", "VmSize"), ("RLIMIT_DATA", "VmData")])
def test_a_step_fits_what_a_ulimit_leaves(limit, used):
    code = f"""
batch = {{"x": np.ones((8192, 256), "f")}}
resource.setrlimit(resource.{limit}, (size("{used}") + {300 * MIB},) * 2)
held = np.ones({100 * MIB}, "b")
trainer = taut.Trainer(model, threads=2)
assert np.isfinite(trainer.step(batch)["loss"])
print(trainer.plan(batch).total_bytes, trainer.plan(batch).unconstrained_bytes)
"""
    total, unconstrained = map(int, output_of(JOB + code).split())
    assert 50 * MIB < total < 200 * MIB < unconstrained


@pytest.mark.parametrize(
    "variable",
    ["OMPI_COMM_WORLD_LOCAL_SIZE=4", "MPI_LOCALNRANKS=4", "SLURM_STEP_TASKS_PER_NODE=4(x2),3"],
)
def test_ranks_on_one_machine_share_its_memory(variable):
    name, value = variable.split("=")
    code = f"""
print(refusal())
os.environ["{name}"] = "{value}"
print(refusal())
"""
    sizes = re.findall(r"the machine has ([\d.]+) ([MGT])iB", output_of(HOPELESS_JOB + code))
    alone, shared = (float(number) * 1024 ** "MGT".index(unit) for number, unit in sizes)
    assert alone / 4 - 200 < shared < alone / 4


def default_threads(cpus=None, **variables):
    problem = "batch=240, max_time=1, max_label_length=1, classes=10**5"
    code = f"from taut import ctc; print(ctc.plan_loss({problem}).threads)"
    return int(output_of(code, cpus, **variables))


def test_the_default_threads_are_the_cores_in_the_mask_unless_openmp_is_told():
    cpus = sorted(os.sched_getaffinity(0))[:2]
    topology = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    cores = len({Path(topology.format(cpu)).read_text() for cpu in cpus})
    assert default_threads(cpus[:1]) == 1
    assert default_threads(cpus[:1], OMP_NUM_THREADS="3") == 3
    # A container's quota may allow fewer.
    assert 1 <= (count := default_threads(cpus)) <= cores
    assert default_threads(cpus, OMP_PROC_BIND="true") == count
