"""The list of checks. Each turns the examination into a finding, or into None where it does not apply."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from jax_doctor.checks import (
    accelerator,
    apis,
    backend,
    binaries,
    cuda,
    files,
    imports,
    libraries,
    numerics,
    rdma,
    surroundings,
    training,
    versions,
)
from jax_doctor.exam import Exam
from jax_doctor.findings import Finding
from jax_doctor.plugins.cuda import cuda_driver
from jax_doctor.results import Report, Result


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[Exam], Finding | None]
    quick: bool = False
    needs_jax: bool = False
    """When jax itself is broken, this check's failure would only repeat that."""
    only_for: str | None = None
    """The one platform that it applies to."""
    only_runs_code: bool = False
    """It learns about the packages' code only by running it, and reads no source file."""
    on_request: bool = False
    """It runs only if `--only` names it."""


CHECKS = (
    Check("versions", versions.versions, quick=True),
    Check("requirements", versions.requirements, quick=True),
    Check("lock", versions.lock_drift, quick=True),
    Check("files", files.files, quick=True),
    Check("numpy-abi", backend.numpy_abi, quick=True),
    Check("backend-init", backend.backend_init, quick=True),
    Check("pjrt-options", backend.pjrt_options, quick=True),
    Check("cuda-libraries", cuda.cuda_libraries, only_for="cuda"),
    Check("ptxas", cuda.ptxas, only_for="cuda"),
    Check("cuda-driver", cuda_driver, quick=True, only_for="cuda"),
    Check("rdma", rdma.rdma, quick=True, only_for="cuda"),
    Check("cpu-train-step", training.cpu_train_step, needs_jax=True, only_runs_code=True),
    Check("sharded-train-step", training.sharded_train_step, needs_jax=True, only_runs_code=True),
    Check("gradient-accumulation", training.gradient_accumulation, needs_jax=True, only_runs_code=True),
    Check("multi-process", training.multi_process, needs_jax=True, only_runs_code=True),
    Check("numerics", numerics.numerics, needs_jax=True, only_runs_code=True),
    Check("numerics-extra", numerics.numerics_extra, needs_jax=True, only_runs_code=True, on_request=True),
    Check("imports", imports.imports, needs_jax=True),
    Check("shared-libraries", binaries.shared_libraries),
    Check("protobuf", binaries.protobuf),
    *(
        Check(each.name, each, only_runs_code=isinstance(each, libraries.Exercise))
        for each in libraries.EXERCISES
    ),
    Check("removed-apis", apis.removed_apis, needs_jax=True),
    Check("scan", apis.scan, quick=True),
    Check("accelerator", accelerator.accelerator, quick=True),
    Check("allocator", surroundings.allocator, quick=True),
    Check("shared-memory", surroundings.shared_memory, quick=True),
    Check("hostname", surroundings.hostname, quick=True),
)


def examine(exam: Exam) -> Report:
    """Runs the checks side by side; the examination limits how many children they have at once."""
    only = exam.options.only
    named = {*only, *(["accelerator"] if exam.options.require_device else [])}
    usual = [check for check in CHECKS if not check.on_request and (check.quick or not exam.options.quick)]
    chosen = [check for check in CHECKS if check.name in named] if only else usual
    chosen = [check for check in chosen if check.name not in exam.options.skip]
    with ThreadPoolExecutor(len(chosen) or 1) as pool:
        try:
            results = list(pool.map(lambda check: _run(exam, check, check.name in only), chosen))
        finally:
            exam.close()  # On an interrupt, this ends the children that the threads wait for.
    return Report(tuple(filter(None, results)))


def _run(exam: Exam, check: Check, asked_for: bool) -> Result | None:
    finding = None
    try:
        if check.needs_jax and not exam.run_bare_jax().ok:
            finding = backend.JAX_IS_BROKEN
        elif check.only_for in (None, exam.accelerator.platform):
            finding = check.run(exam)
    except Exception as error:  # One check's crash must not lose the rest of the report.
        finding = Finding("fail", f"the check itself crashed: {type(error).__name__}: {error}")
    if finding is None and asked_for:
        finding = Finding("unverified", "does not apply to this environment")
    met_watched = any(outcome.met_watched for outcome in exam.take_used())
    unaffected = bool(exam.options.watch) and check.only_runs_code and not met_watched
    if finding is None:
        return None
    result = replace(finding.to_result(check.name), unaffected=unaffected)
    # The advice is to run `jaxstack fix`, which sees only the usual checks.
    return result if check.on_request else exam.installed.add_advice(result)
