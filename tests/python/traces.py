"""Fixtures that show what the compiler's passes leave."""

import re

import pytest


@pytest.fixture
def graph_after(capfd, monkeypatch):
    """Calls `compile`, and gives the text of the graph after the last pass of this name."""

    def text(name, compile):
        capfd.readouterr()
        with monkeypatch.context() as patch:
            patch.setenv("TAUT_TRACE", "ir")
            compile()
        # A mask is computed by a program of its own, which has no inputs.
        pattern = rf"^# {name}: [^\n]*\n(graph\([^)].*?)^# "
        return re.findall(pattern, capfd.readouterr().err, re.S | re.M)[-1]

    return text


@pytest.fixture
def ops_after(graph_after):
    return lambda name, compile: re.findall(r"^ *%.*? = (\w+)", graph_after(name, compile), re.M)
