"""Reading NIfTI, Analyze and MGZ. docs/data.md says which of a header's matrices wins, and why."""

import logging
from functools import lru_cache
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.affines import voxel_sizes
from nibabel.openers import ImageOpener
from nibabel.volumeutils import apply_read_scaling, array_from_file

from .errors import Refusal
from .geometry import MAX_SHEAR, Grid, by, check_shape, shear_of
from .names import ending_of, files_behind

log = logging.getLogger(__name__)

MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns; "unknown" means mm
MAX_GZIP_RATIO = 1032


def read_with_nibabel(path: Path) -> tuple[np.ndarray, Grid]:
    _check_files(path)
    image = _open(path)
    shape = check_shape(path, image.shape)
    grid = Grid(shape[:3], _affine(path, image), image.header, is_guessed=not _stores_orientation(path, image.header))
    if grid.is_guessed:
        _warn_of_guess(path.parent)
    return _voxels(image.dataobj).reshape(shape, order="F"), grid


def _check_files(path: Path) -> None:
    ending = ending_of(path)
    with path.open("rb") as file:
        is_gzip = file.read(2) == b"\x1f\x8b"
    if is_gzip != ending.endswith("gz") and ending != ".img":  # an .img may start with any two bytes
        raise Refusal(f"{path}: its content is {'' if is_gzip else 'not '}gzip, which does not match its ending")
    if ending.startswith((".hdr", ".img")):
        present = {ending_of(file)[:4] for file in files_behind(path)}
        if missing := {".hdr", ".img"} - present:
            raise Refusal(f"{path}: its {missing.pop()} file is missing")


def _open(path: Path) -> Any:
    try:
        return nib.load(path)
    except Exception as error:
        for matrix in _matrices_beside(path):
            raise Refusal(f"{path}: cannot be read with {matrix}, which must be SPM's MATLAB file: {error}") from error
        raise


def _voxels(proxy: Any) -> np.ndarray:
    path = Path(proxy.file_like)
    claimed = int(np.prod(proxy.shape, dtype=np.int64)) * proxy.dtype.itemsize
    room = path.stat().st_size * (MAX_GZIP_RATIO if path.name.lower().endswith("gz") else 1)
    if claimed > room:
        raise Refusal(f"{path}: is cut short: its header promises {claimed:,} bytes of voxels")
    file: Any
    with ImageOpener(str(path)) as file:
        try:
            stored = array_from_file(proxy.shape, proxy.dtype, file, proxy.offset, mmap=False)
            file.read(1 << 20)  # gzip compares its checksum only at the end of the stream
        except (EOFError, OSError) as error:
            raise Refusal(f"{path}: is cut short or damaged: {str(error).splitlines()[0]}") from error
    return np.asarray(apply_read_scaling(stored, np.float32(proxy.slope), np.float32(proxy.inter)))


def _affine(path: Path, image: Any) -> np.ndarray:
    header, affine = image.header, np.array(image.affine, dtype=float)
    if isinstance(header, nib.freesurfer.mghformat.MGHHeader):
        return affine
    is_nifti = isinstance(header, nib.Nifti1Header)
    if is_nifti and header["sform_code"] > 0:
        affine = _sform_or_qform(path, header)
    elif is_nifti or not _matrices_beside(path):
        _check_voxel_size(path, image)
    if is_nifti:
        affine[:3] *= MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
    return affine


def _matrices_beside(path: Path) -> list[Path]:
    return [file for file in files_behind(path) if file.suffix.lower() == ".mat"]


def _stores_orientation(path: Path, header: Any) -> bool:
    if isinstance(header, nib.Nifti1Header):
        return bool(header["sform_code"] > 0 or header["qform_code"] > 0)
    return not isinstance(header, nib.AnalyzeHeader) or bool(_matrices_beside(path))


@lru_cache(maxsize=64)  # once per folder
def _warn_of_guess(folder: Path) -> None:
    log.warning("%s: holds files with no orientation; they are read as LAS, so left and right are a guess", folder)


def _sform_or_qform(path: Path, header: Any) -> np.ndarray:
    sform = np.array(header.get_sform(), dtype=float)
    sizes = header.get_zooms()[:3]
    is_scaled = not np.allclose(voxel_sizes(sform), sizes, rtol=1e-3, atol=0)
    if is_scaled:
        log.warning("%s: voxels are %s by the sform and %s by pixdim", path, by(voxel_sizes(sform)), by(sizes))
    if header["qform_code"] == 0:
        return sform
    qform = np.array(header.get_qform(), dtype=float)
    if np.linalg.det(sform) * np.linalg.det(qform) < 0:
        raise Refusal(f"{path}: its qform and sform are mirror images, so left and right are in doubt")
    return qform if is_scaled or shear_of(sform) > MAX_SHEAR else sform


def _check_voxel_size(path: Path, image: Any) -> None:
    """nibabel replaces a voxel size of 0 by 1 as it loads, which would make up the volumes."""
    with image.file_map.get("header", image.file_map["image"]).get_prepare_fileobj("rb") as file:
        stored = type(image.header).from_fileobj(file, check=False)
    if not stored["pixdim"][1:4].all():
        raise Refusal(f"{path}: its header gives a voxel size of {by(stored['pixdim'][1:4])}")
