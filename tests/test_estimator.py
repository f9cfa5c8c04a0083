import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from abstain import AbstainingClassifier, abstention_scorer
from tests.tables import customers

QUICK = {"trainer.max_epochs": 3, "data.folds": 2, "model.backbone.hidden": [16]}
QUICK |= {"lr_scheduler.max_lr": 0.03, "model.trees": 5}
pytestmark = pytest.mark.filterwarnings("ignore::abstain.runtime.errors.AbstainWarning")


def test_a_frame_of_every_kind_and_no_trace_left(capsys):
    train, new = customers(), customers(seed=1)
    labels, truth = train.pop("label"), new.pop("label")
    before = dict(os.environ), torch.get_rng_state().tolist()
    model = AbstainingClassifier(0.15, settings=QUICK).fit(train, labels)
    assert (dict(os.environ), torch.get_rng_state().tolist()) == before
    assert capsys.readouterr() == ("", "")
    assert not list(Path().iterdir())

    said = pickle.loads(pickle.dumps(model)).predict(new)
    assert list(said) == list(clone(model).fit(train, labels).predict(new))
    assert set(said) == {None, "007", "NA", "=risky"}
    loss = np.mean([0.15 if a is None else a != b for a, b in zip(said, truth, strict=True)])
    assert loss < 0.13
    assert model.score(new, truth) == pytest.approx(1 - loss)
    assert abstention_scorer(0.15)(model, new, truth) == pytest.approx(-loss)
    answered = model.score_samples(new) > 0
    assert list(model.classes_[model.predict_proba(new).argmax(1)][answered]) == list(
        said[answered]
    )


def test_in_a_pipeline_under_cross_validation():
    inputs, target = load_iris(return_X_y=True)
    model = make_pipeline(StandardScaler(), AbstainingClassifier(abstain_label=-1, settings=QUICK))
    scorer = abstention_scorer(0.1, abstain_label=-1)
    scores = cross_val_score(model, inputs, 5 * target, cv=2, scoring=scorer, error_score="raise")
    assert -0.07 < scores.mean() < 0


def test_misuse():
    inputs, target = load_iris(return_X_y=True)
    with pytest.raises(NotFittedError):
        AbstainingClassifier().predict(inputs)
    with pytest.raises(ValueError, match="is a class"):
        AbstainingClassifier(abstain_label=0).fit(inputs, target)
    with pytest.raises(ValueError, match="cost must be"):
        AbstainingClassifier(cost=2).fit(inputs, target)
