"""Exports for Apptainer and enroot, and the host's GPUs in the sandbox."""

import io
import json
import subprocess
import tarfile

import pytest

from jaxstack import conda
from jaxstack.cache import Cache
from jaxstack.oci import flatten
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store
from jaxstack.runtime import squashed
from jaxstack.source import outputs
from support.host import SINGLE_USER
from support.layers import layer
from support.project import JAXSTACK, TINY

STACK, REAL = "jax1.0.0-cpu-w", "jax0.7.0-cpu"
ODD = 'a "b" $HOME `id`'


@pytest.fixture
def apptainer(cache, tmp_path):
    """Runs the real Apptainer as an ordinary user, with loopback only."""
    program = conda.fetch_tool(Cache(cache), "apptainer")
    (tmp_path / "passwd").write_text(f"someone:x:1234:1234::{tmp_path}:/bin/sh\n")
    (tmp_path / "group").write_text("someone:x:1234:\n")
    accounts = [part for name in ("passwd", "group") for part in ("--bind", tmp_path / name, f"/etc/{name}")]
    node = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--cap-add", "ALL", *accounts, *SINGLE_USER]
    env = {"PATH": f"{program.parent}:/usr/bin:/bin", "HOME": str(tmp_path), "VIRTUAL_ENV": "/of/the/host"}

    def run(*arguments):
        command = [*node, program, "--quiet", *arguments]
        result = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


def test_a_flattened_image_has_what_the_layers_leave(tmp_path):
    store = Store(tmp_path)
    lower = [(name, b"old") for name in ("a", "gone/x", "opaque/x", "link/x", "kept")]
    lower += [(name, tarfile.LNKTYPE, "a") for name in ("b", "c")]
    upper = [("a", b"new"), (".wh.gone", b""), ("opaque/.wh..wh..opq", b""), ("opaque/y", b"new")]
    upper.append(("link", tarfile.SYMTYPE, "kept"))
    image = Image.empty("amd64").with_layers([layer(store, *lower), layer(store, *upper)])
    flatten.write(image, merged := io.BytesIO(), {"extra": b"new"}, lambda member: None)
    with tarfile.open(fileobj=io.BytesIO(merged.getvalue())) as archive:
        found = {member.name: archive.extractfile(member).read() for member in archive.getmembers()}
    assert found == dict.fromkeys(["a", "opaque/y", "extra"], b"new") | dict.fromkeys(
        ["b", "c", "link", "kept"], b"old"
    )


@pytest.mark.matrix
def test_apptainer_runs_the_sif_with_the_images_environment_and_entrypoint(tiny, apptainer, tmp_path):
    tiny.write("m.py", "import jax, os, sys; print(os.environ['ODD'], sys.prefix, *sys.argv[1:])")
    settings = f"copy: {{m.py: /app/}}, env: {{ODD: {json.dumps(ODD)}}}, entrypoint: [python, m.py]"
    tiny.matrix(TINY, f"workloads: {{w: {{stacks: '*', {settings}}}}}")
    tiny.run("export", STACK, "--sif", sif := tmp_path / "image.sif")
    outputs.refuse_foreign(sif)
    assert apptainer("run", sif, "x y") == f"{ODD} /opt/venv x y\n"
    shown = apptainer("exec", "--env", "LANG=C", sif, "printenv", "VIRTUAL_ENV", "LANG", "LD_LIBRARY_PATH")
    assert shown.split() == ["/opt/venv", "C", "/.singularity.d/libs"]


@pytest.mark.matrix
def test_the_sqsh_has_enroots_files_and_the_same_bytes_each_time(tiny, cache, tmp_path):
    tiny.matrix(TINY, "workloads: {w: {stacks: '*', workdir: /tmp, env: {A: b c}}}")
    for name in ("a.sqsh", "b.sqsh"):
        tiny.run("export", STACK, "--sqsh", tmp_path / name)
    assert (tmp_path / "a.sqsh").read_bytes() == (tmp_path / "b.sqsh").read_bytes()
    outputs.refuse_foreign(tmp_path / "a.sqsh")
    unsquashfs = conda.fetch_tool(Cache(cache), "mksquashfs").with_name("unsquashfs")
    subprocess.run([unsquashfs, "-quiet", "-dest", tmp_path / "root", tmp_path / "a.sqsh"], check=True)
    sandbox = ["bwrap", "--bind", tmp_path / "root", "/", "--clearenv", "/bin/sh", "-c"]
    script = "set -a; . /etc/environment; exec sh /etc/rc sh -c 'echo $A $PWD; python -c \"import jax\"'"
    assert subprocess.check_output([*sandbox, script]) == b"b c /tmp\n"


def test_pyxis_can_skip_the_entrypoint(cache, tmp_path):
    """It overwrites /etc/rc.local, and then has enroot run /etc/rc with a command of its own."""
    store = Store(cache)
    image = Image.empty("amd64").with_layers([layer(store, ("app/a", b""), ("etc/rc.local", b"exit 0"))])
    image = image.with_settings({}, WorkingDir="/app", Entrypoint=["echo", "entered"], Cmd=["by default"])
    squashed.write_sqsh(store, image, tmp_path / "a.sqsh")
    unsquashfs = conda.fetch_tool(store, "mksquashfs").with_name("unsquashfs")
    subprocess.run(
        [unsquashfs, "-quiet", "-dest", root := tmp_path / "root", tmp_path / "a.sqsh"], check=True
    )
    system = [part for name in ("/usr", "/lib", "/lib64") for part in ("--ro-bind-try", name, name)]
    start = ["bwrap", "--bind", root, "/", *system, "--setenv", "PATH", "/usr/bin", "sh", "/etc/rc"]
    assert subprocess.check_output(start) == b"entered by default\n"
    assert subprocess.check_output([*start, "pwd"]) == b"entered pwd\n"
    (root / "etc/rc.local").write_text('exec "$@"\n')
    assert subprocess.check_output([*start, "pwd"]) == b"/app\n"


@pytest.mark.matrix
def test_jax_and_the_doctor_run_in_apptainer(shipped, apptainer, tmp_path):
    shipped.run("export", REAL, "--sif", sif := tmp_path / "image.sif")
    assert apptainer("exec", sif, "python", "-c", "import jax.numpy as n; print(n.arange(4).sum())") == "6\n"
    assert {
        check["status"] for check in json.loads(apptainer("exec", sif, "jax-doctor", "--json"))["checks"]
    } == {"pass"}


@pytest.mark.matrix
@pytest.mark.parametrize("kind", ["docker-archive", "oci-archive"])
def test_apptainer_reads_the_tar(tiny, apptainer, tmp_path, kind):
    tiny.matrix(TINY).run("export", "jax1.0.0-cpu", "--tar", tmp_path / "image.tar")
    apptainer("build", "--sandbox", "root", f"{kind}:image.tar")
    assert apptainer("exec", "root", "printenv", "JAXSTACK_DEVICE") == "cpu\n"


@pytest.mark.integration
def test_gpus_brings_the_devices_and_the_drivers_libraries_alone(tiny, tmp_path):
    tiny.matrix(TINY.replace("[cpu]", "[cpu, cuda12]")).image("jax1.0.0-cuda12")
    assert "needs a cuda stack" in tiny.run("run", "--gpus", "jax1.0.0-cpu", status=2).stderr
    (driver := tmp_path / "driver").mkdir()
    source = b"int cuInit(void) { return 7; }"
    subprocess.run(
        ["gcc", "-shared", "-xc", "-", "-o", driver / "libcuda.so.580.1"], input=source, check=True
    )
    (driver / "libcuda.so.1").symlink_to("libcuda.so.580.1")
    for name in ("libnvidia-ml.so.1", "libcublas.so.12"):
        (driver / name).touch()

    def run(*devices):
        """On a host whose /dev has these stand-ins."""
        binds = [part for name in devices for part in ("--dev-bind", "/dev/zero", f"/dev/{name}")]
        script = """python -c 'import ctypes; print(ctypes.CDLL("libcuda.so.1").cuInit())'
            head -c 3 /dev/nvidia0 | wc -c; ls /usr/local/nvidia/lib64; echo $CUDA_VISIBLE_DEVICES"""
        host = ["bwrap", "--bind", "/", "/", "--dev", "/dev", "--cap-add", "ALL", *binds]
        command = [*host, JAXSTACK, "run", "--gpus", "jax1.0.0-cuda12", "--", "sh", "-c", script]
        env = tiny.env | {"LD_LIBRARY_PATH": str(driver), "CUDA_VISIBLE_DEVICES": "2"}
        return subprocess.run(command, cwd=tiny.root, env=env, input="", capture_output=True, text=True)

    assert "no /dev/nvidia* device" in run().stderr
    libraries = ["libcuda.so.1", "libcuda.so.580.1", "libnvidia-ml.so.1"]
    assert run("nvidiactl", "nvidia0").stdout.split() == ["7", "3", *libraries, "2"]
