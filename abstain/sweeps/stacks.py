"""Grouping trials into stacks, which train together as one batched model.

The grouping is stored in the manifest, so that an interrupted stack resumes with the same members.
"""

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
# A larger stack is a little faster per member, but its first results arrive later.
MAX_MEMBERS = 64
# A search has no results before its end, so its stacks may be larger. On one machine they grow
# further, for as long as every worker gets equally many.
USUAL_MEMBERS_IN_SEARCH = 128
MAX_MEMBERS_IN_SEARCH = 512


def stacks_of(trials: Iterable[Trial]) -> dict[str, list[Trial]]:
    """Return the members of each stack, in order, by the stack's name."""
    stacks = defaultdict(list)
    for trial in sorted(trials, key=_position):
        if trial.stack:
            stacks[trial.stack].append(trial)
    return stacks


def dissolve_stacks(
    folder: SweepFolder, all_trials: Iterable[Trial], leaving: Iterable[Trial]
) -> None:
    """Break up the stacks that cannot continue as they are, and delete their checkpoints.

    A stack is broken up if a member is in `leaving` or has begun to train alone, or if only some
    members have finished and the stack's folder is gone.
    """
    leaving_names = {trial.name for trial in leaving}
    for name, members in stacks_of(all_trials).items():
        unfinished = [member for member in members if folder.status(member) != "finished"]
        if (
            any(member.name in leaving_names for member in members)
            or any(_began_alone(folder, member) for member in members)
            or (0 < len(unfinished) < len(members) and not folder.stack(name).exists())
        ):
            shutil.rmtree(folder.stack(name), ignore_errors=True)
            for member in members:
                member.stack = None


def form_stacks(
    folder: SweepFolder, trials: Sequence[Trial], inspector: Inspector, workers: int, limit: int
) -> None:
    """Group the pending `trials` into stacks where possible, and set each member's `stack`.

    A stack has at most `limit` members. Large stacks are split until there are enough jobs to keep
    `workers` busy.
    """
    unstacked = [trial for trial in trials if not trial.stack and not _began_alone(folder, trial)]
    stackable = sorted(filter(inspector.stack_key, unstacked), key=_position)
    stacks = []
    for group in grouped(stackable, inspector.stack_key):
        stacks += _stacks_within(group, inspector, workers, limit)
    other_jobs = len(trials) - sum(map(len, stacks))
    while stacks and len(stacks) + other_jobs < workers:
        largest = max(stacks, key=len)
        if len(largest) < 4:
            break
        stacks.remove(largest)
        stacks += _split(largest, 2)

    for members in stacks:
        if len(members) > 1:
            member_names = " ".join(member.name for member in members)
            digest = hashlib.sha256(member_names.encode()).hexdigest()
            name = f"stack-{digest[:12]}"
            shutil.rmtree(folder.stack(name), ignore_errors=True)
            for member in members:
                member.stack = name


def _stacks_within(
    group: list[Trial], inspector: Inspector, workers: int, limit: int
) -> list[list[Trial]]:
    """Split trials with the same stack key into stacks that fit the memory and file limits.

    If the trials fail the `can_stack` test together, those with the same method are tried
    separately.
    """
    lockable = open_file_limit() // 4  # each member holds locks
    max_members = min(limit, MEMORY // member_bytes(inspector.set_up(group[0])), lockable)
    if min(max_members, len(group)) < 2:
        return []
    # Test one trial for each cost and method, since these may change what a user's loss does.
    # A seed changes only the values.
    sample = {repr([trial.config["cost"], trial.config["method"]]): trial for trial in group}
    if can_stack([inspector.set_up(trial) for trial in (*sample.values(), group[0])]):
        return _split(group, count_stacks(len(group), max_members, workers))
    parts = grouped(group, lambda trial: repr(trial.config["method"]))
    if len(parts) < 2:
        return []
    return [stack for part in parts for stack in _stacks_within(part, inspector, workers, limit)]


def count_stacks(trials: int, max_members: int, workers: int) -> int:
    """Return how many stacks to make of trials that can all train together.

    Large stacks take long, so their number is a multiple of `workers`, lest one worker idle.
    """
    with_usual_size = math.ceil(trials / min(max_members, USUAL_MEMBERS_IN_SEARCH))
    for_each_worker = math.ceil(trials / (max_members * workers))
    return min(with_usual_size, for_each_worker * workers)


def _position(trial: Trial) -> tuple[str, int, float, str]:
    """Return the sort key of a trial within a stack.

    Sorting makes neighbours share a parameter group, their data and a network where possible.
    """
    config = trial.config
    optimizer = json.dumps(config.get("optimizer"), sort_keys=True)
    return optimizer, config["seed"], config["cost"] or 0, trial.name


def _began_alone(folder: SweepFolder, trial: Trial) -> bool:
    return (folder.run(trial) / layout.CHECKPOINT.format(stage=1)).exists()


def _split(trials: list[Trial], parts: int) -> list[list[Trial]]:
    size = len(trials)
    return [trials[size * part // parts : size * (part + 1) // parts] for part in range(parts)]
