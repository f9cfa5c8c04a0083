"""Train all trials of the paper's experiments, or resume them, and make its tables and figures."""

import subprocess
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from abstain.errors import InputError, RunError, StoppedError
from abstain.messages import counted, in_words, say
from abstain.training.process import exit_status, prepare_process
from reproduce.experiments import Experiment, choose_experiments
from reproduce.paper import write_paper


def main(arguments: Namespace) -> None:
    prepare_process()
    experiments = choose_experiments(arguments.folder, arguments.small)
    _announce(experiments)
    made, missing, failed = [], [], []
    for experiment in experiments:
        try:
            experiment.fetch()
        except InputError as error:
            missing.append(f"{experiment.makes}: {error}")
            continue
        made.append(experiment)
        if not _train(experiment):
            failed.append(str(experiment.folder / "results.csv"))

    output = arguments.folder / "paper"
    print(write_paper([each.folder for each in made], output))
    say(f"The tables and figures are in {output}, and all on one page in {output}/report.html")
    for lack in missing:
        say(f"Missing are {lack}")
    if failed:
        raise RunError(f"some trials failed; see {' and '.join(failed)}. Run this again to retry.")


def _announce(experiments: list[Experiment]) -> None:
    seconds = [each.seconds_left() for each in experiments]
    say(f"This will take about {in_words(sum(seconds))}. If you stop it, it resumes where it was.")
    for experiment, needs in zip(experiments, seconds, strict=True):
        left = counted(len(experiment.unfinished), "trial")
        say(f"  {experiment.makes}, {experiment.budget}: {left} to run, {in_words(needs)}")


def _train(experiment: Experiment) -> bool:
    """Whether all its trials have finished."""
    command = [sys.executable, "-m", "abstain", "sweep", *experiment.arguments()]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as sweep:
        try:
            status = sweep.wait()
        except KeyboardInterrupt:  # the sweep has had it too, and says how to resume
            status = sweep.wait()
    if status < 0:
        raise StoppedError(-status)
    if status > 1:
        sys.exit(status)
    return not status


if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m reproduce", description=__doc__)
    parser.add_argument("folder", type=Path, help="where the sweeps and their report go")
    parser.add_argument("--small", action="store_true", help="only check that it all works")
    sys.exit(exit_status(lambda: main(parser.parse_args())))
