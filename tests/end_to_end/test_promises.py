"""What every image promises, under both runtimes."""

import json
import subprocess

import pytest

from jaxstack.runtime import Mount
from support.host import DECOYS, host_of
from support.project import TINY

STACK = "jax0.7.0-cpu"
JAX = 'python -c \'import importlib.metadata as m; print(m.version("jax"), m.version("jaxlib"))\''


@pytest.fixture(scope="module", params=["bubblewrap", "docker"])
def runtime_name(request):
    return request.param


@pytest.fixture(scope="module")
def host(shipped, runtime_name, docker):
    return host_of(shipped, STACK, runtime_name, docker)


@pytest.mark.parametrize("shell", ["bash -c", "bash -lc", "env -i bash -lc"])
def test_the_venv_is_on_path(host, shell):
    found = host.check_output(f"{shell} 'command -v python python3 pip uv f2py'")
    assert {path.rpartition("/")[0] for path in found.split()} == {"/opt/venv/bin"}


def test_the_venv_is_complete(host):
    assert "No broken requirements" in host.check_output("pip check && uv pip check")
    assert host.check_output(". /opt/venv/bin/activate && echo $VIRTUAL_ENV") == "/opt/venv"
    gone = host.check_output(
        "pip uninstall -qy optax pygments; find /opt/venv -ipath '*optax*' -o -name pygmentize"
    )
    assert gone == ""


def test_imports_compile_nothing_and_an_edit_still_counts(host):
    script = "touch /tmp/start; python -c 'import jax, ssl, sqlite3, lzma'; find /opt -newer /tmp/start"
    assert host.check_output(script) == ""
    edit = "echo 'print(42)' >> /opt/venv/lib/*/site-packages/toolz/__init__.py; python -c 'import toolz'"
    assert host.check_output(edit) == "42"


def test_it_is_root_with_the_usual_tools(host):
    assert host.user().uid == 0
    assert host.package("git").is_installed
    assert host.file("/tmp").mode == 0o1777
    assert host.check_output("date -ud @0 +%Y; sleep 0; command -v openssl tput").split() == [
        "1970",
        "/usr/bin/openssl",
        "/usr/bin/tput",
    ]
    assert (
        int(
            host.check_output(
                "python -c 'import ssl; print(len(ssl.create_default_context().get_ca_certs()))'"
            )
        )
        > 100
    )
    assert not host.backend.image.settings.get("Entrypoint")


def test_apt_works(host):
    assert (
        host.check_output("(apt-get update && apt-get install -y hello) > /dev/null && hello")
        == "Hello, world!"
    )


@pytest.mark.parametrize("install", ["pip install", "uv pip install", "uv pip install -c /opt/venv/empty"])
def test_an_install_cannot_move_jax(host, install):
    result = host.run(f"touch /opt/venv/empty; {install} flax==0.12.4 >&2; echo $?; {JAX}")
    assert result.stdout.split() == ["1", "0.7.0", "0.7.0"]
    assert "jax==0.7.0" in result.stdout + result.stderr


def test_an_install_can_move_the_rest_and_jax_after_the_override(host):
    script = f"""set -e
        pip install -q toolz==0.12.1 && uv pip install -q humanize==4.10.0
        pip list 2>&1 | grep -Ec 'toolz +0.12.1|humanize +4.10.0'
        jax-unpin > /dev/null
        pip install -q --no-deps --no-compile jax==0.6.2 && {JAX}
        uv pip install -q --no-deps jax==0.7.1 && {JAX}"""
    assert host.check_output(script).split() == ["2", "0.6.2", "0.7.0", "0.7.1", "0.7.0"]


@pytest.mark.matrix
def test_datasets_installs(host):
    assert (
        host.check_output(f"pip install -q datasets && python -c 'import datasets' && {JAX}") == "0.7.0 0.7.0"
    )


def test_the_doctor_sees_overwritten_files(host):
    result = host.run(
        "echo >> /opt/venv/lib/python3.12/site-packages/jax/version.py; jax-doctor --only files --json"
    )
    (check,) = json.loads(result.stdout)["checks"]
    assert (result.rc, check["status"], check["packages"]) == (1, "fail", ["jax"])


@pytest.mark.parametrize("folder", ["/jax-ai-image", "/jax-stable-stack"])
def test_the_manifest_script_records_what_is_installed(host, folder):
    text = host.check_output(
        f"bash {folder}/generate_manifest.sh PREFIX=x COMMIT_HASH=y; cat {folder}/x_manifest.txt"
    )
    assert {"COMMIT_HASH=y", "jax==0.7.0", "flax==0.11.1"} <= set(text.splitlines())
    assert "\ngit=" in text


def test_the_image_explains_itself(host):
    manifest = json.loads(host.file("/opt/jaxstack/manifest.json").content)
    assert (manifest["stack"], manifest["packages"]["jaxlib"]) == (STACK, "0.7.0")
    assert manifest["debian"]["git"] == host.package("git").version
    assert "python" in {package["name"] for package in manifest["conda"]}
    assert host.file("/opt/jaxstack/requirements.txt").contains("^jax==0.7.0")
    assert host.backend.image.labels["jaxstack.package.jaxlib"] == "0.7.0"


def test_nothing_is_preloaded_or_taken_from_the_host(host, cache):
    assert not {name for name in host.environment() if "PRELOAD" in name or "proxy" in name.lower()}
    assert (
        host.run(f"grep -rlF {cache.resolve()} /etc /opt/python /opt/jaxstack /opt/venv/bin /var").stdout
        == ""
    )
    assert bytes(cache.resolve()) not in host.backend.image.config


def test_a_cuda_image_finds_a_driver_where_gke_mounts_it(tiny, runtime_name, docker, tmp_path):
    tiny.matrix(TINY.replace("[cpu]", "[cuda12]")).image("jax1.0.0-cuda12")
    (tmp_path / "lib64").mkdir()
    source = "int cuInit(void) { return 7; }"
    subprocess.run(
        ["gcc", "-shared", "-xc", "-", "-o", tmp_path / "lib64/libcuda.so.1"],
        input=source.encode(),
        check=True,
    )
    host = host_of(
        tiny, "jax1.0.0-cuda12", runtime_name, docker, [Mount(tmp_path / "lib64", "/usr/local/nvidia/lib64")]
    )
    assert (
        host.check_output("python -c 'import ctypes; print(ctypes.CDLL(\"libcuda.so.1\").cuInit())'") == "7"
    )
    assert host.run("python -c 'import ctypes; ctypes.CDLL(\"libibverbs.so.1\")'").succeeded
    assert host.file("/etc/libibverbs.d/mlx5.driver").exists
    assert host.environment()["NVIDIA_DRIVER_CAPABILITIES"] == "compute,utility"
    assert "jax-cuda12-pjrt==1.0.0" in host.file("/opt/jaxstack/constraints.txt").content_string


@pytest.mark.matrix
def test_a_cuda_image_loads_its_own_libraries_whatever_the_search_path(shipped, runtime_name, docker):
    shipped.image("jax0.7.0-cuda12")
    assert "2 pass" in host_of(shipped, "jax0.7.0-cuda12", runtime_name, docker).check_output(DECOYS)
