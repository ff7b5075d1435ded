"""Batches for the dilated network: single slices first, then tiles."""

from typing import Any

import numpy as np
import torch

from ...networks.views import thin_axis_first
from ...sampling.batches import Batch, Cases
from ...sampling.crops import CropSampler, Extent
from ...training.budget import Budget

NEIGHBOURS = 3  # the slices on each side that blur and thick slices mix in


class SlicesThenTiles(CropSampler):
    """Until `slices_until` of the `budget` is spent, each plane gets slices of its own, and is scored on them alone.

    Nine tenths of a small tile's arithmetic go into its halo, and all its slices show one head from one scanner. A
    plane's slices are twice as wide and twice as many as the tiles. `random_transforms` need tiles throughout.
    """

    def __init__(self, dataset: Cases, budget: Budget, slices_until: float, **arguments: Any) -> None:
        super().__init__(dataset, **arguments)
        self.budget, self.slices_until = budget, slices_until

    def batch(self, step: int) -> Batch:
        if self.random_transforms or self.budget.fraction >= self.slices_until:
            return super().batch(step)
        rng, images, targets = self.generator(step), [], []
        for axis, is_thin in enumerate(np.eye(3, dtype=bool)):
            slab = Extent(np.where(is_thin, 1, 2 * self.crop_size), np.where(is_thin, NEIGHBOURS, self.context))
            image, target = self.augmented(self.draw(rng, 2 * self.batch_size), slab, rng)
            images.append(thin_axis_first(image, axis).narrow(2, NEIGHBOURS, 1))
            targets.append(thin_axis_first(target, axis))
        return self.as_batch(torch.cat(images), torch.cat(targets), rng)
