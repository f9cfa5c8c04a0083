"""From what a config says of a class to its checked spec."""

from collections.abc import Collection
from typing import Any

from abstain.errors import InputError
from abstain.specs import Spec
from abstain.specs.arguments import signature_of
from abstain.specs.imports import find_class
from abstain.specs.slots import Slot
from abstain.training.config import Config
from abstain.training.config.layers import nest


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
