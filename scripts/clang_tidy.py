"""Runs clang-tidy on the project's sources in parallel, skipping those that have passed before.

A pass is remembered under a hash of all that it depends on: the file, the project headers that it
includes, its flags, the configuration and clang-tidy's version. The checkout's path is left out,
so that checkouts share their results.
"""

import argparse
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

CLANG_TIDY = "clang-tidy-22"
ROOT = Path(__file__).resolve().parent.parent
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "taut/clang-tidy"


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@dataclass(frozen=True)
class Source:
    path: Path
    compiler: str
    flags: list[str]

    def files_read(self) -> list[Path]:
        """The file itself and every header that it includes, other than the system's."""
        rule = output_of(self.compiler, *self.flags, "-MM", self.path)
        return [Path(word) for word in shlex.split(rule.replace("\\\n", " "))[1:]]


def project_sources(build: Path) -> list[Source]:
    sources = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        path = Path(entry["file"]).resolve()
        if path.is_relative_to(ROOT) and not path.is_relative_to(ROOT / "build"):
            compiler, *arguments = shlex.split(entry["command"])
            sources[path] = Source(path, compiler, arguments[: arguments.index("-o")])
    return list(sources.values())


def fingerprint(source: Source, settings: str) -> str:
    parts = [settings, *source.flags]
    for path in source.files_read():
        parts += [str(path), path.read_text()]
    return hashlib.sha256("\0".join(parts).replace(str(ROOT), "").encode()).hexdigest()


def passes(source: Source, settings: str) -> bool:
    record = PASSES / fingerprint(source, settings)
    if record.exists():
        return True
    # omp.h comes with the compiler. The compiler's warnings are the build's business.
    builtin_headers = output_of(source.compiler, "-print-file-name=include").strip()
    flags = [*source.flags, "-idirafter", builtin_headers, "-w"]
    result = subprocess.run(
        [CLANG_TIDY, "--quiet", source.path, "--", *flags], capture_output=True, text=True
    )
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
        return False
    record.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description="Runs clang-tidy on the project's sources.")
    parser.add_argument("build", type=Path, help="the folder with compile_commands.json")
    parser.add_argument("paths", type=Path, nargs="*", default=[ROOT], help="files or folders")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()

    sources = [
        source
        for source in project_sources(args.build)
        if any(source.path.is_relative_to(path.resolve()) for path in args.paths)
    ]
    version = next(line for line in output_of(CLANG_TIDY, "--version").splitlines() if line)
    settings = version + (ROOT / ".clang-tidy").read_text()
    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(args.jobs) as pool:
        verdicts = list(pool.map(lambda source: passes(source, settings), sources))

    print(f"clang-tidy: {sum(verdicts)} of {len(verdicts)} files are clean")
    return 0 if verdicts and all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
