"""`jaxstack fix --python`: a repair as a command, tested in a scratch copy of the environment."""

import json
import os
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version
from uv import find_uv_bin

from jax_doctor.bundle import bundle
from jax_doctor.results import Report, Result
from jaxstack.cache import Cache
from jaxstack.errors import InputError, JaxstackError
from jaxstack.host import parallel, platforms, process, progress
from jaxstack.index.client import Index
from jaxstack.index.settings import Sources
from jaxstack.lock.accelerators import JAX_FAMILY
from jaxstack.matrix.schema import PYTHONS
from jaxstack.pins import changes
from jaxstack.pins.changes import Change
from jaxstack.pins.format import Pin
from jaxstack.search import repair as repairs
from jaxstack.search.repair import Repair, State
from jaxstack.search.trials import quietly
from jaxstack.solver import releases, resolvers
from jaxstack.solver.problem import Problem

_DESCRIBE = """
import json, sys
from importlib import metadata
found = [each for each in metadata.distributions() if each.metadata["Name"]]
print(json.dumps({
    "python": "%d.%d" % sys.version_info[:2],
    "folders": list(dict.fromkeys(str(each.locate_file("")) for each in found)),
    "packages": [[one.metadata["Name"], one.version, one.read_text("direct_url.json")] for one in found],
}))
"""


@dataclass(frozen=True)
class EnvironmentFix:
    status: str
    """`fixed`, `sound` (it passes already) or `failed`."""
    command: str = ""
    changes: Sequence[Change] = ()
    failures: Sequence[Result] = ()


def fix(cache: Cache, interpreter: str) -> EnvironmentFix:
    with cache.scratch() as scratch:
        environment = _Environment(cache, interpreter, scratch)
        start = State(Repair(), environment.versions, repairs.list_failures(environment.report(interpreter)))
        if not start.failures:
            return EnvironmentFix("sound")
        progress.say(f"it fails {', '.join(failure.name for failure in start.failures)}")
        search = repairs.Search(environment.index, environment.attempt, environment.era(), moves_jax=True)
        if (found := search.run(start)).failures:
            return EnvironmentFix("failed", failures=start.failures)
    moved = changes.compare(start.versions, found.versions)

    def pip(verb: str, *arguments: str) -> str:
        if "pip" in environment.versions:
            sure = ["-y"] if verb == "uninstall" else []
            return shlex.join([interpreter, "-m", "pip", verb, *sure, *arguments])
        return shlex.join(["uv", "pip", verb, "--python", interpreter, *arguments])

    commands = [pip("uninstall", *found.repair.removed)] if found.repair.removed else []
    if pins := [f"{each.name}=={each.after}" for each in moved if each.name in found.versions]:
        commands.append(pip("install", "--no-deps", *pins))
    return EnvironmentFix("fixed", " && ".join(commands), moved)


class _Environment:
    def __init__(self, cache: Cache, interpreter: str, scratch: Path) -> None:
        self.cache, self.interpreter, self.scratch = cache, interpreter, scratch
        self.index = Index(Sources())
        facts = json.loads(process.run([interpreter, "-B", "-c", _DESCRIBE], cwd=scratch))
        self.python, self.folders = facts["python"], facts["folders"]
        if self.python not in PYTHONS:
            raise InputError(
                f"{interpreter} is Python {self.python}, and `fix` needs one of {', '.join(PYTHONS)}."
            )
        self.versions: dict[str, str] = {
            canonicalize_name(name): each for name, each, _ in reversed(facts["packages"])
        }
        self._direct = {canonicalize_name(name) for name, _, is_direct in facts["packages"] if is_direct}
        (scratch / "jax-doctor").write_bytes(bundle())

    @cached_property
    def _days(self) -> dict[str, date]:
        """When each package that came from an index was released."""

        def day(name: str) -> date | None:
            try:
                return releases.list_days(self.index, name).get(Version(self.versions[name]))
            except (JaxstackError, ValueError):
                return None

        names = [name for name in self.versions if name not in self._direct]
        with parallel.Pool(parallel.CONNECTIONS) as pool:
            return {name: each for name, each in zip(names, pool.each(day, names), strict=True) if each}

    def era(self) -> date:
        """The day of the environment. Its newer packages show that best, but the newest may be the fault."""
        days = sorted(each for name, each in self._days.items() if name not in JAX_FAMILY)
        return days[len(days) * 3 // 4] if days else releases.today()

    def report(self, python: str | Path, only: Sequence[str] = ()) -> Report:
        command = [python, self.scratch / "jax-doctor", "--json", *(f"--only={name}" for name in only)]
        env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
        outcome = process.capture(command, cwd=self.scratch, env=env)
        try:
            return Report.from_dict(json.loads(outcome.stdout))
        except (ValueError, KeyError):
            raise JaxstackError(f"jax-doctor gave no report:\n{process.tail(outcome.stderr, 8)}") from None

    def attempt(self, repair: Repair, earlier: State) -> State | None:
        if repair.apt:
            return None  # Testing it would change the host.
        try:
            with quietly():
                problem, keep = self._pose(repair)
                pins = resolvers.solve(self.cache, self.index, problem, keep)
                moved = [pin for pin in pins.values() if self.versions.get(pin.name) != pin.version]
                python = self._copy_with(problem, moved, repair.removed)
        except JaxstackError:
            return None
        # The checks that failed are quick to run, and usually fail again.
        names = [failure.name for failure in earlier.failures]
        failures = repairs.list_failures(self.report(python, names), earlier.failures)
        if len(failures) < len(names):
            failures = repairs.list_failures(self.report(python), earlier.failures)
        kept = {name: version for name, version in self.versions.items() if name not in repair.removed}
        return State(repair, kept | {pin.name: pin.version for pin in moved}, failures)

    def _pose(self, repair: Repair) -> tuple[Problem, list[Pin]]:
        """The repair's problem, and the pins to keep wherever they fit. What no index has stays as it is."""
        wanted = [name for name in self._days if name not in repair.removed]
        exact = {"jax": self.versions["jax"], **repair.pins} if "jax" in wanted else repair.pins
        # A new date frees the libraries, and a new jax frees its plugins.
        free = set(wanted) - JAX_FAMILY if repair.as_of else set()
        free |= JAX_FAMILY if "jax" in repair.pins else set()
        kept = [Pin(name, self.versions[name]) for name in wanted if name not in free]
        as_of, dates = self._choose_dates(repair, {*wanted} - free | {*exact})
        plugins = _tie_to_jax(wanted, exact["jax"]) if "jax" in repair.pins else []
        problem = Problem(
            *(self.scratch, self.python, platforms.native(), as_of),
            requirements=(*map("==".join, exact.items()), *repair.added, *wanted, *plugins),
            exclude=tuple(name for name in self.versions if name not in wanted),
            dates=dates,
        )
        return problem, kept

    def _choose_dates(self, repair: Repair, held: set[str]) -> tuple[str, dict[str, str]]:
        """What a repair forces to move goes to a release of its own days, and not to today's."""
        pinned = {name: releases.find_day(self.index, Pin(name, each)) for name, each in repair.pins.items()}
        as_of = repair.as_of or max([self.era().isoformat(), *pinned.values()])
        days = {name: day.isoformat() for name, day in self._days.items()} | pinned
        return as_of, {name: day for name, day in days.items() if day > as_of and name in held}

    def _copy_with(self, problem: Problem, pins: Sequence[Pin], removed: Sequence[str]) -> Path:
        """Files are linked where they can be, as an installer replaces a file and never edits it."""
        venv = self.scratch / "venv"
        shutil.rmtree(venv, ignore_errors=True)
        uv = find_uv_bin()
        process.run([uv, "venv", "--no-config", "--no-project", f"--python={self.interpreter}", venv])
        for folder in reversed(self.folders):
            site = venv / f"lib/python{self.python}/site-packages"
            shutil.copytree(folder, site, symlinks=True, dirs_exist_ok=True, copy_function=_link)
        if removed:
            process.run([uv, "pip", "uninstall", "--no-config", f"--python={venv}", *removed])
        if pins:
            resolvers.install(self.cache, self.index, problem, pins, f"--python={venv}/bin/python")
        return venv / "bin/python"


def _tie_to_jax(names: Sequence[str], jax: str) -> list[str]:
    """Before 0.4.30, jax did not require the jaxlib that it needs."""
    tied = [name for name in names if name in JAX_FAMILY and name.startswith(("jax-cuda", "jaxlib"))]
    return [f"{name}{'<=' if name == 'jaxlib' else '=='}{jax}" for name in tied]


def _link(source: str, target: str) -> None:
    Path(target).unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
