"""The `xpk workload create` command for a published image."""

import argparse
import os
import re
import shlex
import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn
from urllib.parse import quote

from jaxstack.errors import InputError
from jaxstack.host import progress
from jaxstack.matrix import Stack

# xpk reads --tpu-type and --device-type from one table, so the name tells the kind and the option does not.
_KINDS = {
    "tpu": r"(v\d|tpu\d)\w*-",
    "gpu": r"(l4|a100|h100|h200|b200|gb200)-",
    "cpu": r"[a-z]\d\w*-(standard|megamem|highmem|highcpu)-",
}
_PLAIN = "".join(set(string.punctuation + " ") - set("\"'\\$%"))
"""What passes unharmed. xpk pastes the command into a bash script, a YAML block and, for GPUs, a YAML string
in double quotes; Kubernetes then rewrites `$(NAME)` and `$$`."""


@dataclass(frozen=True)
class Workload:
    image_option: str
    arguments: tuple[str, ...]

    def line(self, image: str) -> list[str]:
        return ["xpk", "workload", "create", self.image_option, image, *self.arguments]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"xpk's arguments, after `--`: {message}.")


def workload(stack: Stack, arguments: Sequence[str], *, preflight: bool = True) -> Workload:
    """Check the user's arguments against the stack, and wrap their command."""
    parser = _Parser(add_help=False)
    parser.add_argument("--command", required=True)
    parser.add_argument("--workload", required=True)
    devices = parser.add_mutually_exclusive_group(required=True)
    devices.add_argument("--tpu-type")
    devices.add_argument("--device-type")
    parser.add_argument("--docker-image", "--base-docker-image", dest="image")
    parser.add_argument("--script-dir")
    parser.add_argument("--use-pathways", action="store_true")
    known, others = parser.parse_known_args(arguments)
    if known.image is not None:
        raise InputError("jaxstack names the image. Leave out --docker-image and --base-docker-image.")
    _refuse_misfit(stack, known.tpu_type or known.device_type or "")

    # Under Pathways the user's container has no accelerator of its own.
    doctor = "jax-doctor --quick" + ("" if known.use_pathways else " --require-device")
    given = {
        "--workload": known.workload,
        "--tpu-type": known.tpu_type,
        "--device-type": known.device_type,
        "--script-dir": known.script_dir,
        "--command": job(known.workload, [doctor, known.command] if preflight else [known.command]),
    }
    others += ["--use-pathways"] if known.use_pathways else []
    own = [part for option, value in given.items() if value for part in (option, value)]
    return Workload("--base-docker-image" if known.script_dir else "--docker-image", (*others, *own))


def job(name: str, scripts: Sequence[str]) -> str:
    """`exec` makes the image's jax-job the one process that xpk's wrapper signals."""
    encoded = [quote(os.fsencode(script), safe=_PLAIN) for script in scripts]
    options = [] if encoded == list(scripts) else ["--encoded"]
    return f"JOBSET_NAME={shlex.quote(name)} exec {shlex.join(['jax-job', *options, *encoded])}"


def kind_of(device_type: str) -> str | None:
    return next((kind for kind, pattern in _KINDS.items() if re.match(pattern, device_type)), None)


def arch_of(device_type: str) -> str:
    return "arm64" if device_type.startswith("gb200-") else "amd64"


def _refuse_misfit(stack: Stack, device_type: str) -> None:
    if not (kind := kind_of(device_type)):
        progress.say(f"warning: jaxstack does not know the device type `{device_type}`, and cannot match it.")
    elif kind != stack.device.kind:
        raise InputError(
            f"{stack.name} is a {stack.device.name} image, and {device_type} is a {kind.upper()} type. "
            f"Name a {'cuda' if kind == 'gpu' else kind} stack, or a {stack.device.kind.upper()} type."
        )
    elif (arch := arch_of(device_type)) != stack.platform.arch:
        raise InputError(
            f"{stack.name} is built for {stack.platform}, and {device_type} nodes are {arch}. "
            f"Set `platform: linux/{arch}` in the matrix."
        )
