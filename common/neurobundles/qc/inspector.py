"""A small network that estimates how far damage to a scan has moved its mask, and names the damage."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..model.loading import load_fused
from ..model.metadata import ModelMetadata
from ..networks.unet import unet
from ..runtime import exact_fp32
from ..transforms.artefacts import CAUSES

CELL = 2  # voxels along each axis. Scans of 1 and of 2 mm look alike in such cells.
SOUND = -1  # in place of a cause's number
IN_WORDS = {
    "motion": "motion, or a double image",
    "overlay": "ghosting or wrap-around",
    "saturation": "saturation, as bright tissue is clipped",
    "dropout": "signal dropout",
    "blank": "blank slices, or tissue that was cut away",
    "slices": "slices that are shifted or uneven",
    "noise": "noise",
    "blur": "blur or thick slices",
    "other": "an unusual artefact or contrast",
}


class Inspector(nn.Module):
    """Takes `cells_of` a scan and its probabilities, and gives logits for each cell.

    They are the share of it that each class has lost, the share that each has gained, and the `CAUSES`.
    """

    def __init__(self, in_channels: int, out_channels: int, widths: Sequence[int] = (16, 32, 64)) -> None:
        super().__init__()
        self.layers, self.side_multiple = unet(in_channels, out_channels, widths), 2 ** (len(widths) - 1)
        nn.init.constant_(self.layers[-1].bias, -5)  # type: ignore[arg-type]  # errors are rare

    def forward(self, cells: Tensor) -> Tensor:
        sides = cells.shape[2:]
        ends = [amount for side in reversed(sides) for amount in (0, -side % self.side_multiple)]
        logits: Tensor = self.layers(F.pad(cells, ends).contiguous(memory_format=torch.channels_last_3d))
        return logits[:, :, : sides[0], : sides[1], : sides[2]]


def metadata_of(features: Sequence[str], classes: Sequence[str], widths: Sequence[int]) -> ModelMetadata:
    outputs = [*(f"{name}_{change}" for change in ("lost", "gained") for name in classes), *CAUSES]
    numbers = {name: number for number, name in enumerate(outputs, start=1)}
    channels = [*features, *classes, "doubt"]
    return ModelMetadata(Inspector.__name__, {"widths": list(widths)}, channels, numbers, [], scores_background=False)


def pooled(volumes: Tensor) -> Tensor:
    return F.avg_pool3d(volumes.float(), CELL)


def cells_of(features: Tensor, probabilities: Tensor) -> Tensor:
    """Both are (channel, R, A, S), and the first of `probabilities` is the background's."""
    doubt = (1 - probabilities.amax(0, keepdim=True)).clamp_min_(0).sqrt_()
    return torch.cat([pooled(features), pooled(probabilities[1:]), 3 * pooled(doubt)])


def targets_of(probabilities: Tensor, sound: Tensor, cause: str | None) -> Tensor:
    """What the mask has lost and gained against that of the `sound` scan. The last channel is the cause's number."""
    numbers = torch.arange(1, len(sound)).view(-1, 1, 1, 1)
    found, wanted = (one.max(0).indices == numbers for one in (probabilities, sound))
    errors = pooled(torch.cat([wanted & ~found, found & ~wanted]))
    return torch.cat([errors, torch.full_like(errors[:1], CAUSES.index(cause) if cause else SOUND)])


def _parts(logits: Tensor) -> tuple[Tensor, Tensor]:
    """The errors' logits for each cell, and the causes' for each sample. Cells count by the error in them."""
    errors, causes = logits[:, : -len(CAUSES)], logits[:, -len(CAUSES) :]
    weights = errors.detach().sigmoid().sum(1, keepdim=True)
    return errors, (causes * weights).sum((2, 3, 4)) / weights.sum((2, 3, 4)).clamp_min(1e-9)


class InspectorLoss(nn.Module):
    """A sample counts less the more error is expected in it, since a status turns on small errors."""

    def __init__(self, cause_weight: float = 0.5, small_error: float = 0.002) -> None:
        super().__init__()
        self.cause_weight, self.small_error = cause_weight, small_error

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        errors, causes = _parts(logits)
        naming = F.cross_entropy(causes, targets[:, -1, 0, 0, 0].long(), ignore_index=SOUND, reduction="none")
        placing = F.binary_cross_entropy_with_logits(errors, targets[:, :-1], reduction="none").flatten(1).mean(1)
        expected = errors.detach().sigmoid().flatten(1).mean(1)
        return (placing / (expected + self.small_error) + self.cause_weight * naming).mean()


@dataclass(frozen=True)
class Verdict:
    quality: float  # the estimated Dice with the mask of a flawless scan, in the worst class
    worst: str  # that class
    cause: str

    def warnings(self, least_quality: float) -> list[str]:
        if self.quality >= least_quality:
            return []
        return [
            f"its quality is {self.quality:.3f}, lowest in {self.worst}; the likely cause is {IN_WORDS[self.cause]}"
        ]


@cache
def _network(weights: Path) -> nn.Module:
    return load_fused(Inspector, weights)


def inspect(weights: Path, features: Tensor, probabilities: Tensor, classes: Sequence[str]) -> Verdict:
    """The arguments are as for `cells_of`. It runs on the host, so that a case has one status on every machine."""
    cells = cells_of(features, probabilities).cpu()
    with torch.no_grad(), exact_fp32():
        errors, causes = _parts(_network(weights)(cells[None]))
    lost, gained = errors[0].sigmoid().sum((1, 2, 3)).chunk(2)
    found = cells[len(features) : -1].sum((1, 2, 3))
    right = (found - gained).clamp_min(0)
    quality, worst = (2 * right / (2 * right + lost + gained)).min(0)
    return Verdict(round(float(quality), 3), classes[int(worst)], CAUSES[int(causes.argmax())])
