"""The keys of stacks.yaml."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Annotated, Any, TypeVar

from jaxstack.host.platforms import PLATFORMS
from jaxstack.matrix import sections, values
from jaxstack.matrix.devices import DEVICES
from jaxstack.matrix.document import Document
from jaxstack.matrix.sections import Section
from jaxstack.matrix.values import matching, one_of
from jaxstack.oci import names

PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")

T = TypeVar("T")
Many = Annotated[Sequence[T], lambda value: [value] if isinstance(value, str) else value]
_EMPTY: Mapping[Any, Any] = MappingProxyType({})

CondaSpec = Annotated[str, matching("a conda-forge package", r"[a-z0-9_][\w.-]*( *[=<>!~][\w.*,=<>!~]+)?")]
Count = Annotated[int, values.count]
Date = Annotated[str, values.date]
DeviceName = Annotated[str, one_of("device", *DEVICES)]
ImagePath = Annotated[str, values.image_path]
Line = Annotated[str, values.line]
PackageName = Annotated[str, values.package_name]
RepositoryName = Annotated[
    str, matching("a repository such as HOST/PROJECT/NAME, with no tag", names.REPOSITORY.pattern)
]
Requirement = Annotated[str, values.requirement]
Variables = Mapping[Annotated[str, matching("a variable's name", r"[A-Za-z_][A-Za-z0-9_]*")], Line]
Version = Annotated[str, values.version]
_WORKLOAD = r"(?!(.*-)?rev\d+$)[a-z0-9][a-z0-9_-]{0,59}"  # STACK-revN is a published tag
WorkloadName = Annotated[
    str, matching("a workload name: up to 60 of a-z, 0-9, `_` and `-`, not ending in revN", _WORKLOAD)
]


class Base(Section):
    debian: Annotated[str, matching("a Debian release name, such as trixie", "[a-z]+")] | None = None
    image: Annotated[str, matching("an image reference", names.REFERENCE.pattern)] | None = None

    def __init__(self, **written: object) -> None:
        super().__init__(**written)
        if bool(self.debian) == bool(self.image):
            raise ValueError("give either `debian` or `image`.")


class WaiverSection(Section):
    check: Annotated[str, matching("the name of a check", r"[a-z0-9][a-z0-9_-]*")]
    package: PackageName | None = None
    why: Annotated[Line, matching("a reason", r".*\S.*")]


class RehearsalSection(Section):
    rehearse: Annotated[str, matching("a command", r"(?s).*\S.*")]
    devices: Count = 8
    processes: Count = 1
    steps: Count = 3

    def __init__(self, **written: object) -> None:
        super().__init__(**written)
        values.check_devices(self.devices, self.processes)


class Settings(Section):
    """What the whole matrix, a jax version and a workload can each set."""

    python: Annotated[str, one_of("Python version", *PYTHONS)] | None = None
    platform: Annotated[str, one_of("platform", *PLATFORMS)] | None = None
    base: Base | None = None
    resolver: Annotated[str, one_of("resolver", "uv", "pip-tools")] | None = None
    resolution: Annotated[str, one_of("resolution", "highest", "lowest", "lowest-direct")] | None = None
    compression: Annotated[str, one_of("compression", "reuse", "gzip", "zstd")] | None = None
    template: Line | None = None
    apt: Many[Annotated[str, matching("a Debian package", r"[a-z0-9][a-z0-9+.-]+(=[\w.+:~-]+)?")]] = ()
    packages: Many[Requirement] = ()
    device_packages: Mapping[DeviceName, Many[Requirement]] = _EMPTY
    requirements: Many[Line] = ()
    overrides: Many[Requirement] = ()
    exclude: Many[PackageName] = ()
    dates: Mapping[PackageName, Annotated[str, values.date_or_any]] = _EMPTY
    indexes: Many[Annotated[str, matching("the URL of a package index", r"((https?|file)://|\$)\S+")]] = ()
    tools: Many[CondaSpec] = ()
    env: Variables = _EMPTY
    device_env: Mapping[DeviceName, Variables] = _EMPTY
    run: Many[str] = ()
    user: Annotated[str, matching("a user, as NAME, UID or UID:GID", r"\w[\w.-]*(:\w[\w.-]*)?")] | None = None
    entrypoint: Sequence[str] | None = None
    waive: Sequence[WaiverSection] = ()


class VersionSection(Settings):
    as_of: Date | None = None
    devices: Many[DeviceName] | None = None
    libtpu: Version | None = None
    cuda_plugin: Version | None = None


class Workload(Settings):
    stacks: Many[str]
    as_of: Date | None = None
    copy: Mapping[Line, ImagePath] = _EMPTY
    workdir: ImagePath | None = None
    checks: Many[str | RehearsalSection] = ()
    check_timeout: Annotated[int, values.seconds] = 600


def versions_as_keys(value: Any) -> Any:
    """`jax: 0.7.0` and `jax: [0.7.0, 0.7.2]` are short for versions with no settings."""
    if isinstance(value, str):
        return {value: None}
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return dict.fromkeys(value)
    return value


class MatrixFile(Settings):
    jax: Annotated[Mapping[str, VersionSection], versions_as_keys] = _EMPTY
    devices: Many[DeviceName] = ("cpu", "tpu", "cuda12")
    registry: RepositoryName | None = None
    moving_tags: Annotated[bool, values.boolean] = True
    workloads: Mapping[WorkloadName, Workload] = _EMPTY


def validate(document: Document) -> MatrixFile:
    return sections.read(MatrixFile, document)
