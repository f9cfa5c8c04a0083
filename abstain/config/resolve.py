"""Resolving a config file and its flags into a complete, validated config."""

import inspect
import pkgutil
import sys
from collections.abc import Collection, Iterable, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from abstain.config import Config, Spec
from abstain.config.arguments import named_class, signature_of, spec_of, takes
from abstain.config.costs import cost_keys
from abstain.config.identity import leaves
from abstain.config.imports import find_class, search_in
from abstain.config.layers import (
    BACKBONE_LR,
    find_config,
    flag_layer,
    flatten,
    is_shipped,
    merge,
    nest,
    read_layers,
)
from abstain.config.live import CALLBACKS_KEY, table_saver
from abstain.config.overlays import merge_for_method, with_overlays
from abstain.config.scorecard import check_scorecard
from abstain.config.sections import (
    Augment,
    DataOptions,
    Expert,
    General,
    Mend,
    ModelParts,
    OptimizerOptions,
    Origin,
    PURule,
    Wandb,
)
from abstain.config.slots import (
    BACKBONE,
    CONFIDENCE,
    DATA,
    DATASET,
    LR_SCHEDULER,
    METHOD,
    OPTIMIZER,
    REJECTOR_BACKBONE,
    RISK,
    TEST_DATASET,
    UNTRAINED,
    Slot,
)
from abstain.config.sources import user_sources
from abstain.config.trainer import TRAINER_DEFAULTS, check_trainer
from abstain.runtime.errors import InputError

_DEFAULTS: Config = {
    "method": "mcs",
    "model": {"backbone": "mlp"},
    "mend": {},
    "risk": None,
    "pu": None,
    "expert": None,
    "data": None,
    "augment": None,
    "optimizer": "Adam",
    "lr_scheduler": None,
    "trainer": TRAINER_DEFAULTS,
    "wandb": {},
}


def resolve(name: str, flags: Mapping[str, Any], stored: Config | None = None) -> Config:
    """Merge a config with its flags, and validate every key. Classes are imported but not built.

    Args:
        name: the name of a shipped config, or the path of a YAML file.
        flags: overrides, by dotted key.
        stored: a run's saved config. It replaces the shipped configs as the base to which the
            user's files and flags are applied.
    """
    layers = read_layers(find_config(name))
    flags = _with_dataset_as_table(layers.values(), flags)
    if stored is None:
        ordered = with_overlays(layers, flag_layer(flags))
    else:
        ordered = [flatten(stored), *_users_layers(name, flags)]
        for layer in ordered:  # these two overlays are already applied in the stored config
            layer.pop("finetune", None)
            layer.pop("when", None)
            layer.pop("unless", None)
    merged = merge_for_method([_DEFAULTS, *ordered])
    prices = cost_keys(ordered, merged)
    sections = {key: merged.pop(key) for key in _DEFAULTS}
    if "ensemble" in merged:
        raise InputError("an ensemble does not train. `abstain ensemble` makes it from a sweep.")
    if "updated" in merged:
        raise InputError("a run with an updated rule does not train. `abstain update` makes it.")
    if "run_dir" in merged:
        raise InputError("run_dir cannot be set in a config. Give it as a flag, --run_dir.")
    origin = {key: merged.pop(key) for key in vars(Origin()) if key in merged}
    general = merged | {"cost": prices.pop("cost")}
    config = _section(General, "", general, others=["costs", *_DEFAULTS, *vars(Origin())])
    config |= prices | _origin(origin)
    General(config["cost"]).require_cost(config)
    config_folders = [str(path.parent) for path in reversed(layers)]
    folders = [*config_folders, *config.pop("import_path"), str(Path.cwd())]
    search_in(folders)

    model = dict(_require_group("model", sections["model"]))
    data = sections["data"]
    kind = data.get("class_path") if isinstance(data, dict) else data
    if isinstance(kind, str) and kind in UNTRAINED:
        raise InputError(
            f"a run from {kind} trains nothing, so it can be neither swept nor extended. Make each "
            "with `abstain fit`; `abstain report` takes several."
        )
    config["method"] = spec_of(METHOD, sections["method"])
    backbone = spec_of(BACKBONE, model.pop("backbone", None))
    rejector_backbone = model.pop("rejector_backbone", None)
    parts = _section(ModelParts, "model", model, ["backbone", "rejector_backbone"])
    config["model"] = {"backbone": backbone, **parts}
    _check_backbone(config["model"], "backbone")
    if rejector_backbone is not None:
        config["model"]["rejector_backbone"] = spec_of(REJECTOR_BACKBONE, rejector_backbone)
        _check_backbone(config["model"], "rejector_backbone")
    if config["model"]["confidence"]:
        find_class(CONFIDENCE, config["model"]["confidence"])
    config["mend"] = _section(Mend, "mend", sections["mend"])
    config["data"] = _data(data)
    if sections["augment"]:
        config["augment"] = _section(Augment, "augment", sections["augment"])
    if sections["expert"]:
        expert = _section(Expert, "expert", sections["expert"])
        config["expert"] = {key: value for key, value in expert.items() if value is not None}
    config |= _risk(sections["risk"], sections["pu"])
    config["optimizer"] = _optimizer(sections["optimizer"])
    scheduler = sections["lr_scheduler"]
    config["lr_scheduler"] = scheduler and spec_of(LR_SCHEDULER, scheduler)
    config["trainer"] = check_trainer(nest(_require_group("trainer", sections["trainer"])))
    config["wandb"] = _section(Wandb, "wandb", sections["wandb"])
    config["import_path"] = _folders_used([*folders, *sys.path], config)
    check_scorecard(config, [path.stem for path in layers if is_shipped(path)])
    return config


def users_keys(name: str, flags: Mapping[str, Any]) -> list[str]:
    """Return the keys that are set by the flags or the user's files, not by shipped configs.

    Keys that do not affect results, such as those for W&B, are included.
    """
    settings = dict(pair for layer in _users_layers(name, flags) for pair in leaves(layer, ()))
    if str(settings.get("finetune")).lower() == "false":  # which is the same as leaving it out
        del settings["finetune"]
    if not settings.get(f"trainer.{CALLBACKS_KEY}"):  # every call from Python sets this key
        settings.pop(f"trainer.{CALLBACKS_KEY}", None)
    return sorted(settings)


def recipes_of(name: str) -> list[str]:
    """Return the names of the shipped configs that a config is, or builds on.

    The bases of those shipped configs are left out.
    """
    recipes: list[str] = []
    covered: set[Path] = set()
    for path in reversed(read_layers(find_config(name))):
        if is_shipped(path) and path not in covered:
            recipes.append(path.stem)
            covered.update(read_layers(path))
    return recipes


def _with_dataset_as_table(layers: Iterable[Config], flags: Mapping[str, Any]) -> Mapping[str, Any]:
    """If the recipe is for a table, replace Hugging Face data by files that hold its rows."""
    save = table_saver(flags.get(DATA.key))
    if not save:
        return flags
    recipe: Any = reduce(merge, (layer.get(DATA.key) or {} for layer in layers), {})
    recipe = recipe if isinstance(recipe, dict) else {"class_path": recipe}
    if recipe.get("class_path") == "images":
        raise InputError(
            'the config "images" reads a folder. For a Dataset of images, use the config "plain" '
            "with a backbone."
        )
    if recipe.get("class_path") != "table":
        return flags
    table_flags = save(flags.get("data.target") or recipe.get("target"))
    both = (table_flags.keys() & flags.keys()) - {"data.target"}
    if both:
        raise InputError(f"the data and {min(both)} both give rows. Leave one out.")
    return {key: value for key, value in flags.items() if key != DATA.key} | table_flags


def _users_layers(name: str, flags: Mapping[str, Any]) -> list[Config]:
    layers = read_layers(find_config(name))
    return [*(layer for path, layer in layers.items() if not is_shipped(path)), flag_layer(flags)]


def check_seed(seed: Any) -> int:
    """Check a seed by itself, so that a sweep can resolve the rest of a config only once."""
    return int(_section(General, "", {"cost": 0.5, "seed": seed})["seed"])


def _check_backbone(model: Config, part: str) -> None:
    name = model[part]["class_path"]
    for key in ("whitening", "identity_init"):
        if model[key] and name in ("pretrained", "pretrained_text"):
            raise InputError(f"model.{key} would spoil the pretrained weights. Leave it out.")
    if model["whitening"] and not takes(find_class(BACKBONE, name), "input_shape"):
        raise InputError(
            f"model.whitening changes the number of channels, so {name} must take an "
            "`input_shape`. Add that argument, or give --model.whitening false."
        )


def _require_group(key: str, value: Any) -> Config:
    """Return the value of `key`, after checking that it is a group of keys."""
    if not isinstance(value, dict) or "class_path" in value:
        examples = {
            "model": "backbone",
            "trainer": "max_epochs",
            "pu": "positive",
            "augment": "flip",
            "expert": "column",
        }
        hint = examples.get(key, "enabled")
        raise InputError(f"{key} is a group of keys. Set one of them, such as --{key}.{hint}.")
    return value


def _section(settings: type, key: str, values: Any, others: Collection[str] = ()) -> Config:
    """Validate a section against the dataclass `settings`, and return it with its defaults."""
    checked = signature_of(settings, key, others=others).check(_require_group(key, values))
    settings(**checked)  # runs the checks in `__post_init__`
    return checked


def _risk(risk: Any, pu: Any) -> Config:
    """Return the `risk` and `pu` keys. Both are omitted for the mean risk on labelled data."""
    if pu and "prior" not in _require_group("pu", pu):
        raise InputError(
            "positive and unlabelled data needs --pu.prior P: the share of all rows that is truly "
            "positive, labelled or not. It cannot be estimated from the data alone."
        )
    config = {"pu": _section(PURule, "pu", pu)} if pu else {}
    name, arguments = named_class(RISK, merge("nnpu" if pu else "mean", risk or {}))
    if name != "mean":
        config["risk"] = spec_of(RISK, {"class_path": name, **arguments})
    elif arguments:
        raise InputError(f"risk.{next(iter(arguments))} is for --risk nnpu, with --pu.positive.")
    return config


def _optimizer(section: Any) -> Spec:
    """Return the spec of the optimizer, together with the backbone's rate if that is set.

    If a user's optimizer has an argument of that name, the value goes to the optimizer.
    """
    name, arguments = named_class(OPTIMIZER, section)
    if takes(find_class(OPTIMIZER, name), BACKBONE_LR):
        return spec_of(OPTIMIZER, section)
    backbone_lr = arguments.pop(BACKBONE_LR, None)
    rates = _section(OptimizerOptions, "optimizer", {BACKBONE_LR: backbone_lr})
    spec = spec_of(OPTIMIZER, {"class_path": name, **arguments}, others=[BACKBONE_LR])
    return spec if rates[BACKBONE_LR] is None else spec | rates


def _origin(values: Config) -> Config:
    """Return the keys of `Origin` that are set, with their folders as absolute paths."""
    origin = {key: value for key, value in _section(Origin, "", values).items() if value}
    folders = (key for key in ("init_from", "extend") if key in origin)
    return origin | {key: str(Path(origin[key]).expanduser().absolute()) for key in folders}


def _data(section: Any) -> Spec:
    """Return the spec of the data, together with any `DataOptions` that are not at their default.

    If a user's class has an argument with the name of an option, the value goes to that class.
    """
    name, arguments = named_class(DATA, section)
    target = find_class(Slot(DATA.key), name) if "." in name else None
    is_dataset = bool(target) and not _makes_datamodule(target)
    defaults = vars(DataOptions())
    class_keys = {key for key in defaults if target and takes(target, key)}
    if not is_dataset:
        class_keys.discard("seed")  # the run passes a DataModule its seed
    options = {
        key: arguments.pop(key) for key in defaults if key in arguments and key not in class_keys
    }
    checked = _section(DataOptions, "data", options)
    changed = {key: value for key, value in checked.items() if value != defaults[key]}
    return _data_spec(name, arguments, is_dataset) | changed


def _data_spec(name: str, arguments: Config, is_dataset: bool) -> Spec:
    """Return the spec of a DataModule. A user's Dataset is wrapped in the built-in `dataset`."""
    if is_dataset:
        wrapper_keys = inspect.signature(find_class(DATA, "dataset")).parameters.keys() - {"seed"}
        dataset_arguments = {
            key: arguments.pop(key) for key in list(arguments) if key not in wrapper_keys
        }
        arguments["dataset"] = merge(
            {"class_path": name, **dataset_arguments}, arguments.get("dataset", {})
        )
        name = "dataset"
    if name in DATA.builtin:  # so that the run finds its files from any folder
        paths = (key for key in ("path", "test_path") if isinstance(arguments.get(key), str))
        arguments |= {key: str(Path(arguments[key]).expanduser().absolute()) for key in paths}
    if name != "dataset":
        return spec_of(DATA, {"class_path": name, **arguments})

    dataset = arguments.pop("dataset", None)
    test = arguments.pop("test_dataset", None)
    spec = spec_of(DATA, {"class_path": name, **arguments}, others=["dataset", "test_dataset"])
    datasets = {
        "dataset": _dataset(DATASET, dataset),
        "test_dataset": test and _dataset(TEST_DATASET, merge(dataset, test)),
    }
    return {"class_path": name, "init_args": datasets | spec["init_args"]}


def _makes_datamodule(target: Any) -> bool:
    """Return whether `target` is a DataModule class, or a function annotated to return one."""
    if inspect.isfunction(target):
        returns = inspect.signature(target).return_annotation
        target = target.__globals__.get(returns) if isinstance(returns, str) else returns
    return inspect.isclass(target) and issubclass(target, pkgutil.resolve_name(DATA.base or ""))


def _dataset(slot: Slot, section: Any) -> Spec:
    name, arguments = named_class(slot, section)
    run_supplies_root = takes(find_class(slot, name), "root") and "root" not in arguments
    return spec_of(slot, section, others=["root"] if run_supplies_root else [])


def _folders_used(folders: list[str], config: Config) -> list[str]:
    """Return those `folders` that hold the user's modules, for the saved config's import path."""
    roots = {
        path.parents[name.count(".") + (path.stem == "__init__")]
        for name, path in user_sources(config).items()
    }
    return [str(root) for root in sorted(roots & {Path(folder).resolve() for folder in folders})]
