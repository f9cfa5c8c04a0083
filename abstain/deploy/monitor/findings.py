"""What a monitor has found, for a terminal, for a program and as a page."""

import textwrap
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from abstain.runtime.errors import InputError
from abstain.runtime.files import write_atomically
from abstain.runtime.messages import pluralize, printable
from abstain.runtime.text import text_table

_SHOWN, _MARK = 5, '<meta name="generator" content="abstain monitor">'


@dataclass(frozen=True)
class Check:
    """One comparison. `status` is "alarm", "ok", or what keeps a change from being an alarm."""

    kind: str
    name: str
    expected: float | None
    found: float | None
    status: str
    shift: float | None = None  # of a column, the share of its rows that would have to move
    measure: str = "share"  # what `expected` and `found` are

    def cells(self) -> list[str]:
        def shown(value: float | None) -> str:
            if value is None:
                return "-"
            return (
                f"{float(f'{value:.4g}'):g}"
                if self.measure in ("median", "mean")
                else f"{value:.1%}"
            )

        name = self.name if self.shift is None else f"{self.name}, {self.measure}"
        shift = "" if self.shift is None else f"{self.shift:.0%}"
        status = self.status.upper() if self.status == "alarm" else self.status
        return [name, shown(self.expected), shown(self.found), shift, status]


@dataclass
class Findings:
    run: str
    batch: str
    rows: int
    rule: str
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    page: Path | None = None  # where the page has been written

    @property
    def alarms(self) -> list[str]:
        return [each.name for each in self.checks if each.status == "alarm"]

    def headline(self) -> str:
        verdict = pluralize(len(self.alarms), "alarm") if self.alarms else "no alarm"
        return f"{self.batch}, {pluralize(self.rows, 'row')}: {verdict}"

    def to_dict(self) -> dict[str, Any]:
        findings = {key: value for key, value in asdict(self).items() if key != "page"}
        return {"alarm": bool(self.alarms), "alarms": self.alarms, **findings}

    def text(self) -> str:
        """Leave out the columns that have moved least."""
        columns = [each for each in self.checks if each.kind == "column"]
        hidden = [each for each in columns[_SHOWN:] if each.status != "alarm"]
        rows = [
            [printable(x)[:60] for x in each.cells()] for each in self.checks if each not in hidden
        ]
        notes = [f"{len(hidden)} more columns have no alarm."] * bool(hidden) + self.notes
        lines = (line for note in notes for line in textwrap.wrap(printable(note), 100))
        table = text_table(["", "expected", "found", "moved", "status"], rows)
        return "\n".join([printable(self.headline()), "", table, "", *lines])

    def write_page(self, path: Path) -> None:
        from jinja2 import Environment, StrictUndefined

        environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
        template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
        try:
            write_atomically(path, template.render(found=self))
        except OSError as error:
            raise InputError(
                f"cannot write {path}: {error.strerror}. Give another --output."
            ) from None
        self.page = path


def require_free(page: Path) -> None:
    """Refuse a path where anything but an earlier page stands."""
    if page.is_dir() or (page.exists() and _MARK.encode() not in page.read_bytes()[:1000]):
        raise InputError(f"{page} is in the way. Move it, or give another --output.")
