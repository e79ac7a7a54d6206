"""What a check returns, and the report that holds the results."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from textwrap import TextWrapper
from typing import Any, Literal

Status = Literal["pass", "warn", "fail", "unverified"]
STATUSES: tuple[Status, ...] = ("pass", "warn", "fail", "unverified")
_LISTS = ("packages", "missing", "apt", "surplus")
_OMITTED_IF_EMPTY = ("missing", "apt", "surplus", "unaffected")


@dataclass(frozen=True)
class Result:
    """One check's verdict. `packages` are the culprits, likeliest first, and `fix` says what to do."""

    name: str
    status: Status
    summary: str
    packages: tuple[str, ...] = ()
    fix: str = ""
    missing: tuple[str, ...] = ()
    """Python packages to install, as requirements: a name, perhaps with a version range."""
    apt: tuple[str, ...] = ()
    """Debian packages to install."""
    surplus: tuple[str, ...] = ()
    """Python packages to remove."""
    unaffected: bool = False
    """The check does not depend on the code of the modules that `--watch` names."""

    def __post_init__(self) -> None:
        if self.status not in STATUSES:
            raise ValueError(f"{self.name}: status {self.status!r} is not one of {', '.join(STATUSES)}")

    def to_dict(self) -> dict[str, Any]:
        fields = {**vars(self), **{key: list(getattr(self, key)) for key in _LISTS}}
        return {key: value for key, value in fields.items() if value or key not in _OMITTED_IF_EMPTY}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Result:
        texts = {key: data[key] for key in ("name", "status", "summary", "fix")}
        lists: dict[str, Any] = {key: tuple(data.get(key, ())) for key in _LISTS}
        return cls(**texts, **lists, unaffected=bool(data.get("unaffected")))


@dataclass(frozen=True)
class Report:
    checks: tuple[Result, ...]

    @property
    def ok(self) -> bool:
        return all(check.status != "fail" for check in self.checks)

    def to_dict(self) -> dict[str, Any]:
        return {"ok": self.ok, "checks": [check.to_dict() for check in self.checks]}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Report:
        return cls(tuple(Result.from_dict(check) for check in data["checks"]))

    def table(self, width: int = 120) -> str:
        """The report as plain text, with a count of each status on the last line."""
        name_width = max((len(check.name) for check in self.checks), default=0)
        lines = []
        for check in self.checks:
            status = "FAIL" if check.status == "fail" else check.status
            head = f"{status:<10}  {check.name:<{name_width}}  "
            wrapper = TextWrapper(max(width - len(head), 40), break_long_words=False, break_on_hyphens=False)
            body = [part for line in check.summary.splitlines() for part in wrapper.wrap(line)]
            if check.packages:
                body.append(f"culprits: {', '.join(check.packages)}")
            # A fix is never wrapped, so that it can be pasted into a shell.
            body += [f"fix: {line}" for line in check.fix.splitlines()]
            lines.append(head + ("\n" + " " * len(head)).join(body))
        counts = Counter(check.status for check in self.checks)
        lines.append(", ".join(f"{counts[status]} {status}" for status in STATUSES if counts[status]))
        return "\n".join(lines)
