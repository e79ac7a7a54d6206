"""The command line. Exit status: 0 nothing failed, 1 something failed, 2 wrong usage or input."""

from __future__ import annotations

import argparse
import contextlib
import functools
import json
import math
import os
import shutil
import signal
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from jax_doctor import places
from jax_doctor.accelerators import DEVICES
from jax_doctor.checks import CHECKS, examine
from jax_doctor.checks.versions import read_lock
from jax_doctor.exam import Exam
from jax_doctor.explain import explain
from jax_doctor.inventory import take_inventory
from jax_doctor.memory import measure
from jax_doctor.options import Options, UsageError
from jax_doctor.plugins.tpu import read_known_chips
from jax_doctor.targets import TARGETS


def _make_parser() -> argparse.ArgumentParser:
    # These may stand before or after a command. With defaults, the command's parser would overwrite them.
    common = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS)
    common.add_argument("--json", action="store_true", help="print JSON instead of a table")
    device = "what the environment is for (default: $JAXSTACK_DEVICE, else inferred)"
    common.add_argument("--device", choices=DEVICES, help=device)
    timeout = f"the limit for each probe (default: {Options.timeout:g})"
    common.add_argument("--timeout", type=float, metavar="SECONDS", help=timeout)
    checks = [check.name for check in CHECKS]
    parser = argparse.ArgumentParser(
        prog="jax-doctor",
        parents=[common],
        description="Checks this interpreter's JAX environment. It needs no accelerator.",
        epilog=f"checks: {', '.join(checks)}",
    )
    parser.add_argument("--quick", action="store_true", help="only the checks that take a moment")
    parser.add_argument(
        "--require-device", action="store_true", help="fail unless jax can use the accelerator"
    )
    add_list = functools.partial(parser.add_argument, action="append", default=[])
    add_list("--scan", type=Path, metavar="DIR", help="look for removed jax APIs in this code")
    parser.add_argument(
        "--lock", type=Path, metavar="FILE", help="compare with this lock (default: the image's)"
    )
    add_list("--only", choices=checks, metavar="NAME", help="run only this check; may be repeated")
    add_list("--skip", choices=checks, metavar="NAME", help="leave this check out; may be repeated")
    watch = "in the JSON, mark the checks that this top-level module's code cannot affect; may be repeated"
    add_list("--watch", metavar="MODULE", help=watch)
    commands = parser.add_subparsers(dest="command", metavar="[COMMAND]")
    log = commands.add_parser("explain", parents=[common], help="explain the errors in a failed job's log")
    log.add_argument("file", nargs="?", default="-", metavar="FILE", help="the log (default: stdin)")
    memory = commands.add_parser(
        "memory", parents=[common], help="compile a step and report its memory per device"
    )
    memory.add_argument("--target", required=True, choices=TARGETS)
    step = "FUNCTION(devices) returns a jitted function and its arguments"
    memory.add_argument("--step", metavar="FILE:FUNCTION", help=step)
    commands.add_parser("versions", parents=[common], help="the versions of jax, its plugins and their APIs")
    commands.add_parser("chips", parents=[common], help="the TPU generations that this jax knows")
    return parser


def _read_options(arguments: argparse.Namespace) -> Options:
    device = getattr(arguments, "device", os.environ.get("JAXSTACK_DEVICE") or None)
    if device not in (None, *DEVICES):
        raise UsageError(f"JAXSTACK_DEVICE is {device!r}; use one of {', '.join(DEVICES)}")
    timeout = getattr(arguments, "timeout", Options.timeout)
    if not (math.isfinite(timeout) and timeout > 0):
        raise UsageError("--timeout takes a positive number of seconds")
    for path in arguments.scan:
        if not path.exists():
            raise UsageError(f"--scan: {path} does not exist")
    lock = arguments.lock or (places.IMAGE_FILES / "requirements.txt" if places.in_image() else None)
    locked = read_lock(lock.read_text(encoding="utf-8", errors="replace")) if lock else None
    if lock and not locked:
        raise UsageError(f"{lock} pins no package; a lock has lines such as jax==0.7.0")
    return Options(
        device,
        arguments.quick,
        arguments.require_device,
        tuple(arguments.scan),
        locked,
        timeout,
        tuple(arguments.only),
        tuple(arguments.skip),
        tuple(arguments.watch),
    )


def _run_command(exam: Exam, arguments: argparse.Namespace) -> tuple[dict[str, Any], str, bool]:
    """Returns the answer for --json, the answer as text, and whether nothing failed."""
    if arguments.command == "versions":
        inventory = take_inventory(exam)
        return asdict(inventory), inventory.table(), True
    if arguments.command == "chips":
        chips = read_known_chips(exam)
        return {"tpu": chips}, f"tpu  {', '.join(chips)}", True
    if arguments.command == "memory":
        memory = measure(exam, TARGETS[arguments.target], arguments.step)
        return asdict(memory), memory.table(), memory.status != "fail"
    if arguments.command == "explain":
        source = sys.stdin.fileno() if arguments.file == "-" else arguments.file
        with open(source, encoding="utf-8", errors="replace") as log:  # noqa: PTH123 (it may be a descriptor)
            report = explain(exam, log)
    else:
        report = examine(exam)
    return report.to_dict(), report.table(shutil.get_terminal_size((120, 0)).columns), report.ok


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _make_parser().parse_args(argv)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))  # Unwinding ends the children.
    try:
        exam = Exam(_read_options(arguments), places.read_installed(), os.environ)
        with contextlib.closing(exam):
            data, text, ok = _run_command(exam, arguments)
    except (UsageError, OSError) as error:
        print(f"jax-doctor: {error}", file=sys.stderr)
        return 2
    print(json.dumps(data, indent=2) if getattr(arguments, "json", False) else text)
    return 0 if ok else 1
