"""Running the host's programs."""

import subprocess

from uv import find_uv_bin


def run(command, *, status=0, **options):
    """`status` is the exit status to insist on, or None. Any other one fails with the command's output."""
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert status in (None, result.returncode), result.stdout + result.stderr
    return result


def uv(*arguments):
    run([find_uv_bin(), "--quiet", "--system-certs", "--no-config", *arguments])
