"""Time each case in alternating rounds, and write the tables of docs/performance.md."""

from argparse import ArgumentParser
from collections.abc import Sequence

import joblib
import torch

from abstain.runtime.messages import info, pluralize
from benchmarks.cases import Case, fast_epoch, own_code, search, single_runs, sweeps, table, tenfold
from benchmarks.measuring import Command, Cost
from reproduce.pages import ROOT, with_tables

# Each table's cases, and what it calls their two sides.
_TABLES = {
    "sweeps": (sweeps(), ("abstain", "Baseline")),
    "search": (search(), ("abstain", "Baseline")),
    "cpu": (single_runs(), ("abstain", "Baseline")),
    "fast_epoch": (fast_epoch(), ("abstain", "Bare steps")),
    "own_code": (own_code(), ("abstain", "Baseline")),
    "tenfold": (tenfold(), ("Small", "Large")),
}


def main(rounds: int, names: Sequence[str]) -> None:
    every = [case for name in names for case in _TABLES[name][0]]
    costs: dict[Command, list[Cost]] = {each: [] for case in every for each in case.commands}

    def measured(cases: Sequence[Case], sides: Sequence[str]) -> str:
        return table([(case, *(costs[x] for x in case.commands)) for case in cases], sides)

    name = torch.cpu.get_capabilities().get("cpu_name")
    hardware = f"{name}, {pluralize(joblib.cpu_count(), 'core')}, torch {torch.__version__}"
    page = ROOT / "docs" / "performance.md"
    for done in range(1, rounds + 1):
        info(f"Round {done} of {rounds}")
        for command, own in costs.items():
            own.append(cost := command.measure(gpu=False))
            info(f"{cost.seconds:6.1f} s {cost.memory / 1e9:4.1f} GB  {command.words}")
        heading = f"{hardware}; {pluralize(done, 'round')}."
        tables = {each: f"{heading}\n\n{measured(*_TABLES[each])}" for each in names}
        page.write_text(with_tables(page, tables), encoding="utf-8")
    print(*tables.values(), sep="\n\n")


if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=3, metavar="N")
    parser.add_argument("--only", choices=_TABLES, help="measure this table alone")
    arguments = parser.parse_args()
    main(arguments.rounds, [arguments.only] if arguments.only else list(_TABLES))
