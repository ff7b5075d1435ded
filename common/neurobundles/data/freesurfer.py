"""Label maps of whole heads with FreeSurfer's numbers, from which scans are synthesised."""

from pathlib import Path

import numpy as np

from .errors import Refusal
from .reading import read_volume

LABEL_COUNT = 1024
VENTRICLE_VALUES = (4, 5, 14, 15, 43, 44, 72, 31, 63, 136, 137, 163, 164)  # with the choroid plexus
OUTER_FLUID_VALUE, FIRST_VALUE_OUTSIDE = 24, 500


def read_label_map(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Its values in RAS order, and its voxel size."""
    volume = read_volume(path)
    values = np.ascontiguousarray(volume.single()).clip(0, LABEL_COUNT - 1).astype(np.int16)
    if not all((values == value).any() for value in (2, 3, 4, 8, 10, OUTER_FLUID_VALUE)):
        raise Refusal(f"{path}: is not a label map of a whole head with FreeSurfer's numbers, and 24 for outer fluid")
    return values, volume.grid.spacing_mm
