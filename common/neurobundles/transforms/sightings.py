"""Judging and measuring what the two-stage network saw, and handing it to the shared postprocessing."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.errors import Refusal
from ..data.geometry import by
from ..inference.two_stage import Sighting, main_body
from ..networks.two_stage import BRAIN, CROP_MM, CROP_SHAPE, HEAD_MM, HEAD_SHAPE, HIPPOCAMPI, INTRACRANIAL, WHITE_MATTER
from .augmentation import blurred
from .brain import Brain
from .fields import Frame
from .heads import side_numbers
from .likeness import Verdict
from .pose import Blob
from .preparing import Described, ModelTransform
from .region import framed

LEAST_QUALITY = 0.91  # on validation heads, good masks had 0.93 or more and failed ones 0.76 or less
COARSEST_MM = 2.05


class JudgeSightingd(ModelTransform):
    """Refuse or flag the head in `pred`, add its `measures`, and narrow `brain` and `pred` to the hippocampi."""

    def __init__(self, model: Described, force: bool = False) -> None:
        super().__init__(model)
        self.force = force

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        sighting, brain, description = data["pred"], data["brain"], self.model.description
        if sighting.sides is None:
            raise Refusal(
                f"{brain.path}: no pair of hippocampi was found; is it a T1 scan of a whole brain, the right way up?"
            )
        tissue = main_body(sighting.coarse.values[BRAIN])
        measures = {
            "brain_mm3": round(float(tissue.sum()) * HEAD_MM**3),
            "intracranial_mm3": _intracranial_mm3(sighting, tissue),
            "quality": round(_agreement(sighting.passes), 3),
        }
        verdict = _judge(sighting, tissue, measures, description.inference["brain_mm3"])
        coarsest = max(COARSEST_MM, *(1.03 * max(profile["spacing_mm"]) for profile in description.profiles))
        if brain.grid.spacing_mm.max() > coarsest:
            verdict.doubts.append(f"its voxels are {by(brain.grid.spacing_mm)} mm, coarser than any in training")
        if verdict.faults and not self.force:
            raise Refusal(f"{brain.path}: {'; '.join(verdict.faults)} (--force true segments it anyway, flagged)")
        sides = sighting.sides / sighting.sides.sum(0).clamp_min(1)
        ordered = sides[np.argsort(side_numbers(description.classes)).tolist()]
        return {
            **data,
            "brain": _narrowed(brain, sighting),
            "pred": framed(torch.cat([1 - sides.sum(0, keepdim=True), ordered]), [1, 0, 0]),
            "measures": measures,
            "doubts": [*data["doubts"], *verdict.faults, *verdict.doubts],
        }


def _agreement(passes: Tensor) -> float:
    """The Dice between the plain and the mirrored pass, on the worse side."""
    plain, mirrored = passes.flatten(2) > 0.5
    return float((2 * (plain & mirrored).sum(1) / (plain.sum(1) + mirrored.sum(1)).clamp_min(1)).min())


def _intracranial_mm3(sighting: Sighting, tissue: Tensor) -> int | None:
    """None for a scan without scalp above the brain, in which the skull's inner surface cannot be seen."""
    vault = main_body(sighting.coarse.values[INTRACRANIAL])
    spread = blurred(blurred(blurred(blurred(vault[None]))))[0]
    scalp = ((spread > 0.002) & (spread < 0.06))[:, :, HEAD_SHAPE[2] // 2 :]
    is_bright = (sighting.head > 0.15 * _mean(sighting.head, tissue))[:, :, HEAD_SHAPE[2] // 2 :]
    return round(float(vault.sum()) * HEAD_MM**3) if _mean(is_bright, scalp) > 0.15 else None


def _judge(sighting: Sighting, tissue: Tensor, measures: Mapping[str, Any], brain_range: list[float]) -> Verdict:
    verdict = Verdict()
    if not _is_t1(sighting):
        verdict.faults.append("it is not T1-weighted: its hippocampi are no darker than its white matter")
    if measures["quality"] < LEAST_QUALITY:
        verdict.doubts.append(f"its quality is {measures['quality']:.2f}: the plain and the mirrored pass disagree")
    least, most = brain_range
    if not 0.85 * least < measures["brain_mm3"] < 1.25 * most:
        verdict.doubts.append(f"its brain is {measures['brain_mm3']:,} mm³; in training it was {least:,} to {most:,}")
    if tissue.any() and _is_cut_off(sighting, tissue):
        verdict.doubts.append("part of its brain lies beyond the scan")
    frame = sighting.frames[0]
    if tissue.any() and (Blob.of(tissue.cpu().numpy(), sighting.coarse).centre - frame.centre) @ frame.axes[:, 2] < 0:
        verdict.doubts.append(
            "its hippocampi lie above the middle of its brain; is the orientation in its header right?"
        )
    return verdict


def _is_t1(sighting: Sighting) -> bool:
    """In T1, and in no other usual contrast, the hippocampus is darker than white matter.

    Only that next to it counts, as many scanners brighten the middle of the head.
    """
    assert sighting.crops is not None
    grids = [frame.points(CROP_SHAPE, CROP_MM, sighting.crops.device) for frame in sighting.frames]
    surest = torch.stack([sighting.coarse.sample(grid) for grid in grids], 1) ** 4  # the fine stage knows T1 only
    return _mean(sighting.crops, surest[HIPPOCAMPI]) < _mean(sighting.crops, surest[WHITE_MATTER])


def _is_cut_off(sighting: Sighting, tissue: Tensor) -> bool:
    """Whether a face of the scan cuts through over 20 cm² of tissue that has brain just behind it."""
    scan, brain = sighting.scanned, sighting.coarse.with_values(tissue[None])
    least = 0.5 * _mean(sighting.head, tissue)
    for axis, outwards in product(range(3), (-1, 1)):
        normal, shape = outwards * np.eye(3)[axis], np.ceil(scan.extent / HEAD_MM).astype(int)
        shape[axis] = 1
        centre = scan.middle + normal * (scan.extent - scan.spacing) / 2
        face, behind = (
            Frame(centre - mm * normal, np.eye(3)).points(shape.tolist(), HEAD_MM, tissue.device) for mm in (0, 14)
        )
        if ((scan.sample(face) > least) * brain.sample(behind)).sum() * HEAD_MM**2 > 2000:
            return True
    return False


def _mean(values: Tensor, weights: Tensor) -> float:
    return float((values * weights).sum() / weights.sum().clamp_min(1e-9))


def _narrowed(brain: Brain, sighting: Sighting) -> Brain:
    pairs = zip(brain.box, sighting.box, strict=True)
    image = brain.image[(slice(None), *sighting.box)].copy()
    box = tuple(slice(outer.start + inner.start, outer.start + inner.stop) for outer, inner in pairs)
    return replace(brain, box=box, image=image, mask=np.ones(image.shape[1:], bool))
