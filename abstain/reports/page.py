"""The whole report as one HTML page, which needs no other file and runs no script."""

from base64 import b64encode
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from abstain.messages import counted
from abstain.reports.account import Account
from abstain.reports.entries import Entry
from abstain.reports.figures.sheet import Picture
from abstain.reports.tables.table import LOSS, Table


def tally(entries: Sequence[Entry]) -> str:
    counts = Counter(entry.status for entry in entries)
    parts = (f"{counts[status]:,} {status}" for status in ("finished", "failed", "pending"))
    return f"{counted(len(entries), 'trial')}: {', '.join(parts)}."


def to_html(
    name: str,
    entries: Sequence[Entry],
    table: Table,
    pictures: Iterable[Picture],
    account: Account | None,
) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    template = environment.from_string(Path(__file__).with_suffix(".html").read_text("utf-8"))
    return template.render(
        name=name,
        tally=tally(entries),
        table=table,
        loss=LOSS,
        account=account,
        failures=[entry for entry in entries if entry.status == "failed"],
        figures=[(each.title, b64encode(each.png).decode()) for each in pictures],
    )
