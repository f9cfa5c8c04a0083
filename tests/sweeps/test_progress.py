"""A sweep's progress lines, on a made-up clock."""

import re
from types import SimpleNamespace

import pytest

from abstain.runs.sweep_folder import SweepFolder, Trial
from abstain.sweeps import progress as progress_module
from abstain.sweeps.jobs import Job
from abstain.sweeps.progress import SweepProgress
from abstain.training.stack.history import SAVED_EPOCHS

EPOCHS = 100
START_UP = 25  # in seconds


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, process_time=lambda: 0)
    clock.monotonic = lambda: clock.now
    monkeypatch.setattr(progress_module, "time", clock)
    monkeypatch.setattr(progress_module, "write_results", lambda folder: None)
    return clock


def job_of(folder, name, members):
    stack = name if members > 1 else None
    trials = [Trial(f"{name}-{n}", "", {}, epochs=EPOCHS, stack=stack) for n in range(members)]
    return Job(folder, trials)


def save(job, epochs):
    path = job.folder.stack(job.name) / SAVED_EPOCHS
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(str(epochs))


def finish(job):
    for trial in job.trials:
        path = job.folder.score(trial)
        path.parent.mkdir(exist_ok=True)
        path.touch()


@pytest.mark.parametrize(("finished", "saved_epochs"), [(0, 0), (300, 60)])
def test_the_time_left_is_right_from_the_first_with_stacks_and_on_resume(
    tmp_path, clock, capsys, finished, saved_epochs
):
    """A stack of 64 takes 5 seconds for an epoch, and each of 6 single trials takes 1."""
    folder = SweepFolder(tmp_path)
    earlier = job_of(folder, "earlier", finished)
    stack = job_of(folder, "stack", 64)
    singles = [job_of(folder, f"single{n}", 1) for n in range(6)]
    finish(earlier)
    save(stack, saved_epochs)
    grid = [trial for job in (earlier, stack, *singles) for trial in job.trials]
    progress = SweepProgress(folder, grid)
    lines = {}

    def wait(job, seconds):
        for _ in range(seconds):
            progress.show([job])
            lines[clock.now] = capsys.readouterr().err
            clock.now += 1

    wait(stack, START_UP)
    for job in (stack, *singles):
        for epoch in range(saved_epochs if job is stack else 0, EPOCHS):
            wait(job, 5 if job is stack else 1)
            save(job, epoch + 1)
        finish(job)
        progress.ended(job)

    logged = {time: line for time, line in lines.items() if line}
    first, *_ = logged.values()
    assert first.endswith(f"% trained: {finished} of {len(grid)} trials finished, 0 failed\n")
    for time, line in list(logged.items())[3:]:
        number, unit = re.search(r"about (\d+) (\w+) left", line).groups()
        seconds = int(number) * {"seconds": 1, "minutes": 60}[unit]
        assert seconds == pytest.approx(clock.now - time, rel=0.2, abs=60)  # it is rounded
    assert progress.count() == f"{len(grid)} of {len(grid)} trials finished, 0 failed"
