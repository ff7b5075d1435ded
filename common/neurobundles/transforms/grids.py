"""Cropping and resampling volumes that are shaped (channel, R, A, S).

A volume on a model's grid has a border of one empty voxel on every side, so a place beyond its edge reads the nearest
voxel and finds empty space.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import ResampleToMatch
from nibabel import affines
from torch import Tensor
from torch.nn import functional as F

from ..data.geometry import Box

WITHIN_BORDER = (slice(None), *[slice(1, -1)] * 3)


def crop(volume: Tensor, start: Sequence[int], size: Sequence[int]) -> Tensor:
    """The block of `size` from `start`, which may reach beyond the volume."""
    for axis, (first, count) in enumerate(zip(start, size, strict=True), start=1):
        if first >= 0 and first + count <= volume.shape[axis]:
            volume = volume.narrow(axis, first, count)
        else:
            places = torch.arange(first, first + count, device=volume.device).clamp(0, volume.shape[axis] - 1)
            volume = volume.index_select(axis, places)
    return volume


def padded(volume: Tensor, empty: Sequence[float]) -> Tensor:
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
    """Where the centres of `voxels` (..., 3) lie in the brain's box of a volume with a border, from 0 to 1."""
    return (voxels - 0.5) / (shape - 2)


def voxels_within(region: Sequence[Sequence[float]], shape: Sequence[int]) -> tuple[slice, ...]:
    """The box of a volume with a border that covers `region`: the low and the high `fractions` along each axis."""
    return tuple(
        slice(1 + max(0, math.floor(low * (side - 2))), 1 + min(side - 2, math.ceil(high * (side - 2))))
        for low, high, side in zip(*region, shape, strict=True)
    )


def affine_of(volume: MetaTensor) -> np.ndarray:
    return np.asarray(volume.affine.cpu()).reshape(-1, 4, 4)[0]


def spacing_of(volume: MetaTensor) -> np.ndarray:
    """The voxel's size in millimetres, without the last digits in which formats differ."""
    return np.array([float(f"{mm:.6g}") for mm in affines.voxel_sizes(affine_of(volume))])


def placed_like(voxels: Tensor, volume: MetaTensor, voxel_to_voxel: np.ndarray | None = None) -> MetaTensor:
    """`voxels` with the metadata of `volume`. `voxel_to_voxel` maps their indices to its own, if those differ."""
    affine = affine_of(volume) if voxel_to_voxel is None else affine_of(volume) @ voxel_to_voxel
    return MetaTensor(voxels, meta={**volume.meta, "affine": torch.from_numpy(affine.copy())})


def cropped_to(volume: MetaTensor, box: Box) -> MetaTensor:
    """A view of `box`, in its true place."""
    shift = affines.from_matvec(np.eye(3), [span.start for span in box])
    return placed_like(volume.as_tensor()[(slice(None), *box)], volume, shift)


def box_within(volume: MetaTensor, whole_affine: np.ndarray) -> Box:
    """Where `volume` lies on the grid that it was cropped from."""
    corner = np.linalg.solve(whole_affine, affine_of(volume)[:, 3])[:3].round().astype(int).tolist()
    return tuple(slice(first, first + side) for first, side in zip(corner, volume.shape[1:], strict=True))


def bordered_to_source(shape: Sequence[int], source_shape: Sequence[int]) -> np.ndarray:
    """Maps the voxels of a volume that was resampled to `shape` and given a border to those of its source."""
    scale = np.divide(source_shape, shape)
    return np.asarray(affines.from_matvec(np.diag(scale), -scale / 2 - 0.5))


def has_grid(volume: MetaTensor, shape: Sequence[int], affine: np.ndarray) -> bool:
    return tuple(volume.shape[1:]) == tuple(shape) and np.allclose(affine_of(volume), affine, atol=1e-4)


def resampled_like(volume: MetaTensor, target: MetaTensor, mode: str) -> Tensor:
    """`volume` on the grid of `target`, for any two grids. `mode` is `bilinear` or `nearest`."""
    if has_grid(volume, target.shape[1:], affine_of(target)):
        return volume.as_tensor()
    source = MetaTensor(volume.as_tensor().float(), affine=torch.from_numpy(affine_of(volume)))
    matched: Any = ResampleToMatch(mode, "border", dtype=np.float32)(source, target)
    return matched.as_tensor().to(volume.dtype)
