"""Noticing that training has gone wrong."""

import warnings
from typing import Any

from lightning import Callback, LightningModule, Trainer

from abstain.errors import AbstainWarning, DivergedError
from abstain.training.module import Classifier


class Divergence(Callback):
    """Ends the run before a broken epoch is saved. Looking once an epoch never stalls a GPU."""

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, Classifier)
        for judged in module.judged.values():
            numbers = (judged.risk, judged.margin, judged.rejector)
            if (
                not all(each.isfinite().all() for each in numbers)
                or judged.acceptance.isnan().any()
            ):
                raise DivergedError(
                    f"the loss or the outputs turned NaN or infinite in epoch "
                    f"{trainer.current_epoch + 1}. Lower --optimizer.lr, set "
                    "--trainer.gradient_clip_val 1, or look for NaN in your data or your loss."
                )


class Collapse(Callback):
    """Warns once where the rejector refuses everything and the predictor has stopped improving.

    Refusing is right while the predictor is poor, so that alone is no reason to warn.
    """

    REFUSED, IMPROVEMENT = 0.99, 0.005

    def __init__(self) -> None:
        self.state = {"train": 1.0, "val": 1.0, "stalled": 0, "warned": False}

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, Classifier)
        figures: dict[str, Any] = module.figures
        errors = {split: figures[f"{split}_error_without_abstention"] for split in module.judged}
        state = self.state
        improved = {k: error for k, error in errors.items() if error <= state[k] - self.IMPROVEMENT}
        stalled = not improved and figures["val_rejection_ratio"] >= self.REFUSED
        state |= {**improved, "stalled": state["stalled"] + 1 if stalled else 0}

        # About a hundred steps, since short epochs are noisy; but 3 epochs at least and 10 at most.
        patience = min(max(3, round(100 / trainer.num_training_batches)), 10)
        if state["stalled"] >= patience and not state["warned"]:
            state["warned"] = True
            mend = (
                "The mend against collapse is on already, so the cost may be too low for this "
                "network: raise --cost, enlarge the backbone, or try --method chow."
                if module.mend
                else "Add --mend.enabled true: cross-entropy then keeps the predictor learning, "
                "and the rejector reads its scores."
            )
            warnings.warn(
                f"the model refuses everything, and its predictor has not improved for {patience} "
                f"epochs ({errors['val']:.1%} wrong). {mend}",
                AbstainWarning,
                stacklevel=1,
            )

    def state_dict(self) -> dict[str, Any]:
        return self.state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.state = state_dict
