"""A workload's `checks:` as jobs: shell commands and notebooks."""

import json
import posixpath
from dataclasses import dataclass

from jaxstack.cache import key_of
from jaxstack.errors import InputError
from jaxstack.host import shipped
from jaxstack.matrix import Stack
from jaxstack.runtime.job import Job, Mount


@dataclass(frozen=True)
class Check:
    name: str
    text: str
    job: Job
    digest: str
    """Of all that its result depends on, beside the image."""


def of(stack: Stack) -> list[Check]:
    checks = []
    for number, text in enumerate(stack.checks, start=1):
        job, content = Job(["bash", "-eo", "pipefail", "-c", text], timeout=stack.check_timeout), ""
        notebook = stack.root / text
        if text.endswith(".ipynb") and (" " not in text or notebook.is_file()):
            try:
                content = key_of(json.loads(notebook.read_bytes())["cells"])
            except (OSError, ValueError, KeyError, TypeError) as error:
                raise InputError(
                    f"{stack.where('checks')}: cannot read the notebook {text}: {error}"
                ) from None
            mounts = [
                Mount(shipped.TEMPLATES / "jobs/notebook.py", "/check/notebook.py"),
                Mount(notebook, posixpath.join("/check", notebook.name)),
            ]
            job = Job(["python", *(mount.target for mount in mounts)], mounts, timeout=stack.check_timeout)
        checks.append(Check(f"workload-{number}", text, job, key_of(text, content, stack.check_timeout)))
    return checks
