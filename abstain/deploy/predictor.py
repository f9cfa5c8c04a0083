"""From raw data to a frame of decisions, whatever runs the model. It needs no torch."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from abstain.decisions import GUARDED
from abstain.decisions.budget import Budget, least_sure, parse_share
from abstain.deploy.certificates import promises_of
from abstain.deploy.inputs import InputBatch, InputReader
from abstain.deploy.output import AUDIT, Decided, decision_columns, detail_columns, typed_classes
from abstain.deploy.reasons import FAR, reasons_for
from abstain.runtime.errors import InputError, for_python, reworded, warn
from abstain.tables.delimited import Hints
from abstain.tables.schema import Schema


@dataclass(frozen=True)
class Request:
    """What a caller wants beside the four columns."""

    budget: Budget | None = None
    details: bool = False
    audit: float | None = None
    seed: int | None = None

    @classmethod
    def of(cls, budget: Any, details: bool, audit: Any, seed: int | None) -> Self:
        if seed is not None and (audit is None or seed < 0):
            raise InputError("--seed is for drawing the rows of --audit, and must be 0 or more.")
        limit = None if budget is None else Budget.parse(budget)
        return cls(limit, details, None if audit is None else parse_share(audit, "--audit"), seed)


class Predictor(ABC):
    """A model, which abstains where the score is at most `threshold`, as `rule` says."""

    schema: Schema
    classes: list[str]
    cost: float | None
    threshold: float
    rule: str
    certificate: dict[str, Any] | None
    amounts: Sequence[str]  # the columns that the costs go by
    limits: dict[str, Any] | None  # the guard's, if it has one

    @abstractmethod
    def decide(self, part: InputBatch, details: bool) -> Decided: ...

    @abstractmethod
    def repriced(self, cost: float | None, costs: Any) -> Self:
        """Return a model that decides by these costs, if any are given."""

    def predict(
        self,
        data: Any,
        *,
        cost: float | None = None,
        costs: Any = None,
        budget: int | str | None = None,
        details: bool = False,
        audit: float | str | None = None,
        seed: int | None = None,
        **hints: str,
    ) -> pd.DataFrame:
        """Return a decision for each row of a table or its file, or each image in a folder.

        Labels that are all whole numbers, or True and False, come back as those; others as text.
        Several threads may call it at once.
        """
        with reworded(for_python):
            model, request = self.repriced(cost, costs), Request.of(budget, details, audit, seed)
            parts = model.reader(Hints(**hints, prefix="")).parts(data)
            frames = list(model.decisions(parts, self._names, request))
        frame = pd.concat(frames) if frames[1:] else frames[0]
        return frame if isinstance(data, pd.DataFrame) else frame.reset_index(drop=True)

    def reader(
        self,
        hints: Hints,
        ids: Sequence[str] = (),
        labelled: bool = False,
        optional: Sequence[str] = (),
    ) -> InputReader:
        return InputReader(self.schema, hints, ids, labelled, self.amounts, optional)

    def decisions(
        self, parts: Iterable[InputBatch], names: pd.Series, request: Request
    ) -> Iterator[pd.DataFrame]:
        """Yield a frame for each part. With a budget, all are scored before the first."""
        random = np.random.default_rng(request.seed) if request.audit else None
        decided: Iterable[_Rows] = (self._rows(part, request) for part in parts)
        if request.budget:
            self._allow_budget()
            decided = _within(request.budget, list(decided))
        for number, (index, ids, outputs) in enumerate(decided):
            columns = decision_columns(outputs, names)
            if request.details:
                columns |= detail_columns(outputs, names, self.classes)
                columns |= {"reason": pd.array(outputs["reason"], "string")} if self.limits else {}
                if not number and "probabilities" not in outputs:
                    warn("this model gives no probabilities, so --details adds only runner_up.")
            if random:
                columns[AUDIT] = _drawn(random, len(index), request.audit or 0)
            frame = pd.DataFrame(columns, index, copy=False)
            if ids is not None and (taken := [name for name in ids.columns if name in columns]):
                raise InputError(
                    f"the output has a column {taken[0]} of its own. Give --id {taken[0].upper()}."
                )
            yield frame if ids is None else pd.concat([ids, frame], axis=1)

    @cached_property
    def _names(self) -> pd.Series:
        return typed_classes(self.classes)

    def _rows(self, part: InputBatch, request: Request) -> "_Rows":
        outputs = self.decide(part, details=request.details or bool(request.budget))
        if request.details and self.limits:
            guarded, columns = outputs["score"] == GUARDED, self.schema.columns
            outputs["reason"] = np.full(len(guarded), None)
            outputs["reason"][guarded] = (
                reasons_for(part.inputs[guarded], columns, self.limits) if columns else FAR
            )
        return part.index, part.ids, outputs

    def _allow_budget(self) -> None:
        promises = promises_of(self.certificate) if self.certificate else []
        if any(each["kind"] != "max_rejection" for each in promises):
            raise InputError(
                "--budget would answer rows that the certificate sends to review, and so void its "
                "promise. Leave out one of them, or add --max_rejection to the certificate."
            )


_Rows = tuple[pd.Index, pd.DataFrame | None, Decided]


def _within(budget: Budget, parts: list[_Rows]) -> list[_Rows]:
    """Answer all but the least sure of the rows that were to be reviewed."""
    score, wanted = (np.concatenate([x[key] for *_, x in parts]) for key in ("score", "abstain"))
    kept, start = wanted & least_sure(score, budget.rows(len(wanted))), 0
    if over := int(((score == GUARDED) & ~kept).sum()):
        warn(f"the budget is too small for all unfamiliar rows, so {over:,} of them are answered.")
    for index, _, outputs in parts:
        outputs["abstain"] = kept[start : (start := start + len(index))]
        outputs["prediction"] = np.where(outputs["abstain"], -1, outputs["answer"])
    return parts


def _drawn(random: np.random.Generator, rows: int, share: float) -> np.ndarray:
    """Mark that share of the rows, each with the same chance."""
    return random.permutation(rows) < int(share * rows + random.random())
