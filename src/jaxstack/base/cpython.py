"""conda-forge's CPython as a layer, less what would shadow Debian's own programs, headers and libraries."""

import re

from jaxstack import conda
from jaxstack.base.bytecode import SOURCE_TIME, Compilers, cache_path
from jaxstack.base.model import CONDA_PACKAGES
from jaxstack.host import progress
from jaxstack.host.platforms import Platform
from jaxstack.oci.layer import Layer
from jaxstack.oci.store import Store
from jaxstack.oci.writer import new_layer
from jaxstack.source import files

PREFIX = "/opt/python"

_UNUSED_PACKAGES = re.compile(r"tk|ld_impl_.*|libgomp|_openmp_mutex|ca-certificates")
_UNUSED_FILES = re.compile(
    r"""(
        conda-meta | CACHEDIR.TAG | compiler_compat | etc | man | sbin | [^/]*-conda-linux-gnu
        | ssl/(?!openssl\.cnf).*
        | bin/(?!python).* | include/(?!python).* | share/(?!zoneinfo).* | (bin|lib)/python3\.1
        | lib/(cmake|icu|pkgconfig|terminfo|lib(atomic|itm|quadmath)\..*|.*\.a|lib(?!python)[^/]*\.so)
        | lib/python[^/]*/(idlelib|tkinter|turtledemo|test|lib-dynload/_tkinter.*) | .*/__pycache__
    )(/.*)?""",
    re.VERBOSE,
)
_LINKS = {
    "ssl/cert.pem": "/etc/ssl/certs/ca-certificates.crt",
    "ssl/certs": "/etc/ssl/certs",
    "share/terminfo": "/usr/share/terminfo",
}


def pack(store: Store, python: str, platform: Platform) -> Layer:
    root = PREFIX.lstrip("/")
    pinned = conda.read_pins(f"python{python}", platform.conda)
    packages = [package for package in pinned if not _UNUSED_PACKAGES.fullmatch(package.identity[0])]
    if tuple(map(int, python.split("."))) < (3, 14):  # before then, only the linker used it
        packages = [package for package in packages if package.identity[0] != "zstd"]
    with (
        Compilers(store, python) as compilers,
        progress.step(f"adding CPython {python}"),
        store.scratch() as scratch,
        new_layer(store, "gzip", f"CPython {python}", SOURCE_TIME) as writer,
    ):
        conda.install(store, packages, scratch / "python", subdir=platform.conda, prefix=PREFIX)
        batch = compilers.batch()
        for source in sorted((scratch / "python").rglob("*")):
            relative = source.relative_to(scratch / "python").as_posix()
            if not _UNUSED_FILES.fullmatch(relative):
                files.from_host(f"{root}/{relative}", source, f"CPython {python}").add_to(writer)
                if relative.endswith(".py") and relative.startswith("lib/"):
                    batch.add(f"{root}/{relative}", source.read_bytes())
        for path, bytecode in batch.results():
            writer.add_file(cache_path(path, python), bytecode)
        for path, target in _LINKS.items():
            writer.add_symlink(f"{root}/{path}", target)
        writer.add_file(CONDA_PACKAGES, conda.format_manifest(packages).encode())
        return writer.finish()
