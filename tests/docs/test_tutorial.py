"""Follows docs/tutorial.md: writes its files, runs its commands, and compares what they print.

A block that starts with `# NAME` is a file. In a `console` block, `…` stands for any text or lines.
"""

import re
import subprocess
import uuid
from pathlib import Path

import pytest

from support.project import CHECKOUT, JAXSTACK, Folder

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
"""A command with its continuation lines, and then its output."""
UNSTABLE = re.compile(r"(?<=sha256:)[0-9a-f]+|\d+(?= MB)")
"""Digests and sizes move with Debian's packages."""


def shows(expected, printed):
    """Whether `printed` is the `expected` text, however its lines are wrapped."""
    expected, printed = UNSTABLE.sub("0", expected), UNSTABLE.sub("0", printed)
    pieces = [re.escape(" ".join(piece.split())) for piece in expected.split("…")]
    return re.fullmatch(".*".join(pieces), " ".join(printed.split())) is not None


def run_as_shown(folder, command, expected):
    env = folder.env | {"PATH": f"{Path(JAXSTACK).parent}:{folder.env['PATH']}", "PYTHONUNBUFFERED": "1"}
    result = subprocess.run(
        ["bash", "-c", f"exec 2>&1; {command}"],
        cwd=folder.root,
        env=env,
        input="",
        capture_output=True,
        text=True,
    )
    assert shows(expected, result.stdout), f"$ {command}\n{result.stdout}"
    assert result.returncode == (1 if "\nFAIL " in expected else 0), f"$ {command}\n{result.stdout}"


def test_the_tutorial_works_as_written(tmp_path, cache, registry):
    page = (CHECKOUT / "docs/tutorial.md").read_text().replace("localhost:5000", registry)
    folder, ran = Folder(tmp_path / "fit", cache), []
    folder.write("unique.txt", uuid.uuid4().hex)  # or a kept cache would have the images already
    for language, text in BLOCK.findall(page):
        if language == "console":
            for command, expected in COMMAND.findall(text):
                run_as_shown(folder, command, expected)
                ran.append(command)
        elif language != "sh":  # those need an accelerator's packages and a cluster
            folder.write(re.match(r"# (\S+)\n", text)[1], text)
    assert ran == [command for command, _ in COMMAND.findall(page)] != []


@pytest.mark.parametrize(
    ("printed", "same"),
    [
        ("locking\npass  optax works\n  with 0.2\n20 pass\n", True),
        ("locking\nFAIL  optax works with 0.2\n20 pass\n", False),
        ("pass  optax works with 0.2\n20 pass\nerror: no room\n", False),
    ],
)
def test_only_the_elided_text_may_differ(printed, same):
    assert shows("…\npass optax works with …\n20 pass\n", printed) == same
