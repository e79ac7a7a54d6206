import pytest

from support.project import TINY, Folder

pytestmark = pytest.mark.integration

OTHERS = [f"other{number}" for number in range(10)]


def bisect(folder, script, *options, good="good.txt", bad="bad.txt", **more):
    folder.write("job.py", "from importlib.metadata import version as v\n" + script)
    arguments = ["bisect", "--good", good, "--bad", bad, *options, "--", "python", "job.py"]
    return folder.run(*arguments, **more)


def locks(folder, good, bad):
    folder.matrix(TINY)
    for name, pins in (("good.txt", good), ("bad.txt", bad)):
        folder.write(name, "\n".join(["jax==1.0.0", "jaxlib==1.0.0", *pins]))


def add_versions(index, **names):
    for name, count in names.items():
        for version in range(1, count + 1):
            index.add(name, str(version))


@pytest.fixture
def releases(tiny, index):
    """Four jax releases two months apart, with a library that has one every month."""
    for major in (2, 3, 4):
        index.add_jax(f"{major}.0.0", day=f"2025-0{2 * major - 1}-01", devices=())
    for month in range(1, 8):
        index.add("lib", str(month), day=f"2025-0{month}-10")
    tiny.matrix("devices: [cpu]\npackages: [lib]\njax: {1.0.0: {}, 4.0.0: {}}").run("lock")
    return {"good": "jax1.0.0-cpu", "bad": "jax4.0.0-cpu"}


def test_a_jax_release_is_found(tiny, releases):
    result = bisect(tiny, "assert v('jax') < '3'", **releases)
    assert "culprit: jax 2.0.0 -> 3.0.0, jaxlib 2.0.0 -> 3.0.0 (released 2025-05-01)" in result.stdout
    assert result.stdout.endswith("jax4.0.0-cpu passes with: jax==2.0.0 jaxlib==2.0.0\n")


def test_a_library_is_found_by_release_then_date_and_the_folder_is_untouched(tiny, releases, snapshot):
    before = snapshot(tiny.root)
    result = bisect(tiny, "assert v('lib') < '4'", **releases)
    assert result.stderr.index("the jax release") < result.stderr.index("the date")
    assert "culprit: lib 3 -> 4 (released 2025-04-10)" in result.stdout
    assert result.stdout.endswith("passes with: lib==3\n")
    assert set(snapshot(tiny.root).items() - before.items()) == {
        (job := tiny.root / "job.py", job.read_bytes())
    }


def test_one_version_is_found_among_many_changes_past_sets_that_are_skipped(tiny, index):
    add_versions(index, lib=6, **dict.fromkeys(OTHERS, 2))
    index.add("lib", "4", requires=["absent"])
    locks(
        tiny, ["lib==1", *(f"{name}==1" for name in OTHERS)], ["lib==6", *(f"{name}==2" for name in OTHERS)]
    )
    result = bisect(tiny, "raise SystemExit({'1': 0, '2': 0, '3': 125}.get(v('lib'), 1))")
    assert "skip  lib 4: does not resolve" in result.stderr
    assert "skip  lib 3" in result.stderr
    assert "culprit: lib 2 -> 5" in result.stdout
    assert result.stdout.endswith("passes with: lib==2\n")


def test_two_faults_get_two_pins_and_a_new_package_is_excluded(tiny, index):
    add_versions(index, lib=2, intruder=1)
    locks(tiny, ["lib==2"], ["lib==1", "intruder==1"])
    script = "import importlib.util as u\nassert v('lib') == '2' and not u.find_spec('intruder')"
    assert bisect(tiny, script).stdout.endswith("passes with: lib==2 exclude: [intruder]\n")


def test_packages_that_resolve_only_together_are_named_together(tiny, index):
    for version in "12":
        index.add("left", version, requires=[f"right=={version}"])
        index.add("right", version)
    locks(tiny, ["left==1", "right==1"], ["left==2", "right==2"])
    assert "culprit: left 1 -> 2, right 1 -> 2" in bisect(tiny, "assert v('left') == '1'").stdout


def test_lists_that_break_their_own_requirements_are_taken_as_they_are(tiny, index):
    add_versions(index, lib=2, other=2)
    index.add("needy", "1", requires=["absent"])
    locks(tiny, ["needy==1", "lib==1", "other==1"], ["needy==1", "lib==2", "other==2"])
    result = bisect(tiny, "import time\ntime.sleep(600 * (v('other') == '2'))", "--timeout", "3")
    assert result.stdout.endswith("stopped after 3 s\nbad.txt passes with: other==1\n")


def test_an_index_without_upload_times_is_bisected_by_version(tiny, index):
    for version in "123":
        index.add_jax(f"{version}.0.0", day=None)
        index.add("lib", version, day=None)
    tiny.matrix(TINY).write("good.txt", "jax==1.0.0\njaxlib==1.0.0\nlib==1")
    tiny.write("bad.txt", "jax==3.0.0\njaxlib==3.0.0\nlib==3")
    assert "culprit: lib 2 -> 3\n" in bisect(tiny, "assert v('lib') < '3'").stdout


@pytest.mark.parametrize(
    ("script", "options", "words"),
    [
        ("", [], "must fail on bad.txt, but it passes"),
        ("open('out', 'w')", [], "must pass on good.txt, but: OSError: [Errno 30] Read-only file system"),
        (
            "open('out', 'w')\nassert v('lib') == '1'",
            ["--writable", "--error", "OOM"],
            "is skipped (Assertion",
        ),
        ("import socket\nassert len(socket.if_nameindex()) > 1", [], "must pass on good.txt"),
        ("", ["--bad", "good.txt"], "have the same packages"),
    ],
)
def test_ends_that_do_not_behave_as_named_are_an_error(tiny, index, script, options, words):
    add_versions(index, lib=2)
    locks(tiny, ["lib==1"], ["lib==2"])
    assert words in bisect(tiny, script, *options, status=2).stderr


def test_a_fault_in_the_settings_is_not_blamed_on_a_package(tiny, index):
    add_versions(index, lib=1)
    tiny.matrix(TINY, "workloads: {job: {stacks: jax*, packages: [lib], env: {BROKEN: x}}}")
    ends = {"good": "jax1.0.0-cpu", "bad": "jax1.0.0-cpu-job"}
    result = bisect(tiny, "import os\nassert 'BROKEN' not in os.environ", **ends, status=1)
    assert "fail too with the settings of jax1.0.0-cpu-job" in result.stderr


@pytest.mark.matrix
def test_trials_run_under_docker_too(tiny, index, docker):
    add_versions(index, lib=3)
    locks(tiny, ["lib==1"], ["lib==3"])
    result = bisect(tiny, "assert v('lib') < '3'", env=docker.env | {"JAXSTACK_RUNTIME": "docker"})
    assert result.stdout.endswith("passes with: lib==2\n")
    assert len(docker("images", "--quiet", "jaxstack-cache").stdout.split()) >= 3


@pytest.mark.matrix
def test_a_removed_api_is_found_among_real_releases(tmp_path, cache):
    folder = Folder(tmp_path, cache)
    folder.run("init")
    result = bisect(
        folder, "from jax.experimental import enable_x64", good="jax0.7.0-cpu", bad="jax0.10.1-cpu"
    )
    assert "culprit: jax 0.8.3 -> 0.9.0" in result.stdout
