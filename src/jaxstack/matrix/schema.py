"""The keys of stacks.yaml."""

from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    model_validator,
)

from jaxstack.errors import InputError, suggest
from jaxstack.host.platforms import PLATFORMS
from jaxstack.matrix import values
from jaxstack.matrix.devices import DEVICES
from jaxstack.matrix.document import Document
from jaxstack.oci import names

PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")

T = TypeVar("T")
Many = Annotated[list[T], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


def _choice(what: str, *choices: str) -> AfterValidator:
    return AfterValidator(values.one_of(what, choices))


def _like(what: str, pattern: str) -> AfterValidator:
    return AfterValidator(values.matching(what, pattern))


Date = Annotated[str, AfterValidator(values.date)]
DeviceName = Annotated[str, _choice("device", *DEVICES)]
ImagePath = Annotated[str, AfterValidator(values.image_path)]
Line = Annotated[str, AfterValidator(values.line)]
PackageName = Annotated[str, AfterValidator(values.package_name)]
RepositoryName = Annotated[
    str, _like("a repository such as HOST/PROJECT/NAME, with no tag", names.REPOSITORY.pattern)
]
Requirement = Annotated[str, AfterValidator(values.requirement)]
Variables = dict[Annotated[str, _like("a variable's name", r"[A-Za-z_][A-Za-z0-9_]*")], Line]
Version = Annotated[str, AfterValidator(values.version)]
_WORKLOAD = r"(?!(.*-)?rev\d+$)[a-z0-9][a-z0-9_-]{0,59}"  # STACK-revN is a published tag


class _UnknownKeyError(ValueError):
    def __init__(self, key: str, known: list[str]) -> None:
        super().__init__(f"unknown key `{key}`. {suggest(key, known)}")
        self.key = key


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        """A key with no value counts as absent. `x-` keys are the user's own, for anchors."""
        if not isinstance(data, dict):
            return {} if data is None else data
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data:
            if key not in known and not key.startswith("x-"):
                raise _UnknownKeyError(key, known)
        return {key: value for key, value in data.items() if value is not None}


class Base(_Section):
    debian: Annotated[str, _like("a Debian release name, such as trixie", "[a-z]+")] | None = None
    image: Annotated[str, _like("an image reference", names.REFERENCE.pattern)] | None = None

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if bool(self.debian) == bool(self.image):
            raise ValueError("give either `debian` or `image`.")
        return self


class WaiverSection(_Section):
    check: Annotated[str, _like("the name of a check", r"[a-z0-9][a-z0-9_-]*")]
    package: PackageName | None = None
    why: Annotated[Line, _like("a reason", r".*\S.*")]


class Settings(_Section):
    """What the whole matrix, a jax version and a workload can each set."""

    python: Annotated[str, _choice("Python version", *PYTHONS)] | None = None
    platform: Annotated[str, _choice("platform", *PLATFORMS)] | None = None
    base: Base | None = None
    resolver: Annotated[str, _choice("resolver", "uv", "pip-tools")] | None = None
    resolution: Annotated[str, _choice("resolution", "highest", "lowest", "lowest-direct")] | None = None
    compression: Annotated[str, _choice("compression", "reuse", "gzip", "zstd")] | None = None
    template: Line | None = None
    apt: Many[Annotated[str, _like("a Debian package", r"[a-z0-9][a-z0-9+.-]+(=[\w.+:~-]+)?")]] = []
    packages: Many[Requirement] = []
    device_packages: dict[DeviceName, Many[Requirement]] = {}
    requirements: Many[Line] = []
    overrides: Many[Requirement] = []
    exclude: Many[PackageName] = []
    dates: dict[PackageName, Annotated[str, AfterValidator(values.date_or_any)]] = {}
    indexes: Many[Annotated[str, _like("the URL of a package index", r"((https?|file)://|\$)\S+")]] = []
    tools: Many[
        Annotated[str, _like("a conda-forge package", r"[a-z0-9_][\w.-]*( *[=<>!~][\w.*,=<>!~]+)?")]
    ] = []
    env: Variables = {}
    device_env: dict[DeviceName, Variables] = {}
    run: Many[str] = []
    user: Annotated[str, _like("a user, as NAME, UID or UID:GID", r"\w[\w.-]*(:\w[\w.-]*)?")] | None = None
    entrypoint: list[str] | None = None
    waive: list[WaiverSection] = []


class VersionSection(Settings):
    as_of: Date | None = None
    devices: Many[DeviceName] | None = None
    libtpu: Version | None = None
    cuda_plugin: Version | None = None


class Workload(Settings):
    stacks: Many[str]
    as_of: Date | None = None
    copy_: dict[Line, ImagePath] = Field({}, alias="copy")
    workdir: ImagePath | None = None
    checks: Many[str] = []
    check_timeout: PositiveInt = 600


def versions_as_keys(value: Any) -> Any:
    """`jax: 0.7.0` and `jax: [0.7.0, 0.7.2]` are short for versions with no settings."""
    if isinstance(value, str):
        return {value: None}
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return dict.fromkeys(value)
    return value


class MatrixFile(Settings):
    jax: Annotated[dict[str, VersionSection], BeforeValidator(versions_as_keys)] = {}
    devices: Many[DeviceName] = ["cpu", "tpu", "cuda12"]
    registry: RepositoryName | None = None
    moving_tags: bool = True
    workloads: dict[
        Annotated[
            str, _like("a workload name: up to 60 of a-z, 0-9, `_` and `-`, not ending in revN", _WORKLOAD)
        ],
        Workload,
    ] = {}


_EXPECTED = {
    "string_type": "text",
    "list_type": "a list",
    "dict_type": "keys with values",
    "model_type": "keys with values",
}


def validate(document: Document) -> MatrixFile:
    try:
        return MatrixFile.model_validate(document.data)
    except ValidationError as invalid:
        messages = []
        for error in invalid.errors()[:10]:
            keys = [key for key in error["loc"] if key != "[key]"]
            name = ".".join(key for key in keys if isinstance(key, str)) or "the file"
            cause = error.get("ctx", {}).get("error")
            if isinstance(cause, _UnknownKeyError):
                keys.append(cause.key)
                message = str(cause)
            elif error["type"] == "missing":
                message = f"`{name}` is required."
            elif expected := _EXPECTED.get(error["type"]):
                quote = " Quote a value that holds `: `." if isinstance(error["input"], dict) else ""
                message = f"{name}: expected {expected}.{quote}"
            else:
                message = f"{name}: {cause or error['msg']}"
            messages.append(f"{document.where(*keys)}: {message}")
        raise InputError("\n".join(messages)) from None
