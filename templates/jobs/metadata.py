"""Asks a project's build backend for its metadata, and notes which of the project's files it read.

Usage: metadata.py TOOLS SOURCE RESULT, in the project's folder. TOOLS holds the backend, installed.
"""

import json
import os
import site
import sys
import tempfile
from pathlib import Path

tools, source, result = sys.argv[1:]
site.addsitedir(tools)
os.environ |= {"PYTHONPATH": tools, "PATH": f"{tools}/bin:{os.environ['PATH']}"}
read = set()


def note_read(event, arguments):
    if event in ("open", "os.listdir", "os.scandir") and isinstance(arguments[0], (str, os.PathLike)):
        read.add(os.path.abspath(arguments[0]))  # noqa: PTH100


def run_in_this_process(command, cwd=None, extra_environ=None):
    import runpy

    os.environ.update(extra_environ or {})
    sys.argv = list(command[1:])
    runpy.run_path(sys.argv[0], run_name="__main__")


def main():
    from build import ProjectBuilder

    builder = ProjectBuilder(Path.cwd(), runner=run_in_this_process)
    sys.addaudithook(note_read)
    if builder.check_dependencies("wheel"):
        answer = {"missing": sorted(builder.get_requires_for_build("wheel"))}
    else:
        with tempfile.TemporaryDirectory() as folder:
            answer = {"metadata": Path(builder.metadata_path(folder), "METADATA").read_text("utf-8")}
    answer["read"] = sorted(os.path.relpath(path, source) for path in read if path.startswith(source))
    Path(result).write_text(json.dumps(answer))


main()
