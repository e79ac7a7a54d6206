"""Locks: what they hold, when they change, and what is said when none can be made."""

import pytest

from jaxstack.pins import format
from support import wheels
from support.index import Index
from support.project import CHECKOUT, TINY, Folder

CPU, CUDA = "jax1.0.0-cpu", "jax1.0.0-cuda12"
BOTH = TINY.replace("[cpu]", "[cpu, cuda12]")
WORKLOAD = "workloads: {w: {stacks: [jax1.0.0-cpu], %s}}\n"


@pytest.fixture
def other_index(tmp_path):
    index = Index(tmp_path / "other")
    yield index
    index.close()


def lock_text(folder, stack=CPU):
    return (folder.root / "images" / stack / "requirements.txt").read_text()


def test_a_lock_has_hashes_as_of_its_date_and_no_address(tiny, index):
    index.add("lib", "1.0", day="2025-06-01")
    index.add("lib", "2.0", day="2025-06-02")
    tiny.matrix(TINY, "packages: [lib]\n").run("lock")
    sha256 = index.projects["lib"]["lib-1.0-py3-none-any.whl"]["hashes"]["sha256"]
    assert f"lib==1.0 \\\n    --hash=sha256:{sha256}\n" in lock_text(tiny)
    assert "127.0.0.1" not in lock_text(tiny)
    assert str(tiny.root) not in lock_text(tiny)


def test_pins_move_only_with_their_inputs_or_on_upgrade(tiny, index):
    index.add("lib", "1.0")
    index.add("extra", "1.0")
    tiny.matrix(TINY, "packages: [lib]\n").run("lock")
    index.add("lib", "1.1")
    index.add("lib", "2.0", day="2025-07-01")
    tiny.matrix(TINY, "packages: [lib, extra]\n")
    assert "stale" in tiny.run("lock", "--check", status=1).stdout
    assert "is stale" in tiny.run("build", "--locked", status=1).stderr
    tiny.run("lock")
    assert tiny.pins(CPU).items() >= {"lib": "1.0", "extra": "1.0"}.items()
    tiny.run("lock", "--upgrade")
    assert tiny.pins(CPU)["lib"] == "1.1"
    tiny.matrix(TINY, "packages: [lib, extra]\ndates: {lib: 2025-07-01}\n").run("lock")
    assert tiny.pins(CPU)["lib"] == "2.0"


def test_a_missing_lock_is_an_error_under_locked(tiny):
    assert "is missing" in tiny.matrix(TINY).run("build", "--locked", status=1).stderr
    assert not (tiny.root / "images").exists()


def test_the_date_defaults_to_eighteen_days_after_the_release(tiny):
    tiny.matrix("devices: [cpu]\njax: 1.0.0\n").run("lock")
    assert "# as_of: 2025-01-19\n" in lock_text(tiny)


def test_other_devices_follow_the_cpu_lock(tiny, index):
    index.add("lib", "1.0")
    tiny.matrix(BOTH, "packages: [lib]\n").run("lock", CPU)
    index.add("lib", "1.1")
    tiny.run("lock")
    assert tiny.pins(CUDA).items() >= {"lib": "1.0", "jax-cuda12-pjrt": "1.0.0"}.items()
    tiny.run("lock", "--upgrade", CPU)
    tiny.run("lock", "--check", CUDA, status=1)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (
            '"1.0.0": {devices: [cuda13]}',
            "jax 1.0.0 has no cuda13 plugin (the first is 1.1.0). Use cuda12, or remove",
        ),
        (
            '"1.0.0": {devices: [cuda12], cuda_plugin: 1.1.0}',
            "jax 1.0.0 asks for jax-cuda12-plugin==1.0.0, not 1.1.0",
        ),
        ('"1.0.0": {devices: [tpu], libtpu: 0.9.0}', "jax 1.0.0 asks for libtpu==1.0.0.*, not 0.9.0"),
        ('"1.1.0": {devices: [cpu], python: 3.11}', "jax 1.1.0 needs Python >=3.12, not 3.11"),
        ('"1.0.0": {devices: [cpu], as_of: 2024-12-31}', "jax 1.0.0 was released on 2025-01-01, after"),
        ('"1.0.1": {devices: [cpu]}', "the index has no wheel of jax 1.0.1. Did you mean"),
    ],
)
def test_what_jax_rules_out_is_refused_with_the_line(tiny, index, entry, message):
    index.add_jax("1.1.0", python=">=3.12", devices=("cuda12", "cuda13"))
    assert f"stacks.yaml:3: {message}" in tiny.matrix(f"jax:\n  {entry}\n").run("lock", status=2).stderr


@pytest.mark.integration
@pytest.mark.parametrize("setting", ["PIP_EXTRA_INDEX_URL", "UV_INDEX", "PIP_FIND_LINKS", "same index"])
def test_private_files_without_dates_are_taken_and_marked(tiny, index, other_index, setting):
    index.add("lib", "1.0")
    private = index if setting == "same index" else other_index
    for name, version in [("lib", "3.0"), ("private", "1.0")]:
        private.add(name, version, day=None)
    if private is other_index:
        tiny.env[setting] = str(other_index.folder) if setting == "PIP_FIND_LINKS" else other_index.url
    said = tiny.matrix(TINY, "packages: [lib, private]\n").run("build", "--no-test").stderr
    assert tiny.pins(CPU).items() >= {"lib": "3.0", "private": "1.0"}.items()
    assert "# undated: lib private\n" in lock_text(tiny)
    assert "does not bound them: lib, private" in said


@pytest.mark.integration
def test_building_from_a_lock_needs_no_dates(tiny, index, tmp_path):
    index.add("lib", "1.0", {"lib.py": f"# {tmp_path}"})
    tiny.matrix(TINY, "packages: [lib]\n").run("lock")
    for files in index.projects.values():
        for entry in files.values():
            del entry["upload-time"], entry["size"]
    tiny.run("build", "--locked", "--no-test")
    assert "lib-1.0-py3-none-any.whl" in index.downloads()


def test_uvs_settings_name_the_index_and_change_nothing_else(tiny, index):
    index.login = "me:secret"
    tiny.write("uv.toml", f'[[index]]\nname = "ours"\nurl = "{index.url}"\ndefault = true\n')
    constraints = tiny.write("constraints.txt", "jaxlib<1")
    del tiny.env["PIP_INDEX_URL"]
    tiny.env |= {
        "UV_INDEX_OURS_USERNAME": "me",
        "UV_INDEX_OURS_PASSWORD": "secret",
        "UV_CONSTRAINT": str(constraints),
    }
    tiny.matrix(TINY).run("lock")
    assert tiny.pins(CPU)["jaxlib"] == "1.0.0"


def test_a_conflict_with_jax_names_the_stacks_that_would_fit(tiny, index):
    index.add_jax("1.1.0")
    index.add("lib", "1.0", requires=["jax>=1.1"])
    tiny.matrix(TINY + '  "1.1.0": {as_of: 2025-06-01}\n', WORKLOAD % "packages: [lib]")
    message = " ".join(tiny.run("lock", f"{CPU}-w", status=2).stderr.split())
    assert "lib depend on jax>=1.1" in message
    assert "They would fit jax1.1.0-cpu." in message


def test_a_package_that_falls_far_behind_is_reported_with_the_reason(tiny, index):
    index.add("lib", "1.0")
    index.add("lib", "2.0", requires=["jax>=1.1"], day="2025-05-01")
    said = tiny.matrix(TINY, WORKLOAD % "packages: [lib]").run("lock").stderr
    assert "lib 1.0 (2.0 was out). `jaxstack lock --explain" in said
    message = " ".join(tiny.run("lock", "--explain").stdout.split())
    assert "unsatisfiable" not in said + message
    assert "lib is locked at 1.0, although 2.0 was out" in message
    assert "depends on jax>=1.1" in message


def test_a_workload_keeps_its_stacks_pins_and_can_exclude(tiny, index):
    index.add("lib", "1.0")
    index.add("lib", "2.0", day="2025-09-01")
    index.add("tool", "1.0", requires=["lib", "unwanted"], day="2025-09-01")
    tiny.matrix(
        TINY, "packages: [lib]\n", WORKLOAD % "as_of: 2025-10-01, packages: [tool], exclude: [unwanted]"
    )
    tiny.run("lock")
    assert tiny.pins(f"{CPU}-w") == tiny.pins(CPU) | {"tool": "1.0"}


def test_a_damaged_lock_is_named_and_upgrade_mends_it(tiny):
    tiny.matrix(TINY).run("lock")
    good = lock_text(tiny)
    tiny.write(f"images/{CPU}/requirements.txt", "<<<<<<< HEAD\n" + good)
    assert "requirements.txt:1: `<<<<<<< HEAD` is not a pin" in tiny.run("lock", status=2).stderr
    tiny.run("lock", "--upgrade")
    assert lock_text(tiny) == good


def test_files_that_git_gave_crlf_are_current(tiny):
    tiny.matrix(TINY).run("lock")
    for name in ("requirements.txt", "requirements.in", "Dockerfile"):
        path = tiny.root / "images" / CPU / name
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert tiny.run("lock", "--check").stdout == tiny.run("render", "--check").stdout == f"{CPU}: current\n"


def test_pip_tools_gives_uvs_pins_and_keeps_to_the_date(tmp_path, cache, other_index):
    index = Index(tmp_path / "index", forward=True)
    try:
        index.add_jax()
        index.add("lib", "1.0", requires=["six"])
        index.add("lib", "2.0", day="2025-07-01")
        other_index.add("private", "3.0", day=None)
        wheels.wheel(other_index.folder, "private", "4.0")
        pins = {}
        for resolver in ("uv", "pip-tools"):
            folder = Folder(tmp_path / resolver, cache, index)
            folder.env |= {"PIP_EXTRA_INDEX_URL": other_index.url, "PIP_FIND_LINKS": str(other_index.folder)}
            folder.matrix(TINY, f"packages: [lib, private]\nresolver: {resolver}\n").run("lock")
            pins[resolver] = lock_text(folder)
    finally:
        index.close()
    assert "lib==1.0" in pins["uv"]
    assert "private==4.0" in pins["uv"]
    assert pins["pip-tools"] == pins["uv"]


@pytest.mark.matrix
def test_pip_tools_resolves_the_real_stack_as_uv_did(tmp_path, cache):
    folder, lock = Folder(tmp_path, cache), "images/jax0.7.0-cpu/requirements.txt"
    folder.write("stacks.yaml", (CHECKOUT / "stacks.yaml").read_text() + "resolver: pip-tools\n")
    folder.run("lock", "jax0.7.0-cpu")
    assert format.read(tmp_path / lock) == format.read(CHECKOUT / lock)


@pytest.mark.integration
def test_an_index_without_hashes_gives_the_same_lock_and_image(tiny, index):
    image = tiny.matrix(TINY).image("jax1.0.0-cpu")
    for entry in (entry for files in index.projects.values() for entry in files.values()):
        entry["hashes"] = {}
    before = lock_text(tiny)
    tiny.run("lock", "--upgrade")
    assert lock_text(tiny) == before
    assert tiny.with_own_cache(tiny.root.parent / "cache", "jax1.0.0-cpu").image("jax1.0.0-cpu") == image
