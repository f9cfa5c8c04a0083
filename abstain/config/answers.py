"""The config of a run from answers, which judges language models' replies by their signals."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import yaml

from abstain.config import Config
from abstain.config.costs import UNSET, parse_name, parse_price, require_known_keys
from abstain.config.table_keys import TableKeys
from abstain.config.yaml_text import parse_yaml, require_within
from abstain.runtime.errors import InputError

_MODEL_KEYS = ("answer", "correct", "signals", "probabilities", "price")
ONLY_MODEL = "the model"
_MOST_MODELS = 30


@dataclass(frozen=True)
class ModelColumns:
    """Where a table has one model's replies.

    Args:
        correct: the column that says whether its answer is right, unless a target does.
        probabilities: the prefix of its columns of class probabilities, or each class's column.
            One class may have None, and then gets what the others leave.
        price: that of one call, or `{"column": name}`.
    """

    name: str
    answer: str | None = None
    correct: str | None = None
    signals: list[str] = field(default_factory=list)
    probabilities: str | dict[str, str | None] | None = None
    price: float | dict[str, str] = 0.0

    @property
    def price_column(self) -> str | None:
        return self.price["column"] if isinstance(self.price, dict) else None

    @property
    def failure_column(self) -> str:
        """The optional column in which any text marks a call that has failed."""
        return f"{self.name}_failure"

    @property
    def classes(self) -> dict[str, str | None]:
        """Each class's column of probabilities, once any prefix has been looked up."""
        return self.probabilities if isinstance(self.probabilities, dict) else {}

    @property
    def number_columns(self) -> list[str]:
        return list(dict.fromkeys([*self.signals, *filter(None, self.classes.values())]))

    @property
    def reply_columns(self) -> list[str]:
        """The columns that a call to the model fills in."""
        return list(filter(None, [self.answer, *self.number_columns, self.price_column]))


@dataclass(frozen=True)
class AnswersData(TableKeys):
    """A log of language models' graded answers.

    For one model, give `signals` and either `correct` or `target`. A row with an empty answer goes
    to review. Without `answer`, so does a row in which no signal is a number.

    For a chain, give `models`. Each model there has a `price` for one call, which is a number or
    `{column: NAME}`, and its own `answer`, `signals` and `correct`. In the place of `answer`, a
    model may have `probabilities`, and then answers its likeliest class. That is the prefix of its
    columns of class probabilities, such as `p_`, or a column for each class. One class may have
    null, for the remaining probability, as in `{yes: p_yes, no: null}`. A reply that is missing
    from a labelled row counts as a call that has failed.

    Args:
        path: a table, OpenAI's batch results, or a sample log of lm-evaluation-harness.
        correct: the column that says whether the answer is right: yes or no, true or false, or 1
            or 0. Rows where it is empty are left out.
        target: the column of right answers, in the place of `correct`. An answer must match it,
            apart from case, spacing, a final full stop, hyphens within words, and the spelling of
            a number.
        answer: the column of answers, which `predict` returns as `prediction`.
        signals: the columns of numbers that may tell a right answer from a wrong one, in a list or
            with commas between them. Batch results and sample logs have some by default.
        models: a YAML file that lists the candidates for a chain, or its content.
        labels: a table with the labels of batch results or a sample log, by `custom_id` or
            `doc_id`.
        test_size: the share of the rows to hold out for testing and certifying. With 0, the figures
            are from five folds, but a chain's models are still chosen on all rows.
        group_column: rows with the same value in this column stay on one side of the split. Give
            it if several rows share a question or a user.
        time_column: a column of dates or numbers. The latest rows become the test split.
        encoding: the file's text encoding, such as cp1250.
        sheet: the sheet of an xlsx file.
        decimal: the decimal mark, `.` or `,`.
        date_order: `dmy`, `mdy` or `ymd`.
    """

    path: str
    correct: str | None = None
    target: str | None = None
    answer: str | None = None
    signals: str | list[str] | None = None
    models: str | dict[str, Any] | None = None
    labels: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.models and (self.correct or self.answer or self.signals):
            raise InputError(
                "--data.correct, --data.answer and --data.signals are for a single model. With "
                "--data.models, name each model's columns in that file."
            )
        if not self.models and bool(self.correct) == bool(self.target):
            raise InputError(
                "say which answers are right: either --data.correct COLUMN, which holds yes or no, "
                "or --data.target COLUMN, which holds the right answer."
            )

    def candidates(self) -> list[ModelColumns]:
        """Return the models of `models`, or the single one that the other keys describe."""
        if not self.models:
            signals = _names(self.signals, "--data.signals")
            return [ModelColumns(ONLY_MODEL, self.answer, self.correct, signals)]
        origin = self.models if isinstance(self.models, str) else "data.models"
        entries = _read(Path(self.models)) if isinstance(self.models, str) else self.models
        if len(entries) > _MOST_MODELS:
            raise InputError(f"{origin} lists {len(entries)} models. Keep at most {_MOST_MODELS}.")
        return [
            _model(str(name), entry, f"the model {name!r} of {origin}", bool(self.target))
            for name, entry in entries.items()
        ]


def with_models_read(data: Config) -> Config:
    """Put the content of the models' file in the place of its path, so that the run keeps it."""
    if not data["models"]:
        return data
    models = {model.name: asdict(model) for model in AnswersData(**data).candidates()}
    entries = {name: {key: model[key] for key in _MODEL_KEYS} for name, model in models.items()}
    return data | {"models": entries}


def _read(path: Path) -> dict[str, Any]:
    """Read a models file. Every value is read as text, so that yes and no stay as written."""
    path = path.expanduser()
    try:
        require_within(str(path), letters=path.stat().st_size)
        content = parse_yaml(path.read_bytes(), str(path), yaml.BaseLoader)
    except OSError as error:
        raise InputError(f"cannot read the models {path}: {error.strerror}.") from None
    if not (isinstance(content, dict) and content):
        raise InputError(
            f"{path} must have a line for each model, such as "
            "`mini: {answer: mini_answer, signals: [mini_stated], price: 0.0004}`."
        )
    return content


def _model(name: str, entry: Any, place: str, has_target: bool) -> ModelColumns:
    if not isinstance(entry, Mapping):
        raise InputError(f"{place} must look like {{answer: A, signals: [B, C], price: 0.01}}.")
    if "," in name:
        raise InputError(f"{place} has a comma in its name. Rename it.")
    require_known_keys(entry, _MODEL_KEYS, place)
    answer, correct = (_column(entry.get(x), f"in {place}, {x}") for x in ("answer", "correct"))
    signals = _names(entry.get("signals"), f"in {place}, signals")
    probabilities = _probabilities(entry.get("probabilities"), f"in {place}, probabilities")
    if has_target and correct:
        raise InputError(
            f"{place} has `correct`, but --data.target also says which answers are right. "
            "Leave one out."
        )
    if not (has_target or correct):
        raise InputError(
            f"nothing says whether the answers of {place} are right. Name a column of yes and no "
            "as its `correct`, or give the column of right answers as --data.target."
        )
    if answer and probabilities:
        raise InputError(
            f"{place} has `probabilities`, so it answers its likeliest class. Leave out `answer`."
        )
    if not (answer or probabilities or (correct and signals)):
        lacking = "`answer`" if has_target else "`answer` or `signals`"
        raise InputError(f"{place} has no {lacking}. Name its columns.")
    price = _price(entry.get("price"), f"in {place}, price")
    return ModelColumns(name, answer, correct, signals, probabilities, price)


def _column(value: Any, place: str) -> str | None:
    return None if value in UNSET else parse_name(value, place)


def _names(value: Any, place: str) -> list[str]:
    if value in UNSET:
        return []
    names = value if isinstance(value, list) else parse_name(value, place).split(",")
    return list(dict.fromkeys(parse_name(name, f"{place}, a name") for name in names))


def _probabilities(value: Any, place: str) -> str | dict[str, str | None] | None:
    if not isinstance(value, Mapping):
        return _column(value, place)
    columns = {str(name): _column(column, place) for name, column in value.items()}
    if len(columns) < 2 or list(columns.values()).count(None) > 1:
        raise InputError(
            f"{place} must give a column for each of two or more classes. One class may have "
            "null, which gives it the remaining probability, as in {yes: p_yes, no: null}."
        )
    return columns


def _price(value: Any, place: str) -> float | dict[str, str]:
    if not isinstance(value, Mapping):
        return parse_price(value, place)
    require_known_keys(value, ("column",), place.removeprefix("in "))
    return {"column": parse_name(value.get("column"), f"{place}'s column")}
