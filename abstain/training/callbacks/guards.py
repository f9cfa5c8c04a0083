"""Callbacks that detect failed training: divergence, and a model that refuses everything."""

from collections.abc import Sequence
from typing import Any

from lightning import Callback, LightningModule, Trainer

from abstain.runtime.errors import warn
from abstain.training.callbacks.checkpoints import TrainingState
from abstain.training.run_module import RunModule


class Divergence(Callback):
    """Records the members that have diverged. Once all have, it ends the run before the next save.

    It checks only once an epoch, so that it does not stall the GPU.
    """

    def __init__(self, state: TrainingState) -> None:
        self.state = state

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, RunModule)
        state = self.state
        for member in module.diverged:
            if member not in state.diverged:
                state.diverged[member] = trainer.current_epoch + 1
                failure = module.failure_of(member)
                finding = failure.describe(state.epochs + 1, state.steps, len(module.steps))
                state.findings[member] = finding
        if len(state.diverged) == len(module.metrics):
            last = list(state.diverged)[-1]
            raise state.error_of(last)


class Collapse(Callback):
    """Warns once if the rejector refuses everything and the predictor has stopped improving.

    Refusing is right while the predictor is poor, so that alone is no reason to warn.
    """

    REFUSED = 0.99  # the rejection ratio that counts as refusing everything
    IMPROVEMENT = 0.005  # the smallest drop in error that counts as improving

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.states = [{"train": 1.0, "val": 1.0, "stalled": 0, "warned": False} for _ in names]

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, RunModule)
        # About a hundred steps, since short epochs are noisy; but 3 epochs at least and 10 at most.
        patience = min(max(3, round(100 / module.batches_per_epoch)), 10)
        for member, (state, metrics) in enumerate(zip(self.states, module.metrics, strict=True)):
            self._update_stall_count(state, metrics)
            if state["stalled"] < patience or state["warned"] or member in module.diverged:
                continue
            state["warned"] = True
            advice = (
                "mend.enabled, which guards against this, is on already. So the cost may be too "
                "low for this network: raise --cost, enlarge the backbone, or try --method chow."
                if module.recipe.mend
                else "Add --mend.enabled true: cross-entropy then keeps the predictor learning, "
                "and the rejector reads its scores."
            )
            which = f" of {self.names[member]}" if len(self.names) > 1 else ""
            warn(
                f"the model{which} refuses everything, and its predictor has not improved for "
                f"{patience} epochs ({metrics['val_error_without_abstention']:.1%} wrong). "
                f"{advice}"
            )

    def _update_stall_count(self, state: dict[str, float], metrics: dict[str, Any]) -> None:
        errors = {split: metrics[f"{split}_error_without_abstention"] for split in ("train", "val")}
        improved = {k: error for k, error in errors.items() if error <= state[k] - self.IMPROVEMENT}
        stalled = not improved and metrics["val_rejection_ratio"] >= self.REFUSED
        state |= {**improved, "stalled": state["stalled"] + 1 if stalled else 0}

    def state_dict(self) -> dict[str, Any]:
        return {"states": self.states}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.states = state_dict["states"]


def warn_if_refusing(module: RunModule, epochs: int) -> None:
    """Warn, after an early stop, if the model has not yet begun to answer."""
    if (module.metrics[0]["val_rejection_ratio"] or 0) >= Collapse.REFUSED:
        warn(
            f"training was stopped early, after epoch {epochs}, while the model still refuses "
            "everything. A rejector does that until its predictor is good enough, and the loss "
            "stays at c meanwhile. Raise EarlyStopping's patience, or --trainer.min_epochs."
        )
