"""Running a bisect's command on a set of packages, once for each set."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from jaxstack import runtime
from jaxstack.cache import key_of
from jaxstack.errors import CorruptCacheError, JaxstackError
from jaxstack.host import process, progress
from jaxstack.matrix import Stack
from jaxstack.pins import changes
from jaxstack.pins.changes import Pins
from jaxstack.runtime import Job, Outcome
from jaxstack.search.trials import WORKSPACE, Trials, quietly, workspace

SKIP_STATUS = 125
"""As with `git bisect run`."""


@dataclass(frozen=True)
class Trial:
    label: str
    result: Literal["pass", "fail", "skip"]
    reason: str = ""
    """The last line that a failing command wrote, or why the set is skipped."""
    output: str = ""


def job(line: Sequence[str], *, timeout: float, network: bool, writable: bool) -> Job:
    # Bytecode from a trial must not be left in the user's folder.
    env = {"PYTHONDONTWRITEBYTECODE": "1"}
    return Job(line, [workspace(writable=writable)], env, WORKSPACE, network, timeout=timeout)


@dataclass
class Command:
    trials: Trials
    job: Job
    error: str | None = None
    """With this, only a failure whose output holds the text counts."""
    log: list[Trial] = field(default_factory=list)
    _known: dict[str, Trial] = field(default_factory=dict)

    def run(self, label: str, like: Stack, pins: Pins | None, *, required: bool = False) -> Trial:
        """A set that does not resolve (None) or does not build is skipped, unless it is `required`."""
        if pins and (known := self.known(like, pins)):
            progress.say(f"  {known.result}  {label} (the same packages as before)")
            return known
        started = time.monotonic()
        trial = Trial(label, "skip", "does not resolve")
        if pins:
            try:
                trial = self._known[_key(like, pins)] = self._judge(label, self._outcome(like, pins))
            except JaxstackError as error:
                if required:
                    raise
                trial = Trial(label, "skip", f"does not build: {str(error).splitlines()[0]}")
        self.log.append(trial)
        seconds = f" ({time.monotonic() - started:.0f} s)" if pins else ""
        progress.say(f"  {trial.result}  {label}{seconds}{f': {trial.reason[:160]}' if trial.reason else ''}")
        return trial

    def known(self, like: Stack, pins: Pins) -> Trial | None:
        return self._known.get(_key(like, pins))

    def _outcome(self, like: Stack, pins: Pins) -> Outcome:
        try:
            with quietly():
                return runtime.run(self.trials.store, self.trials.build_pins(like, pins).image, self.job)
        except CorruptCacheError:  # The damaged layer is gone now, and is made again.
            return self._outcome(like, pins)

    def _judge(self, label: str, outcome: Outcome) -> Trial:
        if outcome.status == 0:
            return Trial(label, "pass")
        output = process.tail(f"{outcome.stdout.strip()}\n{outcome.stderr}", 12)
        reason = _last_words(output) or f"exit status {outcome.status}"
        if outcome.status is None:
            reason = f"stopped after {self.job.timeout:g} s"
        other = self.error is not None and self.error not in outcome.stdout + outcome.stderr
        return Trial(label, "skip" if other or outcome.status == SKIP_STATUS else "fail", reason, output)


def _key(like: Stack, pins: Pins) -> str:
    return key_of(like.name, like.python, changes.versions(pins))


def _last_words(output: str) -> str:
    """The last line that names an error, as jax puts a note on filtered frames after it; else the last."""
    lines = [line.strip() for line in output.splitlines()]
    return next((line for line in reversed(lines) if "Error:" in line), lines[-1] if lines else "")
