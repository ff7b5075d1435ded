"""The loss, the score and the metadata of training the two stages."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from monai.metrics import compute_dice
from torch import Tensor, nn
from torch.nn import functional as F

from ...data.errors import Refusal
from ...model.metadata import ModelMetadata
from .network import BRAIN, TwoStage
from .sampler import HeadSampler


class PartialLoss(nn.Module):
    """Cross-entropy plus soft Dice for each output of each stage, over the targets that are not NaN."""

    def forward(self, stages: Sequence[Tensor], targets: Sequence[Tensor]) -> Tensor:
        return torch.stack([self._stage(*pair) for pair in zip(stages, targets, strict=True)]).sum()

    @staticmethod
    def _stage(scores: Tensor, targets: Tensor) -> Tensor:
        known, label = ~targets.isnan(), targets.nan_to_num()
        entropy = F.binary_cross_entropy_with_logits(scores, label, known.float(), reduction="sum") / known.sum()
        probabilities, space = scores.sigmoid() * known, (2, 3, 4)
        # With squares, the best answer to a partial volume is that share, so summed probabilities are volumes.
        dice = (2 * (probabilities * label).sum(space) + 1) / ((probabilities**2 + label**2).sum(space) + 1)
        return 2 * entropy + (1 - dice).sum() / known.flatten(2).any(2).sum()


def crop_dice(output: Mapping[str, Any]) -> float:
    """Of an engine's output: the mean over the crops, each in its own protocol."""
    logits, targets = output["pred"][0].flatten(1)[:, None], output["label"][0].flatten(1)[:, None]
    dice = compute_dice((logits > 0) & ~targets.isnan(), targets > 0.5).nan_to_num()
    return float(dice.mean() + 0 * logits.sum())  # NaN if the logits are


def with_trainable_stages(network: TwoStage, has_whole_brains: bool, is_pretrained: bool) -> TwoStage:
    """Left and right labels alone would make the coarse stage forget the brain, so then it stays as it is."""
    if not (has_whole_brains or is_pretrained):
        raise Refusal(
            "--fine_tune false needs label files that mark the whole brain, and their --white_matter values: "
            "left and right labels alone cannot train the stage that finds the hippocampi"
        )
    network.coarse.requires_grad_(has_whole_brains)
    return network


class DescribeHeads:
    """Keeps the range of brain volumes that the coarse stage sees, and gives the masks `output_labels`."""

    def __init__(self, sampler: HeadSampler, output_labels: Mapping[str, int] | None = None) -> None:
        self.sampler, self.output_labels = sampler, output_labels

    def __call__(self, metadata: ModelMetadata) -> ModelMetadata:
        targets = [head.targets for head in self.sampler.sets[0] if head.targets]
        if volumes := [float(target.values[BRAIN].float().sum() * target.spacing.prod()) for target in targets]:
            metadata = metadata.with_calibration(brain_mm3=[round(min(volumes)), round(max(volumes))])
        return metadata.with_calibration(follows_extractor=True).with_output_labels(self.output_labels)
