"""Rewrites the table of ops in docs/operators.md from the library's own."""

import re
from collections import defaultdict
from pathlib import Path

import onnx

import taut

PAGE = Path(__file__).parents[1] / "docs/operators.md"
START, END = "<!-- `make docs` writes this. -->\n", "<!-- Up to here. -->\n"


def table() -> str:
    families: dict[str, list[str]] = defaultdict(list)
    supported = taut.experimental.supported_ops()
    for op in supported:
        families[op.family].append(f"`{op.name}`")
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    missing = [f"`{name}`" for name in sorted(standard - {op.name for op in supported})]
    rows = [*sorted(families.items()), ("**Not supported**", missing)]
    lines = [f"| {family} | {' '.join(ops)} |\n" for family, ops in rows]
    return "".join(["| Family | Ops |\n|---|---|\n", *lines])


def updated(page: str) -> str:
    before, _, after = re.split(f"{START}(.*){END}", page, flags=re.DOTALL)
    return f"{before}{START}\n{table()}\n{END}{after}"


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text()))
