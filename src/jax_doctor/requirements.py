"""Versions (PEP 440) and requirements (PEP 508), as far as judging an installed environment needs them.

`packaging` would do this, but the examined environment need not have it.
"""

from __future__ import annotations

import ast
import math
import operator
import os
import platform
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_VERSION = re.compile(
    r"v?(?P<release>\d+(?:\.\d+)*)(?:[._-]?(?P<phase>a|b|rc)(?P<pre>\d*))?"
    r"(?:[._-]?post(?P<post>\d*))?(?:[._-]?dev(?P<dev>\d*))?"
)
_REQUIREMENT = re.compile(r"\s*(?P<name>[\w.-]+)\s*(?:\[[^]]*\])?(?P<specifier>[^;]*)(?:;(?P<marker>.*))?")
_CLAUSE = re.compile(r"(===|[=!<>~]=|[<>])\s*([^\s,)]+)")
_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "===": operator.eq,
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


def _order(version: str) -> tuple[Any, ...]:
    match = _VERSION.match(version)
    if not match:
        return ((),)
    post = -1 if match["post"] is None else int(match["post"] or 0)
    dev = math.inf if match["dev"] is None else int(match["dev"] or 0)
    # A bare .dev release comes before every pre-release, and a final release after them.
    phase = match["phase"] or ("" if dev != math.inf and post < 0 else "z")
    return release(version), phase, int(match["pre"] or 0), post, dev


def _holds(version: str, symbol: str, bound: str) -> bool:
    if symbol == "~=":
        return _holds(version, ">=", bound) and _holds(version, "==", bound.rpartition(".")[0] + ".*")
    if bound.endswith(".*"):
        length = bound.count(".")
        padding = (0,) * length
        return _OPERATORS[symbol]((release(version) + padding)[:length], (release(bound) + padding)[:length])
    return _OPERATORS[symbol](_order(version), _order(bound))


@dataclass(frozen=True)
class Requirement:
    name: str
    specifier: str = ""
    marker: str = ""

    @classmethod
    def parse(cls, text: str) -> Requirement | None:
        match = _REQUIREMENT.match(text)
        if not match:
            return None
        clauses = [] if "@" in match["specifier"] else _CLAUSE.findall(match["specifier"])
        specifier = ",".join(symbol + bound for symbol, bound in clauses)
        return cls(canonical(match["name"]), specifier, (match["marker"] or "").strip())

    def __str__(self) -> str:
        return self.name + self.specifier

    def allows(self, version: str) -> bool:
        return all(_holds(version, symbol, bound) for symbol, bound in _CLAUSE.findall(self.specifier))

    def applies(self, extra: str = "") -> bool:
        """Whether the marker holds for this interpreter. One that cannot be read does not."""
        if not self.marker:
            return True
        try:
            return bool(_evaluate(ast.parse(self.marker, mode="eval").body, extra))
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
        return _holds(left, symbol, right)
    return _OPERATORS[symbol](canonical(left), canonical(right))
