"""`env` and `device_env`, in which a variable's own name stands for the image's value."""

import pytest

from support.project import TINY

CUDA = TINY.replace("[cpu]", "[cpu, cuda12]")
DRIVER = "/usr/local/nvidia/lib64:/usr/local/nvidia/lib"


def test_a_variable_extends_the_devices_value_or_else_the_bases(tiny):
    tiny.matrix(
        CUDA,
        "env: {LD_LIBRARY_PATH: '/x:$LD_LIBRARY_PATH', FLAGS: '${FLAGS} -a $HOME $FLAGS_2'}\n",
        "device_env: {cuda12: {FLAGS: $FLAGS -b}}",
    )
    cpu, cuda = (tiny.open().spec(f"jax1.0.0-{device}") for device in ("cpu", "cuda12"))
    assert cuda.environment({})["LD_LIBRARY_PATH"] == f"/x:{DRIVER}"
    assert cpu.environment({})["LD_LIBRARY_PATH"] == "/x"
    assert cpu.environment({"LD_LIBRARY_PATH": "/base"})["LD_LIBRARY_PATH"] == "/x:/base"
    assert cuda.environment({"FLAGS": "-0"})["FLAGS"] == "-0 -a $HOME $FLAGS_2 -b"
    tiny.run("render")
    dockerfile = (tiny.root / "images/jax1.0.0-cpu/Dockerfile").read_text()
    assert 'LD_LIBRARY_PATH="/x${LD_LIBRARY_PATH:+:}${LD_LIBRARY_PATH}"' in dockerfile


@pytest.mark.integration
def test_an_extended_path_holds_in_login_shells(tiny):
    path = tiny.matrix(TINY, "env: {PATH: '/my app/*:$PATH:/last'}").image("jax1.0.0-cpu").env["PATH"]
    assert path.startswith("/my app/*:/opt/venv/bin:/opt/python/bin:")
    assert path.endswith(":/bin:/last")
    shown = tiny.shell(
        "jax1.0.0-cpu", "printenv PATH; bash -lc 'printenv PATH'; env -i sh -lc 'printenv PATH'"
    )
    assert shown.splitlines() == [path] * 3


@pytest.mark.matrix
def test_python_3_10_has_its_venv_bytecode_and_scripts(tiny, index):
    index.add_jax("0.9.0", python=">=3.10")
    index.add("lib", "1.0", {"lib.py": "print(1)"})
    script = """touch /tmp/start; python -c 'import lib, ssl, sqlite3'; find /opt -newer /tmp/start
        . /opt/venv/bin/activate; jax-job 'python -V | cut -c-11'; jax-doctor --help > /dev/null"""
    tiny.matrix(TINY.replace("1.0.0", "0.9.0"), "python: '3.10'\npackages: [lib]")
    assert tiny.shell("jax0.9.0-cpu", script) == "1\nPython 3.10\n"
