"""Running another processor's programs, which Debian's packages need in order to set themselves up.

Where the host has no emulator registered, root gets one inside a private user namespace (Linux 6.7 or
later), which changes nothing outside it. Run as a program, this module enters that namespace.
"""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

from jaxstack.cache import Cache
from jaxstack.errors import JaxstackError
from jaxstack.host import platforms, process, progress

_BINFMT = Path("/proc/sys/fs/binfmt_misc")
_NEW_USER_AND_MOUNT_NAMESPACE = 0x10000000 | 0x00020000
_ADVICE = "Run `sudo apt-get install qemu-user-static binfmt-support`, or build on such a machine."


def prepare(cache: Cache, arch: str) -> list[str]:
    """What to put before a command so that it can run programs for `arch`."""
    platform = platforms.PLATFORMS[f"linux/{arch}"]
    if platform == platforms.native() or (_BINFMT / f"qemu-{platform.machine}").exists():
        return []
    if os.geteuid() != 0:
        raise JaxstackError(f"this host cannot run {platform} programs. {_ADVICE}")
    home = cache.folder("tools") / f"qemu-{platform.machine}"
    with cache.making(home.name), cache.scratch() as scratch:
        if not home.exists():
            with progress.step(f"fetching an emulator for {platform}"):
                process.run(["apt-get", "download", "qemu-user-static"], cwd=scratch)
                process.run(["dpkg-deb", "--extract", *scratch.glob("*.deb"), scratch / "all"])
            (scratch / "new").mkdir()
            (scratch / f"all/usr/bin/{home.name}-static").rename(scratch / "new/qemu")
            (scratch / f"all/usr/lib/binfmt.d/{home.name}.conf").rename(scratch / "new/rule")
            (scratch / "new").rename(home)
    return [sys.executable, "-Im", __name__, str(home)]


def _enter(home: Path, command: list[str]) -> None:
    # Only a process outside the namespace may map more than one user into it.
    maps = f"read _; for map in uid gid; do echo 0 0 65536 > /proc/{os.getpid()}/${{map}}_map; done"
    with subprocess.Popen(["sh", "-c", maps], stdin=subprocess.PIPE):
        libc = ctypes.CDLL(None)
        failed = libc.unshare(_NEW_USER_AND_MOUNT_NAMESPACE)
    if failed or libc.mount(b"none", bytes(_BINFMT), b"binfmt_misc", 0, None):
        sys.exit(f"this kernel allows no private emulator. {_ADVICE}")
    *rule, _, flags = (home / "rule").read_text().strip().split(":")
    (_BINFMT / "register").write_text(":".join([*rule, str(home / "qemu"), flags]))
    os.execvp(command[0], command)


if __name__ == "__main__":
    _enter(Path(sys.argv[1]), sys.argv[2:])
