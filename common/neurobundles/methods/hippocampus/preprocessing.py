"""From a loaded scan to the head that `CascadeInferer` takes."""

from collections.abc import Mapping
from typing import Any

import torch
from monai.data import MetaTensor
from monai.transforms import MapTransform

from ...extraction.network import BRAIN
from ...extraction.stripping import masked
from ...extraction.transform import ExtractBraind
from ...qc.transforms import CurrentMetadata
from ...transforms.augmentation import blurred
from ...transforms.grids import box_within, placed_like, spacing_of
from ...transforms.preprocessing import intensities_of, require_size_of_a_head
from ...transforms.volumes import PlacedVolume

BRAIN_META = "found_brain"  # an engine hands its inferer the image alone


class FindBraind(MapTransform):
    """Put the extractor's `FoundBrain` in `brains`, if it finds one. The demo's phantoms have none.

    It looks beyond the case's own `mask` first, so that the volumes are the same with and without it.
    """

    def __init__(self, metadata: CurrentMetadata, device: str = "cpu") -> None:
        super().__init__("image")
        self.metadata, self.extractor = metadata, ExtractBraind(device)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        if self.metadata().phantom_size:
            return dict(data)
        found = self.extractor.find(data["image"])
        if not found.is_plausible and "mask" in data:
            found = self.extractor.find(masked(data["image"], data["mask"].as_tensor()))
        return {**data, "brains": [found]} if found.is_plausible else dict(data)


class ToHeadd(MapTransform):
    """Shift a z-scored `image` so that empty space is 0. It stays at the scan's own voxel size.

    With `points_to_brain`, the cascade starts from the first of `brains`. Without, it finds the brain itself, which
    takes longer and keeps the masks of a model of release 0.2.0 as they were.
    """

    def __init__(self, points_to_brain: bool = True) -> None:
        super().__init__("image")
        self.points_to_brain = points_to_brain

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image = data["image"]
        require_size_of_a_head(image)
        shifted = placed_like(intensities_of(data), image)
        if self.points_to_brain and "brains" in data:
            found, first_voxel = data["brains"][0], [span.start for span in box_within(image, data["grid"].ras_affine)]
            kept = (3 * blurred(found.inside.values, 1)).clamp_max_(1)
            shifted.meta[BRAIN_META] = {
                "values": torch.cat([found.shares.values[[BRAIN]], kept]),
                "spacing": found.shares.spacing,
                "corner": found.shares.corner - first_voxel * spacing_of(image),
            }
        return {**data, "image": shifted, "native_image": image, "native_mask": data["mask"]}


def brain_in(heads: MetaTensor) -> PlacedVolume | None:
    """What `ToHeadd` left in the metadata of one head, which a data loader may have collated."""
    if not (brain := heads.meta.get(BRAIN_META)):
        return None
    spacing, corner = (torch.as_tensor(brain[name]).cpu().numpy().ravel() for name in ("spacing", "corner"))
    return PlacedVolume(brain["values"].squeeze(0).to(heads.device), spacing, corner)
