"""Reads the pages of the manual and runs their code. docs/contributing.md states the rules."""

import contextlib
import doctest
import io
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
FIGURES_VARY = "<!-- The figures vary. -->"

# The shell commands that match are left out, and all others run.
NOT_RUN = {
    r"\bmake\b": "It builds or tests Taut itself. Another test checks that the target exists.",
    r"^ninja -C build/|^ctest |^build/venv/": "It builds or tests Taut itself.",
    r"^pip |^micromamba ": "It installs packages.",
    r"^srun ": "It needs a Slurm cluster.",
}


@dataclass
class Block:
    place: str
    language: str
    code: str
    file_name: str | None
    output: str | None = None
    figures_vary: bool = False


def blocks_of(page):
    """A text block is no block of its own, but the output of the one directly before it."""
    text, blocks, end = page.read_text(), [], 0
    for fence in FENCE.finditer(text):
        before, end = text[end : fence.start()].strip(), fence.end()
        language, code = fence.groups()
        if language != "text":
            line = text.count("\n", 0, fence.start()) + 1
            named = re.search(r"`(\w+\.\w+)`:$", before)
            blocks.append(Block(f"{page.name}:{line}", language, code, named and named[1]))
        elif blocks and before in ("", FIGURES_VARY):
            blocks[-1].output, blocks[-1].figures_vary = code, before == FIGURES_VARY
    assert "```" not in FENCE.sub("", text), f"{page.name} has a block that is indented or open"
    return blocks


def needs_torch(page):
    return any("import torch" in block.code for block in blocks_of(page))


def run_python(block, variables):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(block.code, block.place, "exec"), variables)
    return printed.getvalue()


def run_shell(block):
    commands = block.code.replace("\\\n", " ").splitlines()
    script = [x for x in commands if not any(re.search(rule, x) for rule in NOT_RUN)]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", "\n".join(script)],
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, f"{block.place} failed:\n{result.stdout}{result.stderr}"
    return result.stdout


def check_output(block, printed):
    shown = block.output
    if block.figures_vary:
        shown, printed = (re.sub(r"\d[\d.e+-]*( (\wi)?B\b)?", "N", x) for x in (shown, printed))
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    is_right = doctest.OutputChecker().check_output(shown, printed, flags)
    assert is_right, f"{block.place} shows\n{shown}\nbut prints\n{printed}"


def check_quotation(block):
    files = [*ROOT.glob("src/**/*.[ch]pp"), *ROOT.glob("include/taut/*.hpp")]
    source = " ".join(" ".join(x.read_text().split()) for x in files)
    for part in block.code.split("\n\n"):
        assert " ".join(part.split()) in source, f"{block.place} quotes what src/ lacks:\n{part}"


def run_page(page, variables):
    """Runs its blocks in the working folder. Those in Python start with these variables."""
    blocks = blocks_of(page)
    for index, block in enumerate(blocks):
        printed = ""
        if block.file_name:
            Path(block.file_name).write_text(block.code)
            later = "".join(x.code for x in blocks[index + 1 :])
            use = "cmake " if block.file_name == "CMakeLists.txt" else block.file_name
            assert use in later, f"nothing uses the file of {block.place}"
        elif block.language == "python":
            printed = run_python(block, variables)
        elif block.language == "sh":
            printed = run_shell(block)
        else:
            assert block.language == "cpp", f"{block.place} is not run: name it as a file to use"
            check_quotation(block)
        if block.output is not None:
            check_output(block, printed)
