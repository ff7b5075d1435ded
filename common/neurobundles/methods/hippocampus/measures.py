"""What the cascade's output says about the whole head."""

from itertools import product
from typing import Any

import numpy as np
import torch
from monai.metrics import compute_dice
from torch import Tensor

from ...transforms.components import largest_component
from ...transforms.volumes import Pose
from .augmentation import blurred
from .cascade import CascadeOutput
from .network import BRAIN, CROP_MM, CROP_SHAPE, HEAD_MM, HEAD_SHAPE, HIPPOCAMPI, INTRACRANIAL, WHITE_MATTER
from .pose import Blob


def measure_head(output: CascadeOutput) -> dict[str, Any]:
    """Plain values, for a head in which both hippocampi were found."""
    assert output.passes is not None
    tissue = largest_component(output.coarse.values[BRAIN])
    has_brain = bool(tissue.any())
    return {
        "brain_mm3": round(float(tissue.sum()) * HEAD_MM**3),
        "intracranial_mm3": _intracranial_mm3(output, tissue),
        "quality": round(_agreement(output.passes), 3),
        "is_t1": _is_t1(output),
        "is_cut_off": has_brain and _is_cut_off(output, tissue),
        "is_upside_down": has_brain and _is_upside_down(output, tissue),
    }


def _agreement(passes: Tensor) -> float:
    """The Dice between the plain and the mirrored pass, on the worse side."""
    plain, mirrored = passes[:, :, None] > 0.5
    return float(compute_dice(plain, mirrored).nan_to_num().min())


def _intracranial_mm3(output: CascadeOutput, tissue: Tensor) -> int | None:
    """None for a scan without scalp above the brain, in which the skull's inner surface cannot be seen."""
    vault = largest_component(output.coarse.values[INTRACRANIAL])
    spread = blurred(blurred(blurred(blurred(vault[None]))))[0]
    scalp = ((spread > 0.002) & (spread < 0.06))[:, :, HEAD_SHAPE[2] // 2 :]
    is_bright = (output.head > 0.15 * _mean(output.head, tissue))[:, :, HEAD_SHAPE[2] // 2 :]
    return round(float(vault.sum()) * HEAD_MM**3) if _mean(is_bright, scalp) > 0.15 else None


def _is_upside_down(output: CascadeOutput, tissue: Tensor) -> bool:
    """Whether the hippocampi lie above the middle of the brain."""
    pose, middle = output.poses[0], Blob.of(tissue.cpu().numpy(), output.coarse).centre
    return bool((middle - pose.centre) @ pose.axes[:, 2] < 0)


def _is_t1(output: CascadeOutput) -> bool:
    """In T1, and in no other usual contrast, the hippocampus is darker than white matter.

    Only that next to it counts, as many scanners brighten the middle of the head.
    """
    assert output.crops is not None
    grids = [pose.points(CROP_SHAPE, CROP_MM, output.crops.device) for pose in output.poses]
    surest = torch.stack([output.coarse.sample(grid) for grid in grids], 1) ** 4  # the fine stage knows T1 only
    return _mean(output.crops, surest[HIPPOCAMPI]) < _mean(output.crops, surest[WHITE_MATTER])


def _is_cut_off(output: CascadeOutput, tissue: Tensor) -> bool:
    """Whether a face of the scan cuts through over 20 cm² of tissue that has brain just behind it."""
    scan, brain = output.scanned, output.coarse.with_values(tissue[None])
    least = 0.5 * _mean(output.head, tissue)
    for axis, outwards in product(range(3), (-1, 1)):
        normal, shape = outwards * np.eye(3)[axis], np.ceil(scan.extent / HEAD_MM).astype(int)
        shape[axis] = 1
        centre = scan.middle + normal * (scan.extent - scan.spacing) / 2
        face, behind = (
            Pose(centre - mm * normal, np.eye(3)).points(shape.tolist(), HEAD_MM, tissue.device) for mm in (0, 14)
        )
        if ((scan.sample(face) > least) * brain.sample(behind)).sum() * HEAD_MM**2 > 2000:
            return True
    return False


def _mean(values: Tensor, weights: Tensor) -> float:
    return float((values * weights).sum() / weights.sum().clamp_min(1e-9))
