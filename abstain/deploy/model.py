"""A model: a schema that reads raw data, a scorer, and a policy. `abstain.load` returns one."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from abstain.decisions.budget import Budget, least_sure, parse_share
from abstain.decisions.certificate import OUTDATED, Certificate, describe_rule
from abstain.decisions.costs import Costs, costs_from
from abstain.decisions.policy import Policy
from abstain.decisions.predictions import UNFAMILIAR_SCORE, Decisions, Predictions
from abstain.deploy.inputs import InputBatch, InputReader
from abstain.deploy.origin import Origin
from abstain.deploy.output import decision_columns, detail_columns, given_answers, typed_classes
from abstain.deploy.queue.outgoing import OutgoingQueue
from abstain.deploy.reasons.attribution import Attribution
from abstain.deploy.reasons.batch import reasons_of
from abstain.deploy.reasons.unfamiliar import FAR, UNSCORED, reasons_for
from abstain.deploy.reasons.verdicts import Verdicts
from abstain.deploy.scorers import Scorer
from abstain.runtime.errors import InputError, caller_wording, warn
from abstain.tables.delimited import Hints
from abstain.tables.marks import AUDIT, RULE, rule_name
from abstain.tables.schema import Schema


@dataclass(frozen=True)
class Request:
    """What a caller wants from `predict` besides the decisions."""

    budget: Budget | None = None
    details: bool = False
    audit: float | None = None
    seed: int | None = None
    reasons: bool = False
    queue: Path | None = None

    @classmethod
    def parse(
        cls,
        budget: Any,
        details: bool,
        audit: Any,
        seed: int | None,
        reasons: bool = False,
        queue: str | Path | None = None,
    ) -> Self:
        if seed is not None and (audit is None or seed < 0):
            raise InputError("--seed is for drawing the rows of --audit, and must be 0 or more.")
        limit = None if budget is None else Budget.parse(budget)
        share = None if audit is None else parse_share(audit, "--audit")
        return cls(limit, details, share, seed, reasons, None if queue is None else Path(queue))


@dataclass(frozen=True)
class DecidedBatch:
    """The decisions on one batch, with what identifies its rows.

    Args:
        inputs: kept only if reasons are wanted.
        over_budget: the rows that are answered only because the budget is spent.
    """

    index: pd.Index
    ids: pd.DataFrame | None
    decisions: Decisions
    answer_cells: pd.DataFrame | None  # another model's answers, if it gives any
    inputs: InputBatch | None
    over_budget: np.ndarray


class Model(ABC):
    """A trained model with its decision rule, from a run folder or from an ONNX file.

    Args:
        certificate: the one whose thresholds `policy` has, if it has any but its own.
    """

    has_other_costs = False  # than the run's own
    origin: Origin | None = None
    queue_class = OutgoingQueue

    def __init__(
        self, schema: Schema, scorer: Scorer, policy: Policy, certificate: Certificate | None
    ) -> None:
        self.schema = schema
        self.scorer = scorer
        self.policy = policy
        self.certificate = certificate
        if certificate and certificate.outdated:
            warn(OUTDATED)

    @property
    def classes(self) -> list[str]:
        """The names of the classes, as text."""
        return self.schema.classes

    @property
    def costs(self) -> Costs:
        """The `Costs` by which the model decides."""
        return self.policy.costs

    @property
    def cost(self) -> float | None:
        """The price of a review where a mistake costs 1.

        It is None if mistakes differ in price, or if a review costs more than a mistake.
        """
        return None if self.costs.needs_probabilities else self.costs.ratio or 0.0

    @property
    def threshold(self) -> float:
        """The score above which the model answers, unless a class has a threshold of its own."""
        shared = self.policy.thresholds.shared
        if shared == -np.inf and self.guard_limits:
            return UNFAMILIAR_SCORE / 2
        return shared

    @property
    def rule(self) -> str:
        """The decision rule in words."""
        return describe_rule(self.costs, self.certificate, has_guard=bool(self.guard_limits))

    @cached_property
    def guard_limits(self) -> dict[str, Any] | None:
        """The limits by which the guard's reasons are worded, or None without a guard."""
        return None if self.policy.guard is None else self.policy.guard.limits()

    @abstractmethod
    def with_costs(self, costs: Costs | None) -> Self:
        """Return a model that decides by these costs, or this model if none are given."""

    @abstractmethod
    def class_scores(self, inputs: np.ndarray) -> np.ndarray:
        """Return [N, classes]: log-probabilities, or whatever else ranks the classes of a row."""

    @abstractmethod
    def reference(self) -> dict[str, Any] | None:
        """Return the histogram of each column in its training rows, if it has kept them."""

    def attribution(self) -> Attribution | None:
        """Return what weighs its columns, or None if it has none, or reads another's scores."""
        if not self.schema.columns or self.schema.scores:
            return None
        return Attribution(self.class_scores, self.schema.columns, self.reference())

    def score(self, batch: InputBatch) -> Predictions:
        """Return the scorer's predictions for a batch, before the policy has adjusted them."""
        return replace(self.scorer.score(batch.inputs), amounts=batch.amounts)

    def decide(self, batch: InputBatch, details: bool = False) -> Decisions:
        return self.policy.decide(self.score(batch), details)

    def predict(
        self,
        data: Any,
        *,
        cost: float | None = None,
        costs: Any = None,
        budget: int | str | None = None,
        details: bool = False,
        reasons: bool = False,
        audit: float | str | None = None,
        seed: int | None = None,
        queue: str | Path | None = None,
        **hints: str,
    ) -> pd.DataFrame:
        """Decide on each row of a table, or on each image in a folder.

        Several threads may call this method at once.

        Args:
            data: a pandas, polars or pyarrow table, or the path of a table or of a folder of
                images. For a run that was trained on a Dataset, pass an array of its inputs.
            cost: decide by this price of a review, where a wrong answer costs 1.
            costs: a `Costs` object or the path of a costs file, to use instead of `cost`.
            budget: the most rows that may go to review, as a number or as a share such as "5%".
            details: add the runner-up class, and any probabilities and expected costs.
            reasons: add a column `reason`, which explains each decision.
            audit: the share of the rows to mark at random for labelling, such as "2%".
            seed: makes the choice of the audited rows repeatable.
            queue: a new .csv or .xlsx file to write, with the rows that go to review or are
                audited.
            hints: how to read a table's file, where abstain cannot tell: `encoding`, `sheet`,
                `decimal` and `date_order`.

        Returns:
            A table with the columns of `abstain predict`: `prediction`, `abstain`, `score` and
            `best_guess`. It keeps the index of a pandas table. If the classes are all whole
            numbers, or True and False, they keep that type. Other classes are text, which is not
            escaped for spreadsheets.
        """
        with caller_wording():
            model = self.with_costs(costs_from(cost, costs))
            request = Request.parse(budget, details, audit, seed, reasons, queue)
            frames = list(model.predict_in_batches(data, request, Hints(**hints)))
        frame = pd.concat(frames) if len(frames) > 1 else frames[0]
        return frame if isinstance(data, pd.DataFrame) else frame.reset_index(drop=True)

    def importance(self, data: Any, **hints: str) -> pd.Series:
        """Return how much each column matters in the rows of a table or its file.

        The shares add up to 1, and the largest comes first. No labels are needed.
        """
        with caller_wording():
            attribution = self.attribution()
            if attribution is None:
                raise InputError(
                    "this model has no columns of its own to rank: its inputs are images, arrays "
                    "or another model's scores."
                )
            batches = InputReader(self.schema, Hints(**hints)).batches(data)
            inputs = np.concatenate([batch.inputs for batch in batches])
            if not len(inputs):
                raise InputError("the table has no rows to rank the columns on.")
        return pd.Series(attribution.importance(inputs), name="importance")

    def predict_in_batches(
        self, data: Any, request: Request, hints: Hints, ids: Sequence[str] = ()
    ) -> Iterator[pd.DataFrame]:
        """Yield the decisions a batch at a time. With a budget, all rows are scored first.

        Args:
            ids: columns of the data to copy to the output.
        """
        quoted = self._answer_columns
        if request.reasons:
            quoted = [column["name"] for column in self.schema.columns or []]
        reader = self.reader(hints, ids, optional=quoted)
        queue = None
        if request.queue:
            queue = self.queue_class(request.queue, self, reader, self._rule_name(request))
        batches = reader.batches(data)
        decided: Iterable[DecidedBatch] = (self._decide_batch(x, request) for x in batches)
        if request.budget:
            self._require_budget_keeps_promises()
            decided = _within_budget(request.budget, list(decided))
        random = np.random.default_rng(request.seed) if request.audit else None
        for number, batch in enumerate(decided):
            if request.details and number == 0 and "probabilities" not in batch.decisions.details:
                warn("this model gives no probabilities, so --details adds only runner_up.")
            audited = None
            if random and request.audit:
                audited = self._draw_audit(random, len(batch.index), request.audit)
            columns = self._columns(batch, request, audited)
            if audited is not None:
                columns[AUDIT] = audited
            if request.audit or request.details:
                columns[RULE] = self._rule_name(request)
            if queue:
                queue.add(batch.decisions, columns.get(AUDIT))
            frame = pd.DataFrame(columns, batch.index, copy=False)
            yield frame if batch.ids is None else _with_ids(batch.ids, frame)
        if queue:
            queue.write(data, random)

    def reader(self, hints: Hints, ids: Sequence[str] = (), **options: Any) -> InputReader:
        """Return the reader of its raw inputs. `options` are further fields of `InputReader`."""
        return InputReader(self.schema, hints, ids, self.costs.columns, **options)

    @cached_property
    def _typed_classes(self) -> pd.Series:
        return typed_classes(self.classes)

    @cached_property
    def _answer_columns(self) -> list[str]:
        """The name of the column with another model's answers, if there is one."""
        columns = self.schema.columns if self.schema.scores else None
        return [column["name"] for column in columns or [] if column["kind"] == "category"]

    def _rule_name(self, request: Request) -> str:
        name = rule_name(self.certificate.number if self.certificate else None)
        if self.has_other_costs:
            name += " under other costs"
        return f"{name} within a budget" if request.budget else name

    def _decide_batch(self, batch: InputBatch, request: Request) -> DecidedBatch:
        needs_details = request.details or request.reasons or bool(request.budget or request.queue)
        decisions = self.decide(batch, needs_details)
        if request.details and self.guard_limits:
            reasons = self._unfamiliarity(batch, decisions.unfamiliar)
            decisions = replace(decisions, details=decisions.details | {"reason": reasons})
        return DecidedBatch(
            batch.index,
            batch.ids,
            decisions,
            answer_cells=batch.extras if self._answer_columns else None,
            inputs=batch if request.reasons else None,
            over_budget=np.zeros(len(batch.index), bool),
        )

    def _draw_audit(self, random: np.random.Generator, rows: int, share: float) -> np.ndarray:
        """Mark this share of the rows, each with the same chance."""
        return random.permutation(rows) < int(share * rows + random.random())

    def _columns(
        self, batch: DecidedBatch, request: Request, audited: np.ndarray | None
    ) -> dict[str, Any]:
        """Return the output's columns, up to those that record the audit and the rule."""
        columns = decision_columns(batch.decisions, self._typed_classes)
        if batch.answer_cells is not None:
            columns["best_guess"] = given_answers(batch.answer_cells.iloc[:, 0], self.classes)
        if request.details:
            columns |= detail_columns(batch.decisions, self._typed_classes, self.classes)
        if request.reasons:
            columns["reason"] = pd.array(self._reasons(batch), "string")
        return columns

    def _unfamiliarity(self, batch: InputBatch, unfamiliar: np.ndarray) -> np.ndarray:
        """Return why each row of this mask is unfamiliar, and None for the other rows."""
        reasons = np.full(len(unfamiliar), None)
        reasons[unfamiliar] = UNSCORED if self.schema.scores else FAR
        if self.schema.columns and self.guard_limits:
            features = batch.inputs[unfamiliar]
            reasons[unfamiliar] = reasons_for(features, self.schema.columns, self.guard_limits)
        return reasons

    def _reasons(self, batch: DecidedBatch) -> list[str]:
        assert batch.inputs is not None
        verdicts = Verdicts(
            batch.decisions,
            batch.inputs.amounts,
            batch.over_budget,
            self._unfamiliarity(batch.inputs, batch.decisions.unfamiliar),
            self.policy,
            self.classes,
            is_certified=self.certificate is not None,
        )
        return reasons_of(batch.inputs, verdicts, self.attribution(), self.schema)

    def _require_budget_keeps_promises(self) -> None:
        limits = self.certificate.limits if self.certificate else []
        if any(limit.kind != "max_rejection" for limit in limits):
            raise InputError(
                "--budget would answer rows that the certificate sends to review, and so void its "
                "promise. Leave out --budget, or use the run's own rule. To limit the reviews and "
                "keep a promise, certify with --max_rejection too, and predict without --budget."
            )


def _within_budget(budget: Budget, batches: list[DecidedBatch]) -> Iterator[DecidedBatch]:
    """Of the rows that would go to review, send only the least sure, and answer the others."""
    score = np.concatenate([batch.decisions.score for batch in batches])
    abstain = np.concatenate([batch.decisions.abstain for batch in batches])
    unfamiliar = np.concatenate([batch.decisions.unfamiliar for batch in batches])
    reviewed = abstain & least_sure(score, budget.rows(len(score)))
    left_over = int((unfamiliar & ~reviewed).sum())
    if left_over:
        warn(
            f"the budget is too small for all unfamiliar rows, so {left_over:,} of them are "
            "answered."
        )
    ends = np.cumsum([len(batch.index) for batch in batches])
    for batch, mask in zip(batches, np.split(reviewed, ends[:-1]), strict=True):
        over_budget = batch.decisions.abstain & ~mask
        yield replace(batch, decisions=batch.decisions.reviewing(mask), over_budget=over_budget)


def _with_ids(ids: pd.DataFrame, decisions: pd.DataFrame) -> pd.DataFrame:
    for name in ids.columns:
        if name in decisions:
            raise InputError(
                f"the output has a column {name} of its own. Give --id {name.upper()}."
            )
    return pd.concat([ids, decisions], axis=1)
