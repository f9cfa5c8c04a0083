"""The trials that extend a finished sweep to more epochs."""

from dataclasses import replace

from abstain.config.identity import trial_name
from abstain.config.imports import search_in
from abstain.runs.run import Run
from abstain.runs.sweep_folder import SweepFolder, Trial
from abstain.runtime.errors import InputError, warn
from abstain.runtime.messages import info, pluralize
from abstain.sweeps.stacks import stacks_of
from abstain.training.extension import checkpoints_in, describe_extension
from abstain.training.origin import extension_of


def extended_trials(earlier: SweepFolder, epochs: int) -> list[Trial]:
    """Return a longer trial for each finished one. A stack goes on as the same stack."""
    held = earlier.read().trials.values()
    statuses = {trial.name: earlier.status(trial) for trial in held}
    if "pending" in statuses.values() or "finished" not in statuses.values():
        raise InputError(f"{earlier.path} has not finished. Run its command again first.")
    if failed := list(statuses.values()).count("failed"):
        warn(f"left out for having failed in {earlier.path}: {pluralize(failed, 'trial')}.")
    whole = {
        name
        for name, members in stacks_of(held).items()
        if all(statuses[each.name] == "finished" for each in members)
        and checkpoints_in(earlier.stack(name), Run(earlier.run(members[0])))
    }

    trials = []
    for trial in (each for each in held if statuses[each.name] == "finished"):
        search_in(trial.config["import_path"])
        run, stack = Run(earlier.run(trial)), trial.stack if trial.stack in whole else None
        longer = trial.config | {
            "trainer": trial.config["trainer"] | {"max_epochs": epochs},
            "wandb": trial.config["wandb"] | {"group": None},
        }
        config = extension_of(trial.config, longer, run.folder)
        if not stack and not checkpoints_in(run.folder, run):
            config = {key: value for key, value in config.items() if not key.startswith("extend")}
        trials.append(replace(trial, name=trial_name(config), config=config, stack=stack))

    going_on = [each.config for each in trials if "extend" in each.config]
    if anew := len(trials) - len(going_on):
        warn(f"with no checkpoint to go on from, {pluralize(anew, 'trial')} will start afresh.")
    for note in dict.fromkeys(map(describe_extension, going_on)):
        info(note)
    return trials
