"""The rest of a reason: the inputs that speak for each of two classes, as the user wrote them."""

import re
from collections.abc import Collection, Mapping, Sequence

from abstain.deploy.reasons.attribution import Push
from abstain.runtime.messages import printable
from abstain.tables.schema import Schema

_MOST_NAMED = 3  # for each class
_LEAST_SHARE = 0.15  # of the strongest push, for an input to be named
_LEAST_PUSH = 1e-4  # a smaller change in the log-odds may be rounding
_MOST_CHARACTERS = 60
_MIDNIGHT = re.compile("(?<=-[0-9]{2}) 00:00:00$")
_LONG_FRACTION = re.compile(r"-?[0-9]+\.[0-9]{5,}(?:[eE][+-]?[0-9]+)?")


def describe_pushes(
    pushes: Sequence[Push],
    cells: Mapping[str, str],
    unseen: Collection[str],
    classes: tuple[str, str],
    schema: Schema,
) -> list[str]:
    """Return a sentence for each class that some input speaks for, with the strongest input first.

    Args:
        unseen: the columns whose category the model does not know.
        classes: the class that positive pushes favour, and then the other.
    """
    text_columns = schema.text_columns
    nameable = [push for push in pushes if push.word or push.column not in text_columns]
    nameable.sort(key=lambda push: -abs(push.size))
    if not nameable:
        return []
    least = max(_LEAST_PUSH, _LEAST_SHARE * abs(nameable[0].size))

    def phrase(push: Push) -> str:
        if push.word:
            place = "" if len(cells) == 1 else f" in {printable(push.column)}"
            return f'"{shortened(push.word)}"{place}'
        remark = " (unknown to the model)" if push.column in unseen and cells[push.column] else ""
        return _describe_cell(push.column, cells[push.column]) + remark

    sentences = []
    for name, sign in zip(classes, (1, -1), strict=True):
        strong = [push for push in nameable if sign * push.size >= least][:_MOST_NAMED]
        if strong:
            sentences.append(f"Towards {name}: {'; '.join(map(phrase, strong))}.")
    return sentences


def describe_scores(cells: Mapping[str, str], classes: tuple[int, int], schema: Schema) -> str:
    """Quote the other model's scores. Of those for many classes, quote the two at issue."""
    assert schema.scores
    names = list(cells)
    if schema.scores["kind"] != "answer" and len(names) > 1:
        names = [names[label] for label in classes]
    return f"From the other model: {'; '.join(_describe_cell(x, cells[x]) for x in names)}."


def _describe_cell(column: str, cell: str) -> str:
    """Say what a cell holds. A long fraction is rounded, and a date loses a time of midnight.

    >>> [_describe_cell("rent", cell) for cell in ("1.234,50 EUR", "0.333333333", "")]
    ['rent is 1.234,50 EUR', 'rent is 0.333333', 'rent is empty']
    """
    if _LONG_FRACTION.fullmatch(cell):
        number = float(cell)
        cell = f"{number:.2f}" if 1e4 <= abs(number) < 1e15 else f"{number:.6g}"
    cell = _MIDNIGHT.sub("", cell)
    return f"{printable(column)} is {shortened(cell) or 'empty'}"


def shortened(text: str) -> str:
    is_long = len(text) > _MOST_CHARACTERS
    return printable(text[:_MOST_CHARACTERS] + "..." if is_long else text)
