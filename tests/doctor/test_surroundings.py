"""The host and the container."""

from dataclasses import replace

from doctor.environments import sabotage, shared_library


def test_a_preloaded_allocator_is_a_warning(empty, tmp_path):
    library = shared_library(tmp_path / "libtcmalloc.so.4", "int unused;")
    result = empty.setting(LD_PRELOAD=library).check("allocator")
    assert (result.status, result.fix) == ("warn", "unset LD_PRELOAD")


def test_dockers_default_shared_memory_is_a_warning(empty):
    result = empty.within("--size", str(64 * 2**20), "--tmpfs", "/dev/shm").check("shared-memory")
    assert result.status == "warn"
    assert "64 MiB" in result.summary


def test_a_hostname_that_does_not_resolve_is_the_cause_and_jax_is_not_blamed(stack):
    hostname, processes = replace(stack, hostname="nowhere.invalid").checks("hostname", "multi-process")
    assert (hostname.status, processes.status) == ("warn", "unverified")
    assert "/etc/hosts" in hostname.fix


def test_requiring_a_device_fails_where_no_plugin_is_installed(stack):
    result = stack.check("accelerator", "--require-device")
    assert result.status == "fail"
    assert "no plugin" in result.summary


def test_a_stack_declared_for_the_cpu_has_its_device_though_it_has_no_memory_stats(stack):
    result = stack.setting(JAXSTACK_DEVICE="cpu").check("accelerator", "--require-device")
    assert result.status == "pass"
    assert "Cholesky" in result.summary


def test_a_device_that_factorises_wrongly_fails(stack, layer):
    environment = stack.layered(sabotage(layer, "import jax.numpy as jnp; jnp.linalg.cholesky = jnp.tril"))
    result = environment.check("accelerator", "--require-device", "--device", "cpu")
    assert result.status == "fail"
    assert "Cholesky" in result.summary
