"""From trials to rows, each of which holds the seeds of one config, and to blocks of rivals."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from abstain.config.identity import Settings, grouped, plain_key, varying
from abstain.reports.entries import Entry
from abstain.reports.published import published
from abstain.reports.statistics import LEVEL, Estimate, estimate
from abstain.runtime.errors import InputError, unknown_name
from abstain.runtime.text import format_value

SIZE = "data.samples"


@dataclass(eq=False)
class Row:
    """The seeds of one config. `shown` holds the settings that tell it from its neighbours."""

    entries: list[Entry]
    shown: Settings = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.data, self.settings = self.entries[0].data, _without(self.entries[0].settings, "seed")
        self.cost, self.method = self.settings["cost"], self.settings["method"]
        self.finished = [each for each in self.entries if each.status == "finished"]
        self.published = published(self.data, self.settings)

    @property
    def label(self) -> str:
        return self.label_without()

    @property
    def objective(self) -> str:
        """What a note calls its method."""
        return str(self.method)

    def label_without(self, *keys: str) -> str:
        shown = _without(self.shown, *keys)
        return " ".join([self.method, *(f"{k}={format_value(v)}" for k, v in shown.items())])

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
        parts = (entry.result[split] for entry in self.finished)
        values = [(part[rule] if rule else part).get(metric) for part in parts]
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
                if (value := entry.result["test"][metric]) is not None
            }
            for row in (self, other)
        )
        return estimate([ours[key] - theirs[key] for key in ours if key in theirs], self.overlap)


@dataclass
class Block:
    """The rows of one data set and cost."""

    rows: list[Row]

    def __post_init__(self) -> None:
        self.data, self.cost = self.rows[0].data, self.rows[0].cost
        self.finished = [row for row in self.rows if row.finished]
        self.best = min(self.finished, key=lambda row: row.mean_loss("test"), default=None)

    @cached_property
    def gaps(self) -> dict[Row, Estimate | None]:
        """Each row's paired difference from the one with the lowest mean."""
        best = self.best
        return {row: row.less(best) for row in self.finished if best and row is not best}

    def is_winner(self, row: Row) -> bool:
        """Return whether the row beats every rival by a paired test, which needs no correction."""
        beaten = [
            gap and gap.mean > 0 and gap.p is not None and gap.p < LEVEL
            for gap in self.gaps.values()
        ]
        return row is self.best and bool(beaten) and all(beaten)


def make_rows(entries: Iterable[Entry], select: Sequence[str] = ()) -> list[Row]:
    groups = grouped(entries, lambda entry: sorted(_without(entry.settings, "seed").items()))
    rows = [Row(group) for group in groups]
    told_apart: set[str] = set()
    for group in grouped(rows, lambda row: row.data):
        keys = [k for k in varying([row.settings for row in group]) if k not in ("method", "cost")]
        told_apart |= {*keys, *(["method"] if len({row.method for row in group}) > 1 else [])}
        for row in group:
            row.shown = {key: row.settings[key] for key in keys if key in row.settings}
    if not select:
        return rows
    keys = [_selectable(plain_key(key), told_apart) for key in select]
    rivals = grouped(rows, lambda row: (row.data, sorted(_without(row.settings, *keys).items())))
    return [_best_on_validation(group) for group in rivals]


def make_blocks(rows: Iterable[Row]) -> list[Block]:
    return [
        Block(block)
        for group in grouped(rows, lambda row: row.data)
        for block in grouped(sorted(group, key=lambda row: row.cost), lambda row: row.cost)
    ]


def cost_series(rows: Sequence[Row]) -> list[list[Row]]:
    """Group one data set's finished rows that differ in nothing but the cost, in its order."""
    ready = sorted((row for row in rows if row.finished), key=lambda row: row.cost)
    return [series for series in grouped(ready, lambda row: row.label) if len(series) > 1]


def size_series(rows: Sequence[Row]) -> list[list[Row]]:
    """Group a block's rows that know their excess risk and differ only in the sample size."""
    ready = (row for row in rows if SIZE in row.shown and row.metric("excess_risk"))
    ordered = sorted(ready, key=lambda row: row.settings[SIZE])
    return [each for each in grouped(ordered, lambda row: row.label_without(SIZE)) if len(each) > 1]


def _without(settings: Settings, *keys: str) -> Settings:
    """Drop these keys, and the arguments of any class that one of them names."""
    starts = tuple(f"{key}." for key in keys)
    return {key: value for key, value in settings.items() if not f"{key}.".startswith(starts)}


def _selectable(key: str, swept: set[str]) -> str:
    if key in ("seed", "cost", "data"):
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
