"""What the last steps of training choose, for networks whose right choice is known."""

import math
import time

import pytest
import torch
from monai.data import MetaTensor
from torch import nn

from neurobundles.inferers.base import IMPOSSIBLE
from neurobundles.methods.dense3d.calibration import ChooseWindow
from neurobundles.methods.hippocampus_patch.calibration import FitPriorStrength
from neurobundles.model.metadata import ModelMetadata

METADATA = ModelMetadata("", {}, ["T1"], {"a": 1}, [1.0] * 3)


def case_of(image, label):
    volumes = {"image": image, "label": label.to(torch.uint8), "mask": torch.ones_like(label)}
    return {key: MetaTensor(volume) for key, volume in volumes.items()}


class Threshold(nn.Module):
    """Right in windows up to `longest`. In longer ones it is wrong, or raises."""

    def __init__(self, longest, raises=False):
        super().__init__()
        self.longest, self.raises = longest, raises

    def forward(self, image):
        is_too_long = max(image.shape[2:]) > self.longest
        if is_too_long and self.raises:
            raise RuntimeError("size mismatch")
        return torch.cat([-image, image], 1) * (-1 if is_too_long else 1)


@pytest.mark.parametrize(
    ("network", "seconds", "expected"),
    [
        (Threshold(1000), math.inf, (None, None)),
        (Threshold(64), math.inf, (64, None)),
        (Threshold(16), math.inf, (16, 8)),
        (Threshold(16, raises=True), math.inf, (16, 8)),
        (Threshold(1000), -1, (16, 8)),
    ],
)
def test_the_largest_window_that_keeps_the_dice_is_chosen_if_there_is_time(network, seconds, expected):
    image = torch.randn(1, 150, 16, 16, generator=torch.Generator().manual_seed(0))
    choose = ChooseWindow(network, 16, "fp32", cases=[case_of(image, image > 0)])
    chosen = choose(network, METADATA, time.monotonic() + seconds).calibration
    assert (chosen["window"], chosen["stride"]) == expected


@pytest.mark.parametrize("needed", [0.0, 0.3, 0.84])
def test_the_prior_strength_makes_the_volume_right(needed):
    """A voxel is labelled if its odds pass the correction; the true ones are those that pass `needed` of it."""
    odds = torch.linspace(-1, 3, 4000).view(1, 40, 10, 10)
    network = nn.Module()
    network.log_prior_ratio = torch.tensor([0.0, -2.0])
    fit = FitPriorStrength(cases=[case_of(odds, odds > 2 * needed)])
    fit.inferer = lambda image, _: torch.cat([torch.zeros_like(image), image.clamp_min(IMPOSSIBLE)], 1)
    assert fit(network, METADATA, math.inf).calibration["prior_strength"] == needed
