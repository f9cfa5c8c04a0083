import numpy as np
import pytest
import torch
from catboost import CatBoostClassifier
from scipy.sparse import random_array
from scipy.stats import multivariate_t
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression, Ridge
from torch import nn

from abstain.ensembles import discriminant, linear
from abstain.ensembles.boosting import BoostedTrees
from abstain.ensembles.forests import Forests
from abstain.ensembles.kernel import KernelRidge
from abstain.ensembles.members import FoldRows
from abstain.losses.numerics import soft_clip

FIRST, SECOND = torch.arange(600).split(300)


def rows_of(inputs, target, ngrams=None):
    return FoldRows(
        inputs.__getitem__, target, target, [(FIRST, SECOND), (SECOND, FIRST)], ngrams, 0
    )


def lacking_a_class():
    inputs = torch.randn(600, 5)
    return inputs, torch.cat([inputs[FIRST, :3].argmax(1), 2 * (inputs[SECOND, 0] > 0).long()])


def recording(monkeypatch, kind):
    grown, fit = [], kind.fit
    monkeypatch.setattr(kind, "fit", lambda *a, **k: grown.append(fit(*a, **k)) or grown[-1])
    return grown


@pytest.mark.parametrize("kind", [ExtraTreesClassifier, RandomForestClassifier])
def test_forests_vote_as_scikit_learn_does(monkeypatch, kind):
    grown, exact = recording(monkeypatch, kind), kind is RandomForestClassifier
    forests, loaded, (inputs, target) = (
        Forests(7, 3, 5, exact),
        Forests(7, 3, 5, exact),
        lacking_a_class(),
    )
    _, held = forests.fit(rows_of(inputs, target))
    loaded.load_state_dict(forests.state_dict())

    first, second = (each.predict_proba(inputs[FIRST].numpy()) for each in grown)
    expected = np.log(np.array([first, np.insert(second, 1, 0, axis=1)]) + 0.01)
    assert held.numpy() == pytest.approx(expected[1], abs=1e-3)
    assert loaded(inputs[FIRST]).numpy() == pytest.approx(expected.mean(0), abs=1e-3)


def test_boosted_trees_score_as_catboost_does(monkeypatch):
    grown, (inputs, target) = recording(monkeypatch, CatBoostClassifier), lacking_a_class()
    trees, loaded, new = BoostedTrees(20, 3, 5), BoostedTrees(20, 3, 5), torch.randn(1100, 5)
    held = trees.fit(rows_of(inputs, target))
    loaded.load_state_dict(trees.state_dict())

    for booster, scores, rows in zip(grown, held, (SECOND, FIRST), strict=True):
        chances = scores.softmax(1)[:, [0, 1, 2] if booster is grown[0] else [0, 2]]
        assert chances.numpy() == pytest.approx(
            booster.predict_proba(inputs[rows].numpy()), abs=1e-3
        )
    three, two = (each.predict(new.numpy(), "RawFormulaVal") for each in grown)
    expected = (three + np.column_stack([0 * two, 0 * two - 10, two])) / 2
    assert loaded(new).numpy() == pytest.approx(expected, abs=1e-4)


def test_boosting_gives_way_where_no_input_varies():
    trees = BoostedTrees(20, 2, 1)
    assert trees.fit(rows_of(torch.ones(600, 1), torch.arange(600) % 2)) is None
    assert not trees.fitted


def test_the_linear_member_is_logistic_regression(monkeypatch):
    monkeypatch.setattr(linear, "_VARIANCES", (2.0,))
    inputs, sparse = torch.randn(600, 4), random_array((600, 50), density=0.1, rng=0, dtype="f4")
    both = np.hstack([soft_clip(inputs).numpy() * 0.1, np.ones((600, 1)), sparse.toarray()])
    target = torch.from_numpy((both @ np.random.default_rng(0).normal(size=(55, 3))).argmax(1))
    member = linear.Linear(3, nn.Identity(), [0.1] * 4)
    held, _ = member.fit(rows_of(inputs, target, sparse.tocsr()))

    theirs = [
        LogisticRegression(C=2, fit_intercept=False, tol=1e-8).fit(both[rows], target[rows])
        for rows in (FIRST, SECOND)
    ]
    expected = np.array([each.decision_function(both) for each in theirs])
    assert held.numpy() == pytest.approx(expected[0, SECOND], abs=0.02)
    ngrams = torch.arange(50.0).expand(600, -1), torch.from_numpy(sparse.toarray())
    assert member(torch.cat([inputs, *ngrams], 1)).numpy() == pytest.approx(
        expected.mean(0), abs=0.02
    )


def test_the_kernel_member_is_ridge_regression_on_nystroems_features(monkeypatch):
    monkeypatch.setattr("abstain.ensembles.kernel._RIDGES", (0.1,))
    monkeypatch.setattr("abstain.ensembles.kernel._JITTER", 1e-8)
    (inputs, target), member = lacking_a_class(), KernelRidge(3, nn.Identity())
    held, _ = member.fit(rows_of(inputs, target))

    points, wanted, expected = soft_clip(inputs).numpy(), 7 * np.eye(3)[target], []
    for rows in (FIRST, SECOND):
        basis = Nystroem(gamma=float(member.sharpness), n_components=len(member.centres))
        features = basis.fit(member.centres.double().numpy()).transform(points.astype(float))
        mean = wanted[rows].mean(0)
        theirs = Ridge(0.1, fit_intercept=False).fit(features[rows], wanted[rows] - mean)
        expected.append(theirs.predict(features) + mean)
    assert held.numpy() == pytest.approx(expected[0][SECOND], abs=0.01)
    assert member(inputs).numpy() == pytest.approx(np.mean(expected, 0), abs=0.01)


def test_the_discriminant_member_is_bayes_rule_for_scipys_densities(monkeypatch):
    monkeypatch.setattr(discriminant, "_POOLED_ROWS", (0.001,))
    monkeypatch.setattr(discriminant, "_RIDGES", (0.1,))
    (inputs, target), member = lacking_a_class(), discriminant.Discriminant(3, nn.Identity(), 4)
    held, lacking = member.fit(rows_of(inputs, target))
    points = soft_clip(inputs[:, :4]).numpy()

    def expected(rows):
        joint = []
        for own in (points[rows[target[rows] == number]] for number in range(3)):
            shape = np.cov(own.T, bias=True) + 0.1 * np.eye(4)
            joint.append(len(own) * multivariate_t(own.mean(0), shape, df=10).pdf(points))
        return (joint / np.sum(joint, 0)).T

    assert held.exp().numpy() == pytest.approx(expected(FIRST)[SECOND], abs=0.01)
    assert member(inputs).exp().numpy() == pytest.approx(expected(torch.arange(600)), abs=0.01)
    assert lacking.isfinite().all()
