"""File owners in a user namespace that has only one user, where the kernel refuses every chown.

Run as a program, this starts a command under a seccomp filter. Calls that switch user report success and do
nothing. Each chown is passed to this process, which notes it; `apply_log` then puts the owners into the
tar that the command wrote. See seccomp_unotify(2). It imports only the standard library, to start quickly.
"""

# ruff: noqa: PTH115, PTH116, PTH123

import ctypes
import errno
import fcntl
import json
import os
import posixpath
import re
import resource
import select
import signal
import struct
import subprocess
import sys
import tarfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple


class _Calls(NamedTuple):
    """A processor's AUDIT_ARCH value and system call numbers."""

    arch: int
    seccomp: int
    chowns: dict[int, str]
    set_user: dict[int, int]
    """With the count of IDs that each takes."""
    set_group: tuple[int, ...]


_CALLS = {
    "x86_64": _Calls(
        0xC000003E,
        317,
        {92: "chown", 93: "fchown", 94: "lchown", 260: "fchownat"},
        {105: 1, 113: 2, 117: 3},
        (106, 114, 116, 119),
    ),
    "aarch64": _Calls(
        0xC00000B7, 277, {54: "fchownat", 55: "fchown"}, {146: 1, 145: 2, 147: 3}, (143, 144, 149, 159)
    ),
}
_LOAD, _IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _SUCCEED, _NOTIFY = 0x7FFF0000, 0x00050000, 0x7FC00000
_PR_SET_PDEATHSIG, _PR_SET_NO_NEW_PRIVS, _SET_MODE_FILTER, _NEW_LISTENER = 1, 38, 1, 8
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_REQUEST, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_OPENAT2, _RESOLVE_IN_ROOT, _AT_FDCWD, _AT_SYMLINK_NOFOLLOW = 437, 0x10, -100, 0x100
_UNCHANGED = -1


def apply_log(log: Path, archive: Path, top: str = "") -> bool:
    """Give the tar's entries the noted owners, and return whether the command tried to switch user.

    `top` is a pattern for the folder that the tar was made of.
    """
    noted = json.loads(log.read_bytes())
    owners = {re.sub(f"^{top}/", "", path): owner for path, owner in noted["owners"].items()}
    if owners:
        owned = archive.with_name("owned")
        with tarfile.open(archive, "r|") as source, tarfile.open(owned, "w|") as target:
            for member in source:
                member.uid, member.gid = owners.get(posixpath.normpath(member.name), (0, 0))
                target.addfile(member, source.extractfile(member) if member.isfile() else None)
        owned.replace(archive)
    return bool(noted["switched"])


class _Supervisor:
    def __init__(self) -> None:
        self._calls = _CALLS[os.uname().machine]
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._chowns: list[tuple[int | str, int, int]] = []
        """A file given to another user is held open, so that its final name is known after any renaming."""
        self._switched = False

    def run(self, command: list[str]) -> int:
        self._libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        listener = self._install_filter()
        child = subprocess.Popen(command)
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
        while child.poll() is None:
            if select.select([listener], [], [], 0.05)[0]:
                with suppress(FileNotFoundError):  # the caller was interrupted
                    self._answer(listener)
        return child.returncode if child.returncode >= 0 else 128 - child.returncode

    def dump_log(self) -> str:
        """A replaced file keeps its owner, since a program that copies the owner can only see root."""
        owners: dict[str, tuple[int, int]] = {}
        for file, uid, gid in self._chowns:
            path = file if isinstance(file, str) else _read_path(file).removesuffix(" (deleted)")
            before = owners.get(path, (0, 0))
            owners[path] = (before[0] if uid == _UNCHANGED else uid, before[1] if gid == _UNCHANGED else gid)
        kept = {path: owner for path, owner in owners.items() if any(owner)}
        return json.dumps({"owners": kept, "switched": self._switched})

    def _install_filter(self) -> int:
        """The filter binds this process too, which makes none of these calls."""
        calls = self._calls
        actions = dict.fromkeys([*calls.chowns, *calls.set_user], _NOTIFY)
        actions |= dict.fromkeys(calls.set_group, _SUCCEED)
        program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, calls.arch), (_RETURN, 0, 0, _ALLOW), (_LOAD, 0, 0, 0)]
        for number, action in actions.items():
            program += [(_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, action)]
        program.append((_RETURN, 0, 0, _ALLOW))
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
        self._libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        filter_program = struct.pack("HP", len(program), ctypes.addressof(code))
        try:
            return self._syscall(calls.seccomp, _SET_MODE_FILTER, _NEW_LISTENER, filter_program)
        except OSError as error:
            sys.exit(
                f"this host allows no seccomp listener ({error.strerror}). Ask its administrator for "
                "subordinate IDs: `apt-get install uidmap`, and a range in /etc/subuid and /etc/subgid."
            )

    def _syscall(self, *arguments: int | bytes) -> int:
        words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
        if (result := int(self._libc.syscall(*words))) < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return result

    def _answer(self, listener: int) -> None:
        fcntl.ioctl(listener, _RECEIVE, request := bytearray(_REQUEST.size))
        identifier, pid, _, number, _, _, *arguments = _REQUEST.unpack(request)
        failure = 0
        try:
            if number in self._calls.set_user:
                users = arguments[: self._calls.set_user[number]]
                self._switched |= any(_to_signed(user) > 0 for user in users)
            else:
                self._chown(f"/proc/{pid}", self._calls.chowns[number], arguments)
        except OSError as error:
            failure = error.errno or errno.EIO
        fcntl.ioctl(listener, _SEND, _RESPONSE.pack(identifier, 0, -failure, 0))

    def _chown(self, process: str, call: str, arguments: list[int]) -> None:
        if call == "fchownat":
            folder, address, uid, gid, flags = arguments[:5]
        elif call == "fchown":
            address, flags, (folder, uid, gid) = 0, 0, arguments[:3]
        else:
            folder, flags = _AT_FDCWD, _AT_SYMLINK_NOFOLLOW if call == "lchown" else 0
            address, uid, gid = arguments[:3]
        folder, uid, gid = map(_to_signed, (folder, uid, gid))
        start = f"{process}/cwd" if folder == _AT_FDCWD else f"{process}/fd/{folder}"
        name = _read_string(process, address) if address else ""
        file = self._open(process, start, name, flags) if name else os.open(start, os.O_PATH)
        with suppress(OSError):  # so that it counts as changed
            status = os.stat(file)
            os.utime(f"/proc/self/fd/{file}", ns=(status.st_atime_ns, status.st_mtime_ns))
        if uid > 0 or gid > 0:
            self._chowns.append((file, uid, gid))
        else:
            self._chowns.append((_read_path(file), uid, gid))
            os.close(file)

    def _open(self, process: str, start: str, name: str, flags: int) -> int:
        """Look the name up as the process would, which may be in a chroot."""
        with ExitStack() as opened:
            opened.callback(os.close, root := os.open(f"{process}/root", os.O_PATH))
            if not name.startswith("/"):
                name = posixpath.join(posixpath.relpath(os.readlink(start), _read_path(root)), name)
            mode = os.O_PATH | (os.O_NOFOLLOW if flags & _AT_SYMLINK_NOFOLLOW else 0)
            how = struct.pack("3Q", mode, 0, _RESOLVE_IN_ROOT)
            while True:
                with suppress(BlockingIOError):  # the kernel asks for a retry after a concurrent rename
                    return self._syscall(_OPENAT2, root, os.fsencode(name), how, len(how))


def _to_signed(argument: int) -> int:
    return ctypes.c_int(argument).value


def _read_path(file: int) -> str:
    return os.readlink(f"/proc/self/fd/{file}")


def _read_string(process: str, address: int) -> str:
    with open(f"{process}/mem", "rb", buffering=0) as memory:
        return os.fsdecode(os.pread(memory.fileno(), 4096, address).partition(b"\0")[0])


if __name__ == "__main__":
    supervisor = _Supervisor()
    status = supervisor.run(sys.argv[2:])
    Path(sys.argv[1]).write_text(supervisor.dump_log())
    sys.exit(status)
