"""Preprocessing: from a case's files to the volume that a network sees."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import MapTransform

from ..data.case import read_scan
from ..data.errors import Refusal
from ..data.finding import as_case
from ..data.geometry import by
from ..data.labels import read_label, sided_pairs, to_classes
from ..model.description import Description
from .brain import Brain, extract_brain
from .likeness import judge_scan, of_one_contrast, profile_of
from .region import framed, resample, resample_classes

MAX_PREPARED_VOXELS = 1 << 28
SAME_SPACING = 0.03


class Described(Protocol):
    @property
    def description(self) -> Description: ...

    @property
    def channels(self) -> list[str]:
        """The contrasts to read, which may be fewer than the network takes."""


class ModelTransform(MapTransform):
    """A step that follows the description of a model, or of the one in training, as it is at each call."""

    def __init__(self, model: Described) -> None:
        super().__init__("image")
        self.model = model


def label_meta(brain: Brain) -> dict[str, Any]:
    """What MONAI Label reads from `image` to write its answer."""
    return {"original_affine": brain.grid.affine, "spatial_shape": np.array(brain.grid.shape)}


class LoadBraind(ModelTransform):
    """Read a case into `brain`. With `with_label`, `truth` holds its class numbers on the whole RAS grid.

    `labels` gives the classes' values in these label files, if they are not those of training.
    """

    def __init__(self, model: Described, with_label: bool = False, labels: Mapping[str, int] | None = None) -> None:
        super().__init__(model)
        self.with_label, self.labels = with_label, labels

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        description = self.model.description
        case = as_case(data, self.model.channels)
        scan = read_scan(case, self.model.channels)
        loaded = {**data, "case": case, "brain": extract_brain(scan), "doubts": []}
        if scan.reference.grid.is_guessed and sided_pairs(list(description.classes)):
            loaded["doubts"] = ["its file stores no orientation, so left and right are a guess"]
        if self.with_label:
            classes = {name: (self.labels or description.classes)[name] for name in description.classes}
            label = read_label(case, scan.reference, classes)
            loaded["truth"] = to_classes(case, label, classes, bool(self.labels) or description.others_are_background)
        return loaded


class JudgeScand(ModelTransform):
    """Refuse a scan that is unlike the training scans, or note `doubts`. With `force`, faults count as doubts."""

    def __init__(self, model: Described, force: bool = False) -> None:
        super().__init__(model)
        self.force = force

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        description, brain = self.model.description, data["brain"]
        channels, known = self.model.channels, description.profiles
        if channels != description.channels:
            known = [of_one_contrast(profile, description.channels.index(channels[0])) for profile in known]
        verdict = judge_scan(profile_of(brain), known, channels)
        if verdict.faults and not self.force:
            raise Refusal(f"{brain.path}: {'; '.join(verdict.faults)} (--force true segments it anyway, flagged)")
        return {**data, "doubts": [*data["doubts"], *verdict.faults, *verdict.doubts]}


class ToModelGridd(ModelTransform):
    """Make `image` the prepared volume of `region.py` at the model's voxel size, and `label` its classes if asked."""

    def __init__(self, model: Described, with_label: bool = False) -> None:
        super().__init__(model)
        self.with_label = with_label

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        brain: Brain = data["brain"]
        shape = self._shape_of(brain)
        image = resample(torch.from_numpy(brain.image), shape)
        # Any voxel that touches the brain is labelled, so the rim survives the way back to the scan's own voxels.
        mask = resample(torch.from_numpy(brain.mask)[None].float(), shape) > 0
        volume = framed(torch.cat([image, mask]), [*brain.background.tolist(), 0])
        given, taken = self.model.channels, self.model.description.channels
        if given != taken:
            volume = torch.stack([*(volume[0] * (name in given) for name in taken), volume[-1]])
        prepared = {**data, "image": MetaTensor(volume, meta=label_meta(brain))}
        if self.with_label:
            classes = torch.from_numpy(np.ascontiguousarray(data["truth"][brain.box]))[None]
            prepared["label"] = framed(resample_classes(classes, shape), [0])
        return prepared

    def _shape_of(self, brain: Brain) -> list[int]:
        ratios = brain.grid.spacing_mm.round(4) / self.model.description.spacing_mm
        ratios[np.abs(ratios - 1) < SAME_SPACING] = 1
        shape = np.maximum(np.round(brain.mask.shape * ratios), 1)
        if shape.prod() > MAX_PREPARED_VOXELS:
            raise Refusal(
                f"{brain.path}: needs {by(shape)} of the model's voxels; the limit is {MAX_PREPARED_VOXELS:,}"
            )
        return [int(side) for side in shape]
