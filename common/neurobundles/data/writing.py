"""Writing masks and probability maps so that any viewer lays them over their scan."""

from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from scipy.io import savemat

from .files import replacing, write_bytes
from .geometry import Grid


def is_analyze(grid: Grid) -> bool:
    return isinstance(grid.header, nib.AnalyzeHeader) and not isinstance(grid.header, nib.Nifti1Header)


def files_of(path: Path) -> list[Path]:
    """The files that `write_volume` may make for `path`."""
    return [path.with_suffix(suffix) for suffix in (".hdr", ".img", ".mat")] if path.suffix == ".hdr" else [path]


def write_volume(path: Path, voxels: np.ndarray, grid: Grid) -> None:
    """Write `voxels`, in the file order of `grid`, as Analyze if `path` ends in .hdr and as NIfTI otherwise."""
    if path.suffix == ".hdr":
        _write_analyze(path, _in_stored_shape(voxels, grid), grid)
    else:
        with replacing(path) as draft:
            as_nifti(voxels, grid).to_filename(draft)


def _in_stored_shape(voxels: np.ndarray, grid: Grid) -> np.ndarray:
    """Keeps iSeg's fourth axis of 1."""
    if voxels.ndim == 3 and grid.header is not None and np.prod(grid.header.get_data_shape()) == voxels.size:
        return voxels.reshape(grid.header.get_data_shape(), order="A")
    return voxels


def as_nifti(voxels: np.ndarray, grid: Grid) -> Any:
    """A nibabel image with the geometry of `grid`, and nothing else of its header."""
    source, voxels = grid.header, _in_stored_shape(voxels, grid)
    kind = nib.Nifti2Image if isinstance(source, nib.Nifti2Header) else nib.Nifti1Image
    image: Any = kind(voxels, None, dtype=voxels.dtype)
    header = image.header
    if isinstance(source, nib.Nifti1Header):
        for field in source:
            if field.startswith(("quatern_", "qoffset_", "srow_", "qform_", "sform_", "xyzt_")):
                header[field] = source[field]
        header["pixdim"][:4] = source["pixdim"][:4]
    else:
        header.set_qform(grid.affine, code=1)
        header.set_sform(grid.affine, code=1)
        header.set_xyzt_units("mm")
    return image


def _write_analyze(path: Path, voxels: np.ndarray, grid: Grid) -> None:
    header: Any = nib.Spm99AnalyzeHeader()
    # Analyze 7.5 has no unsigned type beyond a byte.
    header.set_data_dtype(next(kind for kind in (np.uint8, np.int16, np.int32) if np.can_cast(voxels.dtype, kind)))
    header.set_data_shape(voxels.shape)
    header["pixdim"][1:4] = nib.affines.voxel_sizes(grid.affine)
    if is_analyze(grid):
        header["origin"], header["orient"] = grid.header["origin"], grid.header["orient"]
    write_bytes(path.with_suffix(".img"), voxels.astype(header.get_data_dtype(), copy=False).tobytes("F"))
    if np.allclose(header.get_best_affine(), grid.affine, atol=1e-3):
        path.with_suffix(".mat").unlink(missing_ok=True)
    else:
        with replacing(path.with_suffix(".mat")) as draft, draft.open("wb") as file:
            counted_from_one = grid.affine @ nib.affines.from_matvec(np.eye(3), [-1, -1, -1])
            savemat(file, {"mat": counted_from_one}, format="4")
    write_bytes(path, header.binaryblock)
