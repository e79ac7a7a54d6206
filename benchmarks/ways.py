"""Each way from wheels on disk to a pushed image. All check hashes and compile bytecode."""

import shutil

from uv import find_uv_bin

from benchmarks.bench import Way, shell

UV_INSTALL = "pip install --quiet --no-config --no-deps --require-hashes --compile-bytecode -r wheels.txt"
DOCKER_STEPS = {
    "uv": "python3.12 -m venv --without-pip /opt/venv"
    f" && ./uv {UV_INSTALL} --no-cache --python /opt/venv/bin/python",
    "pip": "python3.12 -m venv /opt/venv"
    " && /opt/venv/bin/pip install --quiet --no-cache-dir --no-deps --require-hashes -r wheels.txt",
}


def build_and_push(bench, subject, repository=None, env=None):
    """The image has been checked before, so its report is reused."""
    registry = f"--registry={repository or bench.repository}"
    subject.folder.run("build", "--push", "--no-registry", registry, subject.stack, env=env)


def jaxstack(bench, subject, *, download=False, index=None, repository=None):
    """With `download`, the published wheels come from the subject's index, or from `index`."""

    def before():
        bench.fresh_registry(subject)
        bench.forget(subject, *(["artifacts"] if download else []))
        for files in subject.index.projects.values() if download else ():
            for name, entry in files.items():
                (bench.cache / "downloads" / entry["hashes"]["sha256"] / name).unlink(missing_ok=True)

    env = subject.index_settings | ({"PIP_INDEX_URL": index} if index else {}) if download else None
    return Way(lambda: build_and_push(bench, subject, repository, env), before)


def uv_install(bench, subject, *, warm=False, download=False):
    """A command that installs into root/. With `warm`, uv keeps its cache of unpacked wheels."""
    uv, venv, folder = find_uv_bin(), bench.top / "root/opt/venv", subject.wheels
    if download:
        (folder := bench.top / "urls").mkdir(exist_ok=True)
        (folder / "wheels.txt").write_text(subject.requirements())
    cache = f"--cache-dir {bench.top}/uv-cache" if warm else "--no-cache"
    install = f"TMPDIR={bench.top} {uv} {UV_INSTALL} {cache} --python {venv}"
    return f"cd {folder}; {uv} venv --quiet --python {bench.python} {venv}; {install}"


def remove_install(bench):
    shutil.rmtree(bench.top / "root", ignore_errors=True)
    (bench.top / "layer.tar.zst").unlink(missing_ok=True)


def zstd_pipeline(bench, subject, level=3, *, warm=False, download=False):
    def before():
        bench.fresh_registry(subject)
        remove_install(bench)

    layer, repository = bench.top / "layer.tar.zst", bench.repository
    script = f"""{uv_install(bench, subject, warm=warm, download=download)}
        tar -C {bench.top}/root -c opt | zstd -q -{level} -T0 -o {layer}
        {bench.crane} append --base {repository}:base --new_layer {layer} --new_tag {repository}:zstd"""
    return Way(lambda: shell(script), before)


def docker(bench, subject, installer, runs):
    """BuildKit, with the base pulled and the wheels already sent to the daemon."""
    # Debian's client has BuildKit built in; newer ones need a plugin for it.
    environment = bench.docker.env | {"DOCKER_BUILDKIT": "1", "PATH": "/usr/bin:/bin"}
    tag = f"{bench.repository}:docker"
    shutil.copy(find_uv_bin(), subject.wheels / "uv")

    def build(step):
        lines = f"FROM {bench.repository}:base\nRUN --mount=target=/wheels cd /wheels && {step}\n"
        shell(f"docker build -q --network=none -t {tag} -f - {subject.wheels}", input=lines, env=environment)

    def before():
        bench.fresh_registry(subject)
        shell(f"docker system prune -af; docker pull {bench.repository}:base", env=environment)
        build("true")

    def work():
        build(DOCKER_STEPS[installer])
        shell(f"docker push {tag}", env=environment)

    return Way(work, before, runs)
