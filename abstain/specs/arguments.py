"""Checking a class's arguments against its signature with jsonargparse, and building it."""

import inspect
import json
import re
from argparse import ArgumentError
from collections.abc import Collection, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import cache
from typing import Any

from jsonargparse import ArgumentParser, Namespace

from abstain.errors import InputError, unknown
from abstain.specs import Spec
from abstain.specs.imports import find_class, named_modules
from abstain.specs.slots import Slot


class Signature:
    """The arguments of `target` that a config may set under `key`.

    Args:
        refused: arguments that it may not set, each with what to do instead.
        others: keys that the caller handles itself, to suggest for a misspelt one.
    """

    def __init__(
        self,
        target: Any,
        key: str,
        refused: Mapping[str, str] | None = None,
        others: Collection[str] = (),
    ) -> None:
        self.prefix, self.refused, self.others = f"{key}." if key else "", refused or {}, others
        self.parser = ArgumentParser(exit_on_error=False)
        skip: set[str | int] = {*self.refused, *others}
        if inspect.isclass(target):
            self.parser.add_class_arguments(
                target, skip=skip, fail_untyped=False, instantiate=False
            )
        else:
            self.parser.add_function_arguments(target, skip=skip, fail_untyped=False)

        self._parsed: dict[str, Namespace] = {}
        self._defaults = vars(self.parser.get_defaults())
        self._plain_defaults = {}
        for name, default in self._defaults.items():
            with suppress(TypeError, ValueError):  # such as a module or a class
                self._plain_defaults[name] = json.loads(json.dumps(default, allow_nan=False))

    def check(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The given arguments as plain values of the right types, and all plain defaults."""
        parsed = self._parse(given)
        chosen = Namespace(**{name: parsed[name] for name in given})
        dumped = self.parser.dump(chosen, format="json", skip_unset=False, skip_validation=True)
        checked = deepcopy(self._plain_defaults) | json.loads(dumped)
        return {name: checked[name] for name in self._defaults if name in checked}

    def instantiate(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments that differ from their defaults, with the specs among them built."""
        built = self.parser.instantiate(self._parse(given))
        usual = self._plain_defaults
        return {k: built[k] for k, value in given.items() if k not in usual or usual[k] != value}

    def _parse(self, given: Mapping[str, Any]) -> Namespace:
        known = [*self._defaults, *self.others]
        for name in given:
            if name in self.refused:
                raise InputError(f"{self.prefix}{name} cannot be set. {self.refused[name]}")
            if name not in known:
                raise unknown("key", f"{self.prefix}{name}", (self.prefix + each for each in known))
        text = json.dumps(given, default=str)
        # Parsing also imports the modules that are named, so that must happen every time.
        if text not in self._parsed or any(named_modules(dict(given))):
            try:
                self._parsed[text] = self.parser.parse_object(json.loads(text))
            except ArgumentError as error:
                raise InputError(self._innermost_cause(str(error), given)) from None
        return self._parsed[text].clone()

    def _innermost_cause(self, message: str, given: Mapping[str, Any]) -> str:
        """One line in place of jsonargparse's screenful about Union subtypes."""
        if missing := re.search(r"arguments are required: (\w+)", message):
            key = self.prefix + missing[1]
            return f"{key} needs a value. Give it in the config, or as --{key}."
        if not (named := re.match(r'Parser key "(\w+)', message)):
            return f"{self.prefix.rstrip('.') or 'config'}: {' '.join(message.split())}"
        key = self.prefix + named[1]
        if nested := re.search(r"(Problem with given class_path|Unable to import).*\n.*", message):
            return f"{key}: {' '.join(nested[0].split())}."
        types = re.findall(r"Expected (?:an? )?(.+?)(?:\. Got value.*)?$", message, re.MULTILINE)
        plain = (re.sub(r"<class '(.*)'>|typing\.Literal\[(.*)\]", r"\1\2", each) for each in types)
        expected = " or ".join(dict.fromkeys(_WORDS.get(each, each) for each in plain))
        return f"{key} must be {expected or 'of another type'}, got {given.get(named[1])!r}."


def signature_of(
    target: Any, key: str, refused: Mapping[str, str] | None = None, others: Collection[str] = ()
) -> Signature:
    """Remembered, since reading one takes up to a tenth of a second and a sweep needs thousands."""
    return _signature(target, key, tuple((refused or {}).items()), tuple(others))


@cache
def _signature(
    target: Any, key: str, refused: tuple[tuple[str, str], ...], others: tuple[str, ...]
) -> Signature:
    return Signature(target, key, dict(refused), others)


_WORDS = {
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "str": "text",
    "NoneType": "null",
    "list": "a list in brackets",
    "collections.abc.Sequence": "a list in brackets",
}


def takes(target: Any, argument: str) -> bool:
    """Whether `target` names this argument, or passes its **kwargs on to a base class that does."""
    for each in inspect.getmro(target) if inspect.isclass(target) else [target]:
        parameters = inspect.signature(each.__init__ if inspect.isclass(each) else each).parameters
        if argument in parameters:
            return True
        if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
            break
    return False


def build(slot: Slot, spec: Spec, **supplied: Any) -> Any:
    """Make the object. It gets those of the `supplied` arguments that it takes."""
    target = find_class(slot, spec["class_path"])
    supplied = {name: value for name, value in supplied.items() if takes(target, name)}
    signature = signature_of(target, slot.key, slot.supplied, others=supplied)
    given = {name: value for name, value in spec["init_args"].items() if name not in supplied}
    return target(**signature.instantiate(given), **supplied)
