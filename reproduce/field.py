"""Make docs/results.md's tables of post-hoc scores, shift, ensembles, averaging and deferral."""

import sys
from argparse import ArgumentParser
from pathlib import Path

import pandas as pd

import abstain
from abstain.decisions.outcomes import Outcomes
from abstain.decisions.summary import DEFERRAL_METRICS, alternatives, compared_rules
from abstain.reports.entries import read_entries
from abstain.reports.rows import Row, make_rows
from abstain.reports.statistics import estimate
from abstain.reports.tables.plain import markdown_rows
from abstain.runs.run import Run
from abstain.runtime.errors import RunError
from abstain.runtime.process import exit_status, prepare_process
from reproduce.pages import deliver
from reproduce.recipes import fit_step
from reproduce.steps import Journal
from reproduce.training import finish_sweep

_SHIFTS = ["blur-3", "noise-1", "noise-3"]
_FIGURES = {"aurc": "AURC", "augrc": "AUGRC", "abstention_loss": "L0-1-c"}
_RULES = {"never_abstain": "model alone", "always_abstain": "expert alone"}
_DEFERRAL = "deferral_simulated", "deferral_cifar10n"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.2f}"


def scores_table(scores: pd.DataFrame) -> str:
    wide = scores.pivot(index="score", columns="test_set")
    columns = [("aurc", "val"), *((key, "test") for key in _FIGURES)]
    columns += [(key, name) for name in _SHIFTS for key in ("aurc", "abstention_loss")]
    header = [f"{name} {_FIGURES[key]}".removeprefix("test ") for key, name in columns]
    lines = [
        [name if " " in name else f"`{name}`", *map(percent, wide[columns].loc[name].to_numpy())]
        for name in wide["aurc", "val"].sort_values().index
    ]
    return markdown_rows(["score", *header], lines)


def models_table(runs: dict[str, Run]) -> str:
    lines = []
    for name, run in runs.items():
        if lacking := [each for each in _SHIFTS if each not in run.shifts()]:
            abstain.evaluate(run.folder, shift=lacking)
        test, shifts = run.result()["test"], run.shifts()
        shifted = (shifts[each]["metrics"]["abstention_loss"] for each in _SHIFTS)
        figures = *map(test.get, _FIGURES), test["never_abstain"]["abstention_loss"], *shifted
        lines.append([name, *map(percent, figures)])
    return markdown_rows(["", *_FIGURES.values(), "error, never abstaining", *_SHIFTS], lines)


def deferral_table(sweep: Path) -> str:
    def line(row: Row) -> list[str]:
        own = (row.metric(metric) for metric in DEFERRAL_METRICS)
        others = (row.metric("system_error", rule=rule) for rule in (*_RULES, "best_threshold"))
        return [
            f"`{row.method}`",
            *(percent(x.mean if x else None) for x in (*own, *others)),
            gain(row),
        ]

    header = [*DEFERRAL_METRICS.values(), *_RULES.values(), "threshold", "method − threshold"]
    return markdown_rows(["method", *header], list(map(line, make_rows(read_entries(sweep)))))


def gain(row: Row) -> str:
    """The paired difference from the threshold, over the seeds, or for one, over the test rows."""
    results = [list(compared_rules(each.result).values()) for each in row.finished]
    gaps = [own["system_error"] - plain["system_error"] for own, *_, plain in results]
    if len(gaps) == 1:
        run = row.finished[0].run
        outcomes = Outcomes.of(run.outputs("test"), run.prices())
        plain = alternatives(outcomes, run.outputs("val"))["best_threshold"]
        gaps = (outcomes.paid() - plain.paid()).tolist()
    found = estimate(gaps, row.overlap)
    assert found
    return f"{percent(found.mean)} ± {percent(found.half)}"


def train(recipes: Path, folder: Path) -> None:
    """The plain runs are those of `make recipes`, which need not train again."""
    averaging = ["--trainer.weight_averaging=0.4"]
    for place, steps in (
        (recipes, [fit_step(recipes, "cifar_fast", "chow", seed) for seed in range(3)]),
        (folder, [fit_step(folder, "cifar_fast", "chow", 0, averaging)]),
    ):
        (journal := Journal(place)).run(steps)
        if failed := [step.name for step in steps if journal.status(step.name) != "done"]:
            raise RunError(f"{failed[0]} failed; see {journal.log(failed[0])}.")
    for name in _DEFERRAL:
        finish_sweep(name, folder / name)


def main(recipes: Path, folder: Path) -> None:
    prepare_process()
    train(recipes, folder)
    seeds = [recipes / f"cifar_fast-chow-seed{seed}" for seed in range(3)]
    scores = abstain.evaluate(seeds[0], scores="all", shift=_SHIFTS)
    runs = {f"seed {number}": Run(each) for number, each in enumerate(seeds)}
    runs["seed 0, averaged"] = Run(folder / seeds[0].name)
    runs["the ensemble of the three"] = Run(abstain.ensemble(seeds, folder / "ensemble")[0].folder)
    tables = {"scores": scores_table(scores), "models": models_table(runs)}
    tables |= {name: deferral_table(folder / name) for name in _DEFERRAL}
    files = {"scores.csv": scores.round(8).to_csv(index=False, lineterminator="\n")}
    deliver(folder / "tables", tables, files, docs=True)


if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m reproduce.field", description=__doc__)
    parser.add_argument("recipes", type=Path, help="where `make recipes` keeps its runs")
    parser.add_argument("folder", type=Path, help="where the other runs go")
    arguments = parser.parse_args()
    sys.exit(exit_status(lambda: main(arguments.recipes, arguments.folder)))
