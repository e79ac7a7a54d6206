"""jax-doctor's results, kept for every image in which they would come out the same."""

from dataclasses import dataclass, replace
from functools import cached_property

from jax_doctor.results import Report, Result
from jaxstack.cache import Table
from jaxstack.checks import localcode, visible_files, waivers
from jaxstack.engines.build import Build
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store


@dataclass(frozen=True)
class Examination:
    results: tuple[Result, ...]
    image: str
    """The digest of the image in which the doctor ran."""

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(result.name for result in self.results))

    @property
    def note(self) -> Result:
        summary = f"reused from {self.image}, as nothing that they can see has changed: "
        return Result("reused", "pass", summary + ", ".join(self.names))


_EXAMINATIONS = Table("examinations", Examination, shared=True)
_UNAFFECTED = Table("unaffected", Examination, shared=True)
_WATCHED = Table("watched", list[str], shared=True)


@dataclass(frozen=True)
class Memory:
    """What is known of one build's results. A failure is not reused, as the host may have caused it."""

    store: Store
    build: Build

    @property
    def local_modules(self) -> list[str]:
        return self._masked[1]

    def find_whole(self) -> Examination | None:
        """Results that let this build be published."""
        found = self.store.find(_EXAMINATIONS, self._key(self.build.image, self._find_watched()))
        return found if found and self._passes(found) else None

    def find_unaffected(self) -> Examination | None:
        """The passes of an image that differs only in local code, which those checks never imported."""
        if not self.local_modules:
            return None
        found = self.store.find(_UNAFFECTED, self._key(self._masked[0], self._find_watched()))
        return found if found and found.results else None

    def keep(self, results: tuple[Result, ...], *, all_ran: bool) -> None:
        """A failure is kept too, so that it replaces an earlier pass."""
        store, image, copied = self.store, self.build.image, self.build.spec.copied
        examination, watched = Examination(results, image.digest), None
        if visible_files.can_hide_files(image):
            watched = store.get(_WATCHED, system := self._key(self._masked[0], []))
            if watched is None and self._passes(examination):
                watched = visible_files.find_watched(store, image, copied, self.build.runtime)
                if watched is not None:
                    store.put(_WATCHED, system, watched)
        store.put(_EXAMINATIONS, self._key(image, watched), examination)
        if all_ran and self.local_modules:
            passes = tuple(each for each in results if each.unaffected and each.status == "pass")
            store.put(_UNAFFECTED, self._key(self._masked[0], watched), replace(examination, results=passes))

    @cached_property
    def _masked(self) -> tuple[Image, list[str]]:
        return localcode.mask(self.store, self.build.image, self.build.spec.projects)

    def _find_watched(self) -> list[str] | None:
        if not visible_files.can_hide_files(self.build.image):
            return None
        return self.store.find(_WATCHED, self._key(self._masked[0], []))

    def _key(self, image: Image, watched: list[str] | None) -> str:
        return visible_files.key(image, self.build.spec.copied, watched)

    def _passes(self, examination: Examination) -> bool:
        report = waivers.apply(self.build.stack, Report(examination.results))
        statuses = {result.name: result.status for result in report.checks}
        return report.ok and not self.build.stack.device.list_unproven(statuses)
