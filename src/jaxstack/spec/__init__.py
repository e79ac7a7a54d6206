"""Stack + Lock -> ImageSpec: the one description behind both the Dockerfile and the direct engine."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from jaxstack import __version__, conda
from jaxstack.cache import Cache, key_of
from jaxstack.errors import InputError
from jaxstack.host import shipped
from jaxstack.host.platforms import Platform
from jaxstack.index.settings import Sources
from jaxstack.lock import system
from jaxstack.lock.locks import Locks
from jaxstack.matrix import Stack, variables
from jaxstack.matrix.stack import BaseChoice
from jaxstack.oci.formats import LAYER_FORMAT
from jaxstack.pins.format import Lock, Pin
from jaxstack.source import copying
from jaxstack.source.files import File
from jaxstack.source.packages import LocalPackage
from jaxstack.spec import contents, own

TEMPLATE = "Dockerfile.j2"
MIRRORED_TEMPLATE = "9a3ea0c945817167277fcfbf4adc2bbf9d9e9531c7b2aa292f1abfb1c2d42bb9"
"""The SHA-256 of the template whose every step the direct engine performs. Any other needs Docker."""
_EARLIER_TEMPLATE = "58e0bb12a39a20ed97afe459d94b90d545eaa4bea50b50ca8a826029f8a7b37b"
"""Version 0.2.0's, of which a project may have an unchanged copy."""
TOOLS_PATH = "/opt/tools/programs"
INPUTS_LABEL = "jaxstack.inputs"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class ImageSpec:
    name: str
    workload: str | None
    python: str
    platform: Platform
    base: BaseChoice
    apt: tuple[str, ...]
    workload_apt: tuple[str, ...]
    """The Debian packages above the base: the device's and the workload's."""
    tools: tuple[str, ...]
    """The conda-forge packages whose programs go on PATH."""
    tool_packages: tuple[conda.Package, ...]
    lock: Lock
    """Has no pins until the stack is first locked."""
    tiers: tuple[frozenset[str], ...]
    """The packages by who shares them: every device of this jax, this device, this workload."""
    files: tuple[File, ...]
    copied: tuple[File, ...]
    projects: Mapping[str, LocalPackage]
    """The source of each package that is locked to a local path."""
    path: tuple[str, ...]
    """The folders that come before the base's on PATH. `env` has them already."""
    env: Mapping[str, str]
    """A variable's own name in its value stands for the base's value."""
    workdir: str | None
    labels: Mapping[str, str]
    facts: Mapping[str, object]
    """The start of the image's manifest."""
    run: tuple[str, ...]
    user: str | None
    entrypoint: tuple[str, ...]
    template: str
    context: tuple[File, ...]
    """The user's own files in the stack's folder, for a custom template to COPY."""
    compression: str
    sources: Sources = field(repr=False)
    left_out: tuple[str, ...] = ()
    """The user's files that ignore rules keep out of `copied` and `projects`."""
    installed: Mapping[str, Pin] | None = None
    """If the base is a published stack, the pins that it holds."""
    build_constraints: tuple[str, ...] = ()
    built: Mapping[str, str] | None = None
    """The hash of each wheel that is built from source. None until `build_wheels` has run."""

    @property
    def needs_docker(self) -> str | None:
        """Why the direct engine cannot build this, if so."""
        return None if _is_mirrored(self.template) else "a changed template"

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        """The image's variables, given those of its base."""
        earlier = {"PATH": SYSTEM_PATH, **base}
        own = {name: variables.expand(name, text, earlier.get(name, "")) for name, text in self.env.items()}
        return earlier | own

    @cached_property
    def digest(self) -> str:
        """Of all that the project's files say about the image. Builds are kept under it."""
        sources = [package.digest for package in self.projects.values()]
        return key_of(self._digest_without_builds, sources, self.build_tools)

    @property
    def inputs(self) -> str:
        """The image's INPUTS_LABEL: a digest of all that is in it but the day's Debian packages.

        A package's source counts through its wheel, so a file that the backend leaves out does not.
        """
        return key_of(self._digest_without_builds, self.built or {})

    @property
    def build_tools(self) -> str:
        """A digest of the settings that choose a backend's tools."""
        return key_of(self.lock.as_of, self.lock.dates, self.lock.settings, self.build_constraints)

    @cached_property
    def _digest_without_builds(self) -> str:
        groups = [self.files, self.copied, self.context]
        return key_of(
            [LAYER_FORMAT, self.name, self.python, str(self.platform), self.base.debian, self.base.image],
            [self.apt, self.workload_apt, self.lock.bare(), [sorted(tier) for tier in self.tiers]],
            [[file.identity for file in group] for group in groups],
            [self.path, self.env, self.workdir, self.labels, self.run, self.template, self.compression],
            [self.tools, [str(package) for package in self.tool_packages], self.user, self.entrypoint],
        )

    @cached_property
    def digest_without_copied(self) -> str:
        return replace(self, copied=()).digest


def describe(cache: Cache, stack: Stack, locks: Locks) -> ImageSpec:
    """From the locks as they are, current or not."""
    lock = locks.packages or Lock({})
    device = stack.device
    versions = {name: lock.pins[name].version for name in device.held if name in lock.pins}
    versions["jax"] = stack.jax
    facts = {"stack": stack.name, "device": device.name, "python": stack.python, "jaxstack": __version__}
    template = _read_template(stack)
    path = ("/opt/venv/bin", *device.path)
    defaults = {
        "PATH": ":".join([*path, "$PATH", *([TOOLS_PATH] if stack.tools else [])]),
        "JAXSTACK_DEVICE": device.name,
        "LANG": "C.UTF-8",
        "VIRTUAL_ENV": "/opt/venv",
    }
    defaults |= dict(device.env)
    if stack.is_on_published:  # The image has them, perhaps with its publisher's additions.
        defaults = {"PATH": f"$PATH:{TOOLS_PATH}"} if stack.tools else {}
    pinned = locks.system.base_image
    users = contents.select(cache, stack, locks)
    return ImageSpec(
        name=stack.name,
        workload=stack.workload,
        python=stack.python,
        platform=stack.platform,
        base=BaseChoice(image=pinned) if stack.base.image and pinned else stack.base,
        apt=stack.apt,
        workload_apt=_further_apt(stack),
        tools=system.tool_names(stack),
        tool_packages=locks.system.tools,
        lock=lock,
        tiers=_tiers(locks),
        files=own.read_files(),
        copied=users.copied,
        projects=users.packages,
        left_out=users.left_out,
        installed=locks.parent.pins if locks.parent and stack.is_on_published else None,
        path=path,
        env=variables.merge(defaults, dict(sorted(stack.env.items()))),
        workdir=stack.workdir or copying.infer_workdir(stack),
        labels={
            "org.opencontainers.image.title": stack.name,
            "org.opencontainers.image.version": stack.jax,
            "jaxstack.version": __version__,
            "jaxstack.device": device.name,
            "jaxstack.python": stack.python,
            **{f"jaxstack.package.{name}": version for name, version in sorted(versions.items())},
        },
        facts=facts | {"held": list(device.held)},
        run=stack.run,
        user=stack.user,
        entrypoint=stack.entrypoint,
        template=template,
        context=() if _is_mirrored(template) else contents.select_context(cache, stack),
        compression=stack.compression,
        sources=locks.declared.sources,
        build_constraints=locks.declared.build_constraints,
    )


def _further_apt(stack: Stack) -> tuple[str, ...]:
    """Docker's Debian images have useradd, so steps take it for granted, but our base leaves it out."""
    adds_users = any(re.search(r"\b(user|group)(add|mod)\b", step) for step in stack.run)
    wanted = {*stack.device.apt, *stack.workload_apt, *(["passwd"] if adds_users else [])}
    return tuple(sorted(wanted - set(stack.apt)))


def _is_mirrored(template: str) -> bool:
    return hashlib.sha256(template.encode()).hexdigest() in (MIRRORED_TEMPLATE, _EARLIER_TEMPLATE)


def template_path(stack: Stack) -> Path:
    return stack.root / stack.template if stack.template else shipped.TEMPLATES / TEMPLATE


def _read_template(stack: Stack) -> str:
    try:
        return template_path(stack).read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"{stack.where('template')}: cannot read the template: {error}") from None


def _tiers(locks: Locks) -> tuple[frozenset[str], ...]:
    names = frozenset(locks.pins)
    shared = [tier & names for tier in _tiers(locks.parent)] if locks.parent else []
    return (*shared, names.difference(*shared))
