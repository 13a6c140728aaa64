"""The README and the pages of docs/: their code runs, and what they name exists."""

import ast
import dataclasses
import inspect
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import taut
from command import run
from manual import FENCE, PAGES, ROOT, needs_torch, run_page
from manual_files import write_files

TEXTS = {page: page.read_text() for page in PAGES}
REFERENCE = TEXTS[ROOT / "docs/python.md"]
# The ranks all run here, whatever the number of cores, and talk through shared memory.
MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
}


def each_of(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def code_spans(text):
    return re.findall(r"`([^`]+)`", FENCE.sub("", text))


def all_code(text):
    return code_spans(text) + [code for _, code in FENCE.findall(text)]


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    """The variables with which compilers and programs find an installed copy of this build."""
    prefix, build = tmp_path_factory.mktemp("prefix"), Path(shutil.which("taut")).parents[1]
    subprocess.run(["cmake", "--install", build, "--prefix", prefix], check=True)
    (description,) = prefix.rglob("taut.pc")
    return {
        "CMAKE_PREFIX_PATH": str(prefix),
        "PKG_CONFIG_PATH": str(description.parent),
        "LD_LIBRARY_PATH": str(description.parents[1]),
    }


@pytest.fixture
def folder(tmp_path, monkeypatch, installation):
    write_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    for name, value in (MPI_SETTINGS | installation).items():
        monkeypatch.setenv(name, value)
    return tmp_path


@each_of([page for page in PAGES if not needs_torch(page)])
@pytest.mark.filterwarnings("ignore:.*bf16")  # Not every processor has it.
def test_the_code_runs_and_prints_what_is_shown(page, folder):
    run_page(page, {"x": np.load("x.npy")})


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```python\nprint(1)\n```\n\n```text\n2\n```", "but prints"),
        ("```sh\necho 1 a\n```\n<!-- The figures vary. -->\n```text\n2 b\n```", "but prints"),
        ("```sh\nmake\ntaut inspect missing.onnx\ntrue\n```", "failed"),
        ("```json\n{}\n```", "is not run"),
        ("In `job.json`:\n\n```json\n{}\n```", "nothing uses"),
        ("```cpp\nValue invented();\n```", "quotes what"),
        ("- A list\n  ```python\n  pass\n  ```", "indented"),
    ],
)
def test_a_wrong_page_is_noticed(text, complaint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("page.md").write_text(text)
    with pytest.raises(AssertionError, match=complaint):
        run_page(Path("page.md"), {})


def anchors_of(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings}


@each_of(PAGES)
def test_links_lead_somewhere(page):
    def is_there(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors_of(target))

    links = re.findall(r"\]\(([^)]+)\)", FENCE.sub("", TEXTS[page]))
    assert [x for x in links if not x.startswith("https://") and not is_there(x)] == []


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    assert [page.name for page in others if f"(docs/{page.name})" not in TEXTS[readme]] == []


def test_the_make_targets_exist():
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M)
    code = "\n".join(x for text in TEXTS.values() for x in all_code(text))
    assert set(re.findall(r"\bmake ([a-z][\w-]*)", code)) - set(targets) == set()


def flags_in(text):
    """A flag and its negation count as one."""
    return set(re.findall(r"(?<![\w-])--(?:no-)?([a-z][a-z0-9-]*)", text))


def test_the_flags_are_those_of_the_command():
    commands = ("inspect", "plan", "train", "evaluate", "run", "generate", "export", "decode")
    real = flags_in("".join(run(f"{command} --help").stdout for command in commands))
    spans = [x for text in TEXTS.values() for x in code_spans(text) if re.match("--|taut ", x)]
    shown = flags_in(" ".join(spans))
    assert shown - real == {"bind-to"}  # mpirun's

    # The manual says once that each argument of an optimizer is a flag.
    optimizers = [x for x in vars(taut).values() if hasattr(x, "lr")]
    settings = {x.name.replace("_", "-") for each in optimizers for x in dataclasses.fields(each)}
    assert real - shown <= settings <= real


def public_classes_and_functions():
    """With their public members, as pairs of a name and the object."""
    for name in taut.__all__:
        value = getattr(taut, name)
        yield name, value
        if inspect.isclass(value):
            yield from (each for each in vars(value).items() if not each[0].startswith("_"))


def parameters_of(value):
    """None for what is not a function or a class that is written in Python."""
    function = value.__init__ if inspect.isclass(value) else getattr(value, "__func__", value)
    if not inspect.isfunction(function):
        return None
    return {
        k: v for k, v in inspect.signature(function).parameters.items() if k not in ("self", "cls")
    }


def test_the_reference_has_every_public_name():
    # It leaves PopART's variants of the optimizers to their own table.
    variants = (
        TEXTS[ROOT / "docs/optimizers.md"].split("### PopART's variants")[1].split("\n## ")[0]
    )
    shown = set(re.findall(r"\w+", " ".join(code_spans(REFERENCE + variants))))
    names = set()
    for name, value in public_classes_and_functions():
        is_error = inspect.isclass(value) and issubclass(value, Exception)  # Only Taut makes them.
        names |= {name} if is_error else {name, *(parameters_of(value) or ())}
    assert names - shown == set()


def test_the_signatures_in_the_reference_are_the_real_ones():
    real = {}
    for name, value in public_classes_and_functions():
        if (parameters := parameters_of(value)) is not None:
            real.setdefault(name, []).append(parameters)

    def fits(call, parameters):
        names = [x.id for x in call.args if isinstance(x, ast.Name)]
        defaults = {x.arg: ast.literal_eval(x.value) for x in call.keywords if x.arg}
        return names == list(parameters)[: len(names)] and all(
            name in parameters and parameters[name].default == value
            for name, value in defaults.items()
        )

    # Python allows no "..." after a keyword.
    spans = [x.replace(", ...", "") for x in code_spans(REFERENCE) if re.fullmatch(r"\w+\(.*\)", x)]
    calls = [(x, ast.parse(x, mode="eval").body) for x in spans if x.split("(")[0] in real]
    assert len(calls) > 40
    assert [
        x for x, call in calls if not any(fits(call, each) for each in real[call.func.id])
    ] == []
