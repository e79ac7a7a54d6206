"""Writes an image's manifest, and the constraints that hold its JAX packages in place.

A Dockerfile runs this inside the image. jaxstack's direct engine calls `files` with the same facts.
"""

import json
import os
import re
import sys
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

DPKG_STATUS = "var/lib/dpkg/status"
CONDA_PACKAGES = "opt/python/conda-packages.json"


def files(
    facts: Mapping[str, Any], packages: Mapping[str, str], system: Mapping[str, str], search_path: str
) -> dict[str, str]:
    """Paths and their text. `system` holds the two files named above, where the image has them."""
    held = [f"{name}=={packages[name]}" for name in facts["held"] if name in packages]
    manifest = {
        "format": 1,
        **facts,
        "packages": dict(sorted(packages.items())),
        "conda": json.loads(system.get(CONDA_PACKAGES, "[]")),
        "debian": debian(system.get(DPKG_STATUS, "")),
    }
    return {
        "opt/jaxstack/manifest.json": json.dumps(manifest, indent=1) + "\n",
        "opt/jaxstack/constraints.txt": "".join(f"{line}\n" for line in held),
        "opt/jaxstack/path.txt": f"{search_path}\n",  # for login shells
        # Unlike UV_CONSTRAINT, this still applies when a command has a `-c` of its own.
        "etc/uv/uv.toml": f"constraint-dependencies = {json.dumps(held)}\n",
    }


def debian(status: str) -> dict[str, str]:
    stanzas = [dict(re.findall(r"^(\w+): (.*)", stanza, re.MULTILINE)) for stanza in status.split("\n\n")]
    installed = [each for each in stanzas if each.get("Status", "").endswith(" installed")]
    return dict(sorted((each["Package"], each["Version"]) for each in installed))


def main() -> None:
    root = Path("/")
    packages = {re.sub(r"[-_.]+", "-", each.name).lower(): each.version for each in metadata.distributions()}
    paths = [path for path in (DPKG_STATUS, CONDA_PACKAGES) if (root / path).exists()]
    system = {path: (root / path).read_text("utf-8") for path in paths}
    for path, text in files(json.loads(sys.argv[1]), packages, system, os.environ["PATH"]).items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text, "utf-8")


if __name__ == "__main__":
    main()
