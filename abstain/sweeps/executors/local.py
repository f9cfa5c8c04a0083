"""The executor for one machine: a process a job, so that even a crash harms no other job."""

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
_FILES_A_JOB, _OTHER_FILES = 4, 32  # open ones, besides a lock for each trial


@dataclass
class _Running:
    job: Job
    process: Any
    slots: list[int]
    locks: ExitStack


def run_locally(jobs: Sequence[Job], slots: Slots, progress: SweepProgress) -> None:
    """Run the jobs. One that another sweep holds waits, and is then usually found done."""
    waiting, running = list(jobs), list[_Running]()
    with _stopping(running):
        while waiting or running:
            _start_some(waiting, running, slots, progress)
            if running:
                wait([each.process.sentinel for each in running], timeout=0.5)
            elif waiting:
                time.sleep(0.5)
            for ended in [each for each in running if not each.process.is_alive()]:
                ended.job.settle(ended.process.exitcode)
                running.remove(ended)
                _clear_up(ended)
                slots.give_back(ended.slots)
                progress.ended(ended.job, ended.job.warnings())
            progress.show([each.job for each in running])


def _start_some(
    waiting: list[Job], running: list[_Running], slots: Slots, progress: SweepProgress
) -> None:
    for job in list(waiting):
        files = sum(len(each.trials) + _FILES_A_JOB for each in (job, *(r.job for r in running)))
        if running and files > open_file_limit() - _OTHER_FILES:
            return
        if (taken := slots.take(job.devices, job.may_use_gpu)) is None:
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
    """Give the jobs a moment to stop, however the sweep ends. A second signal cuts it short."""

    def stop(number: int, frame: Any) -> NoReturn:
        raise StoppedError(number)

    earlier = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        started = [each.process for each in running if each.process.pid]
        try:
            for process in started:
                process.terminate()
            deadline = time.monotonic() + _SECONDS_TO_STOP
            for process in started:
                process.join(max(0, deadline - time.monotonic()))
        finally:
            for each in running:
                _clear_up(each)
            signal.signal(signal.SIGTERM, earlier)


def _clear_up(each: _Running) -> None:
    if each.process.pid:
        with suppress(OSError):
            kill_group(each.process.pid)
        each.process.kill()
        each.process.join()
        each.process.close()
    each.locks.close()
