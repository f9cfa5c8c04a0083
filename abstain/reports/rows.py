"""From trials to rows, each of which holds the seeds of one config, and to blocks of rivals."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from abstain.config.identity import Settings, grouped, plain_key, varying
from abstain.reports.entries import Entry
from abstain.reports.options import split_metric
from abstain.reports.published import published
from abstain.reports.statistics import LEVEL, Estimate, estimate
from abstain.runtime.errors import InputError, unknown_name
from abstain.runtime.text import format_value

SIZE = "data.samples"
# The metrics that are costs.
COSTS = ("abstention_loss", "never_abstain", "always_abstain", "best_threshold", "excess_risk")


@dataclass(eq=False)
class Row:
    """The seeds of one config. `shown` holds the settings that tell it from its neighbours.

    `name` is what the user calls its method.
    """

    entries: list[Entry]
    shown: Settings = field(default_factory=dict)
    name: str = ""

    def __post_init__(self) -> None:
        self.data, self.settings = self.entries[0].data, _shared(self.entries[0])
        self.costs, self.method = self.entries[0].costs, self.settings["method"]
        self.cost = float(self.costs.review)
        self.finished = [each for each in self.entries if each.status == "finished"]
        self.published = published(self.data, self.settings)

    @property
    def label(self) -> str:
        return self.label_without()

    @property
    def objective(self) -> str:
        """What a note calls its method."""
        return self.name or str(self.method)

    def label_without(self, *keys: str) -> str:
        shown = _without(self.shown, *keys)
        return " ".join([self.objective, *(f"{k}={format_value(v)}" for k, v in shown.items())])

    def number(self, metric: str, value: float) -> str:
        """Format a metric: a cost in its unit, and a share in %."""
        return (
            self.costs.number(value) if split_metric(metric)[1] in COSTS else f"{100 * value:.2f}"
        )

    def scale(self, metric: str) -> int:
        return 1 if split_metric(metric)[1] in COSTS and not self.costs.is_plain else 100

    def count(self, status: str) -> int:
        return sum(entry.status == status for entry in self.entries)

    @cached_property
    def overlap(self) -> float:
        """Test rows ÷ other rows, or 0 where all seeds share one test set."""
        if len({entry.test_set for entry in self.finished}) < 2:
            return 0.0
        train, val, test = (self.finished[0].result[k]["samples"] for k in ("train", "val", "test"))
        # The validation rows of an ensemble are training rows too.
        return float(test / (train if self.finished[0].result.get("folds") else train + val))

    def metric(self, metric: str, split: str = "test", rule: str | None = None) -> Estimate | None:
        """Estimate a metric over the seeds that have it: with no answer there is no error rate."""
        values = [entry.value(metric, split, rule) for entry in self.finished]
        return estimate([value for value in values if value is not None], self.overlap)

    def mean_loss(self, split: str, seeds: Collection[int] | None = None) -> float:
        chosen = (each for each in self.finished if seeds is None or each.result["seed"] in seeds)
        return fmean(entry.result[split]["abstention_loss"] for entry in chosen)

    def less(self, other: "Row", metric: str = "abstention_loss") -> Estimate | None:
        """Estimate its test metric less the other row's, paired over the splits that both have."""
        ours, theirs = (
            {
                (entry.result["seed"], entry.test_set): value
                for entry in row.finished
                if (value := entry.value(metric)) is not None
            }
            for row in (self, other)
        )
        return estimate([ours[key] - theirs[key] for key in ours if key in theirs], self.overlap)


@dataclass
class Block:
    """The rows of one data set and cost."""

    rows: list[Row]

    def __post_init__(self) -> None:
        self.data, self.cost, self.costs = self.rows[0].data, self.rows[0].cost, self.rows[0].costs
        self.finished = [row for row in self.rows if row.finished]
        self._gaps: dict[str, dict[Row, Estimate | None]] = {}

    def lowest(self, metric: str = "abstention_loss") -> Row | None:
        """Return the row with the lowest mean test metric, the first in a tie."""
        means = {row: found.mean for row in self.finished if (found := row.metric(metric))}
        return min(means, key=lambda row: means[row], default=None)

    def gaps(self, metric: str = "abstention_loss") -> dict[Row, Estimate | None]:
        """Return each other row's paired difference from the lowest."""
        if metric not in self._gaps:
            best = self.lowest(metric)
            others = (row for row in self.finished if row is not best)
            self._gaps[metric] = {row: row.less(best, metric) for row in others if best}
        return self._gaps[metric]

    def is_winner(self, row: Row, metric: str = "abstention_loss") -> bool:
        """Return whether the row beats every rival by a paired test, which needs no correction."""
        gaps = self.gaps(metric)
        beaten = [g and g.mean > 0 and g.p is not None and g.p < LEVEL for g in gaps.values()]
        return row in self.finished and row not in gaps and bool(beaten) and all(beaten)


def make_rows(entries: Iterable[Entry], select: Sequence[str] = ()) -> list[Row]:
    groups = grouped(entries, lambda entry: sorted(_shared(entry).items()))
    rows = [Row(group) for group in groups]
    told_apart: set[str] = set()
    for group in grouped(rows, lambda row: row.data):
        keys = varying([_without(row.settings, "cost", "costs") for row in group])
        keys = [key for key in keys if key != "method"]
        told_apart |= {*keys, *(["method"] if len({row.method for row in group}) > 1 else [])}
        for row in group:
            row.shown = {key: row.settings[key] for key in keys if key in row.settings}
    if not select:
        return rows
    keys = [_selectable(plain_key(key), told_apart) for key in select]
    rivals = grouped(rows, lambda row: (row.data, sorted(_without(row.settings, *keys).items())))
    return [_best_on_validation(group) for group in rivals]


def arrange(rows: Sequence[Row], names: Mapping[str, str], order: Sequence[str]) -> list[Row]:
    """Name the rows, and put first those of `order`. Both know a row by its method or its label.

    A named row shows its settings only where they tell it from another row of its method.
    """
    keys = {row: [row.label, row.method] for row in rows}
    known = {key for own in keys.values() for key in own}
    for given in (*names, *(each for each in order if each not in names.values())):
        if given not in known:
            raise unknown_name("method", given, known)
    for row, (label, method) in keys.items():
        row.name = names.get(label) or names.get(method, "")
        labels = {own[0] for each, own in keys.items() if (each.data, own[1]) == (row.data, method)}
        row.shown = {} if label in names or (row.name and len(labels) == 1) else row.shown
    places = {key: number for number, key in enumerate(order)}

    def place(row: Row) -> int:
        return next((places[key] for key in (*keys[row], row.name) if key in places), len(order))

    return [
        row for group in grouped(rows, lambda row: row.data) for row in sorted(group, key=place)
    ]


def make_blocks(rows: Iterable[Row]) -> list[Block]:
    return [
        Block(block)
        for group in grouped(rows, lambda row: row.data)
        for block in grouped(sorted(group, key=lambda row: row.cost), lambda row: row.costs)
    ]


def cost_series(rows: Sequence[Row]) -> list[list[Row]]:
    """Group one data set's finished rows that differ in nothing but the cost, in its order."""
    ready = sorted((row for row in rows if row.finished), key=lambda row: row.cost)
    lines = grouped(ready, lambda row: (row.label, row.costs.to_dict() | {"review": 0, "file": ""}))
    return [series for series in lines if len(series) > 1]


def size_series(rows: Sequence[Row]) -> list[list[Row]]:
    """Group a block's rows that know their excess risk and differ only in the sample size."""
    ready = (row for row in rows if SIZE in row.shown and row.metric("excess_risk"))
    ordered = sorted(ready, key=lambda row: row.settings[SIZE])
    return [each for each in grouped(ordered, lambda row: row.label_without(SIZE)) if len(each) > 1]


def _shared(entry: Entry) -> Settings:
    """Return the settings that the seeds of a row share. The split's seed is a seed too."""
    apart = {"data.seed": "given"} if "data.seed" in entry.settings else {}
    return _without(entry.settings, "seed") | apart


def _without(settings: Settings, *keys: str) -> Settings:
    """Drop these keys, and the arguments of any class that one of them names."""
    starts = tuple(f"{key}." for key in keys)
    return {key: value for key, value in settings.items() if not f"{key}.".startswith(starts)}


def _selectable(key: str, swept: set[str]) -> str:
    if key in ("seed", "cost", "data") or key.startswith("costs"):
        raise InputError(
            f"the {key} sets the problem, so --select cannot choose it. Name a setting."
        )
    if key not in swept:
        if not swept:
            raise InputError(f"--select {key} has nothing to choose from: no setting was swept.")
        raise unknown_name("swept setting", key, swept)
    return key


def _best_on_validation(rivals: list[Row]) -> Row:
    """Return the best row over the seeds that all have finished, so none had easier splits."""
    if not (ready := [row for row in rivals if row.finished]):
        return rivals[0]
    seeds = set.intersection(*({each.result["seed"] for each in row.finished} for row in ready))
    return min(ready, key=lambda row: row.mean_loss("val", seeds or None))
