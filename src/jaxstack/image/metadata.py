"""The layer that makes the wheels a venv and lets the image explain itself."""

import runpy
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from jaxstack import conda, process, shipped
from jaxstack.cache import Cache, key_of
from jaxstack.files import File
from jaxstack.image.base import DPKG_STATUS, Base
from jaxstack.spec import ImageSpec

MANIFEST = "opt/jaxstack/manifest.json"


@cache
def _describe() -> dict[str, Any]:
    return runpy.run_path(str(shipped.TEMPLATES / "rootfs/opt/jaxstack/describe.py"))


def debian_packages(system: Mapping[str, str]) -> dict[str, str]:
    return dict(_describe()["debian"](system.get(DPKG_STATUS, "")))


def files(cache: Cache, base: Base, spec: ImageSpec, versions: Mapping[str, str]) -> list[File]:
    described = _describe()["files"](spec.facts, versions, base.system)
    texts = {**described, "opt/jaxstack/requirements.txt": spec.lock.bare()}
    generated = [File(path, text.encode(), 0o644) for path, text in texts.items()]
    return [*_venv(cache, base.python or "", spec.python), *spec.files, *generated]


def _venv(cache: Cache, interpreter: str, python: str) -> Iterator[File]:
    """What `python -m venv` makes."""
    yield File("opt/venv/include")
    yield File("opt/venv/lib64", link="lib")
    yield File(f"opt/venv/bin/python{python}", link=interpreter)
    for name in ("python", "python3"):
        yield File(f"opt/venv/bin/{name}", link=f"python{python}")
    settings = (
        f"home = {interpreter.rpartition('/')[0]}\ninclude-system-site-packages = false\nversion = {python}\n"
    )
    yield File("opt/venv/pyvenv.cfg", settings.encode(), 0o644)
    for name, text in _activation_scripts(cache, python).items():
        yield File(f"opt/venv/bin/{name}", text.encode(), 0o644)


def _activation_scripts(cache: Cache, python: str) -> dict[str, str]:
    key = key_of([package.sha256 for package in conda.pinned(f"python{python}", "linux-64")])
    if not (scripts := cache.recall("activate", key)):
        program = (
            "import venv; builder = venv.EnvBuilder(); context = builder.ensure_directories('venv');"
            "context.env_dir = '/opt/venv'; builder.setup_scripts(context)"
        )
        with cache.scratch() as scratch:
            process.run([conda.tool(cache, f"python{python}"), "-I", "-c", program], cwd=scratch)
            paths = sorted((scratch / "venv/bin").glob("[aA]ctivate*"))
            scripts = {path.name: path.read_bytes().decode() for path in paths}
        cache.remember("activate", key, scripts)
    return dict(scripts)
