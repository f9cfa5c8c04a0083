"""The members that an ensemble has beside its networks."""

from abstain.ensemble import boosting
from abstain.ensemble.discriminant import MOST_WEIGHTS, Discriminant
from abstain.ensemble.forests import Forests
from abstain.ensemble.kernel import KernelRidge
from abstain.ensemble.linear import Linear
from abstain.ensemble.members import Member
from abstain.networks.network import Standardise
from abstain.tables.schema import Schema

_COLUMN_GAIN = 0.1  # at which one penalty suits both standardised columns and unit vectors


def other_members(
    data: Schema,
    trees: int,
    random_forest: bool,
    rounds: int,
    linear: bool,
    kernel: bool,
    discriminant: bool,
) -> list[Member]:
    """Trees see the columns alone, and not what a text says, so mere text gets none."""
    classes, size, members = len(data.classes), data.input_shape[0], list[Member]()
    columns = _columns(data)
    mean, std = data.mean or [0.0] * size, data.std or [1.0] * size
    if not data.only_text:
        kinds = (False, True)[: 1 + random_forest] if trees else ()
        members += [Forests(trees, classes, columns, exact) for exact in kinds]
        if rounds and classes <= boosting.MOST_CLASSES:
            members.append(boosting.BoostedTrees(rounds, classes, columns))
    if linear:  # which has the n-grams themselves in the place of their topics
        topics = data.text["topics"] if data.text else 0
        gain = [_COLUMN_GAIN] * columns + [0.0] * topics + std[columns + topics :]
        members.append(Linear(classes, Standardise(mean, std), gain))
    if kernel:
        members.append(KernelRidge(classes, Standardise(mean, std)))
    if discriminant and suits_discriminant(data):
        members.append(Discriminant(classes, Standardise(mean[:columns], std[:columns]), columns))
    return members


def suits_discriminant(data: Schema) -> bool:
    return not data.only_text and len(data.classes) * _columns(data) ** 2 <= MOST_WEIGHTS


def _columns(data: Schema) -> int:
    """Return how many of the inputs come from columns, and not from what a text says."""
    return int(data.text["features"]) if data.text else data.input_shape[0]
