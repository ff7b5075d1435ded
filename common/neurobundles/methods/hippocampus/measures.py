"""What the cascade's output says about a head."""

from typing import Any

import torch
from monai.metrics import compute_dice
from torch import Tensor
from torch.nn import functional as F

from ...transforms.components import largest_component
from .cascade import CascadeOutput
from .inspection import is_empty
from .network import BRAIN, CROP_MM, CROP_SHAPE, HEAD_MM, HIPPOCAMPI, SIDES, WHITE_MATTER
from .pose import core_of

COLUMN_MM = (7, 25, 6)  # half sides


def measure_head(output: CascadeOutput) -> dict[str, Any]:
    """Plain values, for a head in which both hippocampi were found."""
    assert output.passes is not None and output.crops is not None
    return {
        "brain_mm3": round(float(largest_component(output.coarse.values[BRAIN]).sum()) * HEAD_MM**3),
        "quality": round(_agreement(output.passes), 3),
        "empty_mm3": {side: _empty_mm3(crop[None]) for side, crop in zip(SIDES, output.crops, strict=True)},
        "is_t1": _is_t1(output),
    }


def _agreement(passes: Tensor) -> float:
    """The Dice between the plain and the mirrored pass, on the worse side."""
    plain, mirrored = passes[:, :, None] > 0.5
    return float(compute_dice(plain, mirrored).nan_to_num().min())


def _empty_mm3(crop: Tensor) -> float:
    """Within holes along the hippocampus's axis. Stripping may empty the fluid beside it, and thin fissures in it."""
    is_hole = F.max_pool3d((~is_empty(crop)).float(), 3, stride=1, padding=1) == 0
    return float(core_of(is_hole, COLUMN_MM).sum()) * CROP_MM**3


def _is_t1(output: CascadeOutput) -> bool:
    """In T1, and in no other usual contrast, the hippocampus is darker than white matter.

    Only that next to it counts, as many scanners brighten the middle of the head.
    """
    assert output.crops is not None
    grids = [pose.points(CROP_SHAPE, CROP_MM, output.crops.device) for pose in output.poses]
    surest = torch.stack([output.coarse.sample(grid) for grid in grids], 1) ** 4  # the fine stage knows T1 only
    return _mean(output.crops, surest[HIPPOCAMPI]) < _mean(output.crops, surest[WHITE_MATTER])


def _mean(values: Tensor, weights: Tensor) -> float:
    return float((values * weights).sum() / weights.sum().clamp_min(1e-9))
