"""The LightningModule: one network and one loss a member. It knows no stages and no folders."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

from abstain.data.loader import Batch
from abstain.losses.margins import cross_entropy, margin
from abstain.losses.risks import Risk, mean_risk
from abstain.losses.surrogate import Surrogate
from abstain.models.heads import full_precision
from abstain.runs.model import Model
from abstain.training.config.sections import Mend
from abstain.training.members import Member, Members
from abstain.training.overhead import LeanModule
from abstain.training.samples import Figures, Heard, Judged, mean_figures

# Judging many batches at once is quicker, and this many scores may wait for it.
_WAITING_SCORES = 2**22
_SCALES = (1.0, 0.8, 0.64, 0.5, 0.4)


class Classifier(LeanModule):
    """Under DDP every rank sees the outputs of the whole batch, so all compute the same figures.

    After each epoch, `judged` holds its samples under "train" and "val", `figures` their sums for
    each run, `broken` the runs whose numbers are not finite, and `criterion` what each member's
    epoch is chosen by. An ensemble is one run, with the mean figures of its members.
    """

    def __init__(
        self,
        members: Members,
        make_optimiser: Callable[[list[nn.Parameter], int], Any] | None = None,
        mend: Mend | None = None,
        risk: Risk = mean_risk,
        compiled: bool = False,
    ) -> None:
        super().__init__()
        self.members, self.risk = members, risk
        self.make_optimiser, self.mend = make_optimiser, mend
        # Only training is compiled: scoring has other shapes, and would not repay compiling again.
        self._compiled = torch.compile(self.model.network.forward) if compiled else None
        self.judged: dict[str, Judged] = {}
        self.figures: list[Figures] = []
        self.broken: list[int] = []
        self.criterion = torch.empty(0)
        self._waiting: list[tuple[Heard, Tensor]] = []
        self._trained: list[Judged] = []
        self._validated: list[Heard] = []

    @property
    def model(self) -> Model:
        """For a user's callbacks."""
        return self.members.member.model

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        objective, heard, risk = self._for_all(self._learn, batch)
        self._waiting.append((heard, risk))
        if len(self._waiting) * heard.scores.numel() > _WAITING_SCORES:
            self._judge_waiting()
        return cast(Tensor, objective.sum() if self.members.shape else objective)

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self._validated.append(self.predict_step(batch, batch_idx))

    def predict_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> Heard:
        with full_precision(self.device):  # the epoch is chosen on the figures that get reported
            return cast(Heard, self._for_all(self._hear, batch))

    def on_validation_epoch_end(self) -> None:
        self._judge_waiting()
        trained, heard = Judged.join(self._trained), Heard.join(self._validated)
        self._trained, self._validated = [], []
        tunes = type(self.members.member.loss).tune is not Surrogate.tune
        if tunes and not self.members.variants:  # an ensemble is tuned once, as a whole
            self.members.update(self._tune, _where(trained.broken()), *heard[:3])
        risk = self.members.map(self._risk, heard).unsqueeze(-1).expand_as(heard.target)
        self.judged = {"train": trained, "val": self.members.map(self._judge, heard, risk)}
        self.broken = _where(trained.broken() | self.judged["val"].broken())
        parts = (
            each.figures(split, self.members.costs, self.risk)
            for split, each in self.judged.items()
        )
        self.figures = [train | val for train, val in zip(*parts, strict=True)]
        if self.members.variants:
            self.figures, self.broken = [mean_figures(self.figures)], [0] * bool(self.broken)
            self.criterion = self._pooled_risk(heard)
        else:
            losses = [figures["val_abstention_loss"] for figures in self.figures]
            self.criterion = torch.tensor(losses, dtype=torch.float64).view(self.members.shape)
        self._announce(self.figures[0])

    def configure_optimizers(self) -> Any:
        assert self.make_optimiser, "this Classifier was made only to predict"
        self._steps = int(self.trainer.estimated_stepping_batches)
        return self.make_optimiser([p for p in self.parameters() if p.requires_grad], self._steps)

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        # Lightning would step a plateau schedule after the checkpoint, and a resumed run would
        # miss that step. So that one is stepped in `_announce`.
        if not isinstance(scheduler, ReduceLROnPlateau):
            scheduler.step()

    def _for_all(self, step: Callable[[Member, Batch], Any], batch: Batch) -> Any:
        def one(member: Member, inputs: Tensor, target: Tensor, row: Tensor) -> Any:
            return step(member, Batch(inputs, target, row, batch.size))

        return self.members.map(one, *batch[:3])

    def _learn(self, member: Member, batch: Batch) -> tuple[Tensor, Heard, Tensor]:
        """What to descend; and without gradients, the outputs and each sample's batch's risk."""
        heard = self._hear(member, batch)
        with full_precision(self.device):
            objective = risk = self._risk(member, heard)
            if self.mend:
                left = 1 - self.global_step / self._steps if self.mend.fade else 1
                learning = self.risk(partial(cross_entropy, heard.scores), heard.target)
                objective = risk + self.mend.cross_entropy * left * learning
        said = Heard(heard.scores.detach(), heard.rejector.detach(), heard.target, heard.row)
        return objective, said, risk.detach().expand(batch.size)

    def _hear(self, member: Member, batch: Batch) -> Heard:
        network = (self.trainer.training and self._compiled) or member.model.network
        scores, rejector = network(batch.inputs)
        if self.trainer.world_size == 1:
            return Heard(scores, rejector, batch.target, batch.row)
        outputs = self._gather(torch.column_stack([scores, rejector]), batch.size)
        labels = self._gather(torch.column_stack([batch.target, batch.row]), batch.size)
        return Heard(outputs[:, :-1], outputs[:, -1], *labels.unbind(1))

    def _gather(self, share: Tensor, size: int) -> Tensor:
        shares = cast(Tensor, self.all_gather(share, sync_grads=share.requires_grad))
        return shares.flatten(0, 1)[:size]

    def _risk(self, member: Member, heard: Heard) -> Tensor:
        return self.risk(partial(member.loss, heard.scores, heard.rejector), heard.target)

    def _pooled_risk(self, heard: Heard) -> Tensor:
        """Of each variant over all folds: a fold that chose its own epoch would flatter itself.

        It is taken at the best of a few scales, since blending will mend overconfidence.
        """
        scaled = (Heard(heard.scores * s, heard.rejector * s, *heard[2:]) for s in _SCALES)
        risks = torch.stack([self.members.map(self._risk, each) for each in scaled]).cpu().double()
        by_fold = risks.view(len(_SCALES), -1, self.members.variants)
        return by_fold.mean(1).amin(0).repeat(by_fold.shape[1])

    def _tune(self, member: Member, scores: Tensor, rejector: Tensor, target: Tensor) -> None:
        member.loss.tune(scores, rejector, target, self.risk)

    def _judge(self, member: Member, heard: Heard, risk: Tensor) -> Judged:
        scores, rejector, target, _ = heard
        acceptance = member.loss.acceptance(scores, rejector)
        return Judged(
            risk, scores.argmax(1) != target, acceptance, margin(scores, target), rejector, target
        )

    def _judge_waiting(self) -> None:
        if self._waiting:
            heard, risks = zip(*self._waiting, strict=True)
            with torch.no_grad(), full_precision(self.device):
                judged = self.members.map(self._judge, Heard.join(heard), torch.cat(risks, -1))
            self._trained.append(judged)
            self._waiting = []

    def _announce(self, figures: Figures) -> None:
        """To the user's callbacks, loggers and schedule, which no stack has."""
        values = {name: torch.nan if value is None else value for name, value in figures.items()}
        if self.trainer.loggers:
            self.log_dict(values)
        else:  # `log_dict` takes as long as an epoch on a small table
            self.trainer.callback_metrics.update({k: torch.tensor(v) for k, v in values.items()})
        if isinstance(scheduler := self.lr_schedulers(), ReduceLROnPlateau):
            scheduler.step(values["val_abstention_loss"])


def _where(mask: Tensor) -> list[int]:
    return [number for number, holds in enumerate(mask.reshape(-1).tolist()) if holds]
