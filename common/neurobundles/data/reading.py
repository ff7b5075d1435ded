"""The one loader. Each format has one reader, and nothing is tried behind it."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .errors import Refusal
from .geometry import Grid, by, check_affine
from .itk_reader import read_with_itk
from .names import ITK_ENDINGS, NIBABEL_ENDINGS, ending_of
from .nibabel_reader import read_with_nibabel

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Volume:
    """A file's finite voxels, shaped (R, A, S, volumes), and the grid they came on."""

    path: Path
    voxels: np.ndarray
    grid: Grid

    def single(self) -> np.ndarray:
        if self.voxels.shape[3] != 1:
            raise Refusal(f"{self.path}: has shape {by((*self.grid.shape, self.voxels.shape[3]))}, not one 3D volume")
        return self.voxels[..., 0]


def read_volume(path: Path, like: Volume | None = None) -> Volume:
    """Read a file or a DICOM folder whole. With `like`, it must lie on that volume's grid."""
    if not path.exists():
        raise Refusal(f"{path}: no such file")
    if path.is_file() and path.stat().st_size == 0:
        raise Refusal(f"{path}: the file is empty (0 bytes)")
    if path.is_file() and not ending_of(path):
        raise Refusal(f"{path}: is not a DICOM folder and ends in none of {' '.join(NIBABEL_ENDINGS + ITK_ENDINGS)}")
    reader = read_with_nibabel if path.is_file() and ending_of(path) in NIBABEL_ENDINGS else read_with_itk
    try:
        voxels, grid = reader(path)
    except Exception as error:  # the libraries raise a dozen types for a damaged file
        cause = (str(error).strip() or type(error).__name__).splitlines()[-1]
        raise Refusal(f"{path}: is damaged or not a scan of the kind that its ending says: {cause}") from error
    check_affine(path, grid.affine)
    if like is not None and not grid.matches(like.grid):
        raise Refusal(f"{path} ({grid}) is not on the grid of {like.path} ({like.grid})")
    return Volume(path, grid.to_ras(_finite(path, voxels)), grid)


def _finite(path: Path, voxels: np.ndarray) -> np.ndarray:
    if voxels.dtype.kind not in "uif":
        raise Refusal(f"{path}: holds colours or complex numbers ({voxels.dtype}), not intensities")
    voxels = voxels.astype(voxels.dtype.newbyteorder("="), copy=False)
    if voxels.dtype.kind == "f" and not (finite := np.isfinite(voxels)).all():
        if not finite.any():
            raise Refusal(f"{path}: every voxel is NaN or infinite")
        log.warning("%s: %d voxels are NaN or infinite and count as 0", path, finite.size - np.count_nonzero(finite))
        return np.where(finite, voxels, 0)
    return voxels
