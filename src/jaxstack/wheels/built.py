"""Which wheels a spec's sources give. This is asked on every build, so the answer is kept whole."""

from dataclasses import dataclass, replace

from jaxstack.cache import Table
from jaxstack.oci.store import Store
from jaxstack.spec import ImageSpec
from jaxstack.wheels.supply import Supply


@dataclass(frozen=True)
class _Wheels:
    hashes: dict[str, str]
    are_fixed: bool


_WHEELS = Table("built-wheels", _Wheels)


def build_wheels(store: Store, spec: ImageSpec) -> ImageSpec:
    """The spec with its `built` filled in. Wheels that nobody has built yet are built now."""
    if spec.built is not None:
        return spec

    def make() -> _Wheels:
        from jaxstack.wheels import sourcebuild

        pins = [pin for pin in spec.lock.pins.values() if pin != (spec.installed or {}).get(pin.name)]
        built = [wheel for wheel in sourcebuild.obtain_wheels(Supply(store, spec, ()), pins) if wheel.built]
        hashes = {wheel.pin.name: wheel.artifact.sha256 for wheel in built}
        return _Wheels(hashes, all(wheel.is_fixed for wheel in built))

    found = store.get_or_make(_WHEELS, spec.digest_without_copied, make, lambda found: found.are_fixed)
    return replace(spec, built=found.hashes)
