"""Scoring each epoch's model: keeping the best on validation data, and curves on test data."""

import math
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from abstain.data.module import DataModule
from abstain.losses.outcomes import Labels
from abstain.losses.rule import best_guess
from abstain.losses.surrogate import take_terms
from abstain.metrics.samples import concatenate
from abstain.runs import migrate
from abstain.training.run_module import RunModule


class Selection(Callback):
    """Remembers each member at its best epoch, the later one in a tie.

    With `swapped`, another callback may put other weights in place while it validates, such as a
    moving average. Those are the ones that were judged, and so the ones to keep. From the
    epoch `latest_from` on, it keeps the latest, whatever validation shows.
    """

    def __init__(self, swapped: bool = False) -> None:
        self.best: dict[str, Any] = {}
        self.latest_from: float = math.inf
        self.swapped, self._validated = swapped, dict[str, torch.Tensor]()

    def on_validation_batch_start(
        self,
        trainer: Trainer,
        module: LightningModule,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        assert isinstance(module, RunModule)
        if self.swapped and batch_idx == 0:
            self._validated = _copied(module.model.network.state_dict(prefix="network."))

    def keep_current(self, module: RunModule, epoch: int) -> None:
        """Take the present weights for the best, whatever validation has shown."""
        self.best["weights"] = _copied(module.weights())
        self.best["epoch"] = torch.full_like(self.best["epoch"], epoch)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, RunModule)
        loss = module.criterion.clone()
        # Equal losses from other counts may round apart.
        better = loss <= self.best.get("loss", loss) + 1e-12
        better |= trainer.current_epoch >= self.latest_from
        if not better.any():
            return
        weights, epoch = module.weights() | self._validated, trainer.current_epoch + 1
        if better.all():
            epochs = torch.full_like(loss, epoch, dtype=torch.int64)
            self.best = {"loss": loss, "epoch": epochs, "weights": _copied(weights)}
            return
        members = better.nonzero()[:, 0]
        self.best["loss"][members], self.best["epoch"][members] = loss[members], epoch
        for name, each in weights.items():
            self.best["weights"][name][members] = each[members].to(self.best["weights"][name])

    def state_dict(self) -> dict[str, Any]:
        return self.best

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = state_dict | {"weights": migrate.scorer_weights(state_dict["weights"])}


def _copied(state: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {name: each.to("cpu", copy=True) for name, each in state.items()}


class TestCurves(Callback):
    """Adds the test loss and error to each epoch's metrics. Nothing is chosen by them."""

    def __init__(self, data: DataModule) -> None:
        self.data = data

    @torch.no_grad()
    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, RunModule)
        moved = map(trainer.strategy.batch_to_device, self.data.test_dataloader())
        per_sample = module.recipe.per_sample
        batches, losses = zip(*(module.score(each, not per_sample) for each in moved), strict=True)
        scores, rejector, target, _ = concatenate(batches)
        if per_sample:
            by_row = module.loss(scores, rejector, target)
        else:
            by_row = torch.cat(
                [x.expand_as(b.target) for x, b in zip(losses, batches, strict=True)]
            )
            take_terms(module.loss)
        module.metrics[0] |= {
            "test_surrogate_loss": float(by_row.mean()),
            "test_error_without_abstention": float(Labels(target).error(best_guess(scores))),
        }
