"""Setting one value in a matrix's text, and leaving every other character as it is."""

import copy
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from jaxstack.errors import InputError
from jaxstack.matrix import document, schema, values

_ALIAS = "alias"


class _Loader(yaml.SafeLoader):
    """Keeps an alias as a node of its own, where PyYAML would give its anchor's place in the text."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if not self.check_event(yaml.AliasEvent):
            return super().compose_node(parent, index)
        event = self.get_event()  # type: ignore[no-untyped-call]
        return yaml.ScalarNode(_ALIAS, f"*{event.anchor}", event.start_mark, event.end_mark)


def read_data(path: Path, content: bytes) -> dict[str, Any]:
    """The matrix's keys and values, with a short `jax` spelled out."""
    data = document.parse(path, content).data
    versions = schema.versions_as_keys(data.get("jax") or {})
    return {**data, "jax": {version: settings or {} for version, settings in versions.items()}}


def put(path: Path, content: bytes, keys: Sequence[str], value: Any) -> bytes:
    """`content` with `value` at `keys`, in the style that its neighbours have."""
    wanted = section = copy.deepcopy(read_data(path, content))
    for key in keys[:-1]:
        section[key] = section[key] if section.get(key) else {}
        section = section[key]
    section[keys[-1]] = value

    encoding = str(yaml.reader.Reader(content).encoding)
    text = content.decode(encoding)
    if keys[0] == "jax":
        text = _spell_out_versions(text)
    edited = _put(text, yaml.compose(text, _Loader), keys, wanted).encode(encoding)
    with suppress(InputError):
        if read_data(path, edited) == wanted:
            return edited
    raise InputError(
        f"{path}: `{'.'.join(keys)}` cannot be set without changing other entries, which share its section "
        f"through an anchor. Give the section its own keys, or write `{format_entry(keys[-1], value)}` there."
    )


def find_section(data: dict[str, Any], jax: str, workload: str | None) -> list[str]:
    """The keys of a workload's section, or else a version's, spelled as the file spells them."""
    if workload:
        return ["workloads", workload]
    return ["jax", next(written for written in data["jax"] if values.version(written) == jax)]


def format_entry(key: str, value: Any) -> str:
    """A key and its value on one line."""
    return f"{_dump(key)}: {_dump(value)}"


def _dump(value: Any) -> str:
    """In YAML's flow style."""
    if isinstance(value, dict):
        return "{" + ", ".join(format_entry(*item) for item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_dump, value)) + "]"
    if value is None:
        return "null"
    return value if re.fullmatch(r"(?!null$)[a-z][\w-]*|\d{4}-\d\d-\d\d", value) else json.dumps(value)


def _find_child(node: Any, key: str) -> yaml.Node | None:
    return next((value for name, value in node.value if name.value == key), None)


def _spell_out_versions(text: str) -> str:
    """Turn `jax: 0.7.0`, or a list of versions, into a mapping."""
    node = _find_child(yaml.compose(text, _Loader), "jax")
    if isinstance(node, yaml.ScalarNode) and node.tag != _ALIAS:
        return _replace(text, node, _dump({node.value: {}}))
    if not isinstance(node, yaml.SequenceNode):
        return text
    if node.flow_style:
        text = f"{text[: node.end_mark.index - 1]}}}{text[node.end_mark.index :]}"
    for item in reversed(node.value):
        start, end = item.start_mark.index, item.end_mark.index
        if node.flow_style:
            text = f"{text[:end]}: {{}}{text[end:]}"
        else:
            indent = " " * (node.start_mark.column or 2)
            text = f"{text[: start - item.start_mark.column]}{indent}{text[start:end]}: {{}}{text[end:]}"
    opening = node.start_mark.index
    return f"{text[:opening]}{{{text[opening + 1 :]}" if node.flow_style else text


def _put(text: str, mapping: Any, keys: Sequence[str], wanted: dict[str, Any]) -> str:
    key, *deeper = keys
    node = _find_child(mapping, key)
    if node is None:
        return _append(text, mapping, key, wanted[key])
    if deeper and isinstance(node, yaml.MappingNode):
        return _put(text, node, deeper, wanted[key])
    if isinstance(node, yaml.SequenceNode) and node.value and _extends(node, wanted[key]):
        at, added = _find_end(text, node.value[-1]), map(_dump, wanted[key][len(node.value) :])
        if node.flow_style:
            return text[:at] + "".join(f", {item}" for item in added) + text[at:]
        return _insert_lines(text, at, node.start_mark.column, [f"- {item}" for item in added])
    if deeper and node.tag == _ALIAS:
        added_entry = format_entry(deeper[0], wanted[key][deeper[0]])
        return _replace(text, node, f"{{<<: {node.value}, {added_entry}}}")
    return _replace(text, node, _dump(wanted[key]))


def _extends(sequence: yaml.SequenceNode, value: Any) -> bool:
    """Whether `value` only adds items, so that the comments among the others can stay."""
    return isinstance(value, list) and [item.value for item in sequence.value] == value[: len(sequence.value)]


def _replace(text: str, node: yaml.Node, new: str) -> str:
    start, end = node.start_mark.index, node.end_mark.index
    return f"{text[:start]}{' ' if start == end else ''}{new}{text[end:]}"


def _append(text: str, mapping: Any, key: str, value: Any) -> str:
    if mapping.flow_style:
        at = _find_end(text, mapping.value[-1][1]) if mapping.value else mapping.end_mark.index - 1
        gap = "" if not mapping.value else " , " if text[at - 1] == ":" else ", "
        return f"{text[:at]}{gap}{format_entry(key, value)}{text[at:]}"
    (first, _), (last_key, last) = mapping.value[0], mapping.value[-1]
    indent, lines = first.start_mark.column, [format_entry(key, value)]
    if isinstance(last, yaml.MappingNode) and not last.flow_style and isinstance(value, dict):
        step = " " * (last.value[0][0].start_mark.column - last_key.start_mark.column)
        lines = [f"{_dump(key)}:", *(step + format_entry(*item) for item in value.items())]
    return _insert_lines(text, _find_end(text, last), indent, lines)


def _insert_lines(text: str, at: int, indent: int, lines: Sequence[str]) -> str:
    """The new lines go after the line that holds the position `at`."""
    newline = "\r\n" if "\r\n" in text else "\n"
    at += len(re.split(r"[\r\n]", text[at:], maxsplit=1)[0])
    return text[:at] + "".join(f"{newline}{' ' * indent}{line}" for line in lines) + text[at:]


def _find_end(text: str, node: Any) -> int:
    """Just after the node's last character. A block's own end mark lies beyond the comments that follow."""
    if isinstance(node, yaml.ScalarNode) or node.flow_style:
        return len(text[: node.end_mark.index].rstrip())
    return _find_end(text, node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1])
