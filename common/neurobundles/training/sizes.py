"""The size of a training step, where the settings leave it open."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from ..model.building import description_of

log = logging.getLogger(__name__)


class StepSize(NamedTuple):
    crop: int
    batch: int


def step_size(
    network: Any,
    device: str,
    crop_size: int | None,
    batch_size: int | None,
    on_cpu: Mapping[str, int],
    on_gpu: Mapping[str, int],
) -> StepSize:
    """The device's usual size, with a crop no longer than the training volumes need."""
    usual, description = StepSize(**(on_cpu if torch.device(device).type == "cpu" else on_gpu)), description_of(network)
    sides = np.median([profile["extent_mm"] for profile in description.profiles], axis=0) / description.spacing_mm
    multiple = getattr(network, "side_multiple", 1)
    needed = -(-round(sides.max()) // multiple) * multiple
    size = StepSize(crop_size or min(usual.crop, needed), batch_size or usual.batch)
    log.info("Each step has %d crops of side %d.", size.batch, size.crop)
    return size
