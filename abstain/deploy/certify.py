"""Making a certificate, and saying what it promises."""

import math
import textwrap
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Self

import numpy as np

from abstain.decisions import guarantees
from abstain.decisions.guarantees import ScoredSamples
from abstain.deploy.labelled import LabelledOutputs
from abstain.metrics.summary import Outputs, rule_metrics
from abstain.reports.review import class_table, share
from abstain.runs.reader import Run
from abstain.runs.writer import add_certificate
from abstain.runtime.errors import InputError, require, warn
from abstain.runtime.messages import pluralize

_LIMITED = {"max_error": "answers are wrong", "max_rejection": "samples go to review"}
ASSUMPTION = (
    "It assumes no drift: later data must come from the same distribution as these samples, and "
    "the samples must be independent. It holds over all classes together, not for each."
)


@dataclass(frozen=True)
class Guarantee:
    """What a certificate is to promise. `kind` is max_error or max_rejection."""

    kind: str
    limit: float
    confidence: float

    def __post_init__(self) -> None:
        require(0 < self.limit < 1, f"--{self.kind}", "above 0 and below 1, as 0.02 is", self.limit)
        require(0.5 <= self.confidence < 1, "--confidence", "from 0.5 to below 1", self.confidence)

    @classmethod
    def of(cls, max_error: float | None, max_rejection: float | None, confidence: float) -> Self:
        if max_rejection is None and max_error is not None:
            return cls("max_error", max_error, confidence)
        if max_error is None and max_rejection is not None:
            return cls("max_rejection", max_rejection, confidence)
        raise InputError("give one of --max_error and --max_rejection.")

    @property
    def promise(self) -> str:
        limit, confidence = 100 * self.limit, 100 * self.confidence
        return f"at most {limit:g}% of the {_LIMITED[self.kind]}, with {confidence:g}% confidence"


def certify(run: Run, data: LabelledOutputs, guarantee: Guarantee) -> str:
    """Store a certificate if the data supports one, and return the text for the user."""
    if not data.outputs.labels.exact:
        raise InputError(
            "a certificate counts errors, and this run's test split has no negative labels to "
            f"count them by. Have a random sample labelled {data.classes[1]!r} or "
            f"{data.classes[0]!r}, and give it as INPUT."
        )
    if data.familiar:
        raise InputError(
            f"the model has seen {data.familiar:,} of the samples of {data.name} in training, so "
            "they prove nothing. Give new labelled data, or no INPUT for the test split."
        )
    if data.outputs.repeat is not None and (copies := int(data.outputs.repeat.sum())):
        if copies == len(data.outputs.repeat):
            raise InputError(
                f"all samples of {data.name} are copies of training rows, so they prove nothing. "
                "Give new labelled data as INPUT."
            )
        warn(f"copies of other samples prove nothing more, and are left out: {copies:,}.")
        data = replace(data, outputs=data.outputs.without_copies())
    run.weights_checksum()  # to name damaged weights, whether or not anything is stored
    fresh, delta = _scored(data.outputs), 1 - guarantee.confidence
    if guarantee.kind == "max_error":
        guide = _scored(run.outputs("val"))
        threshold = guarantees.error_threshold(fresh, guide, guarantee.limit, delta)
        _warn_if_trivial(data, guarantee)
    else:
        threshold = guarantees.rejection_threshold(fresh.score, guarantee.limit, delta)
    if threshold is None:
        return _wrapped(_describe_failure(run, data, guarantee))

    if run.config()["data"]["init_args"].get("group_column"):
        warn("rows of one group are seldom independent, so the confidence is overstated.")
    decided = data.outputs.shifted(threshold)
    certificate: dict[str, Any] = {
        guarantee.kind: guarantee.limit,
        "confidence": guarantee.confidence,
        "promise": guarantee.promise,
        "assumption": ASSUMPTION,
        "threshold": threshold if math.isfinite(threshold) else None,
        "data": data.name,
        "samples": len(fresh.score),
        **rule_metrics(decided.counts(), run.result()["cost"]),
        "implied_cost": guarantees.implied_cost(fresh, threshold),
        "made_at": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    number = add_certificate(run, certificate)
    _warn_if_laxer(data.outputs, decided, run.result()["cost"])
    return _describe(number, certificate, decided, data.classes)


def check_promise(certificate: dict[str, Any], decided: Outputs) -> str:
    """Say whether these decisions keep a certificate's promise, and warn if they do not."""
    errors, abstentions, samples = map(int, decided.without_copies().counts())
    kind = "max_error" if "max_error" in certificate else "max_rejection"
    events, trials = (
        (errors, samples - abstentions) if kind == "max_error" else (abstentions, samples)
    )
    limit, name = certificate[kind], f"the promise of certificate {certificate['number']}"
    found = f"{share(events, trials)} of the {_LIMITED[kind]}, against a limit of {100 * limit:g}%"
    if events <= limit * trials:
        return f"These samples keep {name}" + (f": {found}." if trials else ".")
    if guarantees.binomial_cdf(np.array(events - 1), np.array(trials), limit) < 0.95:
        return f"These samples are over {name}, though chance may explain that: {found}."
    warn(f"{name} is broken. The data has probably drifted: certify on new labels, or train again.")
    return f"These samples have broken {name}: {found}."


def _describe(
    number: int, certificate: dict[str, Any], decided: Outputs, classes: list[str]
) -> str:
    (errors, abstentions, samples), threshold = map(int, decided.counts()), certificate["threshold"]
    lines = [
        f"Certificate {number}: {certificate['promise']}.",
        "",
        f"Answer {'always' if threshold is None else f'where the score is above {threshold:.6g}'}. "
        f"On the {samples:,} samples of {certificate['data']}, with 95% intervals:",
        f"  sent to review            {share(abstentions, samples)}",
        f"  error among the answers   {share(errors, samples - abstentions)}",
    ]
    if threshold is not None:
        cost = certificate["implied_cost"]
        lines.append(f"This threshold is the cheapest if a review costs about c = {cost:.2f}.")
    usage = "To apply it, add --certified to predict, test or export."
    return "\n\n".join(
        [_wrapped(lines), class_table(decided, classes).text(), _wrapped([ASSUMPTION, usage])]
    )


def _describe_failure(run: Run, data: LabelledOutputs, guarantee: Guarantee) -> list[str]:
    fresh, delta = _scored(data.outputs), 1 - guarantee.confidence
    needed: int | None = guarantees.labels_for_rejection(guarantee.limit, delta)
    if guarantee.kind == "max_error":
        needed = guarantees.labels_for_error(fresh, guarantee.limit, delta, _guide(run))
    have = len(fresh.score)
    lines = [
        f"Certificate: none. The {have:,} samples of {data.name} do not show that "
        f"{guarantee.promise}."
    ]
    if needed is None:
        lines.append(
            "More labels are unlikely to help, as nothing shows that even the model's surest "
            "answers are right often enough. Allow more error, or train a better model."
        )
    else:
        more = float(f"{needed - have:.2g}")
        lines.append(f"It would take about {pluralize(round(more), 'more label')}, given as INPUT.")
    if earlier := run.certificate_numbers():
        lines.append(f"Nothing is stored, so --certified still applies certificate {earlier[-1]}.")
    return lines


def _warn_if_laxer(own: Outputs, certified: Outputs, cost: float) -> None:
    before, after = own.counts(), certified.counts()
    if more := int((before.abstentions - after.abstentions).clamp(min=0)):
        losses = (rule_metrics(each, cost)["abstention_loss"] for each in (before, after))
        warn(
            f"this certificate is looser than the run's own rule: it answers {more:,} more of "
            "these samples, which takes L0-1-c from {:.2%} to {:.2%}. ".format(*losses)
            + "A lower limit on the error, or a higher one on reviews, makes it stricter."
        )


def _guide(run: Run) -> ScoredSamples | None:
    outputs = run.outputs("val")
    return _scored(outputs.without_copies()) if outputs.labels.exact else None


def _warn_if_trivial(data: LabelledOutputs, guarantee: Guarantee) -> None:
    counts = np.bincount(data.outputs.target.numpy())
    if (error := 1 - counts.max() / counts.sum()) <= guarantee.limit:
        warn(
            f"always naming {data.classes[counts.argmax()]!r} errs on only {error:.2%}, which "
            "would pass already. So this limit says nothing about the rarer classes."
        )


def _scored(outputs: Outputs) -> ScoredSamples:
    return ScoredSamples(
        outputs.acceptance.double().clamp(-1e300, 1e300).numpy(), outputs.wrong.numpy()
    )


def _wrapped(lines: list[str]) -> str:
    return "\n".join(textwrap.fill(line, 100, break_long_words=False) for line in lines)
