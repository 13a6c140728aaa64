#!/usr/bin/env bash
# Installs the package into a clean virtual environment, and trains a model with it there.
set -euo pipefail

root=$(realpath "$(dirname "$0")/..")
scratch=$(mktemp --directory)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH

python3 -m venv "$scratch/venv"
"$scratch/venv/bin/pip" install --quiet "$root"

cd "$scratch"
ls venv/lib/python3*/site-packages/taut/{py.typed,_native.pyi}
venv/bin/python "$root/examples/linear_regression.py"
