"""Reading and merging the layers of a config: its `base:` files, its own file, then the flags.

While layers are merged, a class's arguments are kept next to its `class_path`, not under
`init_args`.
"""

from collections.abc import Mapping
from copy import deepcopy
from functools import lru_cache, reduce
from pathlib import Path
from typing import Any

from abstain.config import Config
from abstain.config.slots import short_name
from abstain.config.yaml_text import parse_yaml, require_within
from abstain.runtime.errors import InputError, unknown_name

BACKBONE_LR = "backbone_lr"  # a key of `optimizer`, which is in a config only if it is set
_PACKAGE = Path(__file__).parents[1]
# The shipped configs are inside the package in a wheel, and next to it in a checkout.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def shipped_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.yaml"))


def find_config(name: str, folder: Path = Path()) -> Path:
    """Return the path of a config, given the name of a shipped config or a path from `folder`.

    The path `configs/NAME.yaml` finds a shipped config from any folder.
    """
    if name in shipped_names():
        return SHIPPED / f"{name}.yaml"
    path = folder / Path(name).expanduser()
    if path.is_file():
        return path
    if Path(name).parent.name == "configs" == Path(name).parts[0] and path.stem in shipped_names():
        return SHIPPED / f"{path.stem}.yaml"
    raise unknown_name("config", name, shipped_names(), ", or give the path of a YAML file")


def read_layers(path: Path) -> dict[Path, Config]:
    """Read a config file and its `base:` files. Each base comes before the file that uses it."""
    layers: dict[Path, Config] = {}

    def read(path: Path, chain: tuple[Path, ...]) -> None:
        if path in chain:
            raise InputError(f"{path} is its own base. Remove `base:` from {chain[-1]}.")
        if path in layers:
            return
        require_within(f"the chain of bases of {(*chain, path)[0]}", depth=len(chain))
        layer = read_yaml(path)
        if "grid" in layer:
            raise InputError(f"{path} is a sweep file. Give it to `abstain sweep --config`.")
        bases = layer.pop("base", None) or []
        for base in bases if isinstance(bases, list) else [bases]:
            # A shipped config that a user has copied elsewhere still finds its shipped bases.
            use_shipped = (
                not (path.parent / str(base)).is_file() and (SHIPPED / str(base)).is_file()
            )
            base_path = find_config(str(base), SHIPPED if use_shipped else path.parent)
            read(base_path.resolve(), (*chain, path))
        layers[path] = flatten(layer)

    read(path.resolve(), ())
    return layers


def is_shipped(path: Path) -> bool:
    return path.is_relative_to(SHIPPED.resolve())


_parse_once = lru_cache(64)(parse_yaml)  # a sweep reads its config for each point


def read_yaml(path: Path) -> Config:
    try:
        require_within(str(path), letters=path.stat().st_size)
        content = deepcopy(_parse_once(path.read_bytes(), str(path))) or {}
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold keys and values, such as `cost: 0.1`.")
    return content


def flag_layer(flags: Mapping[str, Any]) -> Config:
    """Turn flags with dotted keys into one nested layer. The order of the flags does not matter."""
    layers = []
    for key in sorted(flags, key=lambda key: (key.count(".") - key.endswith(".class_path"), key)):
        value = flags[key]
        require_within(f"--{key[:60]}", depth=key.count("."))
        if isinstance(value, str) and (value == "null" or value.startswith(("[", "{"))):
            value = parse_yaml(value, f"--{key}")
        for part in reversed(key.split(".")):
            value = {part: value}
        layers.append(flatten(value))
    return reduce(merge, layers, {})


def merge(old: Any, new: Any) -> Any:
    """Merge `new` into `old` recursively, without changing either. Values in `new` win.

    If `new` names a different class, the arguments of the old class are dropped. The backbone's
    rate is no argument of an optimizer, and so it stays.
    """
    if isinstance(old, dict) and "class_path" in old and isinstance(new, str):
        new = {"class_path": short_name(new)}
    if isinstance(old, str) and isinstance(new, dict):
        old = {"class_path": short_name(old)}
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    if "class_path" in old and new.get("class_path", old["class_path"]) != old["class_path"]:
        return {key: old[key] for key in old.keys() & {BACKBONE_LR}} | new
    return old | {key: merge(old.get(key), value) for key, value in new.items()}


def nest(value: Any) -> Any:
    """Move each class's arguments under `init_args`. This is the inverse of `flatten`."""
    if isinstance(value, list):
        return [nest(item) for item in value]
    if not isinstance(value, dict):
        return value
    items = {key: nest(item) for key, item in value.items()}
    if "class_path" not in items:
        return items
    spec = {key: items.pop(key) for key in ("class_path", "dict_kwargs") if key in items}
    return {**spec, "init_args": items}


def flatten(value: Any) -> Any:
    """Move each class's arguments out of `init_args`, next to its `class_path`."""
    if isinstance(value, list):
        return [flatten(item) for item in value]
    if not isinstance(value, dict):
        return value
    items = {str(key): flatten(item) for key, item in value.items()}
    if isinstance(items.get("init_args", ""), dict | None):
        items |= items.pop("init_args") or {}
    if "class_path" in items:
        items["class_path"] = short_name(str(items["class_path"]))
    return items
