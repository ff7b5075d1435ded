"""Opens the sulci of automatic labels that count their fluid as cortex, as DLMUSE's do."""

from collections.abc import Mapping
from typing import Any

import torch
from monai.transforms import MapTransform

from ...transforms.augmentation import blurred
from ...transforms.grids import placed_like
from .structures import CORTEX, CSF, WHITE_MATTER

BIAS_VOXELS = 12


class OpenSulcid(MapTransform):
    """After `ToTissueGridd`: cortex whose T1 is nearer to that of fluid than to that of cortex becomes fluid."""

    def __init__(self) -> None:
        super().__init__("label")

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        t1, classes = data["image"].as_tensor()[:1], data["label"].as_tensor()
        is_white = (classes == WHITE_MATTER).float()
        level, weight = blurred(torch.cat([t1 * is_white, is_white]), BIAS_VOXELS)
        relative = t1 * weight / level.clamp_min(1e-9)
        fluid, cortex = (relative[(classes == tissue) & (t1 > 0)].median() for tissue in (CSF, CORTEX))
        is_fluid = (classes == CORTEX) & (relative < (fluid + cortex) / 2)
        return {**data, "label": placed_like(classes.masked_fill(is_fluid, CSF), data["label"])}
