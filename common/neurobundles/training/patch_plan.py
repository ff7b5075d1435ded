"""The size and the number of a step's crops, where the settings leave them open."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch

from ..data.errors import Refusal
from ..model.metadata import ModelMetadata

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PatchPlan:
    crop: int
    batch: int


def plan_patches(
    metadata: ModelMetadata,
    device: str,
    crop_size: int | None,
    batch_size: int | None,
    on_cpu: Mapping[str, int],
    on_gpu: Mapping[str, int],
    multiple: int = 1,
) -> PatchPlan:
    """The device's usual size, with a crop no longer than the training volumes need."""
    if crop_size and crop_size % multiple:
        raise Refusal(f"--crop_size is {crop_size}, but must be a multiple of {multiple}")
    usual = PatchPlan(**(on_cpu if torch.device(device).type == "cpu" else on_gpu))
    extent_mm = np.median([fingerprint["extent_mm"] for fingerprint in metadata.fingerprints], axis=0)
    longest_side = min(round((extent_mm / metadata.spacing_mm).max()), usual.crop)
    plan = PatchPlan(crop_size or -(-longest_side // multiple) * multiple, batch_size or usual.batch)
    log.info("Each step has %d crops of side %d.", plan.batch, plan.crop)
    return plan
