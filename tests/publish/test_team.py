"""The registry as the team's cache, checks that are reused, and `submit`."""

import gzip
import json
import os
import shlex
import shutil
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest
from publish.places import APP, App, Remote

from jaxstack.base import bases
from jaxstack.engines.build import BUILDS
from jaxstack.oci import store as store_module
from jaxstack.oci.formats import MANIFEST, canonical, descriptor, digest_of
from jaxstack.oci.refusals import Cause
from jaxstack.oci.registry import Repository
from jaxstack.oci.upload import Uploader
from jaxstack.publish import marks, packs, sbom, sources
from jaxstack.wheels.layers import WHEEL_LAYERS
from support import wheels
from support.doctor import add_doctor
from support.index import Index

REV1 = f"{APP}-rev1"
XPK = ["--", "--workload", "w", "--device-type", "n2-standard-32-1", "--command", "true"]
BROKEN = "raise RuntimeError\n"


def start(app, settings="", packages="lib==1.0", copy="app: /app"):
    workload = f"stacks: [jax1.0.0-cpu], packages: [doctor, {packages}], copy: {{{copy}}}, {settings}"
    return app.start(f"workloads:\n  app: {{{workload}}}\n")


@pytest.fixture(scope="module")
def world(tmp_path_factory, cache):
    folder = tmp_path_factory.mktemp("team")
    index = Index(folder / "index")
    index.add_jax()
    add_doctor(index)
    index.add("hook", "1.0", {"hook.pth": "import sys; sys.path.insert(0, '/app/hooked')\n"})
    for version in ("1.0", "2.0"):
        index.add("lib", version)
    app = start(App(folder / "project", cache, index))
    app.outside.run("lock")
    yield SimpleNamespace(index=index, root=app.root)
    index.close()


@pytest.fixture
def mine(tmp_path, cache, world, remote):
    app = App(shutil.copytree(world.root, tmp_path / "mine"), cache, world.index)
    app.env |= remote.env
    app.edit()
    return app


@pytest.fixture
def teammate(tmp_path, mine):
    """Makes a copy of `mine` on a machine that has built nothing."""
    caches = []

    def new():
        top = tmp_path / f"teammate{len(caches)}"
        app = App(shutil.copytree(mine.root, top / "project"), top / "cache")
        app.env = mine.env | {"JAXSTACK_CACHE": str(app.cache)}
        app.open().store.folder("tools")
        (app.cache / "conda").symlink_to(mine.cache / "conda")
        caches.append(app.cache)
        return app

    yield new
    for folder in caches:
        shutil.rmtree(folder)


def built(app, *options, **more):
    return app.json("build", APP, *options, **more)[APP]


def image_of(result, remote):
    """The manifest of a pushed result, every blob of which must be in the registry."""
    manifest = json.loads(remote.get(f"manifests/{result['digest']}"))
    for layer in manifest["layers"]:
        assert remote.origin.request("HEAD", f"/v2/{remote.path}/blobs/{layer['digest']}")[0] == 200
    return [layer["digest"] for layer in manifest["layers"]]


def summaries(result):
    return {check["name"]: check["summary"] for check in result["report"]["checks"]}


def fetched(gateway, digests):
    return [
        each for each in digests if any(verb == "GET" and each in path for verb, path in gateway.requests)
    ]


def lend_base(mine, other):
    """So that a teammate who cannot use the registry need not set Debian up."""
    source, target = mine.open(), other.open()
    base = bases.read_cached(source.store, spec := source.spec(APP))
    for digest in base.image.blobs:
        target.store.blob_path(digest).parent.mkdir(parents=True, exist_ok=True)
        target.store.blob_path(digest).hardlink_to(source.store.blob_path(digest))
    target.store.put(bases.BASES, bases.key(spec), base)


def report_attachment(remote, gateway, digest):
    (found,) = [
        key for key, entry in gateway.referrers[digest].items() if entry["artifactType"] == packs.REPORT_TYPE
    ]
    return found, json.loads(remote.get(f"manifests/{found}"))


def test_an_edit_reruns_only_the_workloads_own_checks(mine):
    start(mine, "checks: ['test -s /app/version']")
    first = built(mine)
    mine.edit()
    second = built(mine)
    assert summaries(second)["backend-init"] == summaries(first)["backend-init"]
    assert "backend-init" in summaries(second)["reused"]
    assert "workload-1" not in summaries(second)["reused"]
    assert (
        summaries(mine.json("test", APP) and built(mine))["backend-init"] != summaries(first)["backend-init"]
    )
    examined = second["digest"]
    mine.write("app/version", "")
    third = built(mine, status=1)
    assert "exited with status 1" in summaries(third)["workload-1"]
    assert examined in summaries(third)["reused"]


@pytest.mark.parametrize(
    ("settings", "packages", "copy", "seen"),
    [
        ("env: {PYTHONPATH: /app/lib}", "lib", "app: /app", "app/lib/jax.py"),
        ("env: {PYTHONPATH: app/lib}", "lib", "app: /app", "app/lib/jax.py"),
        ("env: {PYTHONPATH: /app/link}", "lib", "app: /app", "app/lib/jax.py"),
        (
            "run: ['ln -s /app/lib/jax /opt/venv/jax'], env: {PYTHONPATH: /opt/venv}",
            "lib",
            "app: /app",
            "app/lib/jax/__init__.py",
        ),
        ("", "hook", "app: /app", "app/hooked/jax.py"),
        ("", "lib", "app: /app, site: /opt/venv/lib/python3.12/site-packages", "site/jax/__init__.py"),
    ],
    ids=["PYTHONPATH", "relative", "link", "step", ".pth", "system"],
)
def test_a_copied_file_that_the_doctor_can_see_is_checked_again(mine, settings, packages, copy, seen):
    start(mine, settings, packages, copy)
    mine.write(seen, "")
    mine.write("app/lib/other.py", "")
    (mine.root / "app/link").symlink_to("lib")
    built(mine)
    mine.edit()
    assert "reused" in summaries(built(mine))
    mine.write(seen, BROKEN)
    assert "reused" not in summaries(built(mine, status=1))


def test_an_edit_to_an_installed_package_reuses_the_checks_that_never_import_it(mine):
    def run(**files):
        files = {"ours/__init__.py": f"value = '{os.urandom(4).hex()}'", **files}
        wheel = wheels.wheel(mine.root, "ours", "1.0", files)
        start(mine, packages=f"./{wheel.name}")
        return summaries(built(mine))

    first, second = run(), run(**{"ours/new.py": ""})
    assert second["reused"].endswith(": sharded-train-step")
    assert second["sharded-train-step"] == first["sharded-train-step"]
    assert second["backend-init"] != first["backend-init"]
    for seen in ("ours/library.so", "other.py", "ours.pth", "sitecustomize.py"):
        assert "reused" not in run(**{seen: "#"})
    assert "reused" not in run(**{"ours.pth": "#"})


def test_an_edit_sends_neither_large_files_nor_data_again(mine, remote, gateway):
    (mine.root / "app/tokenizer.model").write_bytes(os.urandom(3 << 20))
    mine.write("app/train.py", "print(1)\n")
    before = image_of(built(mine, "--push"), remote)
    mine.write("app/train.py", "print(2)\n")
    result = built(mine, "--push")
    assert [layer == old for layer, old in zip(image_of(result, remote), before, strict=True)][-4:] == [
        *(True, True, True),
        False,
    ]
    assert mine.built().image.layers[-1].size < 1000
    assert mine.outside.shell(APP, "ls /app; python /app/train.py").split() == [
        "tokenizer.model",
        "train.py",
        "version",
        "2",
    ]


def test_a_teammate_submits_an_edit_without_a_layer_or_the_index(mine, teammate, remote, gateway, world):
    first = built(mine, "--push")
    layers, other = image_of(first, remote), teammate()
    gateway.requests.clear()
    world.index.requests.clear()
    assert built(other)["digest"] == first["digest"]
    other.edit("theirs")
    line = shlex.split(other.run("submit", APP, "--print", *XPK).stdout)
    mine.edit("theirs")
    digest = line[line.index("--docker-image") + 1].removeprefix(f"{remote.name}@")
    assert marks.built_digest(remote.get(f"manifests/{digest}")) == built(mine)["digest"]
    assert remote.tags() == {REV1: first["digest"], APP: first["digest"], f"{APP}-exp-{digest[7:19]}": digest}
    assert fetched(gateway, layers) == world.index.requests == []
    assert list((other.cache / "tools").iterdir()) == []
    assert "reused from sha256:" in remote.attached(digest, gateway)[packs.REPORT_TYPE]


@pytest.mark.matrix
def test_one_changed_pin_makes_one_layer_and_the_others_are_fetched_to_check_it(
    mine, teammate, remote, world
):
    built(mine, "--push")
    other = start(teammate(), packages="lib==2.0", settings="checks: ['python -c \"import lib\"']")
    other.write("stacks.yaml", (other.root / "stacks.yaml").read_text().replace("  app:", "  other:"))
    other.outside.run("lock")
    world.index.requests.clear()
    log = other.outside.run("build", "--push", "jax1.0.0-cpu-other").stderr
    assert "making 1 of" in log
    assert "Debian" not in log
    assert "lib-2.0-py3-none-any.whl" in world.index.downloads()
    assert "jax-1.0.0-py3-none-any.whl" not in world.index.downloads()
    assert "jax1.0.0-cpu-other-rev1" in remote.tags()


def test_no_manifest_is_written_for_an_image_that_fails_but_blobs_go_up_meanwhile(mine, remote, gateway):
    start(mine, "checks: ['sleep 1; false']")
    assert "failed its checks" in mine.run("submit", APP, "--print", *XPK, status=1).stderr
    assert remote.get(f"blobs/{mine.built().image.layers[-1].digest}")
    assert [path for path in gateway.writes() if "/manifests/" in path] == []


def test_submit_runs_xpk_and_checks_its_arguments_first(mine, gateway):
    mine.write("bin/xpk", '#!/bin/sh\necho "$@"; exit 7\n').chmod(0o755)
    env = {"PATH": f"{mine.root}/bin:{os.environ['PATH']}"}
    assert "--command" in mine.run("submit", APP, "--", "--workload", "w", env=env, status=2).stderr
    assert gateway.requests == []
    said = mine.outside.run("submit", APP, *XPK, env=env, status=7).stdout
    assert said.startswith("workload create")
    assert marks.add(mine.built().image, None).digest in said


@pytest.mark.parametrize(
    "order", [1, pytest.param(-1, marks=pytest.mark.matrix)], ids=["rev first", "rev last"]
)
def test_deleting_an_experiment_or_a_named_tag_keeps_the_rev(mine, remote, gateway, monkeypatch, order):
    gateway.referrers, digest = None, built(mine)["digest"]
    for command in [("push", APP), ("push", APP, "--tag", "try"), ("submit", APP, "--print", *XPK)][::order]:
        mine.run(*command)
    aside = {tag: named for tag, named in remote.tags().items() if tag not in (APP, REV1)}
    assert len({digest, *aside.values()}) == 3
    for name, value in remote.env.items():
        monkeypatch.setenv(name, value)
    repository, build = Repository(remote.name), mine.built()
    for tag, named in aside.items():
        (source,) = sources.read(repository, tag)
        assert source.read_record(mine.open().store, BUILDS, build.spec.digest).image == build.image
        assert named in remote.attached(named)[sbom.MEDIA_TYPE]
        for each in [*(entry["digest"] for entry in repository.list_referrers(named)), named]:
            assert remote.origin.request("DELETE", f"/v2/{remote.path}/manifests/{each}")[0] == 202
    assert remote.tags() == {REV1: digest, APP: digest}
    assert len(remote.attached(digest)) == 3


def test_push_with_a_tag_takes_no_rev_and_moves_no_other_tag(mine, remote):
    first = built(mine, "--push")["digest"]
    mine.edit()
    assert "no image built" in mine.run("push", APP, "--tag", "try-1", status=1).stderr
    built(mine)
    second = marks.add(mine.built().image, "try-1").digest
    assert mine.run("push", APP, "--tag", "try-1").stdout == f"{remote.name}:try-1@{second}\n"
    for tag in (APP, f"{APP}-rev7", f"{APP}-exp-{'0' * 12}", "a b", ""):
        mine.run("push", APP, "--tag", tag, status=2)
    mine.write("stacks.yaml", (mine.root / "stacks.yaml").read_text().replace("  app:", "  other:"))
    mine.run("build", "jax1.0.0-cpu-other")
    assert "moving tag of a stack" in mine.run("push", "jax1.0.0-cpu-other", "--tag", APP, status=2).stderr
    assert remote.tags() == {REV1: first, APP: first, "try-1": second}


@pytest.mark.matrix
def test_no_registry_reuses_nothing_not_even_what_came_from_it_before(mine, teammate, gateway):
    first = built(mine, "--push")
    lend_base(mine, other := teammate())
    assert summaries(built(other))["backend-init"] == summaries(first)["backend-init"]
    gateway.requests.clear()
    alone = built(other, "--no-registry")
    assert summaries(alone)["backend-init"] != summaries(first)["backend-init"]
    assert alone["digest"] == first["digest"]
    assert gateway.requests == []


@pytest.mark.parametrize("fault", ["empty", "down", "silent", "login", "500"])
def test_a_registry_that_cannot_help_costs_one_line(mine, remote, gateway, fault, monkeypatch):
    (mine.root / "app/large").write_bytes(os.urandom(3 << 20))  # It is new, so the registry is asked for it.
    limits = replace(
        store_module._BRIEFLY, greeting=1 if fault == "silent" else 30, waits={Cause.TRANSIENT: (0,)}
    )
    monkeypatch.setattr(store_module, "_BRIEFLY", limits)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        own = {"JAXSTACK_REGISTRY": f"127.0.0.1:{silent.getsockname()[1]}/a"}
        if fault == "down":
            silent.close()
        remote.log_in(password="wrong") if fault == "login" else None
        gateway.fault = lambda request: fault == "500" and request.reply(500)
        log = mine.run("build", "--no-test", APP, env=own if fault in ("down", "silent") else {}).stderr
    (line,) = [line for line in log.splitlines() if "127.0.0.1" in line]
    assert ("has no images" if fault == "empty" else "nothing is reused") in line
    assert len(gateway.requests) <= 2


@pytest.mark.parametrize(
    "when",
    [
        pytest.param("before the build", marks=pytest.mark.matrix),
        "after the build",
        pytest.param("damaged", marks=pytest.mark.matrix),
    ],
)
def test_a_lost_blob_is_made_again(mine, teammate, remote, gateway, when):
    first = built(mine, "--push")
    lost = next(layer.digest for layer in mine.built().image.layers if "lib==1.0" in layer.comment)
    lend_base(mine, other := teammate())
    if when != "before the build":
        built(other)
    if when == "damaged":
        gateway.fault = lambda request: (
            request.command == "GET" and lost in request.path and request.reply(200, b"x")
        )
        assert other.outside.shell(APP, "python -c 'import lib; print(lib.__version__)'") == "1.0\n"
    else:
        assert remote.origin.request("DELETE", f"/v2/{remote.path}/blobs/{lost}")[0] == 202
        other.edit()
        assert lost in image_of(built(other, "--push"), remote)
    assert image_of(first, remote)


@pytest.mark.matrix
def test_a_deleted_attachment_is_not_missed_and_the_next_push_restores_it(mine, teammate, remote, gateway):
    first = built(mine, "--push")
    attachment, _ = report_attachment(remote, gateway, first["digest"])
    assert remote.origin.request("DELETE", f"/v2/{remote.path}/manifests/{attachment}")[0] == 202
    lend_base(mine, other := teammate())
    log = other.run("build", "--no-test", APP).stderr
    assert "reusing" not in log
    assert other.built().image.digest == first["digest"]
    assert mine.json("push", APP)[APP]["new"] is False
    assert len(remote.attached(first["digest"], gateway)) == 3


@pytest.mark.parametrize("lie", ["swapped", "foreign layer", "garbage", "other subject"])
def test_a_false_record_is_not_believed(mine, remote, gateway, monkeypatch, lie):
    digest = built(mine, "--push")["digest"]
    for name, value in remote.env.items():
        monkeypatch.setenv(name, value)
    repository = Repository(remote.name)
    _, attachment = report_attachment(remote, gateway, digest)
    records = packs.read(remote.get(f"blobs/{attachment['layers'][1]['digest']}"))
    first, second, *_ = [name for name in records if name.startswith("layers/")]

    def offered():
        return [
            source.read_record(mine.open().store, WHEEL_LAYERS, first.partition("/")[2])
            for source in sources.read(repository, REV1)
        ]

    assert any(offered())
    if lie == "swapped":
        records[first] = records[second]
    elif lie == "foreign layer":
        records[first] = records[first].replace(
            json.loads(records[first])["layer"]["diff_id"], digest_of(b"")
        )
    content = b"garbage" if lie == "garbage" else gzip.compress(canonical(records))
    Uploader(repository).send(content)
    attachment["layers"][1] |= descriptor(packs.MEDIA_TYPE, content)
    if lie == "other subject":
        attachment["subject"]["digest"] = digest_of(b"another image")
    path = f"/v2/{remote.path}/manifests/{digest_of(forged := canonical(attachment))}"
    assert remote.origin.request("PUT", path, forged, {"Content-Type": MANIFEST})[0] == 201
    gateway.referrers[digest] = {"": descriptor(MANIFEST, forged) | {"artifactType": packs.REPORT_TYPE}}
    assert not any(offered())


@pytest.mark.matrix
def test_two_teammates_at_once_while_tokens_keep_expiring(mine, teammate, remote, gateway):
    gateway.referrers = None
    built(mine, "--push")
    others, counting = [teammate(), teammate()], threading.Lock()

    def expire(request):
        with counting:
            if len(gateway.requests) % 40 == 0:
                gateway.tokens.clear()

    gateway.fault = expire
    for other in others:
        other.edit()
    with ThreadPoolExecutor() as pool:
        lines = list(pool.map(lambda other: other.outside.run("submit", APP, "--print", *XPK).stdout, others))
    for other, line in zip(others, lines, strict=True):
        image = marks.add(other.built().image, None)
        assert image.digest in line
        assert image_of({"digest": image.digest}, remote) == image.blobs
        assert image.blobs[:-1] == mine.built().image.blobs[:-1]


@pytest.mark.matrix
def test_remote_layers_go_to_another_repository_without_passing_through(
    mine, teammate, remote, gateway, tmp_path
):
    layers = image_of(first := built(mine, "--push"), remote)
    built(other := teammate())
    elsewhere = Remote(gateway.origin, gateway.address, tmp_path / "docker")
    other.run("push", APP, "--registry", elsewhere.name)
    assert image_of(first, elsewhere) == layers
    assert fetched(gateway, layers) == []


@pytest.mark.matrix
def test_with_a_key_only_what_it_signed_is_reused(mine, teammate, remote, tool):
    mine.env["COSIGN_PASSWORD"] = ""
    subprocess.run([tool("cosign"), "generate-key-pair"], cwd=mine.root, env=mine.env, check=True)
    unsigned = summaries(built(mine, "--push"))["backend-init"]
    lend_base(mine, other := teammate())
    other.edit()
    assert summaries(built(other))["backend-init"] == unsigned
    pushed = other.run("push", APP, "--sign", "cosign.key")
    assert f"not reusing {remote.name}:{REV1}" in pushed.stderr
    signed = summaries(built(other))["backend-init"]
    assert signed != unsigned
    assert summaries(built(teammate(), "--sign", "cosign.key"))["backend-init"] == signed


@pytest.mark.matrix
def test_wheels_built_from_source_are_shared_and_an_edit_builds_one(tmp_path, mine, teammate):
    backend = """
        import pathlib, zipfile
        metadata = "Metadata-Version: 2.1\\nName: NAME\\nVersion: 1.0\\n"
        def build_wheel(folder, *_, **__):
            with zipfile.ZipFile(f"{folder}/NAME-1.0-py3-none-any.whl", "w") as wheel:
                wheel.writestr("NAME.py", pathlib.Path("NAME.py").read_text())
                wheel.writestr("NAME-1.0.dist-info/METADATA", metadata)
                wheel.writestr("NAME-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
                wheel.writestr("NAME-1.0.dist-info/RECORD", "")
            return "NAME-1.0-py3-none-any.whl"
    """
    project = """
        project = {name = "NAME", version = "1.0"}
        build-system = {requires = [], build-backend = "backend", backend-path = ["."]}
    """
    index = Index(tmp_path / "forwarding", forward=True)
    index.add_jax()
    add_doctor(index)
    mine.env["PIP_INDEX_URL"] = index.url
    shutil.rmtree(mine.root / "images")
    for name in ("one", "two"):
        mine.write(f"{name}/backend.py", backend.replace("NAME", name))
        mine.write(f"{name}/pyproject.toml", project.replace("NAME", name))
        mine.write(f"{name}/{name}.py", f"value = '{os.urandom(4).hex()}'")
    start(mine, packages="./one, ./two")
    first = json.loads(mine.outside.run("build", APP, "--push", "--json").stdout)[APP]
    other = teammate()
    assert "building one" not in (log := other.outside.run("build", APP)).stderr
    assert first["digest"] in log.stdout
    other.write("one/one.py", "value = 'edited'")
    said = other.outside.run("build", "--no-test", APP).stderr
    assert ("building one" in said, "building two" in said, "making 1 of" in said) == (True, False, True)
    assert other.outside.shell(APP, "python -c 'import one, two; print(one.value)'") == "edited\n"
    index.close()
