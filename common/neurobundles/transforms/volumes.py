"""Volumes that know their place in millimetres, and oblique grids to sample them on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..data.geometry import Box
from .grids import resample


@dataclass(frozen=True)
class Pose:
    """A centre and three axes (the matrix's columns), in millimetres."""

    centre: np.ndarray
    axes: np.ndarray

    def points(self, shape: Sequence[int], mm: float, device: torch.device | str = "cpu") -> Tensor:
        """The places, (*shape, 3), of a grid with this centre and these axes."""
        steps = torch.tensor(self.axes.T * mm, dtype=torch.float32, device=device)
        x, y, z = (
            (torch.arange(n, device=device) - (n - 1) / 2)[:, None] * step for n, step in zip(shape, steps, strict=True)
        )
        return (x + x.new_tensor(self.centre))[:, None, None] + y[:, None] + z

    def to_local(self, points: Tensor) -> Tensor:
        return (points - points.new_tensor(self.centre)) @ points.new_tensor(np.linalg.inv(self.axes).T)


@dataclass(frozen=True)
class PlacedVolume:
    values: Tensor  # (channel, R, A, S)
    spacing: np.ndarray
    corner: np.ndarray  # of the first voxel, not its centre

    @classmethod
    def centred(cls, values: Tensor, mm: float, centre: np.ndarray | float = 0.0) -> "PlacedVolume":
        return cls(values, np.full(3, mm), centre - np.array(values.shape[1:]) * mm / 2)

    @property
    def extent(self) -> np.ndarray:
        return np.asarray(self.values.shape[1:] * self.spacing)

    @property
    def middle(self) -> np.ndarray:
        return np.asarray(self.corner + self.extent / 2)

    def places(self, voxels: np.ndarray) -> np.ndarray:
        return np.asarray(self.corner + (voxels + 0.5) * self.spacing)

    def with_values(self, values: Tensor) -> "PlacedVolume":
        """The same extent, divided as `values` is."""
        return PlacedVolume(values, self.extent / values.shape[1:], self.corner)

    def at_most(self, mm: float) -> "PlacedVolume":
        """Smoothed and subsampled along the axes whose voxels are finer than `mm`."""
        shape = np.clip(np.round(self.extent / mm), 1, self.values.shape[1:]).astype(int)
        return self.with_values(resample(self.values.float(), shape.tolist()))

    def box_between(self, low: np.ndarray, high: np.ndarray) -> Box:
        last = np.array(self.values.shape[1:])
        starts = np.clip(np.floor((low - self.corner) / self.spacing), 0, last - 1).astype(int)
        stops = np.clip(np.ceil((high - self.corner) / self.spacing), starts + 1, last).astype(int)
        return tuple(slice(int(start), int(stop)) for start, stop in zip(starts, stops, strict=True))

    def box_around(self, points: Tensor) -> Box:
        """All that `sample` reads for `points`."""
        low, high = (bound.cpu().numpy() for bound in points.reshape(-1, 3).T.contiguous().aminmax(dim=1))
        return self.box_between(low - self.spacing, high + self.spacing)

    def part(self, box: Box) -> "PlacedVolume":
        return PlacedVolume(
            self.values[(slice(None), *box)], self.spacing, self.corner + [span.start for span in box] * self.spacing
        )

    def around(self, centre: np.ndarray, mm: float) -> "PlacedVolume":
        return self.part(self.box_between(centre - mm, centre + mm))

    def sample(self, points: Tensor, mode: str = "bilinear", padding: str = "zeros") -> Tensor:
        """The values at `points` (x, y, z, 3), by `grid_sample`."""
        grid = (points - points.new_tensor(self.middle)) / points.new_tensor(self.extent / 2)
        return F.grid_sample(self.values[None].float(), grid.flip(-1)[None], mode, padding, align_corners=False)[0]
