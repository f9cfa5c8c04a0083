"""Time each case in alternating rounds, and write the tables of docs/performance.md."""

from argparse import ArgumentParser
from collections.abc import Sequence
from statistics import median

import joblib
import torch

from abstain.messages import counted, say
from abstain.reports.tables.plain import markdown_rows
from benchmarks.cases import Case, against_baselines, tenfold
from benchmarks.measuring import Command, Cost
from reproduce.pages import ROOT, with_tables

Costs = dict[Command, list[Cost]]


def measure_round(costs: Costs, gpu: bool) -> None:
    for command, measured in costs.items():
        measured.append(cost := command.measure(gpu))
        say(f"{cost.seconds:6.1f} s {cost.memory / 1e9:4.1f} GB  {command.words}")


def table(cases: Sequence[Case], costs: Costs, sides: Sequence[str]) -> str:
    rows = []
    for case in cases:
        both = costs[case.first], costs[case.second]
        ratios = [second.seconds / first.seconds for first, second in zip(*both, strict=True)]
        rows.append(
            [
                case.work,
                *(f"{median(each.seconds for each in side):.1f}" for side in both),
                f"**{median(ratios):.2f}** ({min(ratios):.2f}–{max(ratios):.2f})",
                case.target,
                ", ".join(f"{max(each.memory for each in side) / 1e9:.2f}" for side in both),
            ]
        )
    header = ["Work", *(f"{side}, s" for side in sides), "Ratio (range)", "Target", "Peak GB"]
    return markdown_rows(header, rows)


def main(rounds: int, gpu: bool) -> None:
    if gpu and not torch.cuda.is_available():
        say("There is no CUDA GPU, so its benchmarks are skipped.")
        return
    speed, growth = against_baselines(gpu), [] if gpu else tenfold()
    costs: Costs = {each: [] for case in (*speed, *growth) for each in (case.first, case.second)}
    name = torch.cuda.get_device_name() if gpu else torch.cpu.get_capabilities().get("cpu_name")
    hardware = f"{name}, {counted(joblib.cpu_count(), 'core')}, torch {torch.__version__}"
    page = ROOT / "docs" / "performance.md"
    for done in range(1, rounds + 1):
        say(f"Round {done} of {rounds}")
        measure_round(costs, gpu)
        timed = table(speed, costs, ["abstain", "Baseline"])
        tables = {"gpu" if gpu else "cpu": f"{hardware}; {counted(done, 'round')}.\n\n{timed}"}
        if growth:
            tables["tenfold"] = table(growth, costs, ["Small", "Large"])
        page.write_text(with_tables(page, tables), encoding="utf-8")
    print(*tables.values(), sep="\n\n")


if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=3, metavar="N")
    parser.add_argument("--gpu", action="store_true", help="train on a CUDA GPU")
    main(**vars(parser.parse_args()))
