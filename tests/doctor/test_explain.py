"""`jax-doctor explain`."""

import subprocess
import sys

import pytest

from jax_doctor.known_errors import KNOWN_ERRORS, START_EFFECTS

LOG = {
    "rejected-option": "Unexpected option name passed to PJRT_Client_Create: use_tfrt_gpu_client",
    "pjrt-version": "Mismatched PJRT plugin PJRT API version (0.55) and framework PJRT API version 0.54).",
    "stablehlo-version": "Failed to deserialize StableHLO",
    "plugin-version": "JAX plugin jax_cuda12_plugin version 0.6.2 is installed, but it is not compatible",
    "two-plugins": "ALREADY_EXISTS: PJRT_Api already exists for device type cuda",
    "cuda-tools": "INTERNAL: libdevice not found at ./libdevice.10.bc",
    "cuda-libraries": "Loaded runtime CuDNN library: 9.1.0 but source was compiled with: 9.8.0.",
    "cuda-driver": "CUDA driver version is insufficient for CUDA runtime version",
    "cuda-init": "versions_helpers.cc:135: operation cuInit(0) failed: CUDA_ERROR_NO_DEVICE",
    "plugin-kernels": "No FFI handler registered for cusolver_getrf_ffi on a platform CUDA",
    "plugin-initialize": "Jax plugin configuration error: Exception when calling initialize()",
    "tpu-in-use": "ABORTED: The TPU is already in use by process with pid 7.",
    "tpu-slice": "TPU backend initialization is taking more than 60.0 seconds.",
    "cpu-fallback": "A CUDA-enabled jaxlib is not installed. Falling back to cpu.",
    "xla-flags": "Unknown flag in XLA_FLAGS: --xla_gone",
    "avx": "This version of jaxlib was built using AVX instructions, which your CPU does not support.",
    "metadata-order": "ValueError: Mismatch custom node data: ('a', 'b') != ('b', 'a')",
    "multi-host-placement": "device_put's second argument must be a Device or a Sharding which represents "
    "addressable devices, but got NamedSharding",
    "out-of-memory": "\x1b[31mRESOURCE_EXHAUSTED: Out of memory while trying to allocate 8 bytes.",
    "allocator": "src/tcmalloc.cc:333] Attempt to free invalid pointer 0x7f",
    "shared-memory": "Fatal Python error: Bus error",
    "hostname": "[enforce fail at gloo/transport/tcp/device.cc:83] Unable to find address for: pod-0",
    "executable-stack": "ImportError: /x/_ext.so: cannot enable executable stack as shared object requires",
    "system-too-old": "ImportError: /lib/libstdc++.so.6: version `GLIBCXX_3.4.32' not found (required by x)",
    "undefined-symbol": "ImportError: /x/_ext.so: undefined symbol: _ZN3c105ErrorC2E",
    "tensorflow-version": "XlaCallModuleOp with version 10 is not supported by this build. Must be <= 9",
    "gpu-architecture": "no kernel image is available for execution on the device",
    "nccl": "INTERNAL: NCCL operation ncclGroupEnd() failed: unhandled system error",
    "coordinator": "DEADLINE_EXCEEDED: Barrier timed out. Id: PjRT_Client_Connect",
    "gpu-index": "Failed call to cuDeviceGet: CUDA_ERROR_INVALID_DEVICE: invalid device ordinal",
    "tpu-flags": "Unknown flags in XLA_FLAGS: --xla_dump_to=/tmp --xla_tpu_enable_fusion=true",
    "kernel-memory": "RESOURCE_EXHAUSTED: Ran out of memory in memory space vmem. Used 20.1M of 16.00M vmem.",
    "restarted-process": "/job:jax_worker/replica:0/task:3 unexpectedly tried to connect with a different "
    "incarnation.",
    "peer-failed": "Terminating process because the JAX distributed service detected fatal errors.",
    "protobuf": "TypeError: Descriptors cannot be created directly.",
    "shared-library": "ImportError: libGL.so.1: cannot open shared object file: No such file or directory",
    "missing-module": "ModuleNotFoundError: No module named 'yaml'",
    "numpy-abi": "ValueError: numpy.dtype size changed, may indicate binary incompatibility.",
    "removed-api": "AttributeError: module 'jax' has no attribute 'tree_map'",
}


def test_each_known_error_is_explained_once_with_its_line(empty, tmp_path):
    assert {known.name for known in KNOWN_ERRORS} <= set(LOG)
    (tmp_path / "log").write_bytes(b"\xff\n" + "\n".join([*LOG.values()] * 2).encode())
    results = empty.report("explain", tmp_path / "log")
    assert set(results) == {*LOG, "environment"} - START_EFFECTS
    for number, name in enumerate(LOG, 2):
        if name in results:
            assert results[name].summary.startswith(f"line {number}: ")
            assert results[name].fix


def test_an_unknown_error_is_quoted_and_said_to_be_unknown(empty):
    (result,) = empty.report("explain", stdin="step 1\nKeyError: 'rate'\nexiting\n").values()
    assert result.status == "unverified"
    assert "cannot explain" in result.summary
    assert result.summary.endswith("on line 2, is: KeyError: 'rate'")


def test_a_failed_start_is_reported_only_if_the_log_lacks_its_cause(cuda):
    effects = "\n".join(LOG[name] for name in START_EFFECTS)
    assert set(cuda.report("explain", stdin=effects)) == {*START_EFFECTS, "environment"}
    results = cuda.report("explain", stdin=f"{effects}\n{LOG['cuda-init']}")
    assert {name: result.packages for name, result in results.items()} == {"cuda-init": (), "environment": ()}


def test_an_explanation_uses_this_environments_versions(cuda):
    results = cuda.report("explain", stdin=LOG["rejected-option"])
    assert results["rejected-option"].packages == ("jax-cuda12-plugin", "jax-cuda12-pjrt")
    assert "jaxlib 0.7.0" in results["rejected-option"].summary


def test_a_traceback_from_another_machine_names_the_library(stack):
    log = (
        "[pod-0] Traceback (most recent call last):\n"
        '[pod-0]   File "/app/train.py", line 3, in <module>\n'
        '[pod-0]   File "/opt/venv/lib/python3.12/site-packages/flax/nnx/graph.py", line 9, in f\n'
        "[pod-0] TypeError: jit() got an unexpected keyword argument 'abstracted_axes'\n"
    )
    assert stack.report("explain", stdin=log)["removed-api"].packages == ("flax",)


def test_a_log_with_no_known_error_is_no_pass(stack):
    results = stack.report("explain", stdin="TypeError: my_function() got an unexpected keyword argument 'x'")
    assert [result.status for result in results.values()] == ["unverified"]


def test_a_log_with_no_newlines_is_searched_to_its_end_in_little_memory(doctor, tmp_path):
    with (tmp_path / "log").open("w") as log:
        log.seek(2**28 - 10)  # The error lies across two of the pieces that are read.
        log.write(LOG["xla-flags"])
    command = ["prlimit", f"--data={2**27}", sys.executable, doctor, "explain", tmp_path / "log"]
    assert "line 1: XLA stops at a flag" in subprocess.run(command, capture_output=True, text=True).stdout


def traceback(error, *files):
    frames = [f'  File "/opt/venv/lib/python3.12/site-packages/{file}", line 1, in f' for file in files]
    return "\n".join(["Traceback (most recent call last):", *frames, error])


def test_without_jax_the_advice_comes_from_the_logs_versions(empty):
    error = "AttributeError: jax.tree_map was removed in JAX v0.6.0: use jax.tree.map (jax 0.4.25 or newer)"
    log = traceback(error, "haiku/_src/base.py", "jax/_src/deprecations.py")
    results = empty.report("explain", stdin=f"{log}\nSuccessfully installed dm-haiku-0.0.9 jax-0.6.2")
    assert results["removed-api"].packages == ("dm-haiku",)
    assert results["removed-api"].fix.startswith("pip install 'dm-haiku!=0.0.9' jax==0.6.2")
    log = f"jaxlib: 0.7.0\njax-cuda12-plugin==0.6.2\n{LOG['plugin-kernels']}"
    assert "jax-cuda12-plugin==0.7.0" in empty.report("explain", stdin=log)["plugin-kernels"].fix


def test_a_log_without_versions_is_not_answered_with_some_jax(empty):
    error = "RuntimeError: operation cublasGetVersion( nullptr, &version) failed: cuBlas internal error"
    log = f"{traceback(error, 'jax_plugins/xla_cuda12/__init__.py')}\n{LOG['plugin-kernels']}"
    results = empty.report("explain", stdin=log)
    assert results["cuda-libraries"].packages[0] == "nvidia-cublas-cu12"
    assert not [result for result in results.values() if "pip install" in result.fix]


@pytest.mark.parametrize(
    ("error", "files", "culprits"),
    [
        (
            "AttributeError: module 'scipy.linalg' has no attribute 'tril'",
            ["jax/_src/scipy/linalg.py"],
            ("scipy",),
        ),
        ("ImportError: cannot import name 'old' from 'chex'", ["optax/a.py"], ("optax", "chex")),
        ("ModuleNotFoundError: No module named 'pkg_resources'", ["cosmo/a.py"], ("setuptools", "cosmo")),
    ],
)
def test_an_error_between_any_two_packages_is_explained(empty, error, files, culprits):
    assert next(iter(empty.report("explain", stdin=traceback(error, *files)).values())).packages == culprits
