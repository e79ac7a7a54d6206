"""The image's unpacked layers, overlaid in a bubblewrap sandbox. Needs no daemon and no privileges."""

import os
import shlex
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from jaxstack import conda
from jaxstack.errors import InputError
from jaxstack.host import process
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store
from jaxstack.runtime import emulation, gpus, namespaces
from jaxstack.runtime.job import HOSTNAME, Job

# What Docker grants by default, less raw sockets and device nodes.
_CAPABILITIES = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL NET_BIND_SERVICE SETGID SETUID SYS_CHROOT"
_MOUNT_OPTION_BYTES = 3900


@cache
def is_installed() -> bool:
    """Whether the host has a bubblewrap that works and has overlays, which came in 0.11."""
    if not shutil.which("bwrap"):
        return False
    with tempfile.TemporaryDirectory() as empty:
        overlay = ["--overlay-src", empty, "--tmp-overlay", empty]
        return (
            process.capture(["bwrap", "--unshare-net", "--ro-bind", "/", "/", *overlay, "true"]).status == 0
        )


@contextmanager
def command(store: Store, image: Image, job: Job) -> Iterator[list[str]]:
    from jaxstack.oci import unpack

    devices, driver = (gpus.devices(), gpus.driver()) if job.gpus else ([], [])
    # Overlayfs refuses a folder that is named twice, and only its upper position matters.
    layers = list(dict.fromkeys(reversed(unpack.folders(store, image.layers))))[::-1]
    uid, gid, home = _account(layers, job.user_in(image))
    program = "bwrap" if is_installed() else str(conda.tool(store.cache, "bwrap"))
    is_root = os.geteuid() == 0
    many_users = is_root or ((job.owners or job.interactive) and not uid and namespaces.has_many_users())

    line = emulation.prefix(store.cache, image.arch) if job.owners or job.interactive else []
    env, inside = {"HOME": home, **image.env, **job.env}, list(job.command)
    if job.gpus and gpus.LIBRARIES not in env.setdefault("LD_LIBRARY_PATH", gpus.LIBRARIES).split(":"):
        env["LD_LIBRARY_PATH"] += f":{gpus.LIBRARIES}"
    with store.cache.scratch() as scratch:
        files = {}
        if job.owners:
            files["/dev/restore.sh"] = _restoring(unpack.altered(store, image.layers))
            inside = ["/bin/sh", "/dev/restore.sh", *inside]
        if many_users and not is_root:
            line += ["unshare", "--map-root-user", "--map-auto"]
        elif job.owners and not is_root:
            log = job.owners_log or scratch / "owners"
            line += [sys.executable, "-IS", str(Path(__file__).with_name("owners.py")), str(log)]
            # apt checks that it has really switched to its download user.
            files["/dev/apt.conf"], env["APT_CONFIG"] = 'APT::Sandbox::User "root";\n', "/dev/apt.conf"
        if is_root and (uid or gid):
            groups = "--init-groups" if home != "/" else "--clear-groups"
            inside = ["/usr/bin/setpriv", f"--reuid={uid}", f"--regid={gid}", groups, "--", *inside]

        outer, sources = _with_short_names(program, [*layers, _host_files(scratch / "top", job.network)])
        line += [*outer, program]
        line += [] if many_users else ["--unshare-user", "--uid", str(uid), "--gid", str(gid)]
        line += [
            "--die-with-parent",
            "--unshare-pid",
            "--unshare-ipc",
            "--unshare-uts",
            "--hostname",
            HOSTNAME,
        ]
        capabilities = [f"CAP_{name}" for name in _CAPABILITIES.split() if is_root or not uid]
        line += ["--cap-drop", "ALL", *_each("--cap-add", capabilities)]
        line += [*_each("--overlay-src", sources), "--tmp-overlay", "/"]
        line += ["--chmod", "0755", "/", "--proc", "/proc", "--dev", "/dev", "--ro-bind", "/sys", "/sys"]
        line += ["--perms", "1777", "--tmpfs", "/dev/shm"]
        for target, text in files.items():
            (source := scratch / Path(target).name).write_bytes(os.fsencode(text))
            line += ["--ro-bind", str(source), target]
        for device in devices:
            line += ["--dev-bind", str(device), str(device)]
        for mount in [*driver, *job.mounts]:
            line += ["--dir", str(Path(mount.target).parent)] if uid else []  # else only root may enter it
            line += ["--bind" if mount.writable else "--ro-bind", str(mount.source), mount.target]
        line += [] if job.network else ["--unshare-net"]
        line += [] if job.interactive else ["--new-session"]
        workdir = job.workdir or image.settings.get("WorkingDir") or "/"
        if not any(os.path.lexists(f"{layer}/{workdir}") for layer in layers):
            line += [] if job.workdir else ["--dir", workdir]
        line += ["--chdir", workdir, "--clearenv"]
        for name, value in env.items():
            line += ["--setenv", name, value]
        yield [*line, "--", *inside]


def _each(option: str, values: list[str]) -> list[str]:
    return [part for value in values for part in (option, value)]


def _host_files(top: Path, network: bool) -> Path:
    """A top layer with the files that resolve host names."""
    (top / "etc").mkdir(parents=True)
    (top / "etc/hosts").write_text(f"127.0.0.1 {HOSTNAME}\n")
    for name in ("hosts", "resolv.conf") if network else ():
        if Path("/etc", name).exists():
            shutil.copyfile(Path("/etc", name), top / "etc" / name)
    for path in (top, top / "etc", *(top / "etc").iterdir()):
        path.chmod(0o755 if path.is_dir() else 0o644)
    return top


def _with_short_names(program: str, layers: Sequence[Path]) -> tuple[list[str], list[str]]:
    """bubblewrap 0.11 puts every layer's path into one mount option, which the kernel cuts at 4 KiB.

    Where they would not fit, an outer bubblewrap mounts the layers under short names first.
    """
    paths = [str(layer.resolve()) for layer in layers]
    if sum(len(os.fsencode(f"/oldroot{path}:")) for path in paths) < _MOUNT_OPTION_BYTES:
        return [], paths
    spare = next(filter(Path.is_dir, map(Path, ("/boot", "/media", "/srv"))), Path("/mnt"))
    names = [f"{spare}/{number}" for number in range(len(paths))]
    binds = [part for path, name in zip(paths, names, strict=True) for part in ("--ro-bind", path, name)]
    return [program, "--die-with-parent", "--dev-bind", "/", "/", "--tmpfs", str(spare), *binds], names


def _restoring(altered: dict[str, tuple[int, int, int]]) -> str:
    """A script that gives files the owners and modes which they lack on the host, then runs its arguments."""
    owners, modes = defaultdict(list), defaultdict(list)
    for path, (uid, gid, mode) in altered.items():
        if uid or gid:
            owners[f"/bin/chown -fh {uid}:{gid}"].append(f"/{path}")
        if mode >= 0:
            modes[f"/bin/chmod -f {mode:05o}"].append(f"/{path}")
    lines = [
        f"{action} {shlex.join(paths[start : start + 500])}\n"
        for action, paths in (owners | modes).items()
        for start in range(0, len(paths), 500)
    ]
    return "".join([*lines, 'exec "$@"\n'])


def _account(layers: Sequence[Path], user: str) -> tuple[int, int, str]:
    """The user ID, group ID and home folder for `USER` or `USER:GROUP`, as Docker finds them."""

    def entry(table: str, key: str) -> list[str]:
        path = next(filter(Path.is_file, (layer / "etc" / table for layer in reversed(layers))), None)
        for line in path.read_text(errors="replace").splitlines() if path else ():
            if key in (fields := line.split(":"))[0:3:2]:
                return fields
        if not key.isdecimal():
            raise InputError(f"the image's /etc/{table} has no `{key}`.")
        return ["", "", key, "0", "", "/"]

    if user == "root":
        return 0, 0, "/root"
    name, _, group = user.partition(":")
    account = entry("passwd", name)
    return int(account[2]), int(entry("group", group)[2] if group else account[3]), account[5]
