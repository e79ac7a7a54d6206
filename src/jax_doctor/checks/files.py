"""Checks that the installed files are the ones that their wheels held."""

from __future__ import annotations

import base64
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from jax_doctor.exam import Exam
from jax_doctor.findings import Finding, merge, names
from jax_doctor.packages import Package, RecordEntry

# Installers rewrite scripts, and many wheels carelessly share the other folders.
_IGNORED_FOLDERS = {"..", "bin", "benchmarks", "doc", "docs", "examples", "scripts", "test", "tests"}
_CHUNK = 2**20


def files(exam: Exam) -> Finding:
    vital = [*exam.installed.core, *exam.accelerator.runtime]
    findings, count = [], 0
    for package, recorded in _files_to_compare(exam, vital):
        # conda patches files after their RECORD is written.
        if (package.distribution.read_text("INSTALLER") or "").strip() == "conda":
            continue
        recorded = list(filter(_matters, recorded))
        count += len(recorded)
        if changed := [file for file in recorded if not _is_intact(package.root, file, exam.options.quick)]:
            findings.append(_judge_damage(exam, package, changed, package in vital))
    if not count:
        return Finding("unverified", "no package of the stack has a RECORD to compare with")
    compared = "size" if exam.options.quick else "hash"
    return merge([Finding("pass", f"{count} files have the {compared} that their RECORD gives"), *findings])


def _files_to_compare(exam: Exam, vital: list[Package]) -> list[tuple[Package, Sequence[RecordEntry]]]:
    """Hashing is slow, so outside the stack only the files that two wheels claim are read."""
    if exam.options.quick:
        return [(package, package.files) for package in vital]
    stack, shared = exam.installed.with_requirements(vital + exam.installed.dependents), _shared_paths(exam)
    return [
        (package, [file for file in package.files if package in stack or file.path in shared])
        for package in exam.installed.by_name.values()
    ]


def _shared_paths(exam: Exam) -> set[str]:
    """The paths that two wheels install with different content."""
    digests: dict[tuple[Path, str], str] = {}
    return {
        file.path
        for package in exam.installed.by_name.values()
        for file in package.files
        if digests.setdefault((package.root, file.path), file.digest) != file.digest
        and not _marks_namespace(package.root / file.path)
    }


def _marks_namespace(file: Path) -> bool:
    """The parts of a namespace package each bring an __init__.py, and any of them will do."""
    if file.name != "__init__.py" or not file.is_file():
        return False
    code = re.sub(rb'(?s:""".*?""")|#.*', b"", file.read_bytes())
    return not code.strip() or b"extend_path" in code or b"declare_namespace" in code


def _matters(file: RecordEntry) -> bool:
    folder, nested, _ = file.path.partition("/")
    if not file.digest or file.path.endswith(".pyc") or folder.endswith(".dist-info"):
        return False
    return folder not in _IGNORED_FOLDERS if nested else folder.endswith((".py", ".so"))


def _is_intact(root: Path, file: RecordEntry, size_only: bool) -> bool:
    algorithm, _, expected = file.digest.partition("=")
    try:
        if file.size and (root / file.path).stat().st_size != int(file.size):
            return False
        if size_only:
            return True
        digest = hashlib.new(algorithm)
        with (root / file.path).open("rb") as stream:
            while chunk := stream.read(_CHUNK):
                digest.update(chunk)
    except OSError:
        # NVIDIA's wheels share an empty __init__.py, and upgrading one removes it. Python does without.
        return file.size == "0" and file.path.partition("/")[2] == "__init__.py"
    # The specification asks for base64, but some wheels have hex.
    in_base64 = base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
    return expected.rstrip("=") in (in_base64, digest.hexdigest())


def _judge_damage(exam: Exam, package: Package, changed: list[RecordEntry], vital: bool) -> Finding:
    paths = {file.path for file in changed}
    rivals = [
        other
        for other in exam.installed.by_name.values()
        if other is not package and other.root == package.root and paths & other.paths
    ]
    summary = f"{package}: {changed[0].path}" + (f" and {len(changed) - 1} more files" if changed[1:] else "")
    summary += f" overwritten by {rivals[0]}" if rivals else " changed or removed since it was installed"
    # Of two CUDA majors' wheels that share files, only this stack's own matters.
    foreign = package.name[-5:] in ("-cu11", "-cu12", "-cu13") and package.name[-2:] != exam.device[-2:]
    fix = exam.installed.reinstall_command(package)
    if rivals:
        remove = exam.installed.uninstall_command(rivals[0].name)
        fix = f"{remove}  # or use releases that share no files\n{fix}"
    return Finding("fail" if vital and not foreign else "warn", summary, names([package, *rivals]), fix)
