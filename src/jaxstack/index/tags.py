"""Which wheels an image takes, and which of them pip would prefer."""

from functools import cache

from packaging import tags
from packaging.utils import BuildTag, InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from jaxstack.host.platforms import GLIBC_MINOR, Platform


@cache
def rank_tags(python: str, platform: Platform) -> dict[tags.Tag, int]:
    """The wheel tags that the image takes, the best first."""
    aliases = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
    systems = []
    for minor in range(GLIBC_MINOR, 4, -1):
        systems += [f"manylinux_2_{minor}", *([aliases[minor]] if minor in aliases else [])]
    names = [f"{system}_{platform.machine}" for system in (*systems, "linux")]
    version, interpreter = Version(python).release, "cp" + python.replace(".", "")
    ordered = [
        *tags.cpython_tags(version, [interpreter], names),
        *tags.compatible_tags(version, interpreter, names),
    ]
    return {tag: rank for rank, tag in enumerate(ordered)}


def rank_file(filename: str, python: str, platform: Platform) -> tuple[int, BuildTag] | None:
    """Higher is better, and a source archive is lowest. None if the wheel does not fit the image."""
    known = rank_tags(python, platform)
    if not filename.endswith(".whl"):
        return -len(known), ()
    try:
        _, _, build, wheel_tags = parse_wheel_filename(filename)
    except InvalidWheelFilename:
        return None
    fits = [known[tag] for tag in wheel_tags if tag in known]
    return (-min(fits), build) if fits else None


def marker_environment(python: str, platform: Platform) -> dict[str, str]:
    """What a requirement's marker sees in the image."""
    return {
        "implementation_name": "cpython",
        "implementation_version": f"{python}.99",
        "os_name": "posix",
        "platform_machine": platform.machine,
        "platform_python_implementation": "CPython",
        "platform_release": "0",
        "platform_system": "Linux",
        "platform_version": "",
        "python_full_version": f"{python}.99",
        "python_version": python,
        "sys_platform": "linux",
    }
