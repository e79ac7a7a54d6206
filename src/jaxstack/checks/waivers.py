"""`waive`: publishing despite a named finding."""

import re
from dataclasses import replace

from jax_doctor.results import Report, Result
from jaxstack.matrix import Stack
from jaxstack.matrix.stack import Waiver


def apply(stack: Stack, report: Report) -> Report:
    """A waived failure becomes a warning that gives the reason. So does a waiver that matches nothing."""
    results = [_waive(stack, result) for result in report.checks]
    for waiver in stack.waivers:
        if not any(_matches(waiver, result) for result in report.checks):
            finding = f"`{waiver.check}`" + (f" for {waiver.package}" if waiver.package else "")
            summary = f"the waiver of {finding} matches no failure"
            results.append(Result("waive", "warn", summary, fix="Remove it from `waive` in stacks.yaml."))
    return Report(tuple(results))


def _matches(waiver: Waiver, result: Result) -> bool:
    named = waiver.package is None or waiver.package in result.packages
    return result.status == "fail" and waiver.check == result.name and named


def _waive(stack: Stack, result: Result) -> Result:
    if not (waivers := [waiver for waiver in stack.waivers if _matches(waiver, result)]):
        return result
    named = {waiver.package for waiver in waivers}
    # A result may hold several findings, one to a line. Each may blame more than one package, such as jax.
    mentions = re.compile("|".join(rf"(?<![\w-]){re.escape(name or '')}(?![\w-])" for name in named))
    has_other_line = not all(map(mentions.search, result.summary.replace("_", "-").split("\n")))
    others = [name for name in result.packages if name not in named and name not in stack.device.held]
    if others and has_other_line and None not in named:
        return replace(result, summary=f"{result.summary}\nnot waived: {', '.join(others)}")
    reasons = [f"waived{f' for {each.package}' if each.package else ''}: {each.why}" for each in waivers]
    return replace(result, status="warn", summary="\n".join([*reasons, result.summary]))
