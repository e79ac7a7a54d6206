"""`jax-doctor explain`: the known errors in a failed job's log."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TextIO

from jax_doctor.blame import MISSING_LIBRARY, MISSING_MODULE, NUMPY_ABI, PROTOBUF, blame, module_in_error
from jax_doctor.children import Step, StepResult
from jax_doctor.exam import Exam, Mode
from jax_doctor.findings import Finding, list_all, shorten, unique
from jax_doctor.known_errors import KNOWN_ERRORS, START_CAUSES, START_EFFECTS
from jax_doctor.places import InLog
from jax_doctor.providers import python_package
from jax_doctor.requirements import canonical
from jax_doctor.results import Report, Result

_FRAME = re.compile(r'File \\?"([^"\\]+)\\?", line \d+')
_ANY_ERROR = re.compile(r"\b[A-Z]\w{0,60}(?:Error|Exception): .*")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_WRONG_NAME = re.compile(
    r"AttributeError: (?:module |type object |`|jax\.).*|ImportError: cannot import name .*"
    r"|ModuleNotFoundError: No module named 'jax(?:lib)?\..*"
    r"|TypeError: .*got an unexpected keyword argument.*"
)
# Errors whose culprit is found from the traceback. The first that matches a line names it.
_TRACED = {
    "numpy-abi": NUMPY_ABI,
    "protobuf": PROTOBUF,
    "shared-library": MISSING_LIBRARY,
    "removed-api": _WRONG_NAME,
    "missing-module": MISSING_MODULE,
}
# As pip, uv, `jax.print_environment_info()` and jax's own messages write them.
_VERSION = re.compile(
    r"(?<![\w./-])([A-Za-z][\w-]{1,40}?)(?:==|:? +(?:version:? )?|-)(\d+\.\d+[\w.]*\w|\d+\.\d+)"
)
# A message about a deprecation names versions that are not installed.
_DEPRECATION = re.compile("deprecated|removed|or newer|or later")
_DEVICE = re.compile(r"(?:xla_|jax[_-])(cuda1[23])|lib(tpu)")
_PIECE = 2**14
_OVERLAP = 2**10
_MAX_FRAMES = 200
_MAX_VERSIONS = 5000


@dataclass(frozen=True)
class _Error:
    line: int
    text: str
    frames: tuple[str, ...]


@dataclass
class _Log:
    errors: dict[str, _Error] = field(default_factory=dict)
    """The first of each kind, since every host of a job repeats it."""
    versions: dict[str, str] = field(default_factory=dict)
    device: str | None = None
    last: _Error | None = None
    """The last error of an unknown kind."""

    def note_environment(self, line: str) -> None:
        """Keeps the first device that is named, and the first version of each package."""
        may_list_versions = (len(line) < 80 or "jax" in line) and not _DEPRECATION.search(line)
        if may_list_versions and len(self.versions) < _MAX_VERSIONS:
            for name, version in _VERSION.findall(line):
                self.versions.setdefault(canonical(name), version)
        if not self.device and (device := _DEVICE.search(line)):
            self.device = device[1] or device[2]


def explain(exam: Exam, stream: TextIO) -> Report:
    log = _read(exam, stream)
    errors = log.errors
    if errors.keys() & START_CAUSES:
        errors = {name: error for name, error in errors.items() if name not in START_EFFECTS}
    if not errors:
        last = f". Its last error, on line {log.last.line}, is: {shorten(log.last.text)}" if log.last else ""
        summary = f"jax-doctor cannot explain this log, as it has none of the errors that it knows{last}"
        return Report((Result("log", "unverified", summary, fix="jax-doctor  # checks the job's packages"),))
    job = exam if _may_be_from_here(exam, log) else _exam_from_log(exam, log)
    results = []
    with contextlib.closing(job):
        for name, error in errors.items():
            result = job.installed.add_advice(_judge(job, name, error).to_result(name))
            results.append(replace(result, summary=f"line {error.line}: {result.summary}"))
    involved = job.installed.present(*(name for result in results for name in result.packages))
    versions = list_all(unique(str(each) for each in job.installed.core + involved if each.version))
    if job is exam:
        source = f"read with this environment's versions, which may not be the job's: {versions}"
    else:
        source = f"read with the log's versions: {versions}" if versions else "the log gives no versions"
    return Report((*results, Result("environment", "unverified", source)))


def _may_be_from_here(exam: Exam, log: _Log) -> bool:
    """Whether this environment has the log's jax, its device, and the files that raised its errors."""
    jax = exam.installed.get("jax")
    same_jax = jax and log.versions.get("jax", jax.version) == jax.version
    if not same_jax or log.device not in (None, exam.device):
        return False
    innermost = (error.frames[-1] for error in log.errors.values() if error.frames)
    return all(exam.installed.owner(frame) or "-packages/" not in frame for frame in innermost)


def _exam_from_log(exam: Exam, log: _Log) -> Exam:
    frames = [frame for error in log.errors.values() for frame in error.frames]
    device = exam.options.device or log.device
    # jax, jaxlib and the plugin are released together, so one's version is the best guess at another's.
    core = next(filter(None, map(log.versions.get, ("jax", "jaxlib"))), "")
    versions = {"jax": core, "jaxlib": core}
    if device and device.startswith("cuda"):
        versions |= {f"jax-{device}-{part}": "" for part in ("plugin", "pjrt")}
    # A package that lacks a name has no frame of its own.
    lacking = filter(None, (module_in_error(error.text) for error in log.errors.values()))
    versions = {**dict.fromkeys((python_package(module).name for module in lacking), ""), **versions}
    installed = InLog.from_log({**versions, **log.versions}, frames)
    return Exam(replace(exam.options, device=device), installed, {})


def _read_lines(log: TextIO) -> Iterator[tuple[int, str]]:
    """Numbered lines. A very long one comes in overlapping pieces, so that it is never in memory whole."""
    number, carried, previous = 1, "", ""
    while piece := log.readline(_PIECE):
        if piece != previous:
            yield number, _COLOUR.sub("", carried + piece)
        previous = piece
        number, carried = (number + 1, "") if piece.endswith("\n") else (number, piece[-_OVERLAP:])


def _read(exam: Exam, stream: TextIO) -> _Log:
    log = _Log()
    frames: list[str] = []
    for number, line in _read_lines(stream):
        if "Traceback (most recent call last)" in line:
            frames = []
        frames = (frames + _FRAME.findall(line))[-_MAX_FRAMES:]
        log.note_environment(line)
        if found := _recognise(exam, line, frames):
            name, text = found
            earlier = log.errors.get(name)
            # NumPy's banner comes before the traceback that names the module.
            if not earlier or (name == "numpy-abi" and frames and not earlier.frames):
                log.errors[name] = _Error(number, text, tuple(frames))
            frames = []
        elif unknown := _ANY_ERROR.search(line):
            log.last = _Error(number, unknown[0], ())
    return log


def _recognise(exam: Exam, line: str, frames: list[str]) -> tuple[str, str] | None:
    """The name and the text of the error on a line."""
    for known in KNOWN_ERRORS:
        if match := known.find(line):
            return known.name, match[0]
    for name, pattern in _TRACED.items():
        if not (match := pattern.search(line)):
            continue
        if pattern is _WRONG_NAME and not _is_between_packages(exam, match[0], frames):
            continue
        # Libraries also log, with no traceback, that they lack something optional.
        if frames or "Error: " in line or pattern is NUMPY_ABI:
            return name, line[match.start() :]
    return None


def _is_between_packages(exam: Exam, error: str, frames: list[str]) -> bool:
    """Whether the error is a mismatch of versions, and not a mistake in the job's own code."""
    raised_in_package = any("-packages/" in frame for frame in frames[-1:])
    if raised_in_package or re.search(r"\bjax(?:lib)?[.']|-packages/", error):
        return True
    # An unknown keyword's error does not name the module, so ask whether jax has such a function.
    called = re.search(r"TypeError: (?:\S+\.)?(\w+)\(\)", error)
    return bool(called and called[1] in (exam.run(Mode.CPU, Step("apis.function_names"))[0].value or []))


def _judge(job: Exam, name: str, error: _Error) -> Finding:
    for known in KNOWN_ERRORS:
        if known.name == name:
            return known.explain(job, error.text)
    # jax's own frames at the end only raise the error, so the caller is the frame before them.
    callers = [each for each in error.frames if not re.search(r"/(?:jax|numpy)/(?!.*-packages/)|^<", each)]
    in_library = bool(callers and job.installed.owner(callers[-1]))
    if name == "numpy-abi" and not in_library:
        summary = f"a compiled module was built for another NumPy ABI than the job's: {shorten(error.text)}"
        fix = "jax-doctor --only numpy-abi --only imports  # names the package"
        return Finding("fail", summary, ("numpy",), fix)
    if name == "removed-api" and not in_library and not _jax_is_the_caller(error):
        summary = f"the code uses an API that the job's packages do not have: {shorten(error.text)}"
        fix = "jax-doctor --only scan --only removed-apis --scan .  # lists every such use"
        return Finding("fail", summary, fix=fix)
    return blame(job, "the job", StepResult(error=error.text, frames=error.frames))


def _jax_is_the_caller(error: _Error) -> bool:
    """As when jax uses a name that a newer NumPy or SciPy has removed."""
    in_jax = any("-packages/jax/" in frame for frame in error.frames)
    return in_jax and bool(re.search(r"'(?:numpy|scipy|ml_dtypes)\b|`np\.", error.text))
