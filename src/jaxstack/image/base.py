"""The base: an operating system, the stack's Debian packages and a Python. Both engines start from it."""

import posixpath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from jaxstack.cache import key_of
from jaxstack.errors import InputError
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store
from jaxstack.spec import ImageSpec

DPKG_STATUS = "var/lib/dpkg/status"
CONDA_PACKAGES = "opt/python/conda-packages.json"
DEBIAN_LAYERS = 2
"""A base that needs no registry is Debian and CPython."""
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class Base:
    image: Image
    python: str | None
    """The interpreter's path in the image."""
    system: Mapping[str, str]
    """The text of DPKG_STATUS and CONDA_PACKAGES, where the image has them."""


@dataclass
class Bases:
    """Makes each base once and keeps it, as Debian's packages would differ on another day."""

    store: Store
    refresh: bool = False
    _refreshed: set[str] = field(default_factory=set)

    def key(self, spec: ImageSpec) -> str:
        return key_of(spec.base.debian, spec.base.image, str(spec.platform), spec.apt, spec.python)

    def cached(self, spec: ImageSpec) -> Base | None:
        return self._recall(self.key(spec))

    def get(self, spec: ImageSpec) -> Base:
        return self._kept(self.key(spec), lambda: self._with_python(self._system(spec), spec))

    def with_packages(self, base: Base, packages: Sequence[str], python: str) -> Base:
        """The base with one more layer, or itself if it has those Debian packages."""
        if not (missing := _missing(base, packages)):
            return base

        def make() -> Base:
            from jaxstack.image import debian

            return self._examine(
                base.image.with_layers([debian.install(self.store, base.image, missing)]), python
            )

        return self._kept(key_of(base.image.digest, missing), make)

    def _system(self, spec: ImageSpec) -> Base:
        def bootstrap() -> Base:
            from jaxstack.image import debian

            layer = debian.bootstrap(self.store, spec.base.debian or "", spec.platform, spec.apt)
            image = Image.empty(spec.platform.arch).with_layers([layer])
            return self._examine(image.with_settings({"PATH": SYSTEM_PATH}, Cmd=["bash"]), "")

        def pull() -> Base:
            from jaxstack import progress
            from jaxstack.oci.registry import Crane

            with progress.step(f"pulling {spec.base.image}"):
                image = Crane(self.store.cache).pull(spec.base.image or "", str(spec.platform))
            base = self._examine(image, spec.python)
            if DPKG_STATUS not in base.system:
                raise InputError(f"{spec.base.image} cannot be a base: it is not Debian or Ubuntu.")
            return base

        if spec.base.image:
            pulled = self._kept(key_of(spec.base.image, str(spec.platform), spec.python), pull)
            return self.with_packages(pulled, spec.apt, spec.python)
        return self._kept(key_of(spec.base.debian, str(spec.platform), spec.apt), bootstrap)

    def _with_python(self, base: Base, spec: ImageSpec) -> Base:
        from jaxstack.image import cpython

        if base.python and spec.base.image:
            return base
        image = base.image.with_layers([cpython.layer(self.store, spec.python, spec.platform)])
        path = f"{cpython.PREFIX}/bin:{image.env.get('PATH', SYSTEM_PATH)}"
        return self._examine(image.with_settings({"PATH": path}), spec.python)

    def _examine(self, image: Image, python: str) -> Base:
        from jaxstack.oci import scan

        folders = image.env.get("PATH", SYSTEM_PATH).split(":")
        candidates = [posixpath.join(folder, f"python{python}").lstrip("/") for folder in folders if python]
        found = scan.read(self.store, image.layers, [DPKG_STATUS, CONDA_PACKAGES, "opt/venv", *candidates])
        if "opt/venv" in found:
            raise InputError("the base image has an /opt/venv already. Use a workload to build on a stack.")
        # Debian's own interpreter is split over many packages, and cannot make a venv by itself.
        pythons = [f"/{path}" for path in candidates if path in found and not path.startswith("usr/bin/")]
        system = {path: found[path].decode() for path in (DPKG_STATUS, CONDA_PACKAGES) if path in found}
        return Base(image, next(iter(pythons), None), system)

    def _recall(self, key: str) -> Base | None:
        if record := self.store.cache.recall("bases", key):
            image = Image.from_record(record["image"])
            if self.store.has(image.layers):
                return Base(image, record["python"], record["system"])
        return None

    def _kept(self, key: str, make: Callable[[], Base]) -> Base:
        def usable() -> Base | None:
            return None if self.refresh and key not in self._refreshed else self._recall(key)

        if base := usable():
            return base
        with self.store.cache.making(key):
            if not (base := usable()):
                base = make()
                record = {"image": base.image.to_record(), "python": base.python, "system": base.system}
                self.store.cache.remember("bases", key, record)
                self._refreshed.add(key)
        return base


def _missing(base: Base, packages: Sequence[str]) -> list[str]:
    from jaxstack.image.metadata import debian_packages

    installed = debian_packages(base.system)
    have = {*installed, *(f"{name}={version}" for name, version in installed.items())}
    return sorted(set(packages) - have)
