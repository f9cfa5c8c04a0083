"""Which trials train together. The choice is recorded, so that a killed stack resumes as it was."""

import hashlib
import json
import math
import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence

from abstain.config.identity import grouped
from abstain.runs import layout
from abstain.runs.sweep_folder import SweepFolder, Trial
from abstain.runtime.process import open_file_limit
from abstain.sweeps.inspection import Inspector
from abstain.training.stack.eligibility import can_stack, member_bytes

MEMORY = 2**30
# Past this size, a stack is no quicker for each member, and its first results only come later.
_MOST = 64


def stacks_of(trials: Iterable[Trial]) -> dict[str, list[Trial]]:
    stacks = defaultdict(list)
    for trial in sorted(trials, key=_position):
        if trial.stack:
            stacks[trial.stack].append(trial)
    return stacks


def dissolve_stacks(folder: SweepFolder, held: Iterable[Trial], leaving: Iterable[Trial]) -> None:
    """Break up the stacks whose members are `leaving`, or have gone ahead alone."""
    names = {trial.name for trial in leaving}
    for name, members in stacks_of(held).items():
        unfinished = [each for each in members if folder.status(each) != "finished"]
        if (
            any(each.name in names for each in members)
            or any(_began_alone(folder, each) for each in members)
            or (0 < len(unfinished) < len(members) and not folder.stack(name).exists())
        ):
            shutil.rmtree(folder.stack(name), ignore_errors=True)
            for member in members:
                member.stack = None


def form_stacks(
    folder: SweepFolder, trials: Sequence[Trial], inspector: Inspector, workers: int
) -> None:
    """Stack those of the pending `trials` that can be, in enough stacks to keep `workers` busy."""
    free = [each for each in trials if not each.stack and not _began_alone(folder, each)]
    stacks = []
    for group in grouped(
        sorted(filter(inspector.stack_key, free), key=_position), inspector.stack_key
    ):
        stacks += _stacks_within(group, inspector)
    others = len(trials) - sum(map(len, stacks))
    while stacks and len(stacks) + others < workers and len(largest := max(stacks, key=len)) >= 4:
        stacks.remove(largest)
        stacks += _split(largest, 2)

    for members in stacks:
        if len(members) > 1:
            digest = hashlib.sha256(" ".join(each.name for each in members).encode()).hexdigest()
            shutil.rmtree(folder.stack(name := f"stack-{digest[:12]}"), ignore_errors=True)
            for member in members:
                member.stack = name


def _stacks_within(group: list[Trial], inspector: Inspector) -> list[list[Trial]]:
    """Stack trials of one key; where a probe fails, only those whose methods are alike."""
    lockable = open_file_limit() // 4  # each member holds locks
    most = min(_MOST, MEMORY // member_bytes(inspector.set_up(group[0])), lockable)
    if min(most, len(group)) < 2:
        return []
    # Seeds change only values. A cost or an argument may change what a user's loss does.
    sample = {repr([each.config["cost"], each.config["method"]]): each for each in group}
    if can_stack([inspector.set_up(each) for each in (*sample.values(), group[0])]):
        return _split(group, math.ceil(len(group) / most))
    parts = grouped(group, lambda trial: repr(trial.config["method"]))
    return [x for part in parts for x in _stacks_within(part, inspector)] if parts[1:] else []


def _position(trial: Trial) -> tuple[str, int, float, str]:
    """Neighbours share a parameter group, their data, and a network where they can."""
    config = trial.config
    optimizer = json.dumps(config.get("optimizer"), sort_keys=True)
    return optimizer, config["seed"], config["cost"] or 0, trial.name


def _began_alone(folder: SweepFolder, trial: Trial) -> bool:
    return (folder.run(trial) / layout.CHECKPOINT.format(stage=1)).exists()


def _split(trials: list[Trial], parts: int) -> list[list[Trial]]:
    size = len(trials)
    return [trials[size * part // parts : size * (part + 1) // parts] for part in range(parts)]
