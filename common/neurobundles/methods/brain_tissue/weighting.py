"""Telling a T1 from a T2, by the brain's intensities and by the extractor's vote."""

import numpy as np
import torch
from monai.data import MetaTensor
from scipy import ndimage

from ...extraction.finding import FoundBrain
from ...extraction.network import BRAIN, VAULT
from ...transforms.augmentation import blurred
from ...transforms.brain import empty_level
from ...transforms.grids import spacing_of
from .inputs import CONTRASTS

LEAST_VARIATION = 0.04  # of a brain's intensities, between its quartiles
UNCLEAR_SKEWS = (-0.12, 0.08)
UNCLEAR_VOTES = (0.25, 0.8)
SHORTEST_TAIL = 0.2  # of the tissue's signal; grey and white matter alone differ by that much
BIAS_VOXELS = 5  # of the extractor's


def is_uniform(brain: FoundBrain) -> bool:
    """As in a CT."""
    inside = brain.head.values[0][brain.shares.values[BRAIN] > 0.5].numpy()
    return bool(inside.size and np.subtract(*np.quantile(inside, (0.75, 0.25))) < LEAST_VARIATION)


def skew_of(image: MetaTensor, channel: int, brain: FoundBrain) -> float:
    """From -1 to 1: how much further the brightest voxels lie from those nearby than the darkest do.

    At any age, fluid is the long tail: the dark one in a T1, and the bright one in a T2. It is 0 if none shows.
    """
    values, vault = image.as_tensor()[channel].numpy(), brain.shares
    lines = [
        ((corner + (np.arange(count) + 0.5) * mm) // own_mm).astype(int).clip(0, side - 1)
        for corner, count, mm, own_mm, side in zip(
            vault.corner, vault.values.shape[1:], vault.spacing, spacing_of(image), values.shape, strict=True
        )
    ]
    sample = values[np.ix_(*lines)].astype(np.float32)
    is_inside = ndimage.binary_erosion(vault.values[VAULT].numpy() > 0.5, iterations=4)  # without its blurred rim
    empty = np.float32(empty_level(values)[0])
    is_inside &= sample != empty
    if not is_inside.any():
        return 0.0
    sample = sample.clip(*np.quantile(sample[is_inside], (0.001, 0.999)))
    sums, weights = blurred(torch.from_numpy(np.stack([sample * is_inside, is_inside], dtype=np.float32)), BIAS_VOXELS)
    detail = sample[is_inside] - (sums / weights).numpy()[is_inside]
    low, middle, high = np.quantile(detail, (0.005, 0.5, 0.995))
    if max(high - middle, middle - low) <= SHORTEST_TAIL * abs(np.median(sample[is_inside]) - empty):
        return 0.0
    return float((high + low - 2 * middle) / (high - low))


def by_intensities(image: MetaTensor, channel: int, brain: FoundBrain) -> str | None:
    """None if it is unclear. `brain` is that of the first channel."""
    return _contrast(skew_of(image, channel, brain), UNCLEAR_SKEWS)


def by_vote(brain: FoundBrain) -> str | None:
    """It goes by the fluid around the brain, so a bright scalp or very tight stripping misleads it."""
    return _contrast(brain.bright_fluid, UNCLEAR_VOTES)


def _contrast(value: float, unclear: tuple[float, float]) -> str | None:
    return None if unclear[0] < value < unclear[1] else CONTRASTS[value >= unclear[1]]
