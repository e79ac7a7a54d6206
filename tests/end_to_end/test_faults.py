"""Kills, damage, full disks and bad indexes: a clear message, and the same digest afterwards."""

import os
import random
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from jaxstack.cache import SCRATCH
from jaxstack.oci import unpack
from support.index import Index
from support.project import JAXSTACK, TINY, Folder

CPU = "jax1.0.0-cpu"
BIG = "big-1.0-py3-none-any.whl"


@pytest.fixture(scope="module")
def origin(tmp_path_factory, cache):
    """An index, a project on a cache of its own, and the digest that it must always come to."""
    top = tmp_path_factory.mktemp("faults")
    index = Index(top / "index")
    index.add_jax()
    modules = {f"big/m{number}.py": f"def f(x):\n    return x + {number}\n" * 200 for number in range(80)}
    index.add("big", "1.0", {"big/data": random.Random(0).randbytes(8 << 20), **modules})
    folder = (
        Folder(top / "project", cache, index)
        .matrix(TINY, "packages: [big]\n")
        .with_own_cache(top / "cache", CPU)
    )
    yield index, folder, folder.image(CPU)
    index.close()
    shutil.rmtree(top)


def forget(folder):
    """Leave only the base and the tools in the cache."""
    for name in ("downloads", "records/artifacts", "records/builds", "records/installed", "records/layers"):
        shutil.rmtree(folder.cache / name, ignore_errors=True)


@pytest.fixture
def cold(origin):
    index, folder, _ = origin
    index.fault = index.login = None
    folder.run("lock")
    forget(folder)
    return origin


def start(folder, *arguments):
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(
        ["env", "--default-signal=INT", JAXSTACK, *arguments],
        cwd=folder.root,
        env=folder.env,
        start_new_session=True,
        text=True,
        **quiet,
    )


def damage(path, how):
    status = path.stat()
    with path.open("r+b") as file:
        if how == "truncate":
            file.truncate(status.st_size // 2)
        else:
            file.seek(status.st_size // 2)
            file.write(b"damage")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("points", [4, pytest.param(50, marks=pytest.mark.matrix)])
def test_a_build_killed_anywhere_leaves_whole_files_and_finishes_next_time(cold, points):
    _, folder, image = cold
    whole = {path: path.read_bytes() for path in folder.root.rglob("*") if path.is_file()}

    def from_scratch():
        forget(folder)
        shutil.rmtree(folder.root / "images")
        return start(folder, "build", "--no-test")

    began = time.monotonic()
    from_scratch().communicate()
    duration = time.monotonic() - began
    for seed in range(points):
        child = from_scratch()
        time.sleep(duration * random.Random(seed).uniform(0.15, 1))
        os.killpg(child.pid, signal.SIGKILL)
        child.communicate()
        assert all(path.read_bytes() == content for path, content in whole.items() if path.exists())
        assert folder.image(CPU) == image
    assert not (folder.cache / SCRATCH).exists()


def test_four_builds_at_once_with_prune_running(cold):
    _, folder, image = cold
    folder.shell(CPU, "true")
    forget(folder)
    limit = folder.json("prune")["after"] + 1_000_000  # too little for what the builds add
    with ThreadPoolExecutor(5) as pool:
        builds = [
            pool.submit(folder.shell, CPU, "python -c 'import big.m7; print(big.m7.f(1))'") for _ in range(4)
        ]
        pruned = pool.submit(lambda: [folder.run("prune", f"--max-size={limit}B") for _ in range(3)])
    assert [build.result() for build in builds] == ["8\n"] * 4
    assert pruned.result()
    assert folder.image(CPU) == image


@pytest.mark.parametrize("how", ["truncate", "overwrite"])
@pytest.mark.parametrize("what", ["wheel", "blob", "unpacked", "record"])
def test_damage_in_the_cache_is_mended(origin, what, how):
    index, folder, image = origin
    index.fault = index.login = None
    read = "cat /opt/venv/lib/python3.12/site-packages/big/data | sha256sum"
    expected, store = folder.shell(CPU, read), folder.open().store
    unpacked = unpack.folder_of(image.layers[2])
    if what == "wheel":
        forget(folder)
        folder.image(CPU)
        damage(next(folder.cache.glob(f"downloads/*/{BIG}")), how)
        store.blob_path(image.layers[2].digest).unlink()
    elif what == "blob":
        damage(store.blob_path(image.layers[2].digest), how)
        shutil.rmtree(unpacked)
    elif what == "unpacked":
        damage(next(unpacked.rglob("data")), how)
    else:
        for kind in ("artifacts", "builds", "installed", "layers"):
            for path in folder.cache.glob(f"records/{kind}/*"):
                damage(path, how)
    assert folder.shell(CPU, read) == expected
    assert folder.json("list")[0]["digest"] == image.digest


def test_a_damaged_blob_is_never_exported(origin, tmp_path):
    _, folder, _ = origin
    layer = folder.image(CPU).layers[2]
    whole = folder.open().store.blob_path(layer.digest).read_bytes()
    damage(folder.open().store.blob_path(layer.digest), "overwrite")
    assert "was damaged" in folder.run("export", CPU, "--oci", tmp_path / "oci").stderr
    assert (tmp_path / "oci/blobs" / layer.digest.replace(":", "/")).read_bytes() == whole


def test_a_full_disk_is_named_and_loses_nothing(cold, tmp_path):
    _, folder, image = cold
    script = """mount -t tmpfs -o size=4m none "$1"; mkdir "$1/upper" "$1/work"
        mount -t overlay -o "lowerdir=$2,upperdir=$1/upper,workdir=$1/work" none "$2"
        "$3" build --no-test || { mount -o remount,size=100m "$1"; "$3" build --no-test; exit 1; }"""
    command = ["unshare", "--mount", "sh", "-ec", script, "sh", tmp_path, folder.cache, JAXSTACK]
    result = subprocess.run(command, cwd=folder.root, env=folder.env, capture_output=True, text=True)
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert "No space left on device. `jaxstack prune`" in result.stderr
    assert image.digest in result.stdout


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (
            lambda request: request.path.endswith(BIG) and request.reply(200, b"other"),
            "which the lock does not allow for big",
        ),
        (lambda request: request.path.endswith("/big/") and request.reply(404), "If it has left the index"),
        (lambda request: request.path.endswith(BIG) and request.reply(404), f"HTTP 404 Not Found for {BIG}"),
        (lambda request: request.reply(401, headers={"WWW-Authenticate": "Basic"}), "wants a login"),
        (
            lambda request: request.reply(200, b"{", {"Content-Type": "application/vnd.pypi.simple.v1+json"}),
            "no readable page",
        ),
        (lambda request: request.connection.close() or True, "cannot reach the package index"),
        (lambda request: time.sleep(3), "cannot reach the package index"),
    ],
    ids=["wrong hash", "project gone", "file gone", "password", "garbage", "down", "silent"],
)
def test_a_bad_index_is_named(cold, fault, message):
    index, folder, _ = cold
    index.fault = fault
    impatient = {"PIP_RETRIES": "0", "PIP_TIMEOUT": "2"}
    assert message in folder.run("build", status=1, env=impatient).stderr
    assert folder.json("list")[0]["digest"] is None


def test_a_flaky_slow_index_is_outlasted(cold):
    index, folder, image = cold

    def flaky(request):
        attempt = index.requests.count(request.path)
        time.sleep(0.1)
        if attempt == 2 and request.path.endswith(".whl"):
            return request.reply(200, b"PK", {"Content-Length": 9999})
        return attempt == 1 and request.reply(503)

    index.requests.clear()
    index.fault = flaky
    assert folder.image(CPU) == image
    assert index.downloads().count(BIG) == 3


def test_a_warm_cache_builds_offline(cold):
    _, folder, image = cold
    folder.image(CPU)
    for name in ("builds", "installed", "layers"):
        shutil.rmtree(folder.cache / "records" / name)
    offline = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", JAXSTACK, "build", "--no-test"]
    assert image.digest in subprocess.check_output(offline, cwd=folder.root, env=folder.env, text=True)


def running(marker):
    """The command lines that hold `marker`."""
    lines = subprocess.check_output(["ps", "-eww", "-o", "args"], text=True).splitlines()
    return [line for line in lines if marker in line]


@pytest.mark.parametrize("runtime", ["bubblewrap", "docker"])
def test_ctrl_c_leaves_no_child_mount_or_container(tiny, docker, runtime):
    sleep = f"sleep 300.{random.randrange(10**9)}"
    tiny.matrix(TINY, f"workloads: {{w: {{stacks: '*', checks: ['{sleep} & {sleep}']}}}}")
    tiny.env |= docker.env | {"JAXSTACK_RUNTIME": runtime}
    child = start(tiny, "test", f"{CPU}-w")
    while running(sleep).count(sleep) < 2:
        assert child.poll() is None, child.stderr.read()
        time.sleep(0.1)
    os.killpg(child.pid, signal.SIGINT)
    assert child.communicate()[1].endswith("interrupted\n")
    assert child.returncode == 130
    assert running(sleep) == []
    assert str(tiny.cache) not in Path("/proc/mounts").read_text()
    assert docker("ps", "--all", "--quiet").stdout == ""


def press_ctrl_c(pid):
    os.killpg(pid, signal.SIGINT)


def interrupt_at(child, has_begun, send):
    while not has_begun():
        assert child.poll() is None, child.stderr.read()
        time.sleep(0.05)
    send(child.pid)
    assert child.communicate()[1].endswith("interrupted\n")
    assert child.returncode == 130


@pytest.mark.integration
@pytest.mark.parametrize(
    "send",
    [press_ctrl_c, lambda pid: os.kill(pid, signal.SIGTERM)],
    ids=["Ctrl-C", "SIGTERM"],
)
def test_stopping_while_debian_is_set_up_leaves_nothing(tiny, tmp_path, send):
    (temporary := tmp_path / "tmp").mkdir()
    tiny.write("stacks.yaml", TINY + "apt: [hello]\n")
    tiny.env["TMPDIR"] = str(temporary)
    interrupt_at(start(tiny, "build", "--no-test"), lambda: any(temporary.glob("*/*/var/lib/apt")), send)
    assert running(str(temporary)) == []
    assert list(temporary.iterdir()) == []
    assert str(temporary) not in Path("/proc/mounts").read_text()


def test_ctrl_c_ends_a_docker_build(tiny, docker):
    sleep = f"sleep 300.{random.randrange(10**9)}"
    tiny.matrix(TINY, f"run: ['{sleep}']").env.update(docker.env)
    child = start(tiny, "build", "--no-test", "--engine=docker")
    interrupt_at(child, lambda: sleep in running(sleep), press_ctrl_c)
    for _ in range(100):  # The daemon ends the build when its client hangs up.
        if not (left := running(sleep) + docker("ps", "--all", "--quiet").stdout.split()):
            break
        time.sleep(0.1)
    assert left == []


def test_prune_keeps_to_the_size_and_the_base_goes_last(cold):
    _, folder, image = cold
    folder.shell(CPU, "true")
    sizes = folder.json("prune", "--max-size=150MB")
    on_disk = int(subprocess.check_output(["du", "-sB1", folder.cache]).split()[0])
    assert on_disk - 100_000 <= sizes["after"] <= 150_000_000 < sizes["before"]
    assert all(layer.is_readable for layer in image.layers[:2])
    assert "is not a size" in folder.run("prune", "--max-size=20", status=2).stderr


def test_a_folder_of_the_users_is_not_taken_for_a_cache(tiny):
    mine = tiny.write("downloads/thesis.pdf", "")
    tiny.run("prune", "--max-size=0", env={"JAXSTACK_CACHE": str(tiny.root)}, status=2)
    assert mine.exists()


@pytest.mark.integration
def test_no_password_leaks(tiny, index, tmp_path):
    index.add("lib", "1.0", {"lib.py": f"# {tmp_path}"})
    index.login = "me:hunter2"
    tiny.env["PIP_INDEX_URL"] = index.url.replace("://", "://me:hunter2@")
    tiny.env |= {
        "ftp_proxy": "http://me:hunter2@127.0.0.1:9",
        "UV_EXTRA_INDEX_URL": tiny.env["PIP_INDEX_URL"] + "/",
    }
    runs = [tiny.matrix(TINY, "packages: [lib]").run("export", CPU, "--tar", tmp_path / "image.tar")]
    image = tiny.image(CPU)
    texts = [image.config, *(path.read_bytes() for path in tiny.root.glob("images/*/*"))]
    for layer in image.layers[2:]:
        with layer.open_tar() as archive:
            texts.append(archive.read())
    runs.append(tiny.matrix(TINY, "packages: [lib>5]").run("lock", status=2))
    index.fault = lambda request: request.reply(500)
    runs.append(tiny.run("lock", status=1, env={"PIP_RETRIES": "0"}))
    runs.append(
        tiny.run("lock", status=1, env={"PIP_RETRIES": "0", "PIP_PROXY": "http://me:hunter2@127.0.0.1:9"})
    )
    texts += [(run.stdout + run.stderr).encode() for run in runs]
    assert not [text[:200] for text in texts if b"hunter2" in text]
