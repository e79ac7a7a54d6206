"""`jax-doctor explain`: the known errors in a failed job's log."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import TextIO

from jax_doctor.blame import NUMPY_ABI, blame
from jax_doctor.children import Step, StepResult
from jax_doctor.exam import Exam, Setting
from jax_doctor.findings import Finding, brief, listed
from jax_doctor.known_errors import KNOWN_ERRORS, START_CAUSES, START_EFFECTS
from jax_doctor.results import Report, Result

_FRAME = re.compile(r'File "([^"]+)", line \d+')
_REMOVED_API = re.compile(
    r"(?:AttributeError|ImportError|ModuleNotFoundError): .*\bjax(?:lib)?[.'].*"
    r"|TypeError: .*got an unexpected keyword argument.*"
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_PIECE = 2**14
_OVERLAP = 2**10
_MAX_FRAMES = 200


def explain(exam: Exam, log: TextIO) -> Report:
    """One result for each kind of error, at its first appearance, since every host of a job repeats it."""
    results: dict[str, Result] = {}
    for number, name, finding in _errors(exam, log):
        if name not in results:
            results[name] = replace(finding, summary=f"line {number}: {finding.summary}").named(name)
    if results.keys() & START_CAUSES:
        results = {name: result for name, result in results.items() if name not in START_EFFECTS}
    if not results:
        return Report((Result("log", "unverified", "no known error is in this log", fix="jax-doctor"),))
    installed = exam.installed
    involved = installed.present(*(name for result in results.values() for name in result.packages))
    versions = listed(dict.fromkeys(map(str, installed.core + involved))) or "no jax"
    here = Result(
        "environment",
        "unverified",
        f"read with this environment's versions, which the job's may not be: {versions}",
    )
    return Report((*results.values(), here))


def _lines(log: TextIO) -> Iterator[tuple[int, str]]:
    """Numbered lines. A very long one comes in overlapping pieces, so that it is never in memory whole."""
    number, carried, previous = 1, "", ""
    while piece := log.readline(_PIECE):
        if piece != previous:
            yield number, _COLOUR.sub("", carried + piece)
        previous = piece
        number, carried = (number + 1, "") if piece.endswith("\n") else (number, piece[-_OVERLAP:])


def _errors(exam: Exam, log: TextIO) -> Iterator[tuple[int, str, Finding]]:
    frames: list[str] = []
    abi: tuple[int, str] | None = None
    for number, line in _lines(log):
        if "Traceback (most recent call last)" in line:
            frames = []
        frames = (frames + _FRAME.findall(line))[-_MAX_FRAMES:]
        for known in KNOWN_ERRORS:
            if match := known.find(line):
                yield number, known.name, known.explain(exam, match[0])
                break
        else:
            if NUMPY_ABI.search(line):
                # NumPy's banner comes before the traceback that names the module.
                abi = abi or (number, line)
                if frames:
                    yield number, "numpy-abi", _from_traceback(exam, line, frames, _abi_advice(line))
            elif (match := _REMOVED_API.search(line)) and _is_about_jax(exam, match[0], frames):
                yield number, "removed-api", _from_traceback(exam, match[0], frames, _api_advice(match[0]))
    if abi:
        yield abi[0], "numpy-abi", _abi_advice(abi[1])


def _is_about_jax(exam: Exam, error: str, frames: list[str]) -> bool:
    """An unknown keyword's error does not name the module, so ask whether jax has such a function."""
    called = re.search(r"TypeError: (?:\S+\.)?(\w+)\(\)", error)
    if not called:
        return not error.startswith("TypeError")
    return any("/jax/" in frame for frame in frames) or called[1] in _jax_functions(exam)


def _jax_functions(exam: Exam) -> list[str]:
    return exam.run(Setting.CPU, Step("apis.function_names"))[0].value or []


def _from_traceback(exam: Exam, error: str, frames: list[str], otherwise: Finding) -> Finding:
    """Blames a library if the traceback ends in one that is installed here."""
    callers = [frame for frame in frames if not re.search(r"/(?:jax|numpy)/(?!.*-packages/)|^<", frame)]
    if not (callers and exam.installed.owner(callers[-1])):
        return otherwise
    return blame(exam, "the job", StepResult(error=error, frames=tuple(frames)))


def _abi_advice(line: str) -> Finding:
    summary = f"a compiled module was built for another NumPy ABI than the job's: {brief(line)}"
    return Finding(
        "fail", summary, ("numpy",), "jax-doctor --only numpy-abi --only imports  # names the package"
    )


def _api_advice(error: str) -> Finding:
    summary = f"the code uses an API that the job's jax does not have: {brief(error)}"
    return Finding(
        "fail", summary, fix="jax-doctor --only scan --only removed-apis --scan .  # lists every such use"
    )
