#!/usr/bin/env bash
# Installs those of these Debian packages that are missing.
#
#   scripts/install_packages.sh PACKAGE...
set -euo pipefail

missing=()
for package in "$@"; do
  status=$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null || true)
  [[ $status == installed* ]] || missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

apt=(env DEBIAN_FRONTEND=noninteractive apt-get --quiet --yes)
((EUID == 0)) || apt=(sudo "${apt[@]}")

echo "Installing missing packages: ${missing[*]}" >&2
"${apt[@]}" update >&2
"${apt[@]}" install --no-install-recommends "${missing[@]}" >&2
