"""A year of use through the public API, in worlds where the truth is known.

A model is fitted and certified. For eight months it decides, is audited and is monitored. Then it
is tested, updated and certified again. In the last four months, good cases turn bad unnoticed.

Each scenario's years are stored in docs/results/year/, so a scenario can be run or resumed by its
name. The tables in docs/results.md are written once every scenario has 200 years.
"""

import tempfile
import warnings
from argparse import ArgumentParser
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binom
from threadpoolctl import threadpool_limits

import abstain
from abstain.decisions.cost_intervals import cost_interval
from abstain.reports.tables.plain import markdown_rows
from abstain.runtime.files import write_atomically
from abstain.runtime.messages import info, silence
from benchmarks.world import Scenario, worked_on
from reproduce.pages import KEPT, RESULTS, with_tables

DRAWS = 200
LEVEL = 0.05  # for all checks together
STORED = KEPT / "year"
_YEARS_AT_ONCE = 10
_GOOD_MONTHS = 8
_FLIPPED = 0.15
_RARE = {"max_missed": {"bad": 0.2}}
_BY_REGION = {"max_error": 0.08, "by": "region", "to_limit": True}
_GROUPS = {"max_error": 0.04}
# By the name of its file in `STORED`, each scenario's title in the tables, and the scenario.
SCENARIOS = {
    "all": ("All labels", Scenario()),
    "audit": ("An audit", Scenario(rows=2000, audit=0.1)),
    "only-labelled": (
        "An audit, only labelled rows",
        Scenario(rows=2000, audit=0.1, only_labelled=True),
    ),
    "groups": ("Groups", Scenario(_GROUPS, rows=2000, largest_group=12)),
    "late": ("Late labels, with an id", Scenario(is_late=True, overlaps=True, has_id=True)),
    "groups-audit": (
        "Groups, an audit, overlapping files",
        Scenario(_GROUPS, rows=2000, largest_group=12, audit=0.1, overlaps=True),
    ),
    "queue": ("A half-finished queue", Scenario(rows=2000, audit=0.2, queue_done=0.5)),
    "rare": ("A rare class, an audit", Scenario(_RARE, rows=3000, prior=0.05, audit=0.1)),
    "rare-amounts": (
        "A rare class, skewed amounts, late labels",
        Scenario(
            _RARE, rows=2000, prior=0.05, has_amounts=True, audit=0.2, is_late=True, overlaps=True
        ),
    ),
    "segments-audit": ("By segment, an audit", Scenario(_BY_REGION, rows=2000, audit=0.3)),
    "segments-queue": (
        "By segment, a half-finished queue",
        Scenario(_BY_REGION, rows=2000, audit=0.6, queue_done=0.5),
    ),
}
# Each way to fail, and the share of the draws in which it may happen.
PROMISED = {
    "Certificate broken": 0.1,
    "Second one broken": 0.1,
    "False alarm on a limit": 0.06,
    "False alarm on drift": 0.01,
    "Cost outside interval": 0.05,
    "Update outside interval": 0.05,
}


@dataclass
class Deployment:
    """A run in use, and the cases that it has decided, month by month."""

    scenario: Scenario
    random: np.random.Generator
    model: Any
    months: list[pd.DataFrame] = field(default_factory=list)

    def next_month(self, flipped: float = 0.0) -> list[dict[str, Any]]:
        """Decide a month's cases, show the monitor what is known, and return its alarms."""
        scenario = self.scenario
        cases = scenario.draw(self.random, scenario.rows, flipped)
        if scenario.queue_done:
            queue = f"queue {len(self.months) + 1}.csv"
            seed = int(self.random.integers(2**31))
            self.model.predict(cases, audit=scenario.audit, seed=seed, queue=queue)
            self.months.append(
                worked_on(pd.read_csv(queue), cases, scenario.queue_done, self.random)
            )
            return self._alarms(self.months[-1])
        if scenario.audit:
            seed = int(self.random.integers(2**31))
            decided = self.model.predict(cases, audit=scenario.audit, seed=seed)
            cases = cases.join(decided[["abstain", "audit", "rule"]])
            cases["label"] = cases["label"].where(cases["abstain"] | cases["audit"], "")
        else:
            decided = self.model.predict(cases)
        is_right = (decided["prediction"] == cases["label"]).fillna(False).to_numpy(bool)
        known = cases.assign(label=cases["label"].mask(is_right & scenario.is_late, ""))
        if scenario.overlaps:
            known = pd.concat([*self.months[-1:], known]).sample(frac=1, random_state=self.random)
        self.months.append(cases)
        return self._alarms(known)

    def save(self, first: int, last: int) -> str:
        """Save some months, with all the labels that they will get, and return the file's name."""
        name = f"months {first}-{last}.parquet"
        self._as_saved(pd.concat(self.months[first - 1 : last])).to_parquet(name, index=False)
        return name

    def _alarms(self, known: pd.DataFrame) -> list[dict[str, Any]]:
        id_column = "case" if self.scenario.has_id else None
        findings = abstain.monitor("run", self._as_saved(known), id=id_column)
        return [check for check in findings["checks"] if check["status"] == "alarm"]

    def _as_saved(self, cases: pd.DataFrame) -> pd.DataFrame:
        kept = cases[cases["label"] != ""] if self.scenario.only_labelled else cases
        return kept.reset_index(drop=True)


def one_year(scenario: Scenario, seed: int) -> dict[str, float]:
    """Simulate a year in the working folder, and return what happened."""
    random = np.random.default_rng(seed)
    scenario.draw(random, 2 * scenario.rows).to_parquet("past.parquet")
    data = {"data.path": "past.parquet", "data.target": "label", "data.scores": "p_bad"}
    if scenario.largest_group > 1:
        data["data.group_column"] = "customer"
    abstain.fit("scores", run_dir="run", overrides=data, **scenario.prices)
    certified = bool(abstain.certify("run", **scenario.promise))
    deployment = Deployment(scenario, random, abstain.load("run", certified))
    truth = scenario.truth(deployment.model)
    broken = certified and scenario.is_broken(truth)
    year = {"issued": certified, "coverage": truth.coverage if certified else np.nan}
    year["Certificate broken"] = broken

    alarms = [deployment.next_month() for _ in range(_GOOD_MONTHS)]
    lasting = {x["kind"] for month in alarms for x in month if x["kind"] in ("promise", "cost")}
    year["False alarm on a limit"] = bool(lasting) and not broken
    year["False alarm on drift"] = any(x["kind"] not in lasting for x in alarms[-1])

    tested = abstain.test("run", deployment.save(_GOOD_MONTHS, _GOOD_MONTHS), certified=certified)
    assert tested.outcomes is not None
    _, low, high = cost_interval(tested.outcomes)
    year["Cost outside interval"] = (
        np.nan if low is None or high is None else not low <= truth.cost <= high
    )
    year |= _update(deployment, truth.cost)

    for month in range(1, 13 - _GOOD_MONTHS):
        if deployment.next_month(_FLIPPED):
            return year | {"noticed": month}
    return year | {"noticed": np.inf}


def _update(deployment: Deployment, old_cost: float) -> dict[str, float]:
    """Update on three months, and certify on all the labels of five that it has not learnt from."""
    scenario = deployment.scenario
    first = deployment.save(1, 3)
    update = abstain.update("run", first, "new")
    difference = scenario.truth(abstain.load("new")).cost - old_cost
    missed = np.nan if update["low"] is None else not update["low"] <= difference <= update["high"]
    certified = bool(abstain.certify("new", [first, deployment.save(3, 5)], **scenario.promise))
    broken = certified and scenario.is_broken(scenario.truth(abstain.load("new", certified=True)))
    return {
        "Update outside interval": missed,
        "issued again": certified,
        "Second one broken": broken,
    }


def _in_new_folder(scenario: Scenario, seed: int) -> dict[str, float]:
    quiet = warnings.catch_warnings(action="ignore")
    with tempfile.TemporaryDirectory() as folder, chdir(folder), silence(), quiet:
        return one_year(scenario, seed)


def simulate(scenario: Scenario, seeds: range, mapping: Any = map) -> pd.DataFrame:
    """Return a row for each simulated year. `mapping` may run them in parallel."""
    return pd.DataFrame(mapping(partial(_in_new_folder, scenario), seeds), seeds, dtype=float)


def excesses(years: pd.DataFrame) -> list[str]:
    """Name the failures that are significantly too common, by Bonferroni's correction."""
    level = LEVEL / (len(SCENARIOS) * len(PROMISED))
    return [
        name
        for name, promised in PROMISED.items()
        if binom.sf(years[name].sum() - 1, years[name].count(), promised) < level
    ]


def tables(results: dict[str, pd.DataFrame]) -> dict[str, str]:
    def percent(shares: pd.Series) -> str:
        return f"{100 * shares.mean():.1f}"

    failures = [["Allowed", *(f"{100 * share:g}" for share in PROMISED.values())]]
    gains = []
    for name, years in results.items():
        too_common = excesses(years)
        cells = (percent(years[x]) + " **too many**" * (x in too_common) for x in PROMISED)
        failures.append([name, *cells])
        given = years["Cost outside interval"].notna() & years["Update outside interval"].notna()
        shares = years["issued"], years["coverage"], years["issued again"], given
        noticed = (years["noticed"] <= months for months in (1, 4))
        gains.append([name, *map(percent, shares), *map(percent, noticed)])
    header = ["Certified", "Its coverage", "Certified again", "Both intervals given"]
    header += ["Fault noticed in a month", "In four months"]
    return {
        "year": markdown_rows(["Failures (%)", *PROMISED], failures),
        "year_gains": markdown_rows(["Shares (%)", *header], gains),
    }


def stored_years(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, index_col="seed") if path.exists() else pd.DataFrame()


def stored_scenarios() -> dict[str, pd.DataFrame]:
    """Return each scenario's stored years, by its title."""
    return {title: stored_years(STORED / f"{name}.csv") for name, (title, _) in SCENARIOS.items()}


def resume(path: Path, scenario: Scenario, draws: int, mapping: Any = map) -> None:
    """Simulate the years that the file still lacks, and save it after every few."""
    years = stored_years(path)
    for start in range(len(years), draws, _YEARS_AT_ONCE):
        seeds = range(start, min(draws, start + _YEARS_AT_ONCE))
        years = pd.concat([years, simulate(scenario, seeds, mapping)])
        write_atomically(path, years.to_csv(index_label="seed", float_format="%.6g"))


def main(names: list[str], draws: int, again: bool, workers: int | None) -> int:
    with ProcessPoolExecutor(workers, initializer=threadpool_limits, initargs=(1,)) as pool:
        for name in names:
            path = STORED / f"{name}.csv"
            if again:
                path.unlink(missing_ok=True)
            resume(path, SCENARIOS[name][1], draws, pool.map)
            info(f"{name}: {len(stored_years(path))} years are in {path}")
    stored = stored_scenarios()
    results = {title: years for title, years in stored.items() if len(years)}
    print("\n\n".join(tables(results).values()))

    if all(len(years) >= DRAWS for years in stored.values()):
        made = tables({title: years[:DRAWS] for title, years in stored.items()})
        RESULTS.write_text(with_tables(RESULTS, made), encoding="utf-8")
    return int(any(map(excesses, results.values())))


if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m benchmarks.year", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"of {', '.join(SCENARIOS)}; by default all"
    )
    parser.add_argument("--draws", type=int, default=DRAWS, help="0 only writes the tables")
    parser.add_argument(
        "--again", action="store_true", help="discard these scenarios' stored years"
    )
    parser.add_argument("--workers", type=int, help="by default one for each core")
    arguments = parser.parse_args()
    for unknown in set(arguments.names) - set(SCENARIOS):
        parser.error(f"there is no scenario {unknown!r}. Choose from {', '.join(SCENARIOS)}.")
    names = arguments.names or list(SCENARIOS)
    raise SystemExit(main(names, arguments.draws, arguments.again, arguments.workers))
