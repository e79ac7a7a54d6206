"""jax-doctor and the workload's own checks, run inside the image."""

import json
from collections.abc import Sequence
from dataclasses import replace

from jax_doctor.results import Report, Result
from jaxstack import runtime
from jaxstack.checks.workload import Check
from jaxstack.engines.build import Build
from jaxstack.host import platforms, process, progress
from jaxstack.matrix.devices import Device
from jaxstack.oci.store import Store
from jaxstack.runtime import Job, Outcome

DOCTOR_SECONDS = 900


def run(store: Store, build: Build, own: Sequence[Check], options: Sequence[str] | None) -> Report:
    """`options` are for jax-doctor, which None leaves out."""
    image, device, chosen = build.image, build.stack.device, runtime.choose(build.runtime)
    host = platforms.native()
    if image.arch != host.arch and chosen != "docker":
        reason = (
            f"a {host} host cannot run a linux/{image.arch} image. Run `jaxstack test` on such a machine."
        )
        names = [*(device.required_checks if options is not None else ()), *(check.name for check in own)]
        return Report(tuple(Result(name, "unverified", reason) for name in names))
    with progress.step(f"checking under {chosen}"):
        results: list[Result] = []
        if options is not None:
            doctor = Job(["jax-doctor", "--json", *options], timeout=DOCTOR_SECONDS)
            results += _parse_report(runtime.run(store, image, doctor, chosen), device)
        results += [_judge_own(check, runtime.run(store, image, check.job, chosen)) for check in own]
    if image.arch != host.arch:  # an emulator may lack AVX, or be too slow
        results = [
            replace(each, status="unverified", summary=f"failed under emulation: {each.summary}")
            if each.status == "fail"
            else each
            for each in results
        ]
    return Report(tuple(results))


def _parse_report(outcome: Outcome, device: Device) -> Sequence[Result]:
    try:
        return Report.from_dict(json.loads(outcome.stdout)).checks
    except (ValueError, KeyError, TypeError):
        summary = f"jax-doctor gave no report: it {_ending(outcome, DOCTOR_SECONDS)}"
        return [Result(name, "fail", summary) for name in device.required_checks]


def _judge_own(check: Check, outcome: Outcome) -> Result:
    if check.is_rehearsal:
        from jaxstack.checks import rehearsed

        result = rehearsed.judge(outcome).to_result(check.name)
        return replace(result, summary=f"`{check.text}`: {result.summary}")
    if outcome.status == 0:
        return Result(check.name, "pass", f"`{check.text}` succeeded")
    fix = "Checks have no network and no stdin. Try it with `jaxstack run --no-network STACK -- ...`."
    if outcome.status is None:
        fix = "Make it shorter, or raise the workload's `check_timeout`."
    return Result(check.name, "fail", f"`{check.text}` {_ending(outcome, check.job.timeout)}", fix=fix)


def _ending(outcome: Outcome, seconds: float | None) -> str:
    how = (
        f"was stopped after {seconds} s" if outcome.status is None else f"exited with status {outcome.status}"
    )
    return "\n".join(filter(None, [how, process.tail(outcome.stdout, 4), process.tail(outcome.stderr, 8)]))
