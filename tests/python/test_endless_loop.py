"""Ctrl-C ends a run whose Loop does not end."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

import taut
from text_models import build, f32

BODY = """yes = Constant<value=bool {1}>()
    y = Loop<body = trip (int64 i, bool c, float h) => (bool more, float next) {
      next = Abs(h) zero = Constant<value_float=0.0>() more = Greater(next, zero) }>("", yes, x)"""


def interrupt_and_go_on():
    predictor = taut.Predictor(build(BODY, {"x": f32(0)}, {"y": f32(0)}))
    assert predictor.run({"x": f32(0)})["y"] == 0
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    with pytest.raises(KeyboardInterrupt):
        predictor.run({"x": f32(1)})
    assert predictor.run({"x": f32(0)})["y"] == 0


def test_a_predictor_can_be_interrupted_and_used_again():
    code = "import test_endless_loop; test_endless_loop.interrupt_and_go_on()"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, check=True, timeout=60)
