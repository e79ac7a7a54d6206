"""`waive` covers one named finding, and nothing else."""

import pytest

from jax_doctor.results import Report, Result
from jaxstack.checks import waivers
from jaxstack.checks.verdict import verdict
from jaxstack.errors import InputError
from support.project import TINY

PASSED_IN_0_3 = (Result("backend-init", "pass", ""), Result("sharded-train-step", "pass", ""))
PASSED = (*PASSED_IN_0_3, Result("numerics", "pass", ""))
WAIVER = "waive: [{check: imports, package: Jax_Triton, why: never imported}]\n"


def judged(folder, *results):
    stack = folder.matrix(TINY, WAIVER).open().stack("jax1.0.0-cpu")
    report = waivers.apply(stack, Report((*PASSED, *results)))
    return verdict(stack, report), report.checks[-1]


def test_a_waived_failure_is_a_warning_with_the_reason(tiny):
    outcome, result = judged(tiny, Result("imports", "fail", "no triton", ("jax-triton", "jax")))
    assert (outcome, result.status) == ("pass", "warn")
    assert result.summary == "waived for jax-triton: never imported\nno triton"


def test_one_finding_may_blame_several_packages(tiny):
    assert (
        judged(tiny, Result("imports", "fail", "`import jax_triton` fails", ("triton", "jax-triton")))[0]
        == "pass"
    )


@pytest.mark.parametrize(
    "failure",
    [
        Result("imports", "fail", "jax-triton fails\nflax fails", ("jax-triton", "flax")),
        Result("imports", "fail", "", ("jax-triton", "flax")),
        Result("imports", "fail", "", ("jax",)),
        Result("files", "fail", "", ("jax-triton",)),
    ],
)
def test_a_waiver_hides_nothing_else(tiny, failure):
    assert judged(tiny, failure)[0] == "fail"


def test_a_waiver_that_matches_nothing_is_reported(tiny):
    outcome, result = judged(tiny, Result("imports", "pass", ""))
    assert (outcome, result.name, result.status) == ("pass", "waive", "warn")


@pytest.mark.parametrize(
    ("waiver", "message"),
    [
        ("check: backend-init, why: x", "stacks.yaml:5: `backend-init` cannot be waived"),
        ("check: workload-1, why: x", "cannot be waived"),
        ("check: imports", "`waive.why` is required"),
    ],
)
def test_a_required_check_or_a_missing_reason_is_refused(tiny, waiver, message):
    with pytest.raises(InputError, match=message):
        tiny.matrix(TINY, f"waive: [{{{waiver}}}]").open()


@pytest.mark.parametrize(
    ("status", "waiver", "outcome"),
    [
        (None, "", "unverified"),
        ("unverified", "", "unverified"),
        ("warn", "", "pass"),
        ("fail", "", "fail"),
        ("fail", "{check: numerics, why: only serves files}", "pass"),
        ("fail", "{check: numerics, package: jaxlib, why: only serves files}", "pass"),
        (None, "{check: numerics, why: only serves files}", "unverified"),
    ],
)
def test_numerics_may_be_waived_but_must_have_run(tiny, status, waiver, outcome):
    stack = tiny.matrix(TINY, f"waive: [{waiver}]").open().stack("jax1.0.0-cpu")
    numerics = [Result("numerics", status, "", ("jaxlib",))] if status else []
    assert verdict(stack, waivers.apply(stack, Report((*PASSED_IN_0_3, *numerics)))) == outcome
