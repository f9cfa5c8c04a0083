"""The model of a run from answers."""

import secrets
import warnings
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from abstain.decisions.answers.chain import NO_MODEL
from abstain.decisions.certificate import describe_rule
from abstain.decisions.costs import GRADES, Costs, Prices, costs_from
from abstain.decisions.policy import Policy, rule_on_probabilities
from abstain.decisions.predictions import Predictions
from abstain.deploy.answers.asking import Ask, require_functions, with_replies
from abstain.deploy.answers.queue import AnswersQueue
from abstain.deploy.answers.reader import ReplyReader, RoutedReplies
from abstain.deploy.answers.reasons import AnswerReasons
from abstain.deploy.answers.scorer import PAID, AnswersScorer
from abstain.deploy.inputs import InputBatch
from abstain.deploy.model import DecidedBatch, Request
from abstain.deploy.run_model import VOIDED, RunModel
from abstain.runtime.errors import AbstainWarning, InputError, caller_wording
from abstain.tables.delimited import Hints
from abstain.tables.queue_file import require_new_queue

NEXT = "next"


def policy_for(costs: Costs) -> Policy:
    """Return the policy that passes an answer on where that is cheaper than a review."""
    if costs.mistakes:
        raise InputError(
            f"{costs.file or 'the costs'} prices mistakes by class, and answers have no classes. "
            "Give one `mistake` for all."
        )
    return Policy(Prices(costs, list(GRADES), len(GRADES)), rule_on_probabilities(costs))


class AnswersModel(RunModel):
    """Passes on or withholds a language model's answer, or that of a chain of models."""

    scorer: AnswersScorer
    queue_class = AnswersQueue

    @property
    def models(self) -> list[str]:
        """The names of the chain's models, in the order in which it asks them."""
        return [model.name for model in self.scorer.models]

    @property
    def rule(self) -> str:
        """The decision rule in words."""
        subject = "chain" if self.scorer.record.is_chain else "model"
        return describe_rule(self.costs, self.certificate, has_guard=False, subject=subject)

    def predict(  # type: ignore[override]
        self, data: Any, *, ask: Mapping[str, Ask] | None = None, **options: Any
    ) -> pd.DataFrame:
        """Return a decision for each row. The `options` are those of any model's `predict`.

        A chain adds the columns `model`, whose answer is `best_guess`; `asked`, the models used;
        `paid`, the sum of their prices; and `next`, a model that the row needs and has not asked.
        A model counts as not asked only where all its columns are empty or absent. An empty answer
        beside a signal is a failed reply. `details` adds `p_right`, the chance that `best_guess` is
        right.

        Args:
            ask: a function for each model of a chain, which is called only for the cases that need
                it. It takes a row as a dict, and returns a dict of that model's columns. Those
                columns then follow the decisions in the result. A function that raises an exception
                or returns None has failed, and the case moves on to the next model.
        """
        if ask is None:
            return super().predict(data, **options)
        if options.get("audit") and options.get("seed") is None:
            options["seed"] = secrets.randbits(63)  # so that all rounds audit the same rows
        with caller_wording():
            cases = self._ask_in_rounds(data, ask, options)
        for hint in ("encoding", "sheet"):  # the file has been read
            options.pop(hint, None)
        decisions = super().predict(cases, **options)
        names = [
            x for model in self.scorer.models for x in (*model.reply_columns, model.failure_column)
        ]
        replies = cases.reindex(columns=[x for x in dict.fromkeys(names) if x not in decisions])
        frame = pd.concat([decisions, replies], axis=1)
        return frame if isinstance(data, pd.DataFrame) else frame.reset_index(drop=True)

    def predict_in_batches(
        self, data: Any, request: Request, hints: Hints, ids: Sequence[str] = ()
    ) -> Iterator[pd.DataFrame]:
        frames = super().predict_in_batches(data, request, hints, ids)
        # An audit without a seed is refused if any row needs another round, so check all first.
        return iter(list(frames)) if request.audit and request.seed is None else frames

    def with_costs(self, costs: Costs | None) -> Self:
        if costs is None or (costs == self.costs and not self.certificate):
            return self
        if self.certificate:
            raise InputError(VOIDED)
        if self.scorer.record.is_chain:
            raise InputError(
                "a chain's models and stopping rules are chosen for its own costs. Fit it again "
                "with these, which needs no new calls."
            )
        model = copy(self)
        model.has_other_costs = True
        model.policy = policy_for(costs)
        return model

    def reader(self, hints: Hints, ids: Sequence[str] = (), **options: Any) -> ReplyReader:
        return ReplyReader(self.schema, hints, ids, **options, scorer=self.scorer)

    def score(self, batch: InputBatch) -> Predictions:
        return self.scorer.score_route(batch.inputs.replies, batch.inputs.route)

    def _ask_in_rounds(
        self, data: Any, ask: Mapping[str, Ask], options: Mapping[str, Any]
    ) -> pd.DataFrame:
        """Return the cases with all replies that they need. Options are checked before any call."""
        if not self.scorer.record.is_chain:
            raise InputError("ask is for a chain. Fit with --data.models, even for one model.")
        require_functions(ask, self.scorer.models)
        self.with_costs(costs_from(options.get("cost"), options.get("costs")))
        request = Request.parse(
            options.get("budget"), False, options.get("audit"), options.get("seed")
        )
        if request.budget:
            self._require_budget_keeps_promises()
        if options.get("queue"):
            require_new_queue(Path(options["queue"]))
        not_hints = "cost", "costs", "budget", "details", "reasons", "audit", "seed", "queue"
        hints = Hints(**{key: value for key, value in options.items() if key not in not_hints})
        cases = pd.concat(self.reader(hints).open_table(data).chunks())
        for model in self.scorer.models:
            with warnings.catch_warnings(action="ignore", category=AbstainWarning):  # said later
                rounds = self.predict_in_batches(cases, replace(request, budget=None), hints)
                needed = pd.concat(rounds)[NEXT].fillna("") == model.name
            if needed.any():
                cases = with_replies(cases, np.flatnonzero(needed).tolist(), model, ask[model.name])
        return cases

    def _decide_batch(self, batch: InputBatch, request: Request) -> DecidedBatch:
        route = batch.inputs.route
        if request.budget:
            self.reader(Hints()).require_ended(batch.inputs, route.waiting, route.depth)
        return replace(super()._decide_batch(batch, request), inputs=batch)

    def _draw_audit(self, random: np.random.Generator, rows: int, share: float) -> np.ndarray:
        """Draw a lot for each row. A later round has more columns, and so other chunks of rows."""
        return random.random(rows) < share

    def _columns(
        self, batch: DecidedBatch, request: Request, audited: np.ndarray | None
    ) -> dict[str, Any]:
        assert batch.inputs is not None
        routed: RoutedReplies = batch.inputs.inputs
        route = routed.route
        decisions = batch.decisions
        answers = np.full(len(route.model), None)
        for stage, reply in enumerate(routed.replies):
            gives_answer = (route.model == stage) & (reply.text != "")
            answers[gives_answer] = reply.text[gives_answer]
        columns: dict[str, Any] = {
            "prediction": pd.array(np.where(decisions.abstain, np.array(None), answers), "string"),
            "abstain": np.array(decisions.abstain),
            "score": decisions.score,
            "best_guess": pd.array(answers, "string"),
        }
        if self.scorer.record.is_chain:
            columns |= self._chain_columns(routed, request, audited)
        if request.details:
            has_answer = route.model != NO_MODEL
            columns["p_right"] = np.where(has_answer, route.chance, 0)
            columns |= {key: decisions.details[key] for key in ("expected_cost", "review_gain")}
        if request.reasons:
            reasons = AnswerReasons(self.scorer, routed, decisions, batch.over_budget)
            columns["reason"] = pd.array(list(map(reasons.reason, range(len(answers)))), "string")
        return columns

    def _chain_columns(
        self, routed: RoutedReplies, request: Request, audited: np.ndarray | None
    ) -> dict[str, Any]:
        """Return whose answer each case has, the models that it has used, and the one it needs."""
        route = routed.route
        names = self.models
        depth = route.depth
        waiting = route.waiting
        paid = route.paid
        if audited is not None:  # these rows ask every model, though the decision stays the same
            asked = np.stack([reply.asked for reply in routed.replies], axis=1)
            depth = np.where(audited, asked.cumprod(1).sum(1), depth)
            waiting = np.where(audited, depth < len(names), waiting)
            paid = np.zeros(len(depth))
            for stage, reply in enumerate(routed.replies):
                routed.cells.require_prices(self.scorer.models[stage], reply, depth > stage)
                paid += np.where(depth > stage, reply.price, 0)
            if request.seed is None and waiting.any():
                raise InputError(
                    "some rows need another round, which must audit the same rows. Give the same "
                    "--seed in each round, and a new one for each batch."
                )
        if request.queue:
            self.reader(Hints()).require_ended(routed, waiting, depth)
        name_or_none = np.array([*names, None], object)
        used = np.array([",".join(names[:count]) for count in range(len(names) + 1)], object)
        return {
            "model": pd.array(name_or_none[route.model], "string"),
            "asked": pd.array(used[depth], "string"),
            PAID: paid.round(12),
            NEXT: pd.array(name_or_none[np.where(waiting, depth, NO_MODEL)], "string"),
        }
