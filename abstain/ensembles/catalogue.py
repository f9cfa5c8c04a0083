"""Which members a blend has besides its networks."""

from abstain.ensembles import boosting
from abstain.ensembles.discriminant import MOST_WEIGHTS, Discriminant
from abstain.ensembles.forests import Forests
from abstain.ensembles.kernel import KernelRidge
from abstain.ensembles.linear import Linear
from abstain.ensembles.members import Member
from abstain.networks.network import Standardise
from abstain.runs.records import BlendRecord
from abstain.tables.schema import Schema

_COLUMN_GAIN = 0.1  # at which one penalty suits both standardised columns and unit vectors


def other_members(record: BlendRecord, schema: Schema) -> list[Member]:
    """Build the members that the record asks for and that suit the data, not yet fitted."""
    classes = len(schema.classes)
    size = schema.input_shape[0]
    columns = _column_features(schema)
    mean = schema.mean or [0.0] * size
    std = schema.std or [1.0] * size
    members: list[Member] = []
    if not schema.only_text:  # trees see only the columns, and not what a text says
        if record.trees:
            members.append(Forests(record.trees, classes, columns, False))
        if record.trees and record.random_forest:
            members.append(Forests(record.trees, classes, columns, True))
        if record.boosting and classes <= boosting.MOST_CLASSES:
            members.append(boosting.BoostedTrees(record.boosting, classes, columns))
    if record.linear:  # it reads the n-grams themselves, so their topics get no weight
        topics = schema.text["topics"] if schema.text else 0
        gain = [_COLUMN_GAIN] * columns + [0.0] * topics + std[columns + topics :]
        members.append(Linear(classes, Standardise(mean, std), gain))
    if record.kernel:
        members.append(KernelRidge(classes, Standardise(mean, std)))
    if record.discriminant and suits_discriminant(schema):
        members.append(Discriminant(classes, Standardise(mean[:columns], std[:columns]), columns))
    return members


def suits_discriminant(schema: Schema) -> bool:
    weights = len(schema.classes) * _column_features(schema) ** 2
    return not schema.only_text and weights <= MOST_WEIGHTS


def _column_features(schema: Schema) -> int:
    """Return how many of the inputs come from columns, and not from what a text says."""
    return int(schema.text["features"]) if schema.text else schema.input_shape[0]
