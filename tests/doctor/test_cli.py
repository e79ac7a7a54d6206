"""The command line, the single file and the child processes."""

import ast
import contextlib
import io
import os
import select
import signal
import subprocess
import sys
import zipfile

import pytest
from doctor.environments import package, statuses

from jax_doctor.bundle import bundle
from jax_doctor.children import Children, Step
from jax_doctor.results import Report, Result


def test_the_bundle_is_stored_undated_and_written_for_python_3_9():
    data = bundle()
    assert data.startswith(b"#!/usr/bin/env python3\n")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = archive.infolist()
        assert archive.namelist() == sorted(archive.namelist())
        assert {(m.compress_type, m.date_time[0], m.external_attr >> 16) for m in members} == {
            (0, 1980, 0o100644)
        }
        for member in members:
            ast.parse(archive.read(member), feature_version=(3, 9))


def test_the_table_keeps_a_fix_on_one_line():
    fix = "pip install " + "x" * 200
    report = Report((Result("one", "pass", "fine"), Result("two", "fail", "word " * 50, ("flax",), fix)))
    lines = [line.strip() for line in report.table().splitlines()]
    assert lines[-3:] == ["culprits: flax", f"fix: {fix}", "1 pass, 1 fail"]
    assert lines[1].startswith("FAIL")


def test_an_unknown_status_is_refused():
    with pytest.raises(ValueError, match="skipped"):
        Result("one", "skipped", "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--only", "verions"], "versions"),
        (["--scan", "/no/such"], "/no/such does not exist"),
        (["--lock", "/no/such"], "/no/such"),
        (["--lock", "/dev/null"], "pins no package"),
        (["--timeout", "0"], "positive"),
        (["explain", "/no/such"], "/no/such"),
        (["memory", "--target", "cpu", "--step", "train.py"], "FILE:FUNCTION"),
        (["memory", "--target", "cpu", "--step", "/no/such.py:step"], "not a file"),
    ],
)
def test_bad_input_gets_a_message_and_status_2(empty, arguments, message):
    done = empty.run(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_an_unknown_device_in_the_environment_is_refused(empty):
    done = empty.setting(JAXSTACK_DEVICE="gpu").run()
    assert done.returncode == 2
    assert "JAXSTACK_DEVICE" in done.stderr


def test_an_environment_without_jax_is_reported(empty):
    results = empty.report()
    assert statuses(results, "fail") == {"versions", "backend-init"}
    assert results["versions"].packages == ("jax", "jaxlib")
    assert results["sharded-train-step"].status == "unverified"


def test_a_check_that_does_not_apply_is_no_pass(empty):
    assert empty.check("pjrt-options").status == "unverified"


@pytest.mark.parametrize(
    ("code", "flags", "message"),
    [
        ("import ctypes; ctypes.string_at(0)", [], "SIGSEGV"),
        (
            "import os; print('last words', flush=True); os._exit(3)",
            [],
            "status 3 after printing: last words",
        ),
        ("import time; time.sleep(600)", ["--timeout", "1"], "no answer within 1 s"),
    ],
)
def test_a_jax_that_dies_on_import_is_reported(empty, layer, code, flags, message):
    result = empty.layered(package(layer, "jax==0.7.0", {"jax/__init__.py": code})).check(
        "backend-init", *flags
    )
    assert (result.status, result.packages) == ("fail", ("jax",))
    assert message in result.summary


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_child_outlives_the_doctor(layer, tmp_path, ending):
    os.mkfifo(fifo := tmp_path / "fifo")
    code = f"import time\nwith open('{fifo}', 'w'): time.sleep(600)"
    package(layer, "jax==0.7.0", {"jax/__init__.py": code})
    command = [sys.executable, "-m", "jax_doctor", "--only", "backend-init"]
    environ = {"PYTHONPATH": str(layer), "TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, env=environ, stderr=subprocess.PIPE) as parent:
        child = os.open(fifo, os.O_RDONLY)  # opens once the child runs, and is readable once it has ended
        parent.send_signal(ending)
        assert parent.stderr.read() == b""
    assert select.select([child], [], [], 60)[0]
    os.close(child)
    assert ending == signal.SIGKILL or not list(tmp_path.glob("jax-doctor-*"))


def test_only_the_start_and_end_of_a_noisy_step_are_kept(layer):
    (layer / "noisy.py").write_text("print('first')\nfor _ in range(50): print('x' * 2**20)\nprint('last')")
    (layer / "quiet.py").write_text("print('second step')")
    steps = [Step("imports.load", (module,)) for module in ("noisy", "quiet")]
    with contextlib.closing(Children()) as children:
        noisy, quiet = children.run(steps, {"PYTHONPATH": str(layer)}, 120)
    assert (noisy.log[:6], noisy.log[-5:], quiet.log) == ("first\n", "last\n", "second step\n")
    assert len(noisy.log) < 2**20
