"""What a jax release declares about itself, and whether a stack asks for something that it rules out."""

import io
import zipfile
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxstack.cache import Table
from jaxstack.errors import InputError, JaxstackError, suggest
from jaxstack.index.client import File, Index
from jaxstack.matrix import Stack
from jaxstack.matrix.devices import DEVICES, Device
from jaxstack.matrix.schema import PYTHONS
from jaxstack.pins.artifacts import Downloads
from jaxstack.pins.format import Pin

OLDEST = Version("0.4.28")
"""The first jax whose accelerators are plugins that the index serves."""
_METADATA = Table("jax-metadata", str)
SETTLING = timedelta(days=18)
"""How long the libraries usually take to catch up with a release."""


@dataclass(frozen=True)
class JaxRelease:
    version: str
    day: date | None
    pythons: SpecifierSet
    requirements: tuple[Requirement, ...]

    def plugin(self, device: Device) -> SpecifierSet | None:
        """The versions of the device's plugin that this jax asks for; None if it asks for none."""
        return self.asks(device.name).get(device.plugins[0])

    def asks(self, extra: str) -> dict[str, SpecifierSet]:
        chosen = [
            each for each in self.requirements if each.marker and each.marker.evaluate({"extra": extra})
        ]
        return {canonicalize_name(each.name): each.specifier for each in chosen}

    def runs_on(self, python: str) -> bool:
        return f"{python}.99" in self.pythons

    def default_date(self) -> str:
        return min(self.day + SETTLING if self.day else today(), today()).isoformat()


def today() -> date:
    return datetime.now(UTC).date()


def list_days(index: Index, name: str = "jax") -> dict[Version, date | None]:
    """The package's final releases, oldest first, with the day on which each appeared."""
    files: dict[Version, list[File]] = {}
    for file in sorted(index.list_files(name), key=lambda file: file.version):
        if not file.yanked and not file.version.is_prerelease:
            files.setdefault(file.version, []).append(file)
    return {version: _first_day(each) for version, each in files.items()}


def list_files(index: Index, pin: Pin) -> list[File]:
    """Those of the pin's version; none if it does not come from an index."""
    files = [] if pin.origin else index.list_files(pin.name)
    return [file for file in files if file.version == Version(pin.version)]


def find_day(index: Index, pin: Pin) -> str:
    """That on which the pin's version came out; empty if the index does not say."""
    return str(_first_day(list_files(index, pin)) or "")


def _first_day(files: list[File]) -> date | None:
    return min((file.uploaded.date() for file in files if file.uploaded), default=None)


def describe(downloads: Downloads, version: str, where: str) -> JaxRelease:
    files = list_files(downloads.index, Pin("jax", version))
    wheels = [file for file in files if file.filename.endswith(".whl")]
    if not wheels and (files or Version(version) < OLDEST):
        raise InputError(
            f"{where}: the index has no wheel of jax {version}{', only its source' if files else ''}. "
            f"jaxstack supports jax {OLDEST} and later."
        )
    if not wheels:
        known = [str(each) for each in reversed(list_days(downloads.index))]
        raise InputError(f"{where}: the index has no wheel of jax {version}. {suggest(version, known)}")
    wheel = max(wheels, key=lambda file: bool(file.sha256))

    def read() -> str:
        content = io.BytesIO()
        downloads.index.download(wheel.url, wheel.filename, content, lambda count: None)
        try:
            with zipfile.ZipFile(content) as archive:
                return archive.read(f"jax-{wheel.version}.dist-info/METADATA").decode()
        except (zipfile.BadZipFile, KeyError) as error:
            raise JaxstackError(f"{wheel.filename} is not a sound wheel: {error}") from None

    text = downloads.cache.get_or_make(_METADATA, wheel.sha256, read) if wheel.sha256 else read()
    metadata, _ = parse_email(text)
    requirements = tuple(map(Requirement, metadata.get("requires_dist", [])))
    pythons = SpecifierSet(metadata.get("requires_python", ""))
    return JaxRelease(version, _first_day(files), pythons, requirements)


def plugin_versions(index: Index, release: JaxRelease, device: Device) -> list[Version]:
    """Those that the release accepts and the index has. A release can ask for a plugin that never came."""
    wanted = release.plugin(device)
    if wanted is None:
        return []
    return sorted({file.version for file in index.list_files(device.plugins[0]) if file.version in wanted})


def check(index: Index, release: JaxRelease, stack: Stack) -> None:
    jax, device = f"jax {release.version}", stack.device
    if not release.runs_on(stack.python):
        fitting = filter(release.runs_on, PYTHONS)
        raise InputError(
            f"{stack.where('python')}: {jax} needs Python {release.pythons}, not {stack.python}. "
            f"Set `python` to one of {', '.join(fitting)}."
        )
    if stack.as_of and release.day and stack.as_of < release.day.isoformat() and "jax" not in stack.dates:
        raise InputError(
            f"{stack.where('as_of')}: {jax} was released on {release.day}, after its `as_of` of "
            f"{stack.as_of}. Use a later day, such as {release.default_date()}."
        )
    if not device.plugins:
        return
    wanted = release.plugin(device)
    if stack.plugin_version and wanted is not None and stack.plugin_version not in wanted:
        raise InputError(
            f"{stack.where(device.override_key or 'jax')}: {jax} asks for {device.plugins[0]}{wanted}, not "
            f"{stack.plugin_version}. Remove `{device.override_key}`, or give a version that fits."
        )
    # Before 0.4.35, jax asks for the TPU's library under another name, which the resolver looks for.
    asked = release.asks(device.name)
    is_older_kind = wanted is None and any(name.startswith(device.plugins[0]) for name in asked)
    if not is_older_kind and not plugin_versions(index, release, device):
        raise _explain_no_plugin(index, release, stack)


def _explain_no_plugin(index: Index, release: JaxRelease, stack: Stack) -> JaxstackError:
    device, name = stack.device, stack.device.plugins[0]
    versions = list(list_days(index, name))
    if not versions or not name.startswith("jax-"):
        wanted = release.plugin(device) or ""
        return JaxstackError(f"the package index has no {name}{wanted} for {stack.name}.")
    current = Version(release.version)
    span = f" (the first is {versions[0]})" if current < versions[0] else ""
    span = f" (the last is {versions[-1]})" if current > versions[-1] else span
    kin = [other for other in DEVICES.values() if other.kind == device.kind and other != device]
    instead = [f"Use {other.name}, or remove" for other in kin if plugin_versions(index, release, other)]
    return InputError(
        f"{stack.where('devices')}: jax {release.version} has no {device.name} plugin{span}. "
        f"{instead[0] if instead else 'Remove'} {device.name} from `devices`."
    )
