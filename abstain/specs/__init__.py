"""Specs: a class named in a config, with its arguments, as `{class_path, init_args}`."""

from typing import Any

Spec = dict[str, Any]
