"""Deep ensembles from a sweep's seeds."""

from pathlib import Path

import onnxruntime
import pytest
import torch

import abstain
from abstain.data.public.uci import UCI
from abstain.runs.run import Run
from tests import pictures
from tests.conftest import contents, result_of
from tests.saved import saved_outputs

SWEEP = "sweep --config vehicle --trainer.max_epochs 8 --workers 1 --sweep_dir s"


def mean_probability(members, temperatures, inputs):
    with torch.no_grad():
        scores = torch.stack([abstain.load(each).network(inputs).scores for each in members])
    return (scores / temperatures[:, None, None]).softmax(-1).mean(0)


@pytest.mark.slow
def test_each_config_gets_a_run_that_averages_its_seeds(cli):
    cli(f"{SWEEP} method=mcs,chow seed=0..2 --data.seed 5").ok()
    assert "mcs × 3" in cli("ensemble s").ok().out
    before = contents("s")
    cli("ensemble s").ok()
    assert contents("s") == before

    (folder,), members = Path("s/ensembles").glob("*-mcs-*"), sorted(Path("s").glob("*-mcs-*"))
    model, saved = abstain.load(folder), saved_outputs(Run(folder), "test")
    (data := UCI(5, "vehicle")).load()
    inputs = data.features[saved.index]
    expected = mean_probability(members, model.network.temperatures, inputs)
    torch.testing.assert_close(saved.scores.exp(), expected, atol=1e-4, rtol=1e-3)
    assert model.scorer.score(inputs).confidence.tolist() == pytest.approx(
        saved.acceptance, abs=1e-3
    )
    session = onnxruntime.InferenceSession(cli("export", folder).ok().out.strip())
    assert session.run(["score"], {"inputs": inputs.numpy()})[0] == pytest.approx(
        saved.acceptance, abs=1e-3
    )

    table = abstain.report("s").query("method == 'mcs' and ensemble == 3")
    assert table["test_abstention_loss"].item() == result_of(folder)["test"]["abstention_loss"]
    assert table["published_abstention_loss"].isna().all()
    assert "probabilities, not logits" in cli("test --scores all", folder).ok().out
    cli("test", folder).ok()
    cli("report", folder).ok()
    cli("fit --config", folder / "config.yaml").refused("abstain ensemble")
    cli("ensemble s --run_dir one").refused("make 2")
    cli("ensemble", members[0]).refused("two finished runs")


def test_seeds_that_have_trained_on_each_others_test_rows_are_refused(cli):
    cli(f"{SWEEP} seed=0,1").ok()
    cli("ensemble s").refused("--data.seed 0")
    assert not Path("s/ensembles").exists()


def test_with_one_test_set_no_member_scores_a_validation_row_that_it_trained_on(cli):
    pictures.save_dataset()
    Path("pictures.py").write_text(pictures.DATASET.replace("manual_seed(0)", "manual_seed(rows)"))
    flags = f"{pictures.FAST} --data.test_dataset.rows 90 --trainer.max_epochs 2"
    for seed in (0, 1):
        cli(f"{flags} --seed {seed} --run_dir {seed}").ok()
    (made,) = abstain.ensemble(["0", "1"], "both", trust="pictures")
    first, second, both = (saved_outputs(Run(Path(name)), "val") for name in ("0", "1", "both"))
    assert both.index.equal(torch.cat([first.index, second.index]).unique())
    alone = ~torch.isin(first.index, second.index)
    expected = (first.scores[alone] / made.model.network.temperatures[0]).log_softmax(1)
    torch.testing.assert_close(both.scores[torch.isin(both.index, first.index[alone])], expected)
