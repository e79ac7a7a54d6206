"""From the source to the registry in one step, with blobs going up while the rest is made and checked."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from jax_doctor.results import Report
from jaxstack.api import building
from jaxstack.api.project import Project
from jaxstack.checks import checking
from jaxstack.engines.build import Build
from jaxstack.errors import InputError, JaxstackError
from jaxstack.host import progress
from jaxstack.matrix import Stack
from jaxstack.oci.layer import announce

if TYPE_CHECKING:
    from jaxstack.publish.revisions import Pushed
    from jaxstack.publish.xpk import Workload


@dataclass(frozen=True)
class Submission:
    build: Build
    report: Report | None
    pushed: "Pushed | None" = None


class _CheckFailedError(Exception):
    """Ends the uploads of an image that will not be pushed."""


def run(
    project: Project,
    stack: Stack,
    *,
    check: bool = True,
    push: bool = False,
    experiment: bool = False,
    engine: str | None = None,
    locked: bool = False,
    refresh_base: bool = False,
) -> Submission:
    """Build, check, and push if no check failed: as a rev, or as an experiment."""
    store, matrix, since = project.store, project.matrix, project.loaded if refresh_base else 0

    def make() -> Submission:
        build = building.lock_and_build(store, matrix, stack, engine, locked, since)
        announce(build.image.layers)
        return Submission(build, checking.check(store, build, again=False) if check else None)

    def make_and_push() -> Submission:
        from jaxstack.api import publishing

        publisher = publishing.open_publisher(store, matrix)
        with suppress(_CheckFailedError), publisher.sending_early():
            made = make()
            if made.report and not made.report.ok:
                raise _CheckFailedError
            target = publishing.as_experiment if experiment else None
            made = replace(made, pushed=publishing.push(publisher, matrix, made.build, target))
        return made

    return project.run(make_and_push if push else make)


def xpk_command(
    project: Project,
    stack: Stack,
    arguments: Sequence[str],
    *,
    preflight: bool = True,
    locked: bool = False,
    rehearse: bool = False,
) -> list[str]:
    """Publish the stack as an experiment, and return the `xpk workload create` command for it."""
    from jaxstack.api import jobs

    with project.working():
        planned = jobs.plan(project, stack, arguments, preflight=preflight)
        if rehearse:
            _rehearse(project, stack, planned, locked=locked)
        outcome = run(project, stack, push=True, experiment=True, locked=locked)
        if not outcome.pushed:
            failures = tuple(each for each in (outcome.report or Report(())).checks if each.status == "fail")
            raise JaxstackError(
                f"{stack.name} is not submitted, as it failed its checks:\n{Report(failures).table()}"
            )
        progress.say(f"{stack.name}: pushed {(image := outcome.pushed.rev)}")
    return planned.line(f"{image.repository}@{image.digest}")


def _rehearse(project: Project, stack: Stack, planned: "Workload", *, locked: bool) -> None:
    """Only a failure stops the submission, as a real job mostly needs data or memory that is not here."""
    from jaxstack.api import rehearsing

    if not planned.devices:
        raise InputError(
            "--rehearse cannot tell the number of devices of this type. Use `jaxstack rehearse`."
        )
    if "--script-dir" in planned.arguments:
        raise InputError(
            "--rehearse runs the job in the image, which lacks --script-dir. Use `copy` instead."
        )
    rehearsal = rehearsing.Rehearsal(
        ["bash", "-c", planned.command], planned.devices, seconds=stack.check_timeout
    )
    project.build(stack, locked=locked)
    result = rehearsing.rehearse(project, stack, rehearsal)
    if result.status == "fail":
        raise JaxstackError(
            f"{stack.name} is not submitted, as the job failed its rehearsal:\n{result.table()}"
        )
    progress.say(result.table())
