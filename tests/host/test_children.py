"""Child processes: how much of their output is kept, how they end, and what they leave behind."""

import json
import os
import signal
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import pytest

from jaxstack.checks import workload
from jaxstack.host import process
from support.index import Index
from support.project import JAXSTACK, TINY, Folder

STACK = "jax1.0.0-cpu-w"
EXITS = [
    "import sys; sys.exit()",
    "exit()",
    "raise SystemExit(0)",
    "import os; os._exit(0)",
    "import os; os.execvp('true', ['true'])",
]


def test_only_the_end_of_a_noisy_childs_output_is_held():
    tracemalloc.start()
    script = "for to in 1 2; do (head -c 100000000 /dev/zero; echo end $to) >&$to; done"
    outcome = process.capture(["sh", "-c", script], only_tail=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (outcome.stdout[-6:], outcome.stderr[-6:]) == ("end 1\n", "end 2\n")
    assert peak < 8 * process.KEPT_BYTES
    assert len(process.tail(outcome.stdout)) <= 2000


def test_output_that_is_data_stays_whole_and_a_time_limit_holds_for_an_endless_one():
    text = "x" * 2 * process.KEPT_BYTES
    assert process.capture(["cat"], stdin=text.encode()).stdout == text
    assert process.capture(["true"], stdin=text.encode()).status == 0
    assert process.capture(["yes"], timeout=0.2, only_tail=True).status is None


def write_notebook(folder, name, *cells):
    folder.write(name, json.dumps({"cells": [{"cell_type": "code", "source": cell} for cell in cells]}))


def run_here(job, python, folder):
    for path, content in job.files.items():
        (folder / Path(path).name).write_bytes(content)
    return process.capture([python, *(Path(path).name for path in job.files)], cwd=folder)


def with_checks(folder, names, more=""):
    return folder.matrix(TINY, f"workloads: {{w: {{stacks: '*', checks: {names}, {more}}}}}")


@pytest.mark.parametrize("cell", EXITS)
def test_a_notebook_that_exits_early_fails_whatever_is_saved_meanwhile(tiny, tmp_path, cell):
    write_notebook(tiny, "n.ipynb", "x = 1", cell, "x = 2")
    stack = with_checks(tiny, ["n.ipynb"]).open().stack(STACK)
    (early,) = workload.read_checks(stack)
    write_notebook(tiny, "n.ipynb", "x = 1")
    (whole,) = workload.read_checks(stack)
    outcome = run_here(early.job, sys.executable, tmp_path)
    assert (outcome.status, outcome.stderr) == (1, "cell 2: the notebook exited before its end\n")
    assert run_here(whole.job, sys.executable, tmp_path).status == 0
    assert early.digest != whole.digest


@pytest.mark.matrix
def test_a_notebook_that_exits_early_fails_under_ipython(tmp_path, cache):
    index = Index(tmp_path / "index", forward=True)
    index.add_jax()
    folder, cells = Folder(tmp_path / "project", cache, index), [*EXITS, "quit", "%who"]
    for number, cell in enumerate(cells):
        write_notebook(folder, f"{number}.ipynb", cell, "x = 2")
    with_checks(folder, [f"{number}.ipynb" for number in range(len(cells))], "packages: [ipython]")
    *early, whole = folder.json("test", STACK, status=1)[STACK]["checks"][-len(cells) :]
    index.close()
    assert all("exited before its end" in check["summary"] for check in early)
    assert whole["status"] == "pass"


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
