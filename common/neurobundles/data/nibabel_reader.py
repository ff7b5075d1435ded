"""Reading NIfTI, Analyze and MGZ. docs/formats.md says which of a header's matrices wins, and why."""

import zlib
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.affines import voxel_sizes
from nibabel.arrayproxy import ArrayProxy
from nibabel.freesurfer.mghformat import MGHHeader
from nibabel.openers import ImageOpener
from nibabel.volumeutils import apply_read_scaling

from .errors import Refusal
from .geometry import MAX_SHEAR, Grid, Stored, check_shape, format_numbers, shear_of
from .library_messages import messages_of
from .names import files_behind, suffix_of
from .read_failures import is_out_of_memory

MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns; "unknown" means mm
TEMPLATE_CODES = (3, 4, 5)  # of an sform that leads to Talairach's, MNI's or another template
MGH_GEOMETRY_FLAG = slice(28, 30)
MAX_GZIP_RATIO = 1032
CHUNK_VOXELS = 1 << 20


def read_with_nibabel(path: Path) -> Stored:
    _check_files(path)
    with messages_of("nibabel") as repairs:
        image = _open(path)
    return _stored(path, image, repairs, has_matrix_file=bool(_matrices_beside(path)))


def take_from_nibabel(name: Path, image: Any) -> Stored:
    """An image in memory, as it would be read after saving."""
    if not isinstance(image, nib.spatialimages.SpatialImage):
        raise Refusal(f"{name}: is a {type(image).__name__}, not a nibabel volume")
    has_forms = isinstance(image.header, nib.Nifti1Header) and _has_forms(image.header)
    if image.affine is None and not has_forms:
        raise Refusal(f"{name}: has no affine, so no volume can be measured")
    affine = image.header.get_best_affine() if image.affine is None else image.affine
    if not np.isfinite(affine).all() or np.linalg.det(affine[:3, :3]) == 0:
        raise Refusal(f"{name}: its affine gives no usable voxel size or orientation")
    with messages_of("nibabel") as repairs:
        if isinstance(image, nib.Nifti1Pair | nib.MGHImage):  # a copy, whose header takes up the affine
            image = type(image)(image.dataobj, affine, image.header, file_map=image.file_map)
    return _stored(name, image, repairs, has_matrix_file=False)


def _stored(path: Path, image: Any, repairs: list[str], has_matrix_file: bool) -> Stored:
    shape = check_shape(path, image.shape)
    header, sizes = image.header, _stored_voxel_size(image)
    if isinstance(header, nib.Nifti1Header):
        has_matrix, is_guessed = header["sform_code"] > 0, not _has_forms(header)
    elif isinstance(header, nib.AnalyzeHeader):
        has_matrix = has_matrix_file or not np.allclose(image.affine, header.get_best_affine())
        is_guessed = not has_matrix
    else:
        has_matrix = is_guessed = False
    if not has_matrix and not sizes.all():
        raise Refusal(f"{path}: its header gives a voxel size of {format_numbers(sizes)}, so no volume can be measured")
    if isinstance(header, nib.Nifti1Header):
        affine, warnings, notes = _nifti_affine(path, header, sizes)
    else:
        affine = np.array(image.affine, dtype=float)
        warnings, notes = _two_sizes(affine, sizes, "matrix", used="the matrix"), ()
    notes += tuple(f"nibabel repaired the header: {repair}" for repair in repairs)
    grid = Grid(shape[:3], affine, header.copy(), is_guessed)
    return Stored(_voxels(image.dataobj).reshape(shape, order="F"), grid, warnings, notes)


def _nifti_affine(path: Path, header: Any, sizes: np.ndarray) -> tuple[np.ndarray, tuple[str, ...], tuple[str, ...]]:
    """The affine in millimetres, with warnings and notes."""
    mm_per_unit = MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
    to_mm, sizes = np.diag([mm_per_unit] * 3 + [1.0]), sizes * mm_per_unit
    best = to_mm @ header.get_best_affine()
    if header["sform_code"] == 0 or header["qform_code"] == 0:
        return best, _two_sizes(best, sizes, "sform", used="the sform"), ()
    qform = to_mm @ header.get_qform()
    if np.linalg.det(best) * np.linalg.det(qform) < 0:
        raise Refusal(f"{path}: its qform and sform are mirror images, so left and right are in doubt")
    if conflict := _two_sizes(best, sizes, "sform", used="pixdim"):
        is_expected = header["sform_code"] in TEMPLATE_CODES  # a template has a scale of its own
        return (qform, (), conflict) if is_expected else (qform, conflict, ())
    if sizes.all() and shear_of(best) > MAX_SHEAR:
        return qform, (), ("the sform is sheared, so the qform is used",)
    return best, (), ()


def _two_sizes(affine: np.ndarray, sizes: np.ndarray, name: str, used: str) -> tuple[str, ...]:
    """A remark if the matrix called `name` disagrees with the header's own voxel size."""
    if not sizes.all() or np.allclose(voxel_sizes(affine), sizes, rtol=1e-3, atol=0):
        return ()
    both = f"{format_numbers(voxel_sizes(affine))} mm by the {name} and {format_numbers(sizes)} mm by pixdim"
    return (f"voxels are {both}; volumes follow {used}",)


def _has_forms(header: Any) -> bool:
    return bool(header["sform_code"] > 0 or header["qform_code"] > 0)


def _stored_voxel_size(image: Any) -> np.ndarray:
    """0 where the file gives none. nibabel puts 1 there as it loads, which would make up the volumes."""
    sizes = np.array(image.header.get_zooms()[:3], dtype=float)
    holder = image.file_map.get("header", image.file_map["image"])
    if not (sizes == 1).any() or not holder.filename or not Path(holder.filename).is_file():
        return sizes
    file: Any
    with ImageOpener(holder.filename) as file:
        if isinstance(image.header, MGHHeader):
            is_given = any(file.read(MGH_GEOMETRY_FLAG.stop)[MGH_GEOMETRY_FLAG])
        elif isinstance(image.header, nib.AnalyzeHeader):
            kind = type(image.header)
            is_given = kind(file.read(kind.template_dtype.itemsize), check=False)["pixdim"][1:4] != 0
        else:
            return sizes
    return np.where(is_given | (sizes != 1), sizes, 0)


def _check_files(path: Path) -> None:
    suffix = suffix_of(path)
    with path.open("rb") as file:
        is_gzip = file.read(2) == b"\x1f\x8b"
    if is_gzip != suffix.endswith("gz") and suffix != ".img":  # an .img may start with any two bytes
        raise Refusal(f"{path}: its content is {'' if is_gzip else 'not '}gzip, which does not match its suffix")
    if suffix.startswith((".hdr", ".img")):
        present = {suffix_of(file)[:4] for file in files_behind(path)}
        if missing := {".hdr", ".img"} - present:
            raise Refusal(f"{path}: its {missing.pop()} file is missing")


def _open(path: Path) -> Any:
    try:
        return nib.load(path)
    except Exception as error:
        if is_out_of_memory(error) or not (matrices := _matrices_beside(path)):
            raise
        raise Refusal(f"{path}: cannot be read with {matrices[0]}, which must be SPM's MATLAB file: {error}") from error


def _matrices_beside(path: Path) -> list[Path]:
    return [file for file in files_behind(path) if file.suffix.lower() == ".mat"]


def _voxels(data: Any) -> np.ndarray:
    if type(data) is ArrayProxy and isinstance(data.file_like, str) and data.order == "F":
        return _read_in_chunks(data)
    return np.array(data, order="F")  # a copy, so that the caller's array stays as it is


def _read_in_chunks(proxy: Any) -> np.ndarray:
    """nibabel would hold the voxels twice to unzip them, and up to three times to scale them."""
    path, count = Path(proxy.file_like), int(np.prod(proxy.shape, dtype=np.int64))
    promise = f"its header promises {count * proxy.dtype.itemsize:,} bytes of voxels"
    is_raw = path.suffix.lower() in (".nii", ".img", ".mgh")
    if count * proxy.dtype.itemsize > path.stat().st_size * (1 if is_raw else MAX_GZIP_RATIO):
        raise Refusal(f"{path}: is cut short: {promise}")
    scaling = np.float32(proxy.slope), np.float32(proxy.inter)
    voxels = np.empty(count, apply_read_scaling(np.zeros(1, proxy.dtype), *scaling).dtype.newbyteorder("="))
    file: Any
    with ImageOpener(str(path)) as file:
        try:
            file.seek(proxy.offset)
            for start in range(0, count, CHUNK_VOXELS):
                chunk = voxels[start : start + CHUNK_VOXELS]
                content = file.read(chunk.size * proxy.dtype.itemsize)
                if len(content) < chunk.size * proxy.dtype.itemsize:
                    raise Refusal(f"{path}: is cut short: {promise}")
                chunk[:] = apply_read_scaling(np.frombuffer(content, proxy.dtype), *scaling)
            file.read(1 << 20)  # gzip compares its checksum only at the end of the stream
        except (EOFError, OSError, zlib.error) as error:
            if is_out_of_memory(error):
                raise
            raise Refusal(f"{path}: is cut short or damaged: {str(error).splitlines()[0]}") from error
    return voxels
