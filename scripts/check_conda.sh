#!/usr/bin/env bash
# Builds Taut with conda-forge's oneDNN 3 and Highway in place of Debian's, and runs the C++ tests.
# It needs micromamba. `make check-conda` installs the rest.
set -euo pipefail
cd "$(dirname "$0")/.."

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/taut/conda
[[ -e $prefix/lib/libdnnl.so ]] ||
  micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge 'onednn>=3=*omp*' libhwy

# They come with a newer C++ and OpenMP runtime, which must be found ahead of the system's.
runtime="-L$prefix/lib -Wl,-rpath,$prefix/lib"
PKG_CONFIG_PATH=$prefix/lib/pkgconfig LDFLAGS=$runtime cmake -S . -B build/conda -G Ninja \
  --log-level=WARNING -DTAUT_BUILD_CLI=OFF -DTAUT_BUILD_TESTS=ON \
  -DDNNL_LIBRARY="$prefix/lib/libdnnl.so" -DDNNL_INCLUDE_DIR="$prefix/include" \
  -DOpenMP_gomp_LIBRARY="$prefix/lib/libgomp.so"
cmake --build build/conda --parallel "${JOBS:-$(nproc)}"

micromamba list --prefix "$prefix" 'onednn|libhwy'
for library in libdnnl libhwy; do
  ldd build/conda/tests/cpu_test | grep "$prefix/lib/$library"
done
ctest --test-dir build/conda --output-on-failure
