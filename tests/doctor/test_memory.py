"""`jax-doctor memory`."""

import json

import pytest

STEPS = """
import jax, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

def doubling(gib):
    def step(devices):
        rows = NamedSharding(Mesh(np.array(devices), ("x",)), PartitionSpec("x"))
        values = jax.ShapeDtypeStruct((8 * 1024 * gib, 2**18), "float32", sharding=rows)
        return jax.jit(lambda x: 2 * x), (values,)
    return step

small, tight, large = doubling(1), doubling(35), doubling(50)
def unplaced(devices): return jax.jit(abs), (np.ones(3),)
def not_jitted(devices): return abs, (1,)
def raises(devices): raise RuntimeError("no config")
"""


@pytest.fixture
def measure(tmp_path):
    (tmp_path / "steps.py").write_text(STEPS)

    def run(environment, target, function=None):
        step = ["--step", f"{tmp_path}/steps.py:{function}"] if function else []
        done = environment.run("memory", "--target", target, *step, "--json")
        memory = json.loads(done.stdout)
        assert done.returncode == (memory["status"] == "fail")
        return memory

    return run


def test_the_built_in_step_fits_on_the_cpu(stack):
    done = stack.run("memory", "--target", "cpu")
    assert done.returncode == 0
    assert done.stdout.splitlines()[-1].startswith("pass: fits")


@pytest.mark.parametrize(
    ("function", "gib", "status"), [("small", 1, "pass"), ("tight", 35, "warn"), ("large", 50, "fail")]
)
def test_a_step_is_measured_for_each_h100(cuda, nvcc, measure, function, gib, status):
    memory = measure(cuda.layered(nvcc), "h100-8", function)
    assert (memory["status"], memory["fits"]) == (status, status != "fail")
    assert (memory["argument_bytes"], memory["peak_bytes"]) == (gib * 2**30, 2 * gib * 2**30)


def test_a_target_without_its_plugin_is_unverified(stack, cuda, measure):
    for memory in (measure(stack, "h100-8"), measure(cuda, "v5p-16")):
        assert (memory["status"], memory["fits"], memory["peak_bytes"]) == ("unverified", None, None)
        assert "plugin" in memory["summary"]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("absent", "no function"),
        ("not_jitted", "must return"),
        ("raises", "no config"),
        ("unplaced", "no sharding"),
    ],
)
def test_a_step_that_breaks_the_contract_says_how(cuda, measure, function, message):
    memory = measure(cuda, "h100-8", function)
    assert (memory["status"], memory["fits"]) == ("fail", None)
    assert message in memory["summary"]


def test_the_users_step_is_measured_with_the_users_settings(stack, measure):
    assert measure(stack.setting(JAX_ENABLE_X64="1"), "cpu", "unplaced")["argument_bytes"] == 3 * 8
