"""The calls against real releases: every library as of several dates, and faults from public bug reports."""

import pytest
from doctor.environments import create, statuses

from jax_doctor.checks.libraries import EXERCISES
from jaxstack import conda
from jaxstack.cache import Cache
from support.commands import uv

pytestmark = pytest.mark.matrix

# Libraries whose pins would hold the others back are in a group of their own.
GROUPS = {
    "main": """
        aqtp beartype blackjax brax chex clu diffrax distrax dm-haiku dm-pix drjax dynamax dynamiqs e3nn-jax
        einops equinox evosax flashbax flax flowjax gcsfs grain gymnax interpax jax-cosmo jax-dataclasses
        jax-md jaxlie jaxopt jaxtyping jmp jraph jumanji keras kfac-jax lineax mctx mujoco-mjx netket numpyro
        optax optimistix orbax-checkpoint ott-jax penzai pgx quadax qwix rlax safetensors tensorflow-cpu
        tensorflow-datasets tensorflow-probability tinygp treescope typeguard
    """,
    "others": """
        flax folx haliax jax-cfd jax-tqdm navix orbax-export pennylane pytensor sympy2jax tensorflow-cpu
        transformers
    """,
    "gpjax": "gpjax",
}
JAX = {"2024-07-01": "0.4.30", "2025-07-01": "0.6.2", "2026-01-15": "0.8.2", "2026-12-05": "0.12.1"}
NOT_YET_RELEASED = {"2024-07-01": "drjax dynamiqs qwix treescope", "2025-07-01": "qwix"}

# Each of these releases really fails with the jax of its date, and this is part of the error.
OLD_TFP = dict.fromkeys(["distrax", "dynamax", "rlax", "tensorflow-probability"], "pytype_aval_mappings")
BROKEN = {
    "2024-07-01": {"jax-md": "KeyArray", "navix": "mutable default"},
    "2025-07-01": {
        "folx": "jaxlib.xla_extension",
        "haliax": "BuiltInKeyEntry",
        "jax-md": "tree_map",
        "jaxtyping-typeguard": "SyntaxError",
        "navix": "mutable default",
        "pennylane": "jax.core.Primitive",
    },
    "2026-01-15": {
        **OLD_TFP,
        "diffrax": "TracerBoolConversionError",
        "kfac": "pytype_aval_mappings",
        "haliax": "BuiltInKeyEntry",
        "jaxtyping-typeguard": "SyntaxError",
    },
    "2026-12-05": {
        **OLD_TFP,
        "brax": "geom_solmix",
        "haliax": "BuiltInKeyEntry",
        "jax-cosmo": "pkg_resources",
        "jaxtyping-typeguard": "SyntaxError",
        "kfac": "Effects",
        "pennylane": "is_concrete",
        "tensorflow-datasets": "importlib_resources",
    },
}

# By check: the date, the broken set, the pins that mend it, and a culprit.
PAIRS = {
    "gymnax": ("2025-04-30", "jax==0.6.0 gymnax==0.0.8", "gymnax==0.0.9", "gymnax"),
    "jax-cosmo": (
        "2026-02-28",
        "jax==0.6.2 jax-cosmo setuptools==82.0.0",
        "setuptools==80.9.0",
        "setuptools",
    ),
    "jax2tf": ("2025-08-20", "jax==0.7.0 tensorflow-cpu==2.19.1", "tensorflow-cpu==2.20.0", "tensorflow-cpu"),
    "jaxtyping-typeguard": ("2025-04-30", "jax==0.6.0 jaxtyping typeguard", "typeguard==2.13.3", "typeguard"),
    "mjx": ("2025-09-30", "jax==0.6.2 mujoco-mjx==3.3.5 mujoco==3.3.6", "mujoco==3.3.5", "mujoco"),
    "optimistix": ("2025-09-30", "jax==0.7.2 optimistix equinox==0.13.0", "equinox==0.13.1", "equinox"),
    "tensorflow-datasets": (
        "2026-07-01",
        "jax==0.10.2 tensorflow-datasets==4.9.10",
        "importlib-resources==7.1.0",
        "importlib-resources",
    ),
}


@pytest.fixture(scope="module")
def install(store, doctor):
    python = str(conda.fetch_tool(Cache(store / "cache"), "python3.12"))
    return lambda folder, date, pins: create(folder, doctor, "--exclude-newer", date, *pins, python=python)


def calls(environment):
    only = [word for exercise in EXERCISES for word in ("--only", exercise.name)]
    results = environment.report("--timeout", "600", *only)
    return {name: result for name, result in results.items() if "does not apply" not in result.summary}


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.parametrize("date", JAX)
def test_calls_pass_on_every_release_that_works(date, group, install, layer):
    packages = set(GROUPS[group].split()) - set(NOT_YET_RELEASED.get(date, "").split())
    # NumPy 2 came out in June 2024, before most libraries were ready for it.
    numpy = "numpy<2" if date < "2025" else "numpy"
    environment = install(layer, date, [f"jax=={JAX[date]}", numpy, *packages])
    if "tensorflow-probability" in packages:  # Another package may bring tfp-nightly, with the same files.
        last = ["--reinstall", "--no-deps", f"--exclude-newer={date}", "tensorflow-probability"]
        uv("pip", "install", "--python", layer, *last)
    results = calls(environment)
    errors = {name: result.summary for name, result in results.items() if result.status != "pass"}
    expected = {name: error for name, error in BROKEN[date].items() if name in results}
    if "tensorflow-probability" not in packages:  # navix brings tfp-nightly in its place, which works
        expected = {name: error for name, error in expected.items() if name not in OLD_TFP}
    assert {name: errors[name] for name in errors.keys() - expected.keys()} == {}
    assert {name for name, error in expected.items() if error not in errors.get(name, "")} == set()
    assert not statuses(results, "unverified")
    said = " ".join(result.summary for result in results.values())
    # transformers dropped its Flax models in 5.0, and a broken library may fail in another's code.
    uncalled = {name for name in packages if f" {name} " not in said} - {
        "transformers",
        "kfac-jax",
        *expected,
    }
    assert not uncalled


@pytest.mark.parametrize("check", PAIRS)
def test_a_reported_fault_is_found_and_its_repair_passes(check, install, layer):
    date, broken, repair, culprit = PAIRS[check]
    environment = install(layer, date, broken.split())
    result = environment.check(check)
    assert result.status == "fail"
    assert culprit in result.packages
    uv("pip", "install", "--python", layer, "--no-deps", repair)
    results = calls(environment)
    assert statuses(results, "pass") == set(results) >= {check}
