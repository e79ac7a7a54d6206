#!/bin/bash
# Records what is installed now, for Dockerfiles written for Google's JAX AI Image:
#   bash /jax-ai-image/generate_manifest.sh PREFIX=name COMMIT_HASH=sha
set -euo pipefail

prefix=jaxstack commit=
for argument in "$@"; do
    case $argument in
        PREFIX=*) prefix=${argument#*=} ;;
        COMMIT_HASH=*) commit=${argument#*=} ;;
        *) echo "ignoring $argument: expected PREFIX=... or COMMIT_HASH=..." >&2 ;;
    esac
done

manifest="$(dirname "$0")/${prefix//\//_}_manifest.txt"
{
    printf 'PREFIX=%s\nCOMMIT_HASH=%s\n\n# Python packages\n' "$prefix" "$commit"
    /opt/venv/bin/python -m pip freeze --all
    printf '\n# Debian packages\n'
    dpkg-query --show --showformat '${Package}=${Version}\n'
} > "$manifest"
echo "wrote $manifest"
