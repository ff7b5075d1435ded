"""Connected components, by faces."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..data.geometry import axes_in_memory_order


def components_of(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each voxel's component number, and each number's count of voxels. Number 0, all else, counts none."""
    numbers, count = ndimage.label(mask)
    sizes = np.bincount(numbers.ravel(), minlength=count + 1)
    sizes[0] = 0
    return numbers, sizes


def large_components(mask: np.ndarray, least_voxels: float = 0, least_share: float = 0) -> np.ndarray:
    """The largest component, and those that reach both `least_voxels` and that share of the largest."""
    order = axes_in_memory_order(mask)  # in any other, SciPy is slower
    numbers, sizes = components_of(mask.transpose(order))
    is_kept = sizes >= max(least_voxels, least_share * sizes.max())
    is_kept[sizes.argmax()] = True
    is_kept[0] = False
    return np.asarray(is_kept[numbers]).transpose(np.argsort(order).tolist())


def without_holes(mask: np.ndarray) -> np.ndarray:
    """Like SciPy's `binary_fill_holes`, which takes several times as long."""
    numbers, _ = ndimage.label(np.pad(~mask, 1, constant_values=True))
    return np.asarray(numbers[1:-1, 1:-1, 1:-1] != numbers[0, 0, 0])


def largest_component(probability: Tensor) -> Tensor:
    """`probability` in and next to its largest component, and 0 elsewhere."""
    largest = large_components(probability.cpu().numpy() > 0.5, least_voxels=np.inf)
    return probability * torch.from_numpy(ndimage.maximum_filter(largest, 3)).to(probability.device)
