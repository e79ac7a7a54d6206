"""One examination: what was asked for, what is installed, and the probes that have been run."""

from __future__ import annotations

import contextlib
import enum
import os
import re
import socket
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from jax_doctor.accelerators import QUIET_LIBTPU, choose_accelerator
from jax_doctor.children import Children, Step, StepResult
from jax_doctor.options import Options
from jax_doctor.packages import Installed

OLDEST_JAX = "0.4.28"
CPU_DEVICES = 8
IMPORT_JAX = Step("backend.import_jax")
_MAX_CHILDREN = 4
# The doctor's own JAX_ variables, and those that choose the backend and compiler.
# The others, such as a transfer guard or strict type promotion, are rules for the user's own program,
# which the probes and the libraries need not follow.
_BACKEND_VARIABLE = re.compile(
    r"JAX_\w*(?:PLATFORM|XLA_BACKEND|BACKEND_TARGET|PJRT|VISIBLE_DEVICES|CUDA|TPU|CPU|GPU"
    r"|DOCTOR|SHARDY|PMAP|COORDINATOR|CROSS_HOST)"
)


class Mode(enum.Enum):
    """Which devices and plugins a child process sees."""

    CPU = enum.auto()
    """CPU devices and no plugin, so that a broken plugin is not blamed on a library."""
    PLUGINS = enum.auto()
    """CPU devices, with the plugins loaded. GPUs are hidden, and jax's checks for one are off."""
    HOST = enum.auto()
    """What the user's own program would see."""


class Exam:
    def __init__(self, options: Options, installed: Installed, environ: Mapping[str, str]) -> None:
        self.options = options
        self.installed = installed
        self.environ = environ
        self.accelerator = choose_accelerator(options, installed, environ)
        self.device, self.plugin = self.accelerator.device, self.accelerator.plugin
        self._children = Children()
        self._slots = threading.Semaphore(min(os.cpu_count() or 1, _MAX_CHILDREN))
        self._device_lock = threading.Lock()
        self._locks: dict[object, threading.Lock] = {}
        self._outcomes: dict[object, list[StepResult]] = {}
        self._used: dict[int, list[StepResult]] = defaultdict(list)

    def close(self) -> None:
        self._children.close()

    def take_used(self) -> list[StepResult]:
        """The results that this thread has been given since it last asked."""
        return self._used.pop(threading.get_ident(), [])

    @property
    def program_settings(self) -> list[str]:
        """The JAX_ variables that are set and that probes do not get."""
        jax_variables = (name for name in self.environ if name.startswith("JAX_"))
        return sorted(name for name in jax_variables if not _BACKEND_VARIABLE.match(name))

    def run_bare_jax(self) -> StepResult:
        """Whether jax computes at all, with no plugin."""
        return self.run(Mode.CPU, IMPORT_JAX, Step("backend.compute"))[-1]

    def start_jax(self) -> list[StepResult]:
        """Imports jax, loads its plugins and computes on the CPU."""
        return self.run(Mode.PLUGINS, IMPORT_JAX, Step("backend.load_plugins"), Step("backend.compute"))

    def run(
        self,
        mode: Mode,
        *steps: Step,
        seconds: float | None = None,
        as_user: bool = False,
        at_once: bool = False,
    ) -> list[StepResult]:
        """The results up to the first failure. The same steps run once, whichever checks ask.

        With `as_user`, the child also gets the `program_settings`. With `at_once`, it skips the queue.
        """
        key = (mode, steps, as_user)
        exclusive = mode is Mode.HOST or (mode is Mode.PLUGINS and not self.accelerator.can_be_hidden)
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._outcomes:
                # Only one process at a time may hold libtpu, or a GPU in exclusive mode.
                free = contextlib.nullcontext()
                with self._device_lock if exclusive else free, free if at_once else self._slots:
                    environ = self._child_environ(mode, CPU_DEVICES, as_user)
                    self._outcomes[key] = self._children.run(steps, environ, seconds or self.options.timeout)
        self._used[threading.get_ident()] += self._outcomes[key]
        return self._outcomes[key]

    def ask_plugin(self, *steps: Step) -> list[StepResult]:
        seconds = min(self.accelerator.probe_seconds, self.options.timeout)
        return self.run(Mode.PLUGINS, *steps, seconds=seconds)

    def run_each(self, mode: Mode, steps: Sequence[Step]) -> list[StepResult]:
        """An outcome for every step: after a failure, a fresh process takes the rest."""
        outcomes: list[StepResult] = []
        while len(outcomes) < len(steps):
            outcomes += self.run(mode, *steps[len(outcomes) :])
        return outcomes

    def run_together(self, steps: Sequence[Step], devices: int) -> list[StepResult]:
        """Runs the steps at the same time, each in a process of its own with that many CPU devices."""
        environ, seconds = self._child_environ(Mode.CPU, devices, False), self.options.timeout
        with self._slots, ThreadPoolExecutor(len(steps)) as pool:
            outcomes = list(pool.map(lambda step: self._children.run([step], environ, seconds)[0], steps))
        self._used[threading.get_ident()] += outcomes
        return outcomes

    def _child_environ(self, mode: Mode, devices: int, as_user: bool) -> dict[str, str]:
        withheld = [] if as_user else [*self.program_settings, "PYTHONOPTIMIZE"]
        environ = {
            **{name: value for name, value in self.environ.items() if name not in withheld},
            "JAX_DOCTOR_WATCH": " ".join(self.options.watch),
            "JAX_ENABLE_COMPILATION_CACHE": "false",
            "JAX_TRACEBACK_FILTERING": "off",
            "PYTHONWARNINGS": "default::RuntimeWarning",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        }
        if mode is Mode.HOST:
            return environ
        # gRPC would send even loopback traffic through a proxy.
        environ = {name: value for name, value in environ.items() if not name.lower().endswith("_proxy")}
        environ.pop("JAX_PLATFORM_NAME", None)
        environ.pop("JAX_DEFAULT_DEVICE", None)
        flags = f"{environ.get('XLA_FLAGS', '')} --xla_force_host_platform_device_count={devices}"
        environ.update(JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES=str(devices), XLA_FLAGS=flags.strip())
        if mode is Mode.CPU:
            # A library may import libtpu. With TPU_LOAD_LIBRARY=0, XLA refuses to take the TPU.
            return {**environ, **QUIET_LIBTPU, "TPU_LOAD_LIBRARY": "0", "JAX_DOCTOR_HIDE_PLUGINS": "1"}
        environ.update(JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1", CUDA_VISIBLE_DEVICES="")
        return {**environ, **self.accelerator.probe_environ}


def free_loopback_address() -> str:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{listener.getsockname()[1]}"
