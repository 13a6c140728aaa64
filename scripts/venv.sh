#!/usr/bin/env bash
# Points LINK at a virtual environment that holds these requirements, making it if need be.
# It is named after its contents, so every checkout with the same requirements shares it.
#
#   scripts/venv.sh LINK REQUIREMENTS...
set -euo pipefail

link=$1
shift
key=$({ python3 -VV && cat "$@"; } | sha256sum | cut -c1-16)
venv=${XDG_CACHE_HOME:-$HOME/.cache}/taut/venv-$key

if [[ ! -e $venv/complete ]]; then
  echo "Installing $* into $venv" >&2
  python3 -m venv --clear "$venv"
  "$venv/bin/pip" install --quiet "${@/#/--requirement=}"
  touch "$venv/complete"
fi
mkdir -p "$(dirname "$link")"
ln --symbolic --force --no-target-directory "$venv" "$link"
