"""A project's own lock is the truth, on every device."""

import subprocess
import tomllib
from contextlib import closing

import pytest
import yaml
from uv import find_uv_bin

from jaxstack.errors import InputError
from jaxstack.lock import remarks
from support.index import Index
from support.project import TINY

CPU, CUDA = "jax1.0.0-cpu-w", "jax1.0.0-cuda12-w"
MATRIX = TINY.replace("[cpu]", "[cpu, cuda12]") + "workloads: {w: {stacks: '*', %s}}\n"
PYPROJECT = """\
[project]
name = "app"
version = "1"
requires-python = ">=3.11"
dependencies = ["jax[cuda12]", "lib", "private", "member", "windows; sys_platform == 'win32'"]
optional-dependencies = {train = ["trainer"]}
[dependency-groups]
dev = ["linter"]
[tool.uv]
override-dependencies = ["helper==1.0"]
workspace = {members = ["member"]}
sources = {member = {workspace = true}, private = {index = "ours"}}
index = [{name = "ours", url = "%s", explicit = true}]
"""


@pytest.fixture
def nvidia(index):
    index.add("jax-cuda12-plugin", "1.0.0", requires=["jax-cuda12-pjrt==1.0.0", "nvidia-cublas-cu12"])
    index.add("nvidia-cublas-cu12", "12.1")
    index.add("libtpu", "1.0.0")


@pytest.fixture
def project(tiny, index, nvidia, tmp_path):
    """Locked by uv with files from after `as_of`. Newer releases have come out since."""
    with closing(Index(tmp_path / "private")) as private:
        private.add("private", "1.0", {"private.py": f"ours = True  # {tmp_path}"}, day=None)
        index.add("lib", "1.0", requires=["helper>1"], day="2025-09-01")
        index.add("nvidia-cublas-cu12", "12.2", day="2025-09-01")
        for name in ("helper", "trainer", "linter", "windows", "private", "member"):
            index.add(name, "1.0")
        tiny.write("pyproject.toml", PYPROJECT % private.url)
        tiny.write(
            "member/pyproject.toml", '[project]\nname = "member"\nversion = "1"\n[tool.uv]\npackage = true\n'
        )
        tiny.env["UV_DEFAULT_INDEX"] = index.url
        uv(tiny, "lock")
        for name in ("lib", "helper", "trainer"):
            index.add(name, "2.0")
        yield tiny


def uv(folder, *arguments):
    subprocess.run([find_uv_bin(), "-q", *arguments], cwd=folder.root, env=folder.env, check=True)


def versions(folder, stack):
    folder.lock(stack)
    return {
        name: each for name, each in folder.pins(stack).items() if name not in ("pip", "uv", "jax", "jaxlib")
    }


@pytest.mark.parametrize("entry", ["uv.lock[train]", "pyproject.toml[train]", "pylock.toml"])
def test_every_version_origin_and_hash_is_kept_and_the_device_replaces_the_projects(project, entry):
    locked = {each["name"]: each for each in tomllib.loads((project.root / "uv.lock").read_text())["package"]}
    if entry == "pylock.toml":
        uv(project, "export", "--extra=train", "--no-dev", "-o", "pylock.toml")
        (project.root / "uv.lock").unlink()
    project.matrix(MATRIX % f"requirements: ['{entry}']")
    wanted = {"lib": "1.0", "helper": "1.0", "trainer": "1.0", "private": "1.0", "member": "file:member"}
    assert versions(project, CPU) == wanted
    assert "moves 1 of the stack's NVIDIA pins: nvidia-cublas-cu12 12.1 -> 12.2" in project.lock(CUDA)[1]
    plugin = {"jax-cuda12-plugin": "1.0.0", "jax-cuda12-pjrt": "1.0.0", "nvidia-cublas-cu12": "12.2"}
    assert versions(project, CUDA) == wanted | plugin
    assert [f"sha256:{each}" for each in project.lock(CPU)[0]["private"].hashes] == [
        locked["private"]["wheels"][0]["hash"]
    ]
    project.matrix(MATRIX % f"requirements: ['{entry}'], exclude: [member]")
    assert project.shell(CPU, "python -c 'import private; print(private.ours)'") == "True\n"


def test_groups_the_package_itself_and_further_packages(project, index):
    index.add("more", "1.0", requires=["trainer"])
    found = versions(project.matrix(MATRIX % "packages: ['.[dev]', more], overrides: [helper==2.0]"), CPU)
    assert found.items() >= {"app": "file:.", "linter": "1.0", "trainer": "1.0", "helper": "2.0"}.items()
    with pytest.raises(InputError, match="own lock fixes its versions"):
        project.matrix(MATRIX % "requirements: [uv.lock], packages: [lib>1]").lock(CPU)
    with pytest.raises(InputError, match=r"no extra or group `trian`. Did you mean `train`"):
        project.matrix(MATRIX % "requirements: ['uv.lock[trian]']").lock(CPU)


@pytest.mark.parametrize("lock", ["uv.lock", "pylock.toml"])
def test_a_lock_that_is_behind_or_has_another_jax_is_an_error(project, index, lock):
    uv(project, "export", "-o", "pylock.toml")
    index.add_jax("1.1.0")
    with pytest.raises(InputError, match=r"has jax==1.0.0 .* Put the workload on jax1.0.0-cpu"):
        project.matrix(MATRIX.replace("1.0.0", "1.1.0") % f"requirements: [{lock}]").lock("jax1.1.0-cpu-w")
    project.matrix(MATRIX % f"requirements: [{lock}]").lock(CPU)
    project.write(
        "pyproject.toml", (project.root / "pyproject.toml").read_text().replace('"lib"', '"lib>=2"')
    )
    with pytest.raises(InputError, match=f"{lock} is behind its pyproject.toml"):
        project.lock(CPU)


POETRY = """\
[tool.poetry]
name = "app"
version = "1"
description = ""
authors = []
[tool.poetry.dependencies]
python = ">=3.11"
jax = {version = "1.0.0", extras = ["cuda12"]}
lib = "^1.0"
trainer = {version = "*", optional = true}
windows = {version = "*", platform = "win32"}
[tool.poetry.extras]
train = ["trainer"]
[tool.poetry.group.dev.dependencies]
linter = "*"
[[tool.poetry.source]]
name = "ours"
url = "%s"
"""


@pytest.mark.parametrize("poetry", ["poetry==2.3.2", pytest.param("poetry==1.8.5", marks=pytest.mark.matrix)])
def test_a_lock_by_the_real_poetry(tiny, index, nvidia, tmp_path, poetry):
    index.add("lib", "1.0", requires=["helper"], day="2025-09-01")
    for name in ("helper", "trainer", "linter", "windows"):
        index.add(name, "1.0")

    def as_html(request):
        name = request.path.strip("/").removeprefix("simple/")
        links = [
            f'<a href="{each["url"]}#sha256={each["hashes"]["sha256"]}">{filename}</a>'
            for filename, each in index.projects.get(name, {}).items()
        ]
        return links and request.reply(200, "".join(links).encode(), {"Content-Type": "text/html"})

    tiny.write("pyproject.toml", POETRY % index.url)
    index.fault = as_html
    own = {f"POETRY_{name}_DIR": str(tmp_path / "poetry") for name in ("CACHE", "CONFIG", "DATA")}
    own |= {"POETRY_VIRTUALENVS_CREATE": "false", "PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring"}
    command = [find_uv_bin(), "--system-certs", "tool", "run", "-q", "--from", poetry, "poetry", "lock"]
    subprocess.run(command, cwd=tiny.root, env=tiny.env | own, check=True)
    index.fault = None
    index.add("lib", "1.1")
    tiny.matrix(MATRIX % "requirements: ['poetry.lock[train]']")
    assert versions(tiny, CPU) == {"lib": "1.0", "helper": "1.0", "trainer": "1.0"}
    tiny.matrix(MATRIX % "packages: ['.[dev]']")
    assert versions(tiny, CUDA).keys() >= {"app", "linter", "nvidia-cublas-cu12"}
    tiny.write("pyproject.toml", POETRY.replace("^1.0", "^1.1") % index.url)
    with pytest.raises(InputError, match="Run `poetry lock`"):
        tiny.lock(CPU)


def test_no_nvidia_wheel_reaches_a_cpu_image_on_jaxs_account(tiny, index, nvidia):
    index.add("lib", "1.0", requires=["jax[cuda12]"])
    index.add("nvidia-ml-py", "1.0")
    tiny.write(
        "requirements.txt", "jax[tpu]\nlib\njax-cuda12-plugin==1.0.0\nnvidia-cublas-cu12==12.1\nnvidia-ml-py"
    )
    pins, said = tiny.matrix(MATRIX % "requirements: [requirements.txt]").lock(CPU)
    assert sorted(pins) == ["jax", "jaxlib", "lib", "nvidia-ml-py", "pip", "uv"]
    assert "its device replaces jax-cuda12-plugin, jax[tpu]" in said
    assert "libtpu" not in versions(tiny, CUDA)


def test_cuda_wheels_from_elsewhere_are_counted_and_two_majors_stop_the_lock(
    tiny, index, nvidia, monkeypatch
):
    monkeypatch.setattr(remarks, "WORTH_SAVING", 1)
    index.add("torch", "3.0", requires=["nvidia-cublas"])
    index.add("nvidia-cublas", "13.0")
    said = tiny.matrix(MATRIX % "packages: [torch]").lock(CPU)[1]
    assert "of CUDA wheels (1 packages) that a CPU cannot use" in said
    assert "indexes: [" in said
    with pytest.raises(InputError, match=r"CUDA 12 and 13.*torch needs CUDA 13. Use a cuda13 stack"):
        tiny.lock(CUDA)


def test_a_devices_extra_may_ask_for_another_jaxlib(tiny, index):
    index.add("jaxlib", "0.9.0")
    requires = ["jaxlib", 'jaxlib==0.9.0; extra == "cuda12"', 'jax-cuda12-plugin; extra == "cuda12"']
    index.add("jax", "1.0.0", requires=requires, metadata="Provides-Extra: cuda12")
    assert tiny.matrix(MATRIX % "env: {}").lock(CUDA)[0]["jaxlib"].version == "0.9.0"


@pytest.mark.parametrize(("resolution", "helper"), [("lowest", "1"), ("lowest-direct", "3")])
def test_resolution_takes_the_floors_but_not_the_oldest_installers(tiny, index, resolution, helper):
    index.add("pip", "0.1")
    for version in "123":
        index.add("lib", version, requires=["helper"])
        index.add("helper", version)
    assert tiny.matrix(MATRIX % "packages: [lib>=2]").lock(CPU)[0]["lib"].version == "3"
    tiny.matrix(MATRIX % f"packages: [lib>=2], resolution: {resolution}").lock(CPU)
    assert tiny.pins(CPU).items() >= {"lib": "2", "helper": helper, "pip": "1.0"}.items()


def test_the_edit_that_a_date_error_gives_works(tiny, index):
    index.add("lib", "1", requires=["helper>=2"])
    for version, day in [("1", "2025-01-01"), ("2", "2025-08-01")]:
        index.add("helper", version, day=day)
    with pytest.raises(
        InputError, match=r"(?s)helper 2 \(2025-08-01\).*`as_of: 2025-08-01`, or `dates: {helper"
    ):
        tiny.matrix(MATRIX % "packages: [lib]").lock(CPU)
    assert (
        versions(tiny.matrix(MATRIX % "packages: [lib], dates: {helper: 2025-08-01}"), CPU)["helper"] == "2"
    )


def test_a_jax_that_is_too_old_gets_a_true_message(tiny):
    with pytest.raises(InputError, match=r"no wheel of jax 0.4.13. jaxstack supports jax 0.4.28 and later"):
        tiny.matrix("devices: [cpu]\njax: 0.4.13\n").lock("jax0.4.13-cpu")


def written(folder, *options):
    folder.run("init", *options)
    return yaml.safe_load((folder.root / "stacks.yaml").read_text())


def test_init_reads_a_uv_project(project):
    project.write(".python-version", "3.11\r\n")
    stacks = ["jax1.0.0-cpu", "jax1.0.0-cuda12"]
    assert written(project) == {
        "python": "3.11",
        "jax": {"1.0.0": {"devices": ["cpu", "cuda12"]}},
        "workloads": {"app": {"stacks": stacks, "requirements": ["uv.lock"], "copy": {".": "/app"}}},
    }
    project.run("lock")
    assert "exists already" in project.run("init", status=2).stderr
    project.run("init", "--ci", "github")
    assert (project.root / ".github/workflows/jaxstack-check.yml").is_file()


def test_init_finds_the_jax_and_date_of_a_requirements_file(tiny, index):
    index.add_jax("1.1.0", devices=["cuda13"])
    index.add("lib", "1", day="2026-01-01")
    tiny.write("requirements.txt", "jax\nlib\n")
    matrix = written(tiny, "--device", "cuda12")
    assert matrix["jax"] == {"1.0.0": {"devices": ["cuda12"]}}
    assert matrix["workloads"]["project"].keys() == {"stacks", "requirements", "as_of", "copy"}
    tiny.run("lock")


def test_init_follows_a_package_that_installs_its_floors_with_an_extra_for_each_device(tiny, index, nvidia):
    index.add_jax("1.1.0")
    extras = 'tpu = ["jax>=1.1", "libtpu>=1"], cuda12 = ["jax>=1.0", "jax-cuda12-plugin>=1"]'
    head = '[build-system]\n[project]\nname = "Big_App"\nversion = "1"\n'
    tiny.write("pyproject.toml", f"{head}optional-dependencies = {{{extras}}}")
    tiny.write("docs/install.md", "uv pip install .[tpu] --resolution=lowest")
    workload = written(tiny, "--device=cpu", "--device=cuda12")["workloads"]["big-app"]
    assert (workload["stacks"], workload["resolution"]) == (["jax1.1.0-cpu", "jax1.0.0-cuda12"], "lowest")
    assert workload["device_packages"] == {"cpu": [".[tpu]"], "cuda12": [".[cuda12]"]}
    assert "libtpu" not in tiny.lock("jax1.1.0-cpu-big-app")[0]


def test_init_says_what_it_cannot_read_and_writes_nothing(tiny):
    tiny.write("environment.yml", "dependencies: [jax]")
    assert "is a conda environment" in tiny.run("init", status=2).stderr
    assert [path.name for path in tiny.root.iterdir()] == ["environment.yml"]
    assert len(written(tiny, "--shipped")["jax"]) == 6
