"""Finds the names that installed packages use in each other and that do not resolve."""

from __future__ import annotations

import contextlib
import re
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from jax_doctor import sources
from jax_doctor.probes import names

_UNREADABLE = (OSError, SyntaxError, ValueError, RecursionError)


@dataclass
class Stale:
    """A use that does not resolve. Most fields are those of `names.Problem` and `sources.Use`."""

    file: str
    reached: bool
    """Ordinary use of the package loads the file."""
    kind: str
    module: str
    text: str
    place: str
    swallowed: bool
    conditional: bool
    within: str
    in_function: bool
    calls: int = 0
    """How many places call the function that it is in."""
    called: bool = True
    """Some loaded module names the function or class that it is in."""
    blocks: bool = False
    """Most of the package's code cannot be imported because of it."""

    @property
    def unconditional(self) -> bool:
        return not (self.conditional or self.swallowed)


def find_stale(packages: list[tuple[str, list[str], bool]], whole_environment: bool) -> dict[str, Any]:
    """Run it after the libraries are imported: the files that they loaded are what ordinary use reaches.

    Each package is given as its folder, its source files, and whether it is built on jax.
    """
    warnings.simplefilter("ignore")
    loaded = {file: module for module in list(sys.modules.values()) if (file := _file(module))}
    unread = dict(loaded)
    count, stale = 0, []
    for root, paths, built_on_jax in packages:
        uses, found = _read_package(root, paths, built_on_jax, unread)
        count += uses
        stale += found
    for file, module in unread.items() if whole_environment else ():
        with contextlib.suppress(*_UNREADABLE):
            if roots := _suspect_packages(file, module):
                stale += _resolve(file, sources.find_uses(Path(file), roots), True)
    _count_callers([use for use in stale if use.reached and use.within], list(loaded))
    return {"uses": count, "stale": list(map(vars, stale))}


def _read_package(
    root: str, paths: list[str], built_on_jax: bool, unread: dict[str, ModuleType]
) -> tuple[int, list[Stale]]:
    """Returns the number of uses and the stale ones, and takes the package's files out of `unread`."""
    files = [f"{root}/{path}" for path in paths]
    beside = _beside_bare_inits(files, unread)
    reached = beside | {file for file in files if unread.pop(file, None) is not None}
    own = {path.partition("/")[0] for path in paths if path.count("/") == 1 and "/__init__.py" in path}
    count = 0
    stale: list[Stale] = []
    for file in files if built_on_jax else sorted(reached):
        # What unreached code imports may be anything, so only its uses of jax are resolved.
        with contextlib.suppress(*_UNREADABLE):
            uses = sources.find_uses(Path(file), _ThirdParty(own) if file in reached else sources.JAX)
            count += len(uses)
            stale += _resolve(file, uses, file in reached)
    with contextlib.suppress(OSError):
        _mark_blocking([use for use in stale if use.file in beside], beside)
    return count, stale


def _count_callers(stale: list[Stale], files: list[str]) -> None:
    """Notes, by its name alone, how the loaded files use the function or class that each stale use is in."""
    definitions: dict[tuple[str, str], list[Stale]] = {}
    for use in stale:
        definitions.setdefault((use.within, use.file), []).append(use)
        use.called = False
    for file in files if stale else ():
        with contextlib.suppress(OSError):
            text = Path(file).read_text(encoding="utf-8", errors="replace")
            for (name, home), uses in definitions.items():
                mention = rf"{name}\b(?<!\w{name})(?<!def {name})(?<!class {name})"
                if name not in text or not re.search(mention, text):
                    continue
                from_import = rf"{Path(home).stem} import (?:\([^)]*|.*)\b{name}\b"
                imported = file == home or re.search(from_import, text)
                calls = len(re.findall(rf"{mention}(?<!\.{name})\(", text)) if imported else 0
                for use in uses:
                    use.called = True
                    use.calls += calls if use.in_function else 0


def _file(module: object) -> str:
    """A module's source file. `getattr` and `isinstance` would make a lazy module load."""
    is_module = issubclass(type(module), ModuleType)
    file = object.__getattribute__(module, "__dict__").get("__file__") if is_module else None
    return file if isinstance(file, str) and file.endswith(".py") else ""


def _mark_blocking(stale: list[Stale], modules: set[str]) -> None:
    """Notes the uses that keep most of these modules' code from being imported, also through each other."""
    at_import = [use for use in stale if use.unconditional and not use.within]
    needs = {file: _siblings_imported(Path(file)) for file in modules} if at_import else {}
    for missing in {use.module for use in at_import}:
        uses = [use for use in at_import if use.module == missing]
        blocked = {use.file for use in uses}
        while more := {file for file in modules - blocked if needs[file] & blocked}:
            blocked |= more
        is_most = _size(blocked) > _size(modules - blocked)
        for use in uses:
            use.blocks = is_most


def _size(files: set[str]) -> int:
    return sum(Path(file).stat().st_size for file in files)


def _siblings_imported(file: Path) -> set[str]:
    """The files beside it that it imports in unindented lines, which always run."""
    own = rf"(?:\.|{re.escape(file.parent.name)}\b\.?)"
    lines = re.findall(
        rf"^(?:from {own}(\w+)|import {own}(\w+)|from {own} import (\([^)]*|.*))",
        file.read_text(encoding="utf-8", errors="replace"),
        re.MULTILINE,
    )
    modules = (name for line in lines for name in re.findall(r"\w+", " ".join(line)))
    return {str(file.with_name(f"{name}.py")) for name in modules}


def _beside_bare_inits(files: list[str], loaded: dict[str, ModuleType]) -> set[str]:
    """Where an __init__.py loads nothing else from its folder, users import the modules beside it themselves.

    They are only read here, as one of them may be a script that runs when it is imported.
    """
    reached = {file for file in files if file in loaded}
    with_loaded_modules = {
        str(parent) for file in reached for parent in Path(file.removesuffix("/__init__.py")).parents
    }
    bare = {file.removesuffix("/__init__.py") for file in reached} - with_loaded_modules
    tops = {folder for folder in bare if f"{folder.rpartition('/')[0]}/__init__.py" not in reached}
    return {file for file in files if (path := file.rpartition("/"))[0] in tops and path[2][0] != "_"}


class _ThirdParty:
    """The top-level modules that are neither a package's own nor in the standard library."""

    def __init__(self, own: set[str]) -> None:
        # Python 3.9 does not list its modules, and resolving them does no harm.
        self._skipped = {"__main__", *own, *getattr(sys, "stdlib_module_names", ())}

    def __contains__(self, module: object) -> bool:
        return module not in self._skipped


def _suspect_packages(file: str, module: ModuleType) -> set[str]:
    """The packages in which a loaded module seems to miss a name. Searching is quicker than parsing."""
    members = object.__getattribute__(module, "__dict__")
    third_party = _ThirdParty({str(members.get("__name__")).partition(".")[0]})
    aliases = {
        alias: value.__name__
        for alias, value in list(members.items())
        if type(value) is ModuleType and value.__name__.partition(".")[0] in third_party
    }
    if not aliases:
        return set()
    text = Path(file).read_text(encoding="utf-8", errors="replace")
    return {
        target.partition(".")[0]
        for alias, target in aliases.items()
        for name in set(re.findall(rf"{re.escape(alias)}\.(?<![\w.]{re.escape(alias)}\.)(\w+)", text))
        if not hasattr(members[alias], name)
    }


def _resolve(file: str, uses: list[sources.Use], reached: bool) -> Iterator[Stale]:
    for use in uses:
        if problem := names.find_problem(use.name, use.keywords):
            context = use.place, use.swallowed, use.conditional, use.within, use.in_function
            yield Stale(file, reached, problem.kind, problem.module, problem.text, *context)
