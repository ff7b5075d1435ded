"""Many preprocessed volumes in one tensor, from which a whole batch of boxes is gathered in one operation."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..transforms.grids import fractions


class Patches(NamedTuple):
    """The arguments of a view-based network's `classify`."""

    views: list[Tensor]
    position: Tensor | None

    def to(self, device: torch.device, **options: Any) -> "Patches":
        position = None if self.position is None else self.position.to(device, **options)
        return Patches([view.to(device, **options) for view in self.views], position)


class VolumeBank:
    """Holds volumes with an empty border, each (channel, R, A, S), as rows of voxels on `device`."""

    def __init__(self, volumes: Sequence[Tensor], device: torch.device | str) -> None:
        sizes = torch.tensor([math.prod(volume.shape[1:]) for volume in volumes])
        starts = sizes.cumsum(0) - sizes
        self.rows = torch.empty((int(sizes.sum()), len(volumes[0])), dtype=volumes[0].dtype, device=device)
        for start, size, volume in zip(starts.tolist(), sizes.tolist(), volumes, strict=True):
            self.rows[start : start + size] = volume.flatten(1).T
        self.starts = starts.to(device)
        self.shapes = torch.tensor([volume.shape[1:] for volume in volumes], device=device)

    def boxes(self, cases: Tensor, corners: Tensor, size: Sequence[int]) -> Tensor:
        """(batch, channel, *size), channels last, from `corners` (batch, 3) of the volumes numbered `cases`."""
        shapes = self.shapes[cases]
        x, y, z = (
            (corners[:, [axis]] + torch.arange(side, device=corners.device)).clamp_min(0).minimum(shapes[:, [axis]] - 1)
            for axis, side in enumerate(size)
        )
        planes = self.starts[cases, None] + x * shapes[:, [1]] * shapes[:, [2]]
        rows = planes[:, :, None, None] + (y * shapes[:, [2]])[:, None, :, None] + z[:, None, None, :]
        return self.rows.index_select(0, rows.flatten()).view(*rows.shape, -1).permute(0, 4, 1, 2, 3)

    def patches(self, cases: Tensor, corners: Tensor, views: Sequence[Sequence[int]], tile: int = 1) -> Patches:
        """What a network needs to label the cubes of side `tile` that start at `corners`."""
        boxes = [
            self.boxes(cases, corners - corners.new_tensor(view) // 2, [side + tile - 1 for side in view])
            for view in views
        ]
        return Patches(boxes, fractions(corners, self.shapes[cases]))
