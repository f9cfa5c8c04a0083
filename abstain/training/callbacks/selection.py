"""Callbacks that keep the best epoch by validation, and that record test curves."""

import math
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from abstain.data.module import DataModule
from abstain.losses.outcomes import Labels
from abstain.losses.rule import best_guess
from abstain.losses.surrogate import take_terms
from abstain.runs import migrate
from abstain.training.run_module import RunModule, ScoredBatches


class Selection(Callback):
    """Keeps each member's weights from its best epoch. In a tie, the later epoch wins.

    From the epoch `latest_from` on, it always keeps the latest weights, whatever validation shows.

    Args:
        swapped: whether another callback may swap in other weights for validation, such as a
            moving average. The weights that were validated are then the ones kept.
    """

    def __init__(self, swapped: bool = False) -> None:
        self.best: dict[str, Any] = {}
        self.latest_from: float = math.inf
        self.swapped = swapped
        self._validated: dict[str, torch.Tensor] = {}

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
            self._validated = _copy_to_cpu(module.model.network.state_dict(prefix="network."))

    def keep_current(self, module: RunModule, epoch: int) -> None:
        """Keep the current weights as the best, whatever validation has shown."""
        self.best["weights"] = _copy_to_cpu(module.weights())
        self.best["epoch"] = torch.full_like(self.best["epoch"], epoch)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, RunModule)
        loss = module.criterion.clone()
        # The tolerance is for equal losses that come from different counts and round differently.
        better = loss <= self.best.get("loss", loss) + 1e-12
        better |= trainer.current_epoch >= self.latest_from
        if not better.any():
            return
        weights = module.weights() | self._validated
        epoch = trainer.current_epoch + 1
        if better.all():
            epochs = torch.full_like(loss, epoch, dtype=torch.int64)
            self.best = {"loss": loss, "epoch": epochs, "weights": _copy_to_cpu(weights)}
            return
        members = better.nonzero()[:, 0]
        self.best["loss"][members] = loss[members]
        self.best["epoch"][members] = epoch
        for name, tensor in weights.items():
            self.best["weights"][name][members] = tensor[members].to(self.best["weights"][name])

    def state_dict(self) -> dict[str, Any]:
        return self.best

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = state_dict | {"weights": migrate.scorer_weights(state_dict["weights"])}


def _copy_to_cpu(state: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {name: tensor.to("cpu", copy=True) for name, tensor in state.items()}


class TestCurves(Callback):
    """Adds the test loss and error to each epoch's metrics. Nothing is chosen by them."""

    def __init__(self, data: DataModule) -> None:
        self.data = data

    @torch.no_grad()
    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, RunModule)
        batches = map(trainer.strategy.batch_to_device, self.data.test_dataloader())
        per_sample = module.recipe.per_sample
        scored = ScoredBatches()
        for batch in batches:
            scored.add(*module.score(batch, with_loss=not per_sample))
        logits, rejector, target, _ = scored.outputs.joined()
        if per_sample:
            by_row = module.loss(logits, rejector, target)
        else:
            by_row = scored.losses.joined()
            take_terms(module.loss)  # discards the terms logged for the test batches
        module.metrics[0] |= {
            "test_surrogate_loss": float(by_row.mean()),
            "test_error_without_abstention": float(Labels(target).error(best_guess(logits))),
        }
