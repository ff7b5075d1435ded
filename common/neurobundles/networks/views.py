"""Views: the boxes around a voxel that a patch-based network looks at.

Such a network has `views`, each box's sides along R, A and S, and `classify(patches, position)`.
A box with side `n` starts `n // 2` before its voxel.
"""

import torch
from torch import Tensor


def thin_axis_first(patch: Tensor, axis: int) -> Tensor:
    """Reorder (batch, channel, R, A, S) so that planes across `axis` are stacked first, as convolutions run best."""
    return torch.movedim(patch, 2 + axis, 2)


def crop_view(cube: Tensor, view: list[int], field: int) -> Tensor:
    """From a block that holds `field` voxels of context on every axis, keep the context that `view` needs."""
    for axis, side in enumerate(view):
        cube = cube.narrow(2 + axis, field // 2 - side // 2, cube.shape[2 + axis] - field + side)
    return cube
