"""ImageSpec -> images/<stack>/: a Dockerfile and its build context."""

import hashlib
import json
import re
import shlex
from collections.abc import Iterable, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING

from jaxstack.cache import Cache, Table, key_of
from jaxstack.errors import InputError
from jaxstack.host import atomic, shipped
from jaxstack.matrix import Stack, variables
from jaxstack.matrix.stack import STAGED
from jaxstack.oci.formats import EPOCH
from jaxstack.readers.declared import Declared
from jaxstack.source import files
from jaxstack.source.files import File
from jaxstack.spec import TEMPLATE, ImageSpec, contents, template_path

if TYPE_CHECKING:
    from jinja2 import Template

_DOCKERFILES = Table("dockerfiles", str)
# The note comes last, as a parser directive such as `# syntax=` must come first.
_NOTE = "\n# Written by `jaxstack render` from stacks.yaml and a template. Make changes there.\n# checksum: "


def make_dockerfile(spec: ImageSpec, origin: str) -> str:
    import jinja2

    unhashed = contents.list_unhashed(spec.lock, spec.projects)
    try:
        body = _compile(spec.template).render(spec=spec, unhashed=unhashed, epoch=EPOCH)
    except jinja2.TemplateError as error:
        line = f":{error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
        raise InputError(f"{origin}{line}: {error.message}") from None
    # A template that does not extend ours may not know these keys.
    lines = {
        "user": spec.user and f"USER {spec.user}",
        "entrypoint": spec.entrypoint and f"ENTRYPOINT {json.dumps(spec.entrypoint)}",
    }
    for key, wanted in lines.items():
        if wanted and wanted not in body.splitlines():
            raise InputError(
                f"{origin}: the template does not use the matrix's `{key}`. Add the line: {wanted}"
            )
    return _seal(body)


@cache
def _compile(template: str) -> "Template":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(shipped.TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"json": json.dumps, "shell": shlex.quote, "word": _word, "pairs": _pairs}
    return environment.from_string(template)


def _escape(text: str) -> str:
    return re.sub(r'([\\"$])', r"\\\1", text)


def _word(text: str) -> str:
    """Quote for ENV, LABEL and WORKDIR, which would otherwise expand variables."""
    return f'"{_escape(text)}"'


def _value(name: str, text: str) -> str:
    """Quote so that Docker expands the variable's own name, with the result that `variables.expand` gives."""
    if_set = variables.expand(name, text, "\0")
    if_empty = if_set.replace("\0", "") if name == "PATH" else variables.expand(name, text, "")
    written, position = [], 0
    for character in if_set:
        if character == "\0":
            written.append(f"${{{name}}}")
        elif if_empty.startswith(character, position):
            written.append(_escape(character))
            position += 1
        else:  # a separator that an empty value drops
            written.append(f"${{{name}:+{character}}}")
    return f'"{"".join(written)}"'


def _pairs(values: Mapping[str, str]) -> str:
    return " \\\n    ".join(f"{name}={_value(name, text)}" for name, text in values.items())


def _seal(body: str) -> str:
    """Add a checksum, which tells a file that was edited by hand from one that is only stale."""
    return f"{body}{_NOTE}{hashlib.sha256(body.encode()).hexdigest()[:16]}\n"


def generate(
    stack: Stack, spec: ImageSpec, inputs: Declared, memory: Cache | None = None
) -> dict[str, bytes]:
    """The files that are committed, beside the lock. With `memory`, an edit need not load Jinja."""
    make = partial(make_dockerfile, spec, str(template_path(stack)))
    if memory and not spec.needs_docker:  # Our template asks only whether anything is copied.
        text = memory.get_or_make(_DOCKERFILES, key_of(spec.digest_without_copied, bool(spec.copied)), make)
    else:
        text = make()
    return {
        "Dockerfile": text.encode(),
        "requirements.in": _seal(str(inputs)).encode(),
    }


def list_staged(spec: ImageSpec) -> dict[str, Iterable[File]]:
    """The archives that the Dockerfile adds. They are not committed."""
    projects = [file for package in spec.projects.values() for file in package.files]
    archives = {"files.tar": spec.files, "copied.tar": spec.copied, "projects.tar": projects}
    return {name: content for name, content in archives.items() if content}


def list_stale(stack: Stack, wanted: dict[str, bytes]) -> list[str]:
    """The names of the files that differ from `wanted`. Line endings that git changed do not count."""

    def differs(name: str) -> bool:
        path = stack.folder / name
        found = path.read_bytes() if path.exists() else b""
        return wanted[name] not in (found, found.replace(b"\r\n", b"\n"))

    return list(filter(differs, wanted))


def refuse_hand_edits(stack: Stack) -> None:
    template = stack.template or f"a `template:` that extends templates/{TEMPLATE}"
    for name, home in {"Dockerfile": f"`run:` steps or {template}", "requirements.in": "stacks.yaml"}.items():
        if (path := stack.folder / name).exists():
            text = path.read_text("utf-8-sig", errors="replace")
            if text.rstrip() != _seal(text.rpartition(_NOTE)[0]).rstrip():
                raise InputError(
                    f"{path} was edited by hand, and the edit would be lost. Move it into {home}, then "
                    "delete this file."
                )


def write(
    stack: Stack, spec: ImageSpec, inputs: Declared, *, stage: bool = False, memory: Cache | None = None
) -> list[str]:
    """Bring the stack's folder up to date, and return what changed."""
    refuse_hand_edits(stack)
    wanted = generate(stack, spec, inputs, memory)
    changed = list_stale(stack, wanted)
    for name in changed:
        atomic.write(stack.folder / name, wanted[name])
    for name, content in list_staged(spec).items():
        if not stage:
            # A build does not need them, and a plain `docker build` must not find stale ones.
            (stack.folder / name).unlink(missing_ok=True)
            continue
        with atomic.replacing(stack.folder / name) as file:
            files.write_tar(content, file)
    if stage:
        _ignore_staged(stack)
    return changed


def _ignore_staged(stack: Stack) -> None:
    """Lines that the user put into this .gitignore are kept."""
    path = stack.folder / ".gitignore"
    lines = path.read_bytes().splitlines() if path.exists() else []
    wanted = dict.fromkeys([*lines, *(f"/{name}".encode() for name in STAGED)])
    atomic.write(path, b"".join(line + b"\n" for line in wanted))
