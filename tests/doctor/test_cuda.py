"""Real CUDA plugins on a machine with no GPU."""

import json

import pytest
from doctor.environments import package, sabotage, shared_library, wheels

PLUGIN = ("jax-cuda12-plugin", "jax-cuda12-pjrt")
GPU_NODE = ("--dev-bind", "/dev/null", "/dev/nvidia0")


def driver(folder, version, error=None):
    source = f"""
        int cuDriverGetVersion(int *version) {{ *version = {version}; return 0; }}
        int cuInit(unsigned flags) {{ return {100 if error else 0}; }}
        int cuGetErrorName(int status, const char **name) {{ *name = "{error}"; return 0; }}
    """
    return shared_library(folder / "libcuda.so.1", source).parent


def test_a_matching_plugin_passes_the_smoke_tests(cuda, nvcc):
    for result in cuda.layered(nvcc).checks("backend-init", "pjrt-options", "sharded-train-step", "ptxas"):
        assert result.status == "pass", result


def test_an_older_plugin_rejects_an_option(stack, layer):
    environment = stack.layered(wheels(layer, *(f"{name}==0.6.2" for name in PLUGIN)))
    options, start = environment.checks("pjrt-options", "backend-init")
    assert (options.status, options.packages) == (start.status, start.packages) == ("fail", PLUGIN)
    assert "abort_collectives_on_failure" in options.summary
    assert "jaxlib 0.7.0" in options.summary
    assert options.fix.endswith("jax-cuda12-plugin==0.7.0 jax-cuda12-pjrt==0.7.0")


@pytest.mark.parametrize("devices", [(), GPU_NODE])
def test_an_option_that_only_a_distributed_job_sends_is_found(cuda, layer, devices):
    code = """
        from jaxlib import xla_client
        make = xla_client.make_c_api_client
        def sending_more(name, options, distributed, *rest):
            return make(name, {**options, **({"newer": 1} if distributed else {})}, distributed, *rest)
        xla_client.make_c_api_client = sending_more
    """
    result = cuda.layered(sabotage(layer, code)).within(*devices).check("pjrt-options")
    assert result.status == "fail"
    assert "`newer`" in result.summary


def test_absent_cuda_wheels_fail_only_where_they_are_promised(cuda):
    names = ("cuda-libraries", "ptxas", "sharded-train-step")
    assert {result.status for result in cuda.checks(*names)} == {"unverified"}
    for result in cuda.setting(JAXSTACK_DEVICE="cuda12").checks(*names):
        assert result.status == "fail"
        assert "jax[cuda12]==0.7.0" in result.fix


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import jax_plugins.xla_cuda12 as plugin; plugin.initialize = lambda: 1 / 0", "ZeroDivisionError"),
        ("import sys; sys.modules['jax_cuda12_plugin._solver'] = None", "kernels"),
    ],
)
def test_faults_that_jax_keeps_quiet_about_fail(cuda, layer, code, message):
    result = cuda.layered(sabotage(layer, code)).check("backend-init")
    assert (result.status, result.packages) == ("fail", PLUGIN)
    assert message in result.summary


def test_a_plugin_that_crashes_is_blamed_and_the_cpu_is_still_tested(cuda, layer):
    package(layer, "crash==1", {"jax_plugins/crash.py": "import os; os.abort()"})
    start, library = cuda.layered(layer).checks("backend-init", "jax-scipy")
    assert start.status == "fail"
    assert "SIGABRT" in start.summary
    assert library.status == "pass"


def test_a_wheel_below_the_plugins_own_floor_fails(cuda, layer):
    result = cuda.layered(package(layer, "nvidia-cudnn-cu12==9.1.0.70")).check("cuda-libraries")
    assert (result.status, result.packages) == ("fail", ("nvidia-cudnn-cu12",))


def test_an_old_system_cudnn_fails(cuda, tmp_path):
    shared_library(tmp_path / "libcudnn.so.9", "unsigned long cudnnGetVersion(void) { return 90100; }")
    result = cuda.setting(LD_LIBRARY_PATH=tmp_path).check("cuda-libraries")
    assert result.status == "fail"
    assert "libcudnn 9.1 is loaded, but the plugin was built for 9.8" in result.summary


def test_a_copy_on_the_library_path_is_a_warning(cuda, layer, tmp_path):
    library = shared_library(tmp_path / "system/libnccl.so.2", "int unused;")
    package(layer, "nvidia-nccl-cu12==2.27.7", {"nvidia/nccl/lib/libnccl.so.2": library.read_bytes()})
    result = cuda.layered(layer).setting(LD_LIBRARY_PATH=library.parent).check("cuda-libraries")
    assert (result.status, result.packages) == ("warn", ("nvidia-nccl-cu12",))
    assert str(library.parent) in result.fix


@pytest.mark.parametrize(("script", "status"), [("echo release 11.8", "warn"), ("exit 1", "fail")])
def test_a_ptxas_that_shadows_the_wheels_is_found(cuda, nvcc, tmp_path, script, status):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/ptxas").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "bin/ptxas").chmod(0o755)
    result = cuda.layered(nvcc).setting(CUDA_ROOT=tmp_path).check("ptxas")
    assert (result.status, result.fix) == (status, "unset CUDA_ROOT")


@pytest.mark.parametrize(("device", "status"), [("cuda12", "pass"), ("cuda13", "fail")])
def test_the_driver_must_know_the_stacks_cuda(empty, tmp_path, device, status):
    result = empty.setting(LD_LIBRARY_PATH=driver(tmp_path, 12040)).check("cuda-driver", "--device", device)
    assert result.status == status
    assert "CUDA 12.4" in result.summary


def test_no_gpu_fails_only_when_one_is_required(cuda):
    assert cuda.check("accelerator").status == "unverified"
    result = cuda.report("--quick", "--require-device")["accelerator"]
    assert result.status == "fail"
    assert "no NVIDIA GPU" in result.summary


def test_a_gpu_that_jax_does_not_use_is_reported(cuda):
    with_node = cuda.within(*GPU_NODE)
    accelerator, start, missing_driver = with_node.checks("accelerator", "backend-init", "cuda-driver")
    assert (accelerator.status, start.status, missing_driver.status) == ("warn", "fail", "fail")
    hidden = with_node.setting(JAX_PLATFORMS="cpu").check("accelerator", "--require-device")
    assert (hidden.status, hidden.fix) == ("fail", "unset JAX_PLATFORMS")


@pytest.mark.parametrize(
    ("error", "fix"),
    [("CUDA_ERROR_NO_DEVICE", "unset CUDA_VISIBLE_DEVICES"), ("CUDA_ERROR_UNKNOWN", "nvidia-smi")],
)
def test_a_driver_that_gives_no_gpu_is_blamed_and_no_package(cuda, tmp_path, error, fix):
    host = cuda.within(*GPU_NODE).setting(LD_LIBRARY_PATH=driver(tmp_path, 12040, error))
    for result in host.checks("cuda-driver", "backend-init", "pjrt-options", "sharded-train-step"):
        assert (result.status, result.packages) == ("fail", ()), result
        assert error in result.summary
        assert result.fix.startswith(fix)


def test_the_toolkits_stub_is_told_from_a_driver(empty, tmp_path):
    calls = ("cuDriverGetVersion", "cuInit", "cuGetErrorName")
    shared_library(tmp_path / "libcuda.so.1", "".join(f"int {call}() {{ return 34; }}" for call in calls))
    result = (
        empty.within(*GPU_NODE).setting(LD_LIBRARY_PATH=tmp_path).check("cuda-driver", "--device", "cuda12")
    )
    assert (result.status, result.fix) == ("fail", "remove CUDA's stubs folder from LD_LIBRARY_PATH")


def test_training_on_the_cpu_does_not_count_as_on_the_gpu(cuda, layer, tmp_path):
    silent = sabotage(layer, "import jax_plugins.xla_cuda12 as plugin; plugin.initialize = lambda: None")
    host = cuda.layered(silent).within(*GPU_NODE).setting(LD_LIBRARY_PATH=driver(tmp_path, 12040))
    result = host.check("sharded-train-step")
    assert result.status == "fail"
    assert "fallen back to the CPU" in result.summary


def test_versions_gives_the_plugins_interfaces(cuda):
    inventory = json.loads(cuda.run("versions", "--json").stdout)
    assert inventory["packages"] == dict.fromkeys(("jax", "jaxlib", *PLUGIN), "0.7.0")
    assert inventory["stablehlo"] == ["0.9.0", "1.12.1"]
    assert inventory["plugins"] == [
        {
            "package": PLUGIN[1],
            "version": "0.7.0",
            "pjrt_api": "0.73",
            "stablehlo": ["0.9.0", "1.12.1"],
            "error": "",
        }
    ]
    assert "PJRT API 0.73" in cuda.run("versions").stdout
