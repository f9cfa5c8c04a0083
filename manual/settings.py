"""An MkDocs hook that fills docs/settings.md from the classes that define a config's keys.

A comment such as `<!-- generated: keys under model -->` becomes the keys of that section, and one
such as `<!-- generated: choices of data -->` becomes a heading for each short name, with its keys.
"""

import inspect
import re
from collections.abc import Collection
from pkgutil import resolve_name
from typing import Any

import docstring_parser
from mkdocs.structure.pages import Page

from abstain.config import sections, slots
from abstain.config.answers import AnswersData
from abstain.config.scores import ScoresData
from abstain.runtime.text import format_value

_TOP_LEVEL = "the top level"
# Where the keys of each class in config/sections.py stand in a config.
_SECTION_KEYS = {
    "General": _TOP_LEVEL,
    "Origin": _TOP_LEVEL,
    "DataOptions": "data",
    "ModelParts": "model",
    "Mend": "mend",
    "Wandb": "wandb",
    "Augment": "augment",
    "OptimizerOptions": "optimizer",
    "TrainerOptions": "trainer",
    "Expert": "expert",
    "PURule": "pu",
}
_SLOTS = {slot.key: slot for slot in vars(slots).values() if isinstance(slot, slots.Slot)}


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    return filled(markdown) if page.file.src_uri == "settings.md" else markdown


def filled(markdown: str) -> str:
    markdown = re.sub(r"<!-- generated: keys under (.+?) -->", lambda x: _keys(x[1]), markdown)
    return re.sub(r"<!-- generated: choices of (.+?) -->", lambda x: _choices(x[1]), markdown)


def _keys(section: str) -> str:
    prefix = "" if section == _TOP_LEVEL else f"{section}."
    return "\n\n".join(_describe(target, prefix) for target in _classes_of(section))


def _classes_of(section: str) -> list[type]:
    classes = (x for x in vars(sections).values() if inspect.isclass(x))
    defined = (x for x in classes if x.__module__ == sections.__name__)
    return [target for target in defined if _SECTION_KEYS[target.__name__] == section]


def _choices(key: str) -> str:
    slot = _SLOTS[key]
    targets = {name: resolve_name(path) for name, path in {**slot.builtin, **slot.unlisted}.items()}
    texts = {name: _describe(target, f"{key}.", slot.supplied) for name, target in targets.items()}
    if slot is slots.DATA:
        texts[slots.SCORES] = _describe(ScoresData, "data.")
        texts[slots.ANSWERS] = _describe(AnswersData, "data.")
    return "\n\n".join(f"### `{name}`\n\n{text}" for name, text in texts.items())


def _describe(target: Any, prefix: str, supplied: Collection[str] = ()) -> str:
    """Return a docstring's description, and a list of the keys that a config may set."""
    docstring = docstring_parser.parse(
        inspect.getdoc(target) or "", docstring_parser.DocstringStyle.GOOGLE
    )
    meanings = {
        name.strip(): " ".join((entry.description or "").split())
        for entry in docstring.params
        for name in entry.arg_name.split(",")
    }
    # A function, such as a confidence score, gets all of its arguments from the run.
    parameters = inspect.signature(target).parameters if inspect.isclass(target) else {}
    items = [
        f"- **`{prefix}{name}`** ({_default(parameter)})<br>{meanings.get(name, '')}"
        for name, parameter in parameters.items()
        if name not in supplied
    ]
    return "\n\n".join([docstring.description or "", *items])


def _default(parameter: inspect.Parameter) -> str:
    if parameter.default is parameter.empty:
        return "required"
    if repr(parameter.default) == "<factory>":  # a dataclass's empty list or dict
        return "empty by default"
    return f"default: `{format_value(parameter.default)}`"
