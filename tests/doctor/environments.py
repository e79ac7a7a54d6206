"""Real virtual environments for jax-doctor to examine, and the means to damage them."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from textwrap import dedent

from jax_doctor.results import Report, Result
from support.commands import uv
from support.wheels import record_hash

# Loopback only, and none of the host's accelerators or CUDA toolkit.
_SANDBOX = ["bwrap", "--dev-bind", "/", "/", "--dev", "/dev", "--tmpfs", "/sys", "--tmpfs", "/dev/shm"]
_SANDBOX += ["--unshare-net", "--unshare-uts", "--die-with-parent"]
_SANDBOX += [word for path in Path("/usr/local").glob("cuda*") for word in ("--tmpfs", str(path.resolve()))]


@dataclass(frozen=True)
class Environment:
    """A venv, with folders laid over it through PYTHONPATH so that one venv serves many tests."""

    python: Path
    doctor: Path
    layers: tuple[Path, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    sandbox: tuple[str, ...] = ()
    hostname: str = "localhost"

    def layered(self, *folders: Path) -> Environment:
        return replace(self, layers=(*folders, *self.layers))

    def setting(self, **variables: str | Path) -> Environment:
        return replace(self, variables={**self.variables, **{k: str(v) for k, v in variables.items()}})

    def within(self, *bwrap_arguments: str | Path) -> Environment:
        return replace(self, sandbox=(*self.sandbox, *map(str, bwrap_arguments)))

    def run(self, *arguments: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
        environ = {"PATH": "/usr/bin:/bin", "PYTHONPATH": os.pathsep.join(map(str, self.layers))}
        return subprocess.run(
            [*_SANDBOX, "--hostname", self.hostname, *self.sandbox, self.python, self.doctor, *arguments],
            env={**environ, **self.variables},
            input=stdin,
            capture_output=True,
            text=True,
        )

    def report(self, *arguments: str | Path, stdin: str = "") -> dict[str, Result]:
        """The results by name, from a run whose output and exit status agree."""
        done = self.run(*arguments, "--json", stdin=stdin)
        assert not done.stderr
        data = json.loads(done.stdout)
        report = Report.from_dict(data)
        assert report.to_dict() == data
        assert done.returncode == (0 if report.ok else 1)
        results = {result.name: result for result in report.checks}
        assert len(results) == len(report.checks)
        assert not [result for result in report.checks if "the check itself crashed" in result.summary]
        return results

    def checks(self, *names: str, flags: Sequence[str | Path] = ()) -> list[Result]:
        results = self.report(*(word for name in names for word in ("--only", name)), *flags)
        return [results[name] for name in names]

    def check(self, name: str, *flags: str | Path) -> Result:
        return self.checks(name, flags=flags)[0]


def create(folder: Path, doctor: Path, *install: str, python: str = sys.executable) -> Environment:
    uv("venv", "--python", python, folder)
    if install:
        uv("pip", "install", "--python", folder, *install)
    return Environment(folder / "bin/python", doctor)


def wheels(folder: Path, *pins: str) -> Path:
    """A layer of real wheels, without their requirements."""
    uv("pip", "install", "--python", sys.executable, "--target", folder, "--no-deps", *pins)
    return folder


def package(
    folder: Path, pin: str, files: Mapping[str, str | bytes] | None = None, requires: Sequence[str] = ()
) -> Path:
    """Installs a made-up package into a layer, as an installer would."""
    name, version = pin.split("==")
    info = folder / f"{name.replace('-', '_')}-{version}.dist-info"
    info.mkdir(parents=True)
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    (info / "METADATA").write_text("\n".join(fields + [f"Requires-Dist: {need}" for need in requires]) + "\n")
    record = []
    for path, content in (files or {}).items():
        data = dedent(content).encode() if isinstance(content, str) else content
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
        record.append(f"{path},sha256={record_hash(data)},{len(data)}\n")
    (info / "RECORD").write_text("".join(record))
    return folder


def sabotage(folder: Path, code: str) -> Path:
    """A layer that runs `code` at the start of each of jax-doctor's children."""
    folder.mkdir(exist_ok=True)
    (folder / "sabotage.py").write_text(dedent(code))
    (folder / "sitecustomize.py").write_text("import sys\nif '-c' in sys.orig_argv: import sabotage\n")
    return folder


def shared_library(path: Path, source: str, *flags: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(
        ["gcc", "-shared", "-fPIC", "-o", path, *flags, "-xc", "-"], input=source, text=True, check=True
    )
    return path


def statuses(results: Mapping[str, Result], status: str) -> set[str]:
    return {name for name, result in results.items() if result.status == status}
