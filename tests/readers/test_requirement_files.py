"""Requirements as projects write them, from the file to the installed package."""

import subprocess
from contextlib import closing

import pytest

from jaxstack.errors import InputError
from support import wheels
from support.index import Index
from support.project import TINY, Folder

STACK = "jax1.0.0-cpu-w"
WORKLOAD = "workloads: {w: {stacks: [jax1.0.0-cpu], %s}}\n"
PROJECT = """\
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "%s"
version = "1.0"
"""
TEXT = "# ours\nLib[Fast] >= 1  # why\n-r more/dev.txt\nother ; python_version < '3'\nlib[fast]>=1\n"


def read(folder, entry="requirements.txt"):
    project = folder.matrix(TINY, WORKLOAD % f"requirements: ['{entry}']").open()
    return project.locks(STACK).declared


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_nested_files_read_the_same_however_they_were_saved(tiny, encoding, newline):
    (tiny.root / "requirements.txt").write_text(TEXT, encoding, newline=newline)
    tiny.write(
        "more/dev.txt",
        "-c ../limits.txt\ntool==2 \\\n  --hash=sha256:00\n--extra-index-url https://me:pw@host/simple\n",
    )
    tiny.write("limits.txt", "helper<3\n")
    inputs = read(tiny)
    assert inputs.requirements[1:4] == ("lib[Fast]>=1", "tool==2", 'other; python_version < "3"')
    assert inputs.constraints == ("helper<3",)
    assert inputs.sources.extra == ("https://me:pw@host/simple",)
    assert "host" not in str(inputs)


def test_pyproject_gives_its_dependencies_and_chosen_extras(tiny):
    extras = '[project.optional-dependencies]\ntrain = ["b", "app[data]"]\ndata = ["c"]\ndocs = ["d"]\n'
    tiny.write("pyproject.toml", PROJECT % "app" + 'dependencies = ["a"]\n' + extras)
    assert read(tiny, "pyproject.toml[train]").requirements[1:-2] == ("a", "b", "c")
    with pytest.raises(InputError, match=r"no extra `trian`. Did you mean `train`"):
        read(tiny, "pyproject.toml[trian]")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lib\nlib=1.0\n", r"requirements.txt:2: `lib=1.0` is not a requirement"),
        ("--frobnicate\n", r"requirements.txt:1: no such option"),
        ("-r gone.txt\n", r"gone.txt: no such requirements file"),
        ("-r requirements.txt\n", r"recursively references itself"),
        ("./nowhere\n", r"requirements.txt:1: ./nowhere is not a wheel"),
        ("-r https://host/r.txt\n", r"Keep a copy in the project"),
        ("https://host/a.zip?private_token=abc\n", r"requirements.txt:1: this URL has a secret"),
        ("#" * 5_000_000, r"4 MiB at most"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_line_is_named(tiny, text, message):
    tiny.write("requirements.txt", text)
    with pytest.raises(InputError, match=message):
        read(tiny)


def git(folder, *arguments):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.org", "-C", folder, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def test_every_kind_of_source_is_locked_built_once_and_installed(tmp_path, cache):
    index = Index(tmp_path / "index", forward=True)
    folder = Folder(tmp_path / "my prôject", cache, index)
    try:
        index.add_jax()
        index.add("helper", "1.0")
        where = "import sys; open('legacy.py', 'w').write(f'built_by = {sys.base_prefix!r}')"
        options = "name='legacy', version='1.0', py_modules=['legacy'], setup_requires=['helper']"
        setup = f"{where}\nimport setuptools; setuptools.setup({options})"
        index.add_file(
            "legacy",
            wheels.sdist(
                index.folder,
                "legacy",
                "1.0",
                {"setup.py": setup, "PKG-INFO": "Metadata-Version: 2.2\nName: legacy\nVersion: 1.0\n"},
            ),
        )
        archive = wheels.sdist(
            index.folder, "archived", "1.0", {"pyproject.toml": PROJECT % "archived", "archived.py": ""}
        )
        for path in ("repo/named", "repo/sub/unnamed", "local"):
            name = path.rpartition("/")[2]
            top = "repo" if name == "named" else path
            folder.write(
                f"{top}/pyproject.toml", PROJECT % name + f'[tool.setuptools]\npy-modules = ["{name}"]\n'
            )
            folder.write(f"{top}/{name}.py", "value = 1")
        repo = (folder.root / "repo").rename(tmp_path / "repo")
        for command in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "first"]):
            git(repo, *command)
        commit = git(repo, "rev-parse", "HEAD")
        wheels.wheel(folder.root, "vendored", "1.0")
        folder.write(
            "requirements.txt",
            f"""
            legacy
            named @ git+{repo.as_uri()}@main
            git+{repo.as_uri()}#subdirectory=sub/unnamed
            {index.url.replace("simple", "files").replace("://", "://me:hunter2@")}/{archive.name}
            -e ./local
            vendored-1.0-py3-none-any.whl
            """,
        )
        folder.matrix(TINY, WORKLOAD % "requirements: [requirements.txt]").image(STACK)
        pins = folder.pins(STACK)
        assert pins["named"] == f"git+{repo.as_uri()}@{commit}"
        assert pins["unnamed"] == f"git+{repo.as_uri()}@{commit}#subdirectory=sub/unnamed"
        assert pins["local"] == "file:local"
        assert not any(b"hunter2" in path.read_bytes() for path in folder.root.glob("images/*/*"))

        folder.write("local/local.py", f"value = 2  # {tmp_path}")
        log = folder.run("build", "--no-test", "--locked", STACK).stderr
        assert "building local" in log
        assert "building named" not in log
        script = (
            "import archived, legacy, local, named, unnamed, vendored; print(legacy.built_by, local.value)"
        )
        output = folder.shell(STACK, f'python -c "{script}"; pip freeze')
    finally:
        index.close()
    assert output.startswith("/opt/python 2\n")
    assert f"named @ git+{repo.as_uri()}@{commit}" in output
    assert "hunter2" not in output


@pytest.mark.matrix
@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13", "3.14"])
def test_a_c_extension_is_compiled_for_the_images_python(tmp_path, cache, python):
    with closing(Index(tmp_path / "index", forward=True)) as index:
        index.add_jax()
        folder = Folder(tmp_path / "project", cache, index)
        folder.write(
            "fast/setup.py",
            "from setuptools import *\nsetup(name='fast', ext_modules=[Extension('fast', ['fast.c'])])",
        )
        folder.write(
            "fast/fast.c",
            """
            #include <Python.h>
            static PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast", PY_VERSION};
            PyMODINIT_FUNC PyInit_fast(void) { return PyModuleDef_Init(&module); }
            """,
        )
        folder.matrix(TINY, f"python: '{python}'\n", WORKLOAD % "packages: [./fast]")
        modules = "bz2, ctypes, curses, decimal, lzma, pyexpat, readline, sqlite3, ssl, uuid, zoneinfo"
        script = f"import fast, {modules}; zoneinfo.ZoneInfo('Asia/Tokyo'); print(fast.__doc__)"
        assert folder.shell(STACK, f'python -c "{script}"; ! command -v gcc').startswith(f"{python}.")
