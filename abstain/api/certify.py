"""`abstain certify` and `abstain test` as functions."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from abstain.api.run import Folder, as_file, opened
from abstain.decisions.certificate import describe_rule
from abstain.decisions.costs import Costs, costs_from
from abstain.deploy import certify as certifying
from abstain.deploy.assess import Assessment, assess
from abstain.deploy.certify import Certified, Limits, NotCertified, parse_limits
from abstain.deploy.held_out import HeldOutRows, all_saved_rows, new_test_data, saved_test_split
from abstain.deploy.run_model import VOIDED
from abstain.deploy.sampled import parse_labels
from abstain.deploy.segments import certified_columns
from abstain.reports.deployment import certification_text
from abstain.runs.run import Run
from abstain.runtime.errors import InputError, caller_wording, require, warn
from abstain.runtime.process import importing_torch, training_context
from abstain.scoring.loading import open_model
from abstain.tables.delimited import ALL_HINTS, Hints

_ON_THE_CPU = "has no effect here, because new data and saved outputs are tested on the CPU."


def certify(
    run: Folder,
    data: Folder | Sequence[Folder] | None = None,
    *,
    max_error: Limits = None,
    max_missed: Limits = None,
    max_rejection: float | None = None,
    confidence: float = 0.9,
    to_limit: bool = False,
    labels: str | None = None,
    id: str | None = None,
    by: str | None = None,
    trust: Collection[str] = (),
    **hints: str,
) -> dict[str, Any] | None:
    """Find and store a threshold that keeps your limits, as `abstain certify` does.

    Args:
        run: a run, or its folder.
        data: the path of new labelled data, or a list of paths whose rows are pooled. By default
            the run's saved test outputs are used, and the model is not loaded.
        max_error: the largest share of the answers that may be wrong. A dict such as `{"fraud":
            0.25}` limits the error among the answers that name a class. In that dict, the key None
            stands for all answers.
        max_missed: a dict that gives, for a class, the largest share of its samples that may get a
            wrong answer.
        max_rejection: the largest share of all samples that may go to review.
        confidence: the probability with which all of the limits hold.
        to_limit: move the threshold as far as the limits allow. By default the run's own rule is
            kept if it passes.
        labels: pass "random" to declare that the labelled rows were chosen at random.
        id: the column that identifies each case, so that a case in several files counts once.
        by: a column in each of whose segments the limits must hold. It need not be a feature.
        trust: the names of the modules with your own code that the run may import. Importing a
            module runs its code, so no others are imported.
        hints: how to read a table's file, where abstain cannot tell: `encoding`, `sheet`, `decimal`
            and `date_order`.

    Returns:
        The certificate as a dict, whose "summary" describes it in words. If the data supports no
        certificate, the result is None, and a warning says why.

    Example:
        >>> certify("runs/biopsies", max_error=0.02)["threshold"]  # doctest: +SKIP
    """
    data = as_file(run, data)
    paths = [data] if isinstance(data, str | os.PathLike) else list(data or [])
    limits = max_error, max_missed, max_rejection
    outcome = certify_run(run, paths, limits, confidence, to_limit, labels, id, by, trust, hints)
    summary = certification_text(outcome)
    if isinstance(outcome, Certified):
        return outcome.certificate.to_json() | {"summary": summary}
    with caller_wording():
        warn(" ".join(summary.split()))
    return None


def certify_run(
    run: Folder,
    paths: Sequence[Folder],
    limits: tuple[Limits, Limits, float | None],
    confidence: float,
    to_limit: bool,
    labels: str | None,
    id_column: str | None,
    by: str | None,
    trust: Collection[str],
    hints: Mapping[str, str],
) -> Certified | NotCertified:
    """Do the work of `certify`, and return the certificate or the reasons why there is none.

    Args:
        limits: `max_error`, `max_missed` and `max_rejection`.
    """
    with opened(run, trust) as (stored, trusted):
        promises = parse_limits(*limits)
        require(0.5 <= confidence < 1, "--confidence", "from 0.5 to below 1", confidence)
        declared_random = parse_labels(labels)
        stored.require_finished()
        if paths:
            held_out = new_test_data(
                stored,
                open_model(stored, trust=trusted),
                *map(Path, paths),
                hints=Hints(**hints),
                declared_random=declared_random,
                id_column=id_column,
                by=by,
                keeps_blanks=True,
            )
        else:
            if id_column:
                warn("--id has no effect without an INPUT.")
            Hints(**hints).warn_if_given(ALL_HINTS, "without an INPUT")
            if certifying.can_use_all_labels(stored, promises):
                held_out = all_saved_rows(stored, declared_random)
            else:
                held_out = saved_test_split(stored, None, declared_random)
            if by is not None:
                held_out = held_out.with_own_column(stored, by)
        return certifying.certify(stored, held_out, promises, confidence, to_limit, by)


def test(
    run: Folder,
    data: Folder | None = None,
    *,
    certified: bool = False,
    labels: str | None = None,
    by: str | None = None,
    cost: float | None = None,
    costs: Any = None,
    accelerator: str = "auto",
    devices: int | str = 1,
    trust: Collection[str] = (),
    **hints: str,
) -> Assessment:
    """Measure a run's error and cost on labelled data, as `abstain test` does.

    If you give only `run`, a trained run reads its data again and runs its network on the test
    split.

    Args:
        run: a run, or its folder.
        data: the path of new labelled data. The default is the run's test split.
        certified: decide by the latest certificate, and check its promises. By default the run's
            own rule decides, unless the data's column `rule` names a certificate.
        labels: pass "random" to declare that the labelled rows were chosen at random.
        by: a column for each of whose segments to compute the figures. It need not be a feature.
        cost: decide by this price of a review, where a wrong answer costs 1.
        costs: a `Costs` object or the path of a costs file, to use instead of `cost`.
        accelerator: the kind of device, such as "cpu" or "gpu". It applies only when a run reads
            its own data again.
        devices: the number of those devices.
        trust: the names of the modules with your own code that the run may import. Importing a
            module runs its code, so no others are imported.
        hints: how to read a table's file, where abstain cannot tell: `encoding`, `sheet`, `decimal`
            and `date_order`.

    Returns:
        An object whose `result` is like the run's result.json, with the new figures under "test".
        Its `rule` describes the rule in words, and its `segments` hold the figures for `by`. With a
        certificate, each of its `promises` has the measured `share` and a `verdict`. The verdict is
        "kept", "over" (above the limit, but perhaps by chance), "broken", or "unknown" (these
        labels cannot tell).

    Example:
        >>> test("runs/biopsies", "march.csv").result["test"]["abstention_loss"]  # doctest: +SKIP
    """
    data = as_file(run, data)
    with opened(run, trust) as (stored, trusted):
        stored.require_finished()
        other_costs = costs_from(cost, costs)
        declared_random = parse_labels(labels)
        is_plain = not (data or certified or other_costs or labels) and by is None
        if is_plain and stored.record().kind == "trained":
            Hints(**hints).warn_if_given(ALL_HINTS, "without an INPUT")
            return _retest(stored, trusted, {"accelerator": accelerator, "devices": devices})

        certificate = stored.latest_certificate() if certified else None
        if certificate and other_costs:
            raise InputError(VOIDED)
        if accelerator not in ("auto", "cpu"):
            warn(f"trainer.accelerator {accelerator} {_ON_THE_CPU}")
        if str(devices) != "1":
            warn(f"trainer.devices {devices} {_ON_THE_CPU}")
        held_out = _held_out(stored, data, other_costs, declared_random, by, trusted, hints)
        if held_out.rule and not (certificate or other_costs):
            certificate = stored.certificate(held_out.rule)
        if certificate and certificate.by and not data:
            with suppress(InputError):  # `assess` says if the column is missing
                held_out = held_out.with_own_column(stored, certificate.by)
        assessment = assess(stored, held_out, certificate, by)
    result = dict(assessment.result)
    if other_costs:
        result |= {"costs": held_out.prices.costs.to_dict(), "choices": []}
    if data:
        result["data"] = Path(data).name
    return replace(assessment, result=result)


def _held_out(
    run: Run,
    data: Folder | None,
    costs: Costs | None,
    declared_random: bool,
    by: str | None,
    trust: Collection[str],
    hints: Mapping[str, str],
) -> HeldOutRows:
    """Score new data, or take the saved test split. Only new data or other costs need the model."""
    reading = Hints(**hints)
    if data:
        model = open_model(run, trust=trust).with_costs(costs)
        return new_test_data(
            run,
            model,
            Path(data),
            hints=reading,
            declared_random=declared_random,
            by=by,
            columns=certified_columns(run),
        )
    reading.warn_if_given(ALL_HINTS, "without an INPUT")
    repriced = open_model(run, trust=trust).with_costs(costs) if costs else None
    saved = saved_test_split(run, repriced, declared_random)
    return saved if by is None else saved.with_own_column(run, by)


def _retest(run: Run, trust: Collection[str], hardware: dict[str, Any]) -> Assessment:
    with importing_torch():
        from abstain.training.evaluate import retest
    with training_context():
        result = retest(run, trust, hardware)
    return Assessment(result, describe_rule(run.prices().costs, None, has_guard=False))
