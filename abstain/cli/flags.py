"""Flags that set a config's keys."""

from abstain.errors import InputError


def parse_flags(words: list[str]) -> dict[str, str]:
    """`--a.b value` and `--a.b=value`. Of two flags for one key, the later counts."""
    flags = {}
    remaining = iter(words)
    for word in remaining:
        if not word.startswith("--"):
            raise InputError(f"expected a flag such as --cost 0.1, got {word!r}.")
        key, equals, value = word[2:].partition("=")
        if not equals and (value := next(remaining, "--")).startswith("--"):
            raise InputError(f"--{key} needs a value.")
        flags[key] = value
    return flags
