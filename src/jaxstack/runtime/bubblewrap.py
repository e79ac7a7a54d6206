"""The image's unpacked layers, overlaid in a bubblewrap sandbox. Needs no daemon and no privileges."""

import getpass
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from jaxstack.host import process
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store
from jaxstack.runtime import emulation
from jaxstack.runtime.job import HOSTNAME, Job

# What Docker grants by default, less raw sockets and device nodes.
_CAPABILITIES = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL NET_BIND_SERVICE SETGID SETUID SYS_CHROOT"


def has_many_users() -> bool:
    """Whether this user may own files as others inside a namespace: root, or one with subordinate IDs."""
    if os.geteuid() == 0:
        return True
    ranges = Path("/etc/subuid").read_text().splitlines() if Path("/etc/subuid").exists() else []
    listed = any(line.split(":")[0] in (getpass.getuser(), str(os.geteuid())) for line in ranges)
    return listed and shutil.which("newuidmap") is not None


@cache
def obstacle(*, owners: bool = False) -> str | None:
    """Why bubblewrap cannot be used here, if so."""
    if not shutil.which("bwrap"):
        return "bubblewrap is not installed"
    if owners and not has_many_users():
        return "this user has no subordinate IDs (/etc/subuid and newuidmap)"
    with tempfile.TemporaryDirectory() as empty:
        overlay = ["--overlay-src", empty, "--tmp-overlay", empty]
        trial = process.capture(["bwrap", "--unshare-net", "--ro-bind", "/", "/", *overlay, "true"])
    return f"bubblewrap 0.11 or later must work ({trial.stderr.strip()})" if trial.status else None


@contextmanager
def command(store: Store, image: Image, job: Job) -> Iterator[list[str]]:
    from jaxstack.oci import unpack

    # Overlayfs refuses a folder that is named twice; the upper place is the one that counts.
    layers = list(dict.fromkeys(reversed(unpack.folders(store, image.layers))))[::-1]
    line = emulation.prefix(store.cache, image.arch) if job.owners or job.interactive else []
    if os.geteuid() != 0 and (job.owners or job.interactive) and has_many_users():
        line += ["unshare", "--map-root-user", "--map-auto", "bwrap"]
    else:
        line += ["bwrap"] if os.geteuid() == 0 else ["bwrap", "--unshare-user", "--uid", "0", "--gid", "0"]
    line += ["--die-with-parent", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--hostname", HOSTNAME]
    line += ["--cap-drop", "ALL", *_each("--cap-add", [f"CAP_{name}" for name in _CAPABILITIES.split()])]
    with store.cache.scratch() as top:
        (top / "etc").mkdir()
        (top / "etc/hosts").write_text(f"127.0.0.1 {HOSTNAME}\n")
        for name in ("hosts", "resolv.conf") if job.network else ():
            if Path("/etc", name).exists():
                shutil.copyfile(Path("/etc", name), top / "etc" / name)
        for path in (top, top / "etc", *(top / "etc").iterdir()):
            path.chmod(0o755 if path.is_dir() else 0o644)
        line += [*_each("--overlay-src", [*map(str, layers), str(top)]), "--tmp-overlay", "/"]
        line += ["--chmod", "0755", "/", "--proc", "/proc", "--dev", "/dev", "--ro-bind", "/sys", "/sys"]
        line += ["--perms", "1777", "--tmpfs", "/dev/shm"]
        for mount in job.mounts:
            line += ["--bind" if mount.writable else "--ro-bind", str(mount.source), mount.target]
        line += [] if job.network else ["--unshare-net"]
        line += [] if job.interactive else ["--new-session"]
        line += ["--chdir", job.workdir or image.settings.get("WorkingDir") or "/", "--clearenv"]
        for name, value in {"HOME": "/root", **image.env, **job.env}.items():
            line += ["--setenv", name, value]
        yield [*line, "--", *job.command]


def _each(option: str, values: list[str]) -> list[str]:
    return [part for value in values for part in (option, value)]
