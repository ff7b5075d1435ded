"""Cutting and resampling volumes that are shaped (channel, R, A, S).

A prepared volume has its brain mask as the last channel and a frame of one empty voxel on every side,
so a place beyond its edge reads the nearest voxel and finds empty space.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

FRAME = (slice(None), *[slice(1, -1)] * 3)  # indexes what lies within the frame


def cut(volume: Tensor, start: Sequence[int], size: Sequence[int]) -> Tensor:
    """The block of `size` from `start`, which may reach beyond the volume."""
    for axis, (first, count) in enumerate(zip(start, size, strict=True), start=1):
        if first >= 0 and first + count <= volume.shape[axis]:
            volume = volume.narrow(axis, first, count)
        else:
            places = torch.arange(first, first + count, device=volume.device).clamp(0, volume.shape[axis] - 1)
            volume = volume.index_select(axis, places)
    return volume


def framed(volume: Tensor, empty: Sequence[float]) -> Tensor:
    return torch.stack([F.pad(channel, (1,) * 6, value=value) for channel, value in zip(volume, empty, strict=True)])


def resample(volume: Tensor, shape: Sequence[int]) -> Tensor:
    """Linear resampling of the same extent, smoothed along the axes that lose voxels."""
    if tuple(volume.shape[1:]) == tuple(shape):
        return volume
    if all(new >= old for new, old in zip(shape, volume.shape[1:], strict=True)):
        return F.interpolate(volume[None], tuple(shape), mode="trilinear")[0]
    # PyTorch smooths in two dimensions only.
    planes = F.interpolate(volume, tuple(shape[1:]), mode="bilinear", antialias=True).flatten(2)
    rows: Tensor = F.interpolate(planes[None], (shape[0], planes.shape[2]), mode="bilinear", antialias=True)
    return rows.reshape(-1, *shape)


def resample_classes(classes: Tensor, shape: Sequence[int]) -> Tensor:
    return F.interpolate(classes[None], tuple(shape), mode="nearest-exact")[0]


def fractions(voxels: Tensor, shape: Tensor) -> Tensor:
    """Where the centres of `voxels` (..., 3) lie in the brain's box of a framed volume, from 0 to 1."""
    return (voxels - 0.5) / (shape - 2)


def voxels_within(region: Sequence[Sequence[float]], shape: Sequence[int]) -> tuple[slice, ...]:
    """The box of a framed volume that covers `region`: the low and the high `fractions` along each axis."""
    return tuple(
        slice(1 + max(0, math.floor(low * (side - 2))), 1 + min(side - 2, math.ceil(high * (side - 2))))
        for low, high, side in zip(*region, shape, strict=True)
    )
