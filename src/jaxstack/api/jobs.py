"""Starting a published image on a cluster."""

import json
import sys
import zipfile
from collections.abc import Sequence
from contextlib import suppress

from jaxstack import runtime
from jaxstack.api import registries
from jaxstack.api.project import Project
from jaxstack.cache import Table, key_of
from jaxstack.errors import JaxstackError
from jaxstack.host import process, progress
from jaxstack.matrix import Stack
from jaxstack.pins.format import Pin
from jaxstack.publish import xpk
from jaxstack.wheels.supply import Supply

_CHIPS = Table("chips", list[str])


def plan(project: Project, stack: Stack, arguments: Sequence[str], *, preflight: bool = True) -> xpk.Workload:
    """Check xpk's arguments against the stack. The result's `line(image)` is the command."""
    with project.working():
        contents = xpk.Contents(
            lambda: _has_pathwaysutils(project, stack),
            lambda: _has_gcloud(project, stack),
            lambda: _read_chips(project, stack),
        )
        return xpk.make_workload(stack, arguments, contents, preflight=preflight)


def _has_pathwaysutils(project: Project, stack: Stack) -> bool:
    from jaxstack.lock import update  # It imports pip, which most submissions do not need.

    is_named = any("pathwaysutils" in line for line in (*stack.packages, *stack.run))
    return is_named or "pathwaysutils" in update.load_current(project.store, stack).pins


def _has_gcloud(project: Project, stack: Stack) -> bool:
    """A base image, a template or a step may bring it too. Then only the image can say."""
    if any(
        name.startswith(("google-cloud-sdk", "google-cloud-cli"))
        for name in (*stack.tools, *stack.apt, *stack.workload_apt)
    ):
        return True
    if not (stack.base.image or stack.template or stack.run):
        return False
    build, job = project.build(stack), runtime.Job(["sh", "-c", "command -v gcloud"])
    return project.using(build, lambda: runtime.run(project.store, build.image, job)).status == 0


def _read_chips(project: Project, stack: Stack) -> list[str]:
    """Have jax-doctor read the table in jax's wheel, which spares building or fetching the image."""
    supply = Supply(project.store, project.spec(stack))

    def read(jax: Pin) -> list[str]:
        if not (artifact := supply.choose(jax)):
            raise JaxstackError("jax is built from source.")
        with project.store.scratch() as scratch:
            with zipfile.ZipFile(supply.downloads.fetch(jax, artifact)) as wheel:
                wheel.extract("jax/_src/hardware_utils.py", scratch)
            (scratch / "jax/__init__.py").touch()
            env = process.environment_without("JAXSTACK_DEVICE") | {"PYTHONPATH": str(scratch)}
            doctor = [sys.executable, "-m", "jax_doctor", "chips", "--json"]
            return list(json.loads(process.run(doctor, env=env, cwd=scratch))["tpu"])

    with suppress(JaxstackError, KeyError, zipfile.BadZipFile):
        # A TPU stack may have no lock on this machine. Its cpu twin has the same jax.
        if (locks := project.locks(stack)).state != "current":
            from jaxstack.lock import update

            locks = update.load_current(project.store, stack.lineage[0])
        jax = locks.pins["jax"]
        return project.store.get_or_make(_CHIPS, key_of(str(jax)), lambda: read(jax), bool)
    progress.say(f"warning: could not read which TPUs jax {stack.jax} knows. The preflight will check.")
    return []


def xpk_command(
    project: Project,
    stack: Stack,
    arguments: Sequence[str],
    *,
    rev: int | None = None,
    preflight: bool = True,
) -> list[str]:
    """The `xpk workload create` command for the stack's published image, pinned by digest."""
    with project.working():
        planned = plan(project, stack, arguments, preflight=preflight)
        image = registries.find_rev(project, stack, rev)
        progress.say(f"{stack.name}: using {image.tag}")
    return planned.line(f"{image.repository}@{image.digest}")
