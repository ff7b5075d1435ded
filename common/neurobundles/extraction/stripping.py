"""Stripping raw heads as a model's training scans were stripped."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import MapTransform
from torch import Tensor

from ..data.labels import ISEG_CLASSES
from ..model.metadata import ModelMetadata
from ..transforms.augmentation import blurred
from ..transforms.brain import empty_level, not_empty
from ..transforms.components import large_components
from ..transforms.grids import placed_like, spacing_of
from .finding import LEAST_BRAIN_MM3, FoundBrain
from .network import BRAIN, HINDBRAIN, VAULT
from .transform import ExtractBraind, may_hold_a_brain, voxels_over_half

LARGEST_STRIPPED_MM3 = 2.2e6
USUAL_FILL = 1.15


@dataclass(frozen=True)
class Stripping:
    """How much of a head is kept."""

    fill: float | None = None  # the mask's volume over that of the brain in it; unset, all out to the skull
    keeps_hindbrain: bool = True
    least_head_mm3: float = 0.0  # a head that fills less is left whole

    @classmethod
    def of(cls, metadata: ModelMetadata) -> "Stripping | None":
        """None for a model that takes scans as they are."""
        if metadata.stripping is None:
            return cls._by_fingerprints(metadata)
        return cls(**metadata.stripping) if metadata.stripping else None

    @classmethod
    def _by_fingerprints(cls, metadata: ModelMetadata) -> "Stripping | None":
        """For a model file of format 1. Only heads that its checks would object to are stripped."""
        sizes = [fingerprint["brain_mm3"] for fingerprint in metadata.fingerprints]
        if metadata.phantom_size or not sizes or not 2 * LEAST_BRAIN_MM3 < np.median(sizes) < LARGEST_STRIPPED_MM3:
            return None
        labelled = sum(sum(fingerprint["class_mm3"].values()) for fingerprint in metadata.fingerprints)
        is_iseg = sorted(metadata.classes.values()) == sorted(ISEG_CLASSES.values()) and labelled > 0.97 * sum(sizes)
        return cls(USUAL_FILL, not is_iseg, 1.4 * max(sizes))

    def removes_from(self, found: FoundBrain) -> list[str]:
        """The parts of a scan that go. A stripped scan stays whole for a model of format 1, as it always did."""
        skull = ["skull"] if found.has_head_around else []
        if self.keeps_hindbrain or not (skull or (found.has_hindbrain and not self.least_head_mm3)):
            return skull
        return [*skull, "cerebellum and brain stem"]

    def mask_of(self, found: FoundBrain, image: MetaTensor, extractor: ExtractBraind) -> Tensor:
        brain, vault = _kept_shares(found, self.keeps_hindbrain)
        if self.fill is None:  # with a margin of about 2 mm, or the outline's error would cost labels at the poles
            return voxels_over_half(found.shares.with_values(vault.maximum(2 * blurred(vault[None], 0.9))), image)
        # This falls from the brain's inside, through the fluid, to beyond the dura. One of its levels has the volume.
        depth = brain + vault + blurred(vault[None], 1.5)[0]

        def filling(mm3: float) -> Tensor:
            count = np.clip(round(mm3 / found.shares.spacing.prod()), 1, int(depth.count_nonzero()))
            level = depth.flatten().topk(count).values[-1]
            return voxels_over_half(found.shares.with_values((depth / (2 * level))[None]), image)

        # A brain measures up to 7% less once it is stripped, and that is how the training scans' were measured.
        draft = filling(self.fill * brain_mm3(found, self.keeps_hindbrain))
        return filling(self.fill * brain_mm3(extractor.find(masked(image, draft)), self.keeps_hindbrain))


def brain_mm3(found: FoundBrain, with_hindbrain: bool) -> float:
    return float(_kept_shares(found, with_hindbrain)[0].sum() * found.shares.spacing.prod())


def _kept_shares(found: FoundBrain, keeps_hindbrain: bool) -> tuple[Tensor, Tensor]:
    """Of the brain and of the vault."""
    brain, vault, hindbrain = found.shares.values[[BRAIN, VAULT, HINDBRAIN]]
    if keeps_hindbrain:
        return brain, vault
    cerebrum = (vault - hindbrain).clamp_min(0)
    is_stray = (cerebrum > 0.5) & ~torch.from_numpy(large_components(cerebrum.numpy() > 0.5, least_share=0.1))
    cerebrum = cerebrum.masked_fill(is_stray, 0)
    return brain.minimum(cerebrum), cerebrum


def masked(image: MetaTensor, mask: Tensor) -> MetaTensor:
    """The first contrast, empty outside `mask`."""
    channel = image.as_tensor()[:1].numpy()
    empty = np.float32(empty_level(channel[0])[0])
    return placed_like(torch.from_numpy(np.where(mask.numpy(), channel, empty)), image)


def filled_voxels(image: MetaTensor) -> np.ndarray:
    """Where the first contrast is not empty."""
    channel = image.as_tensor()[0].numpy()
    return not_empty(channel, *empty_level(channel))


class StripHeadd(MapTransform):
    """Give a raw head in `image` a `mask` by `stripping`, or by the metadata that it returns, and say so in `notes`.

    A scan that has a `mask`, has nothing to remove, or shows no brain, stays as it is. For any other, `brains` gets
    its `FoundBrain`.
    """

    def __init__(self, stripping: Stripping | Callable[[], ModelMetadata] | None = None, device: str = "cpu") -> None:
        super().__init__("image")
        self.stripping, self.extractor = stripping or Stripping(), ExtractBraind(device)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image = data["image"]
        stripping = Stripping.of(self.stripping()) if callable(self.stripping) else self.stripping
        if stripping is None or "mask" in data or not may_hold_a_brain(image):
            return dict(data)
        least_voxels = stripping.least_head_mm3 / spacing_of(image).prod()
        if least_voxels and np.count_nonzero(filled_voxels(image)) < least_voxels:
            return dict(data)
        found = self.extractor.find(image, looks_again=lambda first: bool(stripping.removes_from(first)))
        if not (found.is_plausible and (parts := stripping.removes_from(found))):
            return dict(data)
        mask = stripping.mask_of(found, image, self.extractor)
        if not found.has_head_around:
            mask &= torch.from_numpy(filled_voxels(image))
        note = f"its {', '.join(parts)} {'was' if stripping.keeps_hindbrain else 'were'} removed"
        return {**data, "mask": placed_like(mask, image), "brains": [found], "notes": [*data["notes"], note]}
