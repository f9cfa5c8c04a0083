"""Train all trials of the paper's experiments, or resume them, and make its tables and figures."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from abstain.runtime.messages import info
from abstain.runtime.process import exit_status, prepare_process
from reproduce.experiments import choose_experiments
from reproduce.paper import write_paper
from reproduce.training import require_finished, train_available

_MAKES = "Tables 2 to 4", "Table 1 and Figures 2 to 4"


def main(arguments: Namespace) -> None:
    prepare_process()
    experiments = choose_experiments("paper", _MAKES, arguments.folder, arguments.small)
    made, missing = train_available(experiments)
    output = arguments.folder / "paper"
    print(write_paper([entry for each in made for entry in each.entries()], output))
    info(f"The tables and figures are in {output}, and all on one page in {output}/report.html")
    for lack in missing:
        info(lack)
    require_finished(made)


if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m reproduce", description=__doc__)
    parser.add_argument("folder", type=Path, help="where the sweeps and their report go")
    parser.add_argument("--small", action="store_true", help="only check that it all works")
    sys.exit(exit_status(lambda: main(parser.parse_args())))
