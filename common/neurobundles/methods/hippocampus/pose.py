"""Where a hippocampus lies and points, and how the two stages scale intensities, in training and inference."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ...extraction.network import relative_to_brain
from ...transforms.grids import crop
from ...transforms.volumes import PlacedVolume, Pose

CORE_MM = (14, 22, 12)  # half sides of the middle of a crop, which no skull stripping or tight cropping reaches
SOURCE_MM = 3.0  # heads are smoothed to this before the coarse stage samples them
REACH_MM = 46.0  # from a crop's centre to beyond its corners


@dataclass(frozen=True)
class Blob:
    mm3: float
    centre: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of(cls, weights: np.ndarray, volume: PlacedVolume) -> "Blob":
        """The moments of non-zero `weights`, shaped as the volume of `volume`."""
        voxels = np.argwhere(weights)
        masses, places = weights[tuple(voxels.T)].astype(float), volume.places(voxels)
        covariance = np.cov(places.T, aweights=masses, bias=True) if len(voxels) > 1 else np.zeros((3, 3))
        return cls(float(masses.sum() * volume.spacing.prod()), np.average(places, 0, masses), covariance)


def crop_poses(blobs: Sequence[Blob]) -> list[Pose]:
    """For the left and then the right hippocampus, or just one: axes from left to right, along them, and up."""
    across = blobs[1].centre - blobs[0].centre if len(blobs) == 2 else np.array([1.0, 0, 0])
    across = across / np.linalg.norm(across)
    flatten = np.eye(3) - np.outer(across, across)
    # The small term settles the direction for a blob of one voxel.
    spread = sum(blob.covariance for blob in blobs) + np.diag([0, 1e-3, 0])
    along = np.linalg.eigh(flatten @ spread @ flatten)[1][:, -1]
    along = along if along @ (0, 1, -0.5) > 0 else -along  # it runs forwards and down
    return [Pose(blob.centre, np.stack([across, along, np.cross(across, along)], axis=1)) for blob in blobs]


def core_of(image: Tensor, half_sides: Sequence[int] = CORE_MM) -> Tensor:
    start = [side // 2 - half for side, half in zip(image.shape[1:], half_sides, strict=True)]
    return crop(image, start, [2 * half for half in half_sides])


def scaled_crop(image: Tensor) -> Tensor:
    """Z-scored by its middle."""
    core = core_of(image)
    return ((image - core.mean()) / core.std().clamp_min(1e-6)).clamp(-6, 6)


def scaled_head(head: Tensor, brain: Tensor | None = None) -> Tensor:
    return relative_to_brain(head, brain) - 0.5
