"""Parsing YAML with the checks that PyYAML lacks.

Aliases can expand a few lines into billions of values, and a repeated key would replace a value.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from abstain.runtime.errors import InputError

MAX_DEPTH = 32
MAX_VALUES = 100_000
MAX_BYTES = 1_000_000
_MERGE_KEY = "<<"


@dataclass
class _Extent:
    """The size of a YAML node and everything inside it, with aliases expanded."""

    values: int = 1
    letters: int = 0
    depth: int = 0


@dataclass
class _Collection:
    """A mapping or a sequence that is being parsed, with the line of each key so far."""

    is_mapping: bool
    nodes: int = 0
    key_lines: dict[str, int] = field(default_factory=dict)


def parse_yaml(text: str | bytes, origin: str, loader: Any = yaml.SafeLoader) -> Any:
    """Parse YAML, or raise `InputError`. `origin` names the file or flag in the message."""
    try:
        check_limits(text, origin)
        return yaml.load(text, loader)
    except InputError:
        raise
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        cause = getattr(error, "problem", None) or "it is not UTF-8 text"
        raise InputError(f"{origin} is not valid YAML{where}: {cause}.") from None
    except ValueError as error:  # such as the date 2024-13-45
        raise InputError(f"{origin} is not valid YAML: {error}. Quote that value.") from None


def check_limits(text: str | bytes, origin: str) -> None:
    """Refuse YAML that is too deep, is too large or repeats a key. May raise `YAMLError`."""
    require_within(origin, letters=len(text))
    anchors: dict[str | None, _Extent] = {}
    unclosed = [_Extent(values=0)]
    for event in _with_unique_keys(yaml.parse(text, yaml.SafeLoader), origin):
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append(
                anchors.setdefault(event.anchor, _Extent()) if event.anchor else _Extent()
            )
            require_within(origin, depth=len(unclosed) - 1)
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            node = unclosed.pop()
            node.depth += 1
        elif isinstance(event, yaml.ScalarEvent):
            node = anchors[event.anchor] = _Extent(letters=len(event.value))
        elif isinstance(event, yaml.AliasEvent):
            node = anchors.get(event.anchor, _Extent())
            if any(node is ancestor for ancestor in unclosed):
                raise InputError(f"in {origin}, *{event.anchor} stands inside itself. Remove it.")
        else:
            continue
        parent = unclosed[-1]
        parent.values += node.values
        parent.letters += node.letters
        parent.depth = max(parent.depth, node.depth)
        require_within(origin, parent.values, parent.letters, parent.depth)


def _with_unique_keys(events: Iterable[Any], origin: str) -> Iterator[Any]:
    """Yield the parser's events, and raise `InputError` at a key that its mapping already has."""
    unclosed = [_Collection(is_mapping=False)]
    for event in events:
        parent = unclosed[-1]
        is_key = parent.is_mapping and parent.nodes % 2 == 0
        if is_key and isinstance(event, yaml.ScalarEvent) and event.value != _MERGE_KEY:
            line = event.start_mark.line + 1 if event.start_mark else 1
            if event.value in parent.key_lines:
                raise _repeated_key(origin, event.value, parent.key_lines[event.value], line)
            parent.key_lines[event.value] = line
        if isinstance(event, yaml.NodeEvent):
            parent.nodes += 1
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append(_Collection(isinstance(event, yaml.MappingStartEvent)))
        elif isinstance(event, yaml.CollectionEndEvent):
            unclosed.pop()
        yield event


def _repeated_key(origin: str, key: str, first_line: int, line: int) -> InputError:
    lines = f"line {line}" if line == first_line else f"lines {first_line} and {line}"
    return InputError(
        f"{origin} has the key {key[:60]!r} twice, in {lines}. Remove one, or add a dash if a new "
        "item of a list starts there."
    )


def require_within(origin: str, values: int = 0, letters: int = 0, depth: int = 0) -> None:
    """Raise `InputError` if any of these sizes is over its limit."""
    if depth > MAX_DEPTH:
        raise InputError(f"{origin} is nested over the limit of {MAX_DEPTH} levels. Flatten it.")
    if values > MAX_VALUES or letters > MAX_BYTES:
        raise InputError(
            f"{origin} is over the limit of {MAX_VALUES:,} values or {MAX_BYTES:,} bytes, with "
            "any aliases written out. Shorten it."
        )
