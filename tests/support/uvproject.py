"""A project with a workspace, a private index and a lock by the real uv."""

from contextlib import closing, contextmanager

from support.index import Index

_PYPROJECT = """\
[project]
name = "app"
version = "1"
requires-python = ">=3.11"
dependencies = ["jax[cuda12]", "lib", "private", "member", "windows; sys_platform == 'win32'"]
optional-dependencies = {train = ["trainer"]}
[dependency-groups]
dev = ["linter"]
[tool.uv]
override-dependencies = ["helper==1.0"]
workspace = {members = ["member"]}
sources = {member = {workspace = true}, private = {index = "ours"}}
index = [{name = "ours", url = "%s", explicit = true}]
"""


@contextmanager
def write_uv_project(folder, index):
    """Locked by uv with files from after `as_of`. Newer releases have come out since."""
    index.add_device_libraries()
    with closing(Index(folder.root.parent / "private")) as private:
        private.add("private", "1.0", {"private.py": f"ours = True  # {folder.root}"}, day=None)
        index.add("lib", "1.0", requires=["helper>1"], day="2025-09-01")
        index.add("nvidia-cublas-cu12", "12.2", day="2025-09-01")
        for name in ("helper", "trainer", "linter", "windows", "private", "member"):
            index.add(name, "1.0")
        folder.write("pyproject.toml", _PYPROJECT % private.url)
        folder.write(
            "member/pyproject.toml", '[project]\nname = "member"\nversion = "1"\n[tool.uv]\npackage = true\n'
        )
        folder.uv("lock")
        for name in ("lib", "helper", "trainer"):
            index.add(name, "2.0")
        yield folder
