"""Reading NRRD and MetaImage. ITK fills in whatever geometry a header lacks, so its text is consulted too."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import from_matvec

from .errors import Refusal
from .geometry import LPS_TO_RAS, Grid, Stored, check_shape, format_numbers
from .itk_loading import open_image, read_voxels

MAX_HEADER_BYTES = 1 << 20
MM_PER_UNIT = {
    **dict.fromkeys(("", "?", "mm", "millimeter", "millimetre"), 1.0),
    **dict.fromkeys(("um", "µm", "μm", "micron", "micrometer", "micrometre"), 0.001),
    **dict.fromkeys(("cm", "centimeter", "centimetre"), 10.0),
    **dict.fromkeys(("m", "meter", "metre"), 1000.0),
}
# NRRD's anatomical spaces, and what takes ITK's reading of each to RAS. It turns only those without time to LPS.
NRRD_SPACES = {
    **dict.fromkeys(("rightanteriorsuperior", "leftanteriorsuperior", "leftposteriorsuperior"), LPS_TO_RAS),
    **dict.fromkeys(("ras", "las", "lps", "leftposteriorsuperiortime", "lpst"), LPS_TO_RAS),
    **dict.fromkeys(("rightanteriorsuperiortime", "rast"), np.eye(4)),
    **dict.fromkeys(("leftanteriorsuperiortime", "last"), np.diag([-1.0, 1.0, 1.0, 1.0])),
}


def read_with_itk(path: Path) -> Stored:
    is_nrrd = path.suffix.lower() in (".nrrd", ".nhdr")
    io = open_image(path, "Nrrd" if is_nrrd else "Meta")
    sides = [io.GetDimensions(axis) for axis in range(io.GetNumberOfDimensions())]
    components = io.GetNumberOfComponents()
    shape = check_shape(path, [*sides, components] if len(sides) > 2 and components > 1 else sides)
    if max(sides[4:], default=1) > 1:
        raise Refusal(f"{path}: has shape {format_numbers(sides)}, which is not a 3D volume")
    if (pixel := io.GetPixelTypeAsString(io.GetPixelType())) in ("rgb", "rgba", "complex"):
        raise Refusal(f"{path}: holds colours or complex numbers ({pixel}), not intensities")
    affine, is_guessed = _nrrd_geometry(path, _affine(io)) if is_nrrd else _meta_geometry(path, _affine(io))
    return Stored(read_voxels(io).reshape(shape), Grid(shape[:3], affine, is_guessed=is_guessed))


def _affine(io: Any) -> np.ndarray:
    steps = [np.multiply(io.GetDirection(axis)[:3], io.GetSpacing(axis)) for axis in range(3)]
    return from_matvec(np.transpose(steps), [io.GetOrigin(axis) for axis in range(3)])


def _nrrd_geometry(path: Path, affine: np.ndarray) -> tuple[np.ndarray, bool]:
    """The affine to RAS millimetres, and whether its orientation is a guess."""
    fields = _fields(path, separator=":(?!=)", last_line=r"^\r?$")
    has_directions = fields.get("spacedirections", "").count("(") >= 3
    if not has_directions:
        _require_voxel_size(path, fields.get("spacings", ""))
    units = re.findall(r'"([^"]*)"', fields.get("spaceunits" if has_directions else "units", ""))
    space = re.sub(r"[- ]", "", fields.get("space", "").lower()) if has_directions else ""
    return _to_mm(path, units) @ NRRD_SPACES.get(space, LPS_TO_RAS) @ affine, space not in NRRD_SPACES


def _meta_geometry(path: Path, affine: np.ndarray) -> tuple[np.ndarray, bool]:
    fields = _fields(path, separator="[=:]", last_line=r"^\s*ElementDataFile")
    _require_voxel_size(path, " ".join((fields.get("elementspacing") or fields.get("elementsize", "")).split()[:3]))
    has_matrix = bool(fields.keys() & {"transformmatrix", "rotation", "orientation"})
    # MetaIO itself writes an identity matrix when it knows none, and says so with question marks.
    is_placeholder = fields.get("anatomicalorientation") == "???" and np.allclose(np.sign(affine[:3, :3]), np.eye(3))
    to_mm = _to_mm(path, [fields.get("distanceunits", "")])
    return to_mm @ LPS_TO_RAS @ affine, not has_matrix or is_placeholder


def _fields(path: Path, separator: str, last_line: str) -> dict[str, str]:
    """The header's values, by their names in lower case and without spaces."""
    with path.open("rb") as file:
        text = file.read(MAX_HEADER_BYTES).decode(errors="replace")
    header = re.split(last_line, text, maxsplit=1, flags=re.MULTILINE)[0]
    pairs = re.findall(rf"(?m)^([\w \t]+){separator}(.*)$", header)
    return {"".join(name.lower().split()): value.strip() for name, value in pairs}


def _require_voxel_size(path: Path, spacings: str) -> None:
    sizes = [float(size) for size in spacings.split()]
    if sum(abs(size) > 0 for size in sizes) < 3:  # NaN marks an axis without one
        raise Refusal(f"{path}: its header gives no voxel size, so no volume can be measured")


def _to_mm(path: Path, units: list[str]) -> np.ndarray:
    named = [unit.lower().removesuffix("s") for unit in units if unit][:3]
    scales = {MM_PER_UNIT.get(unit) for unit in named} or {1.0}
    if len(scales) > 1 or None in scales:
        raise Refusal(f"{path}: gives its voxel size in {', '.join(units)}, and not in one of m, cm, mm and um")
    return np.diag([*list(scales) * 3, 1.0])
