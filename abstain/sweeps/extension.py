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
    """Return a trial of `epochs` epochs for each finished trial of an earlier sweep.

    A stack continues with the same members if all of them finished and its checkpoints remain.
    """
    earlier_trials = earlier.read().trials.values()
    statuses = {trial.name: earlier.status(trial) for trial in earlier_trials}
    if "pending" in statuses.values() or "finished" not in statuses.values():
        raise InputError(f"{earlier.path} has not finished. Run its command again first.")
    failed = list(statuses.values()).count("failed")
    if failed:
        warn(
            f"the extension leaves out {pluralize(failed, 'trial')} that failed in {earlier.path}."
        )
    intact_stacks = {
        name
        for name, members in stacks_of(earlier_trials).items()
        if all(statuses[member.name] == "finished" for member in members)
        and checkpoints_in(earlier.stack(name), Run(earlier.run(members[0])))
    }

    trials = []
    for trial in earlier_trials:
        if statuses[trial.name] != "finished":
            continue
        search_in(trial.config["import_path"])
        run = Run(earlier.run(trial))
        stack = trial.stack if trial.stack in intact_stacks else None
        longer = trial.config | {
            "trainer": trial.config["trainer"] | {"max_epochs": epochs},
            "wandb": trial.config["wandb"] | {"group": None},
        }
        config = extension_of(trial.config, longer, run.folder)
        if not stack and not checkpoints_in(run.folder, run):
            config = {key: value for key, value in config.items() if not key.startswith("extend")}
        trials.append(replace(trial, name=trial_name(config), config=config, stack=stack))

    continued = [trial.config for trial in trials if "extend" in trial.config]
    restarted = len(trials) - len(continued)
    if restarted:
        warn(
            f"{pluralize(restarted, 'trial')} will start afresh, since there is no checkpoint to "
            "continue from."
        )
    for note in dict.fromkeys(map(describe_extension, continued)):
        info(note)
    return trials
