"""Reading one file's voxels with ITK, of which as little is loaded as will do."""

from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

MODULES = {"Nrrd": "ITKIONRRD", "Meta": "ITKIOMeta", "GDCM": "ITKIOGDCM"}
# ITK's names of the types that it wraps. The rest are read as doubles.
PIXEL_TYPES = {"unsigned_char": "UC", "char": "SS", "short": "SS", "unsigned_short": "US", "float": "F"}
SCALAR_TYPES = PIXEL_TYPES | {"int": "SI", "unsigned_int": "UI"}


def open_image(path: Path, kind: str) -> Any:
    """ITK's ImageIO of a `kind` in MODULES, with the header read."""
    io = getattr(_module(MODULES[kind]), f"itk{kind}ImageIO").New()
    io.SetFileName(str(path))
    io.ReadImageInformation()
    return io


def read_voxels(io: Any) -> np.ndarray:
    """The voxels as (x, y, z), with any fourth axis or components last. The array is ITK's buffer, not a copy."""
    is_vector = io.GetNumberOfComponents() > 1
    types = PIXEL_TYPES if is_vector else SCALAR_TYPES
    pixel = types.get(io.GetComponentTypeAsString(io.GetComponentType()), "D")
    image_type = f"{'VI' if is_vector else 'I'}{pixel}{4 if io.GetNumberOfDimensions() > 3 else 3}"
    reader = getattr(_module("ITKIOImageBase"), f"itkImageFileReader{image_type}").New()
    reader.SetImageIO(io)
    reader.SetFileName(io.GetFileName())
    reader.Update()
    view = getattr(_module("ITKBridgeNumPy"), f"itkPyBuffer{image_type}").GetArrayViewFromImage(reader.GetOutput())
    voxels = np.asarray(_Buffer(view)).T
    return np.moveaxis(voxels, 0, -1) if is_vector else voxels


class _Buffer:
    """Keeps ITK's image alive for as long as any NumPy view of its voxels."""

    def __init__(self, view: Any) -> None:
        self.view = view
        self.__array_interface__ = view.__array_interface__


@cache
def _module(name: str) -> Any:
    """One of ITK's wrapped modules. `itk.ImageFileReader` would load every format's, in thrice the time."""
    for needed in ("ITKPyBase", "ITKCommon", "ITKIOImageBase"):
        import_module(f"itk.{needed}Python")
    return import_module(f"itk.{name}Python")
