"""Version sets from public bug reports, each beside the nearest set without the fault."""

from dataclasses import dataclass

import pytest
from doctor.environments import create, statuses

from support.commands import uv


@dataclass(frozen=True)
class Pair:
    as_of: str
    broken: str
    fixed: str
    """Pins that replace those of `broken`; or, for two plugins, the packages to remove."""
    check: str
    culprit: str


def plugin(version, device="cuda12"):
    return f"jax-{device}-plugin=={version} jax-{device}-pjrt=={version}"


def jax(version):
    return f"jax=={version} jaxlib=={version}"


def plugin_pair(as_of, jaxlib, wrong, check="pjrt-options"):
    return Pair(as_of, f"{jax(jaxlib)} {plugin(wrong)}", plugin(jaxlib), check, "jax-cuda12-plugin")


ORBAX = "orbax-checkpoint"
PAIRS = {
    "plugin-segfault-on-old-jaxlib": plugin_pair("2024-11-15", "0.4.28", "0.4.35", "backend-init"),
    "plugin-newer-api-version": plugin_pair("2024-11-15", "0.4.31", "0.4.35"),
    "plugin-062-on-jaxlib-070": plugin_pair("2025-08-09", "0.7.0", "0.6.2"),
    "plugin-070-on-jaxlib-072": plugin_pair("2025-10-04", "0.7.2", "0.7.0"),
    "cuda12-and-cuda13-plugins": Pair(
        "2026-02-16",
        f"{jax('0.9.0.1')} {plugin('0.9.0.1')} {plugin('0.9.0.1', 'cuda13')}",
        "jax-cuda13-plugin jax-cuda13-pjrt",
        "backend-init",
        "jax-cuda13-plugin",
    ),
    "flax-nnx-import-on-new-jax": Pair(
        "2026-12-05", f"{jax('0.11.2')} flax==0.12.9", jax("0.11.1"), "imports", "flax"
    ),
    "flax-nnx-jit-on-new-jax": Pair(
        "2025-12-31", f"{jax('0.8.2')} flax==0.12.1", "flax==0.12.2", "flax-nnx", "flax"
    ),
    "orbax-import-on-new-jax": Pair(
        "2025-10-31", f"{jax('0.8.0')} {ORBAX}==0.11.13", f"{ORBAX}==0.11.17", "imports", ORBAX
    ),
    "orbax-save-on-old-jax": Pair(
        "2025-09-15", f"{jax('0.5.3')} {ORBAX}==0.11.24", f"{ORBAX}==0.11.23", "orbax", ORBAX
    ),
    "old-ml-dtypes-on-numpy2": Pair(
        "2024-10-31",
        f"{jax('0.4.34')} numpy==2.0.2 ml-dtypes==0.3.2",
        "ml-dtypes==0.4.0",
        "numpy-abi",
        "ml-dtypes",
    ),
}


@pytest.mark.matrix
@pytest.mark.parametrize("name", PAIRS)
def test_the_broken_set_fails_and_the_fixed_one_does_not(name, doctor, layer, python_3_12):
    pair = PAIRS[name]
    environment = create(
        layer, doctor, "--exclude-newer", pair.as_of, *pair.broken.split(), python=python_3_12
    )
    results = environment.report()
    assert results[pair.check].status == "fail"
    assert all(pair.culprit in results[failed].packages for failed in statuses(results, "fail"))
    if "==" not in pair.fixed:
        assert sorted(results["versions"].surplus) == sorted(pair.fixed.split())
    change = ["install", "--no-deps"] if "==" in pair.fixed else ["uninstall"]
    uv("pip", *change, "--python", layer, *pair.fixed.split())
    assert not statuses(environment.report(), "fail")
