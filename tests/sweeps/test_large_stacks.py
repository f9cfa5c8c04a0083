"""What makes large stacks quick: blocks of members, their number, and epochs without files."""

from pathlib import Path

import pytest
import torch

from abstain.config.resolve import resolve
from abstain.runs.run import Run
from abstain.sweeps.stacks import count_stacks
from abstain.training.callbacks.checkpoints import Checkpointing
from abstain.training.callbacks.guards import Divergence
from abstain.training.fit import Contest, fit_stack
from abstain.training.stack import batched


@pytest.mark.parametrize("frozen", [0, 1, 2, 4])
def test_blocks_of_members_give_the_outputs_and_gradients_of_autograd(monkeypatch, frozen):
    monkeypatch.setattr(batched, "_BLOCK_BYTES", 2 * (7 + 4 + 2) * 6 * 8)  # two members
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    torch.manual_seed(0)
    inputs = torch.randn(5, 6, 3, dtype=torch.float64)
    shapes = [(5, 7, 3), (5, 7), (5, 4, 7), (5, 4), (5, 2, 4), (5, 2)]
    weights = [torch.randn(shape, dtype=torch.float64) for shape in shapes]
    learning = [weight.requires_grad_() for weight in weights[frozen:]]

    expected = inputs
    for layer in (0, 2, 4):
        expected = expected.relu() if layer else expected
        expected = expected @ weights[layer].mT + weights[layer + 1][:, None]
    outputs = batched.perceptron(inputs.mT, weights)
    torch.testing.assert_close(outputs, expected)
    gradients = [torch.autograd.grad(x.square().sum(), learning) for x in (outputs, expected)]
    torch.testing.assert_close(*gradients)
    with torch.no_grad():
        torch.testing.assert_close(batched.perceptron(inputs.mT, weights), expected)


@pytest.mark.parametrize(
    ("trials", "max_members", "workers", "stacks"),
    [
        (1000, 512, 2, 2),
        (1200, 512, 2, 4),  # with three, one worker would idle for half of the time
        (1000, 512, 32, 8),
        (100, 512, 2, 1),
        (130, 64, 2, 3),  # a plain sweep
    ],
)
def test_large_stacks_are_shared_evenly_among_the_workers(trials, max_members, workers, stacks):
    assert count_stacks(trials, max_members, workers) == stacks


def test_a_winner_of_a_resumed_stack_has_all_its_epochs(monkeypatch):
    flags = {"method": "gamblers", "trainer.max_epochs": 4}  # its warm-up is a stage of its own
    configs = [resolve("vehicle", flags | {"optimizer.lr": rate}) for rate in (0.01, 0.02)]
    plain = [Path("plain-0"), Path("plain-1")]
    assert not list(fit_stack(configs, plain, Path("plain")))

    def crash(self, trainer, module):
        if self.state.epochs == 3:
            raise KeyError

    folders = [Path("loser"), Path("winner")]
    contest = Contest({0, 1}, "abstention_loss", lambda *_: {0})
    monkeypatch.setattr(Checkpointing, "TRAINING_PER_SAVING", 0)
    with monkeypatch.context() as patch:
        patch.setattr(Divergence, "on_train_epoch_end", crash)
        with pytest.raises(KeyError):
            list(fit_stack(configs, folders, Path("search"), contest))
    assert Path("search/saved_epochs.txt").read_text() == "3"
    assert not list(fit_stack(configs, folders, Path("search"), contest))
    assert Run(Path("winner")).metrics_file() == Run(plain[1]).metrics_file()
    assert not Path("loser").exists()
