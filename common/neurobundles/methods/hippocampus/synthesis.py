"""Synthetic scans from label maps with FreeSurfer's numbers, after Billot and colleagues' SynthSeg."""

import numpy as np
import torch
from torch import Tensor

FLUID = (4, 5, 14, 15, 24, 43, 44, 72)
WHITE = (2, 7, 16, 28, 41, 46, 60, 85)
DEEP_GREY = (10, 12, 13, 49, 51, 52)
HIPPOCAMPI = (17, 53)
OUTER_FLUID, FIRST_OUTSIDE = 24, 500
LABEL_COUNT = 1024


def synthetic_scan(labels: Tensor, rng: np.random.Generator, is_t1: bool = True) -> Tensor:
    """Paint each label with a random intensity. Unless `is_t1`, the contrast is like that of T2 or FLAIR.

    The result is sharp and clean; `augmentation` adds what a scanner does to it.
    """
    grey = rng.uniform(0.5, 0.8) if is_t1 else rng.uniform(1.15, 1.7)
    fluid = grey * (rng.uniform(0.1, 0.55) if is_t1 or rng.random() < 0.5 else rng.uniform(1.4, 2.4))
    means = np.full(LABEL_COUNT, grey)
    means[list(FLUID)], means[list(WHITE)], means[list(DEEP_GREY)] = (
        fluid,
        1.0,
        grey + rng.uniform(0.3, 0.7) * (1 - grey),
    )
    means += rng.normal(0, 0.06 * abs(1 - grey), LABEL_COUNT)
    means[FIRST_OUTSIDE:] = rng.uniform(0.1, 1.3, LABEL_COUNT - FIRST_OUTSIDE) ** 2
    means[0] = 0
    return torch.tensor(means, dtype=torch.float32, device=labels.device)[labels.int()]
