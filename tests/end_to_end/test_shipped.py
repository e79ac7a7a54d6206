"""Every shipped stack that has a lock, and every example, built from real wheels and checked."""

import os
import shutil
import subprocess

import pytest
from uv import find_uv_bin

from jaxstack import conda
from jaxstack.cache import Cache
from jaxstack.pins import format
from jaxstack.solver.resolvers import PIP_TOOLS
from support.host import DECOYS
from support.project import CHECKOUT, Folder

pytestmark = pytest.mark.matrix
LOCKED = sorted(path.parent.name for path in CHECKOUT.glob("images/*/requirements.txt"))


@pytest.fixture(scope="module")
def starter(shipped, tmp_path_factory):
    """The shipped matrix on a cache that can be pruned, as CUDA images would fill the disk."""
    top = tmp_path_factory.mktemp("matrix")
    yield shipped.with_own_cache(top / "cache", "jax0.7.0-cpu")
    shutil.rmtree(top)


def pip_compiled(folder, stack, scratch):
    """What pip-tools makes of the committed lock, given the wheels that the build downloaded."""
    shutil.copytree(CHECKOUT / "images" / stack, scratch)
    for pin in format.read(scratch / "requirements.txt").pins.values():
        for wheel in (path for sha256 in pin.hashes for path in folder.cache.glob(f"downloads/{sha256}/*")):
            (scratch / wheel.name).symlink_to(wheel)
    python = conda.fetch_tool(Cache(folder.cache), "python3.12")
    tool = [
        find_uv_bin(),
        "--system-certs",
        "tool",
        "run",
        f"--python={python}",
        f"--from={PIP_TOOLS[0]}",
        f"--with={PIP_TOOLS[1]}",
    ]
    options = [
        "--no-index",
        "--find-links=.",
        "--no-emit-options",
        "--generate-hashes",
        "--allow-unsafe",
        "--strip-extras",
    ]
    env = {name: value for name, value in folder.env.items() if not name.startswith("PIP_")} | {
        "PIP_CONFIG_FILE": os.devnull
    }
    subprocess.run([*tool, "pip-compile", "--quiet", *options], cwd=scratch, env=env, check=True)
    return format.read(scratch / "requirements.txt").pins


@pytest.mark.parametrize("stack", LOCKED)
def test_a_shipped_stack_passes_with_no_warning_and_pip_tools_keeps_its_lock(starter, stack, tmp_path):
    try:
        built = starter.json("build", "--locked", stack)[stack]
        assert [check for check in built["report"]["checks"] if check["status"] in ("warn", "fail")] == []
        assert starter.json("list", stack)[0]["checks"] == "pass"
        lock = format.read(CHECKOUT / "images" / stack / "requirements.txt")
        assert pip_compiled(starter, stack, tmp_path / "lock") == lock.pins
        for options in ([], ["--processes=2"]):
            rehearsal = starter.rehearse(stack, "python", "train.py", "distributed", options=options)
            assert rehearsal["summary"].startswith("`update` ran 3 times on 8 simulated devices")
        if "cuda" in stack:
            assert "2 pass" in starter.shell(stack, DECOYS, "--no-network"), (
                "LD_LIBRARY_PATH hid its libraries"
            )
    finally:
        starter.run("prune", "--max-size=10GB")


@pytest.mark.parametrize(
    ("example", "stack"),
    [
        ("tunix", "jax0.11.0-cpu-tunix"),
        ("maxtext", "jax0.12.1-cpu-maxtext"),
        ("transformers", "jax0.7.0-cpu-gpt2"),
    ],
)
def test_an_example_takes_a_real_step(tmp_path, cache, example, stack):
    folder = Folder(shutil.copytree(CHECKOUT / "examples" / example, tmp_path / example), cache)
    built = folder.json("build", "--locked", stack)[stack]
    assert {check["status"] for check in built["report"]["checks"] if "workload" in check["name"]} == {"pass"}
    assert built["layers"] <= 64
