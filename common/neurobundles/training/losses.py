"""Losses that leave out `IGNORED` voxels. Targets are class numbers shaped (batch, 1, ...), as in MONAI."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from monai.losses import DeepSupervisionLoss
from torch import Tensor, nn
from torch.nn import functional as F

from ..sampling.batches import IGNORED

Loss = Callable[[Tensor, Tensor], Tensor]


class SegmentationLoss(nn.Module):
    """Cross-entropy plus `dice_weight` times the batch's soft Dice loss.

    `class_weights`, with the background's first, multiply the cross-entropy of each class's voxels.
    """

    def __init__(self, dice_weight: float = 0.0, class_weights: Sequence[float] | None = None) -> None:
        super().__init__()
        self.dice_weight, self.class_weights = dice_weight, class_weights

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        log_probabilities, targets = logits.log_softmax(1).flatten(2), targets.flatten(1).long()
        is_counted = targets != IGNORED
        weights = logits.new_tensor(self.class_weights) if self.class_weights else None
        entropy = F.nll_loss(log_probabilities, targets, weights, ignore_index=IGNORED, reduction="sum")
        loss = entropy / is_counted.sum().clamp_min(1)
        if not self.dice_weight:
            return loss
        probabilities = log_probabilities.exp() * is_counted[:, None]
        one_hot = targets[:, None] == torch.arange(logits.shape[1], device=logits.device)[:, None]
        overlap, total = (probabilities * one_hot).sum((0, 2)), probabilities.sum((0, 2)) + one_hot.sum((0, 2))
        return loss + self.dice_weight * (1 - ((2 * overlap + 1) / (total + 1)).mean())


class OnCountedVoxels(nn.Module):
    """Any loss for our samplers' targets. A batch that has ignored voxels reaches it as a single row of the others."""

    def __init__(self, loss: Loss) -> None:
        super().__init__()
        self.loss = loss

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        if isinstance(self.loss, SegmentationLoss):
            return self.loss(logits, targets)
        is_counted = targets[:, 0] != IGNORED
        if not is_counted.any():
            return 0 * logits.sum()
        if not is_counted.all():
            logits, targets = (batch.movedim(1, 0)[:, is_counted][None, ..., None, None] for batch in (logits, targets))
        return self.loss(
            logits, targets[:, 0].long() if isinstance(self.loss, nn.CrossEntropyLoss) else targets.float()
        )


def training_loss(loss: Any) -> Loss:
    """`loss` on the counted voxels, and on each level of a network with deep supervision."""
    levels: Any = loss if isinstance(loss, DeepSupervisionLoss) else DeepSupervisionLoss(loss)
    levels.loss = single = OnCountedVoxels(levels.loss)

    def total(logits: Any, targets: Tensor) -> Tensor:
        if isinstance(logits, Tensor) and logits.ndim == targets.ndim:
            return single(logits, targets)
        return levels(list(logits.unbind(1) if isinstance(logits, Tensor) else logits), targets.float())

    return total
