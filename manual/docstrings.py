"""A Griffe extension, with which mkdocstrings shows our docstrings' examples as code."""

import re
from typing import Any

import griffe


class ExamplesAsCode(griffe.Extension):
    """Renames each `Example:` section, since Griffe looks for doctests only under `Examples:`."""

    def on_instance(self, *, obj: griffe.Object, **kwargs: Any) -> None:
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^Example:$", "Examples:", obj.docstring.value)
