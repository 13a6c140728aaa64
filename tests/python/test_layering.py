"""The rules on which folder may include what."""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LAYERS = [
    "base",
    "formats",
    "text",
    "ctc",
    "ir",
    "ops",
    "import",
    "tune",
    "train",
    "options",
    "backend",
    "passes",
    "memory",
    "report",
    "data",
    "runtime",
    "ranks",
    "compile",
    "cpu",
    "cuda",
    "session",
    "fit",
    "generate",
    "api",
    "c",
]


def includes(folder):
    """Each (file, header) under the folder. A header beside the file is given from src/ on."""
    found = []
    for path in sorted((ROOT / folder).rglob("*.[ch]*")):
        if path.suffix not in (".cpp", ".hpp", ".h"):
            continue
        for header in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', path.read_text(), re.M):
            beside = (path.parent / header).resolve()
            if beside.is_file() and beside.is_relative_to(ROOT / "src"):
                header = str(beside.relative_to(ROOT / "src"))
            found.append((path.relative_to(ROOT), header))
    assert found
    return found


def layer_of(header):
    folder = header.split("/")[0]
    return LAYERS.index(folder) if folder in LAYERS and "/" in header else None


def test_every_folder_of_src_is_a_layer():
    assert {path.name for path in (ROOT / "src").iterdir() if path.is_dir()} <= set(LAYERS)


def test_a_layer_includes_only_itself_and_those_before_it():
    assert not [
        f"{path} includes {header}"
        for path, header in includes("src")
        if (layer_of(header) or 0) > LAYERS.index(path.parts[1])
    ]


def test_only_the_cpu_back_end_knows_onednn_and_highway():
    assert not [
        f"{path} includes {header}"
        for path, header in includes("src") + includes("include")
        if re.match("oneapi/|dnnl|hwy/", header) and not path.is_relative_to("src/cpu")
    ]


def test_only_the_text_layer_knows_the_libraries_that_a_build_may_leave_out_with_it():
    assert not [
        f"{path} includes {header}"
        for path, header in includes("src") + includes("include")
        if re.match("pcre2|utf8proc|text/", header) and not path.is_relative_to("src/text")
    ]


def test_only_the_plug_in_knows_nvidias_libraries():
    assert not [
        f"{path} includes {header}"
        for path, header in includes("src") + includes("include")
        if re.match("cuda_|cublas|cudnn|nvrtc", header)
        and not path.is_relative_to("src/cuda/nvidia")
    ]


@pytest.mark.parametrize("folder", ["include", "cli", "python", "examples"])
def test_users_of_the_library_include_no_internal_header(folder):
    assert not [
        f"{path} includes {header}"
        for path, header in includes(folder)
        if layer_of(header) is not None
    ]


@pytest.mark.parametrize("header", sorted(path.name for path in ROOT.glob("include/taut/*")))
def test_a_public_header_compiles_alone(header):
    language = (
        ["cc", "-xc", "-std=c99"] if header.endswith(".h") else ["c++", "-xc++", "-std=c++20"]
    )
    flags = ["-fsyntax-only", "-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{ROOT / 'include'}"]
    source = f'#include "taut/{header}"\n'
    subprocess.run([*language, *flags, "-"], input=source, text=True, check=True)
