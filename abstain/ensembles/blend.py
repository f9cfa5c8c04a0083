"""A weighted blend of members, each of which has a model for every cross-validation fold."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from abstain.ensembles.members import FoldRows, Member
from abstain.losses.batch import Output
from abstain.losses.numerics import minimise
from abstain.networks.network import Network

Loss = Callable[[Tensor, Tensor], Tensor]  # of the scores and the rejector
_ROWS_AT_ONCE = 1024
_LEAST_SHARE = 0.04  # of the blend's spread, for a member to be worth its time in serving
_PENALTY_ROWS = 20.0  # the penalty on unequal weights counts as much as this many rows
_SCALES = [2 ** (step / 3) for step in range(-6, 5)]


class Blend(nn.Module):
    """Adds up its members' scores with `weights`: first each variant of the network, then `others`.

    Args:
        networks: fold by fold, `variants` for each. They are trained as one stack, by Lightning.
        width: the networks read only this many of the inputs.
    """

    weights: Tensor

    def __init__(
        self, networks: Sequence[Network], variants: int, width: int, others: Sequence[Member] = ()
    ) -> None:
        super().__init__()
        self.members = nn.ModuleList(networks)
        self.variants = variants
        self.width = width
        self.others = tuple(others)
        for member in others:
            self.add_module(member.name, member)
        count = variants + len(others)
        self.register_buffer("weights", torch.full((count,), 1 / count))

    def forward(self, inputs: Tensor) -> Output:
        """Blend the members. Their outputs stand in for the features."""
        networks = self._network_outputs(inputs[:, : self.width], list(self.members))
        zeros = networks[:, :-1, 0] * 0
        others = [member(inputs) if member.fitted else zeros for member in self.others]
        return self.combine(_side_by_side(networks, others))

    def combine(self, outputs: Tensor, weights: Tensor | None = None) -> Output:
        """Blend the members' scores and rejectors, [B, K + 1, members]."""
        blended = (outputs * (self.weights if weights is None else weights)).sum(2)
        return Output(blended[:, :-1], blended[:, -1], outputs.flatten(1))

    def fit_members(
        self, rows: FoldRows, watch: Callable[[Sequence[Member]], Iterable[Member]] = iter
    ) -> tuple[Tensor, Tensor]:
        """Fit all members but the networks, which must have been trained already.

        Args:
            watch: iterates over the members, so that it can show the progress.

        Returns:
            The validation rows of all folds in order, and each member's out-of-fold outputs for
            them, [N, K + 1, members].
        """
        parts = []
        for fold, (_, val) in enumerate(rows.folds):
            of_fold = list(self.members)[fold * self.variants : (fold + 1) * self.variants]
            for batch in val.split(_ROWS_AT_ONCE):
                parts.append(self._network_outputs(rows.inputs(batch), of_fold))
        networks = torch.cat(parts)
        zeros = networks[:, :-1, 0] * 0
        others = [torch.cat(member.fit(rows) or [zeros]) for member in watch(self.others)]
        val_rows, order = torch.cat([val for _, val in rows.folds]).sort()
        return val_rows, _side_by_side(networks, others)[order]

    def fit_weights(
        self, outputs: Tensor, loss: Loss, keep_networks: bool, regularised: bool
    ) -> None:
        """Find the weights of least loss, drop the members that hardly count, and find them again.

        Args:
            outputs: each member's out-of-fold outputs, from `fit_members`.
            keep_networks: never drop a network, since no other member has a rejector.
            regularised: whether to penalise unequal weights, and to drop members at all.
        """
        penalty_rows = _PENALTY_ROWS if regularised else 0.0
        least_share = _LEAST_SHARE if regularised else 0.0

        def best_scale(member: Tensor) -> float:
            return min(_SCALES, key=lambda x: float(loss(x * member[:, :-1], x * member[:, -1])))

        scales = torch.tensor([best_scale(member) for member in outputs.unbind(2)])

        def best_weights(kept: Tensor) -> Tensor:
            def penalised_loss(log_weights: Tensor) -> Tensor:
                weights = log_weights.exp() * kept
                inequality = (weights / scales)[kept].var(correction=0) * kept.sum()
                scores, rejector, _ = self.combine(outputs, weights)
                return loss(scores, rejector) + penalty_rows * inequality / len(outputs)

            equal = (1 / kept.sum()).log().repeat(len(kept))
            return minimise(penalised_loss, equal).clamp(max=1).exp() * kept

        usable = torch.tensor([True] * self.variants + [member.fitted for member in self.others])
        weights = best_weights(usable)
        centred_scores = outputs[:, :-1] - outputs[:, :-1].mean(0)
        spread = weights * centred_scores.std(1).mean(0)
        kept = usable & (spread >= least_share * spread.sum())
        kept[: self.variants] |= keep_networks
        self.weights.copy_(weights if kept.equal(usable) else best_weights(kept))
        for member, is_kept in zip(self.others, kept[self.variants :], strict=True):
            if not is_kept:
                member.drop()

    def describe_weights(self) -> str:
        """Say which members the blend has kept, and what their weights mean."""
        weights = self.weights.tolist()
        by_name = {"networks": sum(weights[: self.variants])}
        for member, weight in zip(self.others, weights[self.variants :], strict=True):
            by_name[member.name.replace("_", " ")] = weight
        kept = ", ".join(f"{name} {weight:.2f}" for name, weight in by_name.items() if weight)
        return (
            f"The blend adds up its members' scores with these weights: {kept}. The weights also "
            "set how confident it is, so they need not sum to 1."
        )

    def _network_outputs(self, inputs: Tensor, networks: Sequence[nn.Module]) -> Tensor:
        """Return each variant's scores and rejector, averaged over folds: [B, K + 1, variants]."""
        outputs = []
        for network in networks:
            scores, rejector, _ = network(inputs)
            outputs.append(torch.cat([scores, rejector[:, None]], 1))
        means = [torch.stack(outputs[n :: self.variants]).mean(0) for n in range(self.variants)]
        return torch.stack(means, 2)


def _side_by_side(networks: Tensor, others: Sequence[Tensor]) -> Tensor:
    """Append the other members' scores to the networks' outputs, each with a rejector of 0."""
    return torch.cat([networks, *(F.pad(scores, (0, 1))[..., None] for scores in others)], 2)
