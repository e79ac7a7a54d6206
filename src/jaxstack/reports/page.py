"""`jaxstack report`: the matrix as it stands, as data, one HTML page and Markdown. It builds nothing."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import jinja2

from jax_doctor.results import Report, Result
from jaxstack import __version__
from jaxstack.checks.verdict import verdict
from jaxstack.engines.build import Build
from jaxstack.host import progress, shipped
from jaxstack.lock.locks import Locks
from jaxstack.matrix import Stack
from jaxstack.oci.layer import Layer
from jaxstack.oci.model import Image
from jaxstack.oci.registry import Repository
from jaxstack.pins import changes
from jaxstack.publish import revisions
from jaxstack.solver.problem import INSTALLERS


@dataclass(frozen=True)
class Row:
    name: str
    python: str
    as_of: str | None
    state: str
    """`pass`, `fail` or `unverified`; or else how far the stack got, such as `not built`."""
    versions: Mapping[str, str]
    """Of jax, its plugins and the packages that were asked for."""
    packages: Mapping[str, str]
    checks: Sequence[Result]
    digest: str | None
    size: int | None
    pull: str | None
    published: bool | None
    """None if the registry was not asked."""


@dataclass(frozen=True)
class Share:
    """The layers that exactly these stacks have."""

    stacks: Sequence[str]
    size: int
    layers: int
    largest: str


@dataclass(frozen=True)
class Overview:
    stacks: Sequence[Row]
    shares: Sequence[Share]
    separate_bytes: int
    stored_bytes: int
    """With each layer counted once."""


def make_overview(rows: Sequence[Row], images: Mapping[str, Image]) -> Overview:
    shares = _group_layers(images)
    return Overview(rows, shares, sum(row.size or 0 for row in rows), sum(share.size for share in shares))


def make_row(
    stack: Stack,
    locks: Locks,
    build: Build | None,
    report: Report | None,
    repository: Repository | None,
    ask_registry: bool,
) -> Row:
    lock = locks.packages if locks.state == "current" else None
    packages = changes.versions(lock.pins) if lock else {"jax": stack.jax}
    asked = [line.name for line in locks.declared.named() if line.name not in INSTALLERS]
    state = {"missing": "not locked", "stale": "stale lock"}.get(locks.state, "not built")
    digest = size = reference = None
    if build:
        digest, size = build.image.digest, build.image.size
        state = verdict(stack, report) if report else "not checked"
        reference = _find_reference(repository, stack, build, state, ask_registry)
    return Row(
        stack.name,
        stack.python,
        lock.as_of if lock else stack.as_of,
        state,
        {name: packages[name] for name in (*stack.device.held, *asked) if name in packages},
        packages,
        report.checks if report else (),
        digest,
        size,
        reference and f"docker pull {reference}",
        bool(reference) if ask_registry and build else None,
    )


def _find_reference(
    repository: Repository | None, stack: Stack, build: Build, state: str, ask_registry: bool
) -> str | None:
    """What to pull. Unless the registry is asked, an image that passed is assumed to be there."""
    if not repository:
        return None
    if ask_registry:
        rev = revisions.History(repository, stack.name).find_equivalent(build)
        return f"{repository.name}:{rev.tag}@{rev.digest}" if rev else None
    return f"{repository.name}@{build.image.digest}" if state == "pass" else None


def _group_layers(images: Mapping[str, Image]) -> list[Share]:
    """The most widely shared first, and otherwise in the order of the stacks."""
    layers = {layer.digest: layer for image in images.values() for layer in image.layers}
    held = {name: {layer.digest for layer in image.layers} for name, image in images.items()}
    groups: dict[tuple[str, ...], list[Layer]] = {}
    for digest, layer in layers.items():
        groups.setdefault(tuple(name for name in images if digest in held[name]), []).append(layer)
    return [
        Share(names, sum(layer.size for layer in group), len(group), _name_largest(group))
        for names, group in sorted(groups.items(), key=lambda item: -len(item[0]))
    ]


def _name_largest(layers: Sequence[Layer]) -> str:
    largest = sorted(layers, key=lambda layer: -layer.size)[:3]
    return ", ".join(layer.comment for layer in largest if layer.comment and len(layer.comment) < 60)


def render_html(overview: Overview) -> str:
    return _render("report.html.j2", overview, autoescape=True)


def render_markdown(overview: Overview) -> str:
    return _render("report.md.j2", overview, autoescape=False)


def _render(template: str, overview: Overview, *, autoescape: bool) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(shipped.TEMPLATES),
        autoescape=autoescape,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"size": progress.size, "text": _escape_cell}
    return environment.get_template(template).render(overview=overview, version=__version__)


def _escape_cell(value: object) -> str:
    """For a Markdown table's cell: one line, in which nothing is markup, a link or a mention."""
    return re.sub(r"[\\`*_\[\]<>&|~$@#!]|:(?=\S)|(?<=www)\.", r"\\\g<0>", " ".join(str(value).split()))
