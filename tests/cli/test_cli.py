"""The ways in: the installed command, build.py, make, and jaxstack installed outside the checkout."""

import os
import pty
import pwd
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

from jaxstack import __version__
from support.project import CHECKOUT, JAXSTACK, TINY

UV = [str(Path(sys.executable).with_name("uv")), "--system-certs", "--no-python-downloads", "--quiet"]


@pytest.mark.integration
def test_build_py_is_jaxstack():
    output = subprocess.check_output([sys.executable, CHECKOUT / "build.py", "--version"], text=True)
    assert output == f"jaxstack, version {__version__}\n"


@pytest.mark.integration
def test_make_passes_the_stack_on_as_text(tmp_path):
    stack = f"STACK=x;touch {tmp_path}/a $(shell touch {tmp_path}/b)"
    result = subprocess.run(["make", "-C", CHECKOUT, "image", stack], capture_output=True, text=True)
    assert "there is no stack `x;touch`" in result.stderr
    assert not list(tmp_path.iterdir())


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "jaxstack", "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not {line.split("|")[-1].strip() for line in log.splitlines()} & {
        "pydantic",
        "pip",
        "docker",
        "rich",
        "jinja2",
    }


def test_the_shell_completes_stack_names(tiny):
    env = {"_JAXSTACK_COMPLETE": "bash_complete", "COMP_WORDS": "jaxstack build jax1", "COMP_CWORD": "2"}
    assert tiny.matrix(TINY).run(env=env).stdout == "plain,jax1.0.0-cpu\n"


def test_init_overwrites_nothing_and_f_names_its_matrix(tiny):
    tiny.run("init", "new folder")
    assert tiny.run("-f", "new folder/stacks.yaml", "render", "--check").stdout.count(": current") == 22
    tiny.write("new folder/stacks.yaml", "mine")
    assert "exists already" in tiny.run("init", "new folder", status=2).stderr
    assert (tiny.root / "new folder/stacks.yaml").read_text() == "mine"
    assert "Run `jaxstack init`" in tiny.run("list", status=2).stderr


@pytest.mark.integration
def test_one_failing_stack_does_not_stop_the_others(tiny):
    tiny.matrix(TINY.replace("[cpu]", "[tpu, cpu]"))
    assert list(tiny.json("build", "--no-test", status=1)) == ["jax1.0.0-cpu"]


@pytest.mark.parametrize("terminal", [True, False])
def test_bars_are_drawn_only_on_a_terminal(tiny, terminal):
    ours, theirs = pty.openpty() if terminal else os.pipe()
    env = tiny.matrix(TINY).env | {"CI": "", "TERM": "xterm"}
    with subprocess.Popen([JAXSTACK, "lock"], cwd=tiny.root, env=env, stderr=theirs):
        os.close(theirs)
        output = subprocess.run(["cat"], stdin=ours, capture_output=True).stdout
    os.close(ours)
    assert b"locking jax1.0.0-cpu" in output
    assert (b"\x1b[" in output) == terminal


def test_doctor_examines_another_interpreter(tiny, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    assert tiny.json("doctor", "--python", tmp_path / "venv", status=1)["ok"] is False
    assert "no such interpreter" in tiny.run("doctor", "--python", "nowhere", status=2).stderr


@pytest.mark.integration
def test_the_wheel_holds_one_copy_of_the_templates_and_the_locks(tmp_path):
    subprocess.run([*UV, "build", "--wheel", "--out-dir", tmp_path, CHECKOUT], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    assert [path.parent.name for path in tmp_path.rglob("Dockerfile*")] == ["templates"]
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run([sys.executable, "-m", "jaxstack", "init", "new"], cwd=tmp_path, env=env, check=True)
    for path in (tmp_path / "new").rglob("*.*"):
        assert (
            path.is_dir() or path.read_bytes() == (CHECKOUT / path.relative_to(tmp_path / "new")).read_bytes()
        )


@pytest.mark.matrix
@pytest.mark.parametrize(("source", "user"), [("git", "root"), ("wheel", "nobody")])
def test_installed_elsewhere_it_builds_the_same_image(shipped, source, user):
    """The user gets subordinate IDs, as `useradd` gives them, in a private copy of /etc."""
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        home.chmod(0o755)
        subprocess.run([*UV, "build", "--wheel", "--out-dir", home, CHECKOUT], check=True)
        subprocess.run([*UV, "venv", "--python=/usr/bin/python3", home / "venv"], check=True)
        what = f"git+{CHECKOUT.as_uri()}" if source == "git" else next(home.glob("*.whl"))
        subprocess.run(
            [*UV, "pip", "install", "--link-mode=copy", "--python", home / "venv", what], check=True
        )
        (home / "subids").write_text(f"{user}:200000:65536\n")
        account = pwd.getpwnam(user)
        shutil.chown(home, account.pw_uid, account.pw_gid)
        script = f"""
            mount --bind subids /etc/subuid && mount --bind subids /etc/subgid
            exec setpriv --reuid={account.pw_uid} --regid={account.pw_gid} --clear-groups sh -ec '
                venv/bin/jaxstack init && venv/bin/jaxstack build jax0.7.0-cpu'"""
        env = {name: value for name, value in os.environ.items() if "CERT" in name or "CA_BUNDLE" in name}
        env |= {"HOME": name, "PATH": "/usr/bin:/bin"}
        output = subprocess.check_output(
            ["unshare", "--mount", "sh", "-ec", script], cwd=home, env=env, text=True
        )
    assert output.splitlines()[-1].endswith("checks: pass)")
    assert shipped.json("list", "jax0.7.0-cpu")[0]["digest"] in output
