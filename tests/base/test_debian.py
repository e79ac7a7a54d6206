"""Setting up Debian."""

import os
import signal
import subprocess
import time

import pytest

from support.project import JAXSTACK, TINY

pytestmark = pytest.mark.integration


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_a_killed_build_takes_mmdebstrap_and_its_files_with_it(tiny, tmp_path, kill):
    # The stand-in and its worker hold a lock for as long as either runs.
    script = """#!/bin/sh
        trap '' TERM; exec 9> "$0.lock"; flock 9; sleep 600 &
        touch "$TMPDIR/big" "$0.started"; wait"""
    tiny.write("bin/mmdebstrap", script).chmod(0o755)
    (temporary := tmp_path / "tmp").mkdir()
    tiny.write("stacks.yaml", f"{TINY}apt: [never-made]")
    env = tiny.env | {"PATH": f"{tiny.root}/bin:{tiny.env['PATH']}", "TMPDIR": str(temporary)}
    with subprocess.Popen([JAXSTACK, "build"], cwd=tiny.root, env=env, start_new_session=True) as build:
        while not (tiny.root / "bin/mmdebstrap.started").exists():
            assert build.poll() is None
            time.sleep(0.05)
        kill(build.pid, signal.SIGKILL)
    subprocess.run(["flock", "--wait=60", tiny.root / "bin/mmdebstrap.lock", "true"], check=True)
    for _ in range(600):
        time.sleep(0.05 * any(temporary.glob("mmdebstrap-*")))
    assert not list(temporary.glob("mmdebstrap-*"))
