"""Estimating how long a sweep will still take."""

from collections import Counter
from collections.abc import Sequence

from abstain.runs.sweep_folder import Trial

# A further member adds about this share of a single trial's time to its stack.
_MEMBER_SHARE = 0.08
_LEAST_SECONDS = 10


def work_of(trials: Sequence[Trial]) -> dict[str, float]:
    """Return each trial's work, by its name. One unit is an epoch of a trial that trains alone."""
    sizes = Counter(trial.stack or trial.name for trial in trials)
    work = {}
    for trial in trials:
        members = sizes[trial.stack or trial.name]
        job_work = trial.epochs * (1 + _MEMBER_SHARE * (members - 1))
        work[trial.name] = job_work / members
    return work


class Pace:
    """Measures the speed of work from its first advance, so that starting up does not count.

    Work is seen in jumps, of an epoch or more. The wait for the first jump shows how far apart they
    may be, so there is no estimate until the speed has been measured for twice that long.
    """

    def __init__(self, now: float) -> None:
        self._started_at = now
        self._first_advance: tuple[float, float] | None = None  # its time, and the work done

    def seconds_left(self, now: float, work_done: float, work_left: float) -> float | None:
        """Note the work done since the start. Return the time left, or None if it is too early."""
        if self._first_advance is None:
            if work_done > 0:
                self._first_advance = now, work_done
            return None
        first_time, first_work = self._first_advance
        seconds = now - first_time
        gained = work_done - first_work
        if gained <= 0 or seconds < max(_LEAST_SECONDS, 2 * (first_time - self._started_at)):
            return None
        return work_left * seconds / gained
