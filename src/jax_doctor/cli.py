"""The command line. Exit status: 0 nothing failed, 1 something failed, 2 wrong usage or input."""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import os
import shutil
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from jax_doctor import places
from jax_doctor.accelerators import DEVICES, choose
from jax_doctor.accelerators.tpu import known_chips
from jax_doctor.checks import CHECKS, examine
from jax_doctor.checks.versions import read_lock
from jax_doctor.exam import Exam, Options, UsageError
from jax_doctor.explain import explain
from jax_doctor.inventory import Chips, Inventory, take_inventory
from jax_doctor.memory import Memory, measure
from jax_doctor.results import Report
from jax_doctor.targets import TARGETS


def _parser() -> argparse.ArgumentParser:
    # These may stand before or after a command. With defaults, the command's parser would overwrite them.
    common = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS)
    common.add_argument("--json", action="store_true", help="print JSON instead of a table")
    common.add_argument(
        "--device",
        choices=DEVICES,
        help="what the environment is for (default: $JAXSTACK_DEVICE, else inferred)",
    )
    common.add_argument(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help=f"the limit for each probe (default: {Options.timeout:g})",
    )
    parser = argparse.ArgumentParser(
        prog="jax-doctor",
        parents=[common],
        description="Checks this interpreter's JAX environment. It needs no accelerator.",
        epilog=f"checks: {', '.join(check.name for check in CHECKS)}",
    )
    parser.add_argument("--quick", action="store_true", help="only the checks that take a moment")
    parser.add_argument(
        "--require-device", action="store_true", help="fail unless jax can use the accelerator"
    )
    parser.add_argument(
        "--scan",
        action="append",
        default=[],
        type=Path,
        metavar="DIR",
        help="look for removed jax APIs in this code",
    )
    parser.add_argument(
        "--lock", type=Path, metavar="FILE", help="compare with this lock (default: the image's)"
    )
    for option, does in {"--only": "run only this check", "--skip": "leave this check out"}.items():
        parser.add_argument(
            option,
            action="append",
            default=[],
            choices=[check.name for check in CHECKS],
            metavar="NAME",
            help=f"{does}; may be repeated",
        )
    parser.add_argument(
        "--watch",
        action="append",
        default=[],
        metavar="MODULE",
        help="in the JSON, mark the checks that this top-level module's code cannot affect; may be repeated",
    )
    commands = parser.add_subparsers(dest="command", metavar="[COMMAND]")
    log = commands.add_parser("explain", parents=[common], help="explain the errors in a failed job's log")
    log.add_argument("file", nargs="?", default="-", metavar="FILE", help="the log (default: stdin)")
    memory = commands.add_parser(
        "memory", parents=[common], help="compile a step and report its memory per device"
    )
    memory.add_argument("--target", required=True, choices=TARGETS)
    memory.add_argument(
        "--step",
        metavar="FILE:FUNCTION",
        help="FUNCTION(devices) returns a jitted function and its arguments",
    )
    commands.add_parser("versions", parents=[common], help="the versions of jax, its plugins and their APIs")
    commands.add_parser("chips", parents=[common], help="the TPU generations that this jax knows")
    return parser


def _options(arguments: argparse.Namespace) -> Options:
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


def _answer(exam: Exam, arguments: argparse.Namespace) -> tuple[Report | Memory | Inventory | Chips, bool]:
    if arguments.command == "versions":
        return take_inventory(exam), True
    if arguments.command == "chips":
        return Chips(known_chips(exam)), True
    if arguments.command == "memory":
        memory = measure(exam, TARGETS[arguments.target], arguments.step)
        return memory, memory.status != "fail"
    if arguments.command == "explain":
        source = sys.stdin.fileno() if arguments.file == "-" else arguments.file
        with open(source, encoding="utf-8", errors="replace") as log:  # noqa: PTH123 (it may be a descriptor)
            report = explain(exam, log)
    else:
        report = examine(exam)
    return report, report.ok


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))  # Unwinding ends the children.
    try:
        exam = Exam(_options(arguments), places.here(), os.environ, choose)
        with contextlib.closing(exam):
            answer, ok = _answer(exam, arguments)
    except (UsageError, OSError) as error:
        print(f"jax-doctor: {error}", file=sys.stderr)
        return 2
    if getattr(arguments, "json", False):
        print(json.dumps(answer.to_dict(), indent=2))
    elif isinstance(answer, Report):
        print(answer.table(shutil.get_terminal_size((120, 0)).columns))
    else:
        print(answer.table())
    return 0 if ok else 1
