"""Checking a class's arguments against its signature with jsonargparse, and building it."""

import inspect
import json
import warnings
from argparse import ArgumentError
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import cache
from pkgutil import resolve_name
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import yaml
from jsonargparse import ArgumentParser, Namespace

from abstain.config import Config, Spec
from abstain.config.imports import find_class, named_modules
from abstain.config.layers import nest
from abstain.config.live import shown_name
from abstain.config.slots import Slot
from abstain.config.yaml_text import check_limits, parse_yaml
from abstain.runtime.errors import InputError, first_sentence, unknown_name

_WORDS: dict[Any, str] = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
    NoneType: "null",
    dict: "keys and values",
    **dict.fromkeys((list, tuple, Sequence), "a list in brackets"),
}
_NOT_PLAIN = "Unable to serialize instance"  # what jsonargparse dumps in the place of an object
_ITEMS: dict[Any, str] = {int: ", of whole numbers", float: ", of numbers"}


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
        self.target, self.parser = target, _parser(target, {*self.refused, *others})
        self._parsed: dict[str, Namespace] = {}
        self._defaults = vars(self.parser.get_defaults())
        self._plain_defaults = {}
        for name, default in self._defaults.items():
            with suppress(TypeError, ValueError):  # such as a module or a class
                self._plain_defaults[name] = json.loads(json.dumps(default, allow_nan=False))

    def check(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the given arguments as plain values of the right types, with plain defaults."""
        extras = self.extras(given)
        given = {name: value for name, value in given.items() if name not in extras}
        parsed = self._parse(given)
        chosen = Namespace(**{name: parsed[name] for name in given})
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", rf"\s*{_NOT_PLAIN}")
            dumped = self.parser.dump(chosen, format="json", skip_unset=False, skip_validation=True)
        checked = deepcopy(self._plain_defaults) | json.loads(dumped, object_hook=_without_objects)
        return {name: checked[name] for name in self._defaults if name in checked} | extras

    def extras(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments that only a function's **kwargs can take, as plain values."""
        parameters = _parameters(self.target).values() if inspect.isfunction(self.target) else ()
        if not any(each.kind is each.VAR_KEYWORD for each in parameters):
            return {}
        known = {*self._defaults, *self.refused, *self.others}
        return {k: _plain(value, self.prefix + k) for k, value in given.items() if k not in known}

    def instantiate(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments that differ from their defaults, with the specs among them built."""
        extras, usual = self.extras(given), self._plain_defaults
        given = {name: value for name, value in given.items() if name not in extras}
        built = self.parser.instantiate(self._parse(given))
        changed = (k for k, value in given.items() if k not in usual or usual[k] != value)
        return {name: built[name] for name in changed} | extras

    def _parse(self, given: Mapping[str, Any]) -> Namespace:
        known = [*self._defaults, *self.others]
        for name in given:
            if name in self.refused:
                raise InputError(f"{self.prefix}{name} cannot be set. {self.refused[name]}")
            if name not in known:
                raise unknown_name(
                    "key", f"{self.prefix}{name}", (self.prefix + each for each in known)
                )
        text = json.dumps(given, default=str)
        # Parsing also imports the modules that are named, so that must happen every time.
        if text not in self._parsed or any(named_modules(dict(given))):
            for name, value in given.items():
                _check_text(value, self.prefix + name)
            try:
                self._parsed[text] = self.parser.parse_object(json.loads(text))
            except ArgumentError as error:
                raise InputError(self._explain(error, json.loads(text))) from None
        return self._parsed[text].clone()

    def _explain(self, error: ArgumentError, given: Mapping[str, Any]) -> str:
        """Return one line for jsonargparse's screenful, by trying each argument alone."""
        parameters, known = _parameters(self.target), {*self._defaults, *self.refused, *self.others}
        for name in self._defaults:
            key, parameter = self.prefix + name, parameters.get(name)
            if given.get(name) is None and parameter and parameter.default is parameter.empty:
                return f"{key} needs a value. Give it in the config, or as --{key}."
            try:
                if name in given:
                    _parser(self.target, known - {name}).parse_object({name: given[name]})
            except ArgumentError as own:
                if parameter and (expected := _describe_type(parameter.annotation)):
                    return f"{key} must be {expected}, got {given[name]!r}."
                return f"{key} cannot be {given[name]!r}: {_root_cause(own)}."
        return f"{self.prefix.rstrip('.') or 'config'}: {_root_cause(error)}."


def _without_objects(arguments: dict[str, Any]) -> dict[str, Any]:
    """Leave out a nested class's defaults that are no plain values, such as a torch.device."""
    return {k: value for k, value in arguments.items() if not str(value).startswith(_NOT_PLAIN)}


def _plain(value: Any, key: str) -> Any:
    """Read a flag's text as a number, a switch or null, where it is one."""
    if isinstance(value, str):
        with suppress(InputError):
            if isinstance(read := parse_yaml(value, key), bool | int | float | None):
                return read
        with suppress(ValueError):  # to YAML, 1e-3 is text
            return float(value) if value[:1].isdecimal() else value
    return value


def _check_text(value: Any, key: str) -> None:
    """Hold text to the limits on YAML, as which jsonargparse may read it."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_text(item, key)
    elif isinstance(value, str) and set(value) & set("[{:- "):
        with suppress(yaml.YAMLError):
            check_limits(value, key)


def _parser(target: Any, skip: Collection[str]) -> ArgumentParser:
    parser = ArgumentParser(exit_on_error=False)
    if inspect.isclass(target):
        parser.add_class_arguments(target, skip=set(skip), fail_untyped=False, instantiate=False)
    else:
        added = parser.add_function_arguments(target, skip=set(skip), fail_untyped=False)
        own = {name: each for name, each in _parameters(target).items() if name in added}
        passed_on = set(added) - set(own)
        if passed_on and all(each.default is not each.empty for each in own.values()):
            try:
                parser.parse_object({})
            except ArgumentError:  # it has followed **kwargs astray, as in torchvision's ShuffleNet
                return _parser(target, {*skip, *passed_on})
    return parser


def _describe_type(annotation: Any) -> str | None:
    """Return a type in a user's words, or None unless it is built from plain values."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return ", ".join(map(repr, arguments))
    if origin in (Union, UnionType):
        words = [_describe_type(each) for each in arguments]
        return " or ".join(dict.fromkeys(filter(None, words))) if all(words) else None
    if not all(each is ... or _describe_type(each) for each in arguments):
        return None
    inner = _ITEMS.get(arguments[0], "") if arguments and origin is not dict else ""
    return (word := _WORDS.get(origin or annotation)) and word + inner


def _root_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return " ".join(str(error).split())[:300].rstrip(".")


def signature_of(
    target: Any, key: str, refused: Mapping[str, str] | None = None, others: Collection[str] = ()
) -> Signature:
    """Return a cached `Signature`: reading one takes up to 0.1 s, and a sweep needs thousands."""
    return _signature(target, key, tuple((refused or {}).items()), tuple(others))


@cache
def _signature(
    target: Any, key: str, refused: tuple[tuple[str, str], ...], others: tuple[str, ...]
) -> Signature:
    return Signature(target, key, dict(refused), others)


def takes(target: Any, argument: str) -> bool:
    """Return whether a class or function takes this argument."""
    return argument in _parameters(target)


def _parameters(target: Any) -> dict[str, inspect.Parameter]:
    """Return a callable's parameters, with those of any base class that gets its **kwargs."""
    found: dict[str, inspect.Parameter] = {}
    for each in inspect.getmro(target) if inspect.isclass(target) else [target]:
        parameters = inspect.signature(each.__init__ if inspect.isclass(each) else each).parameters
        found = dict(parameters) | found
        if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
            break
    return found


def build(slot: Slot, spec: Spec, **supplied: Any) -> Any:
    """Build the object that a spec describes, with those `supplied` arguments that it takes."""
    target = find_class(slot, spec["class_path"])
    supplied = {name: value for name, value in supplied.items() if takes(target, name)}
    signature = signature_of(target, slot.key, slot.supplied, others=supplied)
    given = {name: value for name, value in spec["init_args"].items() if name not in supplied}
    arguments = signature.instantiate(given)
    try:
        made = target(**arguments, **supplied)
    except TypeError as error:
        if refused := [name for name in signature.extras(given) if repr(name) in str(error)]:
            raise InputError(f"{slot.key}.{refused[0]}: {first_sentence(error)}.") from None
        try:
            inspect.signature(target).bind(**arguments, **supplied)
        except TypeError as unbound:
            raise InputError(
                f"{slot.key}: {shown_name(spec['class_path'])} is {unbound}. Give it as "
                f"--{slot.key}.NAME; the run supplies only {', '.join(slot.supplied) or 'root'}."
            ) from None
        raise
    if slot.base and not isinstance(made, resolve_name(slot.base)):
        raise InputError(
            f"{slot.key}: {shown_name(spec['class_path'])} must return a {slot.base}, got a "
            f"{type(made).__name__}."
        )
    return made


def named_class(slot: Slot, given: Any) -> tuple[str, Config]:
    arguments = dict(given) if isinstance(given, dict) else {"class_path": given}
    if not isinstance(name := arguments.pop("class_path", None), str):
        example = f", such as --{slot.key} {next(iter(slot.builtin))}" if slot.builtin else ""
        raise InputError(f"{slot.key} must name a class{example}.")
    return name, arguments


def spec_of(slot: Slot, given: Any, others: Collection[str] = ()) -> Spec:
    name, arguments = named_class(slot, given)
    checked = signature_of(find_class(slot, name), slot.key, slot.supplied, others).check(
        nest(arguments)
    )
    if slot.library and name not in slot.builtin:
        # torch's defaults stay out, or an upgrade of torch would change the config
        checked = {key: value for key, value in checked.items() if key in arguments}
    return {"class_path": name, "init_args": checked}
