"""Griffe extensions that adjust what mkdocstrings shows in docs/api.md."""

import re
from typing import Any

import griffe


class ExamplesAsCode(griffe.Extension):
    """Renames each `Example:` section, since Griffe looks for doctests only under `Examples:`."""

    def on_instance(self, *, obj: griffe.Object, **kwargs: Any) -> None:
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^Example:$", "Examples:", obj.docstring.value)


class DefaultsAsValues(griffe.Extension):
    """Shows the value of a default that is a constant of its module, instead of its name."""

    def on_function(self, *, func: griffe.Function, **kwargs: Any) -> None:
        for parameter in func.parameters:
            constant = func.module.members.get(str(parameter.default))
            if isinstance(constant, griffe.Attribute):
                parameter.default = constant.value
