"""Sliding windows over the contrasts and what `network_input` adds to them."""

from typing import Any

import torch
from torch import Tensor

from ...inferers.windows import WindowInferer
from .inputs import middle_of_mask, network_input


class TissueInferer(WindowInferer):
    """Takes whole brains from `ToTissueGridd`, whose `voxel_mm` it needs. Other arguments are `WindowInferer`'s."""

    def __init__(self, voxel_mm: float, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.voxel_mm = voxel_mm

    def predict(self, image: Tensor, mask: Tensor, network: Any, dtype: torch.dtype) -> Tensor:
        corner = -middle_of_mask(image.any(0))
        return super().predict(network_input(image, corner, self.voxel_mm), mask, network, dtype)
