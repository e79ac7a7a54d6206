"""A real CPU stack: healthy, with other real wheels laid over it, and with its arithmetic sabotaged."""

import pytest
from doctor.environments import create, package, sabotage, statuses, wheels

from support.commands import uv


def test_a_shipped_stack_passes_every_check(stack):
    results = stack.report()
    assert statuses(results, "pass") == set(results)
    assert set(results) >= {
        "versions",
        "backend-init",
        "cpu-train-step",
        "sharded-train-step",
        "multi-process",
        "numerics",
    }
    assert "numerics-extra" not in results
    assert set(results) >= {"imports", "flax-linen", "flax-nnx", "orbax", "grain", "chex", "removed-apis"}
    assert "1x4x2" in results["multi-process"].summary
    assert "Mismatch custom node data" in results["flax-partitioning"].summary


def test_a_quick_run_trains_nothing(stack):
    results = stack.report("--quick")
    assert results["backend-init"].status == "pass"
    assert not {"cpu-train-step", "imports", "flax-nnx"} & set(results)


def test_a_wheel_built_for_numpy_1_is_named_and_nothing_else(doctor, layer, python_3_12):
    environment = create(layer, doctor, "--exclude-newer", "2025-08-09", "jax==0.7.0", python=python_3_12)
    uv("pip", "install", "--python", layer, "--no-deps", "ml-dtypes==0.3.2")
    abi, start, train = environment.checks("numpy-abi", "backend-init", "cpu-train-step")
    assert (abi.status, abi.packages) == (start.status, start.packages) == ("fail", ("ml-dtypes",))
    assert train.status == "unverified"


def test_the_oldest_supported_jax_fails_only_for_its_wrong_values(doctor, layer, python_3_12):
    wanted = ["--exclude-newer", "2024-05-25", "jax[cpu]==0.4.28"]
    results = create(layer, doctor, *wanted, python=python_3_12).report()
    numerics = results.pop("numerics")
    assert numerics.status == "fail"
    assert "values wrong on the CPU in a cumulative sum" in numerics.summary
    assert statuses(results, "pass") == set(results)


def test_an_nvcc_wheel_that_breaks_an_old_jax_is_named(stack, layer, nvcc):
    result = stack.layered(wheels(layer, "jax==0.4.35", "jaxlib==0.4.34"), nvcc).check("backend-init")
    assert (result.status, result.packages[0]) == ("fail", "nvidia-cuda-nvcc-cu12")


def test_a_library_is_not_blamed_for_what_it_imports(stack, layer):
    wheels(layer, "orbax-checkpoint==0.6.4")
    package(layer, "trainer==1", {"trainer/__init__.py": "import orbax.checkpoint"}, ["flax"])
    for result in stack.layered(layer).checks("imports", "orbax"):
        assert (result.status, result.packages) == ("fail", ("orbax-checkpoint",))
        assert "'orbax-checkpoint!=0.6.4' jax==0.7.0" in result.fix


def test_real_libraries_that_predate_this_jax_are_each_named(stack, layer):
    wheels(layer, "flax==0.8.5", "equinox==0.11.10", "jaxtyping==0.2.36", "dm-haiku==0.0.13", "jmp==0.0.4")
    wheels(layer, "tabulate==0.9.0", "tensorflow-probability==0.25.0", "six==1.17.0", "decorator==5.2.1")
    culprits = {"flax-linen": "flax", "flax-nnx": "flax", "flax-partitioning": "flax", "equinox": "equinox"}
    culprits |= {"haiku": "dm-haiku", "tensorflow-probability": "tensorflow-probability"}
    for result in stack.layered(layer).checks(*culprits):
        assert (result.status, result.packages) == ("fail", (culprits[result.name],))


def test_lazy_submodules_are_imported_and_optional_ones_forgiven(stack, layer):
    stale = "from jax import tree_multimap"
    package(layer, "lazy==1", {"lazy/__init__.py": "", "lazy/nn/__init__.py": stale}, ["jax"])
    package(layer, "undeclared==1", {"undeclared/__init__.py": "", "undeclared/on/jax/__init__.py": stale})
    package(
        layer, "plots==1", {"plots/__init__.py": "", "plots/tf/__init__.py": "import tensorflow"}, ["jax"]
    )
    package(layer, "other==1", {"other/__init__.py": "raise OSError('no camera')"}, ["jax; extra == 'jax'"])
    result = stack.layered(layer).check("imports")
    assert (result.status, set(result.packages)) == ("fail", {"lazy", "undeclared"})
    assert "`import lazy.nn`" in result.summary


def test_libraries_that_give_wrong_results_fail(stack, layer):
    code = """
        import chex, grain.python, jax.scipy.linalg, optax
        optax.apply_updates = lambda params, updates: params
        jax.scipy.linalg.cho_solve = lambda factor, product: product
        grain.python.MapDataset.shuffle = lambda self, seed: self.map(lambda index: 0)
        chex.assert_max_traces = lambda function, n: lambda values: function(values + 1)
    """
    for result in stack.layered(sabotage(layer, code)).checks("jax-scipy", "optax", "grain", "chex"):
        assert (result.status, result.packages[0]) == ("fail", result.name.partition("-")[0])


def test_wrong_numbers_on_a_mesh_fail(stack, layer):
    code = """
        import jax
        place = jax.make_array_from_callback
        def lossy(shape, sharding, piece):
            scale = 1.01 if len(sharding.device_set) > 1 else 1
            return place(shape, sharding, lambda index: (piece(index) * scale).astype(piece(index).dtype))
        jax.make_array_from_callback = lossy
    """
    names = ("cpu-train-step", "sharded-train-step", "gradient-accumulation", "multi-process")
    for result in stack.layered(sabotage(layer, code)).checks(*names):
        assert (result.status, result.packages) == ("fail", ("jaxlib",))
        assert "differ" in result.summary


def test_a_loss_that_does_not_fall_fails(stack, layer):
    code = (
        "import jax; jax.value_and_grad = lambda f: lambda w, x: (f(w, x), jax.tree.map(lambda a: 0 * a, w))"
    )
    result = stack.layered(sabotage(layer, code)).check("cpu-train-step")
    assert result.status == "fail"
    assert "does not fall" in result.summary


def test_a_flag_that_xla_does_not_know_is_the_cause_and_no_package_is_blamed(stack):
    result = stack.setting(XLA_FLAGS="--xla_gone=1").check("backend-init")
    assert (result.status, result.packages) == ("fail", ())
    assert "--xla_gone" in result.summary


@pytest.mark.parametrize("variable", ["JAX_PLATFORMS", "JAX_PLATFORM_NAME"])
def test_cpu_checks_ignore_the_platform_that_the_user_chose(stack, variable):
    assert stack.setting(**{variable: "tpu"}).check("backend-init").status == "pass"


STRICT = {
    "JAX_TRANSFER_GUARD": "disallow",
    "JAX_TRANSFER_GUARD_HOST_TO_DEVICE": "disallow_explicit",
    "JAX_NUMPY_RANK_PROMOTION": "raise",
    "JAX_NUMPY_DTYPE_PROMOTION": "strict",
    "JAX_LEGACY_PRNG_KEY": "error",
    "JAX_DEBUG_INFS": "1",
    "JAX_CHECK_TRACER_LEAKS": "1",
    "JAX_NO_TRACING": "1",
    "JAX_DISABLE_JIT": "1",
    "JAX_ARRAY_GARBAGE_COLLECTION_GUARD": "fatal",
    "JAX_DEFAULT_MATMUL_PRECISION": "BF16_BF16_F32",
}


def test_strictness_settings_do_not_fail_a_sound_stack(stack):
    strict = stack.setting(JAXSTACK_DEVICE="cpu", **STRICT)
    for result in strict.checks("backend-init", "accelerator", "optax", flags=["--require-device"]):
        assert result.status == "pass", result


def test_a_setting_that_jax_refuses_fails_and_no_package_is_blamed(stack):
    result = stack.setting(JAX_NUMPY_RANK_PROMOTION="never").check("backend-init")
    assert (result.status, result.packages) == ("fail", ())
    assert "JAX_NUMPY_RANK_PROMOTION" in result.summary


def test_a_probe_that_does_not_fit_this_jax_is_unverified(stack, layer):
    result = stack.layered(sabotage(layer, "import jax; del jax.make_array_from_callback")).check(
        "cpu-train-step"
    )
    assert (result.status, result.packages) == ("unverified", ())
