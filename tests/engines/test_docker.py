"""The Docker engine, registry bases, and Dockerfiles that others build."""

import json
import shutil

import pytest

from jaxstack import conda
from jaxstack.base import bases
from jaxstack.host import process
from jaxstack.oci import layout
from support.host import CERTIFICATES
from support.index import Index
from support.project import CHECKOUT, TINY, Folder

CPU, REAL = "jax1.0.0-cpu", "jax0.7.0-cpu"
ODD = "a \"b\" \\ $HOME $(id) `id` 'é' # x\\"
LISTING = r"""cd /; tops="opt/venv opt/jaxstack etc/uv etc/profile.d usr/local/bin jax-* app"
    find $tops ! -type d -printf '%y%m  %p\n'; find $tops -type f -print0 | xargs -0 sha256sum"""


def save_base(folder, stack, path, name):
    project = folder.open()
    base = bases.read_cached(project.store, project.spec(stack)).image
    with path.open("wb") as file:
        file.writelines(layout.stream_archive(base, name))
    return base


def trusting(docker, folder, base):
    """`base` with this host's certificates, as a company behind a proxy would make it."""
    folder.mkdir()
    shutil.copy(CERTIFICATES, folder / "ca.pem")
    (folder / "Dockerfile").write_text(f"FROM {base}\nCOPY ca.pem /\nENV PIP_CERT=/ca.pem\n")
    return docker("build", "-q", folder).stdout.strip()


@pytest.fixture
def with_pip(tmp_path, cache, docker):
    """Stand-in jax, but the real pip and uv, which the Dockerfile needs."""
    index = Index(tmp_path / "index", forward=True)
    index.add_jax()
    folder = Folder(tmp_path / "project", cache, index)
    folder.env |= docker.env
    yield folder
    index.close()


def test_both_engines_give_the_same_files_and_configuration(with_pip):
    with_pip.write("src/train.py", "print(1)")
    with_pip.write("src/run.sh", "#!/bin/sh").chmod(0o700)
    odd = ODD.replace("'", "''")
    stack = f"{CPU}-w"
    with_pip.matrix(
        TINY,
        f"env: {{ODD: '{odd}', PATH: '/app/bin:$PATH', A: '/x:$A', B: '$B:${{B}}:/y$BB', LANG: $LANG-x}}\n",
        "workloads: {w: {stacks: '*', packages: [fonttools], copy: {src: /app/src}}}",
    )
    images, files = {}, {}
    for engine in ("direct", "docker"):
        images[engine] = with_pip.image(stack, f"--engine={engine}")
        files[engine] = {}
        for line in with_pip.shell(stack, LISTING).splitlines():
            value, _, path = line.partition("  ")
            # Each installer words its scripts and records in its own way.
            own = path.endswith(("RECORD", "INSTALLER", "pyvenv.cfg")) or (
                "/venv/bin/" in path and "/uv" not in path and "ctivate" not in path
            )
            if not path.endswith("REQUESTED"):
                files[engine].setdefault(path, []).append(
                    "" if len(value) == 64 and (own or path.endswith(".pyc")) else value
                )
    assert len(files["direct"]) > 1000
    assert files["direct"] == files["docker"]
    assert images["direct"].env == images["docker"].env
    assert [images["docker"].env[name] for name in ("ODD", "A", "LANG")] == [ODD, "/x", "C.UTF-8-x"]
    for setting in ("Cmd", "Entrypoint", "Labels", "User", "WorkingDir"):
        assert (images["direct"].settings.get(setting) or None) == (
            images["docker"].settings.get(setting) or None
        )
    assert images["direct"].layers[:2] == images["docker"].layers[:2]


def test_steps_and_templates_run_on_the_cached_layers_and_are_checked_in_a_container(tiny, docker):
    tiny.env |= docker.env
    plain = tiny.matrix(TINY).image(CPU)
    step = "python -c 'import jax'\necho \"$VIRTUAL_ENV\" > /step; rm /usr/bin/curl"
    tiny.write(f"images/{CPU}/extra.txt", "from the context\n")
    tiny.write(
        "own.j2",
        '{% extends "Dockerfile.j2" %}{% block steps %}COPY extra.txt /\n{{ super() }}{% endblock %}',
    )
    tiny.matrix(
        TINY,
        f"template: own.j2\nrun: [{json.dumps(step)}]",
    )
    log = tiny.run("build", status=1).stderr
    assert "with the docker engine, for a changed template" in log
    assert "| Step 2/" in log
    assert "checking under docker" in log
    image = tiny.image(CPU)
    assert image.layers[: len(plain.layers)] == plain.layers
    assert image.env == plain.env
    assert tiny.shell(CPU, "cat /extra.txt /step; ! command -v curl") == "from the context\n/opt/venv\n"
    failed = tiny.matrix(TINY, "run: [exit 3]").run("build", "--engine=docker", status=1)
    assert "returned a non-zero code: 3" in failed.stderr
    assert docker("ps", "--all", "--quiet").stdout == ""


def test_export_finds_the_daemon_by_its_context(tiny, docker, tmp_path):
    settings = {"DOCKER_CONFIG": str(tmp_path / "docker"), "DOCKER_HOST": ""}
    docker("context", "create", "ours", f"--docker=host={docker.env['DOCKER_HOST']}", env=settings)
    docker("context", "use", "ours", env=settings)
    assert tiny.matrix(TINY).run("export", CPU, "--docker", env=settings).stdout == f"jaxstack:{CPU}\n"
    assert (
        docker("run", "--rm", f"jaxstack:{CPU}", "python", "-c", "import jax; print(jax.__version__)").stdout
        == "1.0.0\n"
    )
    nowhere = {"DOCKER_HOST": f"unix://{tmp_path}/none"}
    assert "no Docker daemon answers" in tiny.run("export", CPU, "--docker", env=nowhere, status=1).stderr


def test_a_registry_base_is_locked_by_digest_and_serves_both_engines(with_pip, registry, tmp_path):
    with_pip.matrix(TINY).image(CPU)
    base = save_base(with_pip, CPU, tmp_path / "base.tar", "base:1")
    crane, reference = conda.fetch_tool(with_pip.open().store, "crane"), f"{registry}/company/base:1"
    process.run([crane, "push", tmp_path / "base.tar", reference])
    pinned = f"{reference}@{process.run([crane, 'digest', reference]).strip()}"
    with_pip.write("stacks.yaml", f"{TINY}base: {{image: '{reference}'}}\napt: [hello]\n")
    assert "is stale" in with_pip.run("build", "--locked", status=1).stderr
    with_pip.run("lock")
    process.run([crane, "mutate", reference, "--label=moved=yes"])
    for engine in ("direct", "docker"):
        image = with_pip.image(CPU, f"--engine={engine}", "--locked")
        assert [layer.diff_id for layer in image.layers[:2]] == [layer.diff_id for layer in base.layers]
        assert "moved" not in image.labels
        assert with_pip.shell(CPU, "python -c 'import jax'; hello") == "Hello, world!\n"
    assert (with_pip.root / f"images/{CPU}/base.txt").read_text() == f"{pinned}\n"
    assert f"ARG BASE={pinned}\n" in (with_pip.root / f"images/{CPU}/Dockerfile").read_text()
    assert with_pip.image(CPU, "--refresh-base").labels["moved"] == "yes"


def test_the_committed_dockerfile_builds_with_plain_docker(shipped, docker, tmp_path):
    save_base(shipped, REAL, tmp_path / "base.tar", "plain-base:1")
    docker("load", "-i", tmp_path / "base.tar")
    base = trusting(docker, tmp_path / "base", "plain-base:1")
    context = shutil.copytree(CHECKOUT / "images" / REAL, tmp_path / "project/images" / REAL)
    shutil.copy(CHECKOUT / "stacks.yaml", tmp_path / "project")
    Folder(tmp_path / "project", shipped.cache).run("render", REAL)
    docker("build", "--network=host", f"--build-arg=BASE={base}", "-t", "plain", context)
    output = docker("run", "--rm", "--network=none", "plain", "jax-doctor", "--quick").stdout
    assert f"all {len(shipped.pins(REAL))} locked packages" in output
    docker("rmi", "plain")


def test_a_downstream_dockerfile_builds_on_the_image(shipped, docker, tmp_path):
    shipped.run("export", REAL, "--docker", env=docker.env)
    app = Folder(tmp_path / "app", tmp_path / "unused")
    app.write("requirements.txt", "jax\ntabulate\n")
    app.write("pyproject.toml", '[project]\nname = "app"\nversion = "1"\ndependencies = ["jaxlib>=0.6"]\n')
    app.write("app.py", "")
    app.write(
        "Dockerfile",
        f"""
        FROM {trusting(docker, tmp_path / "base", f"jaxstack:{REAL}")}
        RUN apt-get update && apt-get install --yes hello
        WORKDIR /deps
        COPY . .
        RUN python3 -m pip install -r requirements.txt
        RUN pip install .
        RUN bash /jax-ai-image/generate_manifest.sh PREFIX=x COMMIT_HASH=y
        """,
    )
    docker("build", "--network=host", "-t", "downstream", app.root)
    manifest = docker("run", "--rm", "downstream", "cat", "/jax-ai-image/x_manifest.txt").stdout
    assert all(f"\n{start}" in manifest for start in ("jax==0.7.0", "tabulate==", "app @ ", "hello="))


@pytest.mark.matrix
def test_a_host_with_only_docker_gets_the_same_image(shipped, docker, tmp_path):
    save_base(shipped, REAL, tmp_path / "base.tar", "debian:trixie-slim")
    docker("load", "-i", tmp_path / "base.tar")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/docker").symlink_to(shutil.which("docker"))
    folder = Folder(shipped.root, tmp_path / "cache")
    folder.env |= docker.env | {"PATH": str(tmp_path / "bin")}
    result = folder.run("build", REAL)
    assert "checking under docker" in result.stderr
    assert f"{shipped.json('list', REAL)[0]['digest']} " in result.stdout


@pytest.mark.matrix
def test_a_workloads_folder_builds_with_plain_docker(shipped, docker, tmp_path, cache):
    folder = Folder(tmp_path / "project", cache)
    folder.write("lib/pyproject.toml", '[project]\nname = "ours"\nversion = "1"\n')
    folder.write("lib/ours.py", "")
    folder.write("src/train.py", "import ours, promise; print('trained')")
    workloads = "workloads: {w: {stacks: '*', packages: [./lib, promise], copy: {src: /app/src}}}"
    folder.matrix("devices: [cpu]\njax: {0.7.0: {as_of: 2025-08-09}}\n", workloads).run("lock")
    folder.run("render")
    save_base(shipped, REAL, tmp_path / "base.tar", "plain-base:1")
    docker("load", "-i", tmp_path / "base.tar")
    base = trusting(docker, tmp_path / "base", "plain-base:1")
    docker(
        "build", "--network=host", f"--build-arg=BASE={base}", "-t", "plain", folder.root / f"images/{REAL}-w"
    )
    assert docker("run", "--rm", "plain", "python", "-m", "src.train").stdout == "trained\n"
