"""Reading NRRD, MetaImage and DICOM series through ITK, which is imported only when one turns up."""

from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import from_matvec

from .errors import Refusal
from .geometry import Grid, check_shape
from .names import ending_of

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
POSITION, DESCRIPTION = "0020|0032", "0008|103e"


def read_with_itk(path: Path) -> tuple[np.ndarray, Grid]:
    import SimpleITK

    itk: Any = SimpleITK
    image = _read_series(itk, path) if path.is_dir() else _read_file(itk, path)
    axes = image.GetDimension()
    steps = np.reshape(image.GetDirection(), (axes, axes))[:3, :3] * image.GetSpacing()[:3]
    voxels = itk.GetArrayFromImage(image).T
    if image.GetNumberOfComponentsPerPixel() > 1:
        voxels = np.moveaxis(voxels, 0, -1)
    shape = check_shape(path, voxels.shape)
    return voxels.reshape(shape), Grid(shape[:3], LPS_TO_RAS @ from_matvec(steps, image.GetOrigin()[:3]))


def _header(itk: Any, path: Path) -> Any:
    reader = itk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.SetImageIO({".n": "NrrdImageIO", ".m": "MetaImageIO", "": "GDCMImageIO"}[ending_of(path)[:2]])
    reader.ReadImageInformation()
    return reader


def _read_file(itk: Any, path: Path) -> Any:
    reader = _header(itk, path)
    check_shape(path, (*reader.GetSize(), reader.GetNumberOfComponents()))
    return reader.Execute()


def _read_series(itk: Any, folder: Path) -> Any:
    reader = itk.ImageSeriesReader()
    series = [reader.GetGDCMSeriesFileNames(str(folder), uid) for uid in reader.GetGDCMSeriesIDs(str(folder))]
    if len(series) != 1:
        listed = "; ".join(f"{_description(_header(itk, Path(files[0])))} ({len(files)} files)" for files in series)
        raise Refusal(f"{folder}: holds {len(series)} DICOM series, and needs exactly one. {listed}")
    files = series[0]
    if len(files) == 1:
        return _read_file(itk, Path(files[0]))
    headers = [_header(itk, Path(file)) for file in files]
    check_shape(folder, (*headers[0].GetSize()[:2], len(files), headers[0].GetSize()[2]))
    _check_slices(folder, headers)
    reader.SetFileNames(files)
    return reader.Execute()


def _description(header: Any) -> str:
    return str(header.GetMetaData(DESCRIPTION)).strip() if header.HasMetaDataKey(DESCRIPTION) else "unnamed"


def _check_slices(folder: Path, headers: list[Any]) -> None:
    """ITK spreads whatever slices it finds evenly along their normal, so gaps and gantry tilt would pass."""
    steps = np.diff([header.GetOrigin() for header in headers], axis=0)
    gaps = steps @ np.reshape(headers[0].GetDirection(), (3, 3))[:, 2]
    if gaps.min() <= 0 or np.ptp(gaps) > 0.05 * np.median(gaps):
        raise Refusal(f"{folder}: DICOM slices are missing or repeated: {gaps.min():.3g} to {gaps.max():.3g} mm apart")
    if gaps.sum() < np.linalg.norm(steps.sum(axis=0)) * np.cos(np.radians(0.5)):
        raise Refusal(f"{folder}: its DICOM slices are sheared; resample them to a square grid")
