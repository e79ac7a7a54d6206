"""Error texts whose cause is known. The checks and `jax-doctor explain` share them."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from jax_doctor.exam import Exam
from jax_doctor.findings import Finding, jaxlib_name, names, plugin_fault, shorten, stack_fix, two_plugins

_DRIVER_SERIES = {"cuda12": 525, "cuda13": 580}
HOSTNAME_FIX = 'echo "127.0.0.1 $(hostname)" >> /etc/hosts'
SHM_FIX = "docker run --shm-size=2g ...  # in Kubernetes, mount an emptyDir with medium: Memory at /dev/shm"
METADATA_ORDER_FIX = (
    "give nnx.Param its metadata in one keyword order everywhere, or move to flax>=0.12 with its jax"
)
_DRIVER_FIXES = {
    "NO_DEVICE": "unset CUDA_VISIBLE_DEVICES, or set it to a GPU that `nvidia-smi -L` lists",
    "STUB_LIBRARY": "remove CUDA's stubs folder from LD_LIBRARY_PATH",
    "DRIVER_MISMATCH": "use the libcuda.so.1 of the loaded kernel module: reboot after upgrading the driver, "
    "and take any other copy off LD_LIBRARY_PATH",
    "SYSTEM_NOT_READY": "start nvidia-fabricmanager on the host",
}


@dataclass(frozen=True)
class KnownError:
    name: str
    pattern: str
    explain: Callable[[Exam, str], Finding]
    """Takes the text that the pattern matched."""

    def find(self, text: str) -> re.Match[str] | None:
        return re.search(self.pattern, text)


def _rejected_option(exam: Exam, text: str) -> Finding:
    return plugin_fault(exam, f"rejects the option `{text.split()[-1]}` that {jaxlib_name(exam)} sends")


def _plugin_error(cause: str) -> Callable[[Exam, str], Finding]:
    return lambda exam, text: plugin_fault(exam, f"{cause}: {shorten(text)}")


def _plugin_mismatch(exam: Exam, text: str) -> Finding:
    return plugin_fault(exam, f"does not fit {jaxlib_name(exam)}: {shorten(text)}")


def _cuda_library(exam: Exam, text: str) -> Finding:
    summary = f"a CUDA library or tool is missing, too old, or shadowed by another copy: {shorten(text)}"
    # The wheel of the library that the error names is a likelier culprit than the plugin.
    library = re.search(r"cu(?:blas|dnn|fft|solver|sparse)", text.lower())
    wheels = [name for name in names(exam.installed.nvidia) if library and library[0] in name]
    if library and not wheels and exam.device == "cuda12":
        wheels = [f"nvidia-{library[0]}-cu12"]
    fix = f"unset LD_LIBRARY_PATH CUDA_ROOT; {stack_fix(exam)}"
    return Finding("fail", summary, (*wheels, *names(exam.plugin)), fix)


def _unloadable(cause: str, fix: str) -> Callable[[Exam, str], Finding]:
    """For an error of the dynamic loader, which starts with the file's path."""

    def explain(exam: Exam, text: str) -> Finding:
        owners = [owner for file in re.findall(r"/[^\s:()]+", text) if (owner := exam.installed.owner(file))]
        return Finding("fail", f"{cause}: {shorten(text)}", names(owners), fix)

    return explain


def _old_tensorflow(exam: Exam, text: str) -> Finding:
    found = names(exam.installed.present("tensorflow", "tensorflow-cpu", "tf-nightly")) or ("tensorflow",)
    summary = f"TensorFlow is too old to run what this jax exports: {shorten(text)}"
    return Finding("fail", summary, found, exam.installed.install_command("--upgrade", found[0]))


def old_driver(exam: Exam, text: str) -> Finding:
    series = _DRIVER_SERIES.get(exam.device)
    fix = "install a newer NVIDIA driver" + (f", of series {series} or later" if series else "")
    if exam.device == "cuda13":
        fix += ", or use a cuda12 stack"
    summary = f"the NVIDIA driver is too old for this stack: {shorten(text)}"
    return Finding("fail", summary, names(exam.plugin), fix)


def driver_refusal(exam: Exam, text: str) -> Finding:
    fix = next((fix for error, fix in _DRIVER_FIXES.items() if error in text), "nvidia-smi  # on that host")
    return Finding("fail", f"the NVIDIA driver gives this process no GPU: {shorten(text)}", fix=fix)


def _fell_back(exam: Exam, text: str) -> Finding:
    summary = f"jax could not use the accelerator: {shorten(text)}"
    return Finding("fail", summary, names(exam.plugin), "jax-doctor --require-device  # on that machine")


def _advice(name: str, pattern: str, cause: str, fix: str, *packages: str) -> KnownError:
    return KnownError(
        name, pattern, lambda _, text: Finding("fail", f"{cause}: {shorten(text)}", packages, fix)
    )


WAITING_FOR_SLICE = _advice(
    "tpu-slice",
    r"TPU backend initialization is taking more than.*",
    "a TPU client waits for every host of its slice",
    "start the program on all hosts at once",
)
PLUGIN_MISMATCHES = (
    KnownError(
        "rejected-option", r"Unexpected option name passed to PJRT_Client_Create: \w+", _rejected_option
    ),
    KnownError(
        "pjrt-version",
        r"Mismatched PJRT plugin PJRT API.*|Plugin PJRT API version .* older.*"
        r"|Unexpected PJRT_\w+ size.*",
        _plugin_mismatch,
    ),
    KnownError(
        "stablehlo-version",
        r"[Ff]ailed to (?:de)?serialize (?:StableHLO|portable artifact).*|Invalid StableHLO target version.*",
        _plugin_mismatch,
    ),
    KnownError(
        "plugin-version",
        r"JAX plugin \S+ version \S+ is installed, but it is not compatible.*"
        r"|Pallas TPU requires a.* libtpu.*"
        r"|Unknown command line flag 'xla_tpu_use_enhanced_launch_barrier'",  # jax adds this flag itself.
        _plugin_mismatch,
    ),
)
TWO_PLUGINS = KnownError(
    "two-plugins", r"PJRT_Api already exists for device type", lambda exam, _: two_plugins(exam)
)

KNOWN_ERRORS = (
    *PLUGIN_MISMATCHES,
    TWO_PLUGINS,
    KnownError(
        "cuda-tools",
        r"(?:Couldn't find a suitable version of|Couldn't invoke|Failed to launch) (?:ptxas|nvlink).*"
        r"|No PTX compilation provider is available.*|libdevice not found.*"
        r"|ptxas.*(?:Unsupported \.version|too old).*",
        _cuda_library,
    ),
    KnownError(
        "cuda-libraries",
        r"Outdated \w+ installation found|Unable to load cu\w+\. Is it installed\?"
        r"|Loaded runtime CuDNN library.*"
        r"|DNN library initialization failed|lib(?:cu|nv|nccl)\w*\.so[.\d]*: undefined symbol.*"
        r"|operation cu(?:blas|dnn|fft|solver|sparse)\w*(?:Version|Property)\(.* failed.*"
        r"|Unable to use CUDA because of the following issues",
        _cuda_library,
    ),
    KnownError(
        "cuda-driver",
        r"CUDA driver version is insufficient for CUDA runtime version|cudaErrorInsufficientDriver"
        r"|CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
        old_driver,
    ),
    KnownError("cuda-init", r"cuInit\(0\) failed: .*|failed call to cuInit: .*", driver_refusal),
    KnownError(
        "plugin-kernels",
        r"No (?:FFI handler registered for|registered implementation for (?:untyped )?custom call to) "
        r".*(?:CUDA|cuda|gpu).*",
        _plugin_error("is missing or does not match jaxlib, so its kernels are absent"),
    ),
    KnownError(
        "plugin-initialize",
        r"Jax plugin configuration error.*",
        _plugin_error("did not start, and jax carried on without it"),
    ),
    _advice(
        "tpu-in-use",
        r"TPU is already in use by.*|libtpu multi-process lockfile|open\(/dev/(?:vfio|accel).*resource busy",
        "another process holds the TPU",
        "fuser -v /dev/accel* /dev/vfio/*  # then end that process",
    ),
    WAITING_FOR_SLICE,
    _advice(
        "gpu-index",
        r"CUDA_ERROR_INVALID_DEVICE\b.*|invalid device ordinal|no supported devices found for platform CUDA",
        "the process may have asked for a GPU that it cannot see. Under Slurm, jax gives the Nth task of a "
        "node its Nth GPU, while --gpus-per-task shows each task only its own, as number 0",
        "ask for --gpus-per-node in place of --gpus-per-task, or call "
        "jax.distributed.initialize(local_device_ids=[0]); outside Slurm, check CUDA_VISIBLE_DEVICES",
    ),
    KnownError(
        "cpu-fallback",
        r"(?:An? [^\n:]{0,200})?Falling back to cpu"
        r"|Unable to initialize backend '(?:cuda|tpu)'.*|No visible GPU devices",
        _fell_back,
    ),
    _advice(
        "tpu-flags",
        r"Unknown flags? in XLA_FLAGS.*--xla_(?:tpu|jf|sc)_.*",
        "jaxlib stops at a TPU flag in XLA_FLAGS, as only libtpu knows those",
        "move that flag from XLA_FLAGS to LIBTPU_INIT_ARGS",
    ),
    _advice(
        "xla-flags",
        r"Unknown flags? in XLA_FLAGS.*",
        "XLA stops at a flag that this jaxlib does not know",
        "remove that flag from XLA_FLAGS",
    ),
    _advice(
        "avx",
        r"built using AVX instructions",
        "jaxlib needs AVX, which this CPU or emulator lacks",
        "run on an x86-64 host with AVX",
        "jaxlib",
    ),
    _advice(
        "metadata-order",
        r"Mismatch custom node data",
        "two trees differ in their static data; flax 0.11.1 and 0.11.2 also say so when only the "
        "order of an nnx.Param's metadata differs",
        METADATA_ORDER_FIX,
        "flax",
    ),
    _advice(
        "multi-host-placement",
        r"device_put's second argument must be a Device or a Sharding which represents addressable devices",
        "an array committed to one process's device was put on a sharding that spans processes",
        "use jax.make_array_from_process_local_data, or create it under jax.jit(out_shardings=...)",
    ),
    _advice(
        "kernel-memory",
        r"Ran out of memory in memory space [sv]mem.*|exceeded scoped vmem limit.*",
        "one kernel needs more than a TPU core's small on-chip memory, so more devices will not help",
        "give the kernel, often attention, smaller blocks; or for vmem raise "
        "--xla_tpu_scoped_vmem_limit_kib in LIBTPU_INIT_ARGS",
    ),
    _advice(
        "out-of-memory",
        r"RESOURCE_EXHAUSTED.*",
        "the program needs more memory than a device has free, and that changes between jax releases",
        "shard further, shrink the batch or rematerialise; to measure without the device: "
        "jax-doctor memory --target TARGET --step FILE:FUNCTION",
    ),
    _advice(
        "allocator",
        r"Attempt to free invalid pointer",
        "tcmalloc, usually preloaded, was asked to free another allocator's memory",
        "unset LD_PRELOAD",
    ),
    _advice(
        "shared-memory",
        r"Bus error|died of SIGBUS|(?:shared memory|/dev/shm|/psm_).*No space left on device",
        "the usual cause is a full /dev/shm",
        SHM_FIX,
    ),
    _advice("hostname", r"Unable to find address for.*", "gloo needs the hostname to resolve", HOSTNAME_FIX),
    KnownError(
        "executable-stack",
        r"/[\w./+-]{1,300}: cannot enable executable stack.*|cannot enable executable stack.*",
        _unloadable(
            "glibc 2.41 and later refuse a library that asks for an executable stack",
            "use a newer release of that package, or export GLIBC_TUNABLES=glibc.rtld.execstack=2",
        ),
    ),
    KnownError(
        "system-too-old",
        r"version .(?:GLIBC|GLIBCXX|CXXABI)_[\d.]+' not found.*",
        _unloadable(
            "a wheel needs a newer C or C++ runtime than the one that was loaded",
            "remove older copies of libstdc++ from LD_LIBRARY_PATH, or use a newer base system",
        ),
    ),
    KnownError(
        "undefined-symbol",
        r"/[\w./+-]{1,300}: undefined symbol.*",
        _unloadable(
            "a compiled module was built against another release of a library that it uses",
            "install the release of that package that was built for this environment, or build it again",
        ),
    ),
    KnownError(
        "tensorflow-version",
        r"XlaCallModule(?:Op with version \d+ is not supported| from your TensorFlow installation).*",
        _old_tensorflow,
    ),
    _advice(
        "gpu-architecture",
        r"no kernel image is available for execution.*|ptxas.* not defined for option 'gpu-name'",
        "this jax or its CUDA was not built for this GPU",
        "use a newer jax for a new GPU, or a cuda12 stack for an old one",
    ),
    _advice(
        "nccl",
        r"NCCL operation .* failed.*",
        "NCCL failed, often for lack of shared memory or of a route between the hosts",
        "jax-doctor --only shared-memory --only rdma  # then run the job with NCCL_DEBUG=INFO",
    ),
    _advice(
        "coordinator",
        r"DEADLINE_EXCEEDED: Barrier timed out.*|CoordinationService/RegisterTask.*",
        "a process did not reach the others in time",
        "look for an earlier error in the other processes' logs, and check the coordinator's address",
    ),
    _advice(
        "restarted-process",
        r"(?:task:\d+ )?unexpectedly tried to connect with a different incarnation",
        "a process joined the job twice: it was restarted alone, or two processes have the same id",
        "find why that process ended in its earlier log, and restart all processes together; "
        "or give each its own process_id",
    ),
    _advice(
        "peer-failed",
        r"JAX distributed service detected fatal errors",
        "this process was ended because another one failed",
        "explain the log of the process that failed first",
    ),
)

# When a log has one of the causes, its effects are not reported as errors of their own.
START_CAUSES = frozenset({"cuda-init", "cuda-driver", "cuda-libraries", "gpu-index", TWO_PLUGINS.name})
START_EFFECTS = frozenset({"plugin-initialize", "cpu-fallback"})


def recognise(exam: Exam, text: str, among: tuple[KnownError, ...] = KNOWN_ERRORS) -> Finding | None:
    for known in among:
        if match := known.find(text):
            return known.explain(exam, match[0])
    return None
