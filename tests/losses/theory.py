"""Conditional risks, and their numerical minimisation over free scores and rejector."""

import itertools

import torch

from abstain.losses.margins import SHAPES

MCS_SHAPES = list(itertools.product(SHAPES, SHAPES))
ACS_SHAPES = [pair for pair in MCS_SHAPES if pair != ("logistic", "hinge")]


def posteriors(cost, classes, count=120):
    """Rows η whose largest entry lies on either side of 1 − c, and at least 0.02 from it."""
    generator = torch.Generator().manual_seed(classes)
    top = torch.linspace(1 / classes + 0.02, 0.995, count, dtype=torch.float64)
    top = torch.cat([top, torch.tensor([1 - cost - 0.0201, 1 - cost + 0.0201]).double()])
    rest = torch.rand(len(top), classes - 1, generator=generator, dtype=torch.float64)
    eta = torch.column_stack([top, rest / rest.sum(1, keepdim=True) * (1 - top[:, None])])
    eta = eta.gather(1, torch.rand(eta.shape, generator=generator).argsort(1))
    return eta[(eta.amax(1) - (1 - cost)).abs() >= 0.02]


def conditional_risk(loss, scores, rejector, eta):
    rows, classes = eta.shape
    labels = torch.arange(classes).repeat(rows)
    losses = loss(scores.repeat_interleave(classes, 0), rejector.repeat_interleave(classes), labels)
    return (eta * losses.view(rows, classes)).sum(1)


def minimise(method, eta):
    """Each of the method's stages: the scores alone, the rejector alone, and then both."""
    scores = (0.1 * torch.randn_like(eta)).requires_grad_()
    rejector = torch.zeros(len(eta), dtype=eta.dtype, requires_grad=True)
    free = {"predictor": scores, "rejector": rejector}
    phases = [(["predictor"], 300, 0.05), (["rejector"], 50, 0.02), (list(free), 300, 0.01)]
    for stage, (parts, steps, rate) in itertools.product(method.stages(), phases):
        if not (moving := [free[part] for part in parts if part in stage.trains]):
            continue
        optimizer = torch.optim.Adam(moving, rate, betas=(0.9, 0.99))
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        for _ in range(steps):
            optimizer.zero_grad()
            conditional_risk(stage.loss, scores, rejector, eta).sum().backward()
            optimizer.step()
            schedule.step()
    return scores.detach(), rejector.detach()


def departures_from_chow(method, cost, classes=4):
    """For how many posteriors the minimiser does not act as Chow's rule does."""
    eta = posteriors(cost, classes)
    scores, rejector = minimise(method, eta)
    answers, should = method.acceptance(scores, rejector) > 0, eta.amax(1) > 1 - cost
    assert 0 < should.sum() < len(eta)
    return int(((answers != should) | (answers & (scores.argmax(1) != eta.argmax(1)))).sum())
