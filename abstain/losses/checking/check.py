"""The check itself: does the minimiser of a method's conditional risk follow Chow's rule?"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

import torch
from torch import Tensor

from abstain.losses.checking.decisions import ABSTAIN, OTHER, Minimisers, posteriors, search
from abstain.losses.checking.growth import NEAR, Growth, steps
from abstain.losses.checking.verdict import CounterExample, Verdict
from abstain.losses.deferral import Deferral
from abstain.losses.numerics import with_gradients
from abstain.losses.probing import learning_parts
from abstain.losses.rule import best_guess
from abstain.losses.surrogate import Surrogate, cost_of, overrides
from abstain.runtime.errors import InputError, require

CLASSES, MOST_CLASSES = (2, 3, 10), 100
_EXPERT_ERRORS = (0.35, 0.1)
_LEANS = torch.tensor([0.0, 0.95], dtype=torch.float64)


@with_gradients()
def check_calibration(method: Surrogate, classes: Sequence[int] = CLASSES) -> Verdict:
    """Test numerically whether a method's minimiser follows Chow's rule, and return the verdict.

    It leaves `method` and the random generators as they were.

    Args:
        method: a `Surrogate` that has been given its cost.
        classes: the numbers of classes to try, in rising order up to the first counter-example.

    Example:
        >>> from abstain import AdditiveCS
        >>> check_calibration(AdditiveCS(cost=0.2), classes=[3]).calibrated
        True
    """
    kind = "a Surrogate that has been given its cost, such as AdditiveCS(0.2)"
    require(isinstance(method, Surrogate), "the method", kind, method)
    defers = isinstance(method, Deferral) and type(method).objective is Deferral.objective
    if (overrides(method, "objective") and not defers) or overrides(method, "build_state"):
        raise InputError(
            f"the loss of {type(method).__name__} may depend on more than a sample's scores and "
            "rejector, so it cannot be checked. Check a class that has its `forward` alone."
        )
    counts = sorted(set(classes)) if isinstance(classes, Sequence) else []
    sound = bool(counts) and all(isinstance(k, int) and 2 <= k <= MOST_CLASSES for k in counts)
    require(sound, "classes", f"a list of whole numbers from 2 to {MOST_CLASSES}", classes)
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        method = deepcopy(method).cpu().double().eval()
        return (_check_deferral if defers else _check)(method, counts)


class _WithExpert(Surrogate):
    """A deferral loss in expectation, for an expert of this accuracy.

    Deferring then costs the fee and the expert's error, and Chow's rule at that cost is the best.
    """

    def __init__(self, method: Deferral, accuracy: float) -> None:
        super().__init__(float(method.cost) + 1 - accuracy)
        self.method, self.accuracy = method, accuracy

    def forward(self, scores: Tensor, rejector: Tensor, target: Tensor) -> Tensor:
        wrong, right = (
            self.method.losses(scores, rejector, target, torch.full_like(rejector, each))
            for each in (0, 1)
        )
        return wrong.lerp(right, self.accuracy)

    def acceptance(self, scores: Tensor, rejector: Tensor) -> Tensor:
        return self.method.acceptance(scores, rejector)


def _check_deferral(method: Surrogate, counts: list[int]) -> Verdict:
    assert isinstance(method, Deferral)
    fee, tried, posteriors = cost_of(method), list[float](), 0
    for accuracy in (round(1 - error * (1 - fee), 4) for error in _EXPERT_ERRORS):
        verdict = _check(_WithExpert(method, accuracy).double(), counts)
        tried, posteriors = [*tried, accuracy], posteriors + verdict.posteriors
        if not verdict:
            break
    name, tunes = type(method).__name__, overrides(method, "tune")
    return replace(
        verdict, name=name, tunes=tunes, posteriors=posteriors, fee=fee, experts=(*tried,)
    )


def _check(method: Surrogate, counts: list[int]) -> Verdict:
    cost = float(method.cost)
    found = []
    for classes in counts:
        found.append(_searched(method, _cases(cost, classes)))
        if example := _counter_example(found[-1], cost):
            break
    return Verdict(
        name=type(method).__name__,
        cost=float(f"{cost:.6g}"),
        classes=tuple(counts[: len(found)]),
        posteriors=sum(len(each.eta) for each in found),
        counter_example=example,
        real_cost=_real_cost(method, len(example.posterior)) if example else None,
        convex=all(seems_convex(method, classes) for classes in counts),
        tunes=overrides(method, "tune"),
        growth=Growth.of(
            torch.cat([each.excess_loss(cost).flatten() for each in found]),
            torch.cat([each.excess_risk().flatten() for each in found]),
        ),
    )


def _cases(cost: float, classes: int) -> Tensor:
    """Return posteriors over the whole range, and more on either side of Chow's threshold."""
    most = 1 - 1 / classes
    across = torch.linspace(0.02, 0.98, 10, dtype=torch.float64) * most
    across = across[(across - cost).abs() > NEAR[0]]
    errors = torch.cat([cost - steps(), cost + steps(), across])
    errors = errors[(errors > 1e-6) & (errors < most)]
    errors, leans = torch.cartesian_prod(errors, _LEANS).T
    return posteriors(errors, leans, classes).unique(dim=0)


def _searched(method: Surrogate, cases: Tensor) -> Minimisers:
    """Search for minimisers, and again for longer if the result looks like a counter-example."""
    found = search(method, cases)
    if not found.risk.isfinite().any(1).all():
        raise InputError(
            f"the loss of {type(method).__name__} is NaN or infinite at all outputs that were "
            "tried. Look for a logarithm or a root of a negative number, or a division by 0."
        )
    return search(method, cases, rounds=8) if _blame(found, float(method.cost)).any() else found


def _blame(found: Minimisers, cost: float) -> Tensor:
    """Return [P, 3]: the excess L0-1-c of each wrong decision that is a minimiser, else 0."""
    excess = found.excess_loss(cost)
    return excess * ((found.excess_risk() == 0) & (excess > NEAR[0] / 2))


def _counter_example(found: Minimisers, cost: float) -> CounterExample | None:
    """Return the costliest counter-example, if there is one."""
    if not (blame := _blame(found, cost)).any():
        return None
    row, decision = divmod(int(blame.argmax()), blame.shape[1])
    scores, rejector = found.scores[row, decision], float(found.rejector[row, decision])
    prediction = None if decision == ABSTAIN else int(best_guess(scores))
    return CounterExample(
        tuple(found.eta[row].tolist()), tuple(scores.tolist()), rejector, prediction
    )


def _real_cost(method: Surrogate, classes: int) -> tuple[float, float] | None:
    """Return the range, over the leans, of the chance of error up to which the method answers.

    It is None where the method answers a less likely class, or has no such threshold.
    """
    most, fractions = 1 - 1 / classes, torch.linspace(0, 1, 19, dtype=torch.float64)
    low, high = torch.zeros_like(_LEANS), torch.full_like(_LEANS, most)
    for attempt in range(3):
        errors = torch.lerp(low[:, None], high[:, None], fractions)
        inner = errors[:, 1:-1]
        cases = posteriors(inner.flatten(), _LEANS.repeat_interleave(inner.shape[1]), classes)
        chosen = search(method, cases, rounds=3).risk.argmin(1).view(inner.shape)
        answers = chosen != ABSTAIN
        # Later attempts lie so close to the threshold that a stray decision means nothing.
        if not attempt and ((chosen == OTHER).any() or (answers.int().diff() > 0).any()):
            return None
        last = answers.sum(1, keepdim=True)
        low, high = errors.gather(1, last)[:, 0], errors.gather(1, last + 1)[:, 0]
    thresholds = ((low + high) / 2).where(low < most - NEAR[0], 1)
    least, greatest = float(thresholds.min()), float(thresholds.max())
    if greatest - least < NEAR[0]:
        least = greatest = (least + greatest) / 2
    return round(least, 3), round(greatest, 3)


_CHORDS = 20_000
_ROUNDING = 1e-5  # the loss may work in float32


@torch.no_grad()
def _has_low_chord(loss: Surrogate, parts: tuple[str, ...], classes: int) -> bool:
    scales = 10 ** (2 * torch.rand(_CHORDS, 1, dtype=torch.float64) - 1.5)
    middle, half = scales * torch.randn(2, _CHORDS, classes + 1, dtype=torch.float64)
    half *= torch.tensor(["predictor" in parts] * classes + ["rejector" in parts])
    target = torch.randint(classes, (_CHORDS,))
    left, between, right = (
        loss(point[:, :-1], point[:, -1], target)
        for point in (middle - half, middle, middle + half)
    )
    slack = _ROUNDING * (left.abs() + right.abs() + between.abs().nanmedian())
    return bool((between > (left + right) / 2 + slack).any())


def seems_convex(method: Surrogate, classes: int) -> bool:
    """Return whether each stage's loss seems jointly convex in all that the stage trains."""
    stages = zip(method.stages(), learning_parts(method, classes), strict=True)
    return not any(_has_low_chord(stage.loss, parts, classes) for stage, parts in stages)
