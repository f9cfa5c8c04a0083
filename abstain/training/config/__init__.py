"""From a config's files and flags to one checked, fully resolved config."""

from typing import Any

Config = dict[str, Any]
