"""The checks as steps of a pipeline: one before the network, and one after all else."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from monai.transforms import MapTransform

from ..data.errors import Refusal
from ..data.geometry import bounding_box
from ..data.labels import sided_pairs
from ..model.metadata import ModelMetadata
from ..transforms.grids import affine_of, has_grid
from ..transforms.preprocessing import source_of
from .checks import check_scan, check_volumes
from .fingerprint import fingerprint_of, of_one_contrast

log = logging.getLogger(__name__)

MARKED_ASYMMETRY = 0.2  # healthy hippocampi seldom differ by 15%
CurrentMetadata = Callable[[], ModelMetadata]  # a served model's training scans grow while its pipeline lives


class CheckInputd(MapTransform):
    """Refuse a z-scored brain that is unlike the training scans, or add to its `warnings`.

    `channels` are the contrasts that were read. With `force`, errors count as warnings.
    """

    def __init__(self, metadata: CurrentMetadata, channels: Sequence[str], force: bool = False) -> None:
        super().__init__("image")
        self.metadata, self.channels, self.force = metadata, list(channels), force

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        metadata, notes = self.metadata(), data["notes"]
        known = metadata.fingerprints
        if self.channels != metadata.channels:
            known = [of_one_contrast(fingerprint, metadata.channels.index(self.channels[0])) for fingerprint in known]
            notes = [*notes, f"from {self.channels[0]} alone"]
        checked = check_scan(fingerprint_of(data), known, self.channels)
        return {**data, "warnings": checked.enforce(source_of(data), self.force, data["warnings"]), "notes": notes}


class MeasureVolumesd(MapTransform):
    """Measure and check the finished mask in `pred`. MONAI Label sends `result` to its client."""

    def __init__(self, metadata: CurrentMetadata) -> None:
        super().__init__("pred")
        self.metadata = metadata

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        metadata, source = self.metadata(), source_of(data)
        voxel_mm3 = float(data["grid"].spacing_mm.prod())
        counts = _voxel_counts(data, list(metadata.classes.values()))
        volumes = {name: count * voxel_mm3 for name, count in zip(metadata.classes, counts, strict=True)}
        checked = check_volumes(volumes, metadata.fingerprints)
        if checked.errors:
            raise Refusal(f"{source}: {'; '.join([*checked.errors, *data['warnings']])}")
        warnings = [*data["warnings"], *checked.warnings]
        for warning in warnings:
            log.warning("%s: %s", source, warning)
        measures = {"total_mm3": round(sum(volumes.values()), 1), **_asymmetries(volumes)}
        notes = [*data["notes"], *(_marked_asymmetry(volumes) if metadata.is_left_and_right else [])]
        brain_mm3 = np.count_nonzero(data["native_mask"].as_tensor().numpy()) * voxel_mm3
        measures |= data.get("measures") or {"brain_mm3": round(brain_mm3, 1)}
        for name, other in (("total", "all_classes"), ("brain", "brain_mask")):
            if name in volumes:  # a class has this column
                measures[f"{other}_mm3"] = measures.pop(f"{name}_mm3")
        result = {"volumes_mm3": volumes, "measures": measures, "doubts": warnings, "notes": notes}
        # Only MONAI Label gives `image_path`. Its writer would transpose a MetaTensor in memory, and then back again.
        pred = data["pred"].as_tensor() if "image_path" in data else data["pred"]
        return {**data, "pred": pred, "warnings": warnings, "notes": notes, "result": result}


def _voxel_counts(data: Mapping[str, Any], values: Sequence[int]) -> list[int]:
    pred, grid = data["pred"], data["grid"]
    if len(pred) != 1 or not has_grid(pred, grid.shape, grid.affine):
        raise Refusal(
            f"{source_of(data)}: postprocessing must end with one channel on the input's grid, but gives "
            f"the shape {tuple(pred.shape)} from {affine_of(pred)[:3, 3].round(1).tolist()}"
        )
    mask = pred.as_tensor()[0].cpu().numpy()
    labelled = mask[bounding_box(mask)] if mask.any() else mask[:0]
    counts = [np.count_nonzero(labelled == value) for value in values]
    if sum(counts) != np.count_nonzero(labelled):
        raise Refusal(f"{source_of(data)}: postprocessing left other values in the mask than the model's {values}")
    return [int(count) for count in counts]


def _marked_asymmetry(volumes: Mapping[str, float]) -> list[str]:
    """Only a note: it may well be what the study is about."""
    (name, smaller), (other, larger) = sorted(volumes.items(), key=lambda item: item[1])
    if smaller > (1 - MARKED_ASYMMETRY) * larger:
        return []
    return [f"{name} is {1 - smaller / larger:.0%} smaller than {other}, which may be disease; look at the mask"]


def _asymmetries(volumes: Mapping[str, float]) -> dict[str, float]:
    """Left minus right, over their mean."""
    names, indices = list(volumes), {}
    for first, second in sided_pairs(names):
        left, right = volumes[names[first - 1]], volumes[names[second - 1]]
        if left + right:
            column = names[first - 1].lower().replace("left", "asymmetry")
            indices[column] = round(2 * (left - right) / (left + right), 4)
    return indices
