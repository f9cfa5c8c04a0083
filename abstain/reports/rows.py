"""Grouping trials into rows and blocks.

A row holds all seeds of one config. A block holds the rows that are compared with each other.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from abstain.config.identity import Settings, grouped, plain_key, varying
from abstain.config.slots import ANSWERS
from abstain.decisions.measures import higher_is_better
from abstain.decisions.summary import subject_of
from abstain.reports.entries import SEARCH, Entry
from abstain.reports.options import split_metric
from abstain.reports.published import published
from abstain.reports.statistics import Estimate, estimate
from abstain.runs.ranges import Space
from abstain.runtime.errors import InputError, unknown_name
from abstain.runtime.text import format_value

SIZE = "data.samples"
# The metrics that are costs.
COSTS = (
    "abstention_loss",
    "balanced_loss",
    "never_abstain",
    "always_abstain",
    "best_threshold",
    "excess_risk",
)


@dataclass(eq=False)
class Row:
    """The runs of one config, one per seed.

    `varied` holds the settings that vary among the rows of its data set, and `shown` those of them
    that its label shows. `name` is the user's display name for its method. `cites_paper` says
    whether tables and captions compare the row with the paper by Zhang et al. `effort` ends its
    label, as in "tuned" or "20 settings", if the rows of a data set were not all tuned alike.
    """

    entries: list[Entry]
    shown: Settings = field(default_factory=dict)
    name: str = ""
    varied: Settings = field(default_factory=dict)
    cites_paper: bool = False
    effort: str = ""

    def __post_init__(self) -> None:
        self.data = self.entries[0].data
        self.settings = self.entries[0].row_settings()
        self.costs = self.entries[0].costs
        self.method = self.settings["method"]
        self.cost = float(self.costs.review)
        self.finished = [entry for entry in self.entries if entry.status == "finished"]
        self.published = published(self.data, self.settings)
        self.tuning = self.entries[0].tuning
        self.is_default = any(entry.is_default for entry in self.entries)
        # Every table and figure of a report asks for the same estimates and paired tests.
        self._estimates: dict[tuple[str, str, str | None], Estimate | None] = {}
        self._differences: dict[tuple[Row, str], Estimate | None] = {}

    @property
    def space(self) -> Space:
        """The ranges of the row's search. It is empty if the row has had none."""
        choice = self.entries[0].choice
        return choice.space if choice else {}

    @property
    def departures(self) -> list[str]:
        """The changes to the method or the protocol that hold for all of its finished seeds."""
        if not self.finished:
            return []
        first, *others = (entry.departures for entry in self.finished)
        return [sentence for sentence in first if all(sentence in other for other in others)]

    @property
    def label(self) -> str:
        return self.label_without()

    @property
    def objective(self) -> str:
        """The name of the row's method in labels and notes."""
        if self.name:
            return self.name
        if self.method == ANSWERS and self.finished:
            return subject_of(self.finished[0].result)
        return str(self.method)

    @property
    def aliases(self) -> list[str]:
        """All that a user may call the row: its whole label, its method, and its display names."""
        settings = (f"{key}={format_value(value)}" for key, value in self.varied.items())
        whole_label = self.with_effort(" ".join([self.method, *settings]))
        return [whole_label, self.method, self.label, self.objective]

    def label_without(self, *keys: str) -> str:
        shown = _without(self.shown, *keys)
        settings = (f"{key}={format_value(value)}" for key, value in shown.items())
        return self.with_effort(" ".join([self.objective, *settings]))

    def with_effort(self, text: str) -> str:
        return f"{text} ({self.effort})" if self.effort else text

    def number(self, metric: str, value: float) -> str:
        """Format a metric: a cost in its unit, a log-likelihood in nats, and a share in %."""
        _, name = split_metric(metric)
        if name in COSTS:
            return self.costs.number(value)
        return f"{value:.3f}" if name == "nll" else f"{100 * value:.2f}"

    def scale(self, metric: str) -> int:
        """Return a metric's plotting factor: 1 for a cost in a custom unit, else 100 for %."""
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
        return float(
            test / (max(train, val) if self.finished[0].result.get("folds") else train + val)
        )

    def metric(self, metric: str, split: str = "test", rule: str | None = None) -> Estimate | None:
        """Estimate a metric over the seeds that have it.

        A seed that answered nothing, for example, has no error rate.
        """
        key = (metric, split, rule)
        if key not in self._estimates:
            values = [entry.value(metric, split, rule) for entry in self.finished]
            defined = [value for value in values if value is not None]
            self._estimates[key] = estimate(defined, self.overlap)
        return self._estimates[key]

    def mean_loss(self, split: str, seeds: Collection[int] | None = None) -> float:
        chosen = (
            entry for entry in self.finished if seeds is None or entry.result["seed"] in seeds
        )
        return fmean(entry.result[split]["abstention_loss"] for entry in chosen)

    def _values_by_split(self, metric: str) -> dict[tuple[int, str], float]:
        """Return the test metric of each run that has it, by seed and test set."""
        values = {}
        for entry in self.finished:
            value = entry.value(metric)
            if value is not None:
                values[entry.result["seed"], entry.test_set] = value
        return values

    def less(self, other: "Row", metric: str = "abstention_loss") -> Estimate | None:
        """Estimate this row's test metric minus the other's, paired by seed and test set."""
        key = (other, metric)
        if key not in self._differences:
            ours = self._values_by_split(metric)
            theirs = other._values_by_split(metric)
            differences = [ours[split] - theirs[split] for split in ours if split in theirs]
            self._differences[key] = estimate(differences, self.overlap)
        return self._differences[key]


@dataclass(eq=False)
class Block:
    """The rows of one data set and cost."""

    rows: list[Row]

    def __post_init__(self) -> None:
        self.data = self.rows[0].data
        self.source = self.rows[0].entries[0].source
        self.cost = self.rows[0].cost
        self.costs = self.rows[0].costs
        self.finished = [row for row in self.rows if row.finished]
        self._best: dict[str, Row | None] = {}

    def best(self, metric: str = "abstention_loss") -> Row | None:
        """Return the row with the best mean test metric, the first in a tie."""
        if metric not in self._best:
            means = {}
            for row in self.finished:
                value = row.metric(metric)
                if value:
                    means[row] = value.mean
            choose = max if higher_is_better(split_metric(metric)[1]) else min
            self._best[metric] = choose(means, key=lambda row: means[row], default=None)
        return self._best[metric]


def make_rows(
    entries: Iterable[Entry], select: Sequence[str] = (), cite_paper: bool = False
) -> list[Row]:
    """Group the entries into one row per config.

    Among rows that differ only in the settings named in `select`, keep the one with the lowest
    validation loss.
    """
    groups = grouped(entries, lambda entry: sorted(entry.row_settings().items()))
    rows = [Row(group, cites_paper=cite_paper) for group in groups]
    swept: set[str] = set()
    for group in grouped(rows, lambda row: row.data):
        keys = varying([_without(row.settings, "cost", "costs", SEARCH) for row in group])
        keys = [key for key in keys if key != "method"]
        swept.update(keys)
        if len({row.method for row in group}) > 1:
            swept.add("method")
        for row in group:
            row.varied = {key: row.settings[key] for key in keys if key in row.settings}
            row.varied = _without(row.varied, *row.space)  # each seed has chosen its own
            row.shown = row.varied
    if select:
        searched = {key for row in rows for key in row.space}
        keys = [_selectable(plain_key(key), swept, searched) for key in select]
        rows = _selected(rows, keys)
    _describe_efforts(rows)
    return rows


def _selected(rows: Sequence[Row], keys: Sequence[str]) -> list[Row]:
    """Keep the best of the rows that differ only in these keys, and were tuned alike.

    A search's defaults were asked for, so they stay even if they lose.
    """

    def rest(row: Row) -> tuple[object, ...]:
        others = _without(row.settings, *keys)
        if "method" in keys:  # each method has ranges of its own
            others = _without(others, SEARCH)
        return row.data, row.tuning, sorted(others.items())

    kept = []
    for group in grouped(rows, rest):
        best = _best_on_validation(group)
        kept += [row for row in group if row is best or row.is_default]
    return kept


def _describe_efforts(rows: Sequence[Row]) -> None:
    """Set each row's `effort`, so that labels show it where rivals were not tuned alike."""
    by_data = grouped(rows, lambda row: row.data)
    is_mixed = any(len({row.tuning is None for row in group}) > 1 for group in by_data)
    searches = ({row.tuning for row in group if row.tuning} for group in by_data)
    rivals = {tuning for tunings in searches if len(tunings) > 1 for tuning in tunings}
    for row in rows:  # all data sets get the same words, so that the summary can match their rows
        differences = row.tuning.contrast(rivals) if row.tuning else []
        if differences:
            row.effort = ", ".join(differences)
        elif is_mixed and row.tuning:
            row.effort = "tuned"
        elif is_mixed:
            row.effort = "default" if row.is_default else "no search"
    tuned = (row for row in rows if row.tuning)
    for alike in grouped(tuned, lambda row: (row.data, row.costs, row.label)):
        if len(alike) > 1:  # their searches have other ranges, or other defaults
            for number, row in enumerate(alike, start=1):
                row.effort = ", ".join(filter(None, [row.effort, f"search {number}"]))


def arrange(rows: Sequence[Row], names: Mapping[str, str], order: Sequence[str]) -> list[Row]:
    """Apply the user's display `names`, and put the rows listed in `order` first.

    Both identify a row by its method or by its label. A renamed row shows its settings only if they
    distinguish it from another row of the same method.
    """
    keys = {row: [row.label, row.method] for row in rows}
    known = {key for row_keys in keys.values() for key in row_keys}
    for requested in (*names, *(key for key in order if key not in names.values())):
        if requested not in known:
            raise unknown_name("method", requested, known)
    variants = defaultdict(set)
    for row in rows:
        variants[row.data, row.method, row.effort].add(row.label)
    for row, (label, method) in keys.items():
        row.name = names.get(label) or names.get(method, "")
        is_unique = len(variants[row.data, method, row.effort]) == 1
        if label in names:
            row.effort = ""
        if label in names or (row.name and is_unique):
            row.shown = {}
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
    """Group one data set's finished rows into series that differ only in cost, sorted by cost."""
    ready = sorted((row for row in rows if row.finished), key=lambda row: row.cost)
    lines = grouped(ready, lambda row: (row.label, row.costs.to_dict() | {"review": 0, "file": ""}))
    return [series for series in lines if len(series) > 1]


def size_series(rows: Sequence[Row]) -> list[list[Row]]:
    """Group a block's rows that have an excess risk into series that differ only in sample size."""
    ready = (row for row in rows if SIZE in row.shown and row.metric("excess_risk"))
    ordered = sorted(ready, key=lambda row: row.settings[SIZE])
    lines = grouped(ordered, lambda row: row.label_without(SIZE))
    return [series for series in lines if len(series) > 1]


def _without(settings: Settings, *keys: str) -> Settings:
    """Drop these keys, and the arguments of any class that one of them names."""
    prefixes = tuple(f"{key}." for key in keys)
    return {key: value for key, value in settings.items() if not f"{key}.".startswith(prefixes)}


def _selectable(key: str, swept: set[str], searched: set[str]) -> str:
    if key in ("seed", "cost", "data") or key.startswith("costs"):
        raise InputError(
            f"--select cannot choose the {key}, because that is part of the task. Name a setting "
            "of the method or its training, such as optimizer.lr."
        )
    if key not in swept:
        if key in searched:
            raise InputError(f"the search has chosen {key} already. Leave out --select {key}.")
        if not swept:
            raise InputError(f"--select {key} has nothing to choose from: no setting was swept.")
        raise unknown_name("swept setting", key, swept)
    return key


def _best_on_validation(candidates: list[Row]) -> Row:
    """Return the row with the lowest mean validation loss.

    The mean is over the seeds that all rows have finished, so that no row gains from easier splits.
    """
    finished = [row for row in candidates if row.finished]
    if not finished:
        return candidates[0]
    seeds = set.intersection(
        *({entry.result["seed"] for entry in row.finished} for row in finished)
    )
    return min(finished, key=lambda row: row.mean_loss("val", seeds or None))
