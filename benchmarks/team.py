"""From an edit to a pushed image, on a warm machine and on an empty one. Each case takes a stack's name."""

import shutil
from functools import cache, partial
from urllib.parse import urlsplit

from benchmarks import ways
from benchmarks.bench import Way, medians, shell, versus
from benchmarks.throttle import RATE, throttled
from benchmarks.workloads import CHECK, Workload

QUICK_RUNS = 5
"""Cases that take about a second are run this many times as often."""


@cache
def _plain(bench, name):
    return Workload(bench, name, "plain")


def _empty_machine(bench):
    shutil.rmtree(bench.top / "empty", ignore_errors=True)


def _empty_daemon(bench):
    bench.buildkit("system", "prune", "--all", "--force")
    bench.buildkit("buildx", "prune", "--all", "--force")


def edit(bench, name):
    app = _plain(bench, name)
    app.reset_registry()
    for check, what in ((None, "no own checks"), (CHECK, "a one-line check")):
        app.set(checks=[check] if check else [])
        both = [Way(app.submit, app.edit), Way(partial(app.buildx, run=check), app.edit)]
        for way in both:
            way.seconds()
        ours, theirs, listing = medians(
            QUICK_RUNS * bench.runs, *both, Way(lambda: app.folder.run("list", app.stack))
        )
        yield versus(f"{name}, source edited, warm cache, {what}", ours, "BuildKit", theirs)
        if not check:
            yield "the same", "", f"`jaxstack list`: {listing:.2f} s", f"{ours / listing:.1f} times it"
    app.set(checks=[])


def teammate(bench, name):
    app = _plain(bench, name)

    def before(empty):
        app.reset_registry()
        empty(bench)
        app.edit()
        app.subject.index.requests.clear()

    for check, what in ((None, "no own checks"), (CHECK, "a one-line check")):
        app.reset_registry()
        app.set(checks=[check] if check else [])
        theirs, ours = medians(
            bench.runs,
            Way(partial(app.buildx, run=check), partial(before, _empty_daemon)),
            Way(partial(app.submit, bench.top / "empty"), partial(before, _empty_machine)),
        )
        yield versus(f"{name}, source edited, empty cache, {what}", ours, "BuildKit", theirs)
        if not check:
            held = {f"sha256:{path.name}" for path in bench.top.glob("empty/blobs/sha256/*")}
            fetched = held & {
                layer.digest for layer in app.subject.image.layers if "jax-doctor" not in layer.comment
            }
            yield (
                "the same",
                f"{len(fetched)} layers fetched, {len(app.subject.index.requests)} requests to the index",
                "",
                "",
            )
    app.set(checks=[])
    _empty_machine(bench)
    _empty_daemon(bench)


def pin(bench, name):
    app = _plain(bench, name)
    # MaxText holds its packages to their newest releases, so only an override moves one.
    change = (
        {"overrides": ["humanize==4.11.0"]} if name == "maxtext" else {"dates": {"humanize": "2025-01-01"}}
    )
    changed = Workload(bench, name, "pin", **change)
    new, old = (each.subject.folder.pins(each.stack) for each in (changed, app))
    assert new["humanize"] != old["humanize"]

    def before(empty):
        app.reset_registry()
        empty(bench)
        changed.edit()

    ours, theirs = medians(
        bench.runs,
        Way(partial(changed.submit, bench.top / "empty"), partial(before, _empty_machine)),
        Way(partial(changed.buildx, run="jax-doctor"), partial(before, _empty_daemon)),
    )
    _empty_machine(bench)
    _empty_daemon(bench)
    yield versus(f"{name}, one small pin changed, empty cache, checks included", ours, "BuildKit", theirs)


def cold(bench, name):
    subject = bench.subject(name)
    ours, theirs = medians(
        bench.runs,
        ways.jaxstack(bench, subject, download=True),
        ways.zstd_pipeline(bench, subject, download=True),
    )
    ways.remove_install(bench)
    yield versus(
        f"{name}, nothing cached but the base, both sides downloading", ours, "zstd pipeline", theirs
    )


def links(bench, name):
    subject, (registry, _, path) = bench.subject(name), bench.repository.partition("/")
    with throttled(urlsplit(subject.index.url).netloc) as (index, down), throttled(registry) as (slow, up):
        way = ways.jaxstack(
            bench, subject, download=True, index=f"http://{index}/simple", repository=f"{slow}/{path}"
        )
        (ours,) = medians(bench.runs, way)
        alone = max(down(), up()) / bench.runs / RATE
    yield (
        f"{name}, that at 50 MB/s each way",
        f"{ours:.2f} s",
        f"the longer transfer: {alone:.2f} s",
        f"{ours / alone:.2f} times it",
    )


def wheel(bench, name):
    app = Workload(bench, name, "wheel")
    app.set(copy={}, packages=[*app.settings.get("packages", ()), "."])
    app.folder.write(
        "pyproject.toml",
        """
        project = {name = "train", version = "1.0"}
        build-system = {requires = ["setuptools"], build-backend = "setuptools.build_meta"}
        """,
    )
    bench.fresh_registry(app.subject)
    run = partial(app.folder.run, "build", app.stack, f"--registry={bench.repository}")
    run("--push")
    built, pushed = medians(
        bench.runs, Way(partial(run, "--no-test"), app.edit), Way(partial(run, "--push"), app.edit)
    )
    yield f"{name}, an edit in a project installed as a wheel, to built", f"{built:.2f} s", "", ""
    yield "the same to pushed, with the checks that read the package", f"{pushed:.2f} s", "", ""


def large(bench, name):
    app, count = Workload(bench, name, "large"), 1000 if name == "tiny" else 100_000
    for number in range(count):
        app.folder.write(
            f"src/package{number // 100}/m{number}.py", f"def f(x):\n    return x + {number}\n" * 20
        )
    shell("git init -q && git add src", cwd=app.folder.root)
    bench.fresh_registry(app.subject)
    app.submit()
    (ours,) = medians(bench.runs, Way(app.submit, app.edit))
    yield f"{name}, an edit in a repository of {count:,} files", f"{ours:.2f} s", "", ""


CASES = {case.__name__: case for case in (edit, teammate, pin, cold, links, wheel, large)}
