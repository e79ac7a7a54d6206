"""The image's unpacked layers, overlaid in a bubblewrap sandbox. Needs no daemon and no privileges."""

import os
import shlex
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from jaxstack import conda
from jaxstack.errors import InputError
from jaxstack.host import process
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store
from jaxstack.runtime import emulation, gpus, namespaces
from jaxstack.runtime.job import HOSTNAME, Job, Mount

# What Docker grants by default, less raw sockets and device nodes.
_CAPABILITIES = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL NET_BIND_SERVICE SETGID SETUID SYS_CHROOT"
_ISOLATION = f"--die-with-parent --unshare-pid --unshare-ipc --unshare-uts --hostname {HOSTNAME}"
_SYSTEM_FOLDERS = "--chmod 0755 / --proc /proc --dev /dev --ro-bind /sys /sys --perms 1777 --tmpfs /dev/shm"
_MOUNT_OPTION_BYTES = 3900


@cache
def is_installed() -> bool:
    """Whether the host has a bubblewrap that works and has overlays, which came in 0.11."""
    if not shutil.which("bwrap"):
        return False
    with tempfile.TemporaryDirectory() as empty:
        overlay = ["--overlay-src", empty, "--tmp-overlay", empty]
        trial = ["bwrap", "--unshare-net", "--ro-bind", "/", "/", *overlay, "true"]
        return process.capture(trial).status == 0


@contextmanager
def command(store: Store, image: Image, job: Job) -> Iterator[list[str]]:
    from jaxstack.oci import unpack

    devices, driver = (gpus.find_devices(), gpus.find_driver()) if job.gpus else ([], [])
    # Overlayfs refuses a folder that is named twice, and only its upper position matters.
    layers = list(dict.fromkeys(reversed(unpack.unpack(image.layers))))[::-1]
    uid, gid, home = _find_account(layers, job.user_in(image))
    program = "bwrap" if is_installed() else str(conda.fetch_tool(store, "bwrap"))
    with store.scratch() as scratch:
        outer, sources = _shorten_paths(program, [*layers, _write_host_files(scratch / "top", job.network)])
        sandbox = _Sandbox(scratch, list(job.command), {"HOME": home, **image.env, **job.env})
        sandbox.options += [*_ISOLATION.split(), *_repeat("--overlay-src", sources), "--tmp-overlay", "/"]
        sandbox.options += _SYSTEM_FOLDERS.split()
        if job.owners or job.interactive:
            sandbox.wrappers += emulation.prepare(store, image.arch)
        if job.owners:
            sandbox.add_file("/dev/restore.sh", _make_restore_script(unpack.list_altered(image.layers)))
            sandbox.command[:0] = ["/bin/sh", "/dev/restore.sh"]
        sandbox.set_user(job, uid, gid, home)
        if job.gpus:
            sandbox.add_gpus(devices)
        sandbox.add_mounts([*driver, *job.mounts], for_root=not uid)
        sandbox.options += [] if job.network else ["--unshare-net"]
        sandbox.options += [] if job.interactive else ["--new-session"]
        workdir = job.workdir or image.settings.get("WorkingDir") or "/"
        if not job.workdir and not any(os.path.lexists(f"{layer}/{workdir}") for layer in layers):
            sandbox.options += ["--dir", workdir]
        yield sandbox.join([*outer, program], workdir)


@dataclass
class _Sandbox:
    """The parts of a command line: `wrappers` start bubblewrap, which takes `options` and runs `command`."""

    scratch: Path
    command: list[str]
    env: dict[str, str]
    wrappers: list[str] = field(default_factory=list)
    options: list[str] = field(default_factory=list)

    def set_user(self, job: Job, uid: int, gid: int, home: str) -> None:
        """Root switches user inside. Others get a user namespace, with subordinate IDs if needed."""
        is_root = os.geteuid() == 0
        if is_root:
            if uid or gid:
                groups = "--init-groups" if home != "/" else "--clear-groups"
                self.command[:0] = ["/usr/bin/setpriv", f"--reuid={uid}", f"--regid={gid}", groups, "--"]
        elif (job.owners or job.interactive) and not uid and namespaces.has_many_users():
            self.wrappers += ["unshare", "--map-root-user", "--map-auto"]
        else:
            self.options += ["--unshare-user", "--uid", str(uid), "--gid", str(gid)]
            if job.owners:
                self._record_owners(job.owners_log)
        capabilities = [f"CAP_{name}" for name in _CAPABILITIES.split() if is_root or not uid]
        self.options += ["--cap-drop", "ALL", *_repeat("--cap-add", capabilities)]

    def _record_owners(self, log: Path | None) -> None:
        supervisor = Path(__file__).with_name("owners.py")
        self.wrappers += [sys.executable, "-IS", str(supervisor), str(log or self.scratch / "owners")]
        # apt checks that it has really switched to its download user.
        self.add_file("/dev/apt.conf", 'APT::Sandbox::User "root";\n')
        self.env["APT_CONFIG"] = "/dev/apt.conf"

    def add_file(self, target: str, text: str) -> None:
        (source := self.scratch / Path(target).name).write_bytes(os.fsencode(text))
        self.options += ["--ro-bind", str(source), target]

    def add_gpus(self, devices: Sequence[Path]) -> None:
        for device in devices:
            self.options += ["--dev-bind", str(device), str(device)]
        if gpus.LIBRARIES not in self.env.setdefault("LD_LIBRARY_PATH", gpus.LIBRARIES).split(":"):
            self.env["LD_LIBRARY_PATH"] += f":{gpus.LIBRARIES}"

    def add_mounts(self, mounts: Sequence[Mount], *, for_root: bool) -> None:
        for mount in mounts:
            if not for_root:  # Only root may enter a folder that bubblewrap makes by itself.
                self.options += ["--dir", str(Path(mount.target).parent)]
            self.options += ["--bind" if mount.writable else "--ro-bind", str(mount.source), mount.target]

    def join(self, bubblewrap: Sequence[str], workdir: str) -> list[str]:
        env = [part for name, value in self.env.items() for part in ("--setenv", name, value)]
        options = [*self.options, "--chdir", workdir, "--clearenv", *env]
        return [*self.wrappers, *bubblewrap, *options, "--", *self.command]


def _repeat(option: str, values: list[str]) -> list[str]:
    return [part for value in values for part in (option, value)]


def _write_host_files(top: Path, network: bool) -> Path:
    """A top layer with the files that resolve host names."""
    (top / "etc").mkdir(parents=True)
    (top / "etc/hosts").write_text(f"127.0.0.1 {HOSTNAME}\n")
    for name in ("hosts", "resolv.conf") if network else ():
        if Path("/etc", name).exists():
            shutil.copyfile(Path("/etc", name), top / "etc" / name)
    for path in (top, top / "etc", *(top / "etc").iterdir()):
        path.chmod(0o755 if path.is_dir() else 0o644)
    return top


def _shorten_paths(program: str, layers: Sequence[Path]) -> tuple[list[str], list[str]]:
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


def _make_restore_script(altered: dict[str, tuple[int, int, int]]) -> str:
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


def _find_account(layers: Sequence[Path], user: str) -> tuple[int, int, str]:
    """The user ID, group ID and home folder for `USER` or `USER:GROUP`, as Docker finds them."""

    def look_up(table: str, key: str) -> list[str]:
        path = next(filter(Path.is_file, (layer / "etc" / table for layer in reversed(layers))), None)
        for line in path.read_text(errors="replace").splitlines() if path else ():
            if key in (fields := line.split(":"))[0:3:2]:  # the name and the ID
                return fields
        if not key.isdecimal():
            raise InputError(f"the image's /etc/{table} has no `{key}`.")
        return ["", "", key, "0", "", "/"]

    if user == "root":
        return 0, 0, "/root"
    name, _, group = user.partition(":")
    account = look_up("passwd", name)
    return int(account[2]), int(look_up("group", group)[2] if group else account[3]), account[5]
