"""Parsing YAML within limits, since aliases let a few lines stand for billions of values."""

from dataclasses import dataclass
from typing import Any

import yaml

from abstain.runtime.errors import InputError

MOST_DEPTH, MOST_VALUES, MOST_BYTES = 32, 100_000, 1_000_000


@dataclass
class _Extent:
    """The size of a node with all that it holds, once its aliases are written out."""

    values: int = 1
    letters: int = 0
    depth: int = 0


def parse_yaml(text: str | bytes, origin: str, loader: Any = yaml.SafeLoader) -> Any:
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
    """Refuse YAML that is too deep or too large, without building it. It may raise `YAMLError`."""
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
            if any(node is each for each in unclosed):
                raise InputError(f"in {origin}, *{event.anchor} stands inside itself. Remove it.")
        else:
            continue
        parent = unclosed[-1]
        parent.values += node.values
        parent.letters += node.letters
        parent.depth = max(parent.depth, node.depth)
        require_within(origin, parent.values, parent.letters, parent.depth)


def require_within(origin: str, values: int = 0, letters: int = 0, depth: int = 0) -> None:
    if depth > MOST_DEPTH:
        raise InputError(f"{origin} is nested over the limit of {MOST_DEPTH} levels. Flatten it.")
    if values > MOST_VALUES or letters > MOST_BYTES:
        raise InputError(
            f"{origin} is over the limit of {MOST_VALUES:,} values or {MOST_BYTES:,} bytes, with "
            "any aliases written out. Shorten it."
        )
