#!/usr/bin/env bash
# Trains a small byte-level GPT on this repository's licence and manual, and prints a sample.
# `make demo` builds the programs that it calls and puts them on the PATH.
#
#   examples/gpt/demo.sh OUTPUT_FOLDER
set -euo pipefail

root=$(realpath "$(dirname "$0")/../..")
mkdir -p "$1"
cd "$1"

show() {
  printf '\n$ %s\n' "$*"
  "$@"
}

show gpt_model gpt.onnx
cat "$root"/{LICENSE,docs/*.md} | show gpt_data train.npz validation.npz

job=(gpt.onnx --data train.npz --loss cross-entropy --lr 2e-3 --weight-decay 0.6 --batch-size 32)
show taut plan "${job[@]}"
show taut train "${job[@]}" --validation validation.npz --epochs 5 -o trained.onnx

show gpt_sample trained.onnx The | fold --spaces --width=100
