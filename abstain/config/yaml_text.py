"""Parsing YAML with size limits, since aliases can expand a few lines into billions of values."""

from dataclasses import dataclass
from typing import Any

import yaml

from abstain.runtime.errors import InputError

MAX_DEPTH = 32
MAX_VALUES = 100_000
MAX_BYTES = 1_000_000


@dataclass
class _Extent:
    """The size of a YAML node and everything inside it, with aliases expanded."""

    values: int = 1
    letters: int = 0
    depth: int = 0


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
    """Refuse YAML that is too deep or too large, without loading it. May raise `YAMLError`."""
    require_within(origin, letters=len(text))
    anchors: dict[str | None, _Extent] = {}
    unclosed = [_Extent(values=0)]
    for event in yaml.parse(text, yaml.SafeLoader):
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


def require_within(origin: str, values: int = 0, letters: int = 0, depth: int = 0) -> None:
    """Raise `InputError` if any of these sizes is over its limit."""
    if depth > MAX_DEPTH:
        raise InputError(f"{origin} is nested over the limit of {MAX_DEPTH} levels. Flatten it.")
    if values > MAX_VALUES or letters > MAX_BYTES:
        raise InputError(
            f"{origin} is over the limit of {MAX_VALUES:,} values or {MAX_BYTES:,} bytes, with "
            "any aliases written out. Shorten it."
        )
