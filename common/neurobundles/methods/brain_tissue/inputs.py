"""What the network sees, alike in training and inference."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ...transforms.augmentation import blurred

CONTRASTS = ("T1", "T2")
EXTRA_CHANNELS = ("has_T1", "has_T2", "right", "anterior", "superior", "detail_T1", "detail_T2")
ADULT_MASK_MM3 = 1.4e6
LEAST_INTENSITY = 0.05  # of the brain's median; 0 stands for no scan
RADIUS_MM, NEARBY_MM = 50, 5.5


def voxel_scale(mask_mm3: float) -> float:
    """Every brain gets about as many voxels as an adult's: at birth it is 0.7 times as wide, and as folded."""
    return float((mask_mm3 / ADULT_MASK_MM3) ** (1 / 3))


def network_input(images: Tensor, corner: Sequence[float] | np.ndarray, voxel_mm: float) -> Tensor:
    """`images` (2, R, A, S) and `EXTRA_CHANNELS`. The first voxel lies `corner` voxels from the middle of the mask.

    In the logarithm a bias field is only an offset. The position tells apart structures that look alike in a crop.
    """
    is_present = images > 0
    logarithms = images.clamp(LEAST_INTENSITY, 6).add_(0.2).div_(1.2).log_().mul_(4).mul_(is_present)
    lines = [
        (torch.arange(side, device=images.device) + float(start)) * (voxel_mm / RADIUS_MM)
        for side, start in zip(images.shape[1:], corner, strict=True)
    ]
    positions = torch.stack(torch.meshgrid(*lines, indexing="ij")).mul_(is_present[0] | is_present[1])
    return torch.cat([logarithms, is_present, positions, _detail(logarithms, is_present, NEARBY_MM / voxel_mm)])


def _detail(images: Tensor, is_present: Tensor, sigma: float) -> Tensor:
    """Each voxel against those nearby, over their spread: the same whether the contrast is strong or faint."""
    weights = blurred(is_present.float(), sigma).add_(1e-3)
    detail = (images - blurred(images, sigma).div_(weights)).mul_(is_present)
    return detail.div_(blurred(detail.abs(), sigma).div_(weights).add_(0.08))


def middle_of_mask(mask: Tensor) -> np.ndarray:
    """The mean index of its voxels."""
    counts = [mask.sum([other for other in range(3) if other != axis]).cpu().numpy() for axis in range(3)]
    return np.array([np.arange(len(count)) @ count / max(count.sum(), 1) for count in counts])
