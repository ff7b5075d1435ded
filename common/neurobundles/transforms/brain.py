"""From a scan to its brain: finding it, cropping to it and z-scoring it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from ..data.case import Scan
from ..data.errors import Refusal
from ..data.geometry import Box, Grid, bounding_box

SAMPLE = 200_000


@dataclass(frozen=True)
class Brain:
    """The brain's box of a scan, in RAS order, at the scan's own voxel size."""

    path: Path
    grid: Grid
    box: Box
    mask: np.ndarray
    image: np.ndarray  # (contrast, R, A, S), z-scored within the mask
    background: np.ndarray  # per contrast, the z-score of an empty voxel, which all outside the mask have

    @property
    def digest(self) -> str:
        """Recognises the same scan under another name, format, axis order or intensity scale."""
        return hashlib.sha256(np.packbits(self.image[0, ::2, ::2, ::2] > 0).tobytes()).hexdigest()[:16]


def extract_brain(scan: Scan) -> Brain:
    """The brain is the user's mask or else where the first contrast is not empty."""
    levels, noises = zip(*(empty_level(channel) for channel in scan.channels), strict=True)
    whole = scan.mask if scan.mask is not None else _not_empty(scan.channels[0], levels[0], noises[0])
    box = bounding_box(whole)
    mask = np.ascontiguousarray(whole[box])
    if min(mask.shape) < 3:
        raise Refusal(
            f"{scan.reference.path}: holds next to nothing, {np.count_nonzero(mask)} voxels that are not empty"
        )
    image = np.empty((len(levels), *mask.shape), np.float32)
    for target, channel in zip(image, scan.channels, strict=True):
        target[...] = channel[box]
    background = [
        _z_score(channel, mask, level, scan.reference.path) for channel, level in zip(image, levels, strict=True)
    ]
    return Brain(scan.reference.path, scan.reference.grid, box, mask, image, np.array(background, np.float32))


def thinned(values: np.ndarray) -> np.ndarray:
    """Enough evenly spread values for quantiles and moments."""
    return values[:: max(1, len(values) // SAMPLE) | 1]


def empty_level(channel: np.ndarray) -> tuple[float, float]:
    """The value of empty space and how far it strays: both 0 unless the volume's faces show otherwise."""
    faces = np.concatenate([np.moveaxis(channel, axis, 0)[end].ravel() for axis in range(3) for end in (0, -1)])
    level = float(np.median(faces))
    noise = 9 * float(np.median(np.abs(faces - np.float32(level))))  # six deviations
    if noise == 0:
        return level, 0.0
    contrast = float(np.quantile(channel[::3, ::3, ::3], 0.995)) - level
    return (level, noise) if noise < 0.05 * contrast else (0.0, 0.0)


def _not_empty(channel: np.ndarray, level: float, noise: float) -> np.ndarray:
    mask = np.abs(channel - np.float32(level)) > noise if noise else channel != channel.dtype.type(level)
    if noise or _has_strays(mask):
        blobs, _ = ndimage.label(mask)
        sizes = np.bincount(blobs.ravel())
        sizes[0] = 0
        mask = (sizes >= max(0.01 * sizes.max(), 1))[blobs]
    return np.asarray(mask)


def _has_strays(mask: np.ndarray) -> bool:
    """Whether empty slices lie within the box: a hot voxel in the air would widen it and shift every region."""
    inside = mask[bounding_box(mask)] if mask.any() else mask
    return not all(inside.any(axis=others).all() for others in ((1, 2), (0, 2), (0, 1)))


def _z_score(channel: np.ndarray, mask: np.ndarray, level: float, path: Path) -> float:
    """In place, with the brain's mean and deviation, after clipping voxels far beyond all others."""
    values = thinned(channel[mask]).astype(np.float64)
    low, high = np.quantile(values, (0.001, 0.999))
    if low == high:
        raise Refusal(f"{path}: a contrast of this case has the one value {low:g} throughout the brain")
    bounds = low - (high - low) / 2, high + (high - low) / 2
    values = np.clip(values, *bounds)
    mean, deviation = values.mean(), values.std()
    # In double precision, so that a rescaled scan gives the very same numbers and not a voxel of its mask differs.
    for plane, inside in zip(channel, mask, strict=True):
        plane[...] = (np.where(inside, np.clip(plane.astype(np.float64), *bounds), level) - mean) / deviation
    return float((level - mean) / deviation)
