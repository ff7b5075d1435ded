"""A scan from what a Python program holds: nibabel images, MetaTensors and paths, alone or by contrast."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from monai.data import MetaTensor
from nibabel.spatialimages import SpatialImage

from .case import Case
from .errors import Refusal
from .geometry import LPS_TO_RAS
from .names import UNNAMED, contrast_name
from .reading import Volume, read_volume, volume_from_array, volume_from_image
from .scan import Scan, read_scan


def scan_of(given: Any, channels: Sequence[str], any_contrasts: bool = False) -> tuple[Case, Scan]:
    parts = (
        {contrast_name(str(key)): part for key, part in given.items() if part is not None}
        if isinstance(given, Mapping)
        else {UNNAMED: given}
    )
    # What has no file goes by its key, as messages name it.
    paths = {
        key: Path(part).expanduser() if isinstance(part, str | os.PathLike) else Path(f"<{key}>")
        for key, part in parts.items()
    }
    by_path = {paths[key]: part for key, part in parts.items()}
    images = {key: path for key, path in paths.items() if key != "mask"}
    if not images:
        raise Refusal(f"The dictionary holds no scan; its keys must be {', '.join(channels)}, and perhaps mask")
    case = Case("from Python", images, mask=paths.get("mask"), any_contrasts=any_contrasts)
    return case, read_scan(case, channels, lambda path, like: _volume_of(by_path[path], path, like))


def _volume_of(part: Any, path: Path, like: Volume | None) -> Volume:
    if isinstance(part, str | os.PathLike):
        return read_volume(path, like)
    if isinstance(part, SpatialImage):
        return volume_from_image(part, str(path), like)
    if not isinstance(part, MetaTensor):
        raise Refusal(
            f"{path}: is a {type(part).__name__}, which has no voxel size; give a nibabel image or a MetaTensor"
        )
    affine = np.asarray(part.affine.cpu(), float)
    if affine.size != 16 or (np.array_equal(affine.reshape(4, 4), np.eye(4)) and "original_affine" not in part.meta):
        raise Refusal(f"{path}: the MetaTensor has no affine of its own, so its voxel size and sides are unknown")
    voxels = part.as_tensor().detach().cpu()
    voxels = voxels.float() if voxels.is_floating_point() and voxels.element_size() < 4 else voxels
    # `LoadImage` leaves the channels last; all else in MONAI has them first.
    is_channel_first = voxels.ndim == 4 and voxels.shape[0] <= voxels.shape[3]
    to_ras = LPS_TO_RAS if part.meta.get("space") == "LPS" else np.eye(4)
    array = (voxels.movedim(0, 3) if is_channel_first else voxels).numpy()
    return volume_from_array(array, to_ras @ affine.reshape(4, 4), str(path), like)
