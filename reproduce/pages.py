"""Tables in the docs that a program writes, between `<!-- made: NAME -->` and `<!-- end -->`."""

import csv
import io
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from abstain.reports.figures.layout import RenderedFigure
from abstain.reports.folder import Files, figure_files, replace_made
from abstain.runtime.messages import info

ROOT = Path(__file__).parents[1]
KEPT, RESULTS = ROOT / "docs" / "results", ROOT / "docs" / "results.md"

Record = dict[str, str]


def with_tables(page: Path, tables: Mapping[str, str]) -> str:
    """The page's text, with these in the place of the tables that have their names."""

    def replaced(match: re.Match[str]) -> str:
        return f"{match[1]}\n{tables[match[2]]}\n\n{match[3]}" if match[2] in tables else match[0]

    pattern = r"(<!-- made: (\w+) -->\n).*?(<!-- end -->)"
    return re.sub(pattern, replaced, page.read_text(encoding="utf-8"), flags=re.DOTALL)


def deliver(
    output: Path, tables: Mapping[str, str], more: Mapping[str, RenderedFigure | str], docs: bool
) -> None:
    """Print the tables, and save them with figures and other files: with `docs`, there too."""
    files: Files = {}
    for name, each in more.items():
        files |= figure_files({name: each}) if isinstance(each, RenderedFigure) else {name: each}
    text = "\n\n".join(tables.values())
    replace_made(output, files | {"tables.md": text + "\n"})
    print(text)
    info(f"These tables, and what goes with them, are in {output}")
    if docs:
        for name in (name for name in files if not name.endswith(".pdf")):
            shutil.copyfile(output / name, KEPT / name)
        RESULTS.write_text(with_tables(RESULTS, tables), encoding="utf-8")
        info(f"They are in {RESULTS} too. Check the words around them.")


def read_records(text: str) -> list[Record]:
    return list(csv.DictReader(io.StringIO(text)))


def kept_records(name: str) -> list[Record]:
    return read_records((KEPT / name).read_text(encoding="utf-8"))


def in_percent(fraction: str) -> str:
    return f"{100 * float(fraction):.2f}" if fraction else ""
