"""A workload's `checks:` as jobs: shell commands, notebooks and rehearsals."""

import json
from dataclasses import asdict, dataclass

from jaxstack.cache import key_of
from jaxstack.errors import InputError
from jaxstack.host import shipped
from jaxstack.matrix import Stack
from jaxstack.matrix.stack import RehearsalCheck
from jaxstack.runtime.job import Job


@dataclass(frozen=True)
class Check:
    name: str
    text: str
    job: Job
    digest: str
    """Of everything that its result depends on, apart from the image."""
    is_rehearsal: bool = False


def read_checks(stack: Stack) -> list[Check]:
    return [_make_check(stack, f"workload-{number}", text) for number, text in enumerate(stack.checks, 1)]


def _make_rehearsal(stack: Stack, name: str, check: RehearsalCheck) -> Check:
    from jaxstack.checks.rehearsal import Rehearsal

    command = ["bash", "-eo", "pipefail", "-c", check.command]
    rehearsal = Rehearsal(command, check.devices, check.processes, check.steps, stack.check_timeout)
    job = rehearsal.make_job(stack.python)
    digest = key_of(asdict(rehearsal), [content.decode() for content in job.files.values()])
    return Check(name, check.command, job, digest, is_rehearsal=True)


def _make_check(stack: Stack, name: str, text: str | RehearsalCheck) -> Check:
    if not isinstance(text, str):
        return _make_rehearsal(stack, name, text)
    command, files = ["bash", "-eo", "pipefail", "-c", text], {}
    if text.endswith(".ipynb") and (" " not in text or (stack.root / text).is_file()):
        # The job carries the cells that are hashed, so a notebook that is saved later does not change it.
        files = {
            "/check/notebook.py": (shipped.TEMPLATES / "jobs/notebook.py").read_bytes(),
            "/check/cells.json": json.dumps(_read_code_cells(stack, text)).encode(),
        }
        command = ["python", *files]
    digest = key_of(text, [content.decode() for content in files.values()], stack.check_timeout)
    return Check(name, text, Job(command, timeout=stack.check_timeout, files=files), digest)


def _read_code_cells(stack: Stack, path: str) -> list[tuple[int, str]]:
    """Each with its number in the notebook."""
    try:
        cells = enumerate(json.loads((stack.root / path).read_bytes())["cells"], start=1)
        return [(number, "".join(cell["source"])) for number, cell in cells if cell["cell_type"] == "code"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{stack.where('checks')}: cannot read the notebook {path}: {error}") from None
