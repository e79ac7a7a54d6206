"""YAML as plain strings, lists and dicts, with the line of each value.

Scalars stay text, so `3.10` is not the number 3.1 and `no` is not false.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from jaxstack.errors import InputError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 12
MAX_VALUES = 100_000

Keys = tuple[str | int, ...]


@dataclass
class Document:
    path: Path
    data: Any = None
    lines: dict[Keys, int] = field(default_factory=dict)

    def where(self, *keys: str | int) -> str:
        """`file:line` of the value at `keys`, or of the nearest one that encloses it."""
        while keys and keys not in self.lines:
            keys = keys[:-1]
        return f"{self.path}:{self.lines.get(keys, 1)}"


def read(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. Run `jaxstack init`, or name a matrix with -f.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    return parse(path, content)


def parse(path: Path, content: bytes) -> Document:
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: a matrix may be {MAX_BYTES // 1024} KiB at most.")
    document = Document(path)
    try:
        if root := yaml.compose(content, yaml.SafeLoader):
            document.data = _convert(root, (), document)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        if (place := content.find("\N{NO-BREAK SPACE}".encode())) >= 0:
            number = content.count(b"\n", 0, place) + 1
            hint += f" Line {number} has a no-break space; type a plain one."
        opened = f" ({error.context} on line {error.context_mark.line + 1})" if error.context_mark else ""
        raise InputError(f"{path}:{line}: not valid YAML: {error.problem}{opened}.{hint}") from None
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise InputError(f"{path}:{line}: {error.reason}. Save the file as UTF-8 text.") from None
    except RecursionError:
        raise InputError(f"{path}: values may nest {MAX_DEPTH} deep at most.") from None
    return document


def _convert(node: yaml.Node, keys: Keys, document: Document) -> Any:
    document.lines.setdefault(keys, node.start_mark.line + 1)
    if len(keys) > MAX_DEPTH:
        raise RecursionError
    if len(document.lines) > MAX_VALUES:
        raise InputError(f"{document.path}: a matrix may hold {MAX_VALUES:,} values, with anchors expanded.")
    if isinstance(node, yaml.SequenceNode):
        return [_convert(item, (*keys, index), document) for index, item in enumerate(node.value)]
    if isinstance(node, yaml.MappingNode):
        entries = _list_entries(node, document.path, {})
        document.lines.update({(*keys, name): line for name, (line, _) in entries.items()})
        return {name: _convert(value, (*keys, name), document) for name, (_, value) in entries.items()}
    return None if node.tag.endswith(":null") else node.value


Entries = dict[str, tuple[int, yaml.Node]]


def _list_entries(node: yaml.MappingNode, path: Path, seen: dict[int, Entries]) -> Entries:
    """A mapping's keys with their lines and values. Its own keys win over those merged by `<<`."""
    if id(node) not in seen:
        own: Entries = {}
        merged: Entries = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{path}:{line}: a key must be plain text.")
            if key.tag.endswith(":merge"):
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(source, yaml.MappingNode):
                        raise InputError(f"{path}:{line}: `<<` merges mappings only.")
                    merged = _list_entries(source, path, seen) | merged
            elif key.value in own:
                name, first = key.value, own[key.value][0]
                raise InputError(f"{path}:{line}: `{name}` is repeated (first on line {first}). Keep one.")
            else:
                own[key.value] = (line, value)
        seen[id(node)] = merged | own
    return seen[id(node)]
