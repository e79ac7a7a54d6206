#!/bin/bash
# Usage: changes.sh SKIPPED FOLDER COMMAND...
# Runs the command in FOLDER, and writes what it changed to stdout as a layer's tar. SKIPPED is a regular
# expression for more paths to leave out.
set -euo pipefail
skipped='proc|sys|dev|\.dockerenv|etc/(hosts|hostname|resolv\.conf)'${1:+|$1}
folder=$2
shift 2

# The image's PATH and locale are for the command alone.
tool() { LC_ALL=C PATH=/usr/bin:/bin "$@"; }
# Any change to a file changes its ctime, and a moved file has another path.
list() {
    tool find . -regextype egrep -mindepth 1 -regex "\./($skipped)" -prune -o -printf '%y%C@ %p\0' | tool sort -z
}
paths() { tool cut -z -d ' ' -f 2- | tool sort -z; }

cd /
state=$(tool mktemp -d /dev/changes-XXXXXX)
list > "$state/before"
tool mkdir -p "$folder"
# File times move in ticks of up to 10 ms, and a change must not share a tick with the listing.
tool sleep 0.02
(cd "$folder" && exec "$@") >&2

list > "$state/after"
declare -A gone
while IFS= read -r -d '' path; do
    gone[$path]=1
    parent=${path%/*}
    if [[ ! ${gone[$parent]:-} && -d $parent && ! -L $parent ]]; then : > "$parent/.wh.${path##*/}"; fi
done < <(tool comm -z -23 <(paths < "$state/before") <(paths < "$state/after"))
if [[ ${gone[*]:-} ]]; then list > "$state/after"; fi
# Each path's folders go in too, as a layer that left them out would reset their owners and modes.
tool comm -z -13 "$state/before" "$state/after" | paths |
    tool sed -zn ':up; p; s|/[^/]*$||; t up' | tool sort -zu |
    tool tar --create --numeric-owner --no-recursion --null --files-from - --warning=no-file-ignored
