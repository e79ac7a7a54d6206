"""A notebook as a workload's check."""

import json
import sys
from pathlib import Path

import pytest

from jaxstack.checks import workload
from jaxstack.host import process
from support.index import Index
from support.project import TINY, Folder

STACK = "jax1.0.0-cpu-w"
EXITS = [
    "import sys; sys.exit()",
    "exit()",
    "raise SystemExit(0)",
    "import os; os._exit(0)",
    "import os; os.execvp('true', ['true'])",
]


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
