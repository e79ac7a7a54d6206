"""`jaxstack fix`, for a stack and for an environment."""

import os
import shlex
import subprocess
import sys
from datetime import date

import pytest
from packaging.version import Version
from uv import find_uv_bin

from jax_doctor.results import Report, Result
from jaxstack import runtime
from jaxstack.api import upkeep
from jaxstack.checks import suite
from jaxstack.search import halving, repair
from jaxstack.solver import releases
from support.project import TINY, Folder

STACK = "jax1.0.0-cpu-w"
WORKLOAD = (
    "workloads:\n  w:\n    stacks: [jax1.0.0-cpu]\n    packages:\n      # ours\n      - newlib  # why\n"
)
WORKS, BREAKS = {"newlib.py": ""}, {"newlib.py": "raise ImportError('gone from jax')"}


def importing(store, build, own, options):
    """In place of the checks, which stand-ins for jax cannot pass."""
    outcome = runtime.run(store, build.image, runtime.Job(["python", "-c", "import newlib"]))
    missing = ("helper",) if "'helper'" in outcome.stderr else ()
    surplus = ("rival",) if "clashes with rival" in outcome.stderr else ()
    status = "fail" if outcome.status else "pass"
    result = Result("imports", status, outcome.stderr, ("newlib",), missing=missing, surplus=surplus)
    return Report((*(Result(name, "pass", "") for name in build.stack.device.required_checks), result))


@pytest.fixture
def fix(tiny, monkeypatch):
    monkeypatch.setattr(suite, "run", importing)
    for name in set(os.environ) - set(tiny.env):
        monkeypatch.delenv(name)
    for name, value in tiny.env.items():
        monkeypatch.setenv(name, value)
    tiny.matrix(TINY, WORKLOAD)
    return lambda: upkeep.fix(tiny.open(), STACK)


@pytest.mark.integration
def test_the_nearest_release_that_passes_is_written_with_its_date(fix, tiny, index):
    for version, (files, day) in enumerate(
        [(WORKS, "2023"), (BREAKS, "2024"), (BREAKS, "2026"), (WORKS, "2027")]
    ):
        index.add("newlib", str(version), files, day=f"{day}-01-01")
    before = (tiny.root / "stacks.yaml").read_text()
    assert [str(change) for change in fix().changes] == ["newlib 1 -> 3"]
    added = '      - "newlib==3"\n    dates: {newlib: 2027-01-01}\n'
    assert (tiny.root / "stacks.yaml").read_text() == before + added
    assert (tiny.open().locks(STACK).state, tiny.pins(STACK)["newlib"]) == ("current", "3")
    assert fix().status == "sound"


@pytest.mark.integration
@pytest.mark.parametrize("resolution", ["highest", "lowest"])
def test_a_missing_package_is_added(fix, tiny, index, resolution):
    index.add("newlib", "1", {"newlib.py": "import helper"})
    index.add("helper", "0.1")
    index.add("helper", "1")
    tiny.matrix(TINY, f"{WORKLOAD}    resolution: {resolution}\n")
    assert [str(change) for change in fix().changes] == ["helper absent -> 1"]


@pytest.mark.integration
def test_a_surplus_package_is_excluded(fix, tiny, index):
    code = "import importlib.util as u; assert not u.find_spec('rival'), 'clashes with ' + 'rival'"
    index.add("newlib", "1", {"newlib.py": code}, requires=["rival"])
    index.add("rival", "1")
    assert [str(change) for change in fix().changes] == ["rival 1 -> absent"]
    assert tiny.open().stack(STACK).exclude == ("rival",)


@pytest.mark.integration
def test_where_only_another_jax_helps_it_is_offered_and_nothing_changes(fix, tiny, index, snapshot):
    index.add("newlib", "1", {"newlib.py": "import jax; assert jax.__version__ != '1.0.0'"})
    index.add_jax("1.1.0", day="2025-02-01")
    before = snapshot(tiny.root)
    result = fix()
    assert (result.status, result.other_jax, snapshot(tiny.root)) == ("failed", "1.1.0", before)


def test_a_check_that_no_longer_runs_is_not_mended():
    failed = [Result("a", "fail", ""), Result("b", "fail", "")]

    def left(**statuses):
        report = Report(tuple(Result(name, status, "") for name, status in statuses.items()))
        return sorted(each.name for each in repair.list_failures(report, failed))

    assert left(a="unverified") == left(a="fail", b="unverified") == ["a", "b"]
    assert left(a="pass", b="unverified") == []


@pytest.mark.parametrize(
    ("culprits", "missing", "expected"),
    [
        (("lib",), (), ["lib 3", "jax 1"]),
        (("tool", "lib"), (), ["lib 3", "tool 1"]),
        (("tool", "lib"), ("tool>=4",), ["tool 4", "lib 3"]),
    ],
)
def test_the_smallest_and_likeliest_changes_are_tried_first(culprits, missing, expected, monkeypatch):
    years = {"lib": 2020, "jax": 2022, "tool": 2023}
    monkeypatch.setattr(
        releases,
        "list_days",
        lambda _, name: {Version(str(n)): date(years[name], n, 1) for n in range(1, 5)},
    )
    tried = []
    start = repair.State(
        repair.Repair(), dict.fromkeys(years, "2"), (Result("a", "fail", "", culprits, missing=missing),)
    )
    repair.Search(None, lambda change, _: tried.append(str(change)), date(2022, 6, 1), True).run(start)
    assert tried[:2] == expected


def test_a_release_just_before_those_that_do_not_resolve_is_found(monkeypatch):
    days = {Version(str(n)): date(2000 + n, 1, 1) for n in range(1, 21)}
    monkeypatch.setattr(releases, "list_days", lambda *_: days)
    failures = (Result("a", "fail", "", ("lib",)),)

    def attempt(change, state):
        version = int(change.pins.get("lib", 1))
        return (
            repair.State(change, state.versions, () if version == 12 else failures) if version < 13 else None
        )

    start = repair.State(repair.Repair(), {"lib": "1"}, failures)
    assert repair.Search(None, attempt, date(2025, 1, 1), False).run(start).repair.pins == {"lib": "12"}


def test_a_late_patch_release_counts_as_old_as_its_series(monkeypatch):
    days = {"lib": {"2.0": 1, "2.1.0": 2, "2.1.1": 9, "2.2": 9}, "jax": {"0.7.0": 5}}
    monkeypatch.setattr(
        releases, "list_days", lambda _, name: {Version(v): date(2025, n, 1) for v, n in days[name].items()}
    )
    tried, versions = [], {"lib": "2.1.1", "jax": "0.7.0"}
    start = repair.State(repair.Repair(), versions, (Result("a", "fail", "", ("lib",)),))
    repair.Search(None, lambda change, _: tried.append(str(change)), date(2025, 5, 1), False).run(start)
    assert tried[0] == "lib 2.2"


@pytest.mark.parametrize("first", [0, 1, 5, 19, 20])
def test_the_nearest_turn_is_found_in_few_trials(first):
    tried = []
    found = halving.find_nearest(range(20), lambda each: tried.append(each) or each >= first)
    assert (found, len(tried) <= 9) == (first if first < 20 else None, True)


@pytest.mark.matrix
def test_an_environment_gets_a_tested_command_and_is_not_changed(tmp_path, cache):
    venv, uv = tmp_path / "venv", [find_uv_bin(), "--system-certs", "-q"]
    subprocess.run([*uv, "venv", f"--python={sys.executable}", venv], check=True)
    install = [*uv, "pip", "install", f"--python={venv}", "--no-deps"]
    subprocess.run(
        [*install, "jax==0.4.28", "jaxlib==0.4.28", "numpy==2.0.0", "ml-dtypes==0.3.1"], check=True
    )
    subprocess.run([*install, "scipy==1.13.1", "opt-einsum==3.3.0"], check=True)
    before = {path: path.stat().st_mtime_ns for path in venv.rglob("*")}
    command = Folder(tmp_path / "project", cache).json("fix", "--python", venv)["command"]
    assert {path: path.stat().st_mtime_ns for path in venv.rglob("*")} == before
    trigger = [venv / "bin/python", "-c", "import jax; jax.numpy.ones(1)"]
    assert subprocess.run(trigger, capture_output=True).returncode
    subprocess.run([*uv, *shlex.split(command)[1:]], check=True)
    subprocess.run(trigger, check=True)
