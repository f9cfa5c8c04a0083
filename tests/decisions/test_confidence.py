"""The post-hoc scores, against SciPy and scikit-learn."""

import numpy as np
import pytest
import torch
from scipy import special, stats
from sklearn.covariance import EmpiricalCovariance
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from abstain import confidence
from abstain.losses import confidence as implementation

RANDOM = np.random.default_rng(0)
G, Z, TRAIN = 3 * RANDOM.normal(size=(40, 5)), RANDOM.random((40, 6)), RANDOM.random((300, 6))
TRAIN[:, 2], Z[0], TRAIN[1] = 0, 0, 0  # a dead unit, and rows with no length
TARGET, P = RANDOM.choice([0, 2, 5], 300), special.softmax(G, 1)
CENTRED = G - G.mean(1, keepdims=True)


def ours(name, *arrays, **more):
    return getattr(confidence, name)(*map(torch.tensor, arrays), **more).numpy()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("softmax", P.max(1)),
        ("margin", np.sort(G)[:, -1] - np.sort(G)[:, -2]),
        ("entropy", -stats.entropy(P, axis=1)),
        ("doctor", (P**2).sum(1)),
        ("max_logit", G.max(1)),
        ("energy", special.logsumexp(G, 1)),
    ],
)
def test_a_score_of_the_logits(name, expected):
    assert ours(name, G) == pytest.approx(expected)
    assert np.isfinite(ours(name, 1e4 * G)).all()


@pytest.mark.parametrize("p", range(10))
def test_pnorm(p):
    norms = np.linalg.norm(CENTRED, p, axis=1) if p else 1
    assert ours("pnorm", G, p=p) == pytest.approx(CENTRED.max(1) / norms)


def test_mahalanobis():
    means = {label: TRAIN[label == TARGET].mean(0) for label in set(TARGET)}
    within = TRAIN - np.array([means[label] for label in TARGET])
    pooled = EmpiricalCovariance(assume_centered=True).fit(within)
    expected = -np.min([pooled.mahalanobis(Z - mean) for mean in means.values()], 0)
    assert ours("mahalanobis", Z, TRAIN, TARGET) == pytest.approx(expected)


def test_knn_in_blocks(monkeypatch):
    monkeypatch.setattr(implementation, "_DISTANCES_AT_ONCE", 2000)
    distances, _ = NearestNeighbors(n_neighbors=50).fit(normalize(TRAIN)).kneighbors(normalize(Z))
    assert ours("knn", Z, TRAIN) == pytest.approx(-distances[:, -1])


def test_sirc():
    norms, own = np.abs(TRAIN).sum(1), np.abs(Z).sum(1)
    expected = -(1 - P.max(1)) * (1 + np.exp(-(own - norms.mean() + 3 * norms.std()) / norms.std()))
    assert ours("sirc", G, Z, TRAIN) == pytest.approx(expected)
