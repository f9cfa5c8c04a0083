"""Tables in the docs that a program writes, between `<!-- made: NAME -->` and `<!-- end -->`."""

import re
from collections.abc import Mapping
from pathlib import Path

ROOT = Path(__file__).parents[1]


def with_tables(page: Path, tables: Mapping[str, str]) -> str:
    """The page's text, with these in the place of the tables that have their names."""

    def replaced(match: re.Match[str]) -> str:
        return f"{match[1]}\n{tables[match[2]]}\n\n{match[3]}" if match[2] in tables else match[0]

    pattern = r"(<!-- made: (\w+) -->\n).*?(<!-- end -->)"
    return re.sub(pattern, replaced, page.read_text(encoding="utf-8"), flags=re.DOTALL)
