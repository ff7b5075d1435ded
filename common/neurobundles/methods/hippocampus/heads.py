"""Whole heads and crops as the two stages learn from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.transforms import MapTransform
from scipy import ndimage
from torch import Tensor

from ...data.errors import Refusal
from ...data.reading import read_volume
from ...transforms.grids import box_within, spacing_of
from ...transforms.preprocessing import intensities_of
from ...transforms.volumes import PlacedVolume, Pose
from . import synthesis
from .checks import side_numbers
from .network import CROP_MM, FREESURFER_PROTOCOL, OUTPUT_PROTOCOL
from .pose import REACH_MM, SOURCE_MM, Blob, crop_poses


@dataclass(frozen=True)
class Side:
    """The surroundings of one hippocampus."""

    pose: Pose
    image: PlacedVolume  # intensities, or a label map to paint
    inside: PlacedVolume


@dataclass(frozen=True)
class Head:
    protocol: int
    sides: list[Side]
    image: PlacedVolume | None = None  # the whole head, for the coarse stage
    targets: PlacedVolume | None = None  # its outputs and then, last, where the intracranial one is in doubt
    centre: np.ndarray | None = None  # of the brain
    is_label_map: bool = False


class ToTrainingHeadd(MapTransform):
    """Make `head` from a z-scored case with the `classes` left and right.

    The coarse stage has something to learn only from phantoms, or from label files that mark the whole brain and
    whose values for `white_matter`, and for `outer_fluid` if they mark it, are given.
    """

    def __init__(
        self,
        classes: Mapping[str, int],
        white_matter: Sequence[int] | None = None,
        outer_fluid: Sequence[int] | None = None,
        is_phantom: bool = False,
    ) -> None:
        super().__init__("image")
        self.sides, self.is_phantom = side_numbers(classes), is_phantom
        self.white_matter, self.outer_fluid = white_matter, outer_fluid or ()

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        z_scores, label = data["image"].as_tensor()[:1], data["label"].as_tensor()[0].numpy()
        image = PlacedVolume(intensities_of(data), spacing_of(data["image"]), np.zeros(3))
        head = Head(OUTPUT_PROTOCOL, sides_of(image, [label == number for number in self.sides]))
        hippocampi = np.isin(label, self.sides)
        if self.white_matter:
            if "label" not in data["case"].labels:
                raise Refusal(f"{data['case'].path}: --white_matter needs one label file that marks the whole brain")
            whole = read_volume(data["case"].labels["label"]).single()
            values = whole[box_within(data["image"], data["grid"].ras_affine)].round()
            tissue = (values > 0) & ~np.isin(values, self.outer_fluid)
            head = _with_targets(head, image, hippocampi, tissue, np.isin(values, self.white_matter))
        elif self.is_phantom:
            head = _with_targets(
                head, image, hippocampi, data["mask"].as_tensor()[0].numpy(), z_scores[0].numpy() > 0.5
            )
        return {**data, "head": head}


def sides_of(image: PlacedVolume, masks: Sequence[np.ndarray]) -> list[Side]:
    masks = [np.ascontiguousarray(mask) for mask in masks if mask.any()]
    sides = []
    for pose, mask in zip(crop_poses([Blob.of(mask, image) for mask in masks]), masks, strict=True):
        near = [
            volume.around(pose.centre, REACH_MM) for volume in (image, image.with_values(torch.from_numpy(mask)[None]))
        ]
        if image.values.is_floating_point() and image.spacing.min() < 0.9 * CROP_MM:
            near = [volume.at_most(CROP_MM) for volume in near]
        sides.append(Side(pose, *(volume.with_values(volume.values.clone()) for volume in near)))
    return sides


def head_from_label_map(path: Path) -> Head:
    volume = read_volume(path)
    values = np.ascontiguousarray(volume.single()).clip(0, synthesis.LABEL_COUNT - 1).astype(np.int16)
    if not all((values == side).any() for side in synthesis.HIPPOCAMPI):
        raise Refusal(f"{path}: is not a label map with FreeSurfer's numbers, in which the hippocampi are 17 and 53")
    labels = PlacedVolume(torch.from_numpy(values)[None], volume.grid.spacing_mm, np.zeros(3))
    head = Head(
        FREESURFER_PROTOCOL, sides_of(labels, [values == side for side in synthesis.HIPPOCAMPI]), is_label_map=True
    )
    # Every second voxel is plenty for the coarse stage.
    half = PlacedVolume(labels.values[:, ::2, ::2, ::2].clone(), 2 * labels.spacing, -labels.spacing / 2)
    values = half.values[0].numpy()
    intracranial = (values > 0) & (values < synthesis.FIRST_OUTSIDE)
    brain = intracranial & (values != synthesis.OUTER_FLUID)
    return _with_targets(
        head, half, np.isin(values, synthesis.HIPPOCAMPI), brain, np.isin(values, (2, 41)), intracranial
    )


def _with_targets(
    head: Head,
    image: PlacedVolume,
    hippocampi: np.ndarray,
    brain: np.ndarray,
    white: np.ndarray,
    intracranial: np.ndarray | None = None,
) -> Head:
    """Without `intracranial`, all that is known is that it holds the brain and ends within 8 mm of it."""
    doubt = np.zeros_like(brain)
    if intracranial is None:
        reach = 2 * np.ceil(8 / image.spacing).astype(int) + 1
        intracranial, doubt = brain, ndimage.maximum_filter(brain, reach) & ~brain
    masks: Tensor = torch.from_numpy(np.stack([hippocampi, brain, white, intracranial, doubt]))
    targets = image.with_values(masks).at_most(SOURCE_MM)
    return replace(
        head,
        image=image if head.is_label_map else image.at_most(SOURCE_MM),
        targets=targets.with_values(targets.values.half()),
        centre=Blob.of(targets.values[1].numpy() > 0.5, targets).centre,
    )
