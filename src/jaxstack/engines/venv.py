"""The layer that makes the wheels a venv and lets the image explain itself."""

from collections.abc import Iterator, Mapping

from jaxstack import conda
from jaxstack.base.model import Base, load_describe_script
from jaxstack.cache import Cache, Table, key_of
from jaxstack.host import process
from jaxstack.pins import format
from jaxstack.source.files import File
from jaxstack.spec import ImageSpec

_SCRIPTS = Table("activate", dict[str, str], shared=True)


def make_files(cache: Cache, base: Base, spec: ImageSpec, versions: Mapping[str, str]) -> list[File]:
    described = load_describe_script()["files"](
        spec.facts, versions, base.system, spec.environment(base.image.env)["PATH"]
    )
    texts = {**described, format.IN_IMAGE: spec.lock.bare()}
    generated = [File(path, text.encode(), 0o644) for path, text in texts.items()]
    return [*_make_venv(cache, base.python or "", spec.python), *spec.files, *generated]


def _make_venv(cache: Cache, interpreter: str, python: str) -> Iterator[File]:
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
    for name, text in _make_activation_scripts(cache, python).items():
        yield File(f"opt/venv/bin/{name}", text.encode(), 0o644)


def _make_activation_scripts(cache: Cache, python: str) -> dict[str, str]:
    def make() -> dict[str, str]:
        program = (
            "import venv; builder = venv.EnvBuilder(); context = builder.ensure_directories('venv');"
            "context.env_dir = '/opt/venv'; builder.setup_scripts(context)"
        )
        with cache.scratch() as scratch:
            process.run([conda.fetch_tool(cache, f"python{python}"), "-I", "-c", program], cwd=scratch)
            paths = sorted((scratch / "venv/bin").glob("[aA]ctivate*"))
            return {path.name: path.read_bytes().decode() for path in paths}

    key = key_of([package.sha256 for package in conda.read_pins(f"python{python}", "linux-64")])
    return cache.get_or_make(_SCRIPTS, key, make)
