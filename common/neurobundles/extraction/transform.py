"""Brain extraction as a step of preprocessing."""

import threading
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import MapTransform
from torch import Tensor, nn

from ..model.loading import load_network
from ..networks.fusing import fused_copy
from ..runtime import checked_device, exact_fp32
from ..transforms.augmentation import along_axes
from ..transforms.grids import placed_like, spacing_of
from ..transforms.preprocessing import MAX_EXTENT_MM, require_size_of_a_head, signal_of
from ..transforms.volumes import PlacedVolume
from .finding import LEAST_BRAIN_MM3, LEAST_SCALP, FoundBrain, find_brain
from .network import BRAIN, VAULT, BrainExtractor

WEIGHTS = Path(__file__).with_name("extractor.pt")
MOST_LEFT_BY_STRIPPING = 0.02  # of the vault's volume
LOADING = threading.Lock()  # two threads that each put back the random state would leave another


class ExtractBraind(MapTransform):
    """Give a head in `image` (RAS order, any intensity scale) a `mask` of all within its dura.

    A scan that has a `mask`, is stripped already, or shows no brain, gets none. `brains` gets a `FoundBrain` for the
    first contrast and for each of `partners`. `intracranial_mm3` is None without a skull to measure it by.
    """

    def __init__(self, device: str = "cpu", weights: str | Path = WEIGHTS) -> None:
        super().__init__("image")
        self.device, self.weights = checked_device(device), Path(weights)

    @cached_property
    def network(self) -> nn.Module:
        # Always fp32: the mask sets the grid of later steps, and should be the same on every machine.
        with LOADING:
            return fused_copy(load_network(BrainExtractor, self.weights), torch.float32).to(self.device)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image, partners = data["image"], data.get("partners", [])
        brains = [self.find(image), *(self.find(partner, looks_again=lambda _: False) for partner in partners)]
        case = {**data, "brains": brains, "intracranial_mm3": None}
        beyond, scalp = brains[0].signal_around
        if not brains[0].is_plausible or beyond < MOST_LEFT_BY_STRIPPING:
            return case
        mask = mask_of(brains[0], image)
        if scalp > LEAST_SCALP:
            case["intracranial_mm3"] = round(float(mask.count_nonzero() * spacing_of(image).prod()), 1)
        return {"mask": placed_like(mask, image), **case}

    def find(self, image: MetaTensor, looks_again: Callable[[FoundBrain], bool] = lambda _: True) -> FoundBrain:
        require_size_of_a_head(image)
        return find_brain(signal_of(image, margin_mm=9), self._logits, looks_again)

    def _logits(self, head: Tensor) -> Tensor:
        with torch.no_grad(), exact_fp32():
            return self.network(head.to(self.device, memory_format=torch.channels_last_3d)).cpu()


def may_hold_a_brain(image: MetaTensor) -> bool:
    """By its extent alone. A crop around a hippocampus does not."""
    extent = spacing_of(image) * image.shape[1:]
    return bool(extent.prod() > 3 * LEAST_BRAIN_MM3 and extent.max() <= MAX_EXTENT_MM)


def mask_of(found: FoundBrain, image: MetaTensor) -> Tensor:
    """The vault, and any voxel that may well be brain, on the grid of `image`."""
    shares = found.shares.values[[VAULT]].maximum(2.5 * found.shares.values[[BRAIN]]).clamp_max(1)
    return voxels_over_half(found.shares.with_values(shares), image)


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
