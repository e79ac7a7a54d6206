"""Installing wheels straight into a layer. `installer` decides where each file goes."""

import base64
import errno
import hashlib
import io
import posixpath
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, cast

import installer
from installer.destinations import WheelDestination
from installer.records import Hash, RecordEntry, parse_record_file
from installer.scripts import Script
from installer.sources import WheelFile
from installer.utils import Scheme, construct_record_file, fix_shebang

from jaxstack.base.bytecode import Compilers, cache_path
from jaxstack.errors import JaxstackError
from jaxstack.oci.writer import LayerWriter
from jaxstack.wheels import zipmembers

VENV = "opt/venv"
INTERPRETER = f"/{VENV}/bin/python"
MAX_SOURCE = 64 << 20
"""A larger .py file gets no bytecode, as compiling it would take gigabytes."""


@contextmanager
def _reading(what: str) -> Iterator[None]:
    """A damaged zip makes `zipfile` and `installer` raise errors of a dozen kinds. Disk errors pass."""
    try:
        yield
    except Exception as error:
        of_disk = isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)
        if of_disk or isinstance(error, CancelledError | MemoryError):
            raise
        raise JaxstackError(f"{what}: {error.args[-1] if error.args else repr(error)}") from None


@dataclass(frozen=True)
class _Member:
    """Passed through `installer` in place of an open file, so that nothing is inflated on the way."""

    info: zipfile.ZipInfo
    hash: str


class _Source(WheelFile):
    def get_contents(self) -> Iterator[Any]:
        hashes = {
            path: hash_ for path, hash_, _ in parse_record_file(self.read_dist_info("RECORD").splitlines())
        }
        for info in self._zipfile.infolist():
            parts = info.filename.split("/")
            if info.is_dir() or "__pycache__" in parts:
                continue
            if ".." in parts or not parts[0]:
                raise ValueError(f"{info.filename} would leave the wheel's folder")
            path = posixpath.normpath(info.filename)
            if path == self.data_dir:
                raise ValueError(f"{path} is a file, not a folder")
            is_executable = bool(info.external_attr >> 16 & 0o111)
            yield (path, "", ""), _Member(info, hashes.get(info.filename, "")), is_executable

    @property
    def dist_info_filenames(self) -> list[str]:
        prefix = f"{self.dist_info_dir}/"
        return [name.removeprefix(prefix) for name in self._zipfile.namelist() if name.startswith(prefix)]


class Installation(WheelDestination):
    """One wheel on its way into a layer. `finish` adds its bytecode and RECORD."""

    def __init__(
        self, path: Path, layer: LayerWriter, compilers: Compilers, metadata: Mapping[str, bytes]
    ) -> None:
        self.contents: dict[str, str] = {}
        """The CRC and size of each file, by its path in the image."""
        self._layer, self._python, self._bytecode = layer, compilers.python, compilers.batch()
        self._site = f"{VENV}/lib/python{self._python}/site-packages"
        self._records: list[RecordEntry] = []
        with _reading(f"{path.name} is not a sound wheel"), zipfile.ZipFile(path) as self._archive:
            source = _Source(self._archive)
            self._folders = {
                "purelib": self._site,
                "platlib": self._site,
                "scripts": f"{VENV}/bin",
                "headers": f"{VENV}/include/site/python{self._python}/{source.distribution}",
                "data": VENV,
            }
            installer.install(source, self, {"INSTALLER": b"jaxstack\n", **metadata})
        self._bytecode.send()

    def write_script(self, name: str, module: str, attr: str, section: Any) -> RecordEntry:
        if "/" in name or name in ("", ".", ".."):
            raise ValueError(f"its script {name} would leave the scripts' folder")
        if name == "pip3":  # pip names its own third script only when it installs itself
            self.write_script(f"pip{self._python}", module, attr, section)
        _, content = Script(name, module, attr, section).generate(INTERPRETER, "posix")
        return self.write_file(Scheme("scripts"), name, io.BytesIO(content), True)

    def write_file(self, scheme: Scheme, path: Any, stream: BinaryIO, is_executable: bool) -> RecordEntry:
        target = f"{self._folders[scheme]}/{path}"
        mode = 0o755 if is_executable or scheme == "scripts" else 0o644
        member = cast("_Member | BinaryIO", stream)
        if isinstance(member, _Member):
            with _reading(member.info.filename):
                if scheme != "scripts" or not self._needs_interpreter(member.info):
                    return self._copy(target, member, mode)
                stream = io.BytesIO(b"".join(zipmembers.chunks(self._archive, member.info)))
        with fix_shebang(stream, INTERPRETER) as fixed:
            content = fixed.read()
        self._layer.add_file(target, content, mode)
        return self._note(target, [content], len(content), zlib.crc32(content), "")

    def _needs_interpreter(self, script: zipfile.ZipInfo) -> bool:
        """The wheel format's rule for scripts. Others, such as uv's own binary, are copied like any file."""
        with self._archive.open(script) as file:
            return script.file_size <= MAX_SOURCE and file.read(8) == b"#!python"

    def _copy(self, target: str, member: _Member, mode: int) -> RecordEntry:
        info = member.info
        if deflated := zipmembers.deflated(self._archive, info):
            chunks = self._layer.add_deflated(target, deflated, mode)
        else:
            chunks = self._layer.add_passing(
                target, info.file_size, zipmembers.chunks(self._archive, info), mode
            )
        return self._note(target, chunks, info.file_size, info.CRC, member.hash)

    def _note(self, target: str, chunks: Iterable[bytes], size: int, crc: int, stated: str) -> RecordEntry:
        """Read the file through. As with pip, RECORD keeps any hash that the wheel states."""
        source: list[bytes] | None = [] if target.endswith(".py") and size <= MAX_SOURCE else None
        digest = None if stated.startswith("sha256=") else hashlib.sha256()
        for chunk in chunks:
            if source is not None:
                source.append(chunk)
            if digest:
                digest.update(chunk)
        # A package's own tests are never imported by a job, and take a third of the time to compile.
        if source is not None and "/tests/" not in target:
            self._bytecode.add(target, b"".join(source))
        value = base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=") if digest else stated[7:]
        self.contents[target] = f"{crc:08x}-{size}"
        self._records.append(RecordEntry(self._relative(target), Hash("sha256", value), size))
        return self._records[-1]

    def _relative(self, target: str) -> str:
        inside = target.removeprefix(f"{self._site}/")
        return inside if inside != target else posixpath.relpath(f"/{target}", f"/{self._site}")

    def finalize_installation(self, scheme: Scheme, record_file_path: str, records: Any) -> None:
        self._record_path = record_file_path

    def finish(self) -> None:
        for source, bytecode in self._bytecode.results():
            path = cache_path(source, self._python)
            self._layer.add_file(path, bytecode)
            self._records.append(RecordEntry(self._relative(path), None, None))
        records = {
            record.path: record for record in (*self._records, RecordEntry(self._record_path, None, None))
        }
        with construct_record_file((Scheme("purelib"), record) for record in records.values()) as record:
            self._layer.add_file(f"{self._site}/{self._record_path}", record.read())
