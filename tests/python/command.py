"""Running the `taut` command."""

import json
import shlex
import signal
import subprocess
from pathlib import Path


def run(arguments, status=0):
    result = subprocess.run(["taut", *shlex.split(arguments)], capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return result


def default_signals():
    """For `preexec_fn`. A child would inherit what nohup, or a shell's background job, ignores."""
    for number in (signal.SIGHUP, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)


def run_json(arguments):
    return json.loads(run(f"{arguments} --json").stdout)


def error_of(arguments, status=1):
    """The one error that the command must end with, having written nothing else."""
    result = run(arguments, status)
    first, *details = result.stderr.splitlines()
    assert first.startswith("error: ")
    assert all(line.startswith("  ") for line in details), result.stderr
    assert result.stdout == ""
    assert not list(Path().glob("out.*"))
    return result.stderr
