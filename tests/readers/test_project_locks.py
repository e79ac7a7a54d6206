"""A project's own lock is the truth, on every device."""

import subprocess
import tomllib

import pytest
from uv import find_uv_bin

from jaxstack.errors import InputError
from jaxstack.lock import remarks
from support.project import TINY

CPU, CUDA = "jax1.0.0-cpu-w", "jax1.0.0-cuda12-w"
MATRIX = TINY.replace("[cpu]", "[cpu, cuda12]") + "workloads: {w: {stacks: '*', %s}}\n"


def versions(folder, stack):
    folder.lock(stack)
    return {
        name: each for name, each in folder.pins(stack).items() if name not in ("pip", "uv", "jax", "jaxlib")
    }


@pytest.mark.integration
@pytest.mark.parametrize("entry", ["uv.lock[train]", "pyproject.toml[train]", "pylock.toml"])
def test_every_version_origin_and_hash_is_kept_and_the_device_replaces_the_projects(uv_project, entry):
    locked = {
        each["name"]: each for each in tomllib.loads((uv_project.root / "uv.lock").read_text())["package"]
    }
    if entry == "pylock.toml":
        uv_project.uv("export", "--extra=train", "--no-dev", "-o", "pylock.toml")
        (uv_project.root / "uv.lock").unlink()
    uv_project.matrix(MATRIX % f"requirements: ['{entry}']")
    wanted = {"lib": "1.0", "helper": "1.0", "trainer": "1.0", "private": "1.0", "member": "file:member"}
    assert versions(uv_project, CPU) == wanted
    assert "moves 1 of the stack's NVIDIA pins: nvidia-cublas-cu12 12.1 -> 12.2" in uv_project.lock(CUDA)[1]
    plugin = {"jax-cuda12-plugin": "1.0.0", "jax-cuda12-pjrt": "1.0.0", "nvidia-cublas-cu12": "12.2"}
    assert versions(uv_project, CUDA) == wanted | plugin
    assert [f"sha256:{each}" for each in uv_project.lock(CPU)[0]["private"].hashes] == [
        locked["private"]["wheels"][0]["hash"]
    ]
    uv_project.matrix(MATRIX % f"requirements: ['{entry}'], exclude: [member]")
    assert uv_project.shell(CPU, "python -c 'import private; print(private.ours)'") == "True\n"


def test_groups_the_package_itself_and_further_packages(uv_project, index):
    index.add("more", "1.0", requires=["trainer"])
    found = versions(uv_project.matrix(MATRIX % "packages: ['.[dev]', more], overrides: [helper==2.0]"), CPU)
    assert found.items() >= {"app": "file:.", "linter": "1.0", "trainer": "1.0", "helper": "2.0"}.items()
    with pytest.raises(InputError, match="own lock fixes its versions"):
        uv_project.matrix(MATRIX % "requirements: [uv.lock], packages: [lib>1]").lock(CPU)
    with pytest.raises(InputError, match=r"no extra or group `trian`. Did you mean `train`"):
        uv_project.matrix(MATRIX % "requirements: ['uv.lock[trian]']").lock(CPU)


@pytest.mark.parametrize("lock", ["uv.lock", "pylock.toml"])
def test_a_lock_that_is_behind_or_has_another_jax_is_an_error(uv_project, index, lock):
    uv_project.uv("export", "-o", "pylock.toml")
    index.add_jax("1.1.0")
    with pytest.raises(InputError, match=r"has jax==1.0.0 .* Put the workload on jax1.0.0-cpu"):
        uv_project.matrix(MATRIX.replace("1.0.0", "1.1.0") % f"requirements: [{lock}]").lock("jax1.1.0-cpu-w")
    uv_project.matrix(MATRIX % f"requirements: [{lock}]").lock(CPU)
    uv_project.write(
        "pyproject.toml", (uv_project.root / "pyproject.toml").read_text().replace('"lib"', '"lib>=2"')
    )
    with pytest.raises(InputError, match=f"{lock} is behind its pyproject.toml"):
        uv_project.lock(CPU)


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


@pytest.mark.integration
@pytest.mark.parametrize("poetry", ["poetry==2.3.2", pytest.param("poetry==1.8.5", marks=pytest.mark.matrix)])
def test_a_lock_by_the_real_poetry(tiny, index, tmp_path, poetry):
    index.add_device_libraries()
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


def test_no_nvidia_wheel_reaches_a_cpu_image_on_jaxs_account(tiny, index):
    index.add_device_libraries()
    index.add("lib", "1.0", requires=["jax[cuda12]"])
    index.add("nvidia-ml-py", "1.0")
    tiny.write(
        "requirements.txt", "jax[tpu]\nlib\njax-cuda12-plugin==1.0.0\nnvidia-cublas-cu12==12.1\nnvidia-ml-py"
    )
    pins, said = tiny.matrix(MATRIX % "requirements: [requirements.txt]").lock(CPU)
    assert sorted(pins) == ["jax", "jaxlib", "lib", "nvidia-ml-py", "pip", "uv"]
    assert "its device replaces jax-cuda12-plugin, jax[tpu]" in said
    assert "libtpu" not in versions(tiny, CUDA)


def test_cuda_wheels_from_elsewhere_are_counted_and_two_majors_stop_the_lock(tiny, index, monkeypatch):
    index.add_device_libraries()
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
