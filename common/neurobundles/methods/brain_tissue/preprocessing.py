"""From a z-scored brain to the volume that `TissueInferer` takes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from monai.transforms import MapTransform
from torch import Tensor

from ...data.errors import Refusal
from ...data.names import UNNAMED
from ...transforms.components import large_components, without_holes
from ...transforms.grids import bordered_to_source, padded, placed_like, resample, spacing_of
from ...transforms.preprocessing import MASK_META, intensities_of, source_of
from .inputs import CONTRASTS, LEAST_INTENSITY, voxel_scale
from .weighting import by_intensities, by_vote, is_uniform

MAX_VOXELS = 3e7  # ten times a brain's box
LEAST_GAP = 0.003  # of the brain; fewer empty voxels in one piece are dark tissue, not the end of a slab


class NameContrastsd(MapTransform):
    """Name a scan whose file's name tells no contrast, by whether its fluid is bright."""

    def __init__(self) -> None:
        super().__init__("image")

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        if data["contrasts"] != [UNNAMED]:
            return dict(data)
        brain = data["brains"][0]
        name = by_intensities(data["image"], 0, brain)
        is_unclear = name is None or by_vote(brain) not in (name, None)
        if is_unclear and brain.is_plausible and not is_uniform(brain):  # the checks tell what is no MRI of a brain
            advice = "end its name in _T1 or _T2, or give --channels; from Python, give a dictionary by contrast"
            raise Refusal(f"{source_of(data)}: may be a T1 or a T2; {advice}")
        name = name or CONTRASTS[0]
        return {**data, "contrasts": [name], "notes": [*data["notes"], f"it was taken for a {name}"]}


class ToTissueGridd(MapTransform):
    """Make `image` T1 and T2 over their medians, 0 where they are absent, with a border of one empty voxel.

    The voxel is `voxel_mm` in an adult, and smaller in a smaller brain. `mask` and `label` follow. `native_image` and
    `native_mask` keep the scan's own voxels.
    """

    def __init__(self, voxel_mm: float) -> None:
        super().__init__("image")
        self.voxel_mm = voxel_mm

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        native, spacing = data["image"], spacing_of(data["image"])
        # Fluid that a scanner has rounded to 0 is no hole in the brain.
        mask = torch.from_numpy(without_holes(data["mask"].as_tensor()[0].numpy()))[None]
        mm = self.voxel_mm * voxel_scale(int(mask.count_nonzero()) * spacing.prod())
        shape = np.maximum(np.round(spacing * mask.shape[1:] / mm), 1).astype(int).tolist()
        if np.prod(shape, dtype=float) > MAX_VOXELS:
            raise Refusal(f"{source_of(data)}: its voxels that are not empty are too scattered to be a brain")
        share = resample(mask.float(), shape)
        image = torch.zeros(len(CONTRASTS), *shape)
        for channel, name in enumerate(data["contrasts"]):
            signal = intensities_of(data, channel)
            scanned = (
                _without_gaps(mask, native.as_tensor()[channel] == data["background"][channel]) if channel else mask
            )
            own_share = share if scanned is mask else resample(scanned.float(), shape)
            level = signal[:, ::2, ::2, ::2][scanned[:, ::2, ::2, ::2]].median().clamp_min(1e-6)
            means = resample(signal.mul_(scanned), shape).div_(own_share.clamp_min(0.5)).div_(level)
            image[CONTRASTS.index(name)] = means.clamp_min_(LEAST_INTENSITY).mul_(own_share > 0.5)[0]
        volumes = {"image": padded(image, [0] * len(image)), "mask": padded(share > 0, [0])}
        if "label" in data:
            volumes["label"] = padded(_smoothly_resampled(data["label"].as_tensor(), shape), [0])
        to_native = bordered_to_source(shape, mask.shape[1:])
        placed = {key: placed_like(volume, native, to_native) for key, volume in volumes.items()}
        placed["image"].meta[MASK_META] = volumes["mask"]
        return {**data, **placed, "native_image": native, "native_mask": placed_like(mask, native)}


def _without_gaps(mask: Tensor, is_empty: Tensor) -> Tensor:
    gaps, least = (mask[0] & is_empty).numpy(), LEAST_GAP * int(mask.count_nonzero())
    if np.count_nonzero(gaps) < least:
        return mask
    gaps = large_components(gaps, least)
    return mask if np.count_nonzero(gaps) < least else mask & ~torch.from_numpy(gaps)


def _smoothly_resampled(classes: Tensor, shape: list[int]) -> Tensor:
    numbers = classes.unique()
    return numbers[resample((classes == numbers.view(-1, 1, 1, 1)).float(), shape).max(0, keepdim=True).indices]
