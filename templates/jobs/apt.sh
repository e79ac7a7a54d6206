#!/bin/bash
# Installs the Debian packages named as arguments, and writes what changed to stdout as a layer's tar.
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive LC_ALL=C
cd /

list() {
    local passing='proc|sys|dev|tmp|run|\.dockerenv|etc/(hosts|hostname|resolv\.conf)'
    local dated='var/(cache/(apt|ldconfig)|lib/apt/lists|log/(apt|[^/]*\.log))'
    find . -regextype egrep -mindepth 1 -regex "\./($passing|$dated)" -prune -o "$@" -print0 | sort -z
}

list > /tmp/before
touch /tmp/started
apt-get update --error-on=any >&2
apt-get install -y --no-install-recommends "$@" >&2
list | comm -z -23 /tmp/before - | while IFS= read -r -d '' gone; do
    if [ -d "${gone%/*}" ]; then : > "${gone%/*}/.wh.${gone##*/}"; fi
done
list -cnewer /tmp/started | tar --create --numeric-owner --no-recursion --null --files-from -
