#!/usr/bin/env bash
# Runs one fuzzer until its first finding, which it saves in build/fuzz/NAME/. The next run goes on
# from the inputs that this one kept.
#
#   scripts/fuzz.sh NAME MINUTES [FLAG OF LIBFUZZER...]
set -euo pipefail
cd "$(dirname "$0")/.."

name=$1
minutes=$2
folder=build/fuzz/$name
mkdir -p "$folder/corpus"
export ASAN_SYMBOLIZER_PATH=/usr/bin/llvm-symbolizer UBSAN_OPTIONS=print_stacktrace=1 TAUT_CHECK=1
"build/sanitize/tests/fuzz/${name}_fuzzer" \
  -max_total_time=$((minutes * 60)) -max_len=16384 -timeout=20 -malloc_limit_mb=1024 \
  -close_fd_mask=2 -artifact_prefix="$folder/" "${@:3}" "$folder/corpus" "$folder/seeds"
