"""Brain extraction as a step of preprocessing."""

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import MapTransform
from torch import Tensor, nn

from ..model.loading import load_fused
from ..runtime import checked_device, exact_fp32
from ..transforms.augmentation import along_axes
from ..transforms.grids import placed_like, spacing_of
from ..transforms.preprocessing import MAX_EXTENT_MM, require_size_of_a_head, signal_of
from ..transforms.volumes import PlacedVolume
from .finding import LEAST_BRAIN_MM3, FoundBrain, find_brain
from .network import BrainExtractor

WEIGHTS = Path(__file__).with_name("extractor.pt")


class ExtractBraind(MapTransform):
    """Give a head in `image` (RAS order, any intensity scale) a `mask` of all within its dura.

    A scan that has a `mask`, is stripped already, or shows no brain, gets none. `brains` gets a `FoundBrain` for the
    first contrast and for each of `partners`.
    """

    def __init__(self, device: str = "cpu", weights: str | Path = WEIGHTS) -> None:
        super().__init__("image")
        self.device, self.weights = checked_device(device), Path(weights)

    @cached_property
    def network(self) -> nn.Module:
        # Always fp32: the mask sets the grid of later steps, and should be the same on every machine.
        return load_fused(BrainExtractor, self.weights).to(self.device)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image, partners = data["image"], data.get("partners", [])
        brains = [self.find(image), *(self.find(partner, looks_again=lambda _: False) for partner in partners)]
        if "mask" in data or not brains[0].is_plausible or brains[0].is_stripped:
            return {**data, "brains": brains}
        return {**data, "brains": brains, "mask": placed_like(voxels_over_half(brains[0].inside, image), image)}

    def find(self, image: MetaTensor, looks_again: Callable[[FoundBrain], bool] | None = None) -> FoundBrain:
        require_size_of_a_head(image)
        return find_brain(signal_of(image, margin_mm=9), self._logits, looks_again)

    def _logits(self, head: Tensor) -> Tensor:
        with torch.no_grad(), exact_fp32():
            return self.network(head.to(self.device, memory_format=torch.channels_last_3d)).cpu()


def may_hold_a_brain(image: MetaTensor) -> bool:
    """By its extent alone. A crop around a hippocampus does not."""
    extent = spacing_of(image) * image.shape[1:]
    return bool(extent.prod() > 3 * LEAST_BRAIN_MM3 and extent.max() <= MAX_EXTENT_MM)


def voxels_over_half(coarse: PlacedVolume, image: MetaTensor) -> Tensor:
    """Where `coarse` is over 0.5 when it is interpolated linearly to the grid of `image`."""
    shares, spacing = coarse.values[0], spacing_of(image)
    box, matrices = [], []
    for axis, (side, mm) in enumerate(zip(image.shape[1:], spacing, strict=True)):
        places = ((np.arange(side) + 0.5) * mm - coarse.corner[axis]) / coarse.spacing[axis] - 0.5
        weights = (1 - np.abs(places[:, None] - np.arange(shares.shape[axis]))).clip(0)
        highest = shares.amax([other for other in range(3) if other != axis]).numpy()
        within = np.flatnonzero(weights @ highest > 0.5)
        box.append(slice(within[0], within[-1] + 1) if len(within) else slice(0, 1))
        matrices.append(weights[box[-1]])
    mask = torch.zeros(image.shape[1:], dtype=torch.bool)
    mask[tuple(box)] = along_axes(shares[None, None], matrices)[0, 0] > 0.5
    return mask[None]
