#!/bin/bash
# Runs mmdebstrap with a temporary folder of its own. On SIGTERM, ends all of it and removes the folder.
job= folder=
clean_up() {
    trap '' TERM
    [ -z "$job" ] || kill -KILL -- "-$job"
    # An ordinary user's mmdebstrap makes its files under subordinate IDs.
    [ "$EUID" = 0 ] || as_owner=(unshare --map-root-user --map-auto)
    for _ in 1 2 3; do "${as_owner[@]}" rm -rf --one-file-system "$folder" && break || sleep 1; done
}
trap 'clean_up &> /dev/null' EXIT
trap 'exit 143' TERM

# Not in the cache, which apt's own user may be unable to enter.
folder=$(mktemp -d --tmpdir mmdebstrap-XXXXXXXX) && chmod 1777 "$folder" || exit
# `timeout` starts a process group, which then holds all of mmdebstrap's workers.
TMPDIR=$folder timeout 0 mmdebstrap "$@" &
job=$!
wait "$job"
