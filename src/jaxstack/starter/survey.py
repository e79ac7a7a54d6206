"""What a folder's files say about the project in it, read with no resolver."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from jaxstack.errors import InputError
from jaxstack.index import lockfiles
from jaxstack.lock.accelerators import JAX_FAMILY
from jaxstack.matrix.devices import DEVICES
from jaxstack.matrix.schema import PYTHONS
from jaxstack.readers.pyproject import Pyproject, list_names

Extras = Mapping[str, Sequence[str]]
_PREFERRED_PYTHONS = ("3.12", "3.11", "3.13", "3.14", "3.10")
_INSTRUCTIONS = ("*.md", "*.sh", "*Dockerfile*", "Makefile")


@dataclass(frozen=True)
class Survey:
    pyproject: Pyproject
    is_package: bool
    lock: Path | None
    requirements: str | None
    """A requirements file, which counts only if there is no lock."""

    @property
    def name(self) -> str:
        words = re.findall(r"[a-z0-9]+", (self.pyproject.name or self.pyproject.folder.name).lower())
        name = "-".join(words)[:60]
        return name if name and not re.fullmatch(r"(.*-)?rev\d+", name) else "project"

    def pythons(self) -> list[str]:
        """Those that the project allows, the likeliest first."""
        path = self.pyproject.folder / ".python-version"
        stated = re.findall(r"3\.\d+", path.read_text("utf-8-sig", "replace"))[:1] if path.is_file() else []
        if stated and stated[0] not in PYTHONS:
            raise InputError(f"{path} asks for Python {stated[0]}. jaxstack has {', '.join(PYTHONS)}.")
        if not (fitting := list(filter(self.pyproject.runs_on, stated or _PREFERRED_PYTHONS))):
            raise InputError(
                f"{self.pyproject} needs Python {self.pyproject.pythons}, and jaxstack cannot give it "
                f"{' or '.join(stated or PYTHONS)}."
            )
        return fitting

    def choose_extras(
        self, devices: Sequence[str], always: Sequence[str], extras: Extras
    ) -> dict[str, str | None]:
        """The project's extra for each device."""
        has_jax = "jax" in list_names(always)
        chosen = {device: _choose_extra(device, extras, has_jax=has_jax) for device in devices}
        # Only packages can differ between devices.
        return chosen if self.is_package else dict.fromkeys(devices, None if has_jax else chosen[devices[0]])

    def installs_floors(self, lines: Sequence[str]) -> bool:
        """Whether nearly every requirement is a lower bound, which the project's instructions install."""
        floors = [line for line in lines if re.fullmatch(r"[^<=!~;]+>=[^,;]+(;.*)?", line)]
        if len(floors) < 0.9 * len(lines) or not floors:
            return False
        patterns = ["[!.]*/" * depth + name for depth in range(5) for name in _INSTRUCTIONS]
        paths = (path for pattern in patterns for path in self.pyproject.folder.glob(pattern))
        command = re.compile(rb"pip install.*--resolution[= ]lowest(?!-)")
        return any(path.is_file() and command.search(path.read_bytes()) for path in paths)


def read(folder: Path) -> Survey | None:
    """None if the folder holds no project."""
    pyproject = Pyproject.read(folder)
    is_project = bool(pyproject.project or pyproject.tool("poetry")) or (folder / "setup.py").is_file()
    names = ("requirements.txt", "requirements.in", "requirements/requirements.txt", "requirements/base.txt")
    requirements = next((name for name in names if (folder / name).is_file()), None)
    lock = pyproject.lock if is_project or (folder / "pylock.toml").is_file() else None
    if is_project or lock or requirements:
        return Survey(pyproject, is_project and pyproject.is_package, lock, None if lock else requirements)
    _refuse_unreadable(folder)
    return None


def _refuse_unreadable(folder: Path) -> None:
    if conda := next(folder.glob("environment.y*ml"), None):
        raise InputError(
            f"{conda} is a conda environment, and an image's Python packages come from wheels. List them in "
            "a requirements.txt and run this again; programs from conda-forge then go in `tools`."
        )
    if others := sorted(path.name for each in ("requirements*.txt", "Pipfile") for path in folder.glob(each)):
        raise InputError(
            f"{folder} has {', '.join(others)}, but no requirements.txt. Write one that holds the project's "
            "requirements (`-r FILE` will do), or give --shipped."
        )


def read_poetry(survey: Survey) -> tuple[list[str], Extras]:
    """The names of a Poetry project's dependencies and extras."""
    assert survey.lock
    declared = survey.pyproject.tool("poetry").get("dependencies", {})
    always = [
        name for name, entry in declared.items() if not (isinstance(entry, dict) and entry.get("optional"))
    ]
    extras = lockfiles.read_toml(survey.lock).get("extras", {})
    return always, {canonicalize_name(name): lines for name, lines in extras.items()}


def list_devices(lines: Iterable[str]) -> list[str]:
    """The devices that these requirements take jax for."""
    text = "\n".join(lines).lower().replace("_", "-")
    asked = re.findall(r"^(?:jax\[[^\]]*?|jax-|lib)(cuda1\d|cuda\b|tpu)", text, re.MULTILINE)
    names = dict.fromkeys("cuda12" if each == "cuda" else each for each in asked)
    return [name for name in names if name in DEVICES]


def _choose_extra(device: str, extras: Extras, *, has_jax: bool) -> str | None:
    """The project's extra for a device, if it brings more than jax; or else the extra that brings jax."""
    own = {"cpu": ["cpu"], "tpu": ["tpu"]}.get(device, [device, "cuda", "gpu"])
    for name in own:
        if name in extras and (not has_jax or list_names(extras[name]) - JAX_FAMILY):
            return name
    with_jax = [name for name, lines in extras.items() if "jax" in list_names(lines)]
    if has_jax or not with_jax:
        return None
    # A TPU's extra serves another device best, as it brings no CUDA libraries.
    for_devices = [name for name in ("cpu", "tpu", "cuda12", "cuda13", "cuda", "gpu") if name in with_jax]
    for_work = [name for name in with_jax if name not in ("dev", "docs", "test", "tests", "all")]
    smallest = min(for_work or with_jax, key=lambda name: len(extras[name]))
    return for_devices[0] if for_devices else smallest
