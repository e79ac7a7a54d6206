"""A throwaway system in which mmdebstrap runs, for a host where it cannot run directly."""

import posixpath
import re
import shutil
import tarfile
from pathlib import Path

from jaxstack.errors import JaxstackError
from jaxstack.host import platforms, process, progress
from jaxstack.oci.layer import Layer
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store
from jaxstack.oci.writer import new_layer
from jaxstack.source.copying import MERGED_INTO_USR
from jaxstack.spec import SYSTEM_PATH

_PACKAGES = ("?essential", "apt", "mmdebstrap", "debian-archive-keyring", "gpg", "mawk")
# The host's hooks would try to write to the host's own folders.
_SETTINGS = """
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
Acquire::Languages "none";
APT::Install-Recommends "false";
APT::Sandbox::User "root";
"""


def reference(suite: str) -> str:
    return f"debian:{suite}-slim"


def make_image(store: Store, suite: str) -> Image:
    """From the packages of a Debian or Ubuntu host's own apt sources, or else Debian's official image."""
    native = platforms.native()
    if shutil.which("apt-get") and shutil.which("dpkg-deb"):
        with progress.step("fetching mmdebstrap with this host's apt"), store.scratch() as scratch:
            layer = _pack(store, _download(scratch), scratch / "tar")
        return Image.empty(native.arch).with_layers([layer]).with_settings({"PATH": SYSTEM_PATH})
    from jaxstack.oci import pulled

    try:
        with progress.step(f"pulling {reference(suite)}"):
            return pulled.pull(store, reference(suite), str(native))
    except JaxstackError as error:
        raise JaxstackError(
            f"this host has no apt, so a Debian base starts from {reference(suite)}, which could not be "
            f"pulled. Set `base: {{image: ...}}` to a Debian or Ubuntu image within reach.\n{error}"
        ) from None


def _download(folder: Path) -> list[Path]:
    """With state of its own, apt needs no root and takes nothing for installed."""
    for name in ("lists/partial", "archives/partial"):
        (folder / name).mkdir(parents=True)
    (folder / "status").touch()
    (folder / "apt.conf").write_text(_SETTINGS)
    places = {"State": folder, "State::status": folder / "status", "Cache": folder, "Log": folder}
    apt = ["apt-get", "-q", f"--config-file={folder}/apt.conf"]
    apt += [f"--option=Dir::{name}={path}" for name, path in places.items()]
    # One unreachable source fails the update, and may not be needed.
    update = process.capture([*apt, "update"])
    download = process.capture([*apt, "install", "--download-only", "--yes", *_PACKAGES])
    process.Outcome(download.status, update.stderr, download.stderr).check("apt-get")
    return sorted(folder.glob("archives/*.deb"))


def _pack(store: Store, packages: list[Path], scratch: Path) -> Layer:
    """The packages' files, with the little that their set-up scripts would add."""
    seen = {".", *MERGED_INTO_USR}
    with new_layer(store, "zstd", "mmdebstrap") as writer:
        for package in packages:
            process.capture(["dpkg-deb", "--fsys-tarfile", package], stdout=scratch).check("dpkg-deb")
            with tarfile.open(scratch) as archive:
                for member in archive:
                    path = re.sub(
                        f"^({'|'.join(MERGED_INTO_USR)})/", r"usr/\g<0>", posixpath.normpath(member.name)
                    )
                    if path in seen or re.match("usr/share/(doc|locale|man)/", path):
                        continue
                    seen.add(path)
                    if member.issym():
                        writer.add_symlink(path, member.linkname)
                    elif content := archive.extractfile(member):
                        writer.add_file(path, content.read(), member.mode & 0o777)
                    elif member.isdir():
                        writer.add_folder(path)
        for name in MERGED_INTO_USR:
            writer.add_symlink(name, f"usr/{name}")
        writer.add_symlink("usr/bin/awk", "mawk")
        writer.add_file("etc/passwd", b"root:x:0:0::/root:/bin/sh\n")
        return writer.finish()
