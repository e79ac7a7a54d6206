"""What came of a rehearsal: how far the job got, and whether it failed or met the rehearsal's limits."""

import json
import re
import signal
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from jax_doctor.results import Report, Result, Status
from jaxstack.host import process, progress
from jaxstack.host.process import Outcome

_TRACEBACK = "Traceback (most recent call last)"
_FRAME = re.compile(
    r'^ *File "(?P<file>[^"]+)", line (?P<line>\d+),? in (?P<name>\S+)(\n {4}(?P<code>\S.*))?', re.M
)
_MACHINERY = re.compile(
    r"^<frozen|^/opt/(python|venv/bin)/|/site-packages/(jax|jaxlib|absl)/|_jaxstack_watch"
)
_INSTALLED = re.compile("<frozen|/opt/(python|venv)/")
_NETWORK = re.compile(
    r"Temporary failure in name resolution|Name or service not known|Network is unreachable"
    r"|Could(n't| not) resolve (host|proxy)|DNS resolution failed|(DefaultCredentials|NoCredentials)Error"
)
_ACCELERATOR = re.compile(
    r"Only interpret mode is supported on CPU|not found for platform cpu|Unknown backend|libcuda\.so"
    r"|Unable to initialize backend '(tpu|cuda|gpu)|No (FFI handler|registered implementation).*Host"
    r"|Unsupported TPU device kind|cuDNN is not detected"
    r"|Device' object has no attribute '(coords|compute_capability|core_on_chip|slice_index)"
)
_MISTAKE = re.compile(r"(Import|ModuleNotFound|Syntax|Indentation|Name|Attribute|Type)Error")
_MEMORY = re.compile(r"\bMemoryError|RESOURCE_EXHAUSTED|bad_alloc")
_ABSENT = re.compile(r"No such file|not found|does(n't| not) exist|NotFound", re.IGNORECASE)
_STORAGE = re.compile(r"\b(?:gs|s3|hf|az|hdfs)://[^\s'\"]*")
_PATH = re.compile(r"(?<![\w.:/])/[\w.-]+[^\s'\":,]*")
_STAGES = {"mesh": "mesh", "compile": "compile", "start": "compile", "call": "compile", "step": "step"}
_SHOWN_FRAMES = 6


@dataclass(frozen=True)
class Rehearsed:
    status: Status
    summary: str
    reached: str = "imports"
    """The last stage that the job began: imports, config, mesh, compile or step."""
    steps: dict[str, int] = field(default_factory=dict)
    """How often each of its compiled functions was seen to run."""
    frames: tuple[str, ...] = ()
    """Where the job's own code was when it failed or was stopped, outermost first."""
    packages: tuple[str, ...] = ()
    fix: str = ""

    def to_result(self, name: str) -> Result:
        return Result(name, self.status, self.summary, self.packages, self.fix)

    def table(self) -> str:
        """As a report's row, without the report's last line of counts."""
        return Report((self.to_result("rehearsal"),)).table().rpartition("\n")[0]


@dataclass(frozen=True)
class _Run:
    """What rehearse.py prints."""

    ending: str
    """`end` if every process ended well or has stepped, `exit` if one failed, or `time` or `memory`."""
    status: int | None
    rank: int
    memory: int
    log: str
    stack: str
    explained: list[dict[str, Any]]
    filled: list[str]
    """The folders whose files come with the image."""
    events: list[tuple[str, dict[str, Any]]]

    def select(self, *kinds: str) -> list[dict[str, Any]]:
        return [facts for event, facts in self.events if event in kinds]

    @property
    def traceback(self) -> str:
        """The last one, with those that it was raised from. The end of the log if there is none."""
        *earlier, last = re.split(
            rf"(?<!exception:\n\n)(?<!occurred:\n\n)(?={re.escape(_TRACEBACK)})", self.log
        )
        return last if earlier else process.tail(last, 12)

    @property
    def error(self) -> str:
        """The uncaught exception, or else the text below the last frame."""
        text = self.traceback.rpartition(_TRACEBACK)[2].partition("\n--------------------\n")[0]
        below = re.split(r"(?m)^ +File .*\n(?: {4}.*\n)*", text)[-1]
        # Exit handlers may log more below it.
        crashes = (
            each["error"] for each in self.select("crash") if each["error"].partition("\n")[0] in below
        )
        return "\n".join(line[:500] for line in next(crashes, below).strip().splitlines()[:12])


def judge(outcome: Outcome) -> Rehearsed:
    """`outcome` is that of a `Rehearsal`'s job."""
    try:
        run = _Run(**json.loads(outcome.stdout))
    except (ValueError, TypeError):
        return Rehearsed("unverified", f"the rehearsal gave no result: {process.tail(outcome.stderr, 4)}")
    steps = {step["name"]: step["calls"] for step in run.select("call", "step")}
    if done := run.select("done"):
        return _judge_stopped(run, done[0], steps)
    has_crashed = _has_hidden_crash(run)
    if run.ending == "end" and not has_crashed:
        ran = f"after running {_quote(steps)}" if steps else "and ran no compiled function of its own"
        return Rehearsed("pass", f"the job ended well, {ran}", _find_stage(run, []), steps)
    return _judge_unfinished(replace(run, ending="exit", stack="") if has_crashed else run, steps)


def _judge_unfinished(run: _Run, steps: dict[str, int]) -> Rehearsed:
    frames = list(_FRAME.finditer(run.stack.rpartition("hread 0x")[2]))[::-1]
    frames = frames or list(_FRAME.finditer(run.traceback.rpartition(_TRACEBACK)[2]))
    stage, shown = _find_stage(run, frames), _select_own_frames(frames)
    where = _describe_stage(run, stage)
    if need := _find_need(run):
        error = [] if run.ending in ("time", "memory") else [run.error]
        lines = [f"{need[0]}. It got as far as {where}.", *shown, *error]
        return Rehearsed("unverified", "\n".join(lines), stage, steps, shown, fix=need[1])
    known = [Result.from_dict(each) for each in run.explained if each["status"] == "fail"]
    lines = [f"{_describe_exit(run)} at {where}.", *shown, run.error]
    lines += [re.sub(r"^line \d+", "jax-doctor", each.summary) for each in known]
    packages = tuple(dict.fromkeys(name for each in known for name in each.packages))
    fix = "\n".join(each.fix for each in known if each.fix)
    return Rehearsed("fail", "\n".join(filter(None, lines)), stage, steps, shown, packages, fix)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"


def _quote(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _judge_stopped(run: _Run, done: dict[str, Any], steps: dict[str, int]) -> Rehearsed:
    """A job that may train, and has a function that it never came to, may not have reached its step."""
    last, stage = run.select("call", "step")[-1], _find_stage(run, [])
    place = f"on {_count(last['devices'], 'simulated device')} in {_count(last['processes'], 'process')}"
    summary = f"`{done['name']}` ran {_count(done['calls'], 'time')} {place}"
    summary += "" if done["is_step"] else ", and no compiled function took a gradient"
    summary += f". The job did not come to {_quote(done['unrun'][:5])}" if done["unrun"] else ""
    steps |= {done["name"]: done["calls"]}
    if done["is_step"] or not done["unrun"]:
        return Rehearsed("pass", summary, stage, steps)
    return Rehearsed("unverified", summary, stage, steps, fix="Shorten what comes before the first update.")


def _has_hidden_crash(run: _Run) -> bool:
    """A shell's pipe, a worker or a handler can hide a crash, and a thread's can leave the job waiting."""
    is_own = any(not _INSTALLED.match(frame["file"]) for frame in _FRAME.finditer(run.traceback))
    if run.ending == "time":
        return is_own and bool(
            re.search(rf"(?m)^(Exception in thread|Process ).*:\n{re.escape(_TRACEBACK)}", run.log)
        )
    return run.ending == "end" and _TRACEBACK in run.log and (is_own or bool(run.select("crash")))


def _find_stage(run: _Run, frames: list[re.Match[str]]) -> str:
    # Tracing gives no event, but jax adds this note to an error that passes through it.
    stages = ["compile"] if frames and "JAX has removed its internal frames" in run.traceback else []
    if stages := stages + [_STAGES[event] for event, _ in run.events if event in _STAGES]:
        return max(stages, key=list(_STAGES.values()).index)
    is_importing = [frame["name"] for frame in frames].count("<module>") > 1
    has_import_error = re.match(r"(Import|ModuleNotFound|Syntax|Indentation)Error", run.error)
    return "imports" if is_importing or has_import_error or (run.status and not frames) else "config"


def _describe_stage(run: _Run, stage: str) -> str:
    if not (named := [each for each in run.events if "name" in each[1]]):
        return stage
    event, facts = named[-1]
    doing = {"compile": "compiling", "start": "in the first run of"}.get(event, "after running")
    return f"{stage}, {doing} `{facts['name']}`"


def _select_own_frames(frames: list[re.Match[str]]) -> tuple[str, ...]:
    """Those outside the installed packages, and those of the package in which the job starts."""
    plain = [frame for frame in frames if not _MACHINERY.search(frame["file"])]
    tops = [frame["file"].partition("/site-packages/")[2].partition("/")[0] for frame in plain]
    own = [frame for frame, top in zip(plain, tops, strict=True) if top in ("", tops[0])]
    return tuple(
        f"{frame['file']}:{frame['line']} in {frame['name']}"
        + (f": {frame['code'][:200]}" if frame["code"] else "")
        for frame in own[:1] + own[1:][1 - _SHOWN_FRAMES :]
    )


def _describe_exit(run: _Run) -> str:
    who = f"process {run.rank}" if run.rank else "the job"
    if not run.status:
        ending = "went on" if run.status is None else "exited with status 0"
        return f"{who} crashed, though its command {ending},"
    if run.status < 0:
        return f"{who} died of {signal.Signals(-run.status).name}"
    return f"{who} exited with status {run.status}"


def _find_need(run: _Run) -> tuple[str, str] | None:
    """What the job needs that a rehearsal does not give, and what to do. None if it failed by itself."""
    hosts = ", ".join(dict.fromkeys(facts["host"] for facts in run.select("network")))
    smaller = "Rehearse a smaller model or batch"
    if run.ending == "memory" or _MEMORY.search(run.error):
        return (
            f"the job needs more memory than a rehearsal may take (it held {progress.size(run.memory)})",
            f"{smaller}, or raise --memory.",
        )
    if run.ending == "time":
        tried = f", having tried to reach {hosts}" if hosts else ""
        return (
            f"the job ran out of time{tried}",
            f"{smaller}, or raise --timeout or the workload's `check_timeout`.",
        )
    if any("_jaxstack_watch" in file for file in re.findall('File "(.*?)"', run.traceback)[-1:]):
        return "jaxstack cannot watch this release of jax", "Upgrade jaxstack."
    if _NETWORK.search(run.traceback) or (hosts and re.search("connect|network|offline", run.error, re.I)):
        return (
            f"the job needs the network{f' ({hosts})' if hosts else ''}",
            "Rehearse with synthetic data, and with logging to services off.",
        )
    if missing := _list_missing_data(run):
        return (
            f"the job needs data that is not in the image ({missing[0]})",
            "Rehearse with synthetic data, or mount some with --volume.",
        )
    if _ACCELERATOR.search(run.error):
        return (
            "the job needs a real accelerator",
            "Rehearse with a setting that avoids its kernel, such as plain attention.",
        )
    return None


def _list_missing_data(run: _Run) -> list[str]:
    """A relative path, or one in the project or a package, would be missing on a cluster too."""
    if _MISTAKE.match(run.error):
        return []
    paths = _PATH.findall(run.error) if _ABSENT.search(run.error) else []
    is_own = any(f"{path}/".startswith(tuple(run.filled)) for path in paths)
    # Without a traceback it is the shell or Python that lacks the program.
    return _STORAGE.findall(run.error) or ([] if is_own or _TRACEBACK not in run.log else paths)
