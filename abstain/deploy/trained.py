"""A trained model with its decision rule."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from abstain.config.live import shown_name
from abstain.data.costs import prices_for
from abstain.data.tabular.delimited import Hints
from abstain.decisions.budget import Budget, least_sure
from abstain.decisions.costs import Costs, Prices, costs_from
from abstain.decisions.rule import abstains, best_guess
from abstain.deploy.inputs import InputBatch, InputReader
from abstain.deploy.output import Scored, decision_columns, detail_columns, typed_classes
from abstain.deploy.rules import VOIDED, latest_certificate, promises_of, rule_of
from abstain.losses.batch import count_rows
from abstain.losses.deferral import Deferring
from abstain.losses.surrogate import Surrogate
from abstain.metrics.summary import Outputs
from abstain.models.calibration import Calibration
from abstain.runs.model import Model
from abstain.runs.reader import Run
from abstain.runtime.errors import InputError, replace_flags, reworded, warn


class TrainedModel:
    """A trained model, which abstains where the score is at most `threshold`, as `rule` says.

    `validation` gives the run's saved outputs, on which it is calibrated for other costs.
    """

    def __init__(
        self,
        model: Model,
        certificate: dict[str, Any] | None = None,
        validation: Callable[[], Outputs] | None = None,
    ) -> None:
        self.model, self.schema, self.certificate = (
            model.eval(),
            model.description.data,
            certificate,
        )
        self.classes, self._validation = self.schema.classes, validation
        self._calibration: Calibration | None = None
        self._higher_fee = 0.0
        self._set_prices(model.prices, decide=model.prices.costs.decides)

    @property
    def method(self) -> Surrogate:
        return self.model.surrogate

    @property
    def network(self) -> nn.Module:
        return self.model.network

    @property
    def backbone(self) -> nn.Module:
        return self.model.network.get_submodule("predictor.backbone")

    def predict(
        self,
        data: Any,
        *,
        cost: float | None = None,
        costs: Any = None,
        budget: int | str | None = None,
        details: bool = False,
        **hints: str,
    ) -> pd.DataFrame:
        """Return a decision for each row of a table or its file, or each image in a folder.

        Labels that are all whole numbers, or True and False, come back as those; others as text.
        """
        with reworded(for_python):
            model = self.with_costs(costs_from(cost, costs))
            limit = None if budget is None else Budget.parse(budget)
            parts = model.reader(Hints(**hints, prefix="")).parts(data)
            frame = pd.concat(model.decisions(parts, typed_classes(self.classes), limit, details))
        return frame if isinstance(data, pd.DataFrame) else frame.reset_index(drop=True)

    def with_costs(self, costs: Costs | None) -> "TrainedModel":
        """Return a model that decides by other costs, with no training."""
        if costs is None:
            return self
        if self.certificate:
            raise InputError(VOIDED)
        if (prices := prices_for(costs, self.classes)).costs == self.costs:
            return self
        if self.model.description.expert:
            return self._with_fee(prices)
        if self.log_probabilities(torch.zeros(1, len(self.classes))) is None:
            name = shown_name(self.model.description.method["class_path"])
            raise InputError(
                f"{name} gives no probabilities, so it cannot decide by other costs. Train again "
                "with those, or with --method chow."
            )
        other = copy(self)
        other._set_prices(prices, decide=True)
        if costs.decides and not (self.model.calibration or self._calibration):
            other._calibration = self._calibrated()
        return other

    def reader(self, hints: Hints, ids: Sequence[str] = (), labelled: bool = False) -> InputReader:
        return InputReader(self.schema, hints, ids, labelled, self.costs.columns)

    def decisions(
        self,
        parts: Iterable[InputBatch],
        names: pd.Series,
        budget: Budget | None = None,
        details: bool = False,
    ) -> Iterator[pd.DataFrame]:
        """Yield a frame for each part. With a `budget`, all are scored before the first."""
        self._check(budget, details)
        decided: Iterable[tuple[pd.DataFrame, Tensor | None, Scored, Tensor]] = (
            (part.ids, part.amounts, scored := self.outputs(part), self.abstains(scored))
            for part in parts
        )
        if budget:
            ids, amounts, every, refused = zip(*decided, strict=True)
            acceptance, wanted = torch.cat([each.acceptance for each in every]), torch.cat(refused)
            kept = wanted & least_sure(acceptance, budget.rows(len(wanted)))
            decided = zip(ids, amounts, every, kept.split(list(map(len, ids))), strict=True)
        for frame, amount, scored, abstain in decided:
            columns = decision_columns(scored, abstain, names)
            if details:
                log_p = scored.scores if self._decides else self.log_probabilities(scored.scores)
                columns |= detail_columns(scored, log_p, amount, self.prices, names)
                if self.model.description.expert:  # whose own mistakes that would leave out
                    columns.pop("review_gain", None)
            if taken := [name for name in frame.columns if name in columns]:
                raise InputError(
                    f"the output has a column {taken[0]} of its own. Give --id {taken[0].upper()}."
                )
            yield pd.concat([frame, pd.DataFrame(columns, frame.index)], axis=1)

    @torch.no_grad()
    def outputs(self, part: InputBatch) -> Scored:
        rows = count_rows(part.inputs)
        scores, acceptance = self.model(part.inputs if rows else self.schema.raw_example())
        return self.scored(scores[:rows], acceptance[:rows], part.amounts)

    def scored(self, scores: Tensor, acceptance: Tensor, amounts: Tensor | None) -> Scored:
        """Apply the prices to what the model has given, unless its method's own rule decides."""
        if not self._decides:
            return Scored(scores, acceptance.double() + self._higher_fee, best_guess(scores))
        log_probabilities = self.log_probabilities(scores)
        assert log_probabilities is not None
        answer, acceptance = self.prices.choose(log_probabilities, amounts)
        return Scored(log_probabilities, acceptance, answer)

    def abstains(self, scored: Scored) -> Tensor:
        return abstains(scored.acceptance, self._thresholds[scored.answer])

    def log_probabilities(self, scores: Tensor) -> Tensor | None:
        found = self.model.log_probabilities(scores)
        return self._calibration(found) if self._calibration else found

    def _with_fee(self, prices: Prices) -> "TrainedModel":
        """Return a model that defers at another fee, by which its acceptance just shifts."""
        costs, own = prices.costs, isinstance(self.method, Deferring) and not self.model.confidence
        if costs.decides or costs.reviewer_error or not own:
            raise InputError(
                "with an expert, only a deferral method decides again, and only for another fee: "
                "give that as --cost. Or train again."
            )
        other = copy(self)
        other._set_prices(prices, decide=False)
        other._higher_fee = (costs.ratio or 0.0) - self.model.description.cost
        return other

    def _set_prices(self, prices: Prices, decide: bool) -> None:
        rule = rule_of(prices.costs, self.certificate, self.classes)
        self.prices, self.costs, self._decides = prices, prices.costs, decide
        self.cost, self.rule = (
            None if prices.costs.decides else prices.costs.ratio or 0.0,
            rule.text,
        )
        self.threshold, self._thresholds = rule.threshold, rule.by_class

    def _calibrated(self) -> Calibration:
        assert self._validation
        if not (val := self._validation()).labels.exact:
            raise InputError(
                "these costs need calibrated probabilities, and so true labels, which this run's "
                "PU data lacks. Give one price for all mistakes, and a lower one for a review."
            )
        calibration, log_probabilities = (
            Calibration(len(self.classes)),
            self.log_probabilities(val.scores),
        )
        assert log_probabilities is not None
        calibration.fit(log_probabilities.detach(), val.target)
        return calibration

    def _check(self, budget: Budget | None, details: bool) -> None:
        kinds = (
            {each["kind"] for each in promises_of(self.certificate)} if self.certificate else set()
        )
        if budget and kinds - {"max_rejection"}:
            raise InputError(
                "--budget would answer rows that the certificate sends to review, and so void its "
                "promise. Leave out one of them, or add --max_rejection to the certificate."
            )
        if details and self.log_probabilities(torch.zeros(1, len(self.classes))) is None:
            warn("this run's method gives no probabilities, so --details adds only runner_up.")


def load(run: str | Path, certified: bool = False, trust: Collection[str] = ()) -> TrainedModel:
    """Load the model of a finished run, with its decision rule.

    Args:
        run: the folder that `abstain fit` made.
        certified: decide by the run's latest certificate, not by its own rule.
        trust: the modules of the run's own code that may be imported. No others are.

    Example:
        >>> model = load("runs/biopsies")  # doctest: +SKIP
        >>> model.predict("new.csv")[["prediction", "abstain"]]  # doctest: +SKIP
    """
    opened = Run(Path(run))
    with reworded(for_python):
        return open_model(opened, certified, [trust] if isinstance(trust, str) else trust)


def open_model(run: Run, certified: bool, trust: Collection[str]) -> TrainedModel:
    run.require_finished()
    certificate = latest_certificate(run) if certified else None
    return TrainedModel(run.model(trust), certificate, partial(run.outputs, "val"))


def for_python(message: str) -> str:
    """Reword a message for a caller who has arguments and keys in the place of flags."""
    message = re.sub(
        r"--trust [\w.]*\w( --trust [\w.]*\w)*",
        lambda flags: f"trust={flags[0].split()[1::2]}",
        message,
    )
    return replace_flags(message.replace("in a new --run_dir", "in a new folder"), str)
