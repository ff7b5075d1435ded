"""Where voxels lie in the world, and moving arrays between a file's axes and RAS."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from nibabel import affines, orientations

from .errors import Refusal

MAX_VOXELS = 1 << 30  # a whole head at 0.3 mm has 0.6 of this
MAX_VOLUMES = 16
MAX_SHEAR = 1e-3
SAME_PLACE_MM = 0.05  # a qform's float32 quaternion alone can move a far corner by nearly this

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])

Box = tuple[slice, ...]


@dataclass(frozen=True)
class Grid:
    """The voxels of one file: three sides, an affine to RAS millimetres, and nibabel's header if it read the file."""

    shape: tuple[int, ...]
    affine: np.ndarray
    header: Any = None
    is_guessed: bool = False  # whether the file stores no orientation

    @property
    def orientation(self) -> np.ndarray:
        return np.asarray(orientations.io_orientation(self.affine))

    @property
    def ras_affine(self) -> np.ndarray:
        return np.asarray(self.affine @ orientations.inv_ornt_aff(self.orientation, self.shape))

    @property
    def ras_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in np.argsort(self.orientation[:, 0]))

    @property
    def spacing_mm(self) -> np.ndarray:
        """The voxel's size along R, A and S, without the last digits in which formats differ."""
        return np.array([float(f"{mm:.6g}") for mm in affines.voxel_sizes(self.ras_affine)])

    @property
    def tilt_degrees(self) -> float:
        return float(np.degrees(affines.obliquity(self.affine).max()))

    def to_ras(self, array: np.ndarray) -> np.ndarray:
        """A view of `array`, whose first three axes are the file's, with them pointing to R, A and S."""
        return np.asarray(orientations.apply_orientation(array, self.orientation))

    def uncrop(self, crop: np.ndarray, box: Box, fill: float = 0) -> np.ndarray:
        """Place a RAS `crop` at `box` of a whole volume in the file's own axis order."""
        whole = np.full(self.shape, fill, crop.dtype, order="F")
        self.to_ras(whole)[box] = crop
        return whole

    def matches(self, other: "Grid") -> bool:
        """Whether both have the same voxels in the world, in whatever axis order."""
        if self.ras_shape != other.ras_shape:
            return False
        corners = list(product(*((0, side - 1) for side in self.ras_shape)))
        gaps = affines.apply_affine(self.ras_affine, corners) - affines.apply_affine(other.ras_affine, corners)
        return bool(np.abs(gaps).max() <= SAME_PLACE_MM)

    def __str__(self) -> str:
        origin = format_numbers(self.ras_affine[:3, 3], ", ")
        return f"{format_numbers(self.ras_shape)} voxels of {format_numbers(self.spacing_mm)} mm from ({origin})"


@dataclass(frozen=True)
class Stored:
    """What a reader found: voxels shaped (x, y, z, volumes) in the file's axis order, in an array of their own."""

    voxels: np.ndarray
    grid: Grid
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def format_numbers(numbers: Any, separator: str = "×") -> str:
    return separator.join(f"{number:.5g}" for number in numbers)


def shear_of(affine: np.ndarray) -> float:
    directions = affine[:3, :3] / affines.voxel_sizes(affine)
    return float(np.abs(directions.T @ directions - np.eye(3)).max())


def check_shape(path: Path, shape: Sequence[int]) -> tuple[int, ...]:
    """Return (x, y, z, volumes), or refuse, from the header alone."""
    beyond = [int(side) for side in shape[3:] if side != 1]
    if len(shape) < 3 or min(shape[:3]) < 2 or len(beyond) > 1 or min(shape) < 1:
        raise Refusal(f"{path}: has shape {format_numbers(shape)}, which is not a 3D volume")
    sides = (*map(int, shape[:3]), beyond[0] if beyond else 1)
    if sides[3] > MAX_VOLUMES:
        raise Refusal(f"{path}: has shape {format_numbers(shape)}, a series of {sides[3]} volumes and not one scan")
    if np.prod(sides, dtype=float) > MAX_VOXELS:
        raise Refusal(f"{path}: has shape {format_numbers(shape)}, more than the limit of {MAX_VOXELS:,} voxels")
    return sides


def check_affine(path: Path, affine: np.ndarray) -> None:
    if not np.isfinite(affine).all() or np.linalg.det(affine[:3, :3]) == 0:
        raise Refusal(f"{path}: its header gives no usable voxel size or orientation")
    if shear_of(affine) > MAX_SHEAR:
        raise Refusal(f"{path}: its voxel axes are sheared by {shear_of(affine):.2g}; resample it to a square grid")


def axes_in_memory_order(array: np.ndarray) -> list[int]:
    """From the axis whose steps are longest."""
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def bounding_box(mask: np.ndarray, margin: int = 0) -> Box:
    """The smallest box around the non-zero voxels of a non-empty `mask`, widened as far as the array allows."""
    box = [slice(0, side) for side in mask.shape]
    for axis in axes_in_memory_order(mask):  # each axis narrows what the next has to search
        filled = np.flatnonzero(mask[tuple(box)].any(axis=tuple(other for other in range(mask.ndim) if other != axis)))
        box[axis] = slice(max(int(filled[0]) - margin, 0), min(int(filled[-1]) + 1 + margin, mask.shape[axis]))
    return tuple(box)
