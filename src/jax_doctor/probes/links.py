"""Finds the names that installed packages use in each other and that do not resolve."""

from __future__ import annotations

import contextlib
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from jax_doctor import sources
from jax_doctor.probes import names

_UNREADABLE = (OSError, SyntaxError, ValueError, RecursionError)


def check(packages: list[tuple[str, str, list[str], bool]], whole_environment: bool) -> dict[str, Any]:
    """Run it after the libraries are imported: the files that they loaded are what ordinary use reaches.

    Each package is given as its name, its folder, its source files, and whether it is built on jax.
    """
    warnings.simplefilter("ignore")
    loaded = {file: module for module in list(sys.modules.values()) if (file := _file(module))}
    everything = list(loaded)
    count = 0
    stale: list[dict[str, Any]] = []
    for _, root, paths, built_on_jax in packages:
        files = [f"{root}/{path}" for path in paths]
        beside = _beside_bare_inits(files, loaded)
        reached, before = beside.union(filter(loaded.__contains__, files)), len(stale)
        own = {path.partition("/")[0] for path in paths if path.count("/") == 1 and "/__init__.py" in path}
        for file in files:
            loaded.pop(file, None)
            if file not in reached and not built_on_jax:
                continue
            # What unreached code imports may be anything, so only its uses of jax are resolved.
            with contextlib.suppress(*_UNREADABLE):
                uses = sources.uses(Path(file), _Outside(own) if file in reached else sources.JAX)
                count += len(uses)
                stale += _stale(file, uses, file in reached)
        with contextlib.suppress(OSError):
            _mark_blocking(stale[before:], beside)
    for file, module in loaded.items() if whole_environment else ():
        with contextlib.suppress(*_UNREADABLE):
            if roots := _suspects(file, module):
                stale += _stale(file, sources.uses(Path(file), roots), True)
    _count_callers([use for use in stale if use["reached"] and use["within"]], everything)
    return {"uses": count, "stale": stale}


def _count_callers(stale: list[dict[str, Any]], files: list[str]) -> None:
    """Notes, by its name alone, how the loaded files use the function or class that each stale use is in."""
    definitions: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for use in stale:
        definitions.setdefault((use["within"], use["file"]), []).append(use)
        use["called"] = False
    for file in files if stale else ():
        with contextlib.suppress(OSError):
            text = Path(file).read_text(encoding="utf-8", errors="replace")
            for (name, home), uses in definitions.items():
                mention = rf"{name}\b(?<!\w{name})(?<!def {name})(?<!class {name})"
                if name not in text or not re.search(mention, text):
                    continue
                imported = file == home or re.search(
                    rf"{Path(home).stem} import (?:\([^)]*|.*)\b{name}\b", text
                )
                calls = len(re.findall(rf"{mention}(?<!\.{name})\(", text)) if imported else 0
                for use in uses:
                    use.update(called=True, calls=use["calls"] + calls * use["in_function"])


def _file(module: object) -> str:
    """Without `getattr`, which would make a lazy module load."""
    file = object.__getattribute__(module, "__dict__").get("__file__") if _is_module(module) else None
    return file if isinstance(file, str) and file.endswith(".py") else ""


def _is_module(value: object) -> bool:
    return issubclass(type(value), ModuleType)


def _mark_blocking(stale: list[dict[str, Any]], modules: set[str]) -> None:
    """Notes the uses that keep most of these modules' code from being imported, also through each other."""
    at_import = [
        use
        for use in stale
        if use["file"] in modules and not (use["within"] or use["conditional"] or use["swallowed"])
    ]
    needs = {file: _siblings_imported(Path(file)) for file in modules} if at_import else {}
    for missing in {use["module"] for use in at_import}:
        uses = [use for use in at_import if use["module"] == missing]
        blocked = {use["file"] for use in uses}
        while more := {file for file in modules - blocked if needs[file] & blocked}:
            blocked |= more
        is_most = _size(blocked) > _size(modules - blocked)
        for use in uses:
            use["blocks"] = is_most


def _size(files: set[str]) -> int:
    return sum(Path(file).stat().st_size for file in files)


def _siblings_imported(file: Path) -> set[str]:
    """By the lines that are not indented, and so always run."""
    own = rf"(?:\.|{re.escape(file.parent.name)}\b\.?)"
    lines = re.findall(
        rf"^(?:from {own}(\w+)|import {own}(\w+)|from {own} import (\([^)]*|.*))",
        file.read_text(encoding="utf-8", errors="replace"),
        re.MULTILINE,
    )
    return {
        str(file.with_name(f"{name}.py")) for line in lines for name in re.findall(r"\w+", " ".join(line))
    }


def _beside_bare_inits(files: list[str], loaded: dict[str, ModuleType]) -> set[str]:
    """Where an __init__.py loads nothing else from its folder, users import the modules beside it themselves.

    They are only read here, as one of them may be a script that runs when it is imported.
    """
    reached = {file for file in files if file in loaded}
    busy = {str(parent) for file in reached for parent in Path(file.removesuffix("/__init__.py")).parents}
    bare = {file.removesuffix("/__init__.py") for file in reached} - busy
    tops = {folder for folder in bare if f"{folder.rpartition('/')[0]}/__init__.py" not in reached}
    return {file for file in files if (path := file.rpartition("/"))[0] in tops and path[2][0] != "_"}


class _Outside:
    """The top-level modules that are neither a package's own nor in the standard library."""

    def __init__(self, own: set[str]) -> None:
        # Python 3.9 does not list its modules, and resolving them does no harm.
        self._skipped = {"__main__", *own, *getattr(sys, "stdlib_module_names", ())}

    def __contains__(self, module: object) -> bool:
        return module not in self._skipped


def _suspects(file: str, module: ModuleType) -> set[str]:
    """The packages in which a loaded module seems to miss a name. Searching is quicker than parsing."""
    members = object.__getattribute__(module, "__dict__")
    outside = _Outside({str(members.get("__name__")).partition(".")[0]})
    aliases = {
        alias: value.__name__
        for alias, value in list(members.items())
        if type(value) is ModuleType and value.__name__.partition(".")[0] in outside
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


def _stale(file: str, uses: list[sources.Use], reached: bool) -> Iterator[dict[str, Any]]:
    for use in uses:
        if found := names.problem(use.name, use.keywords):
            context = {
                key: getattr(use, key)
                for key in ("place", "swallowed", "conditional", "within", "in_function")
            }
            yield {"file": file, "reached": reached, "called": True, "calls": 0, **context, **found._asdict()}
