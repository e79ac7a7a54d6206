"""What may be published: the image of today's inputs, with a passing report on that very image."""

from dataclasses import dataclass, replace

from jax_doctor.results import Report
from jaxstack import progress
from jaxstack.errors import JaxstackError
from jaxstack.matrix import Stack
from jaxstack.project import Build, Project, unproven


@dataclass(frozen=True)
class Release:
    build: Build
    report: Report


def admit(project: Project, stack: Stack) -> Release:
    build = project.recorded(stack)
    if build and not project.store.has(build.image.layers):
        _passing_report(project, build)
        build = _mended(project, build)
    elif not build or not project.built(stack, build.spec):
        raise JaxstackError(
            f"{stack.name} is not published: it has no image built from today's inputs. "
            f"Run `jaxstack build {stack.name}`."
        )
    return Release(build, _passing_report(project, build))


def _mended(project: Project, build: Build) -> Build:
    """Make the lost layers again. Should the digest come out different, no report covers it."""
    progress.say(f"{build.stack.name}: a layer of the checked image is damaged or gone from the cache")
    return replace(project.build(build.stack, build.engine, locked=True), refreshed=build.refreshed)


def _passing_report(project: Project, build: Build) -> Report:
    name = build.stack.name
    if not (report := project.report(build)):
        reason = "this image has not been checked"
    elif failed := [check.name for check in report.checks if check.status == "fail"]:
        reason = f"it failed {', '.join(failed)}"
    elif missing := unproven(build.stack, report):
        reason = f"it has not passed {', '.join(missing)}, which it requires"
    else:
        return report
    raise JaxstackError(f"{name} is not published: {reason}. Run `jaxstack test {name}`.")
