"""Rank every method, with its defaults and after an equal search. --method adds your own."""

import hashlib
import json
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

import pandas as pd

from abstain.config.slots import METHOD, short_name
from abstain.runtime.errors import InputError
from abstain.runtime.messages import info
from abstain.runtime.process import exit_status, prepare_process
from abstain.sweeps.grid import parse_values
from reproduce.experiments import Experiment, choose_experiments
from reproduce.pages import KEPT, deliver
from reproduce.standings import FIGURES, standings, tables, trial_metrics
from reproduce.training import require_finished, train_available

TRIALS = "leaderboard-trials.csv"
BOARD = "leaderboard.csv"
SETTINGS = 10  # for each method, table and seed
_SMALL_SETTINGS = 2
_MAKES = "the tables' columns", "the figures for CIFAR-10"


def main(arguments: Namespace) -> None:
    prepare_process()
    field = choose_experiments("leaderboard", _MAKES, arguments.folder, arguments.small)
    on_tables = field[0]
    on_tables.search = _SMALL_SETTINGS if arguments.small else SETTINGS
    methods = parse_values("--method", arguments.method) if arguments.method else []
    own = [_for_own(experiment, method) for method in methods for experiment in field]
    committed = pd.read_csv(KEPT / TRIALS) if own else pd.DataFrame({"trial": []})
    borrowed = [each for each in field if each.unfinished() and _holds(committed, each)]
    for experiment in borrowed:
        info(f"For {experiment.makes}, the other methods' trials come from {KEPT / TRIALS}.")

    made, missing = train_available([each for each in field + own if each not in borrowed])
    require_finished(made)
    trained = {each.sweep for each in made}
    names = [trial.name for each in borrowed if each.sweep in trained for trial in each.trials]
    figures = (trial_metrics(each.entries()) for each in made)
    trials = pd.concat([*figures, committed[committed["trial"].isin(names)]])
    output = arguments.folder / ("with_yours" if own else "board")
    publish(trials, output, docs=not (own or missing or arguments.small))
    for lack in dict.fromkeys(missing):
        info(lack)


def publish(trials: pd.DataFrame, output: Path, docs: bool) -> None:
    """Rank the trials, and save the tables in `output`. With `docs`, save them there too."""
    if docs:
        trials = _with_papers_figures(trials)
    trials = trials.sort_values(["dataset", "cost", "tuned", "method", "seed"]).convert_dtypes()
    board = standings(trials)
    files = {TRIALS: trials, BOARD: board}
    texts = {name: table.to_csv(index=False, lineterminator="\n") for name, table in files.items()}
    deliver(output, tables(board), texts, docs)


def _with_papers_figures(trials: pd.DataFrame) -> pd.DataFrame:
    """Give each trial that is also in the paper's tables the figures that it has there.

    In another stack it rounds differently, and the docs would show two figures for one trial.
    """
    papers = pd.read_csv(KEPT / "trials.csv", index_col="trial")
    trials = trials.reset_index(drop=True)
    shared = trials["chosen"].isna() & trials["trial"].isin(papers.index)
    trials.loc[shared, FIGURES] = papers.loc[trials.loc[shared, "trial"], FIGURES].to_numpy()
    return trials


def _for_own(experiment: Experiment, method: str) -> Experiment:
    """Return the experiment for a user's method alone.

    Its folder is named after the method's source, so that an edited loss trains anew.
    """
    if short_name(method) in METHOD.builtin:
        raise InputError(f"{method} is on the leaderboard already. Name a class, my_file.MyLoss.")
    own = replace(experiment, axes=experiment.axes | {"method": [method]})
    digest = hashlib.sha256(json.dumps(own.trials[0].code, sort_keys=True).encode()).hexdigest()
    folder = experiment.folder.parent / f"{method}-{digest[:8]}" / experiment.folder.name
    return replace(own, makes=f"{experiment.makes} with {method}", folder=folder)


def _holds(trials: pd.DataFrame, experiment: Experiment) -> bool:
    """A trial's name follows from its whole config, so one at another budget never counts."""
    return {trial.name for trial in experiment.trials} <= set(trials["trial"])


if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m reproduce.leaderboard", description=__doc__)
    parser.add_argument("folder", type=Path, help="where the sweeps and the tables go")
    parser.add_argument("--method", metavar="CLASS_PATH", help="or several, with commas")
    parser.add_argument("--small", action="store_true", help="only check that it all works")
    sys.exit(exit_status(lambda: main(parser.parse_args())))
