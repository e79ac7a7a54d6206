"""A freshly built wheel, written again so that its bytes depend on its files alone."""

import zipfile
from pathlib import Path

from jaxstack.errors import InputError, JaxstackError
from jaxstack.oci.writer import read_chunks
from jaxstack.pins.format import Pin
from jaxstack.pins.origins import Git, Local
from jaxstack.source import kinds


def repack(pin: Pin, wheel: Path, folder: Path) -> Path:
    """Backends differ in the times, order and modes that they write, and hosts in how they compress."""
    try:
        with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(folder / wheel.name, "w") as target:
            for name in sorted({name for name in source.namelist() if not name.endswith("/")}):
                member, entry = source.getinfo(name), zipfile.ZipInfo(name)
                entry.external_attr = (0o100755 if member.external_attr >> 16 & 0o111 else 0o100644) << 16
                entry.file_size = member.file_size
                with source.open(member) as content, target.open(entry, "w") as copy:
                    if name.endswith(".dist-info/RECORD"):
                        copy.writelines(line + b"\n" for line in sorted(content.read().splitlines()))
                    copy.write(start := content.read(kinds.EXAMINED_BYTES))
                    copy.writelines(read_chunks(content))
                _refuse_unfit(pin, name, kinds.classify(f"/{name}", start))
    except zipfile.BadZipFile as error:
        raise JaxstackError(f"the backend of {pin.name} wrote a damaged wheel: {error}") from None
    return folder / wheel.name


def _refuse_unfit(pin: Pin, name: str, kind: kinds.Kind) -> None:
    """A published archive is as its authors made it, and only local source holds the user's logins."""
    if kind in kinds.UNFIT and isinstance(pin.origin, Local | Git if kind == "pointer" else Local):
        raise InputError(f"{name}, in the wheel of {pin.name}, {kinds.UNFIT[kind]}.")
