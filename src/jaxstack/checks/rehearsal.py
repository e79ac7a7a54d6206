"""Rehearsing a job: running it unmodified on simulated devices until its step has run a few times."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from jaxstack.errors import InputError
from jaxstack.host import shipped
from jaxstack.matrix import values
from jaxstack.runtime.job import Job

_ENDING_SECONDS = 90
"""For the supervisor to end the job and explain its error."""


@dataclass(frozen=True)
class Rehearsal:
    command: Sequence[str]
    devices: int = 8
    """In all processes together."""
    processes: int = 1
    steps: int = 3
    seconds: int = 600
    memory: int | None = None
    """In bytes. By default, half of what the host has free."""

    def __post_init__(self) -> None:
        try:
            values.check_devices(self.devices, self.processes)
        except ValueError as error:
            raise InputError(str(error)) from None

    def make_job(self, python: str) -> Job:
        """For an image of that Python version. Its stdout is what `rehearsed.judge` reads."""
        scripts, site = shipped.TEMPLATES / "jobs", f"/opt/venv/lib/python{python}/site-packages"
        files = {
            "/check/rehearse.py": (scripts / "rehearse.py").read_bytes(),
            f"{site}/_jaxstack_watch.py": (scripts / "watch_jax.py").read_bytes(),
            f"{site}/_jaxstack_watch.pth": b"import _jaxstack_watch\n",
        }
        # The shell looks the program up, and says so if it is missing.
        command = ["/bin/sh", "-c", 'exec "$@"', "sh", *self.command]
        settings = asdict(self) | {"command": command, "memory": self.memory or _measure_free_memory() // 2}
        supervisor = ["/opt/venv/bin/python", "-IS", "/check/rehearse.py", json.dumps(settings)]
        return Job(supervisor, timeout=self.seconds + _ENDING_SECONDS, files=files)


def _measure_free_memory() -> int:
    """Within the limits of this process's control group, as under Slurm or in a container."""
    free = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError):
        free += [
            int(size) << 10 for size in re.findall(r"MemAvailable: +(\d+)", Path("/proc/meminfo").read_text())
        ]
        for group in re.findall(r"^0::/(.*)", Path("/proc/self/cgroup").read_text(), re.MULTILINE):
            limits = (Path("/sys/fs/cgroup", each, "memory.max") for each in (group, *Path(group).parents))
            free += [
                int(text) for path in limits if path.exists() and (text := path.read_text().strip()) != "max"
            ]
    return min(free)
