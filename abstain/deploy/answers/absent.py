"""Telling the user when a table has none of the columns of a model that its cases need.

That is normal in a batch that goes through in rounds, but it is also how renamed columns look.
"""

from collections.abc import Sequence
from difflib import get_close_matches

from abstain.config.answers import ModelColumns
from abstain.tables.names import format_names, normalize_name, positions
from abstain.tables.replies import ReplyCells


def describe_absence(
    cells: ReplyCells, model: ModelColumns, chain: Sequence[ModelColumns]
) -> str | None:
    """Return a warning if the table has no column of this model, which a case needs.

    A table that has other models of the chain is in a later round. It gets the warning only if it
    has a similar name for each of this model's columns.
    """
    if _is_present(cells, model):
        return None
    similar = _similar_names(model.reply_columns, _unused_columns(cells, chain))
    is_later_round = any(_is_present(cells, other) for other in chain)
    if is_later_round and len(similar) < len(model.reply_columns):
        return None
    absence = (
        f"{cells.parser.source} has none of the columns of the model {model.name!r} "
        f"({format_names(model.reply_columns)}), so no reply of that model was read."
    )
    if similar:
        renamings = ", ".join(f"{name[:60]!r} to {wanted!r}" for wanted, name in similar.items())
        return f"{absence} If the replies are under other names, rename them: perhaps {renamings}."
    return (
        f"{absence} That is normal in a first round: ask the model that the column `next` names. "
        "If the replies are under other names, rename those columns."
    )


def _is_present(cells: ReplyCells, model: ModelColumns) -> bool:
    return any(map(cells.has, [*model.reply_columns, model.failure_column]))


def _unused_columns(cells: ReplyCells, chain: Sequence[ModelColumns]) -> list[str]:
    columns = cells.cells.columns.tolist()
    known = [x for model in chain for x in (*model.reply_columns, model.failure_column)]
    known += [model.correct for model in chain if model.correct]
    used = set(positions(known, columns))
    return [name for place, name in enumerate(columns) if place not in used]


def _similar_names(wanted_names: Sequence[str], columns: Sequence[str]) -> dict[str, str]:
    """Return the nearest of the columns for each wanted name that has one. None is used twice."""
    remaining = {normalize_name(name): name for name in columns}
    similar = {}
    for wanted in wanted_names:
        nearest = get_close_matches(normalize_name(wanted), remaining, n=1)
        if nearest:
            similar[wanted] = remaining.pop(nearest[0])
    return similar
