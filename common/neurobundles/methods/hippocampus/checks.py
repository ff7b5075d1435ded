"""Quality control of a head, by what the cascade measured in it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from monai.transforms import MapTransform

from ...data.errors import Refusal
from ...data.geometry import format_numbers
from ...model.metadata import ModelMetadata
from ...qc.checks import QCResult
from ...qc.head import with_head_measures
from ...qc.transforms import CurrentMetadata
from ...transforms.grids import affine_of, box_within, cropped_to, placed_like
from ...transforms.preprocessing import source_of
from .inferer import HEAD_META

LEAST_QUALITY = 0.91  # on validation heads, good masks had 0.93 or more and failed ones 0.76 or less
MOST_EMPTY_MM3 = 50
COARSEST_MM = 2.05


def side_numbers(classes: Mapping[str, int]) -> list[int]:
    """The class numbers of left and right."""
    names = [name.lower() for name in classes]
    if sorted(names) != ["left", "right"]:
        raise Refusal(f'The classes must be left and right, as in --labels "{{left: 17, right: 53}}", not {classes}')
    return [1 + names.index("left"), 1 + names.index("right")]


class CheckHeadd(MapTransform):
    """Refuse or flag the head behind `pred`, add its `measures`, and narrow the native volumes to `pred`'s box."""

    def __init__(self, metadata: CurrentMetadata, force: bool = False) -> None:
        super().__init__("pred")
        self.metadata, self.force = metadata, force

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        pred, metadata, source = data["pred"], self.metadata(), source_of(data)
        head = pred.meta[HEAD_META]
        data = with_head_measures(data, data["brains"][0]) if "brains" in data else _without_brain(data, metadata)
        if head is None:
            doubts = data["warnings"] or ["is it a T1 scan of a whole brain, the right way up?"]
            raise Refusal(f"{source}: no pair of hippocampi was found; {'; '.join(doubts)}")
        measures = {"brain_mm3": head["brain_mm3"], **data["measures"], "quality": head["quality"]}
        checked = check_head(head | measures, data["grid"].spacing_mm, metadata)
        warnings = checked.enforce(source, self.force, data["warnings"])
        order = [0, *(1 + np.argsort(side_numbers(metadata.classes))).tolist()]
        near = cropped_to(data["native_image"], box_within(pred, affine_of(data["native_image"])))
        return {
            **data,
            "pred": placed_like(pred.as_tensor()[order], near),
            "native_image": placed_like(near.as_tensor().clone(), near),
            "native_mask": placed_like(torch.ones(near.shape, dtype=torch.bool), near),
            "measures": measures,
            "warnings": warnings,
        }


def _without_brain(data: Mapping[str, Any], metadata: ModelMetadata) -> dict[str, Any]:
    said = "notes" if metadata.phantom_size else "warnings"
    doubt = "no brain was recognised in it, so brain_mm3 is rough and intracranial_mm3 unknown"
    return {**data, "measures": {"intracranial_mm3": None}, said: [*data[said], doubt]}


def check_head(head: Mapping[str, Any], spacing_mm: np.ndarray, metadata: ModelMetadata) -> QCResult:
    result = QCResult()
    if not head["is_t1"]:
        result.errors.append("it is not T1-weighted: its hippocampi are no darker than its white matter")
    if cut := [side for side, mm3 in head["empty_mm3"].items() if mm3 > MOST_EMPTY_MM3]:
        result.warnings.append(f"its {' and '.join(cut)} hippocampus borders on empty voxels; was part of it cut away?")
    elif head["quality"] < LEAST_QUALITY:
        result.warnings.append(f"its quality is {head['quality']:.2f}: the plain and the mirrored pass disagree")
    # The best model so far of a run by release 0.2.0 has no range yet.
    least, most = metadata.calibration.get("brain_mm3", (0, np.inf))
    if not 0.85 * least < head["brain_mm3"] < 1.25 * most:
        result.warnings.append(f"its brain is {head['brain_mm3']:,} mm³; in training it was {least:,} to {most:,}")
    coarsest = max([COARSEST_MM, *(1.03 * max(fingerprint["spacing_mm"]) for fingerprint in metadata.fingerprints)])
    if spacing_mm.max() > coarsest:
        result.warnings.append(f"its voxels are {format_numbers(spacing_mm)} mm, coarser than any in training")
    return result
