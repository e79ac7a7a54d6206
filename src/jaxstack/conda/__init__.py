"""Packages from conda-forge. CPython and the host's tools are pinned by hash in `pins/`."""

import json
import platform
import time
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from jaxstack.cache import Cache, key_of
from jaxstack.errors import JaxstackError
from jaxstack.host import progress
from jaxstack.host.platforms import native

if TYPE_CHECKING:
    from rattler import RepoDataRecord

T = TypeVar("T")
CHANNEL = "conda-forge"
PINS = Path(__file__).parent / "pins"
SPECS = {
    "python3.10": "python 3.10.* *_cpython",
    "python3.11": "python 3.11.* *_cpython",
    "python3.12": "python 3.12.* *_cpython",
    "python3.13": "python 3.13.* *_cp313",
    "python3.14": "python 3.14.* *_cp314",
    "crane": "crane 0.21.*",
    "cosign": "cosign 3.*",
    "actionlint": "actionlint 1.*",
    "bwrap": "bubblewrap >=0.11",
    "mksquashfs": "squashfs-tools >=4.6",
    "apptainer": "apptainer 1.*",
    "trivy": "trivy",
}


@dataclass(frozen=True)
class Package:
    subdir: str
    filename: str
    sha256: str

    @property
    def identity(self) -> tuple[str, str, str]:
        """Name, version and build."""
        name, version, build = self.filename.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
        return name, version, build

    def __str__(self) -> str:
        return f"{self.subdir} {self.filename} {self.sha256}"


def format_manifest(packages: Sequence[Package]) -> str:
    """The packages as JSON, for an image's manifest."""
    keys = ("name", "version", "build", "sha256")
    entries = [dict(zip(keys, (*each.identity, each.sha256), strict=True)) for each in packages]
    return json.dumps(entries, indent=1)


def read_pins(program: str, subdir: str) -> list[Package]:
    """The packages that make up a program on one of conda's platforms; none if no pins are shipped."""
    path = PINS / f"{program}-{subdir}.txt"
    return [Package(*line.split()) for line in path.read_text().splitlines()] if path.exists() else []


def _wait_for(work: Coroutine[Any, Any, T], failure: str) -> T:
    import asyncio

    try:
        return asyncio.run(work)
    except Exception as error:  # rattler's errors share no base class
        raise JaxstackError(f"{failure}: {error}".strip()) from None
    finally:
        # rattler's thread is still in Python after it has given the result. If Python exits then, it aborts.
        time.sleep(0.05)


def solve(specs: Sequence[str], subdir: str) -> list[Package]:
    import rattler

    system = {"__unix": "0"} | ({"__glibc": "2.28", "__linux": "4"} if "linux" in subdir else {"__osx": "12"})
    build = rattler.BuildString("0")
    virtual = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), build)
        for name, version in system.items()
    ]
    platforms = [rattler.Subdir(subdir), rattler.Subdir("noarch")]
    solving = rattler.solve([CHANNEL], list(specs), platforms=platforms, virtual_packages=virtual)
    records = _wait_for(solving, f"{CHANNEL} gave no {', '.join(specs)} for {subdir}")
    packages = [Package(each.subdir, each.file_name, (each.sha256 or b"").hex()) for each in records]
    return sorted(packages, key=lambda package: package.filename)


def install(
    cache: Cache, packages: Sequence[Package], into: Path, *, subdir: str, prefix: Path | str
) -> None:
    """Unpack `packages` under `into`, made to run from `prefix`. Files are hard links: do not edit them."""
    import rattler

    async def fetch() -> None:
        await rattler.install(
            [_make_record(package) for package in packages],
            into,
            cache_dir=cache.folder("conda"),
            platform=rattler.Subdir(subdir),
            execute_link_scripts=False,
            show_progress=False,
            alternative_target_prefix=prefix,
        )

    _wait_for(fetch(), f"could not fetch packages from {CHANNEL}")


def fetch_tool(cache: Cache, program: str) -> Path:
    """The program's executable for this host, fetched at first use."""
    subdir = native().conda_mac if platform.system() == "Darwin" else native().conda
    packages = read_pins(program, subdir)
    # A conda program holds its own path, so one that was moved with the cache is fetched again.
    key = key_of(str(cache.root), program, [package.sha256 for package in packages])
    home = cache.folder("tools") / f"{program}-{key[:12]}"
    if not home.exists():
        with cache.making(key), cache.scratch() as scratch:
            if not home.exists():  # unless another process fetched it meanwhile
                with progress.step(f"fetching {program}"):
                    packages = packages or solve([SPECS[program]], subdir)
                    install(cache, packages, scratch / "new", subdir=subdir, prefix=home)
                (scratch / "new").rename(home)
    return home / "bin" / program


def _make_record(package: Package) -> "RepoDataRecord":
    import rattler

    name, version, build = package.identity
    channel = rattler.Channel(CHANNEL).base_url
    record = rattler.PackageRecord(
        name, version, rattler.BuildString(build), 0, package.subdir, sha256=bytes.fromhex(package.sha256)
    )
    return rattler.RepoDataRecord(
        record, package.filename, f"{channel}{package.subdir}/{package.filename}", channel
    )
