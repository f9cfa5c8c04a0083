"""Validating a class's arguments against its signature with jsonargparse, and building it."""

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

_TYPE_NAMES: dict[Any, str] = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
    NoneType: "null",
    dict: "keys and values",
    **dict.fromkeys((list, tuple, Sequence), "a list in brackets"),
}
_NOT_PLAIN = "Unable to serialize instance"  # what jsonargparse dumps instead of an object
_ITEM_NAMES: dict[Any, str] = {int: ", of whole numbers", float: ", of numbers"}


class Signature:
    """Validates and builds the arguments that a config gives to a class or function.

    Args:
        target: the class or function.
        key: the config key that holds its arguments, for error messages.
        refused: arguments that a config may not set, each with a hint on what to do instead.
        others: keys that the caller handles itself. They are suggested for misspelt keys.
    """

    def __init__(
        self,
        target: Any,
        key: str,
        refused: Mapping[str, str] | None = None,
        others: Collection[str] = (),
    ) -> None:
        self.prefix = f"{key}." if key else ""
        self.refused = refused or {}
        self.others = others
        self.target = target
        self.parser = _parser(target, {*self.refused, *others})
        self._parsed: dict[str, Namespace] = {}
        self._defaults = vars(self.parser.get_defaults())
        self._int_or_float = {
            name
            for name, parameter in _parameters(target).items()
            if all(kind in get_args(parameter.annotation) for kind in (int, float))
        }
        self._plain_defaults = {}
        for name, default in self._defaults.items():
            with suppress(TypeError, ValueError):  # such as a module or a class
                self._plain_defaults[name] = json.loads(json.dumps(default, allow_nan=False))

    def check(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments as JSON values of the right types, with JSON defaults filled in."""
        extras = self.extras(arguments)
        arguments = {name: value for name, value in arguments.items() if name not in extras}
        parsed = self._parse(arguments)
        explicit = Namespace(**{name: parsed[name] for name in arguments})
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", rf"\s*{_NOT_PLAIN}")
            dumped = self.parser.dump(
                explicit, format="json", skip_unset=False, skip_validation=True
            )
        checked = deepcopy(self._plain_defaults) | json.loads(dumped, object_hook=_without_objects)
        checked |= self._whole_numbers(arguments)
        return {name: checked[name] for name in self._defaults if name in checked} | extras

    def extras(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments that only a function's **kwargs can take, with text parsed."""
        parameters = _parameters(self.target).values() if inspect.isfunction(self.target) else ()
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            return {}
        known = {*self._defaults, *self.refused, *self.others}
        return {
            name: _plain(value, self.prefix + name)
            for name, value in arguments.items()
            if name not in known
        }

    def instantiate(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments that differ from their defaults, building any nested specs."""
        extras = self.extras(arguments)
        defaults = self._plain_defaults
        arguments = {name: value for name, value in arguments.items() if name not in extras}
        built = self.parser.instantiate(self._parse(arguments))
        built.update(Namespace(**self._whole_numbers(arguments)))
        changed = (k for k, value in arguments.items() if k not in defaults or defaults[k] != value)
        return {name: built[name] for name in changed} | extras

    def _whole_numbers(self, arguments: Mapping[str, Any]) -> dict[str, int]:
        """Return the ints that were given to parameters which take an int or a float.

        The two may differ in meaning: for Lightning, 1 is one batch, and 1.0 is all of them.
        jsonargparse converts to the first type of a union that fits, and Python's cache of unions
        may swap their order, depending on what has been imported.
        """
        names = self._int_or_float.intersection(arguments)
        values = {name: _plain(arguments[name], self.prefix + name) for name in names}
        return {name: value for name, value in values.items() if type(value) is int}

    def _parse(self, arguments: Mapping[str, Any]) -> Namespace:
        known = [*self._defaults, *self.others]
        for name in arguments:
            if name in self.refused:
                raise InputError(f"{self.prefix}{name} cannot be set. {self.refused[name]}")
            if name not in known:
                raise unknown_name(
                    "key", f"{self.prefix}{name}", (self.prefix + other for other in known)
                )
        text = json.dumps(arguments, default=str)
        # Parsing imports any modules that the arguments name, so those arguments skip the cache.
        if text not in self._parsed or any(named_modules(dict(arguments))):
            for name, value in arguments.items():
                _check_text(value, self.prefix + name)
            try:
                self._parsed[text] = self.parser.parse_object(json.loads(text))
            except ArgumentError as error:
                raise InputError(self._explain(error, json.loads(text))) from None
        return self._parsed[text].clone()

    def _explain(self, error: ArgumentError, arguments: Mapping[str, Any]) -> str:
        """Return a one-line message to replace jsonargparse's long error.

        Each argument is parsed alone to find the one at fault.
        """
        parameters = _parameters(self.target)
        known = {*self._defaults, *self.refused, *self.others}
        for name in self._defaults:
            key = self.prefix + name
            parameter = parameters.get(name)
            if arguments.get(name) is None and parameter and parameter.default is parameter.empty:
                return f"{key} needs a value. Give it in the config, or as --{key}."
            try:
                if name in arguments:
                    _parser(self.target, known - {name}).parse_object({name: arguments[name]})
            except ArgumentError as argument_error:
                expected = _describe_type(parameter.annotation) if parameter else None
                if expected:
                    return f"{key} must be {expected}, got {arguments[name]!r}."
                return f"{key} cannot be {arguments[name]!r}: {_root_cause(argument_error)}."
        return f"{self.prefix.rstrip('.') or 'config'}: {_root_cause(error)}."


def _without_objects(arguments: dict[str, Any]) -> dict[str, Any]:
    """Drop a nested class's defaults that JSON cannot hold, such as a torch.device."""
    return {k: value for k, value in arguments.items() if not str(value).startswith(_NOT_PLAIN)}


def _plain(value: Any, key: str) -> Any:
    """Parse a flag's text as a number, a boolean or null. Other values are returned unchanged."""
    if isinstance(value, str):
        with suppress(InputError):
            parsed = parse_yaml(value, key)
            if isinstance(parsed, bool | int | float | None):
                return parsed
        with suppress(ValueError):  # YAML reads 1e-3 as text
            return float(value) if value[:1].isdecimal() else value
    return value


def _check_text(value: Any, key: str) -> None:
    """Apply the YAML size limits to the strings in `value`, as jsonargparse may parse them."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_text(item, key)
    elif isinstance(value, str) and set(value) & set("[{:- "):
        with suppress(yaml.YAMLError):
            check_limits(value, key)


def _parser(target: Any, skip: Collection[str]) -> ArgumentParser:
    """Return a jsonargparse parser for the parameters of `target`, except those in `skip`."""
    parser = ArgumentParser(exit_on_error=False)
    if inspect.isclass(target):
        parser.add_class_arguments(target, skip=set(skip), fail_untyped=False, instantiate=False)
    else:
        added = parser.add_function_arguments(target, skip=set(skip), fail_untyped=False)
        declared = {
            name: parameter for name, parameter in _parameters(target).items() if name in added
        }
        forwarded = set(added) - set(declared)
        all_optional = all(
            parameter.default is not parameter.empty for parameter in declared.values()
        )
        if forwarded and all_optional:
            try:
                parser.parse_object({})
            except ArgumentError:
                # jsonargparse has traced **kwargs wrongly, as it does in torchvision's ShuffleNet.
                return _parser(target, {*skip, *forwarded})
    return parser


def _describe_type(annotation: Any) -> str | None:
    """Describe a type for an error message. Return None unless it is made of plain types."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Literal:
        return ", ".join(map(repr, arguments))
    if origin in (Union, UnionType):
        words = [_describe_type(argument) for argument in arguments]
        return " or ".join(dict.fromkeys(filter(None, words))) if all(words) else None
    if not all(argument is ... or _describe_type(argument) for argument in arguments):
        return None
    inner = _ITEM_NAMES.get(arguments[0], "") if arguments and origin is not dict else ""
    word = _TYPE_NAMES.get(origin or annotation)
    return word + inner if word else None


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
    collected: dict[str, inspect.Parameter] = {}
    for owner in inspect.getmro(target) if inspect.isclass(target) else [target]:
        function = owner.__init__ if inspect.isclass(owner) else owner
        parameters = inspect.signature(function).parameters
        collected = dict(parameters) | collected
        if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
            break
    return collected


def build(slot: Slot, spec: Spec, **supplied: Any) -> Any:
    """Build the object that a spec describes, also passing the `supplied` arguments it takes."""
    target = find_class(slot, spec["class_path"])
    supplied = {name: value for name, value in supplied.items() if takes(target, name)}
    signature = signature_of(target, slot.key, slot.supplied, others=supplied)
    init_args = {name: value for name, value in spec["init_args"].items() if name not in supplied}
    arguments = signature.instantiate(init_args)
    try:
        instance = target(**arguments, **supplied)
    except TypeError as error:
        refused = [name for name in signature.extras(init_args) if repr(name) in str(error)]
        if refused:
            raise InputError(f"{slot.key}.{refused[0]}: {first_sentence(error)}.") from None
        try:
            inspect.signature(target).bind(**arguments, **supplied)
        except TypeError as unbound:
            raise InputError(
                f"{slot.key}: {shown_name(spec['class_path'])} is {unbound}. Give it as "
                f"--{slot.key}.NAME; the run supplies only {', '.join(slot.supplied) or 'root'}."
            ) from None
        raise
    if slot.base and not isinstance(instance, resolve_name(slot.base)):
        raise InputError(
            f"{slot.key}: {shown_name(spec['class_path'])} must return a {slot.base}, got a "
            f"{type(instance).__name__}."
        )
    return instance


def named_class(slot: Slot, given: Any) -> tuple[str, Config]:
    """Split a slot's value, a name or a flattened spec, into the class's name and arguments."""
    arguments = dict(given) if isinstance(given, dict) else {"class_path": given}
    name = arguments.pop("class_path", None)
    if not isinstance(name, str):
        example = f", such as --{slot.key} {next(iter(slot.builtin))}" if slot.builtin else ""
        raise InputError(f"{slot.key} must name a class{example}.")
    return name, arguments


def spec_of(slot: Slot, given: Any, others: Collection[str] = ()) -> Spec:
    """Validate a slot's value, and return it as a spec: `{class_path, init_args}`."""
    name, arguments = named_class(slot, given)
    signature = signature_of(find_class(slot, name), slot.key, slot.supplied, others)
    checked = signature.check(nest(arguments))
    if slot.library and name not in slot.builtin:
        # Leave out torch's defaults, because an upgrade of torch would then change the config.
        checked = {key: value for key, value in checked.items() if key in arguments}
    return {"class_path": name, "init_args": checked}
