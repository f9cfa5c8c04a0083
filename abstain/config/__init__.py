"""From YAML files and flags to a checked config, and from its specs to objects."""

from typing import Any

Config = dict[str, Any]
Spec = dict[str, Any]  # a class and its arguments: {class_path, init_args}
