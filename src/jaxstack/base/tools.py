"""The matrix's `tools`: conda-forge packages in a prefix of their own, as one layer."""

import json
import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from jaxstack import conda
from jaxstack.base.model import Base
from jaxstack.cache import Table, key_of
from jaxstack.errors import InputError
from jaxstack.host import progress
from jaxstack.oci.formats import LAYER_FORMAT
from jaxstack.oci.layer import Layer
from jaxstack.oci.store import Store
from jaxstack.oci.writer import new_layer
from jaxstack.source import files
from jaxstack.spec import TOOLS_PATH, ImageSpec

PREFIX = "/opt/tools"
PACKAGES = "opt/tools/conda-packages.json"
# conda-meta holds this host's paths. Bytecode would be stale, as the layer changes its sources' times.
_UNUSED = re.compile(r"(conda-meta|CACHEDIR\.TAG|share/(doc|info|man)|man|(.*/)?__pycache__)(/.*)?")
_LAUNCHER = f"""#!/bin/bash
# The tool's own dependencies are on PATH for the tool alone.
export CONDA_PREFIX={PREFIX} PATH={PREFIX}/bin:$PATH
for script in {PREFIX}/etc/conda/activate.d/*.sh; do [ ! -f "$script" ] || . "$script"; done
"""


@dataclass(frozen=True)
class _Tools:
    layer: Layer
    programs: list[str]


_TOOLS = Table("tool-layers", _Tools, lambda tools: [tools.layer.digest], shared=True)
_HIDDEN = Table("hidden-tools", list[str], shared=True)


def add(store: Store, base: Base, spec: ImageSpec) -> Base:
    """The base with the spec's tools as one more layer, if it has any."""
    if not spec.tools:
        return base
    listing = conda.format_manifest(spec.tool_packages)
    key = key_of(LAYER_FORMAT, spec.compression, spec.tools, listing, _LAUNCHER)
    tools = store.get_or_make(
        _TOOLS, key, lambda: _make(store, spec, listing), lambda tools: tools.layer.is_readable
    )
    for path in _find_hidden(store, base, tools.programs):
        name = path.rpartition("/")[2]
        progress.say(f"warning: /{path} comes first on PATH. The tool of that name is {TOOLS_PATH}/{name}.")
    return replace(
        base, image=base.image.with_layers([tools.layer]), system=base.system | {PACKAGES: listing}
    )


def _make(store: Store, spec: ImageSpec, listing: str) -> _Tools:
    label = f"tools: {' '.join(spec.tools)}"
    with (
        progress.step(f"adding {label}"),
        store.scratch() as scratch,
        new_layer(store, spec.compression, label) as writer,
    ):
        root = scratch / "tools"
        conda.install(store, spec.tool_packages, root, subdir=spec.platform.conda, prefix=PREFIX)
        programs = [path for name in spec.tools for path in _list_programs(root, spec, name)]
        for source in sorted(root.rglob("*")):
            if _UNUSED.fullmatch(relative := source.relative_to(root).as_posix()):
                continue
            path = f"{PREFIX}/{relative}".lstrip("/")
            if source.is_symlink():
                writer.add_symlink(path, str(source.readlink()))
            else:
                files.from_host(path, source, label).add_to(writer)
        launchers = {path.rpartition("/")[2]: shlex.quote(f"{PREFIX}/{path}") for path in programs}
        for name, program in launchers.items():
            writer.add_file(
                f"{TOOLS_PATH}/{name}".lstrip("/"), f'{_LAUNCHER}exec {program} "$@"\n'.encode(), 0o755
            )
        writer.add_file(PACKAGES, listing.encode())
        return _Tools(writer.finish(), sorted(launchers))


def _list_programs(root: Path, spec: ImageSpec, name: str) -> list[str]:
    (package,) = (each for each in spec.tool_packages if each.identity[0] == name)
    record = json.loads((root / "conda-meta" / f"{'-'.join(package.identity)}.json").read_bytes())
    if programs := sorted(path for path in record["files"] if re.fullmatch(r"s?bin/[^./][^/]*", path)):
        return programs
    raise InputError(f"`tools` names {name}, which has no program of its own. Name the package that has it.")


def _find_hidden(store: Store, base: Base, programs: list[str]) -> list[str]:
    def read() -> list[str]:
        from jaxstack.oci import scan

        paths = [
            f"{folder}/{name}" for name in programs for folder in ("usr/bin", "usr/sbin", "usr/local/bin")
        ]
        return sorted(scan.read(base.image.layers, paths))

    return store.get_or_make(_HIDDEN, key_of(base.image.digest, programs), read)
