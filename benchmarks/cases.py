"""The cases. Each yields rows: what was measured, jaxstack's figure, and the other way's with the ratio."""

import random
import shutil
import subprocess
import time
from contextlib import closing
from functools import partial

from benchmarks import ways
from benchmarks.bench import Way, medians, shell, versus
from support import services
from support.index import Index
from support.project import CHECKOUT, JAXSTACK, Folder

IMPORTS = "import jax, flax.nnx, optax, orbax.checkpoint"


def sizes(what, ours, name, theirs):
    return what, f"{ours / 1e6:.1f} MB", f"{name}: {theirs / 1e6:.1f} MB", f"{ours / theirs - 1:+.1%}"


def variant(bench, subject, name, setting):
    """The subject's project with one more line in its matrix."""
    folder = Folder(shutil.copytree(subject.folder.root, bench.top / name), bench.cache)
    folder.write("stacks.yaml", (folder.root / "stacks.yaml").read_text() + setting + "\n")
    return folder


def peak_memory(folder, *arguments):
    """Seconds, and the most that the command and its children held at once, sampled every 50 ms."""
    peak, started = 0, time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "start_new_session": True}
    with subprocess.Popen([JAXSTACK, *arguments], cwd=folder.root, env=folder.env, **quiet) as child:
        while child.poll() is None:
            listing = subprocess.run(["ps", "-o", "rss=", "-s", str(child.pid)], capture_output=True).stdout
            peak = max(peak, sum(map(int, listing.split())) * 1024)
            time.sleep(0.05)
    assert child.returncode == 0
    return time.perf_counter() - started, peak


def cold(bench, name, installers, docker_runs):
    """Leaves the image that Docker built last in the daemon and in the registry."""
    subject, what = bench.subject(name), f"{name}, empty layer cache, to pushed"
    others = {
        "zstd pipeline": ways.zstd_pipeline(bench, subject),
        "zstd pipeline at level 1": ways.zstd_pipeline(bench, subject, level=1),
        **{f"Docker with {each}": ways.docker(bench, subject, each, docker_runs) for each in installers},
    }
    ours, *theirs = medians(bench.runs, ways.jaxstack(bench, subject), *others.values())
    for other, seconds in zip(others, theirs, strict=True):
        yield versus(what, ours, other, seconds)
    ways.remove_install(bench)
    bench.docker("push", f"{bench.repository}:docker")
    size = subject.image.size - subject.base.size
    yield sizes(f"{name}, pushed above the base", size, "Docker", bench.pushed(subject, "docker"))
    bench.forget(subject)
    _, peak = peak_memory(subject.folder, "build", "--no-test", "--no-registry", subject.stack)
    yield f"{name}, peak memory", f"{peak / 1e6:.0f} MB", "", ""


def cpu(bench):
    yield from cold(bench, "cpu", ("pip", "uv"), bench.runs)
    subject = bench.subject("cpu")
    subject.folder.run("export", subject.stack, "--docker", env=bench.docker.env)
    command = ["/opt/venv/bin/python", "-c", IMPORTS]
    images = (f"jaxstack:{subject.stack}", f"{bench.repository}:docker")
    runs = [Way(partial(bench.docker, "run", "--rm", "--network=none", image, *command)) for image in images]
    ours, theirs = medians(10 * bench.runs, *runs)
    yield versus("a container imports jax, nnx, optax, orbax", ours, "Docker's image", theirs)


def cuda12(bench):
    yield from cold(bench, "cuda12", ("pip", "uv"), 1)
    subject = bench.subject("cuda12")
    theirs = bench.pushed(subject, "docker")
    bench.docker("system", "prune", "-af")
    zstd = variant(bench, subject, "zstd", "compression: zstd").image(subject.stack)
    yield sizes("cuda12, `compression: zstd`", zstd.size - subject.base.size, "Docker", theirs)
    bench.upload(zstd, "ours-zstd")
    with services.containerd() as ctr:

        def pull(tag, step):
            return Way(
                lambda: shell(f"{ctr} {step} --plain-http {bench.repository}:{tag}"),
                lambda: shell(f"{ctr} images ls -q | xargs -r {ctr} images rm --sync"),
            )

        pulls = [
            pull(tag, step) for step in ("images pull", "content fetch") for tag in ("ours-zstd", "docker")
        ]
        seconds = medians(1, *pulls)
    yield versus("containerd pulls and unpacks that", seconds[0], "Docker's image", seconds[1])
    yield versus("of which, fetching", seconds[2], "Docker's image", seconds[3])


def assembly(bench):
    subject = bench.subject("cuda12")
    ours, theirs = medians(
        bench.runs,
        Way(
            lambda: subject.folder.run("build", "--no-test", "--no-registry", subject.stack),
            lambda: bench.forget(subject),
        ),
        Way(lambda: shell(ways.uv_install(bench, subject)), lambda: ways.remove_install(bench)),
    )
    yield versus("cuda12, assembled only", ours, "bare uv pip install", theirs)


def maxtext(bench):
    yield from cold(bench, "maxtext", ("uv",), 1)


def one_pin(bench):
    """Both sides keep their caches, and the registry has the image from before the change."""
    subject = bench.subject("cuda12")
    changed = variant(bench, subject, "pin", "dates: {humanize: 2025-01-01}")
    subject.folder.run("build", subject.stack)
    subject.folder.shell(subject.stack, "true")
    log = changed.run("build", subject.stack).stderr
    staged = bench.staged(changed, subject.stack)
    new = set(staged.image.layers) - set(subject.image.layers)
    bench.fresh_registry(subject)
    ways.build_and_push(bench, subject)
    shell(f"cp -al {bench.top}/registry/data {bench.top}/before")
    had = bench.in_registry()

    def before():
        shell(f"cd {bench.top}; rm -r registry/data; cp -al before registry/data")
        for layer in new:
            changed.open().store.blob_path(layer.digest).unlink()

    (ours,) = medians(bench.runs, Way(lambda: ways.build_and_push(bench, staged), before))
    share = (bench.in_registry() - had) / staged.image.size
    shutil.rmtree(bench.top / "before")
    ways.remove_install(bench)
    shell(ways.uv_install(bench, staged, warm=True))
    (theirs,) = medians(bench.runs, ways.zstd_pipeline(bench, staged, warm=True))
    yield versus("cuda12, one small pin changed, to pushed", ours, "zstd pipeline", theirs)
    yield "the share of that image uploaded", f"{share:.2%}", "", ""
    unpacked = [line.strip().split(" (")[0] for line in log.splitlines() if "unpacking" in line]
    yield "its checks", unpacked[0] if unpacked else "nothing to unpack", "", ""


def second_device(bench):
    first, second = bench.subject("cpu"), bench.subject("cuda12")
    bench.fresh_registry(first)
    bench.forget(second)
    ways.build_and_push(bench, first)
    had = bench.in_registry()
    log = second.folder.run("build", "--no-test", "--no-registry", second.stack).stderr
    ways.build_and_push(bench, second)
    own = sum(layer.size for layer in set(second.image.layers) - set(first.image.layers))
    extra = len(second.folder.pins(second.stack)) - len(first.folder.pins(first.stack))
    yield "cuda12 after cpu", log.split("making ")[1].split(" (")[0], f"{extra} wheels are not shared", ""
    yield sizes("uploaded for it", bench.in_registry() - had, "its own layers", own)


def idle(bench):
    subject = bench.subject("cpu")
    subject.folder.run("build", subject.stack)
    commands = {
        "make image": f"make -C {CHECKOUT} image STACK={subject.stack} ARGS=",
        "jaxstack list": f"{JAXSTACK} list",
        "jaxstack --help": f"{JAXSTACK} --help",
    }
    for name, command in commands.items():
        (seconds,) = medians(9, Way(partial(shell, command, cwd=subject.folder.root, env=subject.folder.env)))
        yield f"nothing changed: `{name}`", f"{seconds:.2f} s", "", ""


def scale(bench):
    for factor in (1, 10):
        with closing(Index(bench.top / f"index-{factor}")) as index:
            index.add_jax()
            salt, names = random.random(), [f"lib{number}" for number in range(200 * factor)]
            for name in names:
                index.add(
                    name,
                    "1.0",
                    {f"{name}/m{n}.py": f"def f(x):\n    return x + {salt}\n" * 50 for n in range(10)},
                )
            folder = Folder(bench.top / f"wide-{factor}", bench.cache, index)
            folder.matrix(f"packages: {names}\ndevices: [cpu]\njax: 1.0.0")
            for command in (["lock"], ["build", "--no-test"]):
                seconds, peak = peak_memory(folder, *command)
                yield (
                    f"`{command[0]}`, {len(names):,} small wheels",
                    f"{seconds:.2f} s, {peak / 1e6:.0f} MB",
                    "",
                    "",
                )
            folder = Folder(bench.top / f"long-{factor}", bench.cache, index)
            workloads = {f"w{number}": {"stacks": "*"} for number in range(22 * factor - 1)}
            folder.matrix(f"packages: {names[:40]}\ndevices: [cpu]\njax: 1.0.0\nworkloads: {workloads}")
            for command in (["lock"], ["render", "--check"], ["list"]):
                seconds, peak = peak_memory(folder, *command)
                yield (
                    f"`{' '.join(command)}`, {22 * factor} stacks",
                    f"{seconds:.2f} s, {peak / 1e6:.0f} MB",
                    "",
                    "",
                )


def commands(bench):
    """Every other command, on a small image and a large one that no other case uses."""
    folder, out, registry = bench.starter, bench.top / "out", f"--registry={bench.repository}"
    env = bench.docker.env

    def timed(line, stack=""):
        arguments = [{"STACK": stack, "OUT": out, "REPO": registry}.get(word, word) for word in line.split()]
        way = Way(lambda: folder.run(*arguments, env=env), lambda: shell(f"rm -rf {out}"))
        return f"`{line}`{stack and f', {stack}'}", f"{way.seconds():.2f} s", "", ""

    for stack, older, machine in (
        ("jax0.10.1-cpu", "jax0.8.3-cpu", "n2-standard-32-1"),
        ("jax0.10.1-cuda13", "jax0.8.3-cuda13", "h100-80gb-8"),
    ):
        folder.run("build", "--no-test", "--no-registry", stack, older)
        folder.shell(older, "true")
        for line in (
            *("run STACK -- true", "run STACK -- true", "run STACK -- jax-doctor --quick", "test STACK"),
            *("export STACK --oci OUT", "export STACK --tar OUT", "export STACK --docker"),
            *("push STACK REPO", "push STACK REPO", "lock STACK --upgrade", "render STACK"),
            f"xpk STACK REPO -- --workload w --device-type {machine} --command true",
            *(f"diff {older} STACK", f"diff {older} STACK --packages-only"),
        ):
            yield timed(line, stack)
        bench.docker("system", "prune", "-af")
    for line in ("init OUT", "lock --check", "changed", "report -o OUT", "prune --max-size 1TB"):
        yield timed(line)


CASES = {
    case.__name__.replace("_", "-"): case
    for case in (idle, cpu, cuda12, assembly, maxtext, one_pin, second_device, scale, commands)
}
