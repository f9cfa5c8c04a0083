import numpy as np
import pytest
import torch
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

from abstain.models.forests import Forests


@pytest.mark.parametrize("kind", [ExtraTreesClassifier, RandomForestClassifier])
def test_the_tensors_vote_as_scikit_learn_does(monkeypatch, kind):
    grown, fit, exact = [], kind.fit, kind is RandomForestClassifier
    monkeypatch.setattr(kind, "fit", lambda *a: grown.append(fit(*a)) or grown[-1])
    inputs, new = torch.randn(2, 300, 5), torch.randn(50, 5)
    targets = inputs[0, :, :3].argmax(1), 2 * (inputs[1, :, 0] > 0).long()  # one lacks class 1
    forests, loaded = Forests(7, 3, exact), Forests(7, 3, exact)
    forests.fit(zip(inputs, targets, strict=True), folds=2, seed=0)
    loaded.load_state_dict(forests.state_dict())

    first, second = (each.predict_proba(new.numpy()) for each in grown)
    expected = np.log(np.array([first, np.insert(second, 1, 0, axis=1)]) + 0.01)
    assert loaded(new, fold=1)[:, :3].numpy() == pytest.approx(expected[1], abs=1e-3)
    assert loaded(new)[:, :3].numpy() == pytest.approx(expected.mean(0), abs=1e-3)
