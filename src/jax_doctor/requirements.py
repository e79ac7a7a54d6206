"""Versions (PEP 440) and requirements (PEP 508), as far as judging an installed environment needs them.

`packaging` would do this, but the examined environment need not have it.
"""

from __future__ import annotations

import ast
import functools
import math
import operator
import os
import platform
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

_VERSION = re.compile(
    r"v?(?:(?P<epoch>\d+)!)?(?P<release>\d+(?:\.\d+)*)"
    r"(?:[._-]?(?P<phase>alpha|beta|preview|pre|rc|a|b|c)[._-]?(?P<pre>\d*))?"
    r"(?:(?:[._-]?(?:post|rev|r)[._-]?|-(?=\d))(?P<post>\d*))?(?:[._-]?dev[._-]?(?P<dev>\d*))?"
    r"(?:\+(?P<local>[a-z\d._-]+))?"
)
_REQUIREMENT = re.compile(
    r"\s*(?P<name>[\w.-]+)\s*(?:\[(?P<extras>[^]]*)\])?(?P<specifier>[^;]*)(?:;(?P<marker>.*))?"
)
_CLAUSE = re.compile(r"(===|[=!<>~]=|[<>])\s*([^\s,)]+)")
_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}
_SYMBOLS = {ast.Eq: "==", ast.NotEq: "!=", ast.LtE: "<=", ast.GtE: ">=", ast.Lt: "<", ast.Gt: ">"}
_MARKER_VALUES = {
    "implementation_name": sys.implementation.name,
    "os_name": os.name,
    "platform_machine": platform.machine(),
    "platform_python_implementation": platform.python_implementation(),
    "platform_release": platform.release(),
    "platform_system": platform.system(),
    "python_full_version": platform.python_version(),
    "python_version": ".".join(platform.python_version_tuple()[:2]),
    "sys_platform": sys.platform,
}


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def release(version: str) -> tuple[int, ...]:
    """The leading numbers of a version, without trailing zeros: 0.7.0.dev1 gives (0, 7)."""
    match = _VERSION.match(version)
    numbers = [int(part) for part in match["release"].split(".")] if match else []
    while numbers and not numbers[-1]:
        numbers.pop()
    return tuple(numbers)


class _Version(NamedTuple):
    """A version without its local part, in the order of PEP 440."""

    epoch: int
    release: tuple[int, ...]
    phase: str
    """`a`, `b` or `c` for a pre-release. A final release has `z` and a bare .dev release nothing."""
    pre: int
    post: int
    dev: float


def _parse(version: str) -> tuple[_Version, list[object]]:
    """The version, and the segments of its local part."""
    match = _VERSION.match(version.lower())
    if not match:
        return _Version(-1, (), "", 0, -1, 0), []
    post = -1 if match["post"] is None else int(match["post"] or 0)
    dev = math.inf if match["dev"] is None else int(match["dev"] or 0)
    phase = min(match["phase"][0], "c") if match["phase"] else "" if dev != math.inf and post < 0 else "z"
    local = [int(part) if part.isdigit() else part for part in re.findall(r"[^._-]+", match["local"] or "")]
    public = _Version(int(match["epoch"] or 0), release(match[0]), phase, int(match["pre"] or 0), post, dev)
    return public, list(local)


def _has_prefix(version: _Version, prefix: str) -> bool:
    wanted, length = _parse(prefix)[0], prefix.count(".") + 1
    found, numbers = ((each.release + (0,) * length)[:length] for each in (version, wanted))
    return (version.epoch, found) == (wanted.epoch, numbers)


def _satisfies(version: str, symbol: str, bound: str) -> bool:
    (found, local), (limit, wanted_local) = _parse(version), _parse(bound)
    if symbol == "===":
        return version.lower() == bound.lower()
    if symbol == "!=":
        return not _satisfies(version, "==", bound)
    if symbol == "~=":
        series = re.match(r"v?[\d!.]*(?=\.\d)|", bound)
        return found >= limit and bool(series and _has_prefix(found, series[0]))
    if symbol == "==" and bound.endswith(".*"):
        return _has_prefix(found, bound[:-2])
    if symbol == "==":
        return found == limit and wanted_local in ([], local)
    return _is_ordered(found, symbol, limit)


def _is_ordered(found: _Version, symbol: str, limit: _Version) -> bool:
    """<V excludes V's own pre-releases, and >V its post-releases, unless V is itself of that kind."""
    if symbol == "<" and limit.phase == "z" and limit.dev == math.inf:
        limit = limit._replace(phase="" if limit.post < 0 else "z", dev=0)
    if symbol == ">" and limit.post < 0 and limit.dev == math.inf:
        found = found._replace(post=-1, dev=math.inf) if found.post >= 0 else found
    return _OPERATORS[symbol](found, limit)


@dataclass(frozen=True)
class Requirement:
    name: str
    specifier: str = ""
    marker: str = ""
    extras: tuple[str, ...] = field(default=(), compare=False)

    @classmethod
    def parse(cls, text: str) -> Requirement | None:
        match = _REQUIREMENT.match(text)
        if not match:
            return None
        clauses = [] if "@" in match["specifier"] else _CLAUSE.findall(match["specifier"])
        specifier = ",".join(symbol + bound for symbol, bound in clauses)
        extras = tuple(re.findall(r"[\w.-]+", match["extras"] or ""))
        return cls(canonical(match["name"]), specifier, (match["marker"] or "").strip(), extras)

    def __str__(self) -> str:
        return self.name + self.specifier

    def allows(self, version: str) -> bool:
        return all(_satisfies(version, symbol, bound) for symbol, bound in _CLAUSE.findall(self.specifier))

    def applies(self, extra: str = "") -> bool:
        """Whether the marker holds for this interpreter. One that cannot be read does not."""
        return not self.marker or _marker_holds(self.marker, extra)


@functools.cache
def _marker_holds(marker: str, extra: str) -> bool:
    try:
        return bool(_evaluate(ast.parse(marker, mode="eval").body, extra))
    except (SyntaxError, KeyError):
        return False


def _evaluate(node: ast.expr, extra: str) -> Any:
    """Markers are a subset of Python's expressions."""
    if isinstance(node, ast.Constant):
        return str(node.value)
    if isinstance(node, ast.Name):
        return extra if node.id == "extra" else _MARKER_VALUES[node.id]
    if isinstance(node, ast.BoolOp):
        combine = all if isinstance(node.op, ast.And) else any
        return combine(_evaluate(value, extra) for value in node.values)
    if not isinstance(node, ast.Compare):
        raise SyntaxError("not a marker")
    left, right, comparison = _evaluate(node.left, extra), _evaluate(node.comparators[0], extra), node.ops[0]
    if isinstance(comparison, (ast.In, ast.NotIn)):
        return (left in right) == isinstance(comparison, ast.In)
    symbol = _SYMBOLS[type(comparison)]
    if left[:1].isdigit() and right[:1].isdigit():
        return _satisfies(left, symbol, right)
    return _OPERATORS[symbol](canonical(left), canonical(right))
