"""The monitor's findings, as terminal text, as a dict and as an HTML page."""

import textwrap
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from abstain.deploy.text_tables import TextTable
from abstain.runtime.errors import InputError
from abstain.runtime.files import write_atomically
from abstain.runtime.messages import pluralize, printable
from abstain.runtime.text import text_table

TOO_FEW = "too few labels to tell"
_COLUMNS_SHOWN = 5
_GENERATOR_TAG = '<meta name="generator" content="abstain monitor">'


@dataclass(frozen=True)
class Check:
    """One comparison of an observed value, `found`, with its `expected` value.

    `status` is "alarm", "ok", `TOO_FEW`, or the reason why a change does not count as an alarm.
    """

    kind: str
    name: str
    expected: float | None
    found: float | None
    status: str
    shift: float | None = None  # for a column, the share of its rows that would have to change
    measure: str = "share"  # the statistic that `expected` and `found` hold

    def cells(self) -> list[str]:
        def shown(value: float | None) -> str:
            if value is None:
                return "-"
            if self.measure in ("median", "mean"):
                return f"{float(f'{value:.4g}'):g}"
            return f"{value:.1%}"

        name = self.name if self.shift is None else f"{self.name}, {self.measure}"
        shift = "" if self.shift is None else f"{self.shift:.0%}"
        status = self.status.upper() if self.status == "alarm" else self.status
        return [name, shown(self.expected), shown(self.found), shift, status]


@dataclass
class Findings:
    """The results of the monitor's checks on one batch.

    Args:
        by, segments, tables: a column, the figures of each of its segments, and those as text.
    """

    run: str
    batch: str
    rows: int
    rule: str
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    by: str | None = None
    segments: list[dict[str, Any]] = field(default_factory=list)
    tables: list[TextTable] = field(default_factory=list)
    page: Path | None = None  # where the page has been written

    @property
    def alarms(self) -> list[str]:
        return [check.name for check in self.checks if check.status == "alarm"]

    @property
    def status(self) -> str:
        """The verdict on the whole batch: "alarm", `TOO_FEW` or "ok"."""
        statuses = {check.status for check in self.checks}
        return next((status for status in ("alarm", TOO_FEW) if status in statuses), "ok")

    def headline(self) -> str:
        verdicts = {"ok": "no alarm", TOO_FEW: f"no alarm, but {TOO_FEW}"}
        verdict = verdicts.get(self.status) or pluralize(len(self.alarms), "alarm")
        return f"{self.batch}, {pluralize(self.rows, 'row')}: {verdict}"

    def to_dict(self) -> dict[str, Any]:
        findings = {key: x for key, x in asdict(self).items() if key not in ("page", "tables")}
        return {
            "alarm": bool(self.alarms),
            "status": self.status,
            "alarms": self.alarms,
            **findings,
        }

    def text(self) -> str:
        """Return the findings as terminal text, without the columns that have drifted least."""
        columns = [check for check in self.checks if check.kind == "column"]
        hidden = [check for check in columns[_COLUMNS_SHOWN:] if check.status != "alarm"]
        rows = [
            [printable(cell)[:60] for cell in check.cells()]
            for check in self.checks
            if check not in hidden
        ]
        notes = self.notes
        if hidden:
            notes = [f"{len(hidden)} more columns have no alarm.", *notes]
        lines = (line for note in notes for line in textwrap.wrap(printable(note), 100))
        table = text_table(["", "expected", "found", "moved", "status"], rows)
        tables = "\n\n".join([table, *(each.text() for each in self.tables)])
        return "\n".join([printable(self.headline()), "", tables, "", *lines])

    def write_page(self, path: Path) -> None:
        try:
            write_atomically(path, _template().render(found=self))
        except OSError as error:
            raise InputError(
                f"cannot write {path}: {error.strerror}. Give another --output."
            ) from None
        self.page = path


@cache
def _template() -> Any:
    from jinja2 import Environment, StrictUndefined

    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))


def require_free(page: Path) -> None:
    """Raise an InputError if the path holds anything other than an earlier monitor page."""
    if page.is_dir() or (page.exists() and _GENERATOR_TAG.encode() not in page.read_bytes()[:1000]):
        raise InputError(f"{page} is in the way. Move it, or give another --output.")
