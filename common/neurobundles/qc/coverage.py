"""Plain faults of coverage: blank slices, and a contrast or a mask that lacks a part of the brain."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from monai.data import MetaTensor
from monai.transforms import MapTransform
from scipy import ndimage

from ..extraction.finding import FoundBrain
from ..extraction.network import BRAIN, HINDBRAIN
from ..transforms.brain import empty_level, not_empty
from ..transforms.components import without_holes
from ..transforms.grids import spacing_of
from .head import side_of

STEP_MM = 2.5
MOST_MISSING = 0.015  # of the brain
LEAST_SECTION = 0.1  # of the brain's largest; a smaller one at its very end may well be empty
LARGEST_OTHER_STRIPPING = 1.6  # a contrast that fills more than this many brains still has its skull


class CheckCoveraged(MapTransform):
    """Add to the `warnings` of an aligned case that is not cropped yet. `channels` are the names of those in `image`.

    Unset, they are the case's `contrasts`, of which only the first must be whole.
    """

    def __init__(self, channels: Sequence[str] | None = None) -> None:
        super().__init__("image")
        self.channels = channels

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        names, image = self.channels or data["contrasts"][:1], data["image"].as_tensor().numpy()
        steps = np.clip(np.round(STEP_MM / spacing_of(data["image"])), 1, np.array(image.shape[1:]) // 8 + 1)
        coarse = tuple(slice(None, None, int(step)) for step in steps)
        levels = [empty_level(channel) for channel in image[: len(names)]]
        filled = [not_empty(channel[coarse], *level) for channel, level in zip(image, levels, strict=False)]
        brain = data["mask"].as_tensor()[0].numpy()[coarse] > 0 if "mask" in data else _brain_among(filled)
        warnings = [*data["warnings"]]
        for name, channel, (level, _), own in zip(names, image, levels, filled, strict=False):
            if count := _blank_slices(channel, level, brain, coarse):
                warnings.append(f"its {name} has {count} blank slice{'s' * (count > 1)} within the brain")
            else:
                warnings += _if_much(f"its {name} lacks", _thick_part(brain & ~without_holes(own)), brain)
        if "mask" in data and data.get("brains") and data["brains"][0].is_plausible:
            warnings += _check_mask(data["mask"], data["brains"][0])
        return {**data, "warnings": warnings}


def _check_mask(mask: MetaTensor, found: FoundBrain) -> list[str]:
    """Whether it holds the cerebrum. Some studies leave out the hindbrain."""
    shares, voxels = found.shares.values.numpy(), mask.as_tensor()[0].numpy()
    cerebrum = (shares[BRAIN] > 0.5) & (shares[HINDBRAIN] < 0.1)
    places = (found.shares.places(np.argwhere(cerebrum)) // spacing_of(mask)).astype(int)
    is_left_out = cerebrum.copy()
    is_left_out[cerebrum] = voxels[tuple(places.clip(0, np.array(voxels.shape) - 1).T)] == 0
    return _if_much("its mask lacks", ndimage.binary_opening(is_left_out), cerebrum)


def _if_much(fault: str, missing: np.ndarray, brain: np.ndarray) -> list[str]:
    if missing.sum() <= MOST_MISSING * brain.sum():
        return []
    side = side_of(np.argwhere(missing).mean(0) - np.argwhere(brain).mean(0))
    return [f"{fault} {missing.sum() / brain.sum():.0%} of the brain, {side}"]


def _brain_among(filled: Sequence[np.ndarray]) -> np.ndarray:
    """What the first contrast fills, and what another one adds unless that is a whole head around it."""
    first, *others = filled
    rim = ndimage.binary_dilation(first) & ~first
    brain = first.copy()
    for other in others:
        if other.sum() < LARGEST_OTHER_STRIPPING * first.sum() or other[rim].sum() < 0.7 * rim.sum():
            brain |= other
    return brain


def _thick_part(mask: np.ndarray) -> np.ndarray:
    """Without the thin rim by which two skull strippings differ."""
    return np.asarray(ndimage.binary_opening(mask, iterations=2)) if mask.any() else mask


def _blank_slices(channel: np.ndarray, level: float, brain: np.ndarray, coarse: tuple[slice, ...]) -> int:
    """The most along any axis, between the first and the last of the brain's larger sections."""
    counts = [0]
    for axis, others in enumerate(((1, 2), (0, 2), (0, 1))):
        sections = brain.sum(others)
        larger = np.flatnonzero(sections > LEAST_SECTION * sections.max()) * coarse[axis].step
        if len(larger):
            planes = channel[(*coarse[:axis], slice(larger[0], larger[-1] + 1), *coarse[axis + 1 :])]
            is_filled = (planes != channel.dtype.type(level)).any(others)
            counts.append(int(np.count_nonzero(~np.trim_zeros(is_filled))))
    return max(counts)
