"""Every shipped stack that has a lock, and every example, built from real wheels and checked."""

import shutil

import pytest

from support.project import CHECKOUT, Folder

pytestmark = pytest.mark.matrix
LOCKED = sorted(path.parent.name for path in CHECKOUT.glob("images/*/requirements.txt"))
DECOYS = """
    mkdir /decoys
    for library in $(find /opt/venv -path '*/nvidia/*' -name 'lib*.so.*'); do
        cp /usr/lib/*/libuuid.so.1 /decoys/${library##*/}
    done
    LD_LIBRARY_PATH=/decoys jax-doctor --only backend-init --only sharded-train-step
"""


@pytest.mark.parametrize("stack", LOCKED)
def test_a_shipped_stack_passes_with_no_warning(shipped, stack):
    try:
        built = shipped.json("build", "--locked", stack)[stack]
        assert [check for check in built["report"]["checks"] if check["status"] in ("warn", "fail")] == []
        assert shipped.json("list", stack)[0]["checks"] == "pass"
        if "cuda" in stack:
            assert "2 pass" in shipped.shell(stack, DECOYS, "--no-network"), (
                "LD_LIBRARY_PATH hid its libraries"
            )
    finally:
        shipped.run("prune")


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
