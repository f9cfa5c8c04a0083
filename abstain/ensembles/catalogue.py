"""Which members a blend has besides its networks.

The members were chosen on the out-of-fold rows of eight tables:

- CatBoost lowered the blend's cross-entropy by 1.1% on average, XGBoost by 0.3%, and LightGBM not
  at all. CatBoost trains two to four times as long as they do, and takes 270 MB to install, but its
  symmetric trees run as a few tensor operations.
- The linear and kernel members gained 4% more, most of it on the smallest table.
- On samples of 170 to 800 rows of ten tables, the discriminant lowered L0-1-c by about 1%.

These ideas gained under 0.5% on those samples, and were left out: refitting the forests on all
rows, smaller leaves, more and slower rounds of boosting, blending probabilities, Laplace kernels
with learnt feature scales, and a random forest. The random forest is still added if mistakes differ
in price, because a rare and costly class may depend on the exact thresholds at which it splits.
"""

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
