"""A local package's source."""

from dataclasses import dataclass

from jaxstack.cache import key_of
from jaxstack.source.files import File


@dataclass(frozen=True)
class Package:
    files: tuple[File, ...]
    path: str
    """The project's folder, or its archive, among the files."""

    @property
    def digest(self) -> str:
        return key_of(self.path, [file.identity for file in self.files])
