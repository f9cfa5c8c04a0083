"""`abstain test --scores`, and a score as a run's rule."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import abstain
from abstain.config.slots import CONFIDENCE
from abstain.data.public.uci import UCI
from abstain.deploy.inputs import InputBatch
from abstain.runs.run import Run
from tests.conftest import contents, result_of
from tests.saved import saved_outputs
from tests.tables import customers, fit_command

VEHICLE = "fit --config vehicle --method mcs --trainer.max_epochs 15"


def test_the_table_is_that_of_the_public_functions_on_the_runs_own_splits(cli):
    cli(f"{VEHICLE} --run_dir run").ok()
    before, printed = contents("run"), cli("test run --scores all").ok().out
    found = abstain.evaluate("run", scores="all").set_index(["test_set", "score"])
    assert contents("run") == before
    assert set(found.loc["test"].index) == {"own rule", *CONFIDENCE.builtin}
    assert found.loc["test", "own rule"]["aurc"] == result_of("run")["test"]["aurc"]

    data, network = UCI(0, "vehicle"), abstain.load("run").network
    with torch.no_grad():
        train, val, test = (network(data.features[rows]) for rows in data.corpus.splits)
    known, chosen, target = (data.corpus.targets[rows] for rows in data.corpus.splits)
    scores = {
        "knn": lambda x: abstain.confidence.knn(x.features, train.features),
        "mahalanobis": lambda x: abstain.confidence.mahalanobis(x.features, train.features, known),
        "sirc": lambda x: abstain.confidence.sirc(x.scores, x.features, train.features),
        "energy": lambda x: abstain.confidence.energy(x.scores),
    }
    for name, score in scores.items():
        aurc = float(abstain.aurc(test.scores, score(test), target))
        least = min(
            abstain.abstention_loss(val.scores, score(val) - cut, chosen, 0.2)
            for cut in (-torch.inf, *score(val))
        )
        assert found.loc["test", name]["aurc"] == pytest.approx(aurc, abs=1e-4)
        assert found.loc["val", name]["abstention_loss"] == pytest.approx(float(least))
        assert f"{100 * found.loc['test', name]['aurc']:.2f}" in printed
    powers = (abstain.confidence.pnorm(val.scores, p) for p in range(10))
    best = min(
        abstain.aurc(val.scores, x, chosen) for x in (*powers, val.scores.softmax(1).amax(1))
    )
    assert found.loc["val", "pnorm"]["aurc"] == pytest.approx(float(best), abs=1e-4)


@pytest.mark.parametrize(
    "score",
    ["knn", *(pytest.param(x, marks=pytest.mark.slow) for x in ("pnorm", "mahalanobis", "sirc"))],
)
def test_a_score_becomes_the_rule_as_if_the_run_had_trained_with_it(cli, score):
    cli(f"{VEHICLE} --run_dir run").ok()
    cli(f"test run --scores {score} --run_dir new").ok()
    table = cli("fit --config new/config.yaml --run_dir trained").ok().out
    assert f"The score {score}" in table
    assert cli("test new").ok().out == cli("test trained").ok().out == table
    assert result_of("new")["test"]["aurc"] != result_of("run")["test"]["aurc"]

    saved = saved_outputs(Run(Path("new")), "test")
    (data := UCI(0, "vehicle")).load()
    inputs = data.features[saved.index]
    assert abstain.load("new").decide(InputBatch(inputs, None)).score.tolist() == pytest.approx(
        saved.acceptance, abs=1e-3
    )
    session = onnxruntime.InferenceSession(cli("export new").ok().out.strip())
    (exported,) = session.run(["score"], {"inputs": inputs.numpy()})
    assert exported == pytest.approx(saved.acceptance, abs=1e-3, rel=1e-3)
    assert f"model.confidence={score}" in cli("report run new").ok().out
    cli(f"test run --scores {score} --run_dir run").refused("holds another run")


def test_a_users_score_is_ranked_and_needs_trust_as_a_rule(cli):
    Path("own.py").write_text(
        "def top(logits, train_logits): return logits.amax(1) - train_logits.mean()\n"
        "def flat(logits): return logits\n"
        "def odd(outputs): return outputs\n"
        "def gaps(logits): return logits[:, 0].log()\n"
    )
    cli(f"{VEHICLE} --run_dir run").ok()
    found = abstain.evaluate("run", scores=["own.top", "max_logit", lambda logits: logits.amax(1)])
    assert np.ptp(found.query("test_set == 'test' and score != 'own rule'")["aurc"]) == 0
    cli("test run --scores own.top --run_dir new").ok()
    cli("test new").refused("--trust own")
    assert "own.top decides" in cli("test new --trust own").ok().out
    for flags, phrase in {
        "own.flat": "one value for each",
        "own.odd": "function of `logits`",
        "own.gaps": "NaN",
        "enrgy": "Did you mean energy",
        "all --run_dir other": "just that one",
        "knn --certified": "--certified",
    }.items():
        cli(f"test run --scores {flags}").refused(phrase)
    assert not Path("other").exists()


def test_a_score_that_cannot_be_had_is_left_out_or_refused_by_name(cli):
    customers().to_csv("past.csv", index=False)
    cli(fit_command()).ok()
    assert (
        "Left out: mahalanobis, knn, sirc, as an ensemble" in cli("test run --scores all").ok().out
    )
    cli("test run --scores all,knn").refused("knn", "ensemble")
    cli(fit_command(more="--model.confidence knn", run="other")).refused("knn", "ensemble")
    cli(fit_command(more="--data.folds 1", run="lone")).ok()
    assert "\nknn " in cli("test lone --scores all").ok().out
    customers(seed=1).to_csv("past.csv", index=False)
    assert "data has changed" in " ".join(cli("test lone --scores all").ok().out.split())
    cli("test lone --scores sirc").refused("sirc", "data has changed")
