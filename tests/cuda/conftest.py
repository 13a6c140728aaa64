"""These tests run on a GPU, or on the simulator if LD_LIBRARY_PATH names its folder."""

import ctypes
import os

import pytest

os.environ["TAUT_CHECK"] = "1"


@pytest.fixture(scope="session")
def is_simulated():
    return hasattr(ctypes.CDLL("libtaut_cuda.so"), "taut_is_simulator")


@pytest.fixture
def events(is_simulated, tmp_path, monkeypatch):
    """Returns the numbers that the simulator has logged for one kind of event."""
    if not is_simulated:
        pytest.skip("only the simulator keeps a log")
    log = tmp_path / "simulator.log"
    monkeypatch.setenv("TAUT_SIMULATOR_LOG", str(log))
    return lambda kind: [
        int(line.split()[1]) for line in log.read_text().splitlines() if line.split()[0] == kind
    ]
