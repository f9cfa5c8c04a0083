"""Adding trials to a sweep's manifest, and working out which jobs are left to run."""

from collections.abc import Collection, Iterable, Sequence

from filelock import Timeout

from abstain.runs.search_record import SearchRecord
from abstain.runs.sweep_folder import Manifest, SweepFolder, Trial
from abstain.runtime.errors import InputError
from abstain.sweeps.edits import accept_edits
from abstain.sweeps.inspection import Inspector
from abstain.sweeps.jobs import Job
from abstain.sweeps.stacks import dissolve_stacks, form_stacks, stacks_of


def plan(
    inspector: Inspector,
    grid: Sequence[Trial],
    swept: Iterable[str],
    repeated: Sequence[Trial],
    stack: bool,
    workers: int,
    max_members: int,
    accepted: Collection[str],
    search: SearchRecord | None,
) -> list[Job]:
    """Check the trials, add them to the manifest, and return the jobs that are left to run.

    Failed trials become pending again.

    Args:
        inspector: that of the sweep's folder.
        grid: the trials that this command asks for.
        swept: the config keys that the grid varies.
        repeated: the trials to run again. Their run folders are set aside.
        stack: whether trials may train in stacks.
        workers: the number of jobs that can run at once.
        max_members: the largest size of a new stack.
        accepted: the modules whose edits the user accepts.
        search: the studies that the trials belong to, if they are a round of a search.
    """
    folder = inspector.folder
    valid_names = {trial.name for trial in grid if inspector.check(trial)}
    inspector.refuse_stale(grid, repeated, accepted)

    with folder.editing() as manifest:
        _set_aside(folder, repeated)
        accept_edits(folder, manifest, grid, accepted)
        manifest.swept = list(dict.fromkeys([*manifest.swept, *swept]))
        for trial in grid:
            _add_to_manifest(folder, manifest, trial)
        pending = [trial for trial in grid if folder.status(trial) == "pending"]
        dissolve_stacks(
            folder, manifest.trials.values(), repeated if stack else [*repeated, *pending]
        )
        if search:
            merge_search(manifest, search)
            _drop_unlisted(manifest, repeated)
        if stack:
            candidates = [trial for trial in pending if trial.name in valid_names]
            form_stacks(folder, candidates, inspector, workers, max_members)

    stacks = stacks_of(manifest.trials.values())
    jobs = {trial.stack or trial.name: stacks.get(trial.stack or "", [trial]) for trial in pending}
    return [Job(folder, trials) for trials in jobs.values()]


def merge_search(manifest: Manifest, search: SearchRecord) -> None:
    """Put a command's studies into the manifest. A higher budget reopens the folder's others."""
    earlier = manifest.search or search
    studies = {study.key: study for study in earlier.studies}
    if search.budget > earlier.budget:
        for study in studies.values():
            study.chosen = None
    studies |= {study.key: study for study in search.studies}
    manifest.search = search.model_copy(update={"studies": list(studies.values())})


def _drop_unlisted(manifest: Manifest, repeated: Sequence[Trial]) -> None:
    """Drop the repeated trials that no study lists. One that starts again may ask for others."""
    assert manifest.search
    listed = {name for study in manifest.search.studies for name in study.trial_names()}
    for trial in repeated:
        if trial.name not in listed:
            manifest.trials.pop(trial.name, None)


def _set_aside(folder: SweepFolder, trials: Sequence[Trial]) -> None:
    """Move the trials' run folders aside, or raise if another sweep is running any of them."""
    try:
        for trial in trials:
            folder.hold([trial], blocking=False).close()
    except Timeout:
        raise InputError(
            f"another sweep is running {trial.name}. Wait for it or stop it, then use --rerun."
        ) from None
    for trial in trials:
        folder.set_aside(trial)


def _add_to_manifest(folder: SweepFolder, manifest: Manifest, trial: Trial) -> None:
    """Add a trial to the manifest with this command's W&B settings, unless it has finished."""
    earlier = manifest.trials.get(trial.name)
    if earlier and folder.status(trial) == "finished":
        return
    group = trial.config["wandb"]["group"] or f"{folder.path.resolve().name}-{manifest.id}"
    trial.config = trial.config | {"wandb": trial.config["wandb"] | {"group": group}}
    trial.stack = earlier.stack if earlier else trial.stack
    manifest.trials[trial.name] = trial
    folder.note(trial, "failure").unlink(missing_ok=True)
