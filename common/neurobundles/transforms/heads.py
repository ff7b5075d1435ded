"""Whole heads for the two-stage network: as it is given them, and as it learns from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import MapTransform
from scipy import ndimage
from torch import Tensor

from ..data.case import read_scan
from ..data.errors import Refusal
from ..data.geometry import by
from ..data.labels import read_label
from ..data.reading import read_volume
from ..networks.two_stage import CROP_MM, FREESURFER_PROTOCOL, OUTPUT_PROTOCOL
from . import synthesis
from .brain import Brain
from .fields import Field, Frame
from .pose import REACH_MM, SOURCE_MM, Blob, crop_frames
from .preparing import Described, ModelTransform, label_meta

MAX_EXTENT_MM = 600


@dataclass(frozen=True)
class Side:
    """The surroundings of one hippocampus."""

    frame: Frame
    image: Field  # intensities, or a label map to paint
    inside: Field


@dataclass(frozen=True)
class Head:
    protocol: int
    sides: list[Side]
    image: Field | None = None  # the whole head, for the coarse stage
    targets: Field | None = None  # its outputs and then, last, where the intracranial one is in doubt
    centre: np.ndarray | None = None  # of the brain
    is_label_map: bool = False


def intensities_of(brain: Brain) -> Field:
    """The first contrast with empty space at 0."""
    return Field(torch.from_numpy(brain.image[:1] - brain.background[0]), brain.grid.spacing_mm, np.zeros(3))


class ToHeadd(MapTransform):
    """Make `image` the scan's intensities at its own voxel size, which is in the tensor's affine."""

    def __init__(self) -> None:
        super().__init__("image")

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        brain, head = data["brain"], intensities_of(data["brain"])
        if head.extent.max() > MAX_EXTENT_MM:
            raise Refusal(
                f"{brain.path}: spans {by(head.extent)} mm, beyond the limit of {MAX_EXTENT_MM}; check its voxel size"
            )
        meta = label_meta(brain) | {"affine": torch.from_numpy(np.diag([*head.spacing, 1.0]))}
        return {**data, "image": MetaTensor(head.values, meta=meta)}


class ToTrainingHeadd(ModelTransform):
    """Make `head` from a loaded case. The coarse stage has something to learn only from phantoms or from label
    files that mark the whole brain, for which `tissues` lists the values of `white_matter` and `outer_fluid`."""

    def __init__(self, model: Described, tissues: Mapping[str, Sequence[int]] | None = None) -> None:
        super().__init__(model)
        self.tissues = tissues or {}

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        brain, description = data["brain"], self.model.description
        image, truth = intensities_of(brain), data["truth"][brain.box]
        numbers = side_numbers(description.classes)
        head = Head(OUTPUT_PROTOCOL, sides_of(image, [truth == number for number in numbers]))
        if self.tissues.get("white_matter"):
            values = read_label(data["case"], read_scan(data["case"], description.channels).reference)[brain.box]
            tissue = (values > 0) & ~np.isin(values, self.tissues["outer_fluid"] or ())
            head = _with_targets(head, image, truth > 0, tissue, np.isin(values, self.tissues["white_matter"]))
        elif description.phantom_size:
            head = _with_targets(head, image, truth > 0, brain.mask, brain.image[0] > 0.5)
        return {**data, "head": head}


def side_numbers(classes: Mapping[str, int]) -> list[int]:
    """The class numbers of left and right."""
    names = [name.lower() for name in classes]
    if sorted(names) != ["left", "right"]:
        raise Refusal(f'The classes must be left and right, as in --labels "{{left: 17, right: 53}}", not {classes}')
    return [1 + names.index("left"), 1 + names.index("right")]


def sides_of(image: Field, masks: Sequence[np.ndarray]) -> list[Side]:
    masks = [np.ascontiguousarray(mask) for mask in masks if mask.any()]
    sides = []
    for frame, mask in zip(crop_frames([Blob.of(mask, image) for mask in masks]), masks, strict=True):
        near = [
            field.around(frame.centre, REACH_MM) for field in (image, image.with_values(torch.from_numpy(mask)[None]))
        ]
        if image.values.is_floating_point() and image.spacing.min() < 0.9 * CROP_MM:
            near = [field.at_most(CROP_MM) for field in near]
        sides.append(Side(frame, *(field.with_values(field.values.clone()) for field in near)))
    return sides


def head_from_label_map(path: Path) -> Head:
    volume = read_volume(path)
    values = np.ascontiguousarray(volume.single()).clip(0, synthesis.LABEL_COUNT - 1).astype(np.int16)
    if not all((values == side).any() for side in synthesis.HIPPOCAMPI):
        raise Refusal(f"{path}: is not a label map with FreeSurfer's numbers, in which the hippocampi are 17 and 53")
    labels = Field(torch.from_numpy(values)[None], volume.grid.spacing_mm, np.zeros(3))
    head = Head(
        FREESURFER_PROTOCOL, sides_of(labels, [values == side for side in synthesis.HIPPOCAMPI]), is_label_map=True
    )
    # Every second voxel is plenty for the coarse stage.
    half = Field(labels.values[:, ::2, ::2, ::2].clone(), 2 * labels.spacing, -labels.spacing / 2)
    values = half.values[0].numpy()
    intracranial = (values > 0) & (values < synthesis.FIRST_OUTSIDE)
    brain = intracranial & (values != synthesis.OUTER_FLUID)
    return _with_targets(
        head, half, np.isin(values, synthesis.HIPPOCAMPI), brain, np.isin(values, (2, 41)), intracranial
    )


def _with_targets(
    head: Head,
    image: Field,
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
