"""The executor for one machine. Each job has its own process, so a crash harms no other job."""

import os
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from typing import Any, NoReturn

from filelock import Timeout

from abstain.runtime.errors import StoppedError
from abstain.runtime.process import open_file_limit
from abstain.sweeps.executors.forkserver import process_class
from abstain.sweeps.executors.slots import Slots
from abstain.sweeps.jobs import Job
from abstain.sweeps.progress import SweepProgress
from abstain.sweeps.worker import kill_group, work_locally

_SECONDS_TO_STOP = 10
# The number of open files to allow for, in addition to one lock for each trial.
_FILES_PER_JOB = 4
_OTHER_FILES = 32


@dataclass
class _Running:
    job: Job
    process: Any
    slots: list[int]
    locks: ExitStack


def run_locally(jobs: Sequence[Job], slots: Slots, progress: SweepProgress) -> None:
    """Run the jobs in worker processes.

    A job that another sweep has locked waits for the lock, and has usually finished by then.
    """
    waiting = list(jobs)
    running: list[_Running] = []
    with _stopping(running):
        while waiting or running:
            _start_some(waiting, running, slots, progress)
            if running:
                wait([worker.process.sentinel for worker in running], timeout=0.5)
            elif waiting:
                time.sleep(0.5)
            for ended in [worker for worker in running if not worker.process.is_alive()]:
                ended.job.settle(ended.process.exitcode)
                running.remove(ended)
                _clear_up(ended)
                slots.give_back(ended.slots)
                progress.ended(ended.job, ended.job.warnings())
            progress.show([worker.job for worker in running])


def _start_some(
    waiting: list[Job], running: list[_Running], slots: Slots, progress: SweepProgress
) -> None:
    """Start waiting jobs for as long as there are free slots and file descriptors."""
    for job in list(waiting):
        active_jobs = (job, *(worker.job for worker in running))
        files = sum(len(active.trials) + _FILES_PER_JOB for active in active_jobs)
        if running and files > open_file_limit() - _OTHER_FILES:
            return
        taken = slots.take(job.devices, job.may_use_gpu)
        if taken is None:
            return
        try:
            locks = job.folder.hold(job.trials, blocking=False)
        except Timeout:
            slots.give_back(taken)
            continue
        waiting.remove(job)
        if not job.pending():
            locks.close()
            slots.give_back(taken)
            progress.ended(job)
            continue
        job.begin()
        environment = {**os.environ, **slots.environment(taken, job.devices)}
        process = process_class()(target=work_locally, args=(job, environment))
        running.append(_Running(job, process, taken, locks))
        process.start()


@contextmanager
def _stopping(running: list[_Running]) -> Iterator[None]:
    """Stop the running jobs when the block exits, for whatever reason.

    The jobs get a few seconds to stop before they are killed. A second signal ends that wait.
    """

    def stop(number: int, frame: Any) -> NoReturn:
        raise StoppedError(number)

    previous_handler = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        started = [worker.process for worker in running if worker.process.pid]
        try:
            for process in started:
                process.terminate()
            deadline = time.monotonic() + _SECONDS_TO_STOP
            for process in started:
                process.join(max(0, deadline - time.monotonic()))
        finally:
            for worker in running:
                _clear_up(worker)
            signal.signal(signal.SIGTERM, previous_handler)


def _clear_up(worker: _Running) -> None:
    """Kill what is left of a worker's process group, and release its locks."""
    if worker.process.pid:
        with suppress(OSError):
            kill_group(worker.process.pid)
        worker.process.kill()
        worker.process.join()
        worker.process.close()
    worker.locks.close()
