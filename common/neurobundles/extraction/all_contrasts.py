"""Alignment for a model that needs every one of its contrasts."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from monai.transforms import MapTransform

from ..data.errors import Refusal
from ..transforms.grids import placed_like, spacing_of
from ..transforms.preprocessing import source_of
from ..transforms.registration import is_in_register
from .alignment import align
from .transform import ExtractBraind, may_hold_a_brain

LEAST_COVERED = 0.97


class AlignAllContrastsd(MapTransform):
    """Leave `image` with all of `channels`, in register and on the first one's grid. It follows `StripHeadd`.

    A contrast that has that grid already stays as it is, unless moving it fits clearly better. One on another grid is
    refused if it cannot be aligned or misses part of the brain; with `force`, it gets a warning instead.
    """

    def __init__(self, channels: Sequence[str], device: str = "cpu", force: bool = False) -> None:
        super().__init__("image")
        self.channels, self.force, self.extractor = list(channels), force, ExtractBraind(device)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        case, image = dict(data), data["image"]
        partners, brains = case.pop("partners", None), case.pop("brains", None)
        first, *others = image.as_tensor()
        if not partners:
            pairs = ((first.numpy(), other.numpy(), spacing_of(image)) for other in others)
            if not may_hold_a_brain(image) or all(is_in_register(*pair) for pair in pairs):
                return case
            partners = [placed_like(other[None], image) for other in others]
        brain = brains[0] if brains else self.extractor.find(image)
        channels, notes, faults = [first], [*data["notes"]], []
        for name, partner in zip(self.channels[1:], partners, strict=True):
            its_brain = self.extractor.find(partner, looks_again=lambda _: False)
            aligned = align(image, partner, brain, its_brain, self.extractor.device)
            channels.append(aligned.voxels(data.get("mask")))
            if aligned.shares_grid:
                continue
            if aligned.fault:
                faults.append(f"its {name} cannot be aligned with its {self.channels[0]}; it {aligned.fault}")
            elif aligned.overlap < LEAST_COVERED:
                faults.append(f"its {name} covers only {aligned.overlap:.0%} of the brain")
            notes.append(f"its {name} was {f'moved by {aligned.movement}' if aligned.movement else 'resampled'}")
        if faults and not self.force:
            raise Refusal(f"{source_of(data)}: {'; '.join(faults)} (--force true uses it anyway)")
        stacked = placed_like(torch.stack([channel.float() for channel in channels]), image)
        return case | {"image": stacked, "notes": notes, "warnings": [*data["warnings"], *faults]}
