"""Time each case in alternating rounds, and write the tables of docs/performance.md."""

from argparse import ArgumentParser
from collections.abc import Sequence

import joblib
import torch

from abstain.runtime.messages import info, pluralize
from benchmarks.cases import Case, on_cpu, table, tenfold
from benchmarks.measuring import Command, Cost
from reproduce.pages import ROOT, with_tables


def main(rounds: int) -> None:
    speed, growth = on_cpu(), tenfold()
    costs: dict[Command, list[Cost]] = {
        each: [] for case in (*speed, *growth) for each in (case.first, case.second)
    }

    def measured(cases: Sequence[Case], *sides: str) -> str:
        return table([(case, costs[case.first], costs[case.second]) for case in cases], sides)

    name = torch.cpu.get_capabilities().get("cpu_name")
    hardware = f"{name}, {pluralize(joblib.cpu_count(), 'core')}, torch {torch.__version__}"
    page = ROOT / "docs" / "performance.md"
    for done in range(1, rounds + 1):
        info(f"Round {done} of {rounds}")
        for command, own in costs.items():
            own.append(cost := command.measure(gpu=False))
            info(f"{cost.seconds:6.1f} s {cost.memory / 1e9:4.1f} GB  {command.words}")
        heading = f"{hardware}; {pluralize(done, 'round')}."
        tables = {
            "cpu": f"{heading}\n\n{measured(speed, 'abstain', 'Baseline')}",
            "tenfold": measured(growth, "Small", "Large"),
        }
        page.write_text(with_tables(page, tables), encoding="utf-8")
    print(*tables.values(), sep="\n\n")


if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=3, metavar="N")
    main(parser.parse_args().rounds)
