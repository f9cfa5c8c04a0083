"""Turning YAML files and flags into a validated config, and building the objects it describes."""

from typing import Any

Config = dict[str, Any]
Spec = dict[str, Any]  # a class and its arguments: {class_path, init_args}
