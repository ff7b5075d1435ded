"""What the hippocampus model's inspector sees."""

from pathlib import Path

import torch
from torch import Tensor

from .pose import core_of, scaled_crop

INSPECTOR = Path(__file__).with_name("inspector.pt")
EMPTY = 0.01  # of the middle of a crop


def _relative(crop: Tensor) -> Tensor:
    return crop / core_of(crop).mean().clamp_min(1e-9)


def is_empty(crop: Tensor) -> Tensor:
    return _relative(crop) < EMPTY


def features_of(crop: Tensor) -> Tensor:
    """`crop` (1, R, A, S) is 0 where there is no signal."""
    return torch.cat([scaled_crop(crop), 3 * (_relative(crop).clamp_max(3) - 1), is_empty(crop)])


def with_background(probability: Tensor) -> Tensor:
    return torch.stack([1 - probability, probability])
