"""Entering trials in a sweep folder, and the jobs that are then left to do."""

from collections.abc import Iterable, Sequence

from filelock import Timeout

from abstain.runs.sweep_folder import Manifest, SweepFolder, Trial
from abstain.runtime.errors import InputError
from abstain.sweeps.inspection import Inspector
from abstain.sweeps.jobs import Job
from abstain.sweeps.stacks import dissolve_stacks, form_stacks, stacks_of


def plan(
    folder: SweepFolder,
    grid: Sequence[Trial],
    swept: Iterable[str],
    repeated: Sequence[Trial],
    stack: bool,
    workers: int,
) -> list[Job]:
    """Check all trials, then enter them and return the jobs. Failed ones become pending."""
    inspector, again = Inspector(folder), {trial.name for trial in repeated}
    sound = {trial.name for trial in grid if inspector.check(trial)}
    held = folder.read().trials if folder.started else {}
    kept = held | {trial.name: trial for trial in grid}
    inspector.refuse_stale((each for each in kept.values() if each.name not in again), grid)

    with folder.editing() as manifest:
        _set_aside(folder, repeated)
        manifest.swept = list(dict.fromkeys([*manifest.swept, *swept]))
        for trial in grid:
            _enter(folder, manifest, trial)
        pending = [trial for trial in grid if folder.status(trial) == "pending"]
        dissolve_stacks(folder, manifest.trials.values(), repeated if stack else pending)
        if stack:
            form_stacks(
                folder, [each for each in pending if each.name in sound], inspector, workers
            )

    stacks = stacks_of(manifest.trials.values())
    jobs = {each.stack or each.name: stacks.get(each.stack or "", [each]) for each in pending}
    return [Job(folder, trials) for trials in jobs.values()]


def _set_aside(folder: SweepFolder, trials: Sequence[Trial]) -> None:
    try:
        for trial in trials:
            folder.hold([trial], blocking=False).close()
    except Timeout:
        raise InputError(
            f"another sweep is running {trial.name}. Wait for it or stop it, then use --rerun."
        ) from None
    for trial in trials:
        folder.set_aside(trial)


def _enter(folder: SweepFolder, manifest: Manifest, trial: Trial) -> None:
    """Enter a trial with this command's W&B settings, unless it has finished already."""
    earlier = manifest.trials.get(trial.name)
    if earlier and folder.status(trial) == "finished":
        return
    group = trial.config["wandb"]["group"] or f"{folder.path.resolve().name}-{manifest.id}"
    trial.config = trial.config | {"wandb": trial.config["wandb"] | {"group": group}}
    trial.stack = earlier.stack if earlier else trial.stack
    manifest.trials[trial.name] = trial
    folder.note(trial, "failure").unlink(missing_ok=True)
