#!/usr/bin/env bash
# Installs the package into a clean virtual environment, and trains a model with it there.
# It is built without MPI, since all other checks have that.
set -euo pipefail

root=$(realpath "$(dirname "$0")/..")
scratch=$(mktemp --directory)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH

python3 -m venv "$scratch/venv"
"$scratch/venv/bin/pip" install --quiet --config-settings=cmake.define.TAUT_WITH_MPI=OFF "$root"

cd "$scratch"
ls venv/lib/python3*/site-packages/taut/{py.typed,_native.pyi}
venv/bin/python "$root/examples/linear_regression.py"

refusal=$(! OMPI_COMM_WORLD_SIZE=2 venv/bin/python -c 'import taut; taut.world()' 2>&1)
grep 'UnsupportedError: this build of Taut has no MPI' <<<"$refusal"
