#!/usr/bin/env bash
# Cross-builds the library and the command for aarch64, trains the benchmarks' mlp with them under
# qemu, and compares each step's loss with this machine's. `make check-aarch64` installs the tools.
#
#   scripts/check_aarch64.sh PACKAGE...     the Debian packages of the libraries that Taut needs
set -euo pipefail
cd "$(dirname "$0")/.."

cache=${XDG_CACHE_HOME:-$HOME/.cache}/taut/aarch64
export TAUT_SYSROOT=$cache/root

# With an apt state of its own, so that the system learns of no other architecture.
if [[ ! -e $cache/complete || $(<"$cache/complete") != "$*" ]]; then
  mkdir -p "$cache"/{lists,archives}/partial "$TAUT_SYSROOT"
  touch "$cache/status"
  apt=(apt-get --quiet=2 -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o APT::Sandbox::User="$(id --user --name)" -o Debug::NoLocking=1 -o Dir::Cache="$cache"
    -o Dir::State::Lists="$cache/lists" -o Dir::State::Status="$cache/status")
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends libc6-dev libgomp1 "$@"
  for package in "$cache"/archives/*.deb; do dpkg --extract "$package" "$TAUT_SYSROOT"; done
  find "$TAUT_SYSROOT" -lname '/*' \
    -exec sh -c 'ln --symbolic --force "$TAUT_SYSROOT$(readlink "$1")" "$1"' - {} \;
  echo "$*" >"$cache/complete"
fi

cmake -S . -B build/aarch64 -G Ninja --log-level=WARNING --toolchain cmake/aarch64.cmake \
  -DTAUT_WITH_MPI=OFF
cmake --build build/aarch64 --parallel "${JOBS:-$(nproc)}"

scratch=$(mktemp --directory)
trap 'rm -rf "$scratch"' EXIT
python benchmarks/workloads.py export "$scratch" mlp
train() {
  "${@:2}" train "$scratch/mlp.onnx" --data "$scratch/mlp.npz" --epochs 10 \
    --results "$scratch/$1.npz" -o "$scratch/$1.onnx"
}
train arm qemu-aarch64 -L "$TAUT_SYSROOT" build/aarch64/bin/taut
train here taut >/dev/null

python - "$scratch" <<'END'
import sys
import numpy as np

arm, here = (np.load(f"{sys.argv[1]}/{name}.npz")["loss"] for name in ("arm", "here"))
np.testing.assert_allclose(arm, here, rtol=1e-3)
assert arm[-1] < arm[0] / 2
print(f"The losses differ from this machine's by at most {abs(arm - here).max():.1e}")
END
