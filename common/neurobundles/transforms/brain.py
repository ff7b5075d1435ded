"""Finding the brain in a scan, and z-scoring a contrast within it."""

import hashlib

import numpy as np

from ..data.geometry import bounding_box
from .components import large_components

SAMPLE = 200_000


def subsample(values: np.ndarray) -> np.ndarray:
    """Enough evenly spread values for quantiles and moments."""
    return values[:: max(1, len(values) // SAMPLE) | 1]


def whole_digest(channel: np.ndarray) -> str:
    """Recognises a scan under another name, format, axis order or intensity scale, before its brain is known."""
    sample = channel[::3, ::3, ::3]
    return hashlib.sha256(np.packbits(sample > sample.mean(dtype=np.float64)).tobytes()).hexdigest()[:16]


def no_signal(values: np.ndarray, empty: float, sigma: float) -> float:
    """What tissue without signal would have, from `values` of the voxels that are not `empty`, and their `sigma`.

    Tissue lies well below empty space when it alone was z-scored. Its darkest is then the best sign.
    """
    floor, dark = np.quantile(values, (0.001, 0.05))
    return empty if dark > empty - 0.5 * sigma else float(floor)


def empty_level(channel: np.ndarray) -> tuple[float, float]:
    """The value of no signal, and how far empty space strays from it if it can be told from tissue by that."""
    faces = np.concatenate([np.moveaxis(channel, axis, 0)[end].ravel() for axis in range(3) for end in (0, -1)])
    median = float(np.median(faces))
    spread = float(np.median(np.abs(faces - np.float32(median))))
    if spread == 0:
        return median, 0.0
    contrast = float(np.quantile(channel[::3, ::3, ::3], 0.995)) - median
    noise = 9 * spread  # six sigmas
    if noise < 0.05 * contrast:
        return median, noise
    return _level_of_noisy_air(faces, median, spread, contrast), 0.0


def _level_of_noisy_air(faces: np.ndarray, median: float, spread: float, contrast: float) -> float:
    """No signal is 0, unless the scan was shifted, as z-scoring does. Then the floor of its air's noise tells."""
    measured = faces[faces != 0] if median > 0 else faces  # reslicing fills with 0, whatever the air has
    floor = float(measured.min())
    is_air = median - floor < 0.35 * contrast  # a crop has tissue on its faces, which says nothing
    is_shifted = median < -spread or floor > 0.05 * contrast
    if not (is_air and is_shifted):
        return 0.0
    # Noise in a magnitude image ends sharply at no signal. Noise that has no such end lies around it.
    ends_sharply = median - floor < 4.5 * spread or np.mean(measured == measured.min()) > 0.001
    return floor if ends_sharply else median


def not_empty(channel: np.ndarray, level: float, noise: float) -> np.ndarray:
    mask = np.abs(channel - np.float32(level)) > noise if noise else channel != channel.dtype.type(level)
    return large_components(mask, least_share=0.01) if noise or _has_strays(mask) else np.asarray(mask)


def _has_strays(mask: np.ndarray) -> bool:
    """Whether empty slices lie within the box: a hot voxel in the air would widen it and shift every region."""
    inside = mask[bounding_box(mask)] if mask.any() else mask
    return not all(inside.any(axis=others).all() for others in ((1, 2), (0, 2), (0, 1)))


def z_score(channel: np.ndarray, mask: np.ndarray, level: float, clip_outliers: bool) -> float:
    """In place, by the mean and sigma within `mask`. All outside it becomes the z-score of `level`, which is returned.

    `clip_outliers` first clips the voxels that lie far beyond all others.
    """
    values = subsample(channel[mask]).astype(np.float64)
    low, high = np.quantile(values, (0.001, 0.999))
    if low == high:
        raise ValueError(f"a contrast of this case has the one value {low:g} throughout the brain")
    reach = (high - low) / 2 if clip_outliers else np.inf
    bounds = low - reach, high + reach
    values = np.clip(values, *bounds)
    mean, sigma = values.mean(), values.std()
    # In double precision, so that a rescaled scan gives the very same numbers and not a voxel of its mask differs.
    for plane, inside in zip(channel, mask, strict=True):
        plane[...] = (np.where(inside, np.clip(plane.astype(np.float64), *bounds), level) - mean) / sigma
    return float((level - mean) / sigma)
