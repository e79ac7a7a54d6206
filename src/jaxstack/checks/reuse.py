"""jax-doctor's results, kept for every image in which it would see the same."""

from dataclasses import dataclass

from jax_doctor.results import Report, Result
from jaxstack.cache import Cache, Table
from jaxstack.checks import sight, waivers
from jaxstack.engines.build import Build
from jaxstack.matrix import Stack
from jaxstack.oci.store import Store


@dataclass(frozen=True)
class Examination:
    results: tuple[Result, ...]
    image: str
    """The digest of the image in which the doctor ran."""

    @property
    def note(self) -> Result:
        names = ", ".join(dict.fromkeys(result.name for result in self.results))
        summary = f"reused from {self.image}, as nothing that they can see has changed: {names}"
        return Result("reused", "pass", summary)


_EXAMINATIONS = Table("examinations", Examination, shared=True)
_WATCHED = Table("watched", list[str], shared=True)


def find(cache: Cache, build: Build) -> Examination | None:
    """Results that let this build be published. A failure is not reused, as the host may have caused it."""
    image, copied = build.image, build.spec.copied
    watched = cache.find(_WATCHED, sight.key(image, copied, ())) if sight.can_hide_files(image) else None
    found = cache.find(_EXAMINATIONS, sight.key(image, copied, watched))
    return found if found and _passes(build.stack, found) else None


def keep(store: Store, build: Build, results: tuple[Result, ...], runtime: str | None) -> None:
    """A failure is kept too, so that it replaces an earlier pass."""
    cache, image, copied = store.cache, build.image, build.spec.copied
    examination, watched = Examination(results, image.digest), None
    if sight.can_hide_files(image):
        watched = cache.get(_WATCHED, system := sight.key(image, copied, ()))
        if watched is None and _passes(build.stack, examination):
            watched = sight.watched(store, image, copied, runtime)
            if watched is not None:
                cache.put(_WATCHED, system, watched)
    cache.put(_EXAMINATIONS, sight.key(image, copied, watched), examination)


def _passes(stack: Stack, examination: Examination) -> bool:
    report = waivers.applied(stack, Report(examination.results))
    passed = {result.name for result in report.checks if result.status == "pass"}
    return report.ok and passed.issuperset(stack.device.required_checks)
