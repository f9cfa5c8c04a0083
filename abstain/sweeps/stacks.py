"""Which trials train together. The choice is recorded, so that a killed stack resumes as it was."""

import hashlib
import math
import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence

from abstain.runs import layout
from abstain.runtime.process import open_file_limit
from abstain.sweeps.folder import SweepFolder, Trial
from abstain.sweeps.inspection import Inspector
from abstain.training.stack.eligibility import can_stack, member_bytes, stack_key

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
    alike, weights = defaultdict(list), {}
    for trial in sorted(trials, key=_position):
        free = not trial.stack and not _began_alone(folder, trial)
        if free and inspector.data(trial).small:
            setup = inspector.set_up(trial)
            if key := stack_key(trial.config, setup):
                alike[key].append(trial)
                if key not in weights:
                    weights[key] = member_bytes(setup)

    stacks, lockable = [], open_file_limit() // 4  # each member holds locks
    for key, group in alike.items():
        most = max(1, min(_MOST, MEMORY // weights[key], lockable))
        # Seeds change only values. A cost may change what a user's loss does.
        sample = [*{each.config["cost"]: each for each in group}.values(), group[0]]
        if min(most, len(group)) > 1 and can_stack([inspector.set_up(each) for each in sample]):
            stacks += _split(group, math.ceil(len(group) / most))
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


def _position(trial: Trial) -> tuple[int, float, str]:
    return trial.config["seed"], trial.config["cost"] or 0, trial.name


def _began_alone(folder: SweepFolder, trial: Trial) -> bool:
    return (folder.run(trial) / layout.CHECKPOINT.format(stage=1)).exists()


def _split(trials: list[Trial], parts: int) -> list[list[Trial]]:
    size = len(trials)
    return [trials[size * part // parts : size * (part + 1) // parts] for part in range(parts)]
