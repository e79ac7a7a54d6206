"""What this host's kernel lets this user do with namespaces, and what to ask for where it does not."""

import getpass
import os
import shutil
import sys
from functools import cache
from pathlib import Path

from jaxstack.host import process

# It mounts what the sandbox needs, and exits with the name of the step that the kernel refused.
_PROBE = """
import ctypes, os, sys
libc, user, group = ctypes.CDLL(None), os.geteuid(), os.getegid()
try:
    assert not libc.unshare(0x10000000 | 0x20000 | 0x20000000 | 0x40000000)  # user, mount, PID, network
    for name, text in {"setgroups": "deny", "uid_map": f"0 {user} 1", "gid_map": f"0 {group} 1"}.items():
        os.write(os.open(f"/proc/self/{name}", os.O_WRONLY), text.encode())
    assert not libc.mount(b"none", b"/tmp", b"tmpfs", 0, None)
except (AssertionError, OSError):
    sys.exit("namespace")
os.chdir("/tmp")
for name in "abcd":
    os.mkdir(name)
if libc.mount(b"none", b"d", b"overlay", 0, b"lowerdir=a,upperdir=b,workdir=c,userxattr"):
    sys.exit("overlay")
"""
_SETTINGS = (
    ("user.max_user_namespaces", "0", "15000"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
    ("user.max_mnt_namespaces", "0", "15000"),
    ("user.max_pid_namespaces", "0", "15000"),
    ("user.max_net_namespaces", "0", "15000"),
)
"""Each with the value that forbids the sandbox, and one that allows it."""


def has_many_users() -> bool:
    """Whether this user may own files as others inside a namespace: root, or one with subordinate IDs."""
    if os.geteuid() == 0:
        return True
    ranges = Path("/etc/subuid").read_text().splitlines() if Path("/etc/subuid").exists() else []
    listed = any(line.split(":")[0] in (getpass.getuser(), str(os.geteuid())) for line in ranges)
    return listed and shutil.which("newuidmap") is not None


@cache
def obstacle() -> str | None:
    """Why no bubblewrap can work here, and what would change that."""
    if sys.platform != "linux":
        return "the sandbox needs Linux"
    if not (refused := process.capture([sys.executable, "-IS", "-c", _PROBE]).stderr.strip()):
        return None
    wanted = []
    for name, forbids, allows in _SETTINGS:
        path = Path("/proc/sys", *name.split("."))
        if path.exists() and path.read_text().strip() == forbids:
            wanted.append(f"{name}={allows}")
    if wanted:
        return f"the kernel forbids namespaces. Ask the administrator to run `sysctl -w {' '.join(wanted)}`"
    if refused == "overlay":
        return (
            f"Linux {os.uname().release} mounts no overlay in a user namespace. Ask the administrator for "
            "Linux 5.11 or later, with `modprobe overlay`"
        )
    return (
        "user namespaces are refused. Ask the administrator to allow unprivileged user namespaces; a "
        "container needs --privileged"
    )
