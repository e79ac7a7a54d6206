"""Builds /build/source (or a folder of it) into a wheel, inside the image and with no network.

Writes a tar to stdout that holds the wheel or, if the backend asks for more than /build/tools has,
`missing.json`.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

VENV, SOURCE, OUT = Path("/tmp/venv"), Path("/tmp/source"), Path("/tmp/out")


def prepare() -> None:
    shutil.copytree("/build/source", SOURCE, symlinks=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", VENV], check=True)
    tools = sorted(Path("/build/tools").iterdir())
    pip = next(wheel for wheel in tools if wheel.name.startswith("pip-")) / "pip"
    install = [VENV / "bin/python", pip, "install", "--quiet", "--no-index", "--no-deps", "--no-compile"]
    subprocess.run([*install, *tools], stdout=sys.stderr, check=True)
    os.environ["PATH"] = f"{VENV}/bin:{os.environ['PATH']}"
    os.execv(VENV / "bin/python", [str(VENV / "bin/python"), "-I", *sys.argv])


def build() -> None:
    from build import ProjectBuilder

    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    OUT.mkdir()
    builder = ProjectBuilder(SOURCE / sys.argv[1])
    if builder.check_dependencies("wheel"):
        (OUT / "missing.json").write_text(json.dumps(sorted(builder.get_requires_for_build("wheel"))))
    else:
        builder.build("wheel", OUT)
    with results, tarfile.open(fileobj=results, mode="w|") as archive:
        archive.add(OUT, "out")


if __name__ == "__main__":
    build() if Path(sys.prefix) == VENV else prepare()
