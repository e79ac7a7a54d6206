"""From the file's sections to its stacks: versions x devices, then the workloads on top."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from jaxstack.errors import InputError
from jaxstack.host.platforms import PLATFORMS
from jaxstack.matrix import document, schema, values, variables
from jaxstack.matrix.devices import DEVICES, Device
from jaxstack.matrix.document import Document
from jaxstack.matrix.schema import RehearsalSection
from jaxstack.matrix.stack import BaseChoice, Matrix, RehearsalCheck, Stack, Waiver, match_names
from jaxstack.oci import names

MAX_STACKS = 5000


def load(path: Path) -> Matrix:
    return expand(document.read(path))


def parse(path: Path, content: bytes) -> Matrix:
    """The matrix that `path` would be if it held `content`."""
    return expand(document.parse(path, content))


def expand(source: Document) -> Matrix:
    file = schema.validate(source)
    stacks: dict[str, Stack] = {}

    def add(stack: Stack) -> None:
        if stack.name in stacks:
            first = stacks[stack.name].where()
            raise InputError(f"{stack.where()}: {stack.name} is already defined at {first}. Keep one.")
        if len(stacks) == MAX_STACKS:
            raise InputError(f"{stack.where()}: a matrix may hold {MAX_STACKS:,} stacks at most.")
        stacks[stack.name] = stack

    for written, release in file.jax.items():
        for stack in _expand_release(source, file, written, release):
            add(stack)
    plain, published = list(stacks), dict[str, str]()
    for name, workload in file.workloads.items():
        for index, pattern in enumerate(workload.stacks):
            where = source.where("workloads", name, "stacks", index)
            if "/" in pattern:
                add(stack := _extend_image(source, file, pattern, name, where))
                assert stack.parent
                if published.setdefault(stack.parent.name, pattern) != pattern:
                    raise InputError(f"{where}: {published[stack.parent.name]} has the same tag. Keep one.")
                continue
            for parent in match_names([pattern], plain, where):
                if f"{parent}-{name}" not in stacks:
                    add(_apply_workload(source, stacks[parent], name, workload))
    if not stacks:
        raise InputError(f"{source.where('jax')}: `jax` is required, with a version such as `0.7.0: {{}}`.")
    return Matrix(source.path, stacks, file.registry, file.moving_tags)


def _expand_release(
    source: Document, file: schema.MatrixFile, written: str, release: schema.VersionSection
) -> Iterator[Stack]:
    where = source.where("jax", written)
    try:
        version = values.version(written)
    except ValueError as error:
        raise InputError(f"{where}: {error}") from None
    chosen = file.devices if release.devices is None else release.devices
    devices = [DEVICES[name] for name in dict.fromkeys(chosen)]
    if not devices:
        raise InputError(f"{where}: jax {version} has no devices. Choose from: {', '.join(DEVICES)}.")
    for key in sorted({device.override_key for device in DEVICES.values() if device.override_key}):
        if getattr(release, key) and not any(device.override_key == key for device in devices):
            raise InputError(
                f"{source.where('jax', written, key)}: `{key}` is set, but none of this version's devices "
                "uses it. Remove it, or add the device to `devices`."
            )

    def make_stack(device: Device, parent: Stack | None) -> Stack:
        defaults = Stack(
            name=f"jax{version}-{device.name}",
            root=source.path.absolute().parent,
            jax=version,
            device=device,
            as_of=release.as_of,
            plugin_version=getattr(release, device.override_key) if device.override_key else None,
            parent=parent,
        )
        stack = _apply(_apply(defaults, file, source), release, source, "jax", written)
        return replace(stack, places={**stack.places, "jax": where})

    cpu = make_stack(DEVICES["cpu"], None) if DEVICES["cpu"] in devices else None
    for device in devices:
        yield cpu if cpu and device == cpu.device else make_stack(device, cpu)


def _extend_image(source: Document, file: schema.MatrixFile, reference: str, name: str, where: str) -> Stack:
    """The matrix's own top-level settings apply to the workload, as the image is made already."""
    tag = re.search(rf":(jax([^-:/]+)-({'|'.join(DEVICES)})(-[\w-]+)?)(@|$)", reference)
    if not (tag and names.REFERENCE.fullmatch(reference)):
        raise InputError(
            f"{where}: a published stack is named with its tag, as in HOST/REPO:jax0.7.0-tpu-rev3."
        )
    workload = file.workloads[name]
    if file.base or workload.base:
        raise InputError(
            f"{where}: a published stack has its base already. Move `base` under the jax versions."
        )
    image = Stack(
        name=f"{tag[1]}-published",
        root=source.path.absolute().parent,
        jax=tag[2],
        device=DEVICES[tag[3]],
        base=BaseChoice(image=reference),
        places={"jax": where},
    )
    start = replace(_apply(image, file, source), name=f"jax{tag[2]}-{tag[3]}")
    stack = _apply_workload(source, start, name, workload)
    parent = replace(image, python=stack.python, platform=stack.platform, published=True)
    return replace(stack, parent=parent, places={**stack.places, "jax": where})


def _apply_workload(source: Document, parent: Stack, name: str, workload: schema.Workload) -> Stack:
    stack = _apply(parent, workload, source, "workloads", name)
    return replace(
        stack,
        name=f"{parent.name}-{name}",
        workload=name,
        parent=parent,
        as_of=workload.as_of or parent.as_of,
        apt=parent.apt,
        workload_apt=tuple(sorted(set(stack.apt) - set(parent.apt))),
        copy=dict(workload.copy),
        workdir=workload.workdir,
        checks=tuple(map(_read_check, workload.checks)),
        check_timeout=workload.check_timeout,
        places={**stack.places, "workload": source.where("workloads", name)},
    )


def _check_env(env: Mapping[str, str], source: Document, *keys: str) -> None:
    if "LD_PRELOAD" in env:
        raise InputError(
            f"{source.where(*keys, 'LD_PRELOAD')}: an image may not set LD_PRELOAD, as preloaded "
            "allocators crash XLA. Set it in the one command that needs it."
        )
    if "PATH" in env and len(variables.split_at_references("PATH", env["PATH"])) == 1:
        raise InputError(
            f"{source.where(*keys, 'PATH')}: this would take the venv off PATH. Keep the image's folders "
            'with `$PATH`, as in "/app/bin:$PATH".'
        )


def _apply(stack: Stack, settings: schema.Settings, source: Document, *keys: str) -> Stack:
    """Apply one more section to the stack: its lists and mappings add, its single values replace."""
    own_env = settings.device_env.get(stack.device.name, {})
    _check_env(settings.env, source, *keys, "env")
    _check_env(own_env, source, *keys, "device_env", stack.device.name)
    waivers = [
        Waiver(each.check, each.package, each.why, source.where(*keys, "waive", number))
        for number, each in enumerate(settings.waive)
    ]
    for waiver in waivers:
        if not stack.device.allows_waiving(waiver.check) or re.fullmatch(r"workload-\d+", waiver.check):
            raise InputError(
                f"{waiver.where}: `{waiver.check}` cannot be waived, as {stack.name} must pass it to be "
                "published."
            )
    return replace(
        stack,
        python=settings.python or stack.python,
        platform=PLATFORMS[settings.platform] if settings.platform else stack.platform,
        base=BaseChoice(settings.base.debian, settings.base.image) if settings.base else stack.base,
        resolver=settings.resolver or stack.resolver,
        compression=settings.compression or stack.compression,
        template=settings.template or stack.template,
        apt=tuple(sorted({*stack.apt, *settings.apt})),
        packages=(*stack.packages, *settings.packages, *settings.device_packages.get(stack.device.name, ())),
        requirements=(*stack.requirements, *settings.requirements),
        exclude=tuple(sorted({*stack.exclude, *settings.exclude})),
        dates={**stack.dates, **settings.dates},
        indexes=(*stack.indexes, *settings.indexes),
        resolution=settings.resolution or stack.resolution,
        overrides=(*stack.overrides, *settings.overrides),
        tools=tuple(sorted({*stack.tools, *settings.tools})),
        env=variables.merge(variables.merge(stack.env, settings.env), own_env),
        user=settings.user or stack.user,
        entrypoint=stack.entrypoint if settings.entrypoint is None else tuple(settings.entrypoint),
        waivers=(*stack.waivers, *waivers),
        run=(*stack.run, *settings.run),
        places={**stack.places, **{key: source.where(*keys, key) for key in settings.written}},
    )


def _read_check(check: str | RehearsalSection) -> str | RehearsalCheck:
    if isinstance(check, str):
        return check
    return RehearsalCheck(check.rehearse, check.devices, check.processes, check.steps)
