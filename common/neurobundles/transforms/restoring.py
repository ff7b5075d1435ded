"""Postprocessing: from probabilities on the model's grid to a mask on the input's, with the user's label values."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.utils import convert_to_tensor

from ..data.errors import Refusal
from ..data.labels import sided_pairs, value_table
from .brain import Brain
from .likeness import judge_volumes
from .preparing import ModelTransform
from .region import FRAME, resample

log = logging.getLogger(__name__)


def class_probabilities(probabilities: torch.Tensor, brain: Brain) -> Iterator[torch.Tensor]:
    """Each class's probability in the brain's box at the scan's own voxel size, one at a time to bound memory."""
    for channel in probabilities[FRAME]:
        yield resample(channel[None], brain.mask.shape)[0]


class MostLikelyClassd(ModelTransform):
    """Keep `pred` as `probabilities`, and replace it by class numbers in the brain's box, at the scan's voxel size."""

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        brain: Brain = data["brain"]
        probabilities = convert_to_tensor(data["pred"], track_meta=False)
        maps = class_probabilities(probabilities, brain)
        highest = next(maps)
        classes = torch.zeros(highest.shape, dtype=torch.uint8, device=highest.device)
        for number, probability in enumerate(maps, start=1):
            classes.masked_fill_(probability > highest, number)
            highest = torch.maximum(highest, probability)
        if not torch.isfinite(highest.sum()):
            raise Refusal(f"{brain.path}: the network's output is not finite; try --precision fp32")
        classes = classes.cpu() * torch.from_numpy(brain.mask)
        voxel = torch.from_numpy(np.diag([*brain.grid.spacing_mm, 1.0]))
        return {**data, "probabilities": probabilities, "pred": MetaTensor(classes[None], affine=voxel)}


class ToInputGridd(ModelTransform):
    """Measure and judge the `classes` in `pred`, and replace them by label values on the input file's own grid."""

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        description, brain = self.model.description, data["brain"]
        classes = data["pred"][0].numpy()
        counts = torch.bincount(torch.from_numpy(classes).flatten(), minlength=len(description.classes) + 1)[1:]
        voxel_mm3 = float(brain.grid.spacing_mm.prod())
        volumes = {name: count * voxel_mm3 for name, count in zip(description.classes, counts.tolist(), strict=True)}
        verdict = judge_volumes(volumes, description.profiles)
        if verdict.faults:
            raise Refusal(f"{brain.path}: {'; '.join([*verdict.faults, *data['doubts']])}")
        doubts = [*data["doubts"], *verdict.doubts]
        for doubt in doubts:
            log.warning("%s: %s", brain.path, doubt)
        mask = brain.grid.uncrop(value_table(description.classes)[classes], brain.box)
        measures = {"total_mm3": round(sum(volumes.values()), 1), **_asymmetries(volumes)}
        measures |= data.get("measures") or {"brain_mm3": round(np.count_nonzero(brain.mask) * voxel_mm3, 1)}
        result = {
            "volumes_mm3": volumes,
            "measures": measures,
            "doubts": doubts,
        }  # MONAI Label sends `result` to its client
        return {**data, "pred": mask[None], "classes": classes, "result": result}


def _asymmetries(volumes: Mapping[str, float]) -> dict[str, float]:
    """Left minus right, over their mean."""
    names, indices = list(volumes), {}
    for first, second in sided_pairs(names):
        left, right = volumes[names[first - 1]], volumes[names[second - 1]]
        if left + right:
            indices[names[first - 1].lower().replace("left", "asymmetry")] = round(
                2 * (left - right) / (left + right), 4
            )
    return indices
