"""The last steps of a run: settings for the inferer, measured on validation cases and kept in the model file."""

import logging
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn

from ..inference.inferer import VolumeInferer
from ..inference.patch_cnn import PatchInferer
from ..inference.windows import WindowInferer
from ..model.building import description_of
from ..model.description import Description
from ..transforms.region import cut
from .datasets import PreparedCases, WholeVolumes
from .validation import mean_dice

log = logging.getLogger(__name__)

DICE_TOLERANCE = 0.002
LONGEST_SIDE = 160  # a cube of it holds more than the largest window
ENOUGH_VOXELS = 6_000_000  # two brains at 1 mm show a difference, and more would eat into the time budget


class Calibration:
    """Works on a few validation cases, or on training cases if there are none."""

    def __init__(self, val_cases: PreparedCases, train_cases: PreparedCases, device: str, precision: str) -> None:
        self.split, self.dataset = ("validation", val_cases) if len(val_cases) else ("training", train_cases)
        self.device, self.precision = device, precision

    def cases(self) -> list[tuple[Tensor, Tensor]]:
        count = max(1, min(20, ENOUGH_VOXELS // self.dataset[0]["label"].numel()))
        return [
            (image.to(self.device), truth.to(self.device)) for image, truth in islice(WholeVolumes(self.dataset), count)
        ]


class ChooseWindow(Calibration):
    """Finds the largest windows that score as well as half-overlapping ones of the training crop's size."""

    def __init__(self, crop_size: int, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.crop_size = crop_size

    def cases(self) -> list[tuple[Tensor, Tensor]]:
        """Their middles, as small windows over a whole finely sampled brain would take minutes."""
        middles = []
        for image, truth in super().cases():
            sides = [min(side, LONGEST_SIDE) for side in truth.shape[1:]]
            start = [(whole - side) // 2 for whole, side in zip(truth.shape[1:], sides, strict=True)]
            middles.append((cut(image[0], start, sides)[None], cut(truth, start, sides)))
        return middles

    def __call__(self, network: nn.Module) -> Description:
        network.to(self.device)
        safe = {"window": self.crop_size, "stride": self.crop_size // 2}
        reference = self._dice(network, safe)
        for window in (None, *(side for side in (128, 96, 64) if side > self.crop_size)):
            candidate = {"window": window, "stride": None}
            if (dice := self._dice(network, candidate)) >= reference - DICE_TOLERANCE:
                chosen = f"windows of side {window}" if window else "whole volumes"
                log.info(
                    "Inference will take %s: their Dice is %.4f, and %.4f in small windows", chosen, dice, reference
                )
                return description_of(network)
        log.info("Inference will take small windows, which are slower, as larger ones lose Dice")
        return description_of(network).with_inference(**safe)

    def _dice(self, network: Any, choice: dict[str, Any]) -> float:
        network.description = description_of(network).with_inference(**choice)
        inferer = WindowInferer(self.precision)
        scores = [mean_dice(inferer(image, network), truth) for image, truth in self.cases()]
        return sum(scores) / len(scores)


class ScoreSingleContrasts(Calibration):
    """Tells how well each contrast does alone, as validation shows them only together."""

    def __init__(self, inferer: VolumeInferer, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.inferer = inferer

    def __call__(self, network: nn.Module) -> Description:
        description = description_of(network)
        network.to(self.device)
        for name in description.channels if description.takes_single_contrasts else ():
            scores = []
            for image, truth in self.cases():
                kept = image.new_tensor([*(other == name for other in description.channels), True])  # and the mask
                scores.append(mean_dice(self.inferer(image * kept.view(-1, 1, 1, 1), network), truth))
            log.info("With %s alone, Dice on %s cases is %.4f", name, self.split, sum(scores) / len(scores))
        return description


class FitPriorStrength(Calibration):
    """Finds how much prior correction makes the labelled volume right on average.

    Without it, balanced sampling swells the masks. All of it shrinks them, as edges were sampled on both sides alike.
    """

    def __call__(self, network: Any) -> Description:
        network.to(self.device)
        inferer, strengths = PatchInferer(self.precision), torch.linspace(0, 1, 51)
        excess = torch.zeros(len(strengths))
        for image, truth in self.cases():
            probabilities = inferer(image, network)[0].flatten(1)
            scores = probabilities[:, probabilities[0] < 1].log()
            for index, strength in enumerate(strengths.tolist()):
                labelled = (scores + strength * network.log_prior_ratio[:, None]).max(0).indices.count_nonzero()
                excess[index] += int(labelled - truth.count_nonzero())
        strength = round(float(strengths[excess.abs().argmin()]), 2)
        log.info("A prior correction of strength %.2f makes the volumes right", strength)
        return description_of(network).with_inference(prior_strength=strength)
