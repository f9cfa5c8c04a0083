"""Saying why an answer is passed on or withheld."""

import numpy as np

from abstain.decisions.answers.chain import NO_MODEL
from abstain.decisions.answers.replies import TERMS_PER_SIGNAL, UNKNOWN_ANSWER
from abstain.decisions.predictions import Decisions
from abstain.deploy.answers.reader import RoutedReplies
from abstain.deploy.answers.scorer import AnswersScorer
from abstain.deploy.reasons.evidence import shortened
from abstain.deploy.reasons.verdicts import BUDGET_SPENT, percent
from abstain.runtime.messages import printable
from abstain.tables.replies import signal_names

_MOST_NAMED = 3  # for each direction
_LEAST_PUSH = 0.1  # in log-odds


class AnswerReasons:
    """Words the decisions on one batch, which must have their `details`.

    Args:
        over_budget: the rows that are answered only because the budget of reviews is spent.
    """

    def __init__(
        self,
        scorer: AnswersScorer,
        routed: RoutedReplies,
        decisions: Decisions,
        over_budget: np.ndarray,
    ) -> None:
        self._scorer = scorer
        self._routed = routed
        self._decisions = decisions
        self._over_budget = over_budget
        self._names = [printable(model.name) for model in scorer.models]
        self._pushes = [self._pushes_of(stage) for stage in range(len(scorer.models))]

    def reason(self, row: int) -> str:
        route = self._routed.route
        if route.waiting[row]:
            return f"Waiting for a reply from {self._names[route.depth[row]]}."
        if route.model[row] == NO_MODEL:
            return "Sent to review: there is no usable reply."
        return " ".join([*self._verdict(row), *self._other_models(row), *self._signals(row)])

    def _verdict(self, row: int) -> list[str]:
        route = self._routed.route
        chance = percent(route.chance[row])
        subject = "the answer"
        if self._scorer.record.is_chain:
            subject = f"the answer of {self._names[route.model[row]]}"
        review_pays = self._decisions.details["review_gain"][row] >= 0
        if self._decisions.abstain[row]:
            verdict = f"Sent to review: the chance that {subject} is right is {chance}."
            return [verdict] if review_pays else [verdict, "The certificate asks for more."]
        verdict = f"Answered: the chance that {subject} is right is {chance}."
        if self._over_budget[row]:
            return [verdict, BUDGET_SPENT]
        return [verdict, "The certificate lets it pass."] if review_pays else [verdict]

    def _other_models(self, row: int) -> list[str]:
        replies = self._routed.replies
        route = self._routed.route
        key = replies[route.model[row]].key[row]
        sentences = []
        for stage in range(route.depth[row]):
            reply = replies[stage]
            if not reply.answered[row]:
                sentences.append(f"No answer came from {self._names[stage]}.")
            elif stage != route.model[row] and UNKNOWN_ANSWER not in (key, reply.key[row]):
                if reply.key[row] == key:
                    opinion = f"agreed with {self._names[route.model[row]]}"
                else:
                    opinion = f'answered "{shortened(reply.text[row])}"'
                sentences.append(f"The model {self._names[stage]} {opinion}.")
        return sentences

    def _signals(self, row: int) -> list[str]:
        """Name the signals of the answering model that speak most for its answer, and against."""
        stage = self._routed.route.model[row]
        names = signal_names(self._scorer.models[stage])
        values = self._routed.replies[stage].signals[row]
        sentences = []
        for heading, sign in (("For it", 1), ("Against it", -1)):
            pushes = sign * self._pushes[stage][row]
            strongest = [x for x in np.argsort(-pushes)[:_MOST_NAMED] if pushes[x] >= _LEAST_PUSH]
            phrases = [
                f"{printable(names[x])} is {'empty' if np.isnan(values[x]) else f'{values[x]:.4g}'}"
                for x in strongest
            ]
            if phrases:
                sentences.append(f"{heading}: {'; '.join(phrases)}.")
        return sentences

    def _pushes_of(self, stage: int) -> np.ndarray:
        """Return [N, S]: what each signal adds to the log-odds of a model's answer by itself."""
        chain = self._scorer.chain
        signals = self._routed.replies[stage].signals
        products = chain.scales[stage].terms(signals) * chain.pools[(stage,)].weights
        return products[:, 1:].reshape(*signals.shape, TERMS_PER_SIGNAL).sum(2)
