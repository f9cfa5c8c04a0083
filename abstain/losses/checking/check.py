"""Check numerically whether the minimiser of a method's conditional risk follows Chow's rule."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from abstain.losses.checking.decisions import ABSTAIN, OTHER, Minimisers, posteriors, search
from abstain.losses.checking.growth import NEAR, Growth, steps
from abstain.losses.checking.verdict import CounterExample, Verdict
from abstain.losses.copying import copy_module
from abstain.losses.deferral import Deferral
from abstain.losses.numerics import with_gradients
from abstain.losses.probing import BATCH_HOOKS, learning_parts
from abstain.losses.rule import best_guess
from abstain.losses.surrogate import Surrogate, cost_of, overrides
from abstain.runtime.errors import InputError, require

CLASSES = (2, 3, 10)
MOST_CLASSES = 100
_EXPERT_ERRORS = (0.35, 0.1)
# How much of the error probability goes to the second class. See `posteriors`.
_SKEWS = torch.tensor([0.0, 0.95], dtype=torch.float64)


@with_gradients()
def check_calibration(method: Surrogate, classes: Sequence[int] = CLASSES) -> Verdict:
    """Test numerically whether a method's minimiser follows Chow's rule, and return the verdict.

    It leaves `method` and the random generators as they were. The verdict is true if no
    counter-example was found, prints as a report, and has these attributes:

    - `calibrated` is True if no counter-example was found.
    - `counter_example` is None, or has the true class probabilities as `posterior`, the `scores`
      and `rejector` with the least risk there, and their `prediction`, which is None to abstain.
    - `real_cost` is the cost that an uncalibrated loss really optimises, as `(low, high)`. The two
      differ if it depends on the less likely classes. It is None if no cost explains the decisions.
    - `convex` is False if the loss lies above one of 20,000 random chords.
    - `growth_rate` is the power at which a calibrated loss's excess L0-1-c grows with its excess
      surrogate risk, for an excess L0-1-c from 0.001 to 0.02. 1 is linear, and ½ a square root.

    Args:
        method: a `Surrogate` that has been given its cost.
        classes: the numbers of classes to try, each from 2 to 100. They are tried in rising order,
            and the check stops at the first counter-example.

    Example:
        >>> from abstain import AdditiveCS
        >>> check_calibration(AdditiveCS(cost=0.2), classes=[3]).calibrated
        True
    """
    expected = "a Surrogate that has been given its cost, such as AdditiveCS(0.2)"
    require(isinstance(method, Surrogate), "the method", expected, method)
    defers = isinstance(method, Deferral) and type(method).objective is Deferral.objective
    hooks = {hook for hook in (*BATCH_HOOKS, "build_state") if overrides(method, hook)}
    if hooks - ({"objective"} if defers else set()):
        raise InputError(
            f"the loss of {type(method).__name__} may depend on more than a sample's scores and "
            "rejector, so it cannot be checked. Check a class that has its `forward` alone."
        )
    counts = sorted(set(classes)) if isinstance(classes, Sequence) else []
    valid = bool(counts) and all(isinstance(k, int) and 2 <= k <= MOST_CLASSES for k in counts)
    require(valid, "classes", f"a list of whole numbers from 2 to {MOST_CLASSES}", classes)
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        method = copy_module(method).cpu().double().eval()
        if defers:
            return _check_deferral(method, counts)
        return _check(method, counts)


class _WithExpert(Surrogate):
    """The expected value of a deferral loss, for an expert with the given accuracy.

    Deferring then costs the fee plus the expert's error rate. Chow's rule at that cost is optimal.
    """

    def __init__(self, method: Deferral, accuracy: float) -> None:
        super().__init__(float(method.cost) + 1 - accuracy)
        self.method = method
        self.accuracy = accuracy

    def forward(self, scores: Tensor, rejector: Tensor, target: Tensor) -> Tensor:
        if_wrong = self.method.losses(scores, rejector, target, torch.full_like(rejector, 0))
        if_right = self.method.losses(scores, rejector, target, torch.full_like(rejector, 1))
        return if_wrong.lerp(if_right, self.accuracy)

    def acceptance(self, scores: Tensor, rejector: Tensor) -> Tensor:
        return self.method.acceptance(scores, rejector)


def _check_deferral(method: Surrogate, counts: list[int]) -> Verdict:
    assert isinstance(method, Deferral)
    fee = cost_of(method)
    accuracies: list[float] = []
    posterior_count = 0
    for error in _EXPERT_ERRORS:
        accuracy = round(1 - error * (1 - fee), 4)
        verdict = _check(_WithExpert(method, accuracy).double(), counts)
        accuracies.append(accuracy)
        posterior_count += verdict.posteriors
        if not verdict:
            break
    return replace(
        verdict,
        name=type(method).__name__,
        tunes=overrides(method, "tune"),
        posteriors=posterior_count,
        fee=fee,
        experts=tuple(accuracies),
    )


def _check(method: Surrogate, counts: list[int]) -> Verdict:
    cost = float(method.cost)
    searches = []
    for classes in counts:
        minimisers = _find_minimisers(method, _test_posteriors(cost, classes))
        searches.append(minimisers)
        example = _counter_example(minimisers, cost)
        if example:
            break
    return Verdict(
        name=type(method).__name__,
        cost=float(f"{cost:.6g}"),
        classes=tuple(counts[: len(searches)]),
        posteriors=sum(len(minimisers.eta) for minimisers in searches),
        counter_example=example,
        real_cost=_real_cost(method, len(example.posterior)) if example else None,
        convex=all(seems_convex(method, classes) for classes in counts),
        tunes=overrides(method, "tune"),
        growth=Growth.of(
            torch.cat([minimisers.excess_loss(cost).flatten() for minimisers in searches]),
            torch.cat([minimisers.excess_risk().flatten() for minimisers in searches]),
        ),
    )


def _test_posteriors(cost: float, classes: int) -> Tensor:
    """Return posteriors over the whole range, and more on either side of Chow's threshold."""
    max_error = 1 - 1 / classes
    grid = torch.linspace(0.02, 0.98, 10, dtype=torch.float64) * max_error
    grid = grid[(grid - cost).abs() > NEAR[0]]
    errors = torch.cat([cost - steps(), cost + steps(), grid])
    errors = errors[(errors > 1e-6) & (errors < max_error)]
    errors, skews = torch.cartesian_prod(errors, _SKEWS).T
    return posteriors(errors, skews, classes).unique(dim=0)


def _find_minimisers(method: Surrogate, cases: Tensor) -> Minimisers:
    """Search for minimisers, and again for longer if the result looks like a counter-example."""
    minimisers = search(method, cases)
    if not minimisers.risk.isfinite().any(1).all():
        raise InputError(
            f"the loss of {type(method).__name__} is NaN or infinite at all outputs that were "
            "tried. Look for a logarithm or a root of a negative number, or a division by 0."
        )
    if _violations(minimisers, float(method.cost)).any():
        return search(method, cases, rounds=8)
    return minimisers


def _violations(minimisers: Minimisers, cost: float) -> Tensor:
    """Return [P, 3]: the excess L0-1-c of each wrong decision that minimises the risk, else 0."""
    excess = minimisers.excess_loss(cost)
    return excess * ((minimisers.excess_risk() == 0) & (excess > NEAR[0] / 2))


def _counter_example(minimisers: Minimisers, cost: float) -> CounterExample | None:
    """Return the costliest counter-example, if there is one."""
    violations = _violations(minimisers, cost)
    if not violations.any():
        return None
    row, decision = divmod(int(violations.argmax()), violations.shape[1])
    scores = minimisers.scores[row, decision]
    rejector = float(minimisers.rejector[row, decision])
    prediction = None if decision == ABSTAIN else int(best_guess(scores))
    return CounterExample(
        tuple(minimisers.eta[row].tolist()), tuple(scores.tolist()), rejector, prediction
    )


def _real_cost(method: Surrogate, classes: int) -> tuple[float, float] | None:
    """Estimate the cost that the method really optimises, as a range over `_SKEWS`.

    That cost is the error probability up to which the method answers. Return None if the method
    answers a class other than the likeliest, or has no such threshold.
    """
    max_error = 1 - 1 / classes
    fractions = torch.linspace(0, 1, 19, dtype=torch.float64)
    low = torch.zeros_like(_SKEWS)
    high = torch.full_like(_SKEWS, max_error)
    for attempt in range(3):
        errors = torch.lerp(low[:, None], high[:, None], fractions)
        inner = errors[:, 1:-1]
        cases = posteriors(inner.flatten(), _SKEWS.repeat_interleave(inner.shape[1]), classes)
        chosen = search(method, cases, rounds=3).risk.argmin(1).view(inner.shape)
        answers = chosen != ABSTAIN
        # Later attempts lie so close to the threshold that a stray decision means nothing.
        if not attempt and ((chosen == OTHER).any() or (answers.int().diff() > 0).any()):
            return None
        last = answers.sum(1, keepdim=True)
        low = errors.gather(1, last)[:, 0]
        high = errors.gather(1, last + 1)[:, 0]
    thresholds = ((low + high) / 2).where(low < max_error - NEAR[0], 1)
    least = float(thresholds.min())
    greatest = float(thresholds.max())
    if greatest - least < NEAR[0]:
        least = greatest = (least + greatest) / 2
    return round(least, 3), round(greatest, 3)


_CHORDS = 20_000
_ROUNDING = 1e-5  # the loss may work in float32


@torch.no_grad()
def _violates_convexity(loss: Surrogate, parts: tuple[str, ...], classes: int) -> bool:
    """Return whether, on any of many random segments, the loss lies above its chord's midpoint."""
    scales = 10 ** (2 * torch.rand(_CHORDS, 1, dtype=torch.float64) - 1.5)
    middle, half_width = scales * torch.randn(2, _CHORDS, classes + 1, dtype=torch.float64)
    half_width *= torch.tensor(["predictor" in parts] * classes + ["rejector" in parts])
    target = torch.randint(classes, (_CHORDS,))
    left, between, right = (
        loss(point[:, :-1], point[:, -1], target)
        for point in (middle - half_width, middle, middle + half_width)
    )
    slack = _ROUNDING * (left.abs() + right.abs() + between.abs().nanmedian())
    return bool((between > (left + right) / 2 + slack).any())


def seems_convex(method: Surrogate, classes: int) -> bool:
    """Return whether each stage's loss seems jointly convex in all that the stage trains."""
    stages = zip(method.stages(), learning_parts(method, classes), strict=True)
    return not any(_violates_convexity(stage.loss, parts, classes) for stage, parts in stages)
