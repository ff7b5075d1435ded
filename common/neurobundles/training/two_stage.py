"""The loss, the score and the last step of training the two-stage network."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..model.building import description_of
from ..model.description import Description
from ..networks.two_stage import BRAIN
from ..transforms.head_sampler import HeadSampler


class PartialLoss(nn.Module):
    """Cross-entropy plus soft Dice for each output of each stage, over the targets that are not NaN."""

    def forward(self, stages: Sequence[Tensor], targets: Sequence[Tensor]) -> Tensor:
        return torch.stack([self._stage(*pair) for pair in zip(stages, targets, strict=True)]).sum()

    @staticmethod
    def _stage(scores: Tensor, targets: Tensor) -> Tensor:
        known, truth = ~targets.isnan(), targets.nan_to_num()
        entropy = F.binary_cross_entropy_with_logits(scores, truth, known.float(), reduction="sum") / known.sum()
        probabilities, space = scores.sigmoid() * known, (2, 3, 4)
        # With squares, the best answer to a partial volume is that share, so summed probabilities are volumes.
        dice = (2 * (probabilities * truth).sum(space) + 1) / ((probabilities**2 + truth**2).sum(space) + 1)
        return 2 * entropy + (1 - dice).sum() / known.flatten(2).any(2).sum()


def crop_dice(stages: Sequence[Tensor], targets: Sequence[Tensor]) -> float:
    """The mean over the crops, each in its own protocol."""
    known = ~targets[0].isnan().flatten(1)
    marked, true = (stages[0].flatten(1) > 0) & known, targets[0].flatten(1) > 0.5
    dice = 2 * (marked & true).sum(1) / (marked.sum(1) + true.sum(1)).clamp_min(1)
    return float(dice.mean() + 0 * stages[0].sum())  # NaN if the scores are


def with_teachable_stages(network: Any, white_matter: Sequence[int] | None) -> nn.Module:
    """Left and right labels alone would make the coarse stage forget the brain, so then it stays as it is."""
    network.coarse.requires_grad_(bool(white_matter or description_of(network).phantom_size))
    return network


class DescribeHeads:
    """Keeps the range of brain volumes that the coarse stage has seen, and gives the masks `output_labels`."""

    def __init__(self, sampler: HeadSampler, output_labels: Mapping[str, int] | None = None) -> None:
        self.sampler, self.output_labels = sampler, output_labels

    def __call__(self, network: nn.Module) -> Description:
        description = description_of(network)
        targets = [head.targets for head in self.sampler.sets[0] if head.targets]
        if volumes := [float(field.values[BRAIN].float().sum() * field.spacing.prod()) for field in targets]:
            description = description.with_inference(brain_mm3=[round(min(volumes)), round(max(volumes))])
        if self.output_labels:
            classes = {name: self.output_labels[name] for name in description.classes}
            description = replace(description, classes=classes, others_are_background=False)
        return description
