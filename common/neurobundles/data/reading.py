"""The one loader. Each format has one reader, and nothing is tried behind it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .dicom_headers import is_dicom
from .dicom_reader import read_dicom
from .errors import Refusal
from .geometry import Grid, Stored, check_affine, check_shape, format_numbers
from .itk_reader import read_with_itk
from .names import ITK_SUFFIXES, NIBABEL_SUFFIXES, suffix_of
from .nibabel_reader import read_with_nibabel, take_from_nibabel
from .read_failures import refusing_failures


@dataclass(frozen=True)
class Volume:
    """A scan's finite voxels, shaped (R, A, S, volumes), and the grid they came on.

    Readers log nothing. `warnings` make the volume doubtful and `notes` are only worth saying; neither holds a path.
    """

    path: Path
    voxels: np.ndarray
    grid: Grid
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def single(self) -> np.ndarray:
        if self.voxels.shape[3] != 1:
            raise Refusal(
                f"{self.path}: has shape {format_numbers((*self.grid.shape, self.voxels.shape[3]))}, not one 3D volume"
            )
        return self.voxels[..., 0]


def read_volume(path: Path, like: Volume | None = None) -> Volume:
    """Read a file, or a DICOM series by its folder or any file. With `like`, it must lie on that volume's grid."""
    with refusing_failures(path, "is damaged or not a scan of the kind that its suffix says"):
        return _checked(path, _reader_of(path)(path), like)


def volume_from_image(image: Any, name: str, like: Volume | None = None) -> Volume:
    """A copy of a nibabel image, checked as its file would be. `name` stands for the path in messages."""
    with refusing_failures(Path(name), "is damaged"):
        return _checked(Path(name), take_from_nibabel(Path(name), image), like)


def volume_from_array(voxels_xyzc: Any, ras_affine: Any, name: str, like: Volume | None = None) -> Volume:
    """A copy of an array shaped (x, y, z) or (x, y, z, volumes), whose indices `ras_affine` takes to RAS mm."""
    path = Path(name)
    with refusing_failures(path, "is not an array of numbers with an affine"):
        voxels, affine = np.asarray(voxels_xyzc), np.asarray(ras_affine, dtype=float).copy()
        if affine.shape != (4, 4) or not np.allclose(affine[3], [0, 0, 0, 1]):
            raise Refusal(f"{path}: its affine must be a 4×4 matrix whose last row is 0, 0, 0, 1")
        shape = check_shape(path, voxels.shape)
        return _checked(path, Stored(voxels.copy(order="K").reshape(shape), Grid(shape[:3], affine)), like)


def require_grid_of(like: Volume, path: Path, grid: Grid) -> None:
    if not grid.matches(like.grid):
        raise Refusal(f"{path} ({grid}) is not on the grid of {like.path} ({like.grid})")


def _reader_of(path: Path) -> Callable[[Path], Stored]:
    if not path.exists():
        raise Refusal(f"{path}: no such file")
    if path.is_dir() or (not suffix_of(path) and is_dicom(path)):
        return read_dicom
    if path.stat().st_size == 0:
        raise Refusal(f"{path}: the file is empty (0 bytes)")
    path.open("rb").close()  # ITK would call a file that it may not open damaged
    if not suffix_of(path):
        raise Refusal(f"{path}: is not DICOM and ends in none of {' '.join(NIBABEL_SUFFIXES + ITK_SUFFIXES)}")
    return read_with_nibabel if suffix_of(path) in NIBABEL_SUFFIXES else read_with_itk


def _checked(path: Path, stored: Stored, like: Volume | None) -> Volume:
    grid, notes = stored.grid, stored.notes
    check_affine(path, grid.affine)
    if like is not None:
        require_grid_of(like, path, grid)
    voxels = _as_numbers(path, stored.voxels)
    if count := _zero_non_finite(voxels):
        if count == voxels.size:
            raise Refusal(f"{path}: every voxel is NaN or infinite")
        notes += (f"{count:,} voxels are NaN or infinite and count as 0",)
    return Volume(path, grid.to_ras(voxels), grid, stored.warnings, notes)


def _as_numbers(path: Path, voxels: np.ndarray) -> np.ndarray:
    """The voxels in a type that SciPy and PyTorch take."""
    if voxels.dtype == bool:
        return voxels.view(np.uint8)
    if voxels.dtype.kind not in "uif":
        raise Refusal(f"{path}: holds colours or complex numbers ({voxels.dtype}), not intensities")
    native = voxels.dtype.newbyteorder("=")
    return voxels.astype(np.float32 if native == np.float16 else native, copy=False)


def _zero_non_finite(voxels: np.ndarray) -> int:
    """Set NaN and infinite voxels to 0 in place, a slice at a time, and count them."""
    if voxels.dtype.kind != "f" or np.isfinite([voxels.min(), voxels.max()]).all():
        return 0
    count = 0
    for plane in np.moveaxis(voxels, 2, 0):
        is_bad = ~np.isfinite(plane)
        plane[is_bad] = 0
        count += int(np.count_nonzero(is_bad))
    return count
